//! Turns responses into completions, in the order of posting.
//!
//! Every response acknowledges the PSNs before its own. But a READ or an atomic needs its own
//! response, so a later response that arrives first means that a packet was lost.

use rockfall_clock::Instant;
use rockfall_wire::{self as wire, NakCode, Packet, Syndrome};

use super::Requester;
use crate::qp::seq::{Segment, Seq};
use crate::qp::settings::QpSettings;
use crate::qp::{Broken, PacketFailure};
use crate::queue::send::SendWqe;
use crate::resources::Resources;
use crate::{DropReason, Event, SendFlags, Wc, WcOpcode, WcStatus, WrOperation};

impl Requester {
    pub(in crate::qp) fn handle_response(
        &mut self,
        now: Instant,
        packet: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), PacketFailure> {
        shared.counters.ack_deferred += 1;
        let bth = &packet.headers.bth;
        let seq = self.unacked.nearest(bth.psn);
        let syndrome = packet.headers.aeth.unwrap_or_default().syndrome;
        // A responder that fails in mid-READ may name the READ's first PSN.
        let oldest = match (fatal_nak_status(syndrome), self.queue.wqes.front()) {
            (Some(_), Some(wqe)) => wqe.first,
            _ => self.unacked,
        };
        if !(oldest..self.sent).contains(&seq) {
            return Err(DropReason::UnexpectedResponse.into());
        }
        if bth.opcode.operation() == wire::Operation::Acknowledge {
            return Ok(self.handle_acknowledge(now, seq, syndrome, qp, shared)?);
        }
        if !self.mark_acked(now, seq, qp, shared)? {
            self.note_stray_response(now, qp);
            self.handle_gap(qp, shared)?;
            return Err(DropReason::OutOfSequence.into());
        }
        match self.store_response(packet, qp, shared) {
            Ok(()) => Ok(self.move_unacked(now, seq + 1, qp, shared)?),
            Err(status) => Err(self.fail_oldest(status, qp, shared).into()),
        }
    }

    /// Begins to drain the send queue. `SqDrained` is raised once every started WQE has completed.
    pub(in crate::qp) fn drain(&mut self, qp: &QpSettings, shared: &mut Resources) {
        self.draining = true;
        self.report_drained(qp, shared);
    }

    pub(in crate::qp) fn flush(&mut self, qp: &QpSettings, shared: &mut Resources) {
        while let Some(wqe) = self.queue.pop() {
            complete(&wqe, WcStatus::Flushed, qp, shared);
        }
        self.restart(self.sent);
    }

    /// Completes acknowledged WQEs in order. One with a local failure ends this with `Broken`.
    pub(super) fn retire(&mut self, qp: &QpSettings, shared: &mut Resources) -> Result<(), Broken> {
        while self.begun > 0
            && let Some(wqe) = self.queue.wqes.front()
        {
            if let Some(status) = wqe.failure {
                return Err(self.fail_oldest(status, qp, shared));
            }
            if wqe.end > self.unacked {
                break;
            }
            complete(wqe, WcStatus::Success, qp, shared);
            self.reads -= u8::from(wqe.operation.awaits_response());
            self.begun -= 1;
            self.cursor = self.cursor.saturating_sub(1);
            self.queue.pop();
        }
        self.advance_cursor();
        self.report_drained(qp, shared);
        Ok(())
    }

