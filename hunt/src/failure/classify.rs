//! Telling a failure from a clean error, in the record of a trial.

use rockfall_apps::CAME_BACK_WRONG;
use rockfall_format::document::{ConditionTable, literal, literals, template};
use rockfall_format::{AppState, FindingKind};
use rockfall_lab::{Exit, Signal};
use rockfall_report::hunt::FailureKind;
use rockfall_report::record::{self, CheckKind, Record, Verdict};
use rockfall_scenario::runner::{Place, crash_signal};

use super::TrialFailure;
use super::kernel::{self, is_in_rdma_stack, significant_function};
use crate::rounds::{Rounds, ending_of};
use crate::schedule::Harm;
use crate::template::{ExpectationKind, TrialPlan};

/// What is known of a finished trial.
pub(crate) struct FinishedTrial<'a> {
    pub(crate) record: &'a Record,
    /// See [`rockfall_scenario::runner::RunOutcome::still_running`].
    pub(crate) still_running: Option<&'a str>,
    /// The process whose wait ended the steps, whether or not it ended during the probes.
    pub(crate) given_up: Option<&'a str>,
    pub(crate) place: &'a Place,
    pub(crate) baseline: &'a Record,
    pub(crate) plan: &'a TrialPlan,
    /// The harm of the faults that fired, and of the scenario's own.
    pub(crate) harm: Harm,
    /// Whether the trial made every connection that the baseline made, and so could disconnect each.
    pub(crate) fully_connected: bool,
}

