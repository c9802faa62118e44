//! Runs a trial's scenario under its supervisor, and judges the record against the baseline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;

use rockfall_fault::HostEventKind;
use rockfall_format::Settings;
use rockfall_format::document::{Document, elements};
use rockfall_lab::Peer;
use rockfall_report::hunt::FailureKind;
use rockfall_report::record::Record;
use rockfall_scenario::runner::{self, Folder, Run, RunOutcome, Supervision};

use super::{SharedGuests, TrialRunner};
use crate::HuntError;
use crate::draw::TrialPlace;
use crate::failure::{FinishedTrial, TrialFailure};
use crate::reached::{Reached, reached};
use crate::supervisor::{Purpose, TrialSupervisor};
use crate::template::{ExpectationKind, TrialPlan};
use crate::traffic_profile::TrafficProfile;

/// What came of one run of a trial's scenario.
#[derive(Default)]
pub(crate) struct Judgement {
    /// Empty if rockfall itself panicked.
    pub(crate) record: Record,
    pub(crate) failure: Option<TrialFailure>,
    /// Why the run gave no result: its steps stopped early, or frames were lost to no rule.
    pub(crate) unclear: Option<String>,
    pub(crate) reached: Reached,
    /// `None` in the simulator, where a trial has no capture.
    pub(crate) traffic_profile: Option<TrafficProfile>,
    /// Whether the teardown finished, and the probes found the peers in order.
    pub(super) is_unhurt: bool,
    pub(super) has_leak: bool,
}

impl TrialRunner<'_> {
    /// Runs `document`, which is the plan's own or that of its finding.
    pub(crate) fn judge(
        &self,
        document: &Document,
        plan: &TrialPlan,
        purpose: Purpose,
        (folder, guests): (Option<&Folder>, Option<&mut SharedGuests>),
        cancelled: &AtomicBool,
    ) -> Result<Judgement, HuntError> {
        let is_simulated = self.targets.place == TrialPlace::Simulator;
        let supervisor = TrialSupervisor::new(plan, &self.baseline, self.own_harm, purpose);
        let decide = |checkpoint: runner::Checkpoint| supervisor.decide(checkpoint);
        let (kept, mut traces) = guests.map(|it| (&mut it.kept, &mut it.traces)).unzip();
        let mut follow = |peer: &Peer| {
            if let Some(traces) = &mut traces {
                traces.push(self.coverage.follow(peer));
            }
        };
        let supervision = Supervision {
            supervisor: Some(&decide as runner::Supervisor).filter(|_| !is_simulated),
            guests: kept.filter(|_| self.template.has_second_round()),
            on_boot: Some(&mut follow),
        };
        let run = AssertUnwindSafe(|| self.run(document, folder, supervision, cancelled));
        let RunOutcome {
            record,
            still_running,
        } = match catch_unwind(run) {
            Ok(outcome) => outcome?,
            Err(panic) => return Ok(Judgement::of_panic(&*panic)),
        };
        let profile = folder.filter(|_| !is_simulated);
        let frames_before = |step: usize| record.steps.get(step).map(|it| it.after_frame);
        let work = frames_before(plan.setup_steps).unwrap_or(0)
            ..plan
                .second_round
                .and_then(frames_before)
                .unwrap_or(u64::MAX);
        let profile = profile.map(|it| TrafficProfile::of(it, self.hunt.place, work));
        let profile = profile.transpose()?;
        let functions = traces.into_iter().flatten().flat_map(|it| it.take());
        let (connections, given_up) = (
            self.targets.traffic_profile.connections,
            supervisor.given_up.take(),
        );
        let trial = FinishedTrial {
            record: &record,
            still_running: still_running.as_deref(),
            given_up: given_up.as_deref(),
            place: self.hunt.place,
            baseline: &self.baseline,
            plan,
            harm: plan.schedule.fired_in(&record).harm().and(self.own_harm),
            fully_connected: (profile.as_ref())
                .is_none_or(|it| connections > 0 && it.connections >= connections),
        };
        let failed_step = record.steps.iter().position(|step| !step.ok);
        let is_heal = |step: usize| {
            (elements(&document.step).get(step)).is_some_and(|it| it.value.clear.is_some())
        };
        let is_cut = given_up.is_none()
            && failed_step.is_some_and(|step| !(is_heal(step) && keeps_new_gid(&record)));
        let is_sound =
            (record.recovery.iter().flat_map(|it| it.results())).all(|(is_good, _)| is_good);
        Ok(Judgement {
            failure: trial.failure(),
            unclear: (is_cut || record.unasked_loss > 0).then(|| record.reason.clone()),
            reached: reached(&record, profile.as_ref(), functions),
            traffic_profile: profile,
            is_unhurt: record.recovery.is_some()
                && is_sound
                && record.findings.is_empty()
                && record.unasked_loss == 0
                && trial.rounds().is_torn_down(),
            has_leak: trial.broken(ExpectationKind::NoLeak).is_some(),
            record,
        })
    }

    fn run(
        &self,
        document: &Document,
        folder: Option<&Folder>,
        supervision: Supervision,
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
            .run_under(supervision, &mut |_| {})?,
        };
        let Record {
            steps,
            findings,
            reason,
            ..
        } = &outcome.record;
        match steps.is_empty() && findings.is_empty() {
            true => Err(HuntError::CannotRun(format!(
                "a trial could not begin: {reason}"
            ))),
            false => Ok(outcome),
        }
    }
}

/// A GID cannot move back while a connection holds its old index, as one of RDS always does. The
/// step that heals then fails, after the whole first round.
fn keeps_new_gid(record: &Record) -> bool {
    let gid_change = HostEventKind::GidChange.to_string();
    let mut events = record.host_events.iter();
    events.any(|it| it.event == gid_change && it.happened_at.is_some() && it.failure.is_some())
}

impl Judgement {
    fn of_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        let what = format!("rockfall panicked: {}", text.unwrap_or_default());
        Self {
            failure: Some(TrialFailure::new(FailureKind::Crash, what)),
            ..Self::default()
        }
    }
}
