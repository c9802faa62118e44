//! Running one schedule: on which guests, and where its evidence goes.

mod judgement;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rockfall_format::{Scenario, Settings};
use rockfall_lab::{CoverageTrace, FunctionCoverage};
use rockfall_report::record::Record;
use rockfall_scenario::runner::{
    Checkpoint, Decision, Folder, KeptGuests, Place, Progress, Run, Supervision, cannot_write,
};

use crate::admission::Admission;
use crate::draw::{Targets, TrialPlace, VerbCount};
use crate::reached::Reached;
use crate::rounds::Rounds;
use crate::schedule::{FaultSchedule, Harm};
use crate::supervisor::Purpose;
use crate::template::{TrialPlan, TrialTemplate};
use crate::{Hunt, HuntError, HuntProgress, baseline};
use judgement::Judgement;

/// Each run leaves a little in a guest, such as an ftrace instance.
const MOST_TRIALS_PER_BOOT: u32 = 15;

/// Runs the trials of one hunt.
pub(crate) struct TrialRunner<'a> {
    pub(crate) hunt: &'a Hunt<'a>,
    pub(crate) admission: Admission,
    /// Where trials keep their evidence until they are judged.
    trial_folders: TempFolder,
    baseline: Record,
    /// The harm of the scenario's own steps and rules.
    own_harm: Harm,
    pub(crate) targets: Targets,
    pub(crate) template: TrialTemplate,
    /// Guests that trials have left unhurt.
    idle_guests: Mutex<Vec<SharedGuests>>,
    coverage: Arc<FunctionCoverage>,
    pub(crate) reached_without_faults: Reached,
}

/// The guests of a search's trial, which may pass them on to the next.
#[derive(Default)]
pub(crate) struct SharedGuests {
    /// `None` before the first trial, and after one that has stopped a guest.
    kept: Option<KeptGuests>,
    traces: Vec<CoverageTrace>,
    /// How many trials have run on the guests.
    trials: u32,
}

/// A trial that has been run and judged.
pub(crate) struct JudgedTrial {
    pub(crate) seed: u64,
    pub(crate) plan: TrialPlan,
    /// The faults of the plan's schedule that fired.
    pub(crate) fired: FaultSchedule,
    pub(crate) outcome: Judgement,
    pub(crate) evidence: Option<TempFolder>,
}

/// A folder that is removed when it is dropped, unless it has been moved away.
pub(crate) struct TempFolder(pub(crate) Folder);

