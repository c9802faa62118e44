//! The peer's end, through its libibverbs.

use std::cell::{RefCell, RefMut};
use std::net::IpAddr;
use std::time::Duration;

use crate::verbs_peer::{
    EventObject, IbvCq, IbvMr, IbvPd, IbvQp, IbvQpInit, IbvSrq, MwBind, TIMEOUT, VerbsPeer,
};

use super::end::*;

pub(crate) struct PeerVerbs {
    pub(crate) peer: RefCell<VerbsPeer>,
    pub(crate) ip: IpAddr,
}

struct PeerEnd<'a> {
    port: &'a PeerVerbs,
    pd: IbvPd,
    cq: IbvCq,
    mr: IbvMr,
    qp: IbvQp,
    srq: Option<IbvSrq>,
}

impl RdmaPort for PeerVerbs {
    fn is_peer(&self) -> bool {
        true
    }

    fn ip(&self) -> IpAddr {
        self.ip
    }

    fn open(&self, spec: EndSpec) -> Box<dyn QpEnd + '_> {
        let mut peer = self.peer.borrow_mut();
        let pd = peer.alloc_pd().unwrap();
        let cq = peer.create_cq(spec.cq_depth).unwrap();
        let mr = peer.reg_mr(pd, spec.region_len, spec.access).unwrap();
        let srq = spec.srq_limit.map(|limit| {
            let srq = peer.create_srq(pd, 16).unwrap();
            peer.set_srq_limit(srq, limit).unwrap();
            srq
        });
        let qp = peer
            .create_qp(IbvQpInit {
                srq,
                ..IbvQpInit::new(spec.qp_type, pd, cq)
            })
            .unwrap();
        Box::new(PeerEnd {
            port: self,
            pd,
            cq,
            mr,
            qp,
            srq,
        })
    }

    fn counter(&self, name: &str) -> u64 {
        self.peer.borrow_mut().counter(name)
    }
}

impl PeerEnd<'_> {
    fn peer(&self) -> RefMut<'_, VerbsPeer> {
        self.port.peer.borrow_mut()
    }
}

impl QpEnd for PeerEnd<'_> {
    fn qpn(&self) -> u32 {
        self.qp.qpn
    }

    fn connect(&self, setup: QpSetup) {
        self.peer().set_up_qp(self.qp, setup).unwrap();
    }

    fn move_to(&self, state: IbvQpState) {
        self.peer().set_qp_state(self.qp, state).unwrap();
    }

    fn state(&self) -> IbvQpState {
        self.peer().query_qp(self.qp).unwrap().0
    }

    fn region(&self) -> (u64, u32, u32) {
        (self.mr.addr, self.mr.lkey, self.mr.rkey)
    }

    fn write(&self, offset: u64, bytes: &[u8]) {
        self.peer()
            .write_mr(self.mr, offset as usize, bytes.to_vec())
            .unwrap();
    }

    fn read(&self, offset: u64, length: u32) -> Vec<u8> {
        self.peer()
            .read_mr(self.mr, offset as usize, length as usize)
            .unwrap()
    }

    fn fill_pattern(&self, offset: u64, length: u32, seed: u64) {
        self.peer()
            .fill_mr(self.mr, offset as usize, length as usize, seed)
            .unwrap();
    }

    fn holds_pattern(&self, offset: u64, length: u32, seed: u64) -> bool {
        self.peer()
            .holds_pattern(self.mr, offset as usize, length as usize, seed)
    }

    fn post_all(&self, requests: Vec<IbvSendWr>) {
        self.peer().post_sends(self.qp, requests).unwrap();
    }

    fn send_to(&self, Datagram { ip, qpn, qkey, imm }: Datagram, data: IbvSge) {
        let ah = self.peer().create_ah(self.pd, ip).unwrap();
        self.post_all(vec![IbvSendWr::new(
            0,
            SendOp::SendTo { ah, qpn, qkey, imm },
            &[data],
        )]);
    }

    fn post_receive_sges(&self, wr_id: u64, sges: &[IbvSge]) {
        match self.srq {
            Some(srq) => self.peer().post_srq_recv(srq, wr_id, sges.into()).unwrap(),
            None => self.peer().post_recv(self.qp, wr_id, sges.into()).unwrap(),
        }
    }

    fn await_completions(&self, count: usize) -> Vec<IbvWc> {
        self.peer().completions(self.cq, count)
    }

    fn poll(&self) -> Vec<IbvWc> {
        self.peer().poll_cq(self.cq, 256, Duration::ZERO).unwrap()
    }

    fn bind_window(&self, mw_type: IbvMwType, offset: u64, length: u64, access: IbvAccess) -> u32 {
        let mw = self.peer().alloc_mw(self.pd, mw_type).unwrap();
        let bind = MwBind {
            mr: self.mr,
            offset,
            length,
            access,
        };
        if mw_type == IbvMwType::One {
            return self.peer().bind_mw(self.qp, mw, 0, bind).unwrap();
        }
        let rkey = mw.rkey ^ 1;
        self.post(WorkId(0), SendOp::BindMw { mw, rkey, bind }, 0, 0);
        rkey
    }

    fn attach_mcast(&self, group: IpAddr) {
        self.peer().attach_mcast(self.qp, group).unwrap();
    }

    fn resize_cq(&self, depth: u32) {
        self.peer().resize_cq(self.cq, depth).unwrap();
    }

    fn arm_for_solicited(&self) {
        self.peer().req_notify_cq(self.cq, true).unwrap();
    }

    fn await_notification(&self) {
        assert!(self.peer().get_cq_event(self.cq, TIMEOUT).unwrap());
    }

    fn take_notification(&self) -> bool {
        self.peer().get_cq_event(self.cq, Duration::ZERO).unwrap()
    }

    fn await_event(&self, kind: AsyncEventType) {
        let own_objects = [
            EventObject::Cq(self.cq),
            EventObject::Qp(self.qp),
            self.srq.map_or(EventObject::Device, EventObject::Srq),
        ];
        while !own_objects.contains(&self.peer().async_event(kind).element) {}
    }
}

impl Drop for PeerEnd<'_> {
    /// Stops the QP, which might otherwise retry for ever. The objects are freed when
    /// `verbs-peer` exits.
    fn drop(&mut self) {
        self.peer().set_qp_state(self.qp, IbvQpState::Err).ok();
    }
}
