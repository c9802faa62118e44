//! Ends a trial's waits, and the trial itself, as soon as the answer is known.

use std::cell::{Cell, RefCell};

use rockfall_format::Claim;
use rockfall_report::record::Record;
use rockfall_scenario::runner::{Checkpoint, Decision};

use crate::failure::{crashed_process, first_kernel_report, has_given_up};
use crate::rounds::Rounds;
use crate::schedule::Harm;
use crate::template::TrialPlan;

/// Why a trial's scenario is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To learn, with no fault, whether the second round works.
    Rehearsal,
    /// To try a schedule.
    Trial,
    /// To see whether a finding's scenario shows its failure. It runs as a user would run it.
    Replay,
}

pub(crate) struct TrialSupervisor<'a> {
    plan: &'a TrialPlan,
    baseline: &'a Record,
    /// The harm of the scenario's own steps and rules.
    own_harm: Harm,
    purpose: Purpose,
    /// Whether a wait has already lasted as long as the faults can delay a program.
    has_outwaited_faults: Cell<bool>,
    /// The process whose wait ended the steps.
    pub(crate) given_up: RefCell<Option<String>>,
}

impl<'a> TrialSupervisor<'a> {
    pub(crate) fn new(
        plan: &'a TrialPlan,
        baseline: &'a Record,
        own_harm: Harm,
        purpose: Purpose,
    ) -> Self {
        Self {
            plan,
            baseline,
            own_harm,
            purpose,
            has_outwaited_faults: Cell::new(false),
            given_up: RefCell::new(None),
        }
    }

    pub(crate) fn decide(&self, checkpoint: Checkpoint) -> Decision {
        let record = checkpoint.record;
        let rounds = Rounds {
            record,
            baseline: self.baseline,
            plan: self.plan,
        };
        let is_before_second_round = self.plan.second_round == Some(record.steps.len());
        let awaits_leak = (checkpoint.awaited.iter()).any(|it| matches!(it, Claim::Leak(_)));
        match self.purpose {
            _ if first_kernel_report(&record.findings).is_some() => Decision::EndRun,
            Purpose::Replay => Decision::GoOn,
            Purpose::Trial if awaits_leak && rounds.is_torn_down() => Decision::GoOn,
            _ if awaits_leak => Decision::EndWait,
            Purpose::Rehearsal if rounds.deviation().is_some() => Decision::EndRun,
            Purpose::Rehearsal if is_before_second_round && !rounds.is_torn_down() => {
                Decision::EndRun
            }
            Purpose::Trial if is_before_second_round && !needs_second_round(rounds) => {
                Decision::SkipRest
            }
            _ if checkpoint.waited.is_zero() && rounds.deviation_in_second_round().is_some() => {
                Decision::SkipRest
            }
            _ => self.decide_wait(checkpoint).unwrap_or(Decision::GoOn),
        }
    }

    /// A step's timeout allows for every fault that was drawn. Only those that fired need the time,
    /// and only while they are in force or packets are still being repeated.
    fn decide_wait(&self, checkpoint: Checkpoint) -> Option<Decision> {
        let (record, participants) = (checkpoint.record, &self.plan.participants);
        let name = (checkpoint.awaited.iter()).find_map(|claim| participants.awaited_by(claim))?;
        let is_killed = participants.killed.contains(name);
        let harm = self
            .plan
            .schedule
            .fired_in(record)
            .harm()
            .and(self.own_harm);
        let delay = harm.delay * u32::from(!self.has_outwaited_faults.get());
        let is_late = checkpoint.waited >= self.plan.timeout + delay;
        let is_last_wait =
            (self.plan.last_waits.as_ref()).is_some_and(|it| it.contains(&record.steps.len()));
        let is_quiet = checkpoint.quiet >= self.plan.timeout;
        let ends_early = (is_late || is_quiet) && !is_killed && !is_last_wait;
        if checkpoint.waited < checkpoint.timeout && !ends_early {
            return None;
        }
        self.has_outwaited_faults
            .set(is_late || self.has_outwaited_faults.get());
        let is_running =
            (record.processes.iter()).any(|it| it.name == name && it.ended_at.is_none());
        let may_wait = !is_killed && (harm.is_silent() || has_given_up(record, harm));
        // The probes tell a deadlock from a slow recovery sooner than the later steps could.
        if record.kernel.is_some() && is_running && !may_wait {
            self.given_up.replace(Some(name.to_owned()));
            return Some(Decision::GiveUpOn(name.to_owned()));
        }
        Some(Decision::EndWait)
    }
}

/// If nothing failed, the first round has shown that the workload went on. If the teardown did not
/// finish, a second round would prove nothing.
fn needs_second_round(rounds: Rounds) -> bool {
    rounds.deviation().is_some()
        && rounds.is_torn_down()
        && crashed_process(rounds.record).is_none()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rockfall_format::ProcessClaim;

    use super::*;
    use crate::schedule::{FaultAction, ScheduledFault};

    #[test]
    fn only_the_last_wait_goes_on_once_the_links_are_quiet() {
        let mut plan = TrialPlan {
            timeout: Duration::from_secs(10),
            ..TrialPlan::default()
        };
        plan.participants.processes.insert("server".into());
        let (record, harm) = (Record::default(), Harm::delay(Duration::from_secs(100)));
        plan.schedule.faults.push(ScheduledFault {
            name: "hunt-1".into(),
            action: FaultAction::Rule("drop cm.req".into()),
            step: 0,
            harm,
        });
        for (quiet, timeout, last_waits, decision) in [
            (9, 110, None, Decision::GoOn),
            (10, 110, None, Decision::EndWait),
            (10, 110, Some(1..3), Decision::EndWait),
            (30, 60, Some(0..1), Decision::GoOn),
            (30, 30, Some(0..1), Decision::EndWait),
        ] {
            plan.last_waits = last_waits;
            let checkpoint = Checkpoint {
                record: &record,
                awaited: &[Claim::Process(
                    "server".into(),
                    ProcessClaim::Running(false),
                )],
                waited: Duration::from_secs(30),
                quiet: Duration::from_secs(quiet),
                timeout: Duration::from_secs(timeout),
            };
            let supervisor = TrialSupervisor::new(&plan, &record, harm, Purpose::Trial);
            assert_eq!(supervisor.decide(checkpoint), decision);
        }
    }
}
