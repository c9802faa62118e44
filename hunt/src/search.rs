//! Tries seeds on several threads, and turns each new failure into a finding.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, RecvTimeoutError};
use parking_lot::Mutex;
use rockfall_report::hunt::HuntFinding;

use crate::admission::Priority;
use crate::draw::TrialPlace;
use crate::finding::FailedTrial;
use crate::guidance::Guidance;
use crate::known::KnownBugs;
use crate::schedule::FaultSchedule;
use crate::state::{HuntState, TrialSummary};
use crate::trial::{JudgedTrial, TrialRunner};
use crate::{HuntError, HuntProgress, shrink};

/// The most work that is lost if rockfall is killed outright, besides the running trials.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// No seed is given out while this many new failures wait to be shrunk.
const MOST_WAITING: usize = 8;

pub(crate) struct Search<'a> {
    trials: &'a TrialRunner<'a>,
    known: &'a KnownBugs,
    /// Tells Ctrl-C from the time limit, after which a failure is kept as it is.
    by_user: &'a AtomicBool,
    /// Whether a new failure stops the search. Otherwise it is shrunk while other seeds are tried.
    stops_at_failure: bool,
    shared: Mutex<SearchState<'a>>,
    /// Ends the running trials, whose seeds then stay untried.
    cancelled: AtomicBool,
}

