//! Running a scenario, in the simulator or against real kernels, and judging what was seen.
//!
//! The step runner drives a testbed (rockfall's side of the links) and the peers (the kernels). Both
//! add what they observe to the evidence. Waits, checks and the verdict are judged on that alone.

mod blocked;
mod doubts;
mod event_log;
mod evidence;
mod exec;
mod folder;
mod guests;
mod host;
mod host_events;
mod judge;
mod kernel_log;
mod leaks;
mod live;
mod machine;
mod packet_log;
mod peer_counters;
mod peers;
mod place;
mod prepare;
mod process;
mod recording;
mod replay;
mod session;
mod simulated;
mod snapshot;
mod steps;
mod supervision;
mod testbed;
mod timing;
mod trace;
mod verdict;
mod words;

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::time::{Instant, SystemTime};

use rockfall_fault::Rule;
use rockfall_format::{Scenario, ScenarioError, Settings, Source};
use rockfall_report::record::{self, Record, Verdict};

pub use doubts::crash_signal;
pub use exec::runs_under_exec;
pub use folder::{Folder, FolderError, cannot_write, replace_json};
pub use guests::KeptGuests;
pub use place::{Guests, Machine, Place, Prompt};
pub use simulated::simulate;
pub use supervision::{Checkpoint, Decision, Supervision, Supervisor};

use evidence::seconds;
use session::RunSession;

/// One run of one scenario.
pub struct Run<'a> {
    /// The scenario.
    pub source: &'a Source,
    /// What the command line changes about it.
    pub settings: &'a Settings,
    /// Where it runs.
    pub place: &'a Place,
    /// The verdict that counts as a pass, if not the scenario's own.
    pub expected: Option<Verdict>,
    /// Where the evidence goes.
    pub folder: &'a Folder,
    /// Setting this ends the run early, with the evidence that it has.
    pub interrupted: &'a AtomicBool,
}

/// What came of a run.
pub struct RunOutcome {
    /// What `result.json` holds.
    pub record: Record,
    /// The process that stopped the steps by not ending: a step could not start it again, or the
    /// supervisor gave up on it and it outlasted the probes.
    pub still_running: Option<String>,
}

/// What a run is doing, for a progress display.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// Something is being set up before the first step.
    Preparing(&'a str),
    /// A rule of the file is now in force.
    Rule(&'a Rule),
    /// A rule of the file only counts its matches, because this run is the control.
    IdleRule(&'a Rule),
    /// A step has begun.
    Began(&'a str),
    /// The step goes on, and has seen this so far, which may be nothing.
    Waiting(&'a str),
    /// A step has ended.
    Ended(&'a record::RecordedStep),
    /// The run is about to use the terminal, for the prompt of `--keep`.
    Paused,
    /// A kernel reported something, this many seconds after the first step.
    Finding(f64, &'a str),
}

/// An error that leaves a run without a record. Any other error becomes its verdict.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The scenario cannot be read.
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    /// The record cannot be written.
    #[error(transparent)]
    Folder(#[from] FolderError),
}

/// Why the steps did not begin, or stopped before the last.
#[derive(Debug, thiserror::Error)]
enum Abort {
    #[error("{0}")]
    Step(String),
    /// This place cannot run the scenario.
    #[error("{0}")]
    Unfit(String),
    #[error("the peer stopped, or the way to it closed")]
    PeerGone,
    #[error("the run was interrupted")]
    Interrupted,
    #[error("the run was ended early, because its answer was known")]
    Answered,
}

impl Run<'_> {
    /// Runs the scenario, and fills the folder.
    pub fn run(&self, progress: &mut dyn FnMut(Progress)) -> Result<RunOutcome, RunError> {
        self.run_under(Supervision::default(), progress)
    }

    /// Like [`Self::run`], for a run that is one of many.
    pub fn run_under(
        &self,
        supervision: Supervision,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<RunOutcome, RunError> {
        let began = Instant::now();
        let scenario = crate::read(self.source, self.settings)?;
        let mut record = self.blank_record(&scenario);
        self.folder.write_scenario(&scenario.as_run)?;
        self.folder.write_result(&record)?;
        let mut still_running = None;
        let session = RunSession {
            run: self,
            record: &mut record,
            still_running: &mut still_running,
            supervisor: supervision.supervisor,
            kept_guests: supervision.guests,
            on_boot: supervision.on_boot.map(|it| it as _),
            progress,
        };
        if let Err(abort) = session.execute(&scenario) {
            let verdict = if matches!(abort, Abort::Unfit(_)) {
                Verdict::Skipped
            } else {
                Verdict::Inconclusive
            };
            (record.verdict, record.reason) = (verdict, abort.to_string());
        }
        record.seconds = seconds(began.elapsed());
        if record.has_kernel_trouble() {
            self.write_mail(&mut record, progress)?;
        }
        self.folder.write_result(&record)?;
        self.folder.write_report(&record)?;
        Ok(RunOutcome {
            record,
            still_running,
        })
    }

    /// Writes the text report, after adding to the record the source lines of the frames in it.
    fn write_mail(
        &self,
        record: &mut Record,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(), FolderError> {
        if let Place::Guests(Guests {
            kernel: Ok(kernel), ..
        }) = self.place
        {
            (kernel.config()).map_or(Ok(()), |file| self.folder.copy_config(file))?;
            let mail = || rockfall_report::run_mail(record, self.folder.path());
            match kernel.symbols().map(|it| it.source_lines(&mail())) {
                Some(Ok(lines)) => record.source_lines = lines,
                Some(Err(error)) => progress(Progress::Preparing(&format!(
                    "warning: the stacks have no source lines: {error}"
                ))),
                None => {}
            }
        }
        self.folder.write_mail(record)
    }

    /// The record that is written first, and stays if rockfall is killed during the run.
    fn blank_record(&self, scenario: &Scenario) -> Record {
        let default_verdict = if self.settings.control {
            Verdict::Healthy
        } else {
            scenario.verdict
        };
        Record {
            version: record::VERSION,
            rockfall: env!("CARGO_PKG_VERSION").into(),
            scenario: scenario.name.clone(),
            title: scenario.title.clone(),
            about: scenario.about.clone(),
            bug: scenario.bug.as_ref().map(recording::bug),
            replay: replay::command(self, scenario),
            verdict: Verdict::Inconclusive,
            reason: "the run did not finish".into(),
            expected: self.expected.unwrap_or(default_verdict),
            no_faults: self.settings.control,
            seed: scenario.seed,
            params: scenario.params.clone(),
            on: self.place.to_string(),
            peers: scenario.peers,
            folder: self.folder.path().display().to_string(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            ..Record::default()
        }
    }
}

impl Abort {
    fn step(cause: impl Display) -> Self {
        Self::Step(cause.to_string())
    }

    /// Puts the step's description before the cause.
    fn within(self, step: &str) -> Self {
        match self {
            Self::Step(cause) => Self::Step(format!("{step}: {cause}")),
            other => other,
        }
    }
}

impl From<rockfall_lab::LabError> for Abort {
    fn from(error: rockfall_lab::LabError) -> Self {
        match error {
            rockfall_lab::LabError::KernelLacks { .. } => Self::Unfit(error.to_string()),
            rockfall_lab::LabError::Interrupted => Self::Interrupted,
            _ => Self::step(error),
        }
    }
}
