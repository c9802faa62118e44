//! Why a run that showed no symptom is still not `healthy`.

use rockfall_format::{Claim, ProcessClaim, Scenario};
use rockfall_lab::{Exit, Signal};
use rockfall_report::record::{PortHealth, Record, Recovery, Verdict};

use super::evidence::{Evidence, ProcessEvidence, ShellError};
use super::judge::{Judge, show_exit};
use super::{process, recording};

const SIGKILL: i32 = Signal::SIGKILL as i32;
const CRASH_SIGNALS: [Signal; 5] = [
    Signal::SIGSEGV,
    Signal::SIGABRT,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
];

/// The signal that crashed a program. A shell reports signal N as the exit code 128 + N.
pub fn crash_signal(exit: Exit) -> Option<Signal> {
    let number = match exit {
        Exit::Signal(number) => number,
        Exit::Code(code) => code - 128,
    };
    CRASH_SIGNALS.into_iter().find(|&it| it as i32 == number)
}

/// The verdict and its reason, if something seen during the steps rules `healthy` out.
pub(super) fn of_steps(
    record: &Record,
    scenario: &Scenario,
    evidence: &Evidence,
) -> Option<(Verdict, String)> {
    let doubts = Doubts {
        record,
        scenario,
        evidence,
        true_claims: true_claims(scenario, evidence),
    };
    let processes = || evidence.processes.iter();
    if let Some(crash) = processes().find_map(|(name, it)| doubts.crash(name, it)) {
        return Some((Verdict::Failed, crash));
    }
    let doubt = (processes().find_map(|(name, it)| doubts.did_not_run(name, it)))
        .or_else(|| unrecognised_hang(scenario, evidence))
        .or_else(|| Some(evidence.cut_short.clone()?.1))
        .or_else(|| doubts.unfinished_event())
        .or_else(|| doubts.unfired_faults())
        .or_else(|| doubts.missing_evidence());
    doubt.map(|why| (Verdict::Inconclusive, why))
}

/// Names a process that was stuck, though no check on its stack holds.
pub(super) fn unrecognised_hang(scenario: &Scenario, evidence: &Evidence) -> Option<String> {
    let claims = true_claims(scenario, evidence);
    let is_described = |name: &str| {
        claims.iter().any(
            |claim| matches!(claim, Claim::Process(it, ProcessClaim::Blocked { .. }) if it == name),
        )
    };
    let (name, _) = evidence.processes.iter().find(|(name, process)| {
        recording::long_hang(name, process, scenario).is_some() && !is_described(name)
    })?;
    Some(format!(
        "{name} was stuck, but not where the scenario looks; compare `blocked_in` with its stack, \
         as this kernel may have renamed or inlined that function"
    ))
}

fn true_claims<'a>(scenario: &'a Scenario, evidence: &Evidence) -> Vec<&'a Claim> {
    let judge = Judge::new(scenario, evidence);
    let all = scenario.checks.iter().flat_map(|check| &check.claims);
    all.filter(|claim| judge.one(claim).holds).collect()
}

/// The verdict and its reason, if a probe after the last step rules `healthy` out.
pub(super) fn of_recovery(recovery: &Recovery) -> Option<(Verdict, String)> {
    let stuck = |is_free| {
        let mut all = recovery.stuck.iter();
        (all.find(|it| it.is_over() == is_free)).map(Recovery::fate_of)
    };
    let port = |state| {
        let mut all = recovery.ports.iter();
        (all.find(|it| it.state == state)).map(ToString::to_string)
    };
    let finding = (recovery.findings.first())
        .map(|it| format!("after the last step, the kernel reported: {}", it.title));
    let stall = (recovery.stall.first())
        .map(|work| format!("with every fault healed, the simulator is still stalled: {work}"));
    let failure = finding
        .or(stuck(false))
        .or(stall)
        .or(port(PortHealth::Broken));
    let doubt = stuck(true)
        .or(recovery.unfinished.clone())
        .or(port(PortHealth::Untested));
    (failure.map(|why| (Verdict::Failed, why))).or(doubt.map(|why| (Verdict::Inconclusive, why)))
}

struct Doubts<'a> {
    record: &'a Record,
    scenario: &'a Scenario,
    evidence: &'a Evidence,
    /// The claims of checks that hold. A crash or an exit that one describes is expected.
    true_claims: Vec<&'a Claim>,
}

