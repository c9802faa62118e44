//! The probes after the last step: is a task stuck, and do the peers come back once every fault is
//! healed?
//!
//! The checks have been judged and the capture is closed by then, so no probe can change them.

use std::time::Duration;

use rockfall_fault::Side;
use rockfall_format::BuiltIns;
use rockfall_report::record::Recovery;

use super::StepRunner;
use crate::runner::blocked::{Hang, STUCK_AFTER};
use crate::runner::evidence::seconds;
use crate::runner::kernel_log::END_OF_PROBES;
use crate::runner::testbed::FaultChange;
use crate::runner::{Abort, Progress, recording};

/// A search for stuck tasks follows those that block within this time of its start. It takes this
/// long to learn whether a thread wakes only to time out.
const SEARCH_WINDOW: Duration = Duration::from_secs(2);
/// The last step may itself have healed a fault, so a task has this long to come free.
const SHORTEST_SEARCH: Duration = Duration::from_secs(3);
/// Longer than the kernel's own timeouts: 50 s in rxe, 60 s in NFS, and 98 s in the CM.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);

impl StepRunner<'_, '_> {
    pub(super) fn probe_recovery(&mut self, addresses: &BuiltIns) -> Recovery {
        let began = self.evidence.moment(self.testbed.now());
        let (mut recovery, mut stuck) = (Recovery::default(), Vec::new());
        let probed = self.probe(addresses, &mut recovery, &mut stuck);
        if !matches!(probed, Err(Abort::Interrupted)) {
            self.peers.catch_up(END_OF_PROBES);
        }
        let observed = self.observe();
        recovery.unfinished = (probed.and(observed).err())
            .map(|abort| format!("the probes after the last step did not finish: {abort}"));
        let evidence = &*self.evidence;
        let record = |it: &Hang| recording::hang_record(&[], &it.as_one_wait(), it, evidence);
        recovery.stuck = stuck.iter().map(record).collect();
        let new = (evidence.findings.iter()).filter(|it| it.moment.serial > began.serial);
        recovery.findings =
            (new.map(|it| recording::finding(it, self.scenario, evidence))).collect();
        recovery.seconds = seconds(self.testbed.now() - began.at);
        recovery
    }

    fn probe(
        &mut self,
        addresses: &BuiltIns,
        recovery: &mut Recovery,
        stuck: &mut Vec<Hang>,
    ) -> Result<(), Abort> {
        self.find_stuck(stuck)?;
        self.change(FaultChange::Clear)?;
        recovery.healed_at = self.evidence.seconds(self.testbed.now());
        self.testbed.advance(self.testbed.now());
        recovery.stall = self.testbed.stuck_work().unwrap_or_default();
        // A process may wait for a connection, which cannot come while QP 1 is in the error state.
        if self.given_up_and_running().is_some()
            && (self.scenario.ports().iter()).any(|port| self.has_qp1_in_error(port))
        {
            self.peers.given_up = None;
        }
        self.wait_until_free(stuck)?;
        self.wait_until_hosts_are_back()?;
        (self.progress)(Progress::Began("try a fresh connection"));
        recovery.ports = self.probe_ports(addresses)?;
        // Healing can block a task too. Wait only for those that are new.
        let known = stuck.len();
        self.find_stuck(stuck)?;
        self.wait_until_free(&mut stuck[known..])?;
        self.update_hangs(stuck);
        Ok(())
    }

    /// Loops, because an event that was in progress at the healing is undone only once it ends.
    fn wait_until_hosts_are_back(&mut self) -> Result<(), Abort> {
        while !self.testbed.unfinished_host_events().is_empty() {
            self.wait_for_events(RECOVERY_TIMEOUT, |_| true)?;
        }
        if self.peers.are_guests() {
            let is_idle = |runner: &Self| !Side::all().any(|side| runner.peers.is_busy(side));
            self.poll(RECOVERY_TIMEOUT, |runner| is_idle(runner).then_some(()))?
                .ok_or_else(|| Abort::step("a guest that reset itself has not booted"))?;
        }
        Ok(())
    }

    /// Observes until `look` gives a value, for at most `timeout`.
    pub(super) fn poll<T>(
        &mut self,
        timeout: Duration,
        mut look: impl FnMut(&Self) -> Option<T>,
    ) -> Result<Option<T>, Abort> {
        let deadline = self.testbed.now() + timeout;
        loop {
            self.observe()?;
            let found = look(self);
            if found.is_some() || self.evidence.now >= deadline {
                return Ok(found);
            }
            (self.progress)(Progress::Waiting(""));
            self.testbed.advance(deadline);
        }
    }

    /// Follows each blocked task until it moves or is stuck. With none blocked, takes one sample.
    fn find_stuck(&mut self, stuck: &mut Vec<Hang>) -> Result<(), Abort> {
        (self.progress)(Progress::Began("look for stuck tasks"));
        let start = self.peers.sample_now();
        let is_decided = |runner: &Self| {
            let Some(sampled) = runner.peers.sampled_until() else {
                return true;
            };
            let waits = runner.evidence.threads.blocked();
            let mut waits = waits.filter(|wait| wait.since <= start + SEARCH_WINDOW);
            sampled >= start
                && waits.all(|it| it.length() >= STUCK_AFTER && sampled >= start + SHORTEST_SEARCH)
        };
        self.poll(SEARCH_TIMEOUT, |runner| is_decided(runner).then_some(()))?
            .ok_or_else(|| Abort::step("the peer does not answer"))?;
        for hang in self.evidence.threads.hangs() {
            let is_stuck = hang.last.task.is_blocked && hang.as_one_wait().length() >= STUCK_AFTER;
            if is_stuck && !stuck.iter().any(|known| hang.continues(known)) {
                stuck.push(hang.clone());
            }
        }
        Ok(())
    }

    pub(super) fn recovery_timeout(&self) -> Duration {
        self.scenario.recovery_timeout.unwrap_or(RECOVERY_TIMEOUT)
    }

    fn wait_until_free(&mut self, stuck: &mut [Hang]) -> Result<(), Abort> {
        (self.progress)(Progress::Began(
            "heal every fault, and wait for stuck tasks to come free",
        ));
        self.poll(self.recovery_timeout(), |runner| {
            (runner.update_hangs(stuck) && runner.given_up_and_running().is_none()).then_some(())
        })?;
        if let Some(name) = self.given_up_and_running() {
            (self.peers.still_running, self.peers.given_up) = (Some(name), None);
        }
        Ok(())
    }

    /// Updates these hangs from the latest samples, and returns whether all of them have ended.
    fn update_hangs(&self, stuck: &mut [Hang]) -> bool {
        let mut all_over = true;
        for known in stuck {
            match self.evidence.threads.hangs().find(|it| it.continues(known)) {
                Some(latest) => {
                    known.clone_from(latest);
                    all_over = false;
                }
                None => known.left_at = known.left_at.or(Some(self.evidence.now)),
            }
        }
        all_over
    }
}
