//! Telling a failure from a clean error, in the record of a trial.

use rockfall_apps::CAME_BACK_WRONG;
use rockfall_format::AppState;
use rockfall_format::document::{ConditionTable, literal, literals, template};
use rockfall_lab::Exit;
use rockfall_report::record::{self, CheckKind, PortHealth, Record};
use rockfall_scenario::runner::{Place, crash_signal};

use super::{FailureKind, TrialFailure};
use crate::schedule::Harm;
use crate::template::Participants;

/// The prefixes of functions that only put a thread to sleep, or print a report.
const GENERIC_PREFIXES: [&str; 14] = [
    "schedule",
    "wait_for_completion",
    "wait_for_common",
    "msleep",
    "mutex_lock",
    "rwsem_",
    "flush_work",
    "dump_stack",
    "warn",
    "report_bug",
    "handle_bug",
    "exc_",
    "asm_",
    "sysvec_",
];
/// How the names of the RDMA stack's functions begin.
const RDMA_PREFIXES: [&str; 8] = [
    "ib_", "rdma_", "rxe_", "mlx5_", "cm_", "cma_", "ucma_", "uverbs_",
];

/// What is known of a finished trial.
pub(crate) struct FinishedTrial<'a> {
    pub(crate) record: &'a Record,
    /// See [`rockfall_scenario::runner::RunOutcome::still_running`].
    pub(crate) still_running: Option<&'a str>,
    pub(crate) place: &'a Place,
    pub(crate) baseline: &'a Record,
    pub(crate) participants: &'a Participants,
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
            Self::hung_process,
            Self::stall,
            Self::hung_client,
            Self::needless_error,
            Self::no_recovery,
        ];
        // A failure after loss that no rule caused could not be replayed from the rules.
        let detectors = detectors.iter().filter(|_| self.record.unasked_loss == 0);
        (self.kernel_finding()).or_else(|| detectors.into_iter().find_map(|detect| detect(self)))
    }

    fn kernel_finding(&self) -> Option<TrialFailure> {
        let findings = &self.record.findings;
        let first = findings.first()?;
        let function = significant_function(&first.frames);
        let failure = kernel_failure("", first);
        let symptom = ConditionTable {
            kernel: literals([first.kind.as_str()]),
            frames: function.and_then(|function| literals([function])),
            ..ConditionTable::default()
        };
        let mut kinds = Vec::from_iter(findings.iter().map(|it| it.kind.as_str()));
        kinds.sort_unstable();
        kinds.dedup();
        let note = Some(ConditionTable {
            kernel: literals(kinds),
            ..ConditionTable::default()
        });
        Some(TrialFailure {
            note,
            ..failure.with_symptom(symptom)
        })
    }

    fn crash(&self) -> Option<TrialFailure> {
        self.record.processes.iter().find_map(|process| {
            let ended = process.signal.map(Exit::Signal);
            let signal = crash_signal(ended.or(process.exit.map(Exit::Code))?)?;
            let what = format!("{} died of {signal}", process.name);
            let symptom = ConditionTable {
                process: literal(&process.name),
                exit: process.exit.map_or(literal("killed"), template),
                ..ConditionTable::default()
            };
            Some(TrialFailure::new(FailureKind::Crash, what).with_symptom(symptom))
        })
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
        let broken = self.checks(CheckKind::Expect).find(|check| !check.holds);
        let broken = broken.filter(|_| self.all_succeeded())?;
        let (wanted, seen) = (&broken.wanted, &broken.seen);
        let what = format!("nothing failed, but this is untrue: {wanted}; saw: {seen}");
        Some(TrialFailure::new(FailureKind::WrongData, what).with_signature(wanted))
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
            |it: &&record::RecordedProcess| self.participants.processes.contains(&it.name);
        let is_killed = |it: &record::RecordedProcess| self.participants.killed.contains(&it.name);
        let running = self.record.processes.iter().filter(must_end);
        let hung = running
            .filter(|it| it.ended_at.is_none() && self.was_awaited(&it.name))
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
        // A correct kernel holds a killed process until its disk or NFS I/O is over.
        Some(match stuck {
            Some((task, _)) if is_killed(process) && is_in_rdma_stack(task) => failure,
            _ => failure.needing_last_wait(name),
        })
    }

    /// Whether this process or client was given its whole timeout in which to end.
    fn was_awaited(&self, name: &str) -> bool {
        self.record.steps.iter().all(|step| step.ok) || self.still_running == Some(name)
    }

    /// Whether a correct program may never end. RC has no keepalive, and a listener cannot know of
    /// a client that never reached it.
    fn may_wait_for_ever(&self) -> bool {
        let gave_up = |it: &record::RecordedProcess| it.ended_at.is_some() && it.exit != Some(0);
        let one_gave_up =
            self.errors().next().is_some() || self.record.processes.iter().any(gave_up);
        self.harm.is_silent() || (one_gave_up && !self.fully_connected)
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

    /// Every run probes the peers after its last step, so these failures need no symptom.
    fn no_recovery(&self) -> Option<TrialFailure> {
        let recovery = self
            .record
            .recovery
            .as_ref()
            .filter(|_| matches!(self.place, Place::Guests(_)))?;
        let finding = recovery.findings.first();
        let finding = finding.map(|it| kernel_failure("once the faults were healed, ", it));
        let stuck = recovery.stuck.iter().filter(|it| !it.is_over());
        // A process that may wait for ever may do so in state D.
        let stuck = stuck.filter(|_| !self.may_wait_for_ever());
        let stuck = stuck
            .filter_map(|it| significant_function(&it.task.frames))
            .next()
            .map(|function| {
                let what = format!("a task stays in {function} when every fault is healed");
                TrialFailure::new(FailureKind::Hang, what)
            });
        let port = recovery
            .ports
            .iter()
            .find(|it| it.state == PortHealth::Broken);
        let port = port.map(|it| {
            TrialFailure::new(FailureKind::Hang, it.to_string()).with_signature("a dead port")
        });
        finding.or(stuck).or(port)
    }

    /// The clients that must end.
    fn clients(&self) -> impl Iterator<Item = &record::RecordedApp> {
        let apps = self.record.apps.iter();
        apps.filter(|it| self.participants.clients.contains(&it.name))
    }

    /// Each app that failed, and why.
    fn errors(&self) -> impl Iterator<Item = (&str, &str)> {
        let apps = self.record.apps.iter();
        apps.filter_map(|app| Some((&*app.name, app.error.as_deref()?)))
    }

    fn checks(&self, kind: CheckKind) -> impl Iterator<Item = &record::RecordedCheck> {
        self.record.checks.iter().filter(move |it| it.kind == kind)
    }

    /// Whether every step, client and process reported success. False if a client never ends.
    fn all_succeeded(&self) -> bool {
        let Record {
            processes, steps, ..
        } = self.record;
        !self.participants.has_endless_client
            && steps.iter().all(|step| step.ok)
            && self.clients().all(|client| client.outcome == AppState::Ok)
            && processes.iter().all(|process| process.exit == Some(0))
    }
}

fn kernel_failure(preamble: &str, finding: &record::RecordedFinding) -> TrialFailure {
    let what = format!("{preamble}the kernel reported: {}", finding.title);
    let function = significant_function(&finding.frames).unwrap_or("?");
    TrialFailure::new(FailureKind::Kernel, what)
        .with_signature(format!("{} in {function}", finding.kind))
}

fn is_in_rdma_stack(task: &record::RecordedTask) -> bool {
    let mut functions = task.frames.iter().map(|it| it.trim_start_matches('_'));
    functions.any(|function| RDMA_PREFIXES.iter().any(|it| function.starts_with(it)))
}

/// The innermost function of a stack that has none of the [`GENERIC_PREFIXES`].
fn significant_function(frames: &[String]) -> Option<&str> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut functions = frames
        .iter()
        .filter_map(|it| it.split(|c| !is_name(c)).next());
    functions.find(|function| {
        let bare = function.trim_start_matches('_');
        bare.starts_with(char::is_alphabetic)
            && !GENERIC_PREFIXES.iter().any(|it| bare.starts_with(it))
    })
}
