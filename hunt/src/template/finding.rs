//! Turns the scenario of a trial that failed into one that looks for that failure.

use rockfall_format::document::{Document, Located, elements, list, literal};
use rockfall_report::hunt::FailureKind;

use super::{TrialPlan, TrialTemplate, set_timeout};
use crate::failure::TrialFailure;

impl TrialTemplate {
    /// A scenario that has `failure` as its symptom. The failed trial ran `steps_run` of its steps.
    pub(crate) fn finding(
        &self,
        seed: u64,
        plan: &TrialPlan,
        steps_run: usize,
        failure: &TrialFailure,
    ) -> Document {
        let mut steps = elements(&plan.document.step).to_vec();
        // A kernel's report ends a trial at once. On a fixed kernel, the round must run to its end.
        steps.truncate(match (failure.kind, plan.second_round) {
            (FailureKind::Kernel, Some(second)) if steps_run <= second => second,
            (FailureKind::Kernel | FailureKind::Crash, _) => steps.len(),
            _ => steps_run,
        });
        let awaited = Vec::from_iter(
            failure
                .needs_last_wait
                .iter()
                .filter(|_| plan.last_waits.is_none()),
        );
        let last_waits = plan.participants.last_waits(&awaited, self.last_wait);
        steps.extend(last_waits.into_iter().map(Located::from));
        let name = self.source.name();
        let mut document = Document {
            title: literal(failure.what.lines().next().unwrap_or_default()),
            about: literal(&format!("Found by a hunt in {name}, with seed {seed}.")),
            risk: match failure.kind {
                FailureKind::Kernel => literal("crash"),
                FailureKind::Hang if !plan.participants.processes.is_empty() => literal("hang"),
                _ => None,
            },
            step: list(steps),
            symptom: list(failure.symptom.clone()),
            note: list(failure.note.clone()),
            expect: None,
            ..plan.document.clone()
        };
        if self.has_repeat && !awaited.is_empty() {
            set_timeout(
                &mut document,
                self.timeout + self.last_wait,
                plan.schedule.harm(),
            );
        }
        match (failure.kind, &failure.symptom) {
            (FailureKind::Symptom, _) => document.symptom = self.symptoms.clone(),
            (FailureKind::WrongData | FailureKind::Leak, None) => {
                document.expect = plan.document.expect.clone();
            }
            _ => {}
        }
        document
    }
}
