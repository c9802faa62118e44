//! Finding the fewest of a schedule's faults that still cause its failure.
//!
//! A schedule is so small that every subset of the faults that fired can be tried, smallest first.
//! Several are tried at once, and the earliest in that order wins.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::admission::Priority;
use crate::finding::FailedTrial;
use crate::trial::TrialRunner;
use crate::{HuntError, HuntProgress};

pub(crate) fn shrink(
    trials: &TrialRunner,
    failed: FailedTrial,
    progress: &mut dyn FnMut(HuntProgress),
) -> Result<FailedTrial, HuntError> {
    let (seed, fired) = (failed.trial.seed, &failed.trial.fired);
    let mut candidates = fired.simpler(trials.targets.first_step);
    if fired.faults.len() < failed.trial.plan.schedule.faults.len() {
        candidates.push(fired.clone());
    }
    let cancelled = Vec::from_iter(candidates.iter().map(|_| AtomicBool::new(false)));
    let cancel_from =
        |index: usize| (cancelled[index..].iter()).for_each(|it| it.store(true, Ordering::Relaxed));
    let is_wanted = |index: usize| {
        cancelled
            .get(index)
            .is_some_and(|it| !it.load(Ordering::Relaxed))
    };
    let (begun, best) = (AtomicUsize::new(0), Mutex::new(None));
    let try_next = || {
        let index = begun.fetch_add(1, Ordering::Relaxed);
        if !is_wanted(index) {
            return;
        }
        let result = match trials.try_afresh(seed, candidates[index].clone(), &cancelled[index]) {
            Ok(mut trial) => match trial.outcome.failure.take() {
                Some(failure) if failure.signature == failed.failure.signature => {
                    Ok(FailedTrial { trial, failure })
                }
                _ => return,
            },
            Err(error) => Err(error),
        };
        let mut best = best.lock();
        if is_wanted(index) {
            *best = Some(result);
            cancel_from(index);
        }
    };
    let mut shown = 0;
    let tick = || {
        if trials.hunt.is_interrupted() {
            cancel_from(0);
        }
        while shown < begun.load(Ordering::Relaxed) && is_wanted(shown) {
            progress(HuntProgress::Shrinking(
                &trials.template.describe(&candidates[shown]),
            ));
            shown += 1;
        }
    };
    let has_work = || is_wanted(begun.load(Ordering::Relaxed));
    (trials.admission).run(Priority::Finding, has_work, try_next, tick);
    best.into_inner().unwrap_or(Ok(failed))
}
