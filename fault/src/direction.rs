//! The way that a frame travels: its direction, its sender and its receiver.

use rockfall_wire::keywords;

use crate::{PortId, Side};

keywords! {
    /// Which way a frame travels, as the device sees it.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub enum Direction {
        /// From the peer to the device. Between two peers, from side a to side b.
        In = "in",
        /// From the device to the peer. Between two peers, from side b to side a.
        Out = "out",
    }
}

impl Direction {
    /// The way a reply travels.
    #[doc(hidden)]
    #[must_use]
    pub fn reverse(self) -> Self {
        match self {
            Self::In => Self::Out,
            Self::Out => Self::In,
        }
    }
}

/// The sender or the receiver of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HopEnd {
    /// A NIC of a host.
    Port(PortId),
    /// rockfall's own device.
    Device,
    /// The receiver of a frame that the switch floods.
    Everyone,
}

impl HopEnd {
    /// The NIC, if this is one.
    pub fn port(self) -> Option<PortId> {
        match self {
            Self::Port(port) => Some(port),
            Self::Device | Self::Everyone => None,
        }
    }
}

/// Where a frame comes from and goes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hop {
    /// The direction, which a rule's `dir` key is compared with.
    pub direction: Direction,
    /// The sender.
    pub from: HopEnd,
    /// The receiver.
    pub to: HopEnd,
}

impl Hop {
    /// A frame is `in` if it goes to rockfall's device or to a higher [`PortId`], as from side a to
    /// side b. Its reply is then `out`. A flooded frame is `in` only if side a sent it.
    pub fn new(from: HopEnd, to: HopEnd) -> Self {
        let is_in = match to {
            HopEnd::Everyone => from.port().is_some_and(|port| port.side() == Side::A),
            _ => from < to,
        };
        let direction = if is_in { Direction::In } else { Direction::Out };
        Self {
            direction,
            from,
            to,
        }
    }

    /// The hop of a reply.
    #[must_use]
    pub fn reverse(self) -> Self {
        Self {
            direction: self.direction.reverse(),
            from: self.to,
            to: self.from,
        }
    }
}

/// The hop between a device and its only link.
impl From<Direction> for Hop {
    #[inline]
    fn from(direction: Direction) -> Self {
        let inbound = Self {
            direction: Direction::In,
            from: HopEnd::Port(PortId::A),
            to: HopEnd::Device,
        };
        match direction {
            Direction::In => inbound,
            Direction::Out => inbound.reverse(),
        }
    }
}
