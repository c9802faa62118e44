//! NAKs and RNR NAKs written in the responder's name.
//!
//! A NAK at PSN n acknowledges all before it, which only the real responder can vouch for. So the
//! NAK waits until that has acknowledged n-1. From the refusal until n comes again, later packets
//! are swallowed, as a responder would discard them: the real one must not see the gap.

use rockfall_wire::{Aeth, Envelope, Extra, Headers, Operation, Packet, Psn, Qpn, Syndrome, icrc};

use super::forge;
use super::history::History;
use super::outbox::Outbox;
use crate::flow::{ConnectionId, FlowKey};
use crate::kind::Kinds;
use crate::recent::Recent;
use crate::{Direction, Injected, Observed, RuleName, Tracker};

#[derive(Debug)]
struct Refusal {
    rule: RuleName,
    connection: ConnectionId,
    /// How many packets of the flow come before the refused one.
    index: u64,
    /// `None` once it is written.
    owed: Option<Nak>,
}

#[derive(Debug)]
struct Nak {
    direction: Direction,
    envelope: Envelope,
    requester: Qpn,
    psn: Psn,
    syndrome: Syndrome,
}

#[derive(Debug)]
pub(super) struct Refusals(Recent<FlowKey, Refusal>);

/// Whether a responder could answer the request so: it has not yet acknowledged it and, for an RNR
/// NAK, it would now need a receive. The requester must be known, for the NAK to be addressed.
pub(super) fn fits(syndrome: Syndrome, seen: &Observed<'_>, tracker: &Tracker) -> Option<bool> {
    let opcode = seen.packet?.headers.bth.opcode;
    let needs_receive = match opcode.operation() {
        Operation::Send => opcode.position().starts(),
        _ => opcode.extra() == Extra::Immediate,
    };
    let sequence = tracker.sequence(seen.flow()?, seen.place.connection?)?;
    Some(
        seen.place.sender.is_some()
            && seen.place.number? > sequence.acknowledged
            && (needs_receive || !matches!(syndrome, Syndrome::Rnr(_))),
    )
}

/// Whether the responder will say nothing when it gets this request.
pub(super) fn goes_unanswered(seen: &Observed<'_>) -> bool {
    seen.packet.as_ref().is_some_and(|Packet { headers, .. }| {
        Kinds::RC_REQUEST.contains(seen.kind)
            && matches!(
                headers.bth.opcode.operation(),
                Operation::Send | Operation::Write
            )
            && !headers.bth.ack_req
    })
}

/// If the packet before `seen` asked for no ACK, a duplicate of it that does.
pub(super) fn reminder(seen: &Observed<'_>, unanswered: &History) -> Option<Vec<u8>> {
    // Sealing a damaged packet anew would pass the damage off as data.
    let earlier = unanswered
        .before(seen)
        .next()
        .filter(|frame| icrc::is_good(frame))?;
    let mut earlier = Packet::parse(earlier).ok()?;
    earlier.headers.bth.ack_req = true;
    earlier.envelope.udp_checksum = 0;
    (earlier.headers.bth.psn.next() == seen.packet?.headers.bth.psn).then(|| earlier.to_vec())
}

impl Refusals {
    pub(super) fn new(limit: usize) -> Self {
        Self(Recent::new(limit))
    }

    /// Refuses a request that [`fits`]. Says whether the NAK has to wait.
    pub(super) fn refuse(
        &mut self,
        rule: RuleName,
        syndrome: Syndrome,
        seen: &Observed<'_>,
        tracker: &Tracker,
        outbox: &mut Outbox,
    ) -> Option<bool> {
        let (packet, flow) = (seen.packet?, seen.flow()?);
        let refusal = Refusal {
            rule,
            connection: seen.place.connection?,
            index: seen.place.number? - 1,
            owed: Some(Nak {
                direction: seen.direction.reverse(),
                envelope: packet.envelope.reply(),
                requester: seen.place.sender?,
                psn: packet.headers.bth.psn,
                syndrome,
            }),
        };
        self.0.insert(flow, refusal);
        Some(self.settle(flow, tracker, outbox)?.owed.is_some())
    }

    /// Follows a frame. Returns the rule that swallows it, if one does.
    pub(super) fn screen(
        &mut self,
        seen: &Observed<'_>,
        tracker: &Tracker,
        outbox: &mut Outbox,
    ) -> Option<RuleName> {
        if self.0.is_empty() || !Kinds::RC.contains(seen.kind) {
            return None;
        }
        let flow = seen.flow()?;
        if Kinds::RC_RESPONSE.contains(seen.kind) {
            self.settle(flow.back_to(seen.place.sender?), tracker, outbox);
            return None;
        }
        let index = seen.place.number? - 1;
        let refusal = self.settle(flow, tracker, outbox)?;
        if index == refusal.index && refusal.owed.is_none() {
            self.0.remove(&flow);
            return None;
        }
        (index >= refusal.index).then(|| refusal.rule.clone())
    }

    /// Writes the NAK if its time has come, and forgets a refusal that events have overtaken.
    fn settle(
        &mut self,
        flow: FlowKey,
        tracker: &Tracker,
        outbox: &mut Outbox,
    ) -> Option<&Refusal> {
        let refusal = self.0.peek(&flow)?;
        let sequence = tracker.sequence(flow, refusal.connection);
        let Some(sequence) = sequence.filter(|it| it.acknowledged <= refusal.index) else {
            self.0.remove(&flow);
            return None;
        };
        let refusal = self.0.get_mut(&flow)?;
        if let Some(nak) = (refusal.owed).take_if(|_| sequence.acknowledged == refusal.index) {
            let aeth = Aeth {
                syndrome: nak.syndrome,
                msn: sequence.msn,
            };
            let headers = Headers::acknowledge(nak.requester, nak.psn, aeth);
            outbox.write(Injected {
                direction: nak.direction,
                rule: refusal.rule.clone(),
                frame: forge::frame(nak.envelope, headers, &[]),
            });
        }
        Some(refusal)
    }

    pub(super) fn forget(&mut self, rule: &RuleName) {
        self.0.retain(|refusal| refusal.rule != *rule);
    }
}