impl TempFolder {
    pub(crate) fn move_to(&self, path: &Path) -> Result<(), HuntError> {
        // What an interrupted hunt left there would be in the way.
        let _ = fs::remove_dir_all(path);
        Ok(fs::rename(self.0.path(), path).map_err(|error| cannot_write(path, &error))?)
    }
}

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
        let end_at_report = |checkpoint: Checkpoint| match checkpoint.record.findings[..] {
            [] => Decision::GoOn,
            _ => Decision::EndRun,
        };
        let supervision = Supervision {
            supervisor: matches!(hunt.place, Place::Guests(_)).then_some(&end_at_report),
            ..Supervision::default()
        };
        let show = &mut |step: Progress| progress(HuntProgress::Baseline(step));
        let baseline = run.run_under(supervision, show)?.record;
        baseline::check_passes(&baseline)?;
        let targets = baseline::targets(hunt.place, hunt.source, scenario, &baseline, &folder)?;
        let mut runner = Self {
            hunt,
            admission: Admission::new(hunt.jobs, hunt.place, scenario),
            trial_folders: TempFolder(empty_folder(&hunt.folder.join("trials"))?),
            own_harm: baseline::own_harm(scenario),
            template: TrialTemplate::new(hunt, scenario, &baseline, targets.first_step)?,
            targets,
            baseline,
            idle_guests: Mutex::default(),
            coverage: Arc::default(),
            reached_without_faults: Reached::new(),
        };
        match runner.targets.place {
            TrialPlace::Simulator => {}
            TrialPlace::Exec => runner.count_verbs()?,
            TrialPlace::Guests => runner.rehearse(progress)?,
        }
        Ok(runner)
    }

    fn count_verbs(&mut self) -> Result<(), HuntError> {
        let rules = VerbCount::counting_rules(&self.targets.prefix);
        let trial = self.try_afresh(0, rules, self.hunt.interrupted)?;
        self.targets.verbs = VerbCount::of(&trial.outcome.record, &self.targets.prefix);
        self.learn_from(&trial.outcome);
        Ok(())
    }

    /// `outcome` is that of a trial with no fault.
    fn learn_from(&mut self, outcome: &Judgement) {
        self.reached_without_faults.clone_from(&outcome.reached);
        if let Some(traffic) = &outcome.traffic_profile {
            self.targets.traffic_profile.keep_steady_counts(traffic);
        }
    }

    /// Runs both rounds with no fault. What does not work then cannot be asked of a trial.
    fn rehearse(&mut self, progress: &mut dyn FnMut(HuntProgress)) -> Result<(), HuntError> {
        progress(HuntProgress::Rehearsing);
        let plan = self.template.trial(0, FaultSchedule::default());
        let mut guests = SharedGuests::default();
        let trial = self.run_plan(
            0,
            plan,
            Purpose::Rehearsal,
            Some(&mut guests),
            self.hunt.interrupted,
        )?;
        let outcome = &trial.outcome;
        let is_repeatable =
            outcome.is_unhurt && outcome.record.steps.len() == trial.plan.step_count();
        if !is_repeatable || outcome.has_leak {
            self.template.remove_added_leak_check();
        }
        match is_repeatable && guests.kept.is_some() {
            true => self.idle_guests.lock().push(guests),
            false => self.template.remove_second_round(),
        }
        self.learn_from(outcome);
        let rounds = Rounds {
            record: &outcome.record,
            baseline: &self.baseline,
            plan: &trial.plan,
        };
        let why = rounds
            .deviation()
            .map_or(outcome.record.reason.clone(), |it| {
                format!("{} fails", it.name)
            });
        progress(HuntProgress::Rehearsed(if is_repeatable {
            Ok(())
        } else {
            Err(&why)
        }));
        Ok(())
    }

    /// Runs and judges a seed's trial, if possible on guests that an earlier trial has left.
    pub(crate) fn try_seed(
        &self,
        seed: u64,
        schedule: FaultSchedule,
        cancelled: &AtomicBool,
    ) -> Result<JudgedTrial, HuntError> {
        let mut guests = self.idle_guests.lock().pop().unwrap_or_default();
        let were_used = guests.kept.is_some();
        let plan = self.template.trial(seed, schedule.clone());
        let trial = self.run_plan(seed, plan, Purpose::Trial, Some(&mut guests), cancelled);
        let had_bad_setup = |it: &JudgedTrial| {
            it.outcome.failure.is_none() && it.outcome.record.steps.len() <= it.plan.setup_steps
        };
        if were_used
            && !cancelled.load(Ordering::Relaxed)
            && trial.as_ref().ok().is_none_or(had_bad_setup)
        {
            drop((guests, trial));
            return self.try_afresh(seed, schedule, cancelled);
        }
        let trial = trial?;
        guests.trials += 1;
        let is_reusable = trial.outcome.is_unhurt && trial.outcome.failure.is_none();
        let Record {
            seconds, reason, ..
        } = &trial.outcome.record;
        tracing::debug!(seed, were_used, is_reusable, seconds, reason, faults = ?trial.fired.kinds(), "a trial ended");
        if is_reusable && guests.kept.is_some() && guests.trials < MOST_TRIALS_PER_BOOT {
            self.idle_guests.lock().push(guests);
        }
        Ok(trial)
    }

    /// Runs and judges a schedule, on peers that have run nothing else.
    pub(crate) fn try_afresh(
        &self,
        seed: u64,
        schedule: FaultSchedule,
        cancelled: &AtomicBool,
    ) -> Result<JudgedTrial, HuntError> {
        self.run_plan(
            seed,
            self.template.trial(seed, schedule),
            Purpose::Trial,
            None,
            cancelled,
        )
    }

    /// A simulated trial touches no file and starts no thread.
    fn run_plan(
        &self,
        seed: u64,
        plan: TrialPlan,
        purpose: Purpose,
        guests: Option<&mut SharedGuests>,
        cancelled: &AtomicBool,
    ) -> Result<JudgedTrial, HuntError> {
        let evidence = match self.targets.place {
            TrialPlace::Simulator => None,
            _ => Some(self.temporary_folder(seed)?),
        };
        let folder = evidence.as_ref().map(|it| &it.0);
        let outcome = self.judge(&plan.document, &plan, purpose, (folder, guests), cancelled)?;
        let fired = match outcome.record.steps.is_empty() {
            true => plan.schedule.clone(),
            false => plan.schedule.fired_in(&outcome.record),
        };
        Ok(JudgedTrial {
            seed,
            plan,
            fired,
            outcome,
            evidence,
        })
    }

    pub(crate) fn temporary_folder(&self, seed: u64) -> Result<TempFolder, HuntError> {
        Ok(TempFolder(
            self.trial_folders.0.within(&format!("seed-{seed}"))?,
        ))
    }
}

/// An empty folder at `path`. What an interrupted hunt left there is removed.
pub(crate) fn empty_folder(path: &Path) -> Result<Folder, HuntError> {
    // If this fails, `claim` reports that the folder is not empty.
    let _ = fs::remove_dir_all(path);
    Ok(Folder::claim(path)?)
}