/// What the workers share.
struct SearchState<'a> {
    state: &'a mut HuntState,
    /// `None` if the search is blind.
    guidance: Option<Guidance>,
    /// The last seed that was given to a worker.
    last_seed: u64,
    /// The seeds that must be tried again with the last wait, and their faults.
    again: BTreeMap<u64, FaultSchedule>,
    running: usize,
    /// The new failures by seed, each with the hunt's time when it happened.
    failed: BTreeMap<u64, (FailedTrial, f64)>,
    error: Option<HuntError>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(
        trials: &'a TrialRunner<'a>,
        known: &'a KnownBugs,
        state: &'a mut HuntState,
        by_user: &'a AtomicBool,
    ) -> Self {
        state.note_reached(&trials.reached_without_faults);
        let is_simulated = trials.targets.place == TrialPlace::Simulator;
        Self {
            trials,
            known,
            by_user,
            // Seeds are given out in order, and the lowest failed one is taken. So in the simulator
            // the number of jobs does not change the result.
            stops_at_failure: !trials.hunt.keep_going || is_simulated,
            shared: Mutex::new(SearchState {
                state,
                guidance: (!trials.hunt.blind && !is_simulated).then(Guidance::default),
                last_seed: 0,
                again: BTreeMap::new(),
                running: 0,
                failed: BTreeMap::new(),
                error: None,
            }),
            cancelled: AtomicBool::new(false),
        }
    }

    pub(crate) fn run(&self, progress: &mut dyn FnMut(HuntProgress)) -> Result<(), HuntError> {
        let hunt = self.trials.hunt;
        let findings = || self.shared.lock().state.report().findings.len();
        let earlier_findings = findings();
        loop {
            self.try_seeds(progress);
            while self.examine_failure(progress) {}
            let mut shared = self.shared.lock();
            shared.error.take().map_or(Ok(()), Err)?;
            shared.last_seed = 0;
            let is_done = hunt.is_interrupted() || shared.state.untried_after(0).is_none();
            drop(shared);
            if is_done || (!hunt.keep_going && findings() > earlier_findings) {
                return Ok(());
            }
        }
    }

    fn try_seeds(&self, progress: &mut dyn FnMut(HuntProgress)) {
        self.cancelled.store(false, Ordering::Relaxed);
        self.show(progress);
        thread::scope(|scope| {
            // Nothing is sent: the channel closes when the last trial has ended.
            let (searching, is_over) = channel::bounded::<()>(0);
            scope.spawn(move || {
                let mut last_save = Instant::now();
                self.trials.admission.run(
                    Priority::Search,
                    || self.next_seed(&self.shared.lock()).is_some(),
                    || self.try_next_seed(),
                    || self.supervise(&mut last_save),
                );
                drop(searching);
            });
            while is_over.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                self.show(progress);
                if !self.stops_at_failure {
                    self.examine_failure(progress);
                }
            }
        });
    }

    fn show(&self, progress: &mut dyn FnMut(HuntProgress)) {
        let shared = self.shared.lock();
        let (report, running) = (shared.state.report().clone(), shared.running);
        drop(shared);
        progress(HuntProgress::Searching(&report, running));
    }

    fn try_next_seed(&self) {
        let mut shared = self.shared.lock();
        let Some(seed) = self.next_seed(&shared) else {
            return;
        };
        if shared.failed.len() >= MOST_WAITING {
            drop(shared);
            return thread::sleep(PROGRESS_INTERVAL);
        }
        let targets = &self.trials.targets;
        let schedule = shared.again.remove(&seed);
        let schedule = schedule.or_else(|| Some(shared.guidance.as_ref()?.schedule(seed, targets)));
        (shared.last_seed, shared.running) = (shared.last_seed.max(seed), shared.running + 1);
        drop(shared);
        let schedule = schedule.unwrap_or_else(|| targets.draw(seed));
        let trial = self.trials.try_seed(seed, schedule, &self.cancelled);
        let mut shared = self.shared.lock();
        shared.running -= 1;
        if !self.cancelled.load(Ordering::Relaxed)
            && let Err(error) = trial.and_then(|trial| self.note(&mut shared, trial))
        {
            shared.error.get_or_insert(error);
        }
    }

    fn next_seed(&self, shared: &SearchState) -> Option<u64> {
        let is_over = self.is_over(shared) || self.cancelled.load(Ordering::Relaxed);
        let again = shared.again.range(..=shared.last_seed).next();
        let seed = again.map(|(seed, _)| *seed);
        (seed.or_else(|| shared.state.untried_after(shared.last_seed))).filter(|_| !is_over)
    }

    fn is_over(&self, shared: &SearchState) -> bool {
        shared.error.is_some() || (self.stops_at_failure && !shared.failed.is_empty())
    }

    fn supervise(&self, last_save: &mut Instant) {
        let mut shared = self.shared.lock();
        // Outside the simulator a trial may take minutes, so do not finish them after a failure.
        let is_slow = self.trials.targets.place != TrialPlace::Simulator;
        if self.trials.hunt.is_interrupted() || (self.is_over(&shared) && is_slow) {
            self.cancelled.store(true, Ordering::Relaxed);
        }
        if last_save.elapsed() >= SAVE_INTERVAL {
            *last_save = Instant::now();
            let failure = shared.state.save().err();
            shared.error = shared.error.take().or(failure);
        }
    }

    fn note(&self, shared: &mut SearchState, mut trial: JudgedTrial) -> Result<(), HuntError> {
        if let Some(guidance) = &mut shared.guidance {
            guidance.note_trial(&trial.fired, trial.outcome.failure.is_some());
        }
        let Some(failure) = trial.outcome.failure.take() else {
            shared.state.note_no_failure(&trial);
            return Ok(());
        };
        if let Some(name) = self.known.name(&failure, &trial.fired.kinds()) {
            return shared.state.note_known(&trial, name, &failure.what);
        }
        if !shared.state.note_repeat(&trial, &failure.signature) {
            let at = shared.state.seconds();
            (shared.failed).insert(trial.seed, (FailedTrial { trial, failure }, at));
        }
        Ok(())
    }

    /// Examines the new failure with the lowest seed. Returns false if there is none.
    fn examine_failure(&self, progress: &mut dyn FnMut(HuntProgress)) -> bool {
        let mut shared = self.shared.lock();
        let next = shared.failed.pop_first().filter(|_| shared.error.is_none());
        let Some((_, (failed, found_at))) = next else {
            return false;
        };
        if self.stops_at_failure {
            shared.failed.clear();
        }
        let is_repeat = (shared.state).note_repeat(&failed.trial, &failed.failure.signature);
        drop(shared);
        if !is_repeat && let Err(error) = self.shrink_and_save(failed, found_at, progress) {
            self.shared.lock().error.get_or_insert(error);
        }
        true
    }

    fn shrink_and_save(
        &self,
        failed: FailedTrial,
        found_at: f64,
        progress: &mut dyn FnMut(HuntProgress),
    ) -> Result<(), HuntError> {
        let is_abandoned = || self.by_user.load(Ordering::Relaxed);
        let FailedTrial { trial, failure } = &failed;
        let (seed, schedule) = (trial.seed, trial.plan.schedule.clone());
        let try_again = || drop(self.shared.lock().again.insert(seed, schedule));
        if failed.lacks_last_wait() && self.trials.template.waits_in_every_trial() {
            try_again();
            return Ok(());
        }
        progress(HuntProgress::Failed(trial.seed, &failure.what));
        let (summary, drawn) = (TrialSummary::from(trial), trial.plan.schedule.faults.len());
        let smallest = shrink::shrink(self.trials, failed, progress)?;
        if is_abandoned() {
            return Ok(());
        }
        progress(HuntProgress::Replaying);
        let saved = self.trials.save_finding(&smallest, drawn);
        if is_abandoned() {
            return Ok(());
        }
        let Some(finding) = saved? else {
            try_again();
            return Ok(());
        };
        let finding = HuntFinding {
            found_at,
            ..finding
        };
        let state = &mut self.shared.lock().state;
        state.note_finding(finding, &summary);
        state.save()
    }
}