impl Doubts<'_> {
    fn crash(&self, name: &str, process: &ProcessEvidence) -> Option<String> {
        let signal = self.unchecked_exit(name, process).and_then(crash_signal);
        let line = || self.unchecked_error(name, process, ShellError::Crash);
        (signal.map(|signal| format!("{name} died of {signal}")))
            .or_else(|| Some(format!("a program within {name} crashed: {}", line()?)))
    }

    fn did_not_run(&self, name: &str, process: &ProcessEvidence) -> Option<String> {
        let no_kill_step = process.signalled.is_none();
        match self.unchecked_exit(name, process) {
            Some(exit @ Exit::Code(126 | 127)) => Some(format!(
                "{name} {}: its program was not found, or could not be run",
                show_exit(exit)
            )),
            Some(Exit::Signal(SIGKILL)) if no_kill_step => Some(format!(
                "{name} was killed by a SIGKILL that no `kill` step sent, perhaps for lack of \
                 memory; if that is meant, expect `exit = \"killed\"`"
            )),
            _ if process.has_orphans && no_kill_step && !self.has_checked_output(name) => {
                Some(format!(
                    "{name} left a program in the background, and nothing sees how that ends; \
                     give it a `start` step of its own, or end the command with `wait`"
                ))
            }
            _ => (self.unchecked_error(name, process, ShellError::NotFound))
                .map(|line| format!("a program within {name} was not found: {line}")),
        }
    }

    /// The exit of a process, unless a check on that exit holds.
    fn unchecked_exit(&self, name: &str, process: &ProcessEvidence) -> Option<Exit> {
        let is_on_exit = |claim: &&Claim| matches!(claim, Claim::Process(subject, ProcessClaim::Exit(_) | ProcessClaim::Killed) if subject == name);
        let (_, exit) = process.ended?;
        (!self.true_claims.iter().any(is_on_exit)).then_some(exit)
    }

    /// The shell's error, unless a check describes that line, or the failure that came of it.
    fn unchecked_error<'p>(
        &self,
        name: &str,
        process: &'p ProcessEvidence,
        kind: ShellError,
    ) -> Option<&'p str> {
        let (_, line) = process.shell_error.as_ref().filter(|it| it.0 == kind)?;
        let describes_it = |claim: &&Claim| matches!(claim, Claim::Happens(id, _) if process::describes(&self.scenario.events[*id].what, name, line));
        let has_failed = process.ended.is_some_and(|(_, exit)| !exit.success());
        let is_checked = self.true_claims.iter().any(describes_it)
            || (has_failed && self.unchecked_exit(name, process).is_none());
        (!is_checked).then_some(line)
    }

    /// Whether a check has found a line of the process that it looks for.
    fn has_checked_output(&self, name: &str) -> bool {
        self.true_claims.iter().any(|claim| {
            matches!(claim, Claim::Happens(id, _)
                if self.scenario.events[*id].process() == Some(name)
                    && !self.evidence.moments(*id).is_empty())
        })
    }

    fn unfinished_event(&self) -> Option<String> {
        let event = (self.record.host_events.iter()).find(|it| it.happened_at.is_none())?;
        Some(format!(
            "the event {} had begun, and not happened, by the last step",
            event.event
        ))
    }

    fn unfired_faults(&self) -> Option<String> {
        let is_checked = |name: &&String| {
            let mut claims = self.true_claims.iter();
            claims.any(|claim| matches!(claim, Claim::Hits(subject, _) if subject == *name))
        };
        let idle = Vec::from_iter(self.record.never_fired.iter().filter(|it| !is_checked(it)));
        if let Some(name) = idle.iter().find(|it| self.scenario.must_fire.contains(it)) {
            return Some(format!("the rule {name} never fired"));
        }
        let none_fired = !idle.is_empty() && idle.len() == self.record.rules.len();
        (none_fired && !self.evidence.had_outage && !self.scenario.faults_may_idle)
            .then(|| "none of the faults happened".to_owned())
    }

    fn missing_evidence(&self) -> Option<String> {
        let looks_at_stacks = self.scenario.blocked_claims().next().is_some()
            || self.scenario.task_claims().next().is_some();
        (looks_at_stacks && self.evidence.missed_sample)
            .then(|| "the stacks of the peer's tasks could not always be read".to_owned())
    }
}
