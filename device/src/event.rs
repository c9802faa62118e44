//! What a device reports.

use std::collections::VecDeque;
use std::fmt;

/// How many events may wait to be polled. Past that, the oldest are lost.
const MAX_EVENTS: usize = 65_536;

/// Something that happened at the port.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// A completion notification, or an asynchronous event of the verbs.
    Verbs(rockfall_transport::Event),
    /// An event of the CM or of a MAD agent. The connection's QP, if any, has already changed
    /// state.
    Cm(rockfall_cm::GsiEvent),
    /// The carrier went away.
    PortDown,
    /// The carrier came back.
    PortUp,
    /// The device lost all its objects and connections, so no earlier handle is valid.
    Rebooted,
}

impl DeviceEvent {
    pub(crate) fn is_about_the_port(&self) -> bool {
        matches!(self, Self::PortDown | Self::PortUp | Self::Rebooted)
    }
}

impl fmt::Display for DeviceEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verbs(event) => event.fmt(f),
            Self::Cm(event) => event.fmt(f),
            Self::PortDown => f.write_str("the port is down"),
            Self::PortUp => f.write_str("the port is up"),
            Self::Rebooted => f.write_str("the device rebooted"),
        }
    }
}

#[derive(Default)]
pub(crate) struct EventQueue {
    events: VecDeque<DeviceEvent>,
    pub(crate) lost: u64,
}

impl EventQueue {
    pub(crate) fn push(&mut self, event: DeviceEvent) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
            self.lost += 1;
        }
        self.events.push_back(event);
    }

    pub(crate) fn pop(&mut self) -> Option<DeviceEvent> {
        self.events.pop_front()
    }
}
