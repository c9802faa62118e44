//! What is gathered once the steps are over, or have shown the symptoms: leaks, the state of the
//! peers, and the prompt of `--keep`.

use std::collections::BTreeMap;
use std::time::Duration;

use rockfall_format::Claim;
use rockfall_report::record::CheckKind;

use super::StepRunner;
use super::supervised::WaitSoFar;
use crate::runner::judge::Judge;
use crate::runner::{Abort, Decision, Progress, recording};

/// A kernel frees much by RCU and in work items. Growth is a leak once it has not fallen for this
/// long.
const SETTLING_TIME: Duration = Duration::from_secs(4);
const LONGEST_SETTLING: Duration = Duration::from_secs(60);
const MEASURING_INTERVAL: Duration = Duration::from_secs(1);
const LATE_MEASURING_INTERVAL: Duration = Duration::from_secs(15);

impl StepRunner<'_, '_> {
    /// Measures until nothing has grown, or until the growth stays.
    pub(super) fn measure_leaks(&mut self) -> Result<(), Abort> {
        if self.scenario.leak_claims().next().is_none() {
            return Ok(());
        }
        (self.progress)(Progress::Began("look for leaks"));
        let began = self.testbed.now();
        let (mut least, mut last_fall) = (self.peers.growth()?, began);
        while least.values().any(|&growth| growth > 0) {
            let waited = self.testbed.now() - began;
            if waited < LONGEST_SETTLING && self.testbed.now() < last_fall + SETTLING_TIME {
                self.sleep(MEASURING_INTERVAL)?;
            } else if self.awaits_late_release(&least, waited)? {
                self.sleep(LATE_MEASURING_INTERVAL)?;
            } else {
                break;
            }
            for (least, now) in least.values_mut().zip(self.peers.growth()?.into_values()) {
                if now < *least {
                    (*least, last_fall) = (now, self.testbed.now());
                }
            }
        }
        self.evidence.leaks = least;
        Ok(())
    }

    /// Whether an `[[expect]]` is broken by growth that a timeout may yet undo. For example, NFS
    /// keeps a QP for as long as the CM repeats its DREQ.
    fn awaits_late_release(
        &mut self,
        growth: &BTreeMap<usize, u64>,
        waited: Duration,
    ) -> Result<bool, Abort> {
        let timeout = self.recovery_timeout();
        let is_broken = |claim: &Claim| match claim {
            Claim::Leak(leak) => growth
                .get(&leak.id)
                .is_some_and(|&it| !leak.count.contains(it)),
            _ => false,
        };
        let mut checks = self.scenario.checks.iter();
        match checks.find(|it| it.kind == CheckKind::Expect && it.claims.iter().any(is_broken)) {
            Some(check) if waited < timeout => {
                let quiet = Duration::ZERO;
                let decision = self.consult(&check.claims, WaitSoFar { waited, quiet }, timeout)?;
                Ok(decision == Decision::GoOn)
            }
            _ => Ok(false),
        }
    }

    /// Adds the state of the peers to the record: that of the first hang or finding, or else, if
    /// the verdict so far is bad, that of now.
    pub(super) fn record_snapshot(&mut self) {
        if self.record.has_kernel_trouble() {
            self.peers.begin_snapshot(self.evidence);
        }
        if let Some(snapshot) = self.peers.finish_snapshot() {
            self.record.states = snapshot.states.clone();
            if !snapshot.blocked_tasks.is_empty() {
                self.record.blocked_tasks =
                    snapshot.blocked_tasks.iter().map(recording::task).collect();
            }
        }
    }

    /// With `--keep`, gives the prompt before a later step can heal the fault.
    pub(super) fn prompt_if_reproduced(&mut self) {
        if self.peers.prompt.is_none() {
            return;
        }
        let judge = Judge::new(self.scenario, self.evidence);
        let symptoms = (self.scenario.checks.iter()).filter(|it| it.kind == CheckKind::Symptom);
        let judgement = judge.all(symptoms.flat_map(|check| &check.claims));
        if judgement.is_some_and(|it| it.holds && it.settled) {
            self.prompt();
        }
    }

    /// With `--keep`, gives a prompt in each guest that is still running. Only the first call does.
    pub(super) fn prompt(&mut self) {
        if let Some(prompt) = self.peers.prompt.take() {
            (self.progress)(Progress::Paused);
            let hosts = self.peers.hosts().iter();
            prompt(&Vec::from_iter(hosts.map(|it| (it.side, it.peer.clone()))));
        }
    }
}
