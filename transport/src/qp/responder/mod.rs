//! The receiving half of a QP: the order of requests, and what each service does about a bad one.
//!
//! A request is executed as it arrives, exactly once, and its reply is queued. Only a READ is
//! deferred: its memory is read as each response is sent, which is why a later WRITE needs a fence.

mod execute;
mod receives;
mod replies;
mod transmit;

use rockfall_wire::{NakCode, Operation, Packet, Psn, Service, Syndrome};

use self::execute::PartialMessage;
use self::receives::Receives;
use self::replies::Replies;
use super::seq::Seq;
use super::settings::QpSettings;
use super::{Broken, PacketFailure};
use crate::memory::keys::Denied;
use crate::queue::recv::RecvQueue;
use crate::resources::Resources;
use crate::{DropReason, Event, MemoryFault, QpCap, WcStatus};

#[derive(Default)]
pub(super) struct Responder {
    pub(super) receives: Receives,
    replies: Replies,
    expected: Seq,
    /// The latest SEND or WRITE packet executed, and so the PSN to ACK. rxe would take an ACK of
    /// a READ's or an atomic's PSN as that request's end, without the data.
    last_data: Seq,
    /// The multi-packet SEND or WRITE in progress.
    message: Option<PartialMessage>,
    /// A NAK was sent for `expected`, so later PSNs are dropped without another NAK.
    nak_sent: bool,
}

/// Why a request at the expected PSN was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RequestError {
    NoReceive,
    /// The opcode is not valid after the previous packet's.
    Order,
    /// The QP does not allow the operation, or an atomic is not aligned.
    Invalid,
    Length,
    Access,
    ShortReceive,
    /// The receive's memory cannot be written.
    BadReceive,
    /// The data was stored, but the key cannot be invalidated.
    BadInvalidate,
    CqOverrun,
}

impl Responder {
    pub(super) fn new(cap: &QpCap) -> Self {
        let mut responder = Self::default();
        responder.receives.queue = RecvQueue::new(cap.max_recv_wr, cap.max_recv_sge);
        responder
    }

    pub(super) fn start_at(&mut self, psn: Psn) {
        self.expected = Seq::starting_at(psn);
        self.last_data = self.expected.previous();
    }

    pub(super) fn expected_psn(&self) -> Psn {
        self.expected.psn()
    }

    pub(super) fn handle_request(
        &mut self,
        packet: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), PacketFailure> {
        match qp.service() {
            Service::Rc => self.handle_reliable(packet, qp, shared),
            _ => self.handle_unreliable(packet, qp, shared),
        }
    }

    pub(super) fn flush(&mut self, qp: &QpSettings, shared: &mut Resources) {
        self.message = None;
        self.receives.flush(qp, shared);
    }

    fn handle_reliable(
        &mut self,
        packet: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), PacketFailure> {
        if self.replies.is_full() {
            return Err(DropReason::Backlog.into());
        }
        let seq = self.expected.nearest(packet.headers.bth.psn);
        if seq < self.expected {
            shared.counters.duplicate_request += 1;
            return Ok(self.handle_duplicate(seq, packet, qp)?);
        }
        if seq > self.expected {
            if !self.nak_sent {
                shared.counters.out_of_seq_request += 1;
                self.nak(Syndrome::Nak(NakCode::PsnSequence));
            }
            return Err(DropReason::OutOfSequence.into());
        }
        self.nak_sent = false;
        let outcome = self.execute(packet, qp, shared);
        Ok(outcome.or_else(|refusal| self.refuse(refusal, qp, shared))?)
    }

    fn handle_duplicate(
        &mut self,
        seq: Seq,
        packet: &Packet<'_>,
        qp: &QpSettings,
    ) -> Result<(), DropReason> {
        match packet.headers.bth.opcode.operation() {
            Operation::Send | Operation::Write => self.replies.acknowledge_again(self.last_data),
            _ => self.replies.replay(seq, &packet.headers, qp.mtu())?,
        }
        Ok(())
    }

