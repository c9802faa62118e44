//! Running one schedule, and judging it against the baseline.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::AtomicBool;

use rockfall_format::document::Document;
use rockfall_format::{Scenario, Settings};
use rockfall_report::record::{Record, Verdict};
use rockfall_scenario::runner::{self, Folder, Run, RunOutcome, cannot_write};

use crate::draw::Targets;
use crate::failure::{FailureKind, FinishedTrial, TrialFailure};
use crate::schedule::{FaultSchedule, Harm};
use crate::template::TrialTemplate;
use crate::traffic_profile::TrafficProfile;
use crate::{Hunt, HuntError, HuntFinding, HuntProgress, baseline};

/// Runs the trials of one hunt.
pub(crate) struct TrialRunner<'a> {
    pub(crate) hunt: &'a Hunt<'a>,
    /// Where trials keep their evidence until they are judged.
    trial_folders: TempFolder,
    baseline: Record,
    /// The harm of the scenario's own steps and rules.
    own_harm: Harm,
    pub(crate) targets: Targets,
    pub(crate) template: TrialTemplate,
}

pub(crate) enum TrialOutcome {
    Passed,
    Failed(Box<FailedTrial>),
    /// Nothing failed, but the steps stopped early or frames were lost to no rule. Holds why.
    Unclear(String),
}

pub(crate) struct FailedTrial {
    pub(crate) seed: u64,
    pub(crate) schedule: FaultSchedule,
    /// The faults of the schedule that fired.
    pub(crate) fired: FaultSchedule,
    pub(crate) failure: TrialFailure,
    evidence: Option<TempFolder>,
}

/// A folder that is removed when it is dropped, unless it has been moved away.
struct TempFolder(Folder);

impl Drop for TempFolder {
    fn drop(&mut self) {
        // What is left behind is removed when the hunt is resumed.
        let _ = fs::remove_dir_all(self.0.path());
    }
}

impl<'a> TrialRunner<'a> {
    /// Runs the scenario as it is, to learn what there is to disturb and how long things take.
    pub(crate) fn from_baseline(
        hunt: &'a Hunt<'a>,
        scenario: &Scenario,
        progress: &mut dyn FnMut(HuntProgress),
    ) -> Result<Self, HuntError> {
        let folder = empty_folder(&hunt.folder.join("baseline"))?;
        let run = Run {
            source: hunt.source,
            settings: &Settings {
                baseline: true,
                ..hunt.settings.clone()
            },
            place: hunt.place,
            expected: None,
            folder: &folder,
            interrupted: hunt.interrupted,
        };
        let baseline = run
            .run(&mut |step| progress(HuntProgress::Baseline(step)))?
            .record;
        baseline::check_passes(&baseline)?;
        Ok(Self {
            hunt,
            trial_folders: TempFolder(empty_folder(&hunt.folder.join("trials"))?),
            own_harm: baseline::own_harm(scenario),
            targets: baseline::targets(hunt.place, scenario, &baseline, &folder)?,
            template: TrialTemplate::new(hunt.source, hunt.settings, scenario, &baseline)?,
            baseline,
        })
    }

    /// Runs and judges one trial. A simulated trial touches no file and starts no thread.
    pub(crate) fn try_schedule(
        &self,
        seed: u64,
        schedule: FaultSchedule,
        cancelled: &AtomicBool,
    ) -> Result<TrialOutcome, HuntError> {
        let document = self.template.trial(seed, &schedule);
        let evidence = match self.targets.is_simulated {
            true => None,
            false => Some(TempFolder(
                self.trial_folders.0.within(&format!("seed-{seed}"))?,
            )),
        };
        let folder = evidence.as_ref().map(|it| &it.0);
        let (record, failure) = self.run_and_classify(&document, &schedule, folder, cancelled)?;
        let Some(failure) = failure else {
            let unclear =
                record.filter(|it| it.unasked_loss > 0 || it.steps.iter().any(|step| !step.ok));
            return Ok(unclear.map_or(TrialOutcome::Passed, |it| TrialOutcome::Unclear(it.reason)));
        };
        Ok(TrialOutcome::Failed(Box::new(FailedTrial {
            seed,
            fired: record.map_or_else(|| schedule.clone(), |it| schedule.fired_in(&it)),
            schedule,
            failure,
            evidence,
        })))
    }

