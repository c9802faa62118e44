//! What a failure is, and the checks of a scenario that looks for it.

mod classify;

use std::fmt::Display;

use rockfall_format::document::ConditionTable;
use rockfall_wire::keywords;
use serde::{Deserialize, Serialize};

pub(crate) use classify::FinishedTrial;

keywords! {
    /// What went wrong.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum FailureKind {
        /// A kernel reported something.
        Kernel = "kernel",
        /// A program died of a signal such as SIGSEGV, or rockfall panicked.
        Crash = "crash",
        /// A process, client or task did not end, the simulator stalled, or a port stayed dead.
        Hang = "hang",
        /// What arrived is not what was sent, or an expectation broke with no error reported.
        WrongData = "wrong-data",
        /// The scenario's own symptoms were seen.
        Symptom = "symptom",
        /// An end broke the protocol.
        Violation = "violation",
        /// A simulated client gave up under faults that its retries should have overcome.
        NeedlessError = "needless-error",
    }
}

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
        }
    }

    fn with_signature(mut self, signature: impl Display) -> Self {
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
