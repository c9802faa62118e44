//! Finding the fewest of a schedule's faults that still cause its failure.
//!
//! A schedule is so small that every subset of the faults that fired can be tried, smallest first.

use std::thread;

use crate::schedule::FaultSchedule;
use crate::trial::{FailedTrial, TrialOutcome, TrialRunner};
use crate::{HuntError, HuntProgress};

pub(crate) fn shrink(
    trials: &TrialRunner,
    failed: FailedTrial,
    progress: &mut dyn FnMut(HuntProgress),
) -> Result<FailedTrial, HuntError> {
    let (hunt, mut subsets) = (trials.hunt, failed.fired.subsets());
    if failed.fired.faults.len() < failed.schedule.faults.len() {
        subsets.push(failed.fired.clone());
    }
    for batch in subsets.chunks(hunt.jobs.get()) {
        if hunt.is_interrupted() {
            break;
        }
        for subset in batch {
            progress(HuntProgress::Shrinking(&trials.template.describe(subset)));
        }
        let outcomes = thread::scope(|scope| {
            let start = |subset: &FaultSchedule| {
                let subset = subset.clone();
                scope.spawn(|| trials.try_schedule(failed.seed, subset, hunt.interrupted))
            };
            let threads = Vec::from_iter(batch.iter().map(start));
            Vec::from_iter(threads.into_iter().map(|it| it.join()))
        });
        for outcome in outcomes.into_iter().filter(|_| !hunt.is_interrupted()) {
            let outcome = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            if let TrialOutcome::Failed(subset) = outcome?
                && subset.failure.signature == failed.failure.signature
            {
                return Ok(*subset);
            }
        }
    }
    Ok(failed)
}