    /// Writes a failure as a scenario, and runs that to see whether it shows the failure again.
    ///
    /// There is no finding if a program that seemed hung ends during the last wait. Later trials
    /// then have that wait too, and the seed must be tried again.
    pub(crate) fn save_finding(
        &self,
        failed: FailedTrial,
        drawn: usize,
        cancelled: &AtomicBool,
    ) -> Result<Option<HuntFinding>, HuntError> {
        let (seed, schedule, failure) = (failed.seed, &failed.schedule, &failed.failure);
        let name = format!("{}-seed-{seed}", failure.kind);
        let folder = empty_folder(&self.hunt.folder.join(&name))?;
        let document = self.template.finding(seed, schedule, failure);
        let (record, repeated_failure) =
            self.run_and_classify(&document, schedule, Some(&folder), cancelled)?;
        let replays = record.is_some_and(|record| record.verdict == Verdict::Reproduced)
            || repeated_failure.is_some_and(|it| it.signature == failure.signature);
        if !replays && failure.needs_last_wait.is_some() && !self.template.wait_in_every_trial() {
            drop(TempFolder(folder));
            return Ok(None);
        }
        if let Some(TempFolder(evidence)) = &failed.evidence {
            let kept = folder.path().join("as-found");
            fs::rename(evidence.path(), &kept).map_err(|error| cannot_write(&kept, &error))?;
        }
        Ok(Some(HuntFinding {
            kind: failure.kind,
            what: failure.what.clone(),
            signature: failure.signature.clone(),
            count: 1,
            seeds: vec![seed],
            rules: self.template.describe(schedule),
            drawn,
            scenario: format!("{name}/scenario.toml"),
            replays,
        }))
    }

    /// Runs a document, and classifies its failure. There is no record if rockfall itself panicked.
    fn run_and_classify(
        &self,
        document: &Document,
        schedule: &FaultSchedule,
        folder: Option<&Folder>,
        cancelled: &AtomicBool,
    ) -> Result<(Option<Record>, Option<TrialFailure>), HuntError> {
        let outcome = match catch_unwind(AssertUnwindSafe(|| self.run(document, folder, cancelled)))
        {
            Ok(outcome) => outcome?,
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                let what = format!("rockfall panicked: {}", text.unwrap_or_default());
                return Ok((None, Some(TrialFailure::new(FailureKind::Crash, what))));
            }
        };
        let baseline_connections = self.targets.traffic_profile.connections;
        let trial_traffic = folder.filter(|_| !self.targets.is_simulated);
        let trial_traffic = trial_traffic
            .map(|folder| TrafficProfile::of(folder, self.hunt.place))
            .transpose()?;
        let trial = FinishedTrial {
            record: &outcome.record,
            still_running: outcome.still_running.as_deref(),
            place: self.hunt.place,
            baseline: &self.baseline,
            participants: &self.template.participants,
            harm: schedule.fired_in(&outcome.record).harm().and(self.own_harm),
            fully_connected: trial_traffic.is_none_or(|traffic| {
                baseline_connections > 0 && traffic.connections >= baseline_connections
            }),
        };
        let failure = trial.failure();
        Ok((Some(outcome.record), failure))
    }

    fn run(
        &self,
        document: &Document,
        folder: Option<&Folder>,
        cancelled: &AtomicBool,
    ) -> Result<RunOutcome, HuntError> {
        let outcome = match folder {
            None => RunOutcome {
                record: runner::simulate(
                    &rockfall_scenario::read_edited(&self.template.source, document)?,
                    cancelled,
                ),
                still_running: None,
            },
            // The folder keeps the scenario as a file, and the record's line numbers are that file's.
            Some(folder) => Run {
                source: &self.template.as_file(document),
                settings: &Settings::default(),
                place: self.hunt.place,
                expected: None,
                folder,
                interrupted: cancelled,
            }
            .run(&mut |_| {})?,
        };
        let Record { steps, reason, .. } = &outcome.record;
        match steps.is_empty() {
            true => Err(HuntError::CannotRun(format!(
                "a trial could not begin: {reason}"
            ))),
            false => Ok(outcome),
        }
    }
}

/// An empty folder at `path`. What an interrupted hunt left there is removed.
fn empty_folder(path: &Path) -> Result<Folder, HuntError> {
    // If this fails, `claim` reports that the folder is not empty.
    let _ = fs::remove_dir_all(path);
    Ok(Folder::claim(path)?)
}
