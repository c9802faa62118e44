//! The flow tracker: finds each packet's connection, number and round from the packets alone.
//!
//! Rules, a scenario's conditions and `inspect` all use it, so `packet=4` means the same to each.
//! Each has its own instance, because each sees a different stream: the rules see frames before
//! any fault, a condition sees one peer's link, and `inspect` sees a capture.
//!
//! An RC packet names only the QP that it is for. The tracker learns which two QPs are a pair from
//! the CM's REQ and REP or, when they were set up some other way, from the first answer whose PSN
//! only one unpaired flow has sent. It never guesses between two.

mod connection;
mod observed;
mod rounds;
mod sequence;

use std::collections::VecDeque;

use rockfall_clock::Instant;
use rockfall_wire::mad::cm;
use rockfall_wire::{Packet, Path, Psn, Qpn, Service};

use self::connection::CmConnections;
pub(crate) use self::connection::{CmConnection, CmEnd};
pub(crate) use self::observed::FlowPosition;
pub use self::observed::{ConnectionId, FlowKey, TrackedFrame};
pub use self::sequence::packet_number;
use self::sequence::{IndexAndRound, Sequence};
use crate::kind::{FrameKind, Kinds};
use crate::recent::Recent;
use crate::{FaultLimits, Hop};

/// The most flows that wait for their first response. It bounds the search in `pair`.
const MOST_UNPAIRED: usize = 4096;

#[derive(Debug)]
struct Flow {
    connection: ConnectionId,
    service_port: Option<u16>,
    sender: Option<Qpn>,
    /// `None` while the sender has sent only responses.
    requests: Option<Sequence>,
    datagrams: u64,
}

impl Flow {
    fn new(connection: ConnectionId) -> Self {
        Self {
            connection,
            service_port: None,
            sender: None,
            requests: None,
            datagrams: 0,
        }
    }

    fn place(&self, sender: Option<Qpn>, position: IndexAndRound) -> FlowPosition {
        FlowPosition {
            connection: Some(self.connection),
            service_port: self.service_port,
            sender,
            number: position.map(|(index, _)| index + 1),
            round: position.map(|(_, round)| round),
        }
    }

    /// The sequence that a request belongs to. `None` if the PSN is so far off that the QPN must
    /// have been reused.
    fn sequence_for(&mut self, psn: Psn) -> Option<&mut Sequence> {
        let sequence = self.requests.get_or_insert_with(|| Sequence::new(psn));
        if !sequence.is_near(psn) {
            if !sequence.is_unused() {
                return None;
            }
            // An application may use the CM and yet choose its own PSNs.
            *sequence = Sequence::new(psn);
        }
        Some(sequence)
    }
}

/// Gives each frame its connection, its number in its flow and its round (which transmission).
///
/// Show it every frame once, in both directions and in order.
#[derive(Debug)]
pub struct FlowTracker {
    flows: Recent<FlowKey, Box<Flow>>,
    unpaired: VecDeque<FlowKey>,
    pub(crate) connections: CmConnections,
}

impl Default for FlowTracker {
    fn default() -> Self {
        Self::with_limit(FaultLimits::default().flows)
    }
}

impl FlowTracker {
    /// A tracker that always remembers the `limit` most recently seen connections.
    pub(crate) fn with_limit(limit: usize) -> Self {
        Self {
            flows: Recent::new(limit.saturating_mul(2)),
            unpaired: VecDeque::new(),
            connections: CmConnections::new(limit),
        }
    }

