//! One interface to the peer and to rockfall, so that a case runs unchanged on either.

use std::net::IpAddr;

pub(crate) use crate::verbs_peer::{
    AsyncEventType, IbvAccess, IbvMwType, IbvQpState, IbvQpType, IbvSendFlags, IbvSendWr, IbvSge,
    IbvWc, IbvWcOpcode, IbvWcStatus, QpSetup, RemoteBuffer, SendOp, pattern,
};

/// The settings of a new [`QpEnd`]'s QP, region and CQ.
#[derive(Clone, Copy)]
pub(crate) struct EndSpec {
    pub(crate) qp_type: IbvQpType,
    pub(crate) region_len: usize,
    pub(crate) access: IbvAccess,
    pub(crate) cq_depth: u32,
    /// If set, the QP receives from an SRQ of 16 entries, armed with this limit.
    pub(crate) srq_limit: Option<u32>,
}

impl EndSpec {
    /// The default settings for RC, as edited by `change`.
    pub(crate) fn rc(change: impl FnOnce(&mut Self)) -> Self {
        let mut spec = IbvQpType::Rc.into();
        change(&mut spec);
        spec
    }
}

impl From<IbvQpType> for EndSpec {
    fn from(qp_type: IbvQpType) -> Self {
        Self {
            qp_type,
            region_len: 1 << 17,
            access: IbvAccess::READ_WRITE_ATOMIC,
            cq_depth: 256,
            srq_limit: None,
        }
    }
}

pub(crate) trait RdmaPort {
    fn is_peer(&self) -> bool;
    fn ip(&self) -> IpAddr;
    /// A QP in RESET, with a PD, a CQ and an MR of its own.
    fn open(&self, spec: EndSpec) -> Box<dyn QpEnd + '_>;
    fn counter(&self, name: &str) -> u64;
}

/// Every method panics if the verb fails, or if a wait times out.
pub(crate) trait QpEnd {
    fn qpn(&self) -> u32;
    fn connect(&self, setup: QpSetup);
    fn move_to(&self, state: IbvQpState);
    fn state(&self) -> IbvQpState;

    /// The region's address, its local key and its remote key.
    fn region(&self) -> (u64, u32, u32);
    fn write(&self, offset: u64, bytes: &[u8]);
    fn read(&self, offset: u64, length: u32) -> Vec<u8>;
    /// Stores [`pattern`]`(seed, length)`.
    fn fill_pattern(&self, offset: u64, length: u32, seed: u64);
    fn holds_pattern(&self, offset: u64, length: u32, seed: u64) -> bool;

    fn post_all(&self, requests: Vec<IbvSendWr>);
    fn send_to(&self, to: Datagram, data: IbvSge);
    /// Posts to the SRQ, if the QP has one.
    fn post_receive_sges(&self, wr_id: u64, sges: &[IbvSge]);
    fn await_completions(&self, count: usize) -> Vec<IbvWc>;
    /// Takes the completions that the CQ holds, without waiting.
    fn poll(&self) -> Vec<IbvWc>;

    /// Posts the binding of a new window, and returns its key.
    fn bind_window(&self, mw_type: IbvMwType, offset: u64, length: u64, access: IbvAccess) -> u32;
    fn attach_mcast(&self, group: IpAddr);
    fn resize_cq(&self, depth: u32);
    fn arm_for_solicited(&self);
    fn await_notification(&self);
    fn take_notification(&self) -> bool;
    fn await_event(&self, kind: AsyncEventType);

    fn sge(&self, offset: u64, length: u32) -> IbvSge {
        let (start, lkey, _) = self.region();
        let addr = start.wrapping_add(offset);
        IbvSge { addr, length, lkey }
    }

    fn remote(&self, offset: u64) -> RemoteBuffer {
        let (start, _, rkey) = self.region();
        let addr = start.wrapping_add(offset);
        RemoteBuffer { addr, rkey }
    }

    /// Posts `count` requests at once. Request `n` has the id `n`, and uses `length` bytes at the
    /// local offset `n * length`.
    fn post_series(&self, count: u64, length: u32, op: &dyn Fn(u64) -> SendOp) {
        let request = |n| self.request(WorkId(n), op(n), n * u64::from(length), length);
        self.post_all((0..count).map(request).collect());
    }

    fn post(&self, id: WorkId, op: SendOp, offset: u64, length: u32) {
        self.post_all(vec![self.request(id, op, offset, length)]);
    }

    fn request(&self, WorkId(wr_id): WorkId, op: SendOp, offset: u64, length: u32) -> IbvSendWr {
        let sges = Vec::from_iter((length > 0).then(|| self.sge(offset, length)));
        IbvSendWr::new(wr_id, op, &sges)
    }

    fn post_receive(&self, WorkId(wr_id): WorkId, offset: u64, length: u32) {
        self.post_receive_sges(wr_id, &[self.sge(offset, length)]);
    }

    /// Waits for exactly these statuses, and returns their completions.
    #[track_caller]
    fn expect_statuses(&self, statuses: &[IbvWcStatus]) -> Vec<IbvWc> {
        let completions = self.await_completions(statuses.len());
        let seen: Vec<_> = completions.iter().map(|wc| wc.status).collect();
        assert_eq!(seen, statuses);
        completions
    }

    #[track_caller]
    fn expect_success(&self) -> IbvWc {
        self.expect_statuses(&[IbvWcStatus::Success])[0]
    }

    /// Waits for `count` successes, whose ids must count up from 0.
    #[track_caller]
    fn expect_series(&self, count: usize) {
        let completions = self.expect_statuses(&vec![IbvWcStatus::Success; count]);
        assert!(completions.iter().map(|wc| wc.wr_id).eq(0..count as u64));
    }

    fn read_u64(&self, offset: u64) -> u64 {
        u64::from_ne_bytes(self.read(offset, 8).try_into().unwrap())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub(crate) ip: IpAddr,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
    pub(crate) imm: Option<u32>,
}

/// The `wr_id` of a work request.
pub(crate) struct WorkId(pub(crate) u64);

/// Seeds for [`pattern`].
pub(crate) const SEED: u64 = 1;
pub(crate) const OTHER_SEED: u64 = 2;

pub(crate) const SEND: SendOp = SendOp::Send { imm: None };

pub(crate) fn write(remote: RemoteBuffer) -> SendOp {
    SendOp::Write { remote, imm: None }
}

pub(crate) fn read(remote: RemoteBuffer) -> SendOp {
    SendOp::Read { remote }
}

pub(crate) fn fetch_add(remote: RemoteBuffer) -> SendOp {
    SendOp::FetchAdd { remote, add: 1 }
}