    /// Tells the requester why the packet at `expected` was not executed.
    fn refuse(
        &mut self,
        refusal: RequestError,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), Broken> {
        let (syndrome, status) = match refusal {
            RequestError::NoReceive => {
                shared.counters.send_rnr_err += 1;
                self.nak(Syndrome::Rnr(qp.attr.min_rnr_timer.unwrap_or_default()));
                return Ok(());
            }
            RequestError::CqOverrun => return Err(Broken),
            RequestError::Order | RequestError::Invalid | RequestError::Length => (
                Syndrome::Nak(NakCode::InvalidRequest),
                WcStatus::RemoteInvalidRequest,
            ),
            RequestError::Access => (
                Syndrome::Nak(NakCode::RemoteAccess),
                shared.status(WcStatus::RemoteAccess, WcStatus::LocalAccess),
            ),
            RequestError::ShortReceive if shared.has_hardware_statuses => (
                Syndrome::Nak(NakCode::InvalidRequest),
                WcStatus::LocalLength,
            ),
            RequestError::ShortReceive | RequestError::BadReceive => (
                Syndrome::Nak(NakCode::RemoteOperational),
                shared.status(WcStatus::LocalQpOperation, WcStatus::LocalProtection),
            ),
            // As on rxe, the sender gets an ACK, and only the receiver sees the error.
            RequestError::BadInvalidate => (Syndrome::ACK, WcStatus::RemoteInvalidRequest),
        };
        self.nak(syndrome);
        let event = match refusal {
            RequestError::Access => Some(Event::AccessError(qp.qpn)),
            RequestError::Order | RequestError::Invalid | RequestError::Length => {
                Some(Event::RequestError(qp.qpn))
            }
            _ => None,
        };
        // No event is raised if a receive's completion reports the error.
        shared
            .events
            .extend(event.filter(|_| !self.receives.is_holding()));
        self.receives.fail(status, qp, shared);
        Err(Broken)
    }

    fn nak(&mut self, syndrome: Syndrome) {
        self.nak_sent = true;
        self.replies.nak(self.expected, syndrome);
    }

    /// UC and UD: a message with any error is dropped, and its receive is kept for the next
    /// message.
    fn handle_unreliable(
        &mut self,
        packet: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), PacketFailure> {
        let bth = &packet.headers.bth;
        if bth.opcode.position().starts() || bth.psn != self.expected.psn() {
            self.message = None;
            self.expected = Seq::starting_at(bth.psn);
        }
        let Err(refusal) = self.execute(packet, qp, shared) else {
            return Ok(());
        };
        self.message = None;
        let (reason, status) = match refusal {
            RequestError::NoReceive => (DropReason::NoReceive, None),
            RequestError::Order => (DropReason::OutOfSequence, None),
            RequestError::Invalid => (DropReason::AccessDenied, None),
            RequestError::Length => (DropReason::BadLength, Some(WcStatus::RemoteInvalidRequest)),
            RequestError::Access => (DropReason::AccessDenied, Some(WcStatus::RemoteAccess)),
            RequestError::ShortReceive if packet.headers.deth.is_some() => {
                if shared.has_hardware_statuses {
                    self.receives.fail(WcStatus::LocalLength, qp, shared);
                }
                (DropReason::BadLength, Some(WcStatus::RemoteInvalidRequest))
            }
            RequestError::ShortReceive
            | RequestError::BadReceive
            | RequestError::BadInvalidate
            | RequestError::CqOverrun => {
                let hardware_status = match refusal {
                    RequestError::ShortReceive => WcStatus::LocalLength,
                    _ => WcStatus::LocalProtection,
                };
                let status = shared.status(WcStatus::LocalQpOperation, hardware_status);
                self.receives.fail(status, qp, shared);
                return Err(PacketFailure::Broken);
            }
        };
        // A receive cannot go back to an SRQ.
        if let Some(status) = status.filter(|_| qp.init.srq.is_some()) {
            self.receives.fail(status, qp, shared);
        }
        Err(reason.into())
    }
}

impl From<Denied> for RequestError {
    fn from(_: Denied) -> Self {
        Self::Access
    }
}

impl From<MemoryFault> for RequestError {
    fn from(_: MemoryFault) -> Self {
        Self::Access
    }
}