impl FinishedTrial<'_> {
    /// The trial's failure, if it has one. Causes are looked for before their effects: a process
    /// may hang because its kernel crashed.
    pub(crate) fn failure(&self) -> Option<TrialFailure> {
        let detectors = [
            Self::crash,
            Self::wrong_data,
            Self::symptom,
            Self::violation,
            Self::no_recovery,
            Self::hung_process,
            Self::stall,
            Self::hung_client,
            Self::needless_error,
            Self::failed_second_round,
            Self::leak,
        ];
        // A failure after loss that no rule caused could not be replayed from the rules.
        let detectors = detectors.iter().filter(|_| self.record.unasked_loss == 0);
        kernel::report("", &self.record.findings)
            .or_else(|| detectors.into_iter().find_map(|detect| detect(self)))
    }

    pub(crate) fn rounds(&self) -> Rounds<'_> {
        Rounds {
            record: self.record,
            baseline: self.baseline,
            plan: self.plan,
        }
    }

    fn crash(&self) -> Option<TrialFailure> {
        let (process, signal) = crashed_process(self.record)?;
        let what = format!("{} died of {signal}", process.name);
        Some(TrialFailure::new(FailureKind::Crash, what).with_symptom(ending_of(process)))
    }

    fn wrong_data(&self) -> Option<TrialFailure> {
        if let Some(app) = self.record.apps.iter().find(|it| it.got_wrong_data) {
            let (name, error) = (&app.name, app.error.as_deref()?);
            let symptom = ConditionTable {
                client: literal(name),
                error: literal(CAME_BACK_WRONG),
                ..ConditionTable::default()
            };
            let failure = TrialFailure::new(FailureKind::WrongData, format!("{name}: {error}"));
            return Some(failure.with_symptom(symptom));
        }
        let data = self
            .broken(ExpectationKind::Data)
            .filter(|_| self.all_succeeded());
        let (preamble, broken) = (data.map(|it| ("nothing failed, but ", it)))
            .or_else(|| Some(("", self.broken(ExpectationKind::NoRepeat)?)))?;
        let (wanted, seen) = (&broken.wanted, &broken.seen);
        let what = format!("{preamble}this is untrue: {wanted}; saw: {seen}");
        Some(TrialFailure::new(FailureKind::WrongData, what).with_signature(wanted))
    }

    /// The first expectation of this kind that does not hold.
    pub(crate) fn broken(&self, kind: ExpectationKind) -> Option<&record::RecordedCheck> {
        let mut checks = self.checks(CheckKind::Expect).zip(&self.plan.expectations);
        checks.find_map(|(check, its_kind)| (*its_kind == kind && !check.holds).then_some(check))
    }

    fn failed_second_round(&self) -> Option<TrialFailure> {
        let deviation = self.rounds().deviation_in_second_round()?;
        let what = format!(
            "{} fails when the steps are run again with no fault",
            deviation.name
        );
        Some(TrialFailure::new(FailureKind::NoRecovery, what).with_symptom(deviation.ending))
    }

    /// A run whose leaks could not be measured is `inconclusive`.
    fn leak(&self) -> Option<TrialFailure> {
        let is_judged = self.rounds().is_torn_down() && self.record.verdict == Verdict::Failed;
        let record::RecordedCheck { wanted, seen, .. } =
            self.broken(ExpectationKind::NoLeak).filter(|_| is_judged)?;
        let what = format!("the teardown finished, but this is untrue: {wanted}; saw: {seen}");
        Some(TrialFailure::new(FailureKind::Leak, what).with_signature(wanted))
    }

    fn symptom(&self) -> Option<TrialFailure> {
        let first = self.checks(CheckKind::Symptom).next()?;
        let all_seen = self.checks(CheckKind::Symptom).all(|check| check.holds);
        let what = || format!("the symptoms were seen: {}", first.wanted);
        all_seen.then(|| TrialFailure::new(FailureKind::Symptom, what()))
    }

    fn violation(&self) -> Option<TrialFailure> {
        let violation = self.record.violations.iter().find(|it| it.rule.is_none())?;
        let (from, check) = (violation.from, violation.check);
        let what = format!("{from} broke the protocol: {}", violation.text);
        Some(
            TrialFailure::new(FailureKind::Violation, what)
                .with_signature(format!("{check} by {from}")),
        )
    }

    /// Of several hung processes, the last to start is reported, because a server waits for its client.
    fn hung_process(&self) -> Option<TrialFailure> {
        let must_end =
            |it: &&record::RecordedProcess| self.plan.participants.processes.contains(&it.name);
        let is_killed =
            |it: &record::RecordedProcess| self.plan.participants.killed.contains(&it.name);
        let running = self.record.processes.iter().filter(must_end);
        let hung = running
            .filter(|it| it.ended_at.is_none())
            .filter(|it| self.was_awaited(&it.name) || self.given_up == Some(&it.name))
            .filter(|it| is_killed(it) || !self.may_wait_for_ever());
        let process = hung.max_by(|a, b| a.started_at.total_cmp(&b.started_at))?;
        let name = &process.name;
        let what = match is_killed(process) {
            true => format!("{name} outlives SIGKILL"),
            false => format!("{name} does not end"),
        };
        let mut stuck = process.threads.iter().filter(|task| task.state == "D");
        let stuck = stuck.find_map(|task| Some((task, significant_function(&task.frames)?)));
        let place = stuck.map(|(_, function)| format!(", in state D under {function}"));
        // A correct process may be in any function for a while, so the symptom names no function.
        let mut failure = TrialFailure::new(FailureKind::Hang, what + &place.unwrap_or_default())
            .with_symptom(ConditionTable::process_is_running(name, true));
        failure.note = stuck.map(|(_, function)| ConditionTable {
            process: literal(name),
            blocked_in: literals([function]),
            ..ConditionTable::default()
        });
        failure.stack =
            stuck.map(|(task, _)| kernel::stack(FindingKind::BlockedTask, &task.frames));
        // On a busy host, a process that is making progress can be seen in any function.
        let is_stuck = (self.record.recovery.as_ref()).is_none_or(|it| !it.stuck.is_empty());
        match stuck {
            Some((task, _)) if is_killed(process) && is_stuck && is_in_rdma_stack(&task.frames) => {
                Some(failure)
            }
            // A correct kernel holds a killed process until its disk or NFS I/O is over.
            _ => self
                .was_awaited(name)
                .then(|| failure.needing_last_wait(name)),
        }
    }

    /// Whether this process or client was given its whole timeout in which to end.
    fn was_awaited(&self, name: &str) -> bool {
        self.record.steps.iter().all(|step| step.ok) || self.still_running == Some(name)
    }

    /// Whether a correct program may never end. RC has no keepalive, and a listener cannot know of
    /// a client that never reached it.
    fn may_wait_for_ever(&self) -> bool {
        self.harm.is_silent() || (has_given_up(self.record, self.harm) && !self.fully_connected)
    }

    fn stall(&self) -> Option<TrialFailure> {
        let first = self.record.stall.first()?;
        let failure =
            TrialFailure::new(FailureKind::Hang, format!("the simulator stalled: {first}"));
        let symptom = ConditionTable {
            stalled: template(true),
            ..ConditionTable::default()
        };
        (!self.harm.is_silent()).then(|| failure.with_symptom(symptom))
    }

    fn hung_client(&self) -> Option<TrialFailure> {
        let client = self.clients().find(|it| it.outcome == AppState::Running)?;
        let name = &client.name;
        let symptom = ConditionTable::client_has_outcome(name, AppState::Running);
        let failure = TrialFailure::new(FailureKind::Hang, format!("{name} does not end"));
        let failure = match self.place {
            Place::Simulator => failure,
            _ => failure.needing_last_wait(name),
        };
        let is_hung = self.was_awaited(name) && !self.may_wait_for_ever();
        is_hung.then(|| failure.with_symptom(symptom))
    }

    /// A client failed although retries should have recovered. The retry counts of both ends are
    /// known only in the simulator.
    fn needless_error(&self) -> Option<TrialFailure> {
        let was_ok = |name: &str| {
            let mut apps = self.baseline.apps.iter();
            apps.any(|app| app.name == name && app.outcome == AppState::Ok)
        };
        let (name, error) = self.errors().find(|(name, _)| was_ok(name))?;
        let symptom = ConditionTable::client_has_outcome(name, AppState::Failed);
        let failure = TrialFailure::new(
            FailureKind::NeedlessError,
            format!("{name} failed: {error}"),
        );
        let is_needless = matches!(self.place, Place::Simulator) && self.harm.is_survivable();
        is_needless.then(|| failure.with_symptom(symptom))
    }

    fn no_recovery(&self) -> Option<TrialFailure> {
        let recovery =
            (self.record.recovery.as_ref()).filter(|_| matches!(self.place, Place::Guests(_)))?;
        kernel::no_recovery(recovery, self.may_wait_for_ever())
    }

    /// The clients that must end.
    fn clients(&self) -> impl Iterator<Item = &record::RecordedApp> {
        let apps = self.record.apps.iter();
        apps.filter(|it| self.plan.participants.clients.contains(&it.name))
    }

    /// Each app that failed, and why.
    fn errors(&self) -> impl Iterator<Item = (&str, &str)> {
        let apps = self.record.apps.iter();
        apps.filter_map(|app| Some((&*app.name, app.error.as_deref()?)))
    }

    fn checks(&self, kind: CheckKind) -> impl Iterator<Item = &record::RecordedCheck> {
        self.record.checks.iter().filter(move |it| it.kind == kind)
    }

    /// Whether every step, client and process reported success, in the only round. False if a client
    /// never ends.
    fn all_succeeded(&self) -> bool {
        let Record {
            processes, steps, ..
        } = self.record;
        !self.plan.participants.has_endless_client
            && self.rounds().second_began().is_none()
            && steps.iter().all(|step| step.ok)
            && self.clients().all(|client| client.outcome == AppState::Ok)
            && processes.iter().all(|process| process.exit == Some(0))
    }
}

/// Whether a process or a client has ended without doing its work.
pub(crate) fn has_given_up(record: &Record, harm: Harm) -> bool {
    let processes = || record.processes.iter();
    // Some clients report a failed connect, and then exit with 0.
    let is_refused_client = |client: &record::RecordedProcess| {
        !harm.is_survivable()
            && processes().any(|it| it.ended_at.is_none() && it.started_at < client.started_at)
    };
    let gave_up = |it: &record::RecordedProcess| {
        it.ended_at.is_some() && (it.exit != Some(0) || is_refused_client(it))
    };
    record.apps.iter().any(|it| it.error.is_some()) || processes().any(gave_up)
}

/// The first process that died of a signal such as SIGSEGV.
pub(crate) fn crashed_process(record: &Record) -> Option<(&record::RecordedProcess, Signal)> {
    record.processes.iter().find_map(|process| {
        let ended = (process.signal.map(Exit::Signal)).or(process.exit.map(Exit::Code));
        Some((process, crash_signal(ended?)?))
    })
}
