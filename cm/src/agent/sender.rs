//! Outgoing messages: retries until the response arrives, and RMPP's send window.
//!
//! Segments are built when the link has room for them. A retry resumes after the last acknowledged
//! segment, and every ACK that makes progress resets the retry count.

use rockfall_clock::Instant;
use rockfall_wire::mad::{Mad, TooLong, header, rmpp};

use super::message::{ack, sender_abort, without_rmpp};
use super::{AgentId, Agents, MadFailure, Message, MessageKey};
use crate::error::{Result, check_room_under};
use crate::port::{GsiPort, Waiter};
use crate::tracker::Expiry;
use crate::{Address, Gsi, GsiError, GsiEvent, Retry};

#[derive(Debug)]
pub(super) struct Sender {
    agent: AgentId,
    to: Address,
    retry: Retry,
    wants_response: bool,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Single(Box<Mad>),
    Segments(Message, SendWindow),
    /// The peer has received the whole message.
    Delivered,
}

/// Segment numbers: the last acknowledged, the last sent, and the last that may be sent.
#[derive(Clone, Copy, Debug)]
struct SendWindow {
    acked: u32,
    sent: u32,
    last: u32,
}

impl Body {
    fn new(message: Message) -> Result<Self, TooLong> {
        if !message.needs_rmpp() {
            let area = message.headers.class().data();
            let mad = without_rmpp(&message.headers).with_area(area, &message.data)?;
            return Ok(Self::Single(Box::new(mad)));
        }
        // The payload length has 32 bits, and counts a header in each segment too.
        let room = u32::MAX as usize / rmpp::PAYLOAD_LEN * message.headers.class().data().size();
        match message.data.len() {
            len if len > room => Err(TooLong { len, room }),
            _ => Ok(Self::Segments(
                message,
                SendWindow {
                    acked: 0,
                    sent: 0,
                    last: 1,
                },
            )),
        }
    }
}

impl Sender {
    /// The agent, if it waits for a response.
    pub(super) fn waiting_agent(&self) -> Option<AgentId> {
        self.wants_response.then_some(self.agent)
    }

    pub(super) fn describe(&self) -> String {
        match &self.body {
            Body::Segments(message, window) => {
                format!(
                    "has {} of {} segments acknowledged",
                    window.acked,
                    message.segment_count()
                )
            }
            _ => "waits for a response".to_owned(),
        }
    }

    /// Tells the receiver of an unfinished transfer that no more will come.
    fn send_abort(&self, port: &mut GsiPort, status: rmpp::Status) {
        if let Body::Segments(message, _) = &self.body {
            port.send_low_priority(self.to, sender_abort(&message.headers, status));
        }
    }
}

impl Gsi {
    /// Sends a request, and returns the transaction id that it was given. [`GsiEvent::MadResponse`]
    /// or [`GsiEvent::MadFailed`] follows.
    pub fn request(
        &mut self,
        now: Instant,
        agent: AgentId,
        to: impl Into<Address>,
        message: Message,
        retry: Retry,
    ) -> Result<u64> {
        match message.headers.method() {
            method if method.is_response() => Err(GsiError::NotARequest(method)),
            _ => self.start_sender(now, agent, to.into(), message, retry, true),
        }
    }

    /// Sends a message that gets no response, and returns its transaction id: a new one, unless the
    /// message is itself a response. [`GsiEvent::MadSent`] or [`GsiEvent::MadFailed`] follows.
    /// `retry` matters only to RMPP.
    pub fn send(
        &mut self,
        now: Instant,
        agent: AgentId,
        to: impl Into<Address>,
        message: Message,
        retry: Retry,
    ) -> Result<u64> {
        self.start_sender(now, agent, to.into(), message, retry, false)
    }

    fn start_sender(
        &mut self,
        now: Instant,
        agent: AgentId,
        to: Address,
        mut message: Message,
        retry: Retry,
        wants_response: bool,
    ) -> Result<u64> {
        let Self { port, agents, .. } = self;
        let limits = port.config.limits;
        agents.registry.check(agent, &message.headers)?;
        check_room_under("transactions", limits.transactions, agents.senders.len())?;
        port.check_outbox()?;
        if !message.headers.method().is_response() {
            message.headers.set(header::TID, port.next_tid());
        }
        let key = MessageKey::of(to, &message.headers);
        if agents.senders.contains_key(&key) {
            return Err(GsiError::TransactionInUse(key.tid));
        }
        let body = Body::new(message)?;
        if let Body::Single(mad) = &body {
            port.send(to, Mad::clone(mad));
            if !wants_response {
                port.report(GsiEvent::MadSent {
                    agent,
                    tid: key.tid,
                });
                return Ok(key.tid);
            }
        } else {
            agents.ready.insert(key);
        }
        port.timers.start(now, Waiter::Sender(key), retry);
        agents.senders.insert(
            key,
            Sender {
                agent,
                to,
                retry,
                wants_response,
                body,
            },
        );
        Ok(key.tid)
    }
}

