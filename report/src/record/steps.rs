//! What rockfall itself did in a run: its steps, checks, rules, links and apps.

use std::collections::BTreeMap;

use rockfall_format::{AppState, CheckKind};
use serde::{Deserialize, Serialize};

/// A step that was run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedStep {
    /// Its line in the scenario, or in `setup`.
    pub line: usize,
    /// The file of the set-up, if the step is from one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// When it began.
    pub at: f64,
    /// How many frames had been captured by then, at least. It orders what happened at one time.
    #[serde(default)]
    pub after_frame: u64,
    /// How long it took.
    pub seconds: f64,
    /// What it does.
    pub text: String,
    /// What the step saw.
    pub seen: Option<String>,
    /// Whether it succeeded, so that the next step could run.
    pub ok: bool,
}

/// A check, judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedCheck {
    /// What it is for.
    pub kind: CheckKind,
    /// Its line in the scenario.
    pub line: usize,
    /// What it looks for.
    pub wanted: String,
    /// What was there.
    pub seen: String,
    /// Whether that is what it looks for.
    pub holds: bool,
}

/// A rule and what it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedRule {
    /// Its name.
    pub name: String,
    /// The rule as a line.
    pub rule: String,
    /// Packets that it matched.
    pub matches: u64,
    /// Times that it fired.
    pub hits: u64,
}

/// A time for which something was wrong with a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outage {
    /// Whose link, from 1.
    pub peer: usize,
    /// Which of that host's NICs.
    #[serde(default)]
    pub nic: rockfall_fault::Nic,
    /// What was wrong.
    pub state: OutageKind,
    /// When it was first seen.
    pub at: f64,
    /// When it was first seen to be over, if it was.
    pub ended_at: Option<f64>,
}

/// What can be wrong with a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutageKind {
    /// The link has no carrier.
    Down,
    /// rockfall takes no frames.
    Stalled,
    /// rockfall sends pause frames.
    Paused,
}

/// One of rockfall's services or clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordedApp {
    /// Its name in the scenario.
    pub name: String,
    /// Whether it has ended, and how.
    pub outcome: AppState,
    /// Why it failed.
    pub error: Option<String>,
    /// Whether the error is wrong data. Only a hunt reads this, so `result.json` omits it.
    #[serde(skip)]
    pub got_wrong_data: bool,
    /// What it counted.
    pub counts: BTreeMap<String, u64>,
}
