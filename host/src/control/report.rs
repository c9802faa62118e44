//! The results of control requests, which are also a command's final report.

use std::collections::BTreeMap;

use rockfall_fault::{FaultError, Faults, RuleStatus};
use serde::{Deserialize, Serialize};

use crate::stats::LinkStatus;

/// Counters by name.
pub type NamedCounts = BTreeMap<String, u64>;

/// The result of `add`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Added {
    /// The rule's name.
    pub name: String,
    /// A note for each duration that was rounded to fit a protocol field, with the code used.
    pub notes: Vec<String>,
}

/// The result of `list`, `remove`, `release`, `clear` and `wait`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleList {
    /// In the order in which they are tried.
    pub rules: Vec<RuleReport>,
}

/// A rule, with its counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RuleReport {
    /// The rule's name.
    pub name: String,
    /// The rule, as a line.
    pub rule: String,
    /// Frames that matched, whether it fired or not.
    pub matches: u64,
    /// Times that it fired.
    pub hits: u64,
    /// Frames that it holds.
    pub held: u64,
    /// Frames that it lost to the memory limit.
    pub overflow: u64,
    /// Whether it will never fire again.
    pub spent: bool,
}

impl RuleReport {
    pub(super) fn all(faults: &Faults) -> Vec<Self> {
        faults.rules().map(Self::new).collect()
    }

    /// The rule in force that has this name.
    pub fn named(faults: &Faults, name: &str) -> Result<Self, FaultError> {
        faults.rule(name).map(Self::new)
    }

    fn new(status: RuleStatus) -> Self {
        Self {
            name: status.name.to_owned(),
            rule: status.rule.to_string(),
            matches: status.matches,
            hits: status.hits,
            held: status.held,
            overflow: status.overflow,
            spent: status.spent,
        }
    }
}

/// A service or a client, with what it has counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppReport {
    /// Its name, as the command line gave it.
    pub name: String,
    /// Its counts.
    pub counts: NamedCounts,
    /// Why it gave up, if it did.
    pub failure: Option<String>,
}

/// The result of `stats`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Seconds since the driver started.
    pub time: f64,
    /// The links, side a first.
    pub links: Vec<LinkStatus>,
    /// The services, or the client.
    pub apps: Vec<AppReport>,
    /// The rules in force.
    pub rules: Vec<RuleReport>,
    /// The names of the rules that have never fired, removed ones included.
    pub never_fired: Vec<String>,
    /// The counters of the device and of the rules.
    pub counters: NamedCounts,
}
