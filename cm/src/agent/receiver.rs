//! Incoming RMPP transfers: the window, reassembly, and the limits on both.
//!
//! Memory grows with the segments received, never with the length that a peer announces. A finished
//! transfer is remembered for a while, in case its last ACK is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_wire::mad::{MAD_LEN, Mad, rmpp};

use super::message::{ack, class_header_len, headers_of, refusal};
use super::{AgentId, Agents, MadFailure, Message, MessageKey};
use crate::port::{GsiPort, Waiter};
use crate::{Address, Retry};

// These three values are the same as in Linux.
const WINDOW_SEGMENTS: u32 = 64;
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(40);
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Receiver {
    agent: AgentId,
    from: Address,
    /// The first segment's headers, and the data of segments 1 to `received`, which have no gap.
    message: Message,
    /// Segments received out of order. All are within the window.
    out_of_order: BTreeMap<u32, Mad>,
    received: u32,
    acked: u32,
    window_last: u32,
}

impl Receiver {
    fn bytes(&self) -> usize {
        self.message.data.len() + self.out_of_order.len() * MAD_LEN
    }

    /// Stores a segment within the window. Returns whether the message is now complete.
    fn add_segment(&mut self, number: u32, mad: &Mad) -> Result<bool, rmpp::Status> {
        if number > self.received {
            self.out_of_order.insert(number, mad.clone());
        }
        while let Some(next) = self.out_of_order.remove(&(self.received + 1)) {
            self.received += 1;
            let data = next.area(self.message.headers.class().data());
            if next.get(rmpp::LAST) {
                let len =
                    (next.get(rmpp::PAYLOAD_LENGTH) as usize).checked_sub(class_header_len(&next));
                let data = len
                    .and_then(|len| data.get(..len))
                    .ok_or(rmpp::Status::BAD_LENGTH)?;
                self.message.data.extend_from_slice(data);
                return self.check_length(true).map(|()| true);
            }
            self.message.data.extend_from_slice(data);
        }
        self.check_length(false).map(|()| false)
    }

    fn check_length(&self, is_complete: bool) -> Result<(), rmpp::Status> {
        let len = self.message.data.len()
            + self.received as usize * class_header_len(&self.message.headers);
        match self.message.headers.get(rmpp::PAYLOAD_LENGTH) as usize {
            0 => Ok(()), // The sender announced no length.
            announced if len == announced || (len < announced && !is_complete) => Ok(()),
            _ => Err(rmpp::Status::BAD_LENGTH),
        }
    }

    fn ack(&mut self) -> Mad {
        self.acked = self.received;
        ack(&self.message.headers, self.received, self.window_last)
    }
}

#[derive(Debug)]
struct FinishedTransfer {
    agent: AgentId,
    last_ack: Mad,
}

#[derive(Debug, Default)]
pub(super) struct Receivers {
    open: BTreeMap<MessageKey, Receiver>,
    finished: BTreeMap<MessageKey, FinishedTransfer>,
    /// The total size of the transfers in `open`.
    bytes: usize,
}

impl Receivers {
    pub(super) fn len(&self) -> usize {
        self.open.len() + self.finished.len()
    }

    pub(super) fn contains(&self, key: MessageKey) -> bool {
        self.open.contains_key(&key) || self.finished.contains_key(&key)
    }

    pub(super) fn outstanding(&self) -> impl Iterator<Item = (&MessageKey, String)> {
        self.open
            .iter()
            .map(|(key, receiver)| (key, format!("waits for segment {}", receiver.received + 1)))
    }

    /// Removes an open transfer, and stops its timer.
    pub(super) fn close(&mut self, port: &mut GsiPort, key: MessageKey) -> Option<Receiver> {
        let receiver = self.open.remove(&key)?;
        self.bytes -= receiver.bytes();
        port.timers.stop(Waiter::Receiver(key));
        Some(receiver)
    }
}

