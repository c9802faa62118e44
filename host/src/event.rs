//! What happens in a driver, told to whoever listens. A slow listener loses events, and is told so.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use rockfall_clock::Instant;
use rockfall_fault::Side;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// How far a listener may fall behind.
const QUEUED_EVENTS: usize = 4096;

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    /// A rule fired.
    Fired {
        /// Its name.
        rule: String,
        /// How often it has fired, this time included.
        hits: u64,
    },
    /// A rule lost a frame to the memory limit, for the first time.
    Overflow {
        /// Its name.
        rule: String,
    },
    /// A change to a link has come into force.
    Link {
        /// `a` or `b`.
        side: String,
        /// What changed.
        change: LinkChange,
    },
    /// A connection or a QP of the device changed.
    Device {
        /// How, in words.
        message: String,
    },
    /// A service or a client has come to its end.
    AppEnded,
    /// The listener fell behind.
    Lost {
        /// How many events it missed here.
        count: u64,
    },
}

/// A change to a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LinkChange {
    /// The carrier was taken away.
    Down,
    /// The carrier is back.
    Up,
    /// Frames are no longer taken.
    Stalled,
    /// Frames are taken again.
    Resumed,
    /// A QEMU connected.
    Connected,
    /// That QEMU has gone.
    Disconnected,
}

impl Event {
    pub(crate) fn link(side: Side, change: LinkChange) -> Self {
        let side = side.to_string();
        Self::Link { side, change }
    }
}

impl From<rockfall_fault::Event> for Event {
    fn from(event: rockfall_fault::Event) -> Self {
        match event {
            rockfall_fault::Event::Fired { rule, hits } => Self::Fired {
                rule: rule.to_string(),
                hits,
            },
            rockfall_fault::Event::Overflow { rule } => Self::Overflow {
                rule: rule.to_string(),
            },
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fired { rule, hits } => write!(f, "rule {rule} fired (hit {hits})"),
            Self::Overflow { rule } => {
                write!(f, "rule {rule} is losing frames to the memory limit")
            }
            Self::Link { side, change } => write!(f, "link {side} {change}"),
            Self::Device { message } => f.write_str(message),
            Self::AppEnded => f.write_str("a service or client has ended"),
            Self::Lost { count } => write!(
                f,
                "{count} events were lost: they came faster than they were read"
            ),
        }
    }
}

impl fmt::Display for LinkChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Down => "down",
            Self::Up => "up",
            Self::Stalled => "stalled",
            Self::Resumed => "resumed",
            Self::Connected => "connected",
            Self::Disconnected => "disconnected",
        })
    }
}

/// An event, and when it happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// Seconds since the driver started.
    pub time: f64,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// The events of one driver, from the moment of [`Handle::subscribe`](crate::Handle::subscribe).
pub struct Subscription {
    notices: Receiver<Notice>,
    _listening: Arc<()>,
}

impl Subscription {
    /// The next event, or `None` if none comes in time. After the last it is [`Error::Stopped`].
    pub fn next(&self, timeout: Duration) -> Result<Option<Notice>> {
        match self.notices.recv_timeout(timeout) {
            Ok(notice) => Ok(Some(notice)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(Error::Stopped),
        }
    }
}

pub(crate) type Filter = Box<dyn Fn(&Event) -> bool + Send>;

struct Listener {
    wants: Filter,
    notices: Sender<Notice>,
    listening: Weak<()>,
    lost: u64,
}

impl Listener {
    /// Whether it knows of every event that it has missed.
    fn catch_up(&mut self, now: Instant) -> bool {
        if self.lost > 0 && self.offer(now, Event::Lost { count: self.lost }) {
            self.lost = 0;
        }
        self.lost == 0
    }

    fn offer(&self, now: Instant, event: Event) -> bool {
        let time = now.since_start().as_secs_f64();
        self.notices.try_send(Notice { time, event }).is_ok()
    }
}

/// All who listen. Telling them never blocks.
#[derive(Default)]
pub(crate) struct Audience {
    listeners: Vec<Listener>,
    closed: bool,
}

impl Audience {
    pub(crate) fn join(&mut self, wants: Filter) -> Subscription {
        let (sender, notices) = channel::bounded(QUEUED_EVENTS);
        let token = Arc::new(());
        if !self.closed {
            let listening = Arc::downgrade(&token);
            self.listeners.push(Listener {
                wants,
                notices: sender,
                listening,
                lost: 0,
            });
        }
        Subscription {
            notices,
            _listening: token,
        }
    }

    pub(crate) fn tell(&mut self, now: Instant, event: &Event) {
        for listener in self
            .listeners
            .iter_mut()
            .filter(|listener| (listener.wants)(event))
        {
            if !(listener.catch_up(now) && listener.offer(now, event.clone())) {
                listener.lost += 1;
            }
        }
    }

    /// Forgets those who have left, and says whether anyone is still owed word of a loss.
    pub(crate) fn tend(&mut self, now: Instant) -> bool {
        self.listeners
            .retain(|listener| listener.listening.strong_count() > 0);
        let mut is_owed = false;
        for listener in &mut self.listeners {
            is_owed |= !listener.catch_up(now);
        }
        is_owed
    }

    pub(crate) fn close(&mut self) {
        self.listeners.clear();
        self.closed = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_that_falls_behind_is_told_how_much_it_missed() {
        let mut audience = Audience::default();
        let subscription = audience.join(Box::new(|_| true));
        for hits in 0..QUEUED_EVENTS as u64 + 7 {
            audience.tell(
                Instant::ZERO,
                &Event::Fired {
                    rule: "r".into(),
                    hits,
                },
            );
        }
        let next = || subscription.next(Duration::ZERO).unwrap();
        assert!(audience.tend(Instant::ZERO));
        assert_eq!(std::iter::from_fn(next).count(), QUEUED_EVENTS);
        assert!(!audience.tend(Instant::ZERO));
        assert_eq!(next().unwrap().event, Event::Lost { count: 7 });
        audience.close();
        assert_eq!(subscription.next(Duration::MAX), Err(Error::Stopped));
    }
}
