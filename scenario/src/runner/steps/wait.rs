//! The steps that take time. Each looks at the evidence until it has seen enough, or gives up.

use std::time::Duration;

use rockfall_clock::duration;
use rockfall_fault::{LinkCommand, Nic, Side};
use rockfall_format::{Claim, PeerCommand};
use rockfall_report::record::CheckKind;

use super::supervised::{CONSULTING_INTERVAL, WaitSoFar};
use super::{StepResult, StepRunner};
use crate::runner::judge::{Judge, applies, show_exit};
use crate::runner::peers::Peers;
use crate::runner::testbed::FaultChange;
use crate::runner::{Abort, Decision, Progress};

/// What one look at the evidence tells a waiting step.
enum Look {
    Done(Option<String>),
    Waiting(String),
    Impossible(String),
}

/// Why a wait ended without what it waited for.
enum Unmet {
    /// After this long, which a supervisor may have made less than the timeout.
    TimedOut(Duration, String),
    Impossible(String),
    Stalled(String),
}

impl StepRunner<'_, '_> {
    /// Looks at the evidence until `look` is satisfied, for at most `length`. `awaited` is for the
    /// supervisor.
    fn until(
        &mut self,
        length: Duration,
        awaited: &[Claim],
        mut look: impl FnMut(&Judge, &mut Peers) -> Result<Look, Abort>,
    ) -> Result<Result<Option<String>, Unmet>, Abort> {
        let began = self.testbed.now();
        let (mut deadline, mut consulted) = (began + length, began);
        let (mut frames, mut quiet_since) = (self.evidence.frames, began);
        loop {
            self.observe()?;
            if self.evidence.frames != frames || self.evidence.event_log.has_open_fault() {
                (frames, quiet_since) = (self.evidence.frames, self.evidence.now);
            }
            let is_timeout = self.evidence.now >= deadline;
            if is_timeout || self.evidence.now >= consulted + CONSULTING_INTERVAL {
                consulted = self.evidence.now;
                let [waited, quiet] = [began, quiet_since].map(|it| consulted.saturating_sub(it));
                if self.consult(awaited, WaitSoFar { waited, quiet }, length)? == Decision::EndWait
                {
                    deadline = consulted;
                }
            }
            let stall = self.testbed.stuck_work();
            let stalled = stall.is_some();
            self.evidence.stall = self.evidence.stall.take().or(stall);
            let judge = Judge::new(self.scenario, self.evidence);
            match look(&judge, self.peers)? {
                Look::Done(seen) => return Ok(Ok(seen)),
                Look::Impossible(seen) => return Ok(Err(Unmet::Impossible(seen))),
                Look::Waiting(seen) if stalled => return Ok(Err(Unmet::Stalled(seen))),
                Look::Waiting(seen) if self.evidence.now >= deadline => {
                    return Ok(Err(Unmet::TimedOut(deadline - began, seen)));
                }
                Look::Waiting(seen) => (self.progress)(Progress::Waiting(&seen)),
            }
            self.testbed.advance(deadline);
        }
    }

    /// Like [`Self::until`], but any [`Unmet`] fails the step.
    fn until_or_fail(
        &mut self,
        length: Duration,
        look: impl FnMut(&Judge, &mut Peers) -> Result<Look, Abort>,
    ) -> StepResult {
        self.until(length, &[], look)?
            .map_err(|unmet| Abort::Step(unmet.reason()))
    }

    pub(super) fn run(&mut self, command: &PeerCommand, timeout: Duration) -> StepResult {
        self.start(command)?;
        // A command that resets its own guest has no exit status.
        let stops = self.evidence.self_stops;
        let is_self_stop = |judge: &Judge| judge.evidence.self_stops > stops;
        self.until_or_fail(timeout, |judge, _| {
            let process = &judge.evidence.processes[&command.name];
            Ok(match process.ended {
                Some((_, exit)) if exit.success() => Look::Done(None),
                Some(_) if process.died_with_host && is_self_stop(judge) => Look::Done(None),
                Some((_, exit)) => Look::Impossible(format!("it {}", show_exit(exit))),
                None => Look::Waiting(
                    process
                        .last_lines
                        .back()
                        .map_or("still running", String::as_str)
                        .to_owned(),
                ),
            })
        })?;
        // No condition can name a `run` step's process, so only a shell error is worth keeping.
        match self.evidence.processes.get_mut(&command.name) {
            Some(process) if process.shell_error.is_some() => process.has_orphans = false,
            _ => drop(self.evidence.processes.remove(&command.name)),
        }
        Ok(None)
    }

