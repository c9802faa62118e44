//! A driver's events, and their delivery to subscribers. A slow subscriber loses events, and then
//! gets a count of them.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use rockfall_clock::Instant;
use rockfall_fault::{FaultEvent, Nic, PortId};
use rockfall_wire::keywords;
use serde::{Deserialize, Serialize};

use crate::error::{HostError, Result};

/// How many events may wait for one subscriber.
const QUEUED_EVENTS: usize = 4096;

/// An event of a running driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DriverEvent {
    /// A change to a link has come into force.
    Link {
        /// The letter of the link's host, such as `a`.
        side: String,
        /// Which of that host's NICs.
        #[serde(default)]
        nic: Nic,
        /// What changed.
        change: LinkChange,
    },
    /// A connection or a QP of the device changed.
    Device {
        /// The change, in words.
        message: String,
    },
    /// A service or a client has ended.
    AppEnded,
    /// The subscriber did not read fast enough.
    Lost {
        /// How many events it missed at this point in the stream.
        count: u64,
    },
    /// An event of the rules. It serializes its own `event` key.
    #[serde(untagged)]
    Fault(FaultEvent),
}

keywords! {
    /// A change to a link.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    #[non_exhaustive]
    pub enum LinkChange {
        /// The carrier was taken away.
        Down = "down",
        /// The carrier is back.
        Up = "up",
        /// Frames are no longer taken.
        Stalled = "stalled",
        /// Frames are taken again.
        Resumed = "resumed",
        /// A QEMU connected.
        Connected = "connected",
        /// The QEMU disconnected.
        Disconnected = "disconnected",
    }
}

impl fmt::Display for DriverEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link {
                side,
                nic: Nic::FIRST,
                change,
            } => write!(f, "link {side} {change}"),
            Self::Link { side, nic, change } => write!(f, "link {side}, NIC {nic} {change}"),
            Self::Fault(event) => event.fmt(f),
            Self::Device { message } => f.write_str(message),
            Self::AppEnded => f.write_str("a service or client has ended"),
            Self::Lost { count } => write!(
                f,
                "{count} events were lost: they came faster than they were read"
            ),
        }
    }
}

/// An event, and when it happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimedEvent {
    /// Seconds since the driver started.
    pub time: f64,
    /// What happened.
    #[serde(flatten)]
    pub event: DriverEvent,
}

/// The events of one driver, from the moment of [`DriverHandle::subscribe`](crate::DriverHandle::subscribe).
pub struct Subscription {
    events: Receiver<TimedEvent>,
    _alive: Arc<()>,
}

impl Subscription {
    /// The next event, or `None` on a timeout. Fails with [`HostError::Stopped`] after the last.
    pub fn next(&self, timeout: Duration) -> Result<Option<TimedEvent>> {
        match self.events.recv_timeout(timeout) {
            Ok(event) => Ok(Some(event)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(HostError::Stopped),
        }
    }
}

pub(crate) type EventFilter = Box<dyn Fn(&DriverEvent) -> bool + Send>;

struct Subscriber {
    wants: EventFilter,
    events: Sender<TimedEvent>,
    alive: Weak<()>,
    lost: u64,
}

impl Subscriber {
    /// Sends the count of lost events, if there is room. Returns whether all are reported.
    fn report_lost(&mut self, now: Instant) -> bool {
        if self.lost > 0 && self.try_deliver(now, DriverEvent::Lost { count: self.lost }) {
            self.lost = 0;
        }
        self.lost == 0
    }

    fn try_deliver(&self, now: Instant, event: DriverEvent) -> bool {
        let time = now.since_start().as_secs_f64();
        self.events.len() < QUEUED_EVENTS && self.events.send(TimedEvent { time, event }).is_ok()
    }
}

/// The subscribers of one driver. Publishing never blocks.
#[derive(Default)]
pub(crate) struct Subscribers {
    subscribers: Vec<Subscriber>,
    closed: bool,
}

impl Subscribers {
    pub(crate) fn subscribe(&mut self, wants: EventFilter) -> Subscription {
        // A bounded channel fills all its slots at once: 320 KiB for each `ctl wait`.
        let (sender, events) = channel::unbounded();
        let token = Arc::new(());
        if !self.closed {
            let alive = Arc::downgrade(&token);
            self.subscribers.push(Subscriber {
                wants,
                events: sender,
                alive,
                lost: 0,
            });
        }
        Subscription {
            events,
            _alive: token,
        }
    }

    pub(crate) fn publish_link(&mut self, now: Instant, port: PortId, change: LinkChange) {
        let (side, nic) = (port.side().to_string(), port.nic());
        self.publish(now, &DriverEvent::Link { side, nic, change });
    }

    pub(crate) fn publish(&mut self, now: Instant, event: &DriverEvent) {
        for subscriber in self.subscribers.iter_mut().filter(|it| (it.wants)(event)) {
            if !(subscriber.report_lost(now) && subscriber.try_deliver(now, event.clone())) {
                subscriber.lost += 1;
            }
        }
    }

    /// Removes the dropped subscriptions, and reports losses. Returns whether a loss is still
    /// unreported.
    pub(crate) fn report_losses(&mut self, now: Instant) -> bool {
        self.subscribers
            .retain(|subscriber| subscriber.alive.strong_count() > 0);
        let mut has_unreported = false;
        for subscriber in &mut self.subscribers {
            has_unreported |= !subscriber.report_lost(now);
        }
        has_unreported
    }

    pub(crate) fn close(&mut self) {
        self.subscribers.clear();
        self.closed = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_of_the_rules_is_one_flat_object() {
        for line in [
            r#"{"time":0.5,"event":"fired","rule":"r","hits":1}"#,
            r#"{"time":0.5,"event":"host","rule":"r","kind":"crash","mtu":null,"side":"b","nic":2,"undo":false,"failure":null}"#,
        ] {
            let event: TimedEvent = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&event).unwrap(), line);
        }
    }

    #[test]
    fn a_subscriber_that_falls_behind_is_told_how_much_it_missed() {
        let mut subscribers = Subscribers::default();
        let subscription = subscribers.subscribe(Box::new(|_| true));
        for _ in 0..QUEUED_EVENTS + 7 {
            subscribers.publish(Instant::ZERO, &DriverEvent::AppEnded);
        }
        let next = || subscription.next(Duration::ZERO).unwrap();
        assert!(subscribers.report_losses(Instant::ZERO));
        assert_eq!(std::iter::from_fn(next).count(), QUEUED_EVENTS);
        assert!(!subscribers.report_losses(Instant::ZERO));
        assert_eq!(next().unwrap().event, DriverEvent::Lost { count: 7 });
        subscribers.close();
        assert_eq!(subscription.next(Duration::MAX), Err(HostError::Stopped));
    }
}
