//! A QP's receives, from its own queue or an SRQ, and the one that a message is filling.

use rockfall_wire::Packet;

use super::RequestError;
use crate::error::Result;
use crate::qp::settings::QpSettings;
use crate::queue::recv::{RecvQueue, RecvWqe};
use crate::resources::Resources;
use crate::{Event, Pd, Sge, VerbsError, Wc, WcOpcode, WcStatus};

#[derive(Default)]
pub(in crate::qp) struct Receives {
    pub(in crate::qp) queue: RecvQueue,
    /// Taken from its queue and not yet completed, with the domain that its keys belong to.
    held: Option<(RecvWqe, Pd)>,
    held_sges: Vec<Sge>,
}

impl Receives {
    pub(in crate::qp) fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        if self.len() >= self.queue.max_wr {
            return Err(VerbsError::QueueFull(self.queue.max_wr));
        }
        self.queue.push(wr_id, sges)
    }

    /// The receives in the QP's own queue, plus the held one, even if that came from an SRQ.
    pub(super) fn len(&self) -> u32 {
        self.queue.len() + u32::from(self.held.is_some())
    }

    pub(super) fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    /// Takes a receive unless one is held already, and returns its length.
    pub(super) fn hold(
        &mut self,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<u32, RequestError> {
        if self.held.is_none() {
            let sges = &mut self.held_sges;
            self.held = match qp.init.srq.and_then(|srq| shared.srqs.get_mut(srq.0).ok()) {
                Some(srq) => srq.pop(sges, &mut shared.events).zip(Some(srq.pd)),
                None => self.queue.pop(sges).zip(Some(qp.init.pd)),
            };
        }
        self.held
            .map(|(wqe, _)| wqe.length)
            .ok_or(RequestError::NoReceive)
    }

    pub(super) fn store(
        &self,
        offset: u32,
        bytes: &[u8],
        is_last: bool,
        shared: &mut Resources,
    ) -> Result<(), RequestError> {
        let (_, pd) = self.held.ok_or(RequestError::NoReceive)?;
        shared
            .keys
            .scatter(pd, &self.held_sges, offset, bytes, is_last)
            .or(Err(RequestError::BadReceive))
    }

    /// Completes the receive that is held, given the message's last packet.
    pub(super) fn complete(
        &mut self,
        opcode: WcOpcode,
        byte_len: u32,
        packet: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), RequestError> {
        let (wqe, _) = self.held.take().ok_or(RequestError::NoReceive)?;
        let last = &packet.headers;
        let wc = Wc {
            byte_len,
            imm: last.immediate,
            invalidated: last.invalidate,
            src_qp: last.deth.map(|deth| deth.src_qp),
            source: last.deth.map(|_| packet.envelope.source),
            solicited: last.bth.solicited,
            ..Wc::new(qp.qpn, wqe.wr_id, opcode, WcStatus::Success)
        };
        shared.counters.rdma_recvs += 1;
        shared
            .complete(qp.init.recv_cq, wc)
            .or(Err(RequestError::CqOverrun))
    }

    /// Completes the held receive, if there is one, with an error status.
    pub(super) fn fail(&mut self, status: WcStatus, qp: &QpSettings, shared: &mut Resources) {
        if let Some((wqe, _)) = self.held.take() {
            let wc = Wc::new(qp.qpn, wqe.wr_id, WcOpcode::Recv, status);
            shared.complete_or_lose(qp.init.recv_cq, wc);
        }
    }

    pub(super) fn flush(&mut self, qp: &QpSettings, shared: &mut Resources) {
        self.fail(WcStatus::Flushed, qp, shared);
        if qp.init.srq.is_some() {
            shared.events.push_back(Event::LastWqeReached(qp.qpn));
            return;
        }
        // The receives are counted first, since a ring can be filled as fast as it is flushed.
        for _ in 0..self.queue.len() {
            self.hold(qp, shared).ok();
            self.fail(WcStatus::Flushed, qp, shared);
        }
    }
}
