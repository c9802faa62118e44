//! rockfall's end, through the transport's verbs on the running device.

use std::net::IpAddr;

use crate::device::TestDevice;
use crate::verbs_peer::TIMEOUT;
use rockfall_device::verbs::{self, Event, Transport, WrOperation};
use rockfall_device::{DeviceEvent, Node};
use rockfall_wire::{AckTimeout, Mtu, Path, Psn, Qkey, Qpn, RnrTimer};

use super::convert::{access, operation, sges, wc};
use super::end::*;

pub(crate) struct Rockfall<'a> {
    pub(crate) device: &'a TestDevice,
    pub(crate) ip: IpAddr,
}

struct RockfallEnd<'a> {
    port: &'a Rockfall<'a>,
    init: verbs::QpInit,
    mr: verbs::Mr,
    qpn: Qpn,
}

impl RdmaPort for Rockfall<'_> {
    fn is_peer(&self) -> bool {
        false
    }

    fn ip(&self) -> IpAddr {
        self.ip
    }

    fn open(&self, spec: EndSpec) -> Box<dyn QpEnd + '_> {
        let qp_type = match spec.qp_type {
            IbvQpType::Uc => verbs::QpType::Uc,
            IbvQpType::Ud => verbs::QpType::Ud,
            _ => verbs::QpType::Rc,
        };
        self.device.verbs(|verbs| {
            let pd = verbs.alloc_pd().unwrap();
            let mr = verbs
                .reg_mr(pd, vec![0; spec.region_len], access(spec.access))
                .unwrap();
            let mut init = verbs::QpInit::new(qp_type, pd, verbs.create_cq(spec.cq_depth).unwrap());
            let attr = |limit| verbs::SrqAttr {
                max_wr: 16,
                max_sge: 1,
                limit,
            };
            init.srq = (spec.srq_limit).map(|limit| verbs.create_srq(pd, attr(limit)).unwrap());
            let qpn = verbs.create_qp(init).unwrap();
            Box::new(RockfallEnd {
                port: self,
                init,
                mr,
                qpn,
            })
        })
    }

    fn counter(&self, name: &str) -> u64 {
        self.device
            .verbs(|verbs| verbs.counters().iter().find(|it| it.0 == name).unwrap().1)
    }
}

impl RockfallEnd<'_> {
    fn verbs<T>(&self, call: impl FnOnce(&mut Transport) -> Result<T, verbs::VerbsError>) -> T {
        self.port.device.verbs(call).unwrap()
    }

    fn await_verbs_event(&self, wanted: Event) {
        let seen = |node: &mut Node, _| take_event(node, wanted).then_some(());
        self.port.device.wait(&wanted.to_string(), seen);
    }
}

/// Discards the queued events up to `wanted`, and returns whether it was among them.
fn take_event(node: &mut Node, wanted: Event) -> bool {
    let mut events = std::iter::from_fn(|| node.poll_unclaimed());
    events.any(|event| matches!(event, DeviceEvent::Verbs(it) if it == wanted))
}