impl Agents {
    pub(crate) fn has_ready_segment(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn next_segment(&mut self) -> Option<(Address, Mad)> {
        loop {
            let key = self.ready.pop_first()?;
            if let Some(Sender {
                to,
                body: Body::Segments(message, window),
                ..
            }) = self.senders.get_mut(&key)
            {
                window.sent += 1;
                if window.is_open(message) {
                    self.ready.insert(key);
                }
                return Some((*to, message.segment(window.sent)));
            }
        }
    }

    pub(super) fn handle_ack(
        &mut self,
        port: &mut GsiPort,
        now: Instant,
        from: Address,
        mad: &Mad,
    ) -> Result<(), rmpp::Status> {
        let key = MessageKey::of(from, mad).reversed();
        let (acked, last) = (mad.get(rmpp::SEGMENT), mad.get(rmpp::NEW_WINDOW_LAST));
        // A requester's ACK of segment 0 may come before we have a response to send.
        let Some(sender) = self.senders.get_mut(&key) else {
            return Ok(());
        };
        let Body::Segments(message, window) = &mut sender.body else {
            return Ok(());
        };
        if window.advance(acked, last, message.segment_count())? {
            port.timers.start(now, Waiter::Sender(key), sender.retry);
        }
        if window.is_open(message) {
            self.ready.insert(key);
        } else {
            self.ready.remove(&key);
        }
        if window.acked < message.segment_count() {
            return Ok(());
        }
        if sender.wants_response {
            // The ACK of segment 0 reverses the transfer's direction, and opens the response's
            // window.
            let (segment, window_last) = (0, 1);
            port.send(from, ack(mad, segment, window_last));
            sender.body = Body::Delivered;
        } else {
            port.report(GsiEvent::MadSent {
                agent: sender.agent,
                tid: key.tid,
            });
            self.remove_sender(port, key);
        }
        Ok(())
    }

    /// Stops retrying a request whose RMPP response has begun. The receiver's timer takes over.
    pub(super) fn stop_retrying_request(&mut self, port: &mut GsiPort, key: MessageKey) {
        if let Some(sender) = self.senders.get_mut(&key) {
            sender.body = Body::Delivered;
            self.ready.remove(&key);
            port.timers.stop(Waiter::Sender(key));
        }
    }

    pub(crate) fn sender_expired(&mut self, port: &mut GsiPort, key: MessageKey, expiry: Expiry) {
        let Some(sender) = self.senders.get_mut(&key) else {
            return;
        };
        if expiry == Expiry::Exhausted {
            port.counters.mad_timeouts += 1;
            sender.send_abort(port, rmpp::Status::TOO_MANY_RETRIES);
            self.fail(port, key, MadFailure::TimedOut);
            return;
        }
        match &mut sender.body {
            Body::Single(mad) => port.send(sender.to, Mad::clone(mad)),
            Body::Segments(_, window) => {
                // If the window is closed, resend the last segment, whose ACK may open it.
                window.sent = window.acked.min(window.last - 1);
                self.ready.insert(key);
            }
            Body::Delivered => return,
        }
        port.counters.mad_retries += 1;
    }

    /// Removes a sender and reports [`GsiEvent::MadFailed`]. Returns whether the sender existed.
    pub(super) fn fail(
        &mut self,
        port: &mut GsiPort,
        key: MessageKey,
        failure: MadFailure,
    ) -> bool {
        let Some(Sender { agent, .. }) = self.remove_sender(port, key) else {
            return false;
        };
        port.report(GsiEvent::MadFailed {
            agent,
            tid: key.tid,
            failure,
        });
        true
    }

    pub(super) fn remove_sender(&mut self, port: &mut GsiPort, key: MessageKey) -> Option<Sender> {
        port.timers.stop(Waiter::Sender(key));
        self.ready.remove(&key);
        self.senders.remove(&key)
    }

    pub(super) fn drop_senders(&mut self, port: &mut GsiPort, agent: AgentId) {
        for (key, sender) in self
            .senders
            .extract_if(.., |_, sender| sender.agent == agent)
        {
            port.timers.stop(Waiter::Sender(key));
            self.ready.remove(&key);
            sender.send_abort(port, rmpp::Status::UNSPECIFIED);
        }
    }
}

impl SendWindow {
    fn is_open(&self, message: &Message) -> bool {
        self.sent < self.last.min(message.segment_count())
    }

    /// Applies an ACK. Returns whether it acknowledges anything new.
    fn advance(&mut self, acked: u32, last: u32, segments: u32) -> Result<bool, rmpp::Status> {
        if last < acked {
            return Err(rmpp::Status::WINDOW_TOO_SMALL);
        }
        if acked > self.last.min(segments) {
            return Err(rmpp::Status::SEGMENT_TOO_BIG);
        }
        let made_progress = acked > self.acked;
        self.acked = self.acked.max(acked);
        self.sent = self.sent.max(acked);
        self.last = self.last.max(last);
        Ok(made_progress)
    }
}
