//! What the rules' owner (the device or switch that drives them) can do besides passing frames.

use std::collections::BTreeMap;
use std::fmt;

use crate::{HostEventKind, PortId, Ports, Side};

/// Something a rule may need its owner to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Ability {
    /// Take the carrier from this NIC, and give it back.
    Carrier(PortId),
    /// Stop taking frames from this NIC, so that they back up in its host.
    Stall(PortId),
    /// Send Ethernet pause frames to this NIC.
    Pause(PortId),
    /// Make this event happen on this host.
    Raise(HostEventKind, Side),
    /// Make rockfall's own device forget every QP and connection.
    Reboot,
    /// Act on the verbs that programs call.
    Verbs,
}

impl fmt::Display for Ability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Carrier(port) => write!(f, "take the carrier from {port}"),
            Self::Stall(port) => write!(f, "stall {port}"),
            Self::Pause(port) => write!(f, "send pause frames to {port}"),
            Self::Raise(event, side) => write!(f, "raise {event} on side {side}"),
            Self::Reboot => f.write_str("reboot"),
            Self::Verbs => f.write_str("act on verbs"),
        }
    }
}

/// What an owner can do, and why it cannot do the rest. The default has one link, and can do nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Abilities {
    answers: BTreeMap<Ability, Result<(), String>>,
    ports: Ports,
}

impl Default for Abilities {
    fn default() -> Self {
        Self {
            answers: BTreeMap::new(),
            ports: Ports::of_hosts([1]),
        }
    }
}

impl Abilities {
    /// Sets the NICs that exist. A rule that names another host or NIC is refused.
    #[must_use]
    pub fn with_ports(self, ports: Ports) -> Self {
        Self { ports, ..self }
    }

    /// The NICs that exist.
    #[inline]
    pub fn ports(&self) -> Ports {
        self.ports
    }

    /// Adds an ability.
    #[must_use]
    pub fn allow(mut self, ability: Ability) -> Self {
        self.answers.insert(ability, Ok(()));
        self
    }

    /// Takes an ability away. `reason` tells the user why, and what to do instead.
    #[must_use]
    pub fn refuse(mut self, ability: Ability, reason: impl Into<String>) -> Self {
        self.answers.insert(ability, Err(reason.into()));
        self
    }

    /// Whether the owner has the ability, and if not, why.
    pub fn check(&self, ability: Ability) -> Result<(), &str> {
        match self.answers.get(&ability) {
            Some(Ok(())) => Ok(()),
            Some(Err(reason)) => Err(reason),
            None if matches!(ability, Ability::Raise(..)) => {
                Err("it controls no host; use `rockfall exec`, or a guest of `run` or `lab shell`")
            }
            None => Err("this link has no way to do that"),
        }
    }
}