impl QpEnd for RockfallEnd<'_> {
    fn qpn(&self) -> u32 {
        self.qpn.get()
    }

    fn connect(&self, setup: QpSetup) {
        if self.init.qp_type == verbs::QpType::Ud {
            return self.verbs(|verbs| verbs.activate_ud_qp(self.qpn, Qkey(QpSetup::QKEY)));
        }
        let path = Path::new(self.port.ip, setup.dest);
        let mtu = Mtu::from_bytes(setup.path_mtu as usize).unwrap();
        let mut to = verbs::QpConnection::new(path, mtu, Qpn::new(setup.dest_qp_num));
        to.access = access(setup.qp_access_flags);
        (to.rq_psn, to.sq_psn) = (Psn::new(setup.rq_psn), Psn::new(setup.sq_psn));
        (to.retry_cnt, to.rnr_retry) = (setup.retry_cnt, setup.rnr_retry);
        (to.max_rd_atomic, to.max_dest_rd_atomic) = (setup.max_rd_atomic, setup.max_dest_rd_atomic);
        to.timeout = AckTimeout::from_code(setup.timeout);
        to.min_rnr_timer = RnrTimer::from_code(setup.min_rnr_timer);
        self.verbs(|verbs| verbs.connect_qp(self.qpn, &to));
    }

    fn move_to(&self, state: IbvQpState) {
        use verbs::QpState::*;
        let state = [Reset, Init, Rtr, Rts, Sqd, Sqe, Error][state.code() as usize];
        self.verbs(|verbs| verbs.modify_qp(self.qpn, &state.into()));
    }

    fn state(&self) -> IbvQpState {
        (self.verbs(|verbs| verbs.query_qp(self.qpn)).state as u32).into()
    }

    fn region(&self) -> (u64, u32, u32) {
        (self.mr.addr(), self.mr.lkey().0, self.mr.rkey().0)
    }

    fn write(&self, offset: u64, bytes: &[u8]) {
        self.verbs(|verbs| verbs.write_mr(self.mr, offset, bytes));
    }

    fn read(&self, offset: u64, length: u32) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.verbs(|verbs| verbs.read_mr(self.mr, offset, &mut bytes));
        bytes
    }

    fn fill_pattern(&self, offset: u64, length: u32, seed: u64) {
        self.write(offset, &pattern(seed, length as usize));
    }

    fn holds_pattern(&self, offset: u64, length: u32, seed: u64) -> bool {
        self.read(offset, length) == pattern(seed, length as usize)
    }

    fn post_all(&self, requests: Vec<IbvSendWr>) {
        for request in requests {
            let sges = sges(&request.sg_list);
            let inline = request.flags.contains(IbvSendFlags::INLINE).then(|| {
                let bytes = |sge: &verbs::Sge| self.read(sge.addr - self.mr.addr(), sge.length);
                sges.iter().flat_map(bytes).collect::<Vec<_>>()
            });
            let mut wr = verbs::SendWr::new(request.wr_id, operation(request.op), &sges);
            wr.flags = verbs::SendFlags::from_bits_truncate(request.flags.bits());
            wr.data = inline.as_deref().map_or(wr.data, verbs::Data::Inline);
            self.verbs(|verbs| verbs.post_send(self.qpn, &wr));
        }
    }

    fn send_to(&self, to: Datagram, data: IbvSge) {
        let sges = sges(&[data]);
        let wr = verbs::SendWr::new(0, operation(SendOp::Send { imm: to.imm }), &sges).to(
            verbs::Destination {
                path: Path::new(self.port.ip, to.ip),
                qpn: Qpn::new(to.qpn),
                qkey: Qkey(to.qkey),
            },
        );
        self.verbs(|verbs| verbs.post_send(self.qpn, &wr));
    }

    fn post_receive_sges(&self, wr_id: u64, list: &[IbvSge]) {
        self.verbs(|verbs| match self.init.srq {
            Some(srq) => verbs.post_srq_recv(srq, wr_id, &sges(list)),
            None => verbs.post_recv(self.qpn, wr_id, &sges(list)),
        });
    }

    fn await_completions(&self, count: usize) -> Vec<IbvWc> {
        let mut taken = Vec::new();
        let all = self.port.device.driver.wait(TIMEOUT, |node, _| {
            let next = || {
                node.device_mut()
                    .verbs()
                    .poll_cq(self.init.send_cq)
                    .unwrap()
            };
            taken.extend(std::iter::from_fn(next).take(count - taken.len()).map(wc));
            (taken.len() == count).then_some(())
        });
        assert!(all.unwrap().is_some(), "too few: {taken:?}");
        taken
    }

    fn poll(&self) -> Vec<IbvWc> {
        std::iter::from_fn(|| self.verbs(|verbs| verbs.poll_cq(self.init.send_cq)))
            .map(wc)
            .collect()
    }

    fn bind_window(&self, mw_type: IbvMwType, offset: u64, length: u64, allowed: IbvAccess) -> u32 {
        let mw_type = match mw_type {
            IbvMwType::One => verbs::MwType::One,
            IbvMwType::Two => verbs::MwType::Two,
        };
        let bind = verbs::Bind {
            mw: self.verbs(|verbs| verbs.alloc_mw(self.init.pd, mw_type)),
            tag: 1,
            lkey: self.mr.lkey(),
            addr: self.mr.addr() + offset,
            length,
            access: access(allowed),
        };
        let wr = verbs::SendWr::new(0, WrOperation::BindMw(bind), &[]);
        self.verbs(|verbs| verbs.post_send(self.qpn, &wr));
        bind.mw.rkey(bind.tag).0
    }

    fn attach_mcast(&self, group: IpAddr) {
        self.verbs(|verbs| verbs.attach_mcast(self.qpn, group));
    }

    fn resize_cq(&self, depth: u32) {
        self.verbs(|verbs| verbs.resize_cq(self.init.send_cq, depth));
    }

    fn arm_for_solicited(&self) {
        self.verbs(|verbs| verbs.req_notify_cq(self.init.send_cq, verbs::Notify::Solicited));
    }

    fn await_notification(&self) {
        self.await_verbs_event(Event::Completion(self.init.send_cq));
    }

    fn take_notification(&self) -> bool {
        self.port
            .device
            .driver
            .call(|node, _| take_event(node, Event::Completion(self.init.send_cq)))
    }

    fn await_event(&self, kind: AsyncEventType) {
        self.await_verbs_event(match kind {
            AsyncEventType::CqErr => Event::CqError(self.init.send_cq),
            AsyncEventType::SqDrained => Event::SqDrained(self.qpn),
            AsyncEventType::SrqLimitReached => Event::SrqLimitReached(self.init.srq.unwrap()),
            AsyncEventType::QpLastWqeReached => Event::LastWqeReached(self.qpn),
            other => panic!("rockfall has no {other}"),
        });
    }
}

impl Drop for RockfallEnd<'_> {
    /// Resets the QP, and frees the MR unless a window is bound to it. The other objects remain.
    fn drop(&mut self) {
        self.move_to(IbvQpState::Reset);
        self.port.device.verbs(|verbs| verbs.dereg_mr(self.mr)).ok();
    }
}
