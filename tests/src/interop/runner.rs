//! Runs cases one after another, and records which of them failed. A case fails by a panic.

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Testbed;

/// A failure can take three minutes, so this limits the time of a run.
const MAX_FAILURES: usize = 8;

/// The results of the cases so far.
#[derive(Default)]
pub struct CaseRunner {
    /// Only the cases with this in their titles run.
    word: String,
    /// Each case's title, with the message of its failure.
    results: Vec<(String, Result<(), String>)>,
    /// Why no more cases run.
    abort_reason: Option<String>,
}

impl CaseRunner {
    /// A runner of the cases that have `word` in their titles.
    pub fn of_cases_named(word: String) -> Self {
        Self {
            word,
            ..Self::default()
        }
    }

    /// Runs a case on `state`. If the case fails, `recover` prepares `state` for the next one.
    pub(super) fn attempt<S>(
        &mut self,
        testbed: &Testbed,
        title: String,
        state: &mut S,
        case: impl FnOnce(&mut S),
        recover: impl FnOnce(&mut S),
    ) {
        if self.abort_reason.is_some() || !title.contains(&self.word) {
            return;
        }
        eprintln!("{title}");
        let result = catch(|| case(state));
        let has_failed = result.is_err();
        self.results.push((title, result));
        testbed.device.clear_rules();
        self.abort_reason = self.reason_to_abort(testbed);
        if has_failed && self.abort_reason.is_none() {
            recover(state);
        }
    }

    /// Selects every later case, unless the word has selected none so far.
    pub(super) fn select_the_rest(&mut self) {
        if !self.results.is_empty() {
            self.word.clear();
        }
    }

    /// Runs a suite, unless the run has been aborted. A panic outside its cases aborts the run.
    pub(super) fn attempt_suite(&mut self, suite: impl FnOnce(&mut Self)) {
        if self.abort_reason.is_none()
            && let Err(message) = catch(|| suite(self))
        {
            self.abort_reason = Some(message);
        }
    }

    fn reason_to_abort(&self, testbed: &Testbed) -> Option<String> {
        if let Some(finding) = testbed.peer.console().findings().first() {
            return Some(format!("the peer's kernel reported {:?}", finding.title));
        }
        let reason = match self.failures() {
            _ if !testbed.peer.is_alive() => "the connection to the peer's shell was lost",
            1 if self.results.len() == 1 => {
                "the first case failed; check the cable and the addresses"
            }
            MAX_FAILURES.. => "too many cases failed",
            _ => return None,
        };
        Some(reason.into())
    }

    fn failures(&self) -> usize {
        self.results.iter().filter(|(_, it)| it.is_err()).count()
    }

    /// Whether some case ran, none failed and the run was not aborted.
    pub fn has_passed(&self) -> bool {
        !self.results.is_empty() && self.failures() == 0 && self.abort_reason.is_none()
    }

    /// One line that counts the results.
    pub fn summary(&self) -> String {
        let (ran, failed) = (self.results.len(), self.failures());
        let counts = format!("{ran} cases ran, and {failed} failed");
        match &self.abort_reason {
            Some(reason) => format!("{counts}. The rest did not run, because {reason}"),
            None => counts,
        }
    }

    /// The summary, and then each case's result.
    pub fn report(&self) -> String {
        let mut report = self.summary() + "\n\n";
        for (title, result) in &self.results {
            let _ = match result {
                Ok(()) => writeln!(report, "passed  {title}"),
                Err(message) => writeln!(report, "FAILED  {title}\n{message}\n"),
            };
        }
        report
    }

    /// Asserts [`Self::has_passed`].
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.has_passed(), "{}", self.report());
    }
}

/// Runs `work`, and returns the message of its panic.
fn catch(work: impl FnOnce()) -> Result<(), String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let literal = payload.downcast_ref::<&str>().copied().unwrap_or_default();
        (payload.downcast_ref::<String>().cloned()).unwrap_or_else(|| literal.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_with_no_case_has_not_passed() {
        assert!(!CaseRunner::of_cases_named("misspelt".into()).has_passed());
    }

    #[test]
    fn a_panic_in_a_suite_aborts_the_later_suites() {
        let mut runner = CaseRunner::default();
        runner.attempt_suite(|_| panic!("verbs-peer cannot start"));
        runner.attempt_suite(|_| panic!("a later suite ran"));
        assert!(
            runner
                .summary()
                .ends_with("because verbs-peer cannot start")
        );
    }
}
