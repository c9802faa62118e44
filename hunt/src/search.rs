//! Trying seeds on several threads, until one fails in a new way.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, RecvTimeoutError};
use parking_lot::Mutex;

use crate::state::HuntState;
use crate::trial::{FailedTrial, TrialOutcome, TrialRunner};
use crate::{HuntError, HuntProgress};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// The most work that is lost if rockfall is killed outright, besides the running trials.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

struct Search<'a> {
    trials: &'a TrialRunner<'a>,
    shared: Mutex<SearchState<'a>>,
    /// Ends the running trials, whose seeds then stay untried.
    cancelled: AtomicBool,
}

/// What the workers share.
struct SearchState<'a> {
    state: &'a mut HuntState,
    /// The last seed that was given to a worker.
    last_seed: u64,
    /// The new failure with the lowest seed. The others stay untried.
    failed: Option<Box<FailedTrial>>,
    error: Option<HuntError>,
}

/// Seeds are given out in order, so in the simulator the number of jobs does not change the result.
pub(crate) fn until_new_failure(
    trials: &TrialRunner,
    state: &mut HuntState,
    progress: &mut dyn FnMut(HuntProgress),
) -> Result<Option<FailedTrial>, HuntError> {
    progress(HuntProgress::Searching(state.report()));
    let search = Search {
        trials,
        shared: Mutex::new(SearchState {
            state,
            last_seed: 0,
            failed: None,
            error: None,
        }),
        cancelled: AtomicBool::new(false),
    };
    thread::scope(|scope| {
        // Nothing is sent: the channel closes when the last worker has ended.
        let (working, all_ended) = channel::bounded::<()>(0);
        for working in std::iter::repeat_n(working, trials.hunt.jobs.get()) {
            scope.spawn(|| {
                search.work();
                drop(working);
            });
        }
        let mut last_save = Instant::now();
        loop {
            search.supervise(&mut last_save, progress);
            if all_ended.recv_timeout(PROGRESS_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
    });
    let mut shared = search.shared.lock();
    let failed = shared.failed.take().map(|failed| *failed);
    shared.error.take().map_or(Ok(failed), Err)
}

impl Search<'_> {
    fn work(&self) {
        while let Some(seed) = self.next_seed() {
            let schedule = self.trials.targets.draw(seed);
            let outcome = self.trials.try_schedule(seed, schedule, &self.cancelled);
            if !self.cancelled.load(Ordering::Relaxed) {
                self.shared.lock().record_outcome(seed, outcome);
            }
        }
    }

    fn next_seed(&self) -> Option<u64> {
        let mut shared = self.shared.lock();
        if shared.is_over() || self.cancelled.load(Ordering::Relaxed) {
            return None;
        }
        shared.last_seed = shared.state.untried_after(shared.last_seed)?;
        Some(shared.last_seed)
    }

    fn supervise(&self, last_save: &mut Instant, progress: &mut dyn FnMut(HuntProgress)) {
        let mut shared = self.shared.lock();
        // Outside the simulator a trial may take minutes, so do not finish them after a failure.
        if self.trials.hunt.is_interrupted()
            || (shared.is_over() && !self.trials.targets.is_simulated)
        {
            self.cancelled.store(true, Ordering::Relaxed);
        }
        if last_save.elapsed() >= SAVE_INTERVAL {
            *last_save = Instant::now();
            let failure = shared.state.save().err();
            shared.error = shared.error.take().or(failure);
        }
        let report = shared.state.report().clone();
        drop(shared);
        progress(HuntProgress::Searching(&report));
    }
}

impl SearchState<'_> {
    fn is_over(&self) -> bool {
        self.failed.is_some() || self.error.is_some()
    }

    fn record_outcome(&mut self, seed: u64, outcome: Result<TrialOutcome, HuntError>) {
        match outcome {
            Ok(TrialOutcome::Passed) => self.state.note_tried(seed),
            Ok(TrialOutcome::Unclear(why)) => self.state.note_unclear(seed, why),
            Ok(TrialOutcome::Failed(failed)) => {
                let is_repeat = self.state.note_repeat(seed, &failed.failure.signature);
                if !is_repeat && self.failed.as_ref().is_none_or(|known| seed < known.seed) {
                    self.failed = Some(failed);
                }
            }
            Err(error) => drop(self.error.get_or_insert(error)),
        }
    }
}
