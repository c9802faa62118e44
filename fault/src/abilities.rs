//! What the owner of the rules can do besides passing frames.

use std::collections::BTreeMap;
use std::fmt;

use crate::Side;

/// Something a rule may need its owner to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Ability {
    /// Take the carrier from the peer on this side, and give it back.
    Carrier(Side),
    /// Stop taking frames from this side, so that they back up in the peer.
    Stall(Side),
    /// Send Ethernet pause frames to this side.
    Pause(Side),
    /// Forget every QP and connection.
    Reboot,
    /// Act on the verbs that programs call.
    Verbs,
}

impl fmt::Display for Ability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Carrier(side) => write!(f, "take the carrier from side {side}"),
            Self::Stall(side) => write!(f, "stall side {side}"),
            Self::Pause(side) => write!(f, "send pause frames to side {side}"),
            Self::Reboot => f.write_str("reboot"),
            Self::Verbs => f.write_str("act on verbs"),
        }
    }
}

/// What an owner can do, and why it cannot do the rest. The default can do nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Abilities(BTreeMap<Ability, Result<(), String>>);

impl Abilities {
    /// Adds an ability.
    #[must_use]
    pub fn allow(mut self, ability: Ability) -> Self {
        self.0.insert(ability, Ok(()));
        self
    }

    /// Takes an ability away. `reason` tells the user why, and what to do instead.
    #[must_use]
    pub fn refuse(mut self, ability: Ability, reason: impl Into<String>) -> Self {
        self.0.insert(ability, Err(reason.into()));
        self
    }

    /// Whether the owner has the ability, and if not, why.
    pub fn check(&self, ability: Ability) -> Result<(), &str> {
        match self.0.get(&ability) {
            Some(Ok(())) => Ok(()),
            Some(Err(reason)) => Err(reason),
            None => Err("this link has no way to do that"),
        }
    }
}
