//! What a failure is, and the checks of a scenario that looks for it.

mod classify;
mod kernel;

use std::fmt::Display;

use rockfall_format::document::ConditionTable;
use rockfall_inspect::kernel_log::Finding;
use rockfall_report::hunt::FailureKind;

pub(crate) use classify::{FinishedTrial, crashed_process, has_given_up};
pub(crate) use kernel::{DEAD_PORT, QP1_IN_ERROR, first_kernel_report};

#[derive(Clone, Debug)]
pub(crate) struct TrialFailure {
    pub(crate) kind: FailureKind,
    pub(crate) what: String,
    /// What repeats of the failure have in common.
    pub(crate) signature: String,
    /// The `[[symptom]]` of a scenario that looks for the failure, if a condition can express it.
    pub(crate) symptom: Option<ConditionTable>,
    /// The `[[note]]` of that scenario.
    pub(crate) note: Option<ConditionTable>,
    /// The process or client that had not ended, if more time might yet let it.
    pub(crate) needs_last_wait: Option<String>,
    /// The kernel's report, or the stuck task's stack, by which a known bug is recognised.
    pub(crate) stack: Option<Finding>,
    /// Whether many causes have this signature, so that only the faults can tell them apart.
    pub(crate) depends_on_faults: bool,
}

impl TrialFailure {
    /// The signature is `what` without its numbers, which name QPs, packets and times.
    pub(crate) fn new(kind: FailureKind, what: String) -> Self {
        let words = what.split(|c: char| !c.is_alphanumeric() && c != '_');
        let words = words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()));
        Self {
            kind,
            signature: format!("{kind}: {}", Vec::from_iter(words).join(" ")),
            what,
            symptom: None,
            note: None,
            needs_last_wait: None,
            stack: None,
            depends_on_faults: false,
        }
    }

    pub(crate) fn with_signature(mut self, signature: impl Display) -> Self {
        self.signature = format!("{}: {signature}", self.kind);
        self
    }

    fn needing_last_wait(mut self, name: &str) -> Self {
        self.needs_last_wait = Some(name.to_owned());
        self
    }

    fn with_symptom(mut self, symptom: ConditionTable) -> Self {
        self.symptom = Some(symptom);
        self
    }
}

#[cfg(test)]
mod tests;
