//! What a flow says about whether a packet continues it, or begins a new flow after a QP reset.

use rockfall_wire::{Opcode, Psn, Reth, Service};

use super::RequestFlow;
use crate::capture::packet::CheckedPacket;

/// What a retransmission of the first request would have unchanged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FirstRequest {
    pub(super) psn: Psn,
    opcode: Opcode,
    reth: Option<Reth>,
    len: usize,
}

impl FirstRequest {
    pub(super) fn of(seen: &CheckedPacket<'_>) -> Self {
        let headers = &seen.packet.headers;
        Self {
            psn: headers.bth.psn,
            opcode: headers.bth.opcode,
            reth: headers.reth,
            len: seen.packet.payload.len(),
        }
    }
}

impl RequestFlow {
    pub(in crate::capture) fn after_reset() -> Self {
        Self {
            is_after_reset: true,
            ..Self::default()
        }
    }

    /// Whether a packet's PSN is one of those in use, or before them.
    pub(in crate::capture) fn has_sent(&self, seen: &CheckedPacket<'_>) -> bool {
        self.number(seen)
            .is_none_or(|number| number <= self.highest)
    }

    /// Whether a request has the same PSN as the flow's first request, but different contents.
    pub(in crate::capture) fn differs_from_first(&self, seen: &CheckedPacket<'_>) -> bool {
        let is_other = |first: FirstRequest| {
            first.psn == seen.packet.headers.bth.psn && first != FirstRequest::of(seen)
        };
        self.number(seen) == Some(1) && self.first.is_some_and(is_other)
    }

    /// Whether a PSN is unexpected: on RC, neither next nor outstanding; on UC, back at the start.
    pub(in crate::capture) fn may_start_new_flow(&self, seen: &CheckedPacket<'_>) -> bool {
        let number = self.number(seen).unwrap_or(0);
        let is_reliable = seen.packet.headers.bth.opcode.service() == Service::Rc;
        let is_out_of_order =
            number <= self.answered || number > *self.next_numbers().end() || self.is_in_error;
        self.has_requests()
            && if is_reliable {
                is_out_of_order
            } else {
                number <= 1
            }
    }

    /// Whether this PSN is outside the flow, or was answered and then followed by new requests.
    pub(in crate::capture) fn has_acted_on(&self, seen: &CheckedPacket<'_>) -> bool {
        let number = self.number(seen);
        number.is_none_or(|it| it <= self.acted_on || !self.has_sent_number(it))
    }
}
