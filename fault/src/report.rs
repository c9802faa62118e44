//! What [`Faults`](crate::Faults) tells its owner.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Ability, Hop, HostEvent, PortId, Rule, Touch};

/// The name of a rule in force. It is cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuleName(Arc<str>);

impl RuleName {
    pub(crate) fn new(name: &str) -> Self {
        Self(name.into())
    }

    /// This name appended to `earlier`, the names of the rules that have already edited the frame.
    pub(crate) fn after(&self, earlier: Option<Self>) -> Self {
        earlier.map_or_else(
            || self.clone(),
            |earlier| Self::new(&format!("{earlier}, {self}")),
        )
    }
}

impl Deref for RuleName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RuleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What became of a frame. If several rules touched it, their names are joined by `, `.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum FrameVerdict {
    /// Deliver it as it is.
    Pass,
    /// Deliver it; it was changed in place.
    Altered(RuleName),
    /// Do not deliver the frame: a rule dropped, answered or held it.
    Taken(RuleName),
}

impl FrameVerdict {
    /// The rule that touched the frame, and what it did.
    #[inline]
    pub fn rule(&self) -> Option<(&str, Touch)> {
        match self {
            Self::Pass => None,
            Self::Altered(rule) => Some((rule, Touch::Altered)),
            Self::Taken(rule) => Some((rule, Touch::Taken)),
        }
    }

    /// Whether the frame goes no further.
    pub fn is_taken(&self) -> bool {
        matches!(self, Self::Taken(_))
    }
}

/// A frame that a rule wrote or released. It is delivered without meeting the rules again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Injected {
    /// The way it travels.
    pub hop: Hop,
    /// The rule it comes from.
    pub rule: RuleName,
    /// The whole Ethernet frame.
    pub frame: Vec<u8>,
}

/// An action other than sending a frame, which the owner must perform. A link effect comes only
/// when the link's state changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Take the carrier away.
    CarrierDown(PortId),
    /// Give the carrier back.
    CarrierUp(PortId),
    /// Stop taking frames from this NIC.
    Stall(PortId),
    /// Take frames again.
    Resume(PortId),
    /// Forget every QP and connection, and tell no peer.
    Reboot {
        /// Whether QP numbers start again from the first, so that the old ones are reused.
        same_qpns: bool,
    },
}

/// An event of the rules, for logs and subscribers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum FaultEvent {
    /// A rule fired.
    Fired {
        /// Its name.
        rule: RuleName,
        /// How often it has fired, this time included.
        hits: u64,
    },
    /// A rule lost a frame to the memory limit, for the first time.
    Overflow {
        /// Its name.
        rule: RuleName,
    },
    /// A host event has happened, or has been undone, or the owner failed to do either.
    Host {
        /// The rule that raised it.
        rule: RuleName,
        /// The event and its host.
        #[serde(flatten)]
        what: HostEvent,
        /// Whether this is about undoing it.
        undo: bool,
        /// Why it failed, if it did.
        failure: Option<String>,
    },
}

impl fmt::Display for FaultEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fired { rule, hits } => write!(f, "rule {rule} fired (hit {hits})"),
            Self::Overflow { rule } => {
                write!(f, "rule {rule} is losing frames to the memory limit")
            }
            Self::Host {
                what,
                undo,
                failure,
                ..
            } => match (undo, failure) {
                (false, None) => write!(f, "{what} has happened"),
                (true, None) => write!(f, "{what} is undone"),
                (false, Some(why)) => write!(f, "{what} failed: {why}"),
                (true, Some(why)) => write!(f, "{what} could not be undone: {why}"),
            },
        }
    }
}

/// A rule in force, with its counts.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RuleStatus<'a> {
    /// Its name.
    pub name: &'a str,
    /// The rule as it was added.
    pub rule: &'a Rule,
    /// The frames or verbs calls that matched, or the ticks of its clock, whether it fired or not.
    pub matches: u64,
    /// Times it fired. A host event counts only once it has happened.
    pub hits: u64,
    /// Frames that it holds now.
    pub held: u64,
    /// Frames that it lost to the memory limit.
    pub overflow: u64,
    /// Whether it will never fire again.
    pub spent: bool,
}

/// The faults that are active on one link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkState {
    /// The link has no carrier.
    pub down: bool,
    /// The owner is not reading frames from the link.
    pub stalled: bool,
    /// Pause frames are being sent.
    pub paused: bool,
}

/// Totals over all rules, removed ones included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaultCounters {
    /// Frames that rules dropped or answered.
    pub dropped: u64,
    /// Frames that rules changed.
    pub altered: u64,
    /// Frames that rules wrote, copies included.
    pub written: u64,
    /// Frames that rules hold now.
    pub held: u64,
    /// The bytes that count against the memory limit now.
    pub held_bytes: u64,
    /// Frames lost to the memory limit.
    pub overflow: u64,
    /// Frames lost to a missing carrier, a reboot of the device, or a host event.
    pub link_dropped: u64,
    /// Events lost because nobody polled for them.
    pub events_lost: u64,
}

impl FaultCounters {
    /// Each counter with its name.
    pub fn pairs(&self) -> [(&'static str, u64); 8] {
        [
            ("fault_dropped", self.dropped),
            ("fault_altered", self.altered),
            ("fault_written", self.written),
            ("fault_held", self.held),
            ("fault_held_bytes", self.held_bytes),
            ("fault_overflow", self.overflow),
            ("fault_link_dropped", self.link_dropped),
            ("fault_events_lost", self.events_lost),
        ]
    }
}

/// Why a change was refused. The rules in force stay as they were.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultError {
    /// The owner cannot perform an effect that is needed.
    #[error("`{what}` is refused, as rockfall cannot {ability} here: {reason}")]
    Unable {
        /// The rule or command.
        what: String,
        /// What it needs.
        ability: Ability,
        /// Why the owner lacks that.
        reason: String,
    },
    /// A rule at the verbs, where no program runs.
    #[error(
        "`{0}` is refused: no program's verbs pass through rockfall here, only packets; use `rockfall exec`"
    )]
    NoVerbs(String),
    /// A rule that cannot be confined to some of a device's programs.
    #[error(
        "`{0}` would hit every program on a shared device; give --private, or add it with `rockfall ctl`"
    )]
    Shared(String),
    /// A rule or command names a host or a NIC that does not exist.
    #[error("`{0}` is refused: {1}")]
    NoSuchPort(String, String),
    /// The name was given to another rule.
    #[error("there is already a rule named `{0}`; remove it, or choose another name")]
    NameTaken(String),
    /// No rule has the name.
    #[error("there is no rule named {name:?}; {remedy}")]
    NoSuchRule {
        /// The name asked for.
        name: String,
        /// The nearest name, or else the names of the rules in force.
        remedy: String,
    },
    /// `release` of a rule that can hold no frame, link fault or host event.
    #[error("`{0}` keeps nothing that could be released; remove it instead")]
    NothingToRelease(String),
    /// The limit on rules was reached.
    #[error("{0} rules are in force, which is the limit; remove some")]
    TooManyRules(usize),
    /// A duration was given to `link up` or `link resume`.
    #[error("only `down` and `stall` last for a time; leave the time out")]
    EndHasNoLength,
}
