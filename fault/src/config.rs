//! How a set of rules is placed, and what it may use.

use crate::Abilities;

/// The settings of [`Faults`](crate::Faults).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    /// With a rule's name, this decides all of the rule's random choices.
    pub seed: u64,
    /// What the owner can do besides passing frames.
    pub abilities: Abilities,
    /// Where the rules stand.
    pub role: Role,
    /// The control of an experiment: rules count their matches, and nothing else happens.
    pub count_only: bool,
    /// Bounds on memory.
    pub limits: Limits,
}

/// Where the rules stand.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// Before a device. An action that writes a reply answers only the peer, unless `dir` is given.
    #[default]
    Device,
    /// Between two links. Every action applies both ways, unless `dir` is given.
    Proxy,
}

/// Bounds on memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Bytes of frames that are held, delayed or waiting to be polled, over all rules.
    pub held_bytes: usize,
    /// Rules in force.
    pub rules: usize,
    /// Flows and connections that are sure to be remembered: the most recently seen.
    pub flows: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            held_bytes: 64 << 20,
            rules: 256,
            flows: 65_536,
        }
    }
}
