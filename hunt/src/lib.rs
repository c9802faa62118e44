//! Looking for new failures: running a scenario that passes under many seeded schedules of faults.
//!
//! Every trial is an ordinary scenario, made from the user's by `template` and run by the
//! ordinary runner. So a failure can be saved as the scenario that showed it.

#![forbid(unsafe_code)]

mod baseline;
mod draw;
mod failure;
mod report;
mod schedule;
mod search;
mod shard;
mod shrink;
mod state;
mod template;
mod traffic_profile;
mod trial;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

pub use failure::FailureKind;
pub use report::{HuntFinding, HuntReport, UnclearSeed};
pub use shard::Shard;

use rockfall_format::{ScenarioError, Settings, Source};
use rockfall_scenario::runner::{self, FolderError, Place, RunError};

use state::HuntState;
use trial::TrialRunner;

/// One hunt of one scenario.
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
    /// How many trials are run at once.
    pub jobs: NonZeroUsize,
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
    /// Seeds are being tried. This comes several times a second.
    Searching(&'a HuntReport),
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
        if state.untried_after(0).is_some() {
            let trials = TrialRunner::from_baseline(self, &scenario, progress);
            if !self.is_interrupted() {
                let searched = self.find_failures(&trials?, &mut state, progress);
                searched.and(state.save())?;
            }
        }
        Ok(state.report().clone())
    }

    fn find_failures(
        &self,
        trials: &TrialRunner,
        state: &mut HuntState,
        progress: &mut dyn FnMut(HuntProgress),
    ) -> Result<(), HuntError> {
        while let Some(failed) = search::until_new_failure(trials, state, progress)? {
            progress(HuntProgress::Failed(failed.seed, &failed.failure.what));
            let drawn = failed.schedule.faults.len();
            let smallest = shrink::shrink(trials, failed, progress)?;
            if self.is_interrupted() {
                break;
            }
            progress(HuntProgress::Replaying);
            let saved = trials.save_finding(smallest, drawn, self.interrupted);
            if self.is_interrupted() {
                break;
            }
            // If the hang ended in the last wait, the seed stays untried and will be run again.
            let Some(finding) = saved? else { continue };
            state.note_finding(finding);
            state.save()?;
            if !self.keep_going {
                break;
            }
        }
        Ok(())
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}
