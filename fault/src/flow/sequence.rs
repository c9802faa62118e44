//! The PSNs that one requester has sent, and those that its responder has acknowledged.
//!
//! PSNs wrap, so they are unrolled into indices, which count from the flow's first PSN and never
//! wrap.

use rockfall_wire::{Headers, Mtu, Operation, Psn, Service, Syndrome};

use super::rounds::Rounds;

/// A PSN further than this from a flow's unacknowledged PSNs begins a new flow on the same QPN.
const MAX_PSN_GAP: u64 = 1 << 16;

/// A packet's index and round. `None` if its PSN precedes the flow's first.
pub(super) type IndexAndRound = Option<(u64, u32)>;

/// The index that has this PSN and is nearest to `sent`, the number of PSNs used since `first`.
fn unroll(first: Psn, sent: u64, psn: Psn) -> i64 {
    let next = first + sent as u32;
    match psn.is_before(next) {
        true => sent as i64 - i64::from(next.since(psn)),
        false => sent as i64 + i64::from(psn.since(next)),
    }
}

/// The number, from 1, that the tracker gives `psn` in a flow that began at `first` and has used
/// `sent` PSNs. `None` if the PSN is from before the flow.
pub fn packet_number(first: Psn, sent: u64, psn: Psn) -> Option<u64> {
    Some(u64::try_from(unroll(first, sent, psn)).ok()? + 1)
}

#[derive(Debug)]
pub(crate) struct Sequence {
    first: Psn,
    requests: Rounds,
    answers: Rounds,
    naks: Rounds,
    /// The most extra PSNs that the latest request can use. A READ uses one for each response
    /// packet.
    read_span: u64,
    /// How many packets the responder has acknowledged. On UC, how many precede the highest sent.
    pub(crate) acknowledged: u64,
    /// The responder's latest message sequence number.
    pub(crate) msn: u32,
}

impl Sequence {
    pub(super) fn new(first: Psn) -> Self {
        Self {
            first,
            requests: Rounds::default(),
            answers: Rounds::default(),
            naks: Rounds::default(),
            read_span: 0,
            acknowledged: 0,
            msn: 0,
        }
    }

    pub(super) fn is_unused(&self) -> bool {
        self.requests.sent() == 0
    }

    fn unroll(&self, psn: Psn) -> i64 {
        unroll(self.first, self.requests.sent(), psn)
    }

    /// Whether the PSN can be part of this flow.
    pub(super) fn is_near(&self, psn: Psn) -> bool {
        let lowest = self.acknowledged as i64 - MAX_PSN_GAP as i64;
        let highest = self.requests.sent() + self.read_span + MAX_PSN_GAP;
        (lowest..=highest as i64).contains(&self.unroll(psn))
    }

    /// Whether this PSN has been sent, or may belong to the responses to the latest READ.
    pub(super) fn has_sent(&self, psn: Psn) -> bool {
        (0..(self.requests.sent() + self.read_span) as i64).contains(&self.unroll(psn))
    }

    pub(super) fn request(&mut self, headers: &Headers) -> IndexAndRound {
        let index = u64::try_from(self.unroll(headers.bth.psn)).ok()?;
        let opcode = headers.bth.opcode;
        if index >= self.requests.sent() {
            let read = headers
                .reth
                .filter(|_| opcode.operation() == Operation::Read);
            self.read_span =
                read.map_or(0, |reth| u64::from(reth.len) / Mtu::Mtu256.bytes() as u64);
        }
        if opcode.service() == Service::Uc {
            self.acknowledged = self.acknowledged.max(index);
        }
        Some((index, self.requests.count(index)))
    }

    pub(super) fn response(&mut self, headers: &Headers) -> IndexAndRound {
        let index = u64::try_from(self.unroll(headers.bth.psn)).ok()?;
        let (acknowledged, rounds) = match headers.aeth.map(|aeth| aeth.syndrome) {
            None | Some(Syndrome::Ack { .. }) => (index + 1, &mut self.answers),
            Some(_) => (index, &mut self.naks),
        };
        let round = rounds.count(index);
        if acknowledged >= self.acknowledged {
            self.acknowledged = acknowledged;
            self.msn = headers.aeth.map_or(self.msn, |aeth| aeth.msn);
        }
        self.requests.reach(acknowledged);
        Some((index, round))
    }
}