    pub(super) fn wait(
        &mut self,
        claims: &[Claim],
        during: Option<&str>,
        optional: bool,
        timeout: Duration,
    ) -> StepResult {
        let no_faults = self.no_faults;
        let look = |judge: &Judge, _: &mut Peers| {
            let Some(judgement) =
                judge.all(claims.iter().filter(|claim| applies(claim, no_faults)))
            else {
                return Ok(Look::Done(Some("not in the control".into())));
            };
            let ended =
                during.and_then(|name| Some((name, judge.evidence.processes.get(name)?.ended?.1)));
            Ok(match ended {
                _ if judgement.holds => Look::Done(Some(judgement.seen)),
                Some((name, exit)) => Look::Impossible(format!(
                    "{name} {} first; saw: {}",
                    show_exit(exit),
                    judgement.seen
                )),
                None if judgement.settled => Look::Impossible(format!(
                    "it cannot happen any more; saw: {}",
                    judgement.seen
                )),
                None => Look::Waiting(judgement.seen),
            })
        };
        if optional {
            return Ok(self
                .until(timeout, claims, look)?
                .unwrap_or_else(|unmet| Some(unmet.reason())));
        }
        self.until_or_fail(timeout, look)
    }

    pub(super) fn watch(&mut self, length: Duration) -> StepResult {
        let checks = &self.scenario.checks;
        let watched = self.until(length, &[], |judge, _| {
            let symptoms = checks
                .iter()
                .filter(|check| check.kind == CheckKind::Symptom);
            let symptoms: Vec<_> = symptoms
                .filter_map(|check| judge.all(&check.claims))
                .collect();
            let seen = symptoms.iter().filter(|symptom| symptom.holds).count();
            let status = match &symptoms[..] {
                [only] => only.seen.clone(),
                all => format!("{seen} of {} seen", all.len()),
            };
            let is_final = !symptoms.is_empty() && symptoms.iter().all(|symptom| symptom.settled);
            Ok(if is_final {
                Look::Done(Some(status))
            } else {
                Look::Waiting(status)
            })
        })?;
        self.evidence
            .cut_short
            .take_if(|(earlier, _)| *earlier <= length);
        self.evidence.expired_watch = matches!(watched, Err(Unmet::TimedOut(..))).then_some(length);
        Ok(watched.unwrap_or_else(
            |(Unmet::TimedOut(_, seen) | Unmet::Impossible(seen) | Unmet::Stalled(seen))| {
                Some(seen)
            },
        ))
    }

    /// An idle simulator during a sleep is not a stall, since the next step may wake it.
    pub(super) fn sleep(&mut self, length: Duration) -> StepResult {
        let deadline = self.testbed.now() + length;
        while self.testbed.now() < deadline {
            (self.progress)(Progress::Waiting(""));
            self.testbed.advance(deadline);
            self.observe()?;
        }
        Ok(None)
    }

    pub(super) fn link(
        &mut self,
        command: LinkCommand,
        side: Side,
        nic: Option<Nic>,
        timeout: Duration,
    ) -> StepResult {
        self.change(FaultChange::Link(command, side, nic))?;
        if command != LinkCommand::Down || self.scenario.peers == 0 {
            return Ok(None);
        }
        self.until_or_fail(timeout, |_, peers| {
            Ok(match peers.is_port_active(side, nic)? {
                true => Look::Waiting("the peer's port is still active".into()),
                false => Look::Done(Some("the peer's port is down".into())),
            })
        })
    }
}

impl Unmet {
    fn reason(self) -> String {
        match self {
            Self::TimedOut(length, seen) => {
                format!("timed out after {}; saw: {seen}", duration::show(length))
            }
            Self::Stalled(seen) => format!("the simulator stalled; saw: {seen}"),
            Self::Impossible(why) => why,
        }
    }
}
