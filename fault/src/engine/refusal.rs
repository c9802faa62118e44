//! NAKs and RNR NAKs that a rule writes on behalf of the responder.
//!
//! A NAK at PSN n acknowledges all PSNs before n, and only the real responder knows that those
//! arrived. So the NAK waits until the responder has acknowledged n-1. Until n is sent again, later
//! packets are dropped, as a responder would drop them: the real responder must not see the gap.

use rockfall_wire::{Aeth, Envelope, Extra, Headers, Operation, Packet, Psn, Qpn, Syndrome, icrc};

use super::forge;
use super::history::History;
use super::outputs::Outputs;
use crate::flow::{ConnectionId, FlowKey};
use crate::kind::Kinds;
use crate::recent::Recent;
use crate::{FlowTracker, Hop, Injected, RuleName, TrackedFrame};

#[derive(Debug)]
struct RefusedRequest {
    rule: RuleName,
    connection: ConnectionId,
    /// How many packets of the flow come before the refused one.
    index: u64,
    /// `None` once the NAK is written.
    pending_nak: Option<Nak>,
}

#[derive(Debug)]
struct Nak {
    hop: Hop,
    envelope: Envelope,
    requester: Qpn,
    psn: Psn,
    syndrome: Syndrome,
}

#[derive(Debug)]
pub(super) struct RefusedRequests(Recent<FlowKey, RefusedRequest>);

/// `Some(true)` if a responder could answer the request with this syndrome. The request must be
/// unacknowledged and, for an RNR NAK, must need a receive. The requester's QPN must be known, to
/// address the NAK.
pub(super) fn fits(
    syndrome: Syndrome,
    seen: &TrackedFrame<'_>,
    tracker: &FlowTracker,
) -> Option<bool> {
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

/// Whether this is an RC SEND or WRITE packet without AckReq, which a responder need not answer.
pub(super) fn gets_no_ack(seen: &TrackedFrame<'_>) -> bool {
    seen.packet.as_ref().is_some_and(|Packet { headers, .. }| {
        Kinds::RC_REQUEST.contains(seen.kind)
            && matches!(
                headers.bth.opcode.operation(),
                Operation::Send | Operation::Write
            )
            && !headers.bth.ack_req
    })
}

/// If the packet before `seen` had no AckReq, a duplicate of that packet with AckReq set.
pub(super) fn ack_request(seen: &TrackedFrame<'_>, history: &History) -> Option<Vec<u8>> {
    // A new ICRC on a damaged packet would hide the damage.
    let earlier = history
        .before(seen)
        .next()
        .filter(|frame| icrc::is_good(frame))?;
    let mut earlier = Packet::parse(earlier).ok()?;
    earlier.headers.bth.ack_req = true;
    earlier.envelope.udp_checksum = 0;
    (earlier.headers.bth.psn.next() == seen.packet?.headers.bth.psn).then(|| earlier.to_vec())
}

impl RefusedRequests {
    pub(super) fn new(limit: usize) -> Self {
        Self(Recent::new(limit))
    }

    /// Refuses a request that [`fits`]. Returns whether the NAK must wait for an earlier packet's
    /// ACK.
    pub(super) fn refuse(
        &mut self,
        rule: RuleName,
        syndrome: Syndrome,
        seen: &TrackedFrame<'_>,
        tracker: &FlowTracker,
        outputs: &mut Outputs,
    ) -> Option<bool> {
        let (packet, flow) = (seen.packet?, seen.flow()?);
        let refusal = RefusedRequest {
            rule,
            connection: seen.place.connection?,
            index: seen.place.number? - 1,
            pending_nak: Some(Nak {
                hop: seen.hop.reverse(),
                envelope: packet.envelope.reply(),
                requester: seen.place.sender?,
                psn: packet.headers.bth.psn,
                syndrome,
            }),
        };
        self.0.insert(flow, refusal);
        Some(
            self.send_nak_if_due(flow, tracker, outputs)?
                .pending_nak
                .is_some(),
        )
    }

    /// Advances the refusal in the frame's flow. Returns the rule that drops the frame, if any.
    pub(super) fn intercept(
        &mut self,
        seen: &TrackedFrame<'_>,
        tracker: &FlowTracker,
        outputs: &mut Outputs,
    ) -> Option<RuleName> {
        if self.0.is_empty() || !Kinds::RC.contains(seen.kind) {
            return None;
        }
        let flow = seen.flow()?;
        if Kinds::RC_RESPONSE.contains(seen.kind) {
            self.send_nak_if_due(flow.back_to(seen.place.sender?), tracker, outputs);
            return None;
        }
        let index = seen.place.number? - 1;
        let refusal = self.send_nak_if_due(flow, tracker, outputs)?;
        if index == refusal.index && refusal.pending_nak.is_none() {
            self.0.remove(&flow);
            return None;
        }
        (index >= refusal.index).then(|| refusal.rule.clone())
    }

    /// Writes the NAK once all earlier packets are acknowledged. Forgets the refusal if the refused
    /// packet is acknowledged too, or its connection is gone.
    fn send_nak_if_due(
        &mut self,
        flow: FlowKey,
        tracker: &FlowTracker,
        outputs: &mut Outputs,
    ) -> Option<&RefusedRequest> {
        let refusal = self.0.peek(&flow)?;
        let sequence = tracker.sequence(flow, refusal.connection);
        let Some(sequence) = sequence.filter(|it| it.acknowledged <= refusal.index) else {
            self.0.remove(&flow);
            return None;
        };
        let refusal = self.0.get_mut(&flow)?;
        if let Some(nak) = (refusal.pending_nak).take_if(|_| sequence.acknowledged == refusal.index)
        {
            let aeth = Aeth {
                syndrome: nak.syndrome,
                msn: sequence.msn,
            };
            let headers = Headers::acknowledge(nak.requester, nak.psn, aeth);
            outputs.write(Injected {
                hop: nak.hop,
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
