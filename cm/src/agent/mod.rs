//! MAD agents. A request goes to the agent of its class and method, and a response to the agent
//! that sent the request.
//!
//! Each message that an agent sends results in exactly one event, unless the agent is unregistered.

mod message;
mod receiver;
mod registry;
mod sender;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::BuildHasher;
use std::net::IpAddr;

use rockfall_clock::Instant;
use rockfall_wire::mad::{Mad, MadStatus, Method, header, rmpp};
use rustc_hash::FxBuildHasher;

pub use message::Message;
use receiver::Receivers;
pub use registry::{AgentId, Registration};
use registry::{Protocol, Registry};
use sender::Sender;

use crate::error::Result;
use crate::port::GsiPort;
use crate::{Address, Gsi, GsiEvent};

/// Why a message was not delivered, or not answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MadFailure {
    /// Every try went unanswered.
    TimedOut,
    /// The peer ended the transfer, with a STOP if the status is
    /// [`RESOURCES_EXHAUSTED`](rmpp::Status::RESOURCES_EXHAUSTED) and otherwise with an ABORT.
    Refused(rmpp::Status),
    /// We ended the transfer: the peer violated the protocol, or its response exceeded a limit.
    Aborted(rmpp::Status),
}

impl fmt::Display for MadFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut => write!(f, "timed out"),
            Self::Refused(status) => write!(f, "was ended by the peer, RMPP status {}", status.0),
            Self::Aborted(status) => write!(f, "was ended by us, RMPP status {}", status.0),
        }
    }
}

/// Identifies a message: the request or the response of one transaction with a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
// Packed, so that the tracker's record of a wait fits one cache line.
#[repr(Rust, packed)]
pub struct MessageKey {
    tid: u64,
    peer: IpAddr,
    protocol: Protocol,
    is_response: bool,
}

impl MessageKey {
    fn of(peer: Address, mad: &Mad) -> Self {
        Self {
            tid: mad.tid(),
            peer: peer.path.remote,
            protocol: Protocol::of(mad),
            is_response: mad.method().is_response(),
        }
    }

    /// A hash of every field but the transaction id, and that id. The tracker's index needs them
    /// separately, to keep consecutive ids close together in memory.
    pub(crate) fn series_and_tid(self) -> (u64, u64) {
        (FxBuildHasher.hash_one(Self { tid: 0, ..self }), self.tid)
    }

