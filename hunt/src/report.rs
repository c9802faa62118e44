//! The report of a hunt, in `hunt.json` and with `--json`. Scripts read it.

use serde::{Deserialize, Serialize};

use crate::FailureKind;

/// What a hunt has tried and found. Within one `version`, keys are only added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HuntReport {
    /// The version of the layout.
    pub version: u32,
    /// The version of rockfall.
    pub rockfall: String,
    /// The scenario's name.
    pub scenario: String,
    /// `sim`, `exec` or `vm`.
    pub on: String,
    /// The guests' kernel.
    pub kernel: Option<String>,
    /// The hunt's share of the seeds, as `I/N`.
    pub shard: String,
    /// How many seeds the hunt is to try.
    pub seeds: u64,
    /// How many seeds the hunt has tried.
    pub tried: u64,
    /// Each way of failing, in the order in which they were found.
    pub findings: Vec<HuntFinding>,
    /// How many seeds gave no result: their steps stopped early, or frames were lost to no rule.
    pub unclear_count: u64,
    /// The first 20 of those seeds.
    pub unclear: Vec<UnclearSeed>,
}

/// One way of failing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HuntFinding {
    /// The kind of failure.
    pub kind: FailureKind,
    /// What happened, in words.
    pub what: String,
    /// What repeats of the failure have in common, in this hunt and in other shards.
    pub signature: String,
    /// How many seeds failed in this way.
    pub count: u64,
    /// The lowest 20 of those seeds.
    pub seeds: Vec<u64>,
    /// The smallest set of one seed's rules that causes the failure.
    pub rules: Vec<String>,
    /// How many rules that seed had.
    pub drawn: usize,
    /// The path of a scenario that reproduces the failure, within the hunt's folder.
    pub scenario: String,
    /// Whether that scenario reproduced the failure when the hunt ran it.
    pub replays: bool,
}

/// A seed that gave no result: its steps stopped early, or frames were lost to no rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnclearSeed {
    /// The seed.
    pub seed: u64,
    /// Why it gave no result.
    pub why: String,
}