    /// Records a frame, and returns it with its kind and its position in its flow.
    #[inline(always)]
    pub fn observe<'a>(&mut self, hop: impl Into<Hop>, frame: &'a [u8]) -> TrackedFrame<'a> {
        let mut seen = TrackedFrame::new(hop.into(), frame, FlowPosition::default());
        seen.place = self.place(&seen);
        seen
    }

    /// Records a frame, and returns its position in its flow.
    pub(crate) fn place(&mut self, seen: &TrackedFrame<'_>) -> FlowPosition {
        let Some(packet) = &seen.packet else {
            return FlowPosition::default();
        };
        match seen.kind {
            FrameKind::Ud => self.datagram(packet),
            kind if Kinds::RC_RESPONSE.contains(kind) => self.response(packet),
            kind if Kinds::CONNECTED.contains(kind) => self.request(packet),
            kind if Kinds::CM.contains(kind) => self.cm_message(seen).unwrap_or_default(),
            _ => FlowPosition::default(),
        }
    }

    /// Forgets connections that closed two minutes ago. Otherwise only the limit evicts them.
    pub(crate) fn age(&mut self, now: Instant) {
        while let Some((id, connection)) = self.connections.expire(now) {
            for (key, ..) in connection.flows().into_iter().flatten() {
                if (self.flows.peek(&key)).is_some_and(|flow| flow.connection == id) {
                    self.flows.remove(&key);
                }
            }
        }
    }

    /// Forgets a flow and the one that answers it, so that their next packets begin new ones.
    pub(crate) fn end(&mut self, path: &Path, sender: Qpn, qpn: Qpn) {
        let (from, to) = (path.local, path.remote);
        let key = FlowKey { from, to, qpn };
        let both = [key, key.back_to(sender)];
        both.iter().for_each(|key| _ = self.flows.remove(key));
        self.unpaired.retain(|waiting| !both.contains(waiting));
    }

    /// The requests of a flow, provided that it still belongs to that connection.
    pub(crate) fn sequence(&self, key: FlowKey, connection: ConnectionId) -> Option<&Sequence> {
        let flow = self.flows.peek(&key)?;
        flow.requests
            .as_ref()
            .filter(|_| flow.connection == connection)
    }

    fn flow(&mut self, key: FlowKey) -> &mut Flow {
        (self.flows).get_or_insert_with(key, || Flow::new(self.connections.new_id()).into())
    }

    fn datagram(&mut self, packet: &Packet<'_>) -> FlowPosition {
        let flow = self.flow(FlowKey::of(packet));
        flow.datagrams += 1;
        let sender = packet.headers.deth.map(|deth| deth.src_qp);
        flow.place(sender, Some((flow.datagrams - 1, 1)))
    }

    fn request(&mut self, packet: &Packet<'_>) -> FlowPosition {
        let (key, bth) = (FlowKey::of(packet), &packet.headers.bth);
        let flow = match self.flows.get_mut(&key) {
            Some(flow) => flow,
            None => self.flow(key),
        };
        let Some(sequence) = flow.sequence_for(bth.psn) else {
            self.flows.remove(&key);
            return self.request(packet);
        };
        let is_first = sequence.is_unused();
        let position = sequence.request(&packet.headers);
        let place = flow.place(flow.sender, position);
        if is_first && place.sender.is_none() && bth.opcode.service() == Service::Rc {
            self.await_pair(key);
        }
        place
    }

    fn await_pair(&mut self, key: FlowKey) {
        self.unpaired.retain(|&waiting| waiting != key);
        if self.unpaired.len() == MOST_UNPAIRED {
            self.unpaired.pop_front();
        }
        self.unpaired.push_back(key);
    }

    fn response(&mut self, packet: &Packet<'_>) -> FlowPosition {
        let place = self.paired_response(packet).or_else(|| {
            self.pair(FlowKey::of(packet), packet.headers.bth.psn)?;
            self.paired_response(packet)
        });
        place.unwrap_or_default()
    }

    fn paired_response(&mut self, packet: &Packet<'_>) -> Option<FlowPosition> {
        let key = FlowKey::of(packet);
        let responder = self.flows.get_mut(&key)?.sender?;
        let flow = self.flows.get_mut(&key.back_to(responder))?;
        let sequence = flow.requests.as_mut()?;
        if flow.sender != Some(key.qpn) || !sequence.is_near(packet.headers.bth.psn) {
            return None;
        }
        let position = sequence.response(&packet.headers);
        Some(flow.place(Some(responder), position))
    }

    /// Pairs a flow of responses with the flow of requests that sent this PSN, if there is only
    /// one.
    fn pair(&mut self, responses: FlowKey, psn: Psn) -> Option<()> {
        let mut candidates = self.unpaired.iter().filter(|&&key| {
            let flow = (key == responses.back_to(key.qpn)).then(|| self.flows.peek(&key));
            flow.flatten().is_some_and(|flow| {
                flow.sender.is_none() && flow.requests.as_ref().is_some_and(|s| s.has_sent(psn))
            })
        });
        let (Some(&requests), None) = (candidates.next(), candidates.next()) else {
            return None;
        };
        self.unpaired
            .retain(|&key| key != requests && key != responses);
        let requester = self.flows.get_mut(&requests)?;
        requester.sender = Some(responses.qpn);
        let connection = requester.connection;
        let responder = self.flow(responses);
        responder.sender = Some(requests.qpn);
        responder.connection = connection;
        responder.service_port = None;
        Some(())
    }

    fn cm_message(&mut self, seen: &TrackedFrame<'_>) -> Option<FlowPosition> {
        let (mad, envelope) = (seen.mad()?, &seen.packet?.envelope);
        let kind = cm::Kind::of(&mad)?;
        let (place, joins) = (self.connections).observe(seen.hop, envelope, kind, &mad);
        if joins {
            self.join(place.connection?);
        }
        Some(place)
    }

    /// Starts both flows of a connection whose REP has just been seen.
    fn join(&mut self, id: ConnectionId) -> Option<()> {
        let connection = self.connections.get(id)?;
        for (key, sender, receiver) in connection.flows()? {
            let flow = Flow {
                service_port: connection.service_port,
                sender: Some(sender.qpn),
                requests: Some(Sequence::new(receiver.psn)),
                ..Flow::new(id)
            };
            self.flows.insert(key, Box::new(flow));
        }
        Some(())
    }
}