    /// The key of the response to this request, or the reverse. An RMPP ACK has the opposite
    /// response bit to the data that it acknowledges, so this also gives the key of that data.
    fn reversed(self) -> Self {
        Self {
            is_response: !self.is_response,
            ..self
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Agents {
    registry: Registry,
    senders: BTreeMap<MessageKey, Sender>,
    /// The senders that have a segment to send and the window for it.
    ready: BTreeSet<MessageKey>,
    receivers: Receivers,
}

impl Gsi {
    /// Adds an agent. Requests for its methods come as [`GsiEvent::MadRequest`].
    pub fn register(&mut self, registration: &Registration) -> Result<AgentId> {
        let agent = AgentId(self.port.next_agent());
        self.agents.registry.add(agent, registration)?;
        Ok(agent)
    }

    /// Removes an agent, and returns at once. Its open transfers are aborted without waiting for
    /// the peer or the link, and its events that have not been polled are dropped.
    pub fn unregister(&mut self, agent: AgentId) {
        self.agents.registry.remove(agent);
        self.agents.drop_senders(&mut self.port, agent);
        self.agents.drop_receivers(&mut self.port, agent);
        self.port
            .events
            .retain(|event| event.agent() != Some(agent));
    }
}

impl Agents {
    pub(crate) fn len(&self) -> usize {
        self.registry.len() + self.senders.len() + self.receivers.len()
    }

    pub(crate) fn outstanding(&self) -> impl Iterator<Item = String> {
        let senders = self
            .senders
            .iter()
            .map(|(key, sender)| (key, sender.describe()));
        senders
            .chain(self.receivers.outstanding())
            .map(|(&MessageKey { tid, peer, .. }, state)| {
                format!("MAD transaction {tid:#x} with {peer} {state}")
            })
    }

    pub(crate) fn handle_mad(
        &mut self,
        port: &mut GsiPort,
        now: Instant,
        from: Address,
        mad: &Mad,
    ) {
        let key = MessageKey::of(from, mad);
        match rmpp::Type::of(mad) {
            Some(kind) => self.handle_rmpp(port, now, from, kind, mad),
            None => {
                if let Some(agent) = self.recipient(port, from, mad) {
                    self.deliver(port, agent, from, key, Message::from_mad(mad));
                }
            }
        }
    }

    fn handle_rmpp(
        &mut self,
        port: &mut GsiPort,
        now: Instant,
        from: Address,
        kind: rmpp::Type,
        mad: &Mad,
    ) {
        let key = MessageKey::of(from, mad);
        let outcome = match kind {
            // Never answer these, or two ends could exchange ABORTs for ever.
            rmpp::Type::STOP | rmpp::Type::ABORT => {
                if !self.end_transfers(port, key, MadFailure::Refused(mad.get(rmpp::STATUS))) {
                    port.counters.mad_drop_unmatched += 1;
                }
                return;
            }
            _ if !self.concerns_an_agent(key, mad) => return refuse_unserved(port, from, mad),
            _ if mad.get(rmpp::VERSION) != rmpp::SUPPORTED_VERSION => {
                Err(rmpp::Status::UNSUPPORTED_VERSION)
            }
            _ if mad.get(rmpp::STATUS) != rmpp::Status::NORMAL => Err(rmpp::Status::ILLEGAL_STATUS),
            rmpp::Type::DATA => self.handle_data(port, now, from, mad),
            rmpp::Type::ACK => self.handle_ack(port, now, from, mad),
            _ => Err(rmpp::Status::BAD_TYPE),
        };
        if let Err(status) = outcome {
            match status {
                rmpp::Status::RESOURCES_EXHAUSTED => port.counters.rmpp_refused_limit += 1,
                _ => port.counters.rmpp_violations += 1,
            }
            port.send_low_priority(from, message::refusal(mad, status));
            self.end_transfers(port, key, MadFailure::Aborted(status));
        }
    }

    fn concerns_an_agent(&self, key: MessageKey, mad: &Mad) -> bool {
        self.senders.contains_key(&key.reversed())
            || self.receivers.contains(key)
            || self.registry.server_of(mad).is_some()
    }

    /// Ends the transfers that a packet with `key` may refer to: the receiver of `key`, and the
    /// sender of the reversed key. Returns whether either existed.
    fn end_transfers(&mut self, port: &mut GsiPort, key: MessageKey, failure: MadFailure) -> bool {
        self.receivers.close(port, key).is_some() | self.fail(port, key.reversed(), failure)
    }

    /// The agent for a new message. On `None`, the MAD was counted as dropped, and maybe refused.
    fn recipient(&self, port: &mut GsiPort, from: Address, mad: &Mad) -> Option<AgentId> {
        let key = MessageKey::of(from, mad);
        let agent = if key.is_response {
            self.senders
                .get(&key.reversed())
                .and_then(Sender::waiting_agent)
        } else {
            self.registry.server_of(mad)
        };
        if agent.is_none() {
            refuse_unserved(port, from, mad);
        } else if !key.is_response && !port.has_room_for_events() {
            port.counters.mad_drop_limit += 1;
            return None;
        }
        agent
    }

    fn deliver(
        &mut self,
        port: &mut GsiPort,
        agent: AgentId,
        from: Address,
        key: MessageKey,
        message: Message,
    ) {
        if !key.is_response {
            port.report(GsiEvent::MadRequest {
                agent,
                from,
                message,
            });
        } else if self.remove_sender(port, key.reversed()).is_some() {
            port.report(GsiEvent::MadResponse { agent, message });
        }
    }
}

/// Counts a MAD that has no agent. A Get or a Set gets an error response, so its sender need not
/// wait.
fn refuse_unserved(port: &mut GsiPort, from: Address, mad: &Mad) {
    let carries_data = rmpp::Type::of(mad).is_none_or(|kind| kind == rmpp::Type::DATA);
    if mad.method().is_response() || !carries_data {
        port.counters.mad_drop_unmatched += 1;
        return;
    }
    port.counters.mad_drop_no_agent += 1;
    if let Method::GET | Method::SET = mad.method() {
        let mut answer = mad
            .clone()
            .with(header::METHOD, Method::GET_RESP)
            .with(header::STATUS, MadStatus::UNSUPPORTED_METHOD_ATTRIBUTE);
        if mad.class().has_rmpp() {
            answer.area_mut(rmpp::HEADER).fill(0);
        }
        port.send_low_priority(from, answer);
    }
}