impl Agents {
    pub(super) fn handle_data(
        &mut self,
        port: &mut GsiPort,
        now: Instant,
        from: Address,
        mad: &Mad,
    ) -> Result<(), rmpp::Status> {
        let (key, number) = (MessageKey::of(from, mad), mad.get(rmpp::SEGMENT));
        if number == 0 || mad.get(rmpp::FIRST) != (number == 1) {
            return Err(rmpp::Status::BAD_SEGMENT);
        }
        if let Some(finished) = self.receivers.finished.get(&key) {
            port.send_low_priority(from, finished.last_ack.clone());
            return Ok(());
        }
        if number == 1 && !self.receivers.open.contains_key(&key) {
            let Some(agent) = self.recipient(port, from, mad) else {
                return Ok(());
            };
            self.open_receiver(port, now, agent, from, mad)?;
        }
        let Receivers { open, bytes, .. } = &mut self.receivers;
        let Some(receiver) = open
            .get_mut(&key)
            .filter(|receiver| number <= receiver.window_last)
        else {
            port.counters.mad_drop_unmatched += 1;
            return Ok(());
        };
        let bytes_before = receiver.bytes();
        let is_complete = receiver.add_segment(number, mad);
        *bytes = *bytes - bytes_before + receiver.bytes();
        if *bytes > port.config.limits.rmpp_bytes {
            return Err(rmpp::Status::RESOURCES_EXHAUSTED);
        }
        if is_complete? {
            self.finish_receiver(port, now, key);
        } else if receiver.received == receiver.window_last {
            receiver.window_last = receiver.window_last.saturating_add(WINDOW_SEGMENTS);
            port.send_low_priority(from, receiver.ack());
        } else if number <= receiver.acked {
            port.send_low_priority(from, receiver.ack());
        }
        Ok(())
    }

    fn open_receiver(
        &mut self,
        port: &mut GsiPort,
        now: Instant,
        agent: AgentId,
        from: Address,
        first: &Mad,
    ) -> Result<(), rmpp::Status> {
        let limits = port.config.limits;
        let key = MessageKey::of(from, first);
        let full_segments = first.get(rmpp::PAYLOAD_LENGTH) as usize / rmpp::PAYLOAD_LEN;
        let can_never_fit = full_segments * first.class().data().size() > limits.rmpp_bytes;
        if can_never_fit || self.receivers.open.len() >= limits.rmpp_transfers {
            return Err(rmpp::Status::RESOURCES_EXHAUSTED);
        }
        if key.is_response {
            self.stop_retrying_request(port, key.reversed());
        }
        let receiver = Receiver {
            agent,
            from,
            message: Message {
                headers: Box::new(headers_of(first)),
                data: Vec::new(),
            },
            out_of_order: BTreeMap::new(),
            received: 0,
            acked: 0,
            window_last: 1,
        };
        self.receivers.open.insert(key, receiver);
        port.timers
            .start(now, Waiter::Receiver(key), Retry::once(TRANSFER_TIMEOUT));
        Ok(())
    }

    fn finish_receiver(&mut self, port: &mut GsiPort, now: Instant, key: MessageKey) {
        let Some(mut receiver) = self.receivers.close(port, key) else {
            return;
        };
        let (agent, last_ack) = (receiver.agent, receiver.ack());
        port.send(receiver.from, last_ack.clone());
        if self.receivers.finished.len() < port.config.limits.rmpp_transfers {
            self.receivers
                .finished
                .insert(key, FinishedTransfer { agent, last_ack });
            port.timers
                .start(now, Waiter::Receiver(key), Retry::once(REMEMBERED_FOR));
        }
        self.deliver(port, agent, receiver.from, key, receiver.message);
    }

    pub(crate) fn receiver_expired(&mut self, port: &mut GsiPort, key: MessageKey) {
        self.receivers.finished.remove(&key);
        if let Some(Receiver { from, message, .. }) = self.receivers.close(port, key) {
            port.counters.rmpp_timeouts += 1;
            port.send_low_priority(
                from,
                refusal(&message.headers, rmpp::Status::TOTAL_TIME_TOO_LONG),
            );
            if key.is_response {
                self.fail(port, key.reversed(), MadFailure::TimedOut);
            }
        }
    }

    pub(super) fn drop_receivers(&mut self, port: &mut GsiPort, agent: AgentId) {
        let Receivers {
            open,
            finished,
            bytes,
        } = &mut self.receivers;
        for (key, receiver) in open.extract_if(.., |_, receiver| receiver.agent == agent) {
            *bytes -= receiver.bytes();
            port.timers.stop(Waiter::Receiver(key));
            port.send_low_priority(
                receiver.from,
                refusal(&receiver.message.headers, rmpp::Status::UNSPECIFIED),
            );
        }
        for (key, _) in finished.extract_if(.., |_, finished| finished.agent == agent) {
            port.timers.stop(Waiter::Receiver(key));
        }
    }
}