    /// Completes the oldest WQE with an error. The caller must then flush the QP.
    pub(super) fn fail_oldest(
        &mut self,
        status: WcStatus,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Broken {
        if let Some(wqe) = self.queue.pop() {
            complete(&wqe, status, qp, shared);
        }
        Broken
    }

    fn handle_acknowledge(
        &mut self,
        now: Instant,
        seq: Seq,
        syndrome: Syndrome,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), Broken> {
        let is_ack = matches!(syndrome, Syndrome::Ack { .. });
        let all_acked = self.mark_acked(now, seq + u64::from(is_ack), qp, shared)?;
        if let Some(status) = fatal_nak_status(syndrome)
            && self
                .queue
                .wqes
                .front()
                .is_some_and(|oldest| seq < oldest.end)
        {
            return Err(self.fail_oldest(status, qp, shared));
        }
        shared.counters.rcvd_rnr_err += u64::from(matches!(syndrome, Syndrome::Rnr(_)));
        shared.counters.rcvd_seq_err += u64::from(syndrome == Syndrome::Nak(NakCode::PsnSequence));
        match syndrome {
            Syndrome::Ack { .. } if all_acked => Ok(()),
            Syndrome::Rnr(delay) if all_acked => self.handle_rnr(now, delay, qp, shared),
            _ => self.handle_gap(qp, shared),
        }
    }

    /// Marks the PSNs before `end` as acknowledged, up to the first request that needs its own
    /// response. Returns whether all were acknowledged.
    fn mark_acked(
        &mut self,
        now: Instant,
        end: Seq,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<bool, Broken> {
        let mut covered = self.queue.wqes.iter().take_while(|wqe| wqe.first < end);
        let unanswered = covered.find(|wqe| wqe.operation.awaits_response());
        self.move_unacked(now, unanswered.map_or(end, |wqe| wqe.first), qp, shared)?;
        Ok(self.unacked >= end)
    }

    fn move_unacked(
        &mut self,
        now: Instant,
        unacked: Seq,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), Broken> {
        if unacked <= self.unacked {
            return Ok(());
        }
        self.unacked = unacked;
        self.next = self.next.max(unacked);
        self.note_progress(now, qp);
        self.retire(qp, shared)
    }

    /// Stores the response to the PSN at `unacked`. First, Middle and Last are not told apart, since
    /// responders differ on which of them resumes a READ.
    fn store_response(
        &self,
        packet: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), WcStatus> {
        let Packet {
            headers, payload, ..
        } = *packet;
        let wqe = self.queue.wqes.front().ok_or(WcStatus::BadResponse)?;
        let segment = Segment::of(wqe.length, qp.mtu(), self.unacked - wqe.first);
        let is_ack = matches!(
            headers.aeth.unwrap_or_default().syndrome,
            Syndrome::Ack { .. }
        );
        let original = headers.atomic_ack.map(u64::to_ne_bytes);
        let bytes = match (wqe.operation, &original) {
            (WrOperation::CompareSwap { .. } | WrOperation::FetchAdd { .. }, Some(bytes)) => bytes,
            (
                WrOperation::Read(_) | WrOperation::AtomicWrite(..) | WrOperation::Flush { .. },
                None,
            ) => payload,
            _ => return Err(WcStatus::BadResponse),
        };
        if !is_ack || bytes.len() != segment.len as usize {
            return Err(WcStatus::BadResponse);
        }
        let sges = self.queue.scatter_list(wqe).into_iter().flatten();
        let stored =
            (shared.keys).scatter(qp.init.pd, sges, segment.offset, bytes, segment.is_last);
        stored.or(Err(WcStatus::LocalProtection))
    }

    fn report_drained(&mut self, qp: &QpSettings, shared: &mut Resources) {
        if self.draining && self.begun == 0 {
            self.draining = false;
            shared.events.push_back(Event::SqDrained(qp.qpn));
        }
    }
}

/// The completion status for a fatal NAK. `None` for an ACK, or a NAK that leads to a retry.
fn fatal_nak_status(syndrome: Syndrome) -> Option<WcStatus> {
    match syndrome {
        Syndrome::Ack { .. } | Syndrome::Rnr(_) | Syndrome::Nak(NakCode::PsnSequence) => None,
        Syndrome::Nak(NakCode::InvalidRequest) => Some(WcStatus::RemoteInvalidRequest),
        Syndrome::Nak(NakCode::RemoteAccess) => Some(WcStatus::RemoteAccess),
        Syndrome::Nak(NakCode::RemoteOperational) | Syndrome::Reserved(_) => {
            Some(WcStatus::RemoteOperation)
        }
    }
}

fn complete(wqe: &SendWqe, status: WcStatus, qp: &QpSettings, shared: &mut Resources) {
    let mut wc = Wc::new(qp.qpn, wqe.wr_id, wqe.operation.wc_opcode(), status);
    if status == WcStatus::Success {
        shared.counters.rdma_sends += u64::from(wc.opcode == WcOpcode::Send);
        if !qp.init.sq_sig_all && !wqe.flags.contains(SendFlags::SIGNALED) {
            return;
        }
        wc.byte_len = match wqe.operation {
            WrOperation::AtomicWrite(_, bytes) => bytes.len() as u32,
            _ => wqe.length,
        };
    }
    shared.complete_or_lose(qp.init.send_cq, wc);
}
