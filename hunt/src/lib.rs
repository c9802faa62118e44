//! Looking for new failures: running a scenario that passes under many seeded schedules of faults.
//!
//! Every trial is an ordinary scenario, made from the user's by `template` and run by the
//! ordinary runner. So a failure can be saved as the scenario that showed it.

#![forbid(unsafe_code)]

mod admission;
mod baseline;
mod draw;
mod failure;
mod finding;
mod guidance;
mod known;
mod reached;
mod rounds;
mod schedule;
mod search;
mod shard;
mod shrink;
mod state;
mod supervisor;
mod template;
mod traffic_profile;
mod trial;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub use shard::Shard;

use crossbeam::channel::{self, RecvTimeoutError};
use rockfall_format::{Detector, Scenario, ScenarioError, Settings, Source};
use rockfall_report::hunt::HuntReport;
use rockfall_scenario::runner::{self, FolderError, Guests, Place, RunError};

use known::KnownBugs;
use search::Search;
use state::HuntState;
use trial::TrialRunner;

/// How soon a hunt notices Ctrl-C, or its time limit.
const STOP_INTERVAL: Duration = Duration::from_millis(50);

/// One hunt of one scenario.
#[derive(Clone, Copy)]
pub struct Hunt<'a> {
    /// The scenario, which must pass with no faults added.
    pub source: &'a Source,
    /// The command line's changes to the scenario.
    pub settings: &'a Settings,
    /// Where the trials run.
    pub place: &'a Place,
    /// The last seed. The first is 1.
    pub seeds: u64,
    /// Which of the seeds this hunt tries.
    pub shard: Shard,
    /// The hunt ends after this long, even if seeds remain.
    pub time_limit: Option<Duration>,
    /// How many trials are run at once. By default, as many as the machine has room for.
    pub jobs: Option<NonZeroUsize>,
    /// Whether a failure that a bundled scenario describes is treated as new.
    pub known_is_new: bool,
    /// Whether earlier trials do not change what is drawn. In the simulator they never do.
    pub blind: bool,
    /// Whether to go on after a new failure.
    pub keep_going: bool,
    /// An empty folder, or that of the same hunt begun earlier.
    pub folder: &'a Path,
    /// Setting this ends the hunt early, in a state that can be resumed.
    pub interrupted: &'a AtomicBool,
}

/// What a hunt is doing, for a progress display.
#[derive(Clone, Copy, Debug)]
pub enum HuntProgress<'a> {
    /// The baseline is running: the scenario with no faults added.
    Baseline(runner::Progress<'a>),
    /// The steps are being run twice on the same guests, with no fault.
    Rehearsing,
    /// That worked, so trials can share a boot; or why it did not.
    Rehearsed(Result<(), &'a str>),
    /// Seeds are being tried, this many at the moment. This comes several times a second.
    Searching(&'a HuntReport, usize),
    /// This seed has failed in a new way.
    Failed(u64, &'a str),
    /// The failed seed is being run again with only these rules.
    Shrinking(&'a [String]),
    /// The scenario that was written for the failure is being run.
    Replaying,
}

/// Why a hunt could not begin, or go on.
#[derive(Debug, thiserror::Error)]
pub enum HuntError {
    /// The scenario cannot be read.
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    /// The evidence cannot be kept.
    #[error(transparent)]
    Folder(#[from] FolderError),
    /// The folder belongs to another hunt.
    #[error("{} {why}; name another folder with --out", .folder.display())]
    FolderTaken {
        /// The folder.
        folder: PathBuf,
        /// What the folder holds, as the rest of a sentence.
        why: String,
    },
    /// The scenario does not pass without faults or sends no packet, or a trial could not begin.
    #[error("{0}")]
    CannotRun(String),
}

impl From<RunError> for HuntError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Scenario(error) => error.into(),
            RunError::Folder(error) => error.into(),
        }
    }
}

impl Hunt<'_> {
    /// Tries the seeds that have not been tried in this folder. The report covers the earlier ones too.
    pub fn run(&self, progress: &mut dyn FnMut(HuntProgress)) -> Result<HuntReport, HuntError> {
        let scenario = rockfall_scenario::read(self.source, self.settings)?;
        let mut state = HuntState::open(self, &scenario)?;
        let (began, stopped, place) = (
            Instant::now(),
            AtomicBool::new(false),
            self.place_with_detectors(),
        );
        let is_late = || {
            self.time_limit
                .is_some_and(|limit| began.elapsed() >= limit)
        };
        let hunt = Hunt {
            place: &place,
            interrupted: &stopped,
            ..*self
        };
        let searched = thread::scope(|scope| {
            // Nothing is sent: the channel closes when the search is over.
            let (searching, is_over) = channel::bounded::<()>(0);
            let stopped = &stopped;
            scope.spawn(move || {
                while is_over.recv_timeout(STOP_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    stopped.fetch_or(self.is_interrupted() || is_late(), Ordering::Relaxed);
                }
            });
            let searched = hunt.search(&scenario, &mut state, self.interrupted, progress);
            drop(searching);
            searched
        });
        searched.and(state.finish(hunt.is_interrupted() && !self.is_interrupted()))?;
        Ok(state.report().clone())
    }

    /// `slub_debug` costs little, and turns a use after free into an oops.
    fn place_with_detectors(&self) -> Place {
        let mut place = self.place.clone();
        if let Place::Guests(Guests { detectors, .. }) = &mut place
            && !detectors.contains(&Detector::SlubDebug)
        {
            detectors.push(Detector::SlubDebug);
        }
        place
    }

    fn known_bugs(&self) -> KnownBugs {
        match self.place {
            Place::Guests(Guests {
                kernel: Ok(kernel), ..
            }) if !self.known_is_new => KnownBugs::of(kernel.build().upstream()),
            _ => KnownBugs::default(),
        }
    }

    /// `by_user` tells Ctrl-C from the time limit, after which a failure is kept as it is.
    fn search(
        &self,
        scenario: &Scenario,
        state: &mut HuntState,
        by_user: &AtomicBool,
        progress: &mut dyn FnMut(HuntProgress),
    ) -> Result<(), HuntError> {
        if state.untried_after(0).is_none() {
            return Ok(());
        }
        let trials = TrialRunner::from_baseline(self, scenario, progress);
        if self.is_interrupted() {
            return Ok(());
        }
        Search::new(&trials?, &self.known_bugs(), state, by_user).run(progress)
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}
