//! The verdicts of a run, and the kinds of check that lead to them.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// What a run says about the bug.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Every symptom was seen.
    Reproduced,
    /// The trigger happened and no symptom was seen.
    Healthy,
    /// Something other than the symptoms went wrong.
    Failed,
    /// The steps did not go as written, so the run says nothing.
    #[default]
    Inconclusive,
    /// The peer cannot run the scenario.
    Skipped,
}

/// What a check is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckKind {
    /// The trigger really happened.
    Require,
    /// What the bug looks like.
    Symptom,
    /// What must hold whether or not the bug shows.
    Expect,
    /// Worth reporting, seen or not.
    Note,
}

impl CheckKind {
    /// Whether a check of this kind must hold. A symptom or a note only describes the bug.
    pub fn is_demand(self) -> bool {
        matches!(self, Self::Require | Self::Expect)
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for CheckKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
