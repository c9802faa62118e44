//! The settings and limits of the fault layer.

use crate::Abilities;

/// The settings of [`Faults`](crate::Faults).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FaultConfig {
    /// Seeds each rule's random choices, together with the rule's name.
    pub seed: u64,
    /// What the owner can do besides passing frames.
    pub abilities: Abilities,
    /// Whether the rules belong to a device or to a proxy.
    pub role: Role,
    /// For a control run: rules count their matches, and never act.
    pub count_only: bool,
    /// Bounds on memory.
    pub limits: FaultLimits,
}

/// Whether the rules belong to a device or to a proxy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// Between a device and its link. Unless `dir` is given, a rule that forges a reply, such as
    /// `reject`, matches only frames from the peer.
    #[default]
    Device,
    /// Between several links. Every action applies both ways, unless `dir` is given.
    Proxy,
}

/// Bounds on memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FaultLimits {
    /// The most bytes of held, delayed and unpolled frames, plus 128 a frame, over all rules.
    pub held_bytes: usize,
    /// The most rules that can be in force at once.
    pub rules: usize,
    /// How many of the most recently seen flows and connections are always remembered.
    pub flows: usize,
}

impl Default for FaultLimits {
    fn default() -> Self {
        Self {
            held_bytes: 64 << 20,
            rules: 256,
            flows: 65_536,
        }
    }
}
