//! Verbs, rdma_cm and umad calls made on a peer, such as a guest.
//!
//! A [`VerbsPeer`] has one method for each call. This module adds the common sequences of calls,
//! which panic on an error.
//!
//! ```no_run
//! # use rockfall_tests::verbs_peer::*;
//! # fn test(guest: rockfall_lab::Peer, rockfall_ip: std::net::IpAddr, rockfall_qpn: u32) -> Result<()> {
//! let mut peer = VerbsPeer::start(&guest);
//! let end = peer.endpoint(IbvQpType::Rc, 4096);
//! peer.set_up_qp(end.qp, QpSetup::new(rockfall_ip, rockfall_qpn))?;
//! peer.fill_mr(end.mr, 0, 3000, 7)?;
//! let send = IbvSendWr::new(1, SendOp::Send { imm: None }, &[end.mr.sge(0, 3000)]);
//! peer.post_send(end.qp, send)?;
//! assert_eq!(peer.completion(end.cq).status, IbvWcStatus::Success);
//! # Ok(()) }
//! ```

mod calls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rockfall_lab::{Peer, Process};
pub use rockfall_workloads::rdma::*;

pub use self::calls::serve;
use crate::command::executable;

/// How long to wait for a completion, an event or a MAD that must arrive.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// The `verbs-peer` program, which Cargo has just built.
pub fn program() -> PathBuf {
    executable().with_file_name("verbs-peer")
}

/// A running `verbs-peer` program. Dropping it ends the process, and so all its objects.
pub struct VerbsPeer(Process);

/// A QP with its own PD, CQ and MR.
#[derive(Clone, Copy, Debug)]
pub struct PeerEndpoint {
    /// The protection domain of the MR and the QP.
    pub pd: IbvPd,
    /// 1,024 entries, for both queues.
    pub cq: IbvCq,
    /// Zeroed, and open to remote writes, reads and atomics.
    pub mr: IbvMr,
    /// Made with [`IbvQpInit::new`].
    pub qp: IbvQp,
}

impl VerbsPeer {
    /// Starts the process on the guest's rxe device.
    #[track_caller]
    pub fn start(guest: &Peer) -> Self {
        // A guest sees this machine's files at the same paths.
        Self::start_at(guest, program().to_str().unwrap())
    }

    /// Starts the copy of the program that is at `path` on the peer, on the peer's device.
    #[track_caller]
    pub fn start_at(peer: &Peer, path: &str) -> Self {
        Self(peer.spawn([path, &peer.port().device]).unwrap())
    }

    /// An endpoint with `length` bytes of memory, whose QP is in RESET.
    #[track_caller]
    pub fn endpoint(&mut self, qp_type: IbvQpType, length: usize) -> PeerEndpoint {
        let (pd, cq, mr) = self.resources(length);
        let qp = self.create_qp(IbvQpInit::new(qp_type, pd, cq)).unwrap();
        PeerEndpoint { pd, cq, mr, qp }
    }

    /// An endpoint whose QP belongs to `id`, which is resolved or came with a connect request.
    #[track_caller]
    pub fn cm_endpoint(&mut self, id: CmId, qp_type: IbvQpType, length: usize) -> PeerEndpoint {
        let (pd, cq, mr) = self.resources(length);
        let qp = self
            .cm_create_qp(id, IbvQpInit::new(qp_type, pd, cq))
            .unwrap();
        PeerEndpoint { pd, cq, mr, qp }
    }

    #[track_caller]
    fn resources(&mut self, length: usize) -> (IbvPd, IbvCq, IbvMr) {
        let pd = self.alloc_pd().unwrap();
        let cq = self.create_cq(1024).unwrap();
        let mr = self
            .reg_mr(pd, length, IbvAccess::READ_WRITE_ATOMIC)
            .unwrap();
        (pd, cq, mr)
    }

    /// Posts one send request.
    pub fn post_send(&mut self, qp: IbvQp, request: IbvSendWr) -> Result<()> {
        self.post_sends(qp, vec![request])
    }

    /// Waits for the next `count` completions.
    #[track_caller]
    pub fn completions(&mut self, cq: IbvCq, count: usize) -> Vec<IbvWc> {
        let completions = self.poll_cq(cq, count, TIMEOUT).unwrap();
        assert_eq!(completions.len(), count, "too few: {completions:?}");
        completions
    }

    /// Waits for the next completion.
    #[track_caller]
    pub fn completion(&mut self, cq: IbvCq) -> IbvWc {
        self.completions(cq, 1)[0]
    }

    /// Waits for the next completion, which must be a success.
    #[track_caller]
    pub fn expect_success(&mut self, cq: IbvCq) {
        assert_eq!(self.completion(cq).status, IbvWcStatus::Success);
    }

    /// Waits for the next asynchronous event of this kind, and discards those of other kinds.
    #[track_caller]
    pub fn async_event(&mut self, kind: AsyncEventType) -> AsyncEvent {
        let mut others = Vec::new();
        while let Some(event) = self.get_async_event(TIMEOUT).unwrap() {
            if event.kind == kind {
                return event;
            }
            others.push(event);
        }
        panic!("no {kind} came, only {others:?}");
    }

    /// Whether the region holds [`pattern`]`(seed, length)` at `offset`.
    #[track_caller]
    pub fn holds_pattern(&mut self, mr: IbvMr, offset: usize, length: usize, seed: u64) -> bool {
        self.digest_mr(mr, offset, length).unwrap() == digest(&pattern(seed, length))
    }

    /// One of rxe's port counters. They are never reset.
    #[track_caller]
    pub fn counter(&mut self, name: &str) -> u64 {
        let counters = self.counters().unwrap();
        let Some(&value) = counters.get(name) else {
            panic!("no counter {name} in {counters:?}");
        };
        value
    }

    /// A new id that listens on `address`.
    #[track_caller]
    pub fn listener(&mut self, port_space: RdmaPortSpace, address: impl Into<SocketAddr>) -> CmId {
        let id = self.cm_create_id(port_space).unwrap();
        self.cm_bind(id, address.into()).unwrap();
        self.cm_listen(id, 1024).unwrap();
        id
    }

    /// A new id with its route to `to` resolved, ready for a QP and `cm_connect`.
    #[track_caller]
    pub fn resolved(&mut self, port_space: RdmaPortSpace, to: impl Into<SocketAddr>) -> CmId {
        let id = self.cm_create_id(port_space).unwrap();
        self.cm_resolve(id, to.into()).unwrap();
        id
    }

    /// Waits for the next CM event, which must be of this kind.
    ///
    /// `TimewaitExit` can arrive at any time, so it is skipped unless it is the expected kind.
    #[track_caller]
    pub fn cm_event(&mut self, kind: CmEventType) -> CmEvent {
        loop {
            match self.cm_get_event(TIMEOUT).unwrap() {
                Some(event) if event.kind == kind => return event,
                Some(event) if event.kind == CmEventType::TimewaitExit => {}
                other => panic!("expected {kind}, got {other:?}"),
            }
        }
    }

    /// Waits for the agent's next MAD, or reassembled RMPP message.
    #[track_caller]
    pub fn mad(&mut self, agent: MadAgent) -> MadReceived {
        let received = self.mad_recv(agent, TIMEOUT).unwrap();
        received.expect("no MAD came")
    }
}

impl Drop for VerbsPeer {
    fn drop(&mut self) {
        // The guest may be gone already.
        let _ = self.0.close_input();
    }
}
