//! The peers of a run: starts processes and traces on them, and gathers their evidence.
//!
//! A peer that is locked up may not answer. That loses a sample, but does not end the run.

use std::collections::BTreeMap;
use std::time::Duration;

use rockfall_fault::{HostEvent, HostEventId, HostEventKind, HostEventRequest, Nic, Side};
use rockfall_format::{PeerCommand, Scenario};
use rockfall_lab::{Exit, Guest, Signal};

use super::blocked::LongestHang;
use super::evidence::{Evidence, ProcessEvidence};
use super::host::Host;
use super::host_events::{EventResult, WorkQueue};
use super::kernel_log::END_OF_STEPS;
use super::leaks::LeakBaselines;
use super::peer_counters::PeerCounters;
use super::process::FollowedProcess;
use super::snapshot::Snapshot;
use super::trace::Traces;
use super::{Abort, Prompt};

/// Reading counters more often would slow an emulated guest, and distort its times.
const COUNTER_INTERVAL: Duration = Duration::from_millis(400);

pub(super) struct Peers<'s> {
    scenario: &'s Scenario,
    hosts: Vec<Host>,
    /// The processes that have not ended, or whose children have not.
    running: BTreeMap<String, FollowedProcess>,
    pub(super) traces: Traces,
    /// One for each host.
    work: Vec<WorkQueue>,
    counters: PeerCounters<'s>,
    counters_due: Duration,
    leaks: LeakBaselines,
    /// `None` until something has gone wrong.
    snapshot: Option<Snapshot>,
    /// The prompt of `--keep`, until it has been given.
    pub(super) prompt: Option<Prompt>,
    /// The process that a step could not start again, because it had not ended.
    pub(super) still_running: Option<String>,
    /// The process that the supervisor gave up on.
    pub(super) given_up: Option<String>,
}

impl<'s> Peers<'s> {
    /// `hosts` is empty in the simulator.
    pub(super) fn new(scenario: &'s Scenario, hosts: Vec<Host>) -> Result<Self, Abort> {
        Ok(Self {
            scenario,
            counters: PeerCounters::new(scenario, &hosts)?,
            work: hosts.iter().map(|_| WorkQueue::default()).collect(),
            hosts,
            running: BTreeMap::new(),
            traces: Traces::default(),
            counters_due: Duration::ZERO,
            leaks: LeakBaselines::default(),
            snapshot: None,
            prompt: None,
            still_running: None,
            given_up: None,
        })
    }

    pub(super) fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub(super) fn take_guests(&mut self) -> Vec<Guest> {
        (self.hosts.iter_mut().filter_map(|host| host.guest.take())).collect()
    }

    pub(super) fn start(
        &mut self,
        command: &PeerCommand,
        evidence: &mut Evidence,
    ) -> Result<(), Abort> {
        let name = &command.name;
        if (evidence.processes.get(name)).is_some_and(|process| process.ended.is_none()) {
            self.still_running = Some(name.clone());
            return Err(Abort::step(format!("an earlier {name} is still running")));
        }
        // The command may reset its guest, and with it the counters.
        self.counters.sample(&self.hosts, evidence);
        let peer = command.side.index();
        let followed = FollowedProcess::start(&self.hosts[peer].peer, command)?;
        let process = ProcessEvidence {
            peer,
            session: followed.pid(),
            started: evidence.now,
            ..ProcessEvidence::default()
        };
        self.running.insert(name.clone(), followed);
        evidence.processes.insert(name.clone(), process);
        self.follow_sessions(peer, evidence);
        Ok(())
    }

    /// Tells the sampler which processes to follow. On a kernel it sees every thread in state D
    /// anyway.
    fn follow_sessions(&self, peer: usize, evidence: &Evidence) {
        let host = &self.hosts[peer];
        let needs_samples = |name: &str| {
            !host.peer.has_kernel() || self.scenario.blocked_claims().any(|it| it.0 == name)
        };
        let processes = evidence.processes.iter();
        let followed =
            processes.filter(|(name, it)| it.peer == peer && !it.is_over && needs_samples(name));
        if let Some(sampler) = host.sampler() {
            sampler.follow(followed.map(|(_, it)| it.session).collect());
        }
    }

    pub(super) fn signal(&self, name: &str, signal: Signal) -> Result<(), Abort> {
        self.running
            .get(name)
            .map_or(Ok(()), |process| process.signal(signal))
    }

    /// Whether the RDMA port of this NIC, or with `None` any port of the host, is still active.
    pub(super) fn is_port_active(&self, side: Side, nic: Option<Nic>) -> Result<bool, Abort> {
        let host = &self.hosts[side.index()];
        if !host.is_on()
            || !host.peer.has_kernel()
            || (nic.is_some() && self.scenario.hosts[side.index()].bond)
        {
            return Ok(false);
        }
        for (port, own) in host.peer.ports().iter().zip(Nic::all()) {
            match host.peer.port_is_active(port) {
                Ok(true) if nic.is_none_or(|nic| nic == own) => return Ok(true),
                // A rule may have removed the device.
                Ok(_) | Err(rockfall_lab::LabError::Failed(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(false)
    }

    /// Whether the hosts are guests, whose events the runner performs.
    pub(super) fn are_guests(&self) -> bool {
        self.hosts.iter().any(|host| host.options.is_some())
    }

    /// Whether a host has an event or a boot in progress.
    pub(super) fn is_busy(&self, side: Side) -> bool {
        (self.work.get(side.index())).is_some_and(|work| !work.is_empty())
    }

    /// Begins the new host events, and returns the results of those that have ended.
    pub(super) fn drive_events(
        &mut self,
        requests: Vec<HostEventRequest>,
        evidence: &mut Evidence,
    ) -> Result<Vec<(HostEventId, EventResult)>, Abort> {
        for request in requests {
            if !request.undo {
                evidence.begin_host_event(request.event);
            }
            self.work[request.event.side.unwrap_or_default().index()].push(request.into());
        }
        let mut results = Vec::new();
        for index in 0..self.hosts.len() {
            while let Some((work, result)) =
                self.work[index].poll(self.scenario, &mut self.hosts[index])
            {
                let host = &self.hosts[index];
                match (work.is_power() && host.is_on(), work.undo) {
                    (true, false) => {
                        self.traces.end_on(host.side, evidence)?;
                        self.counters.sample(&self.hosts, evidence);
                        self.power_off(index, evidence)?;
                    }
                    (true, true) => self.traces.resume_on(host.side, &host.peer)?,
                    (false, _) => {}
                }
                match work.id {
                    Some(id) => results.push((id, result)),
                    None => evidence.end_host_event(work.event, true, result.err())?,
                }
            }
        }
        Ok(results)
    }

    /// Stops a guest, and counts its processes as killed.
    fn power_off(&mut self, index: usize, evidence: &mut Evidence) -> Result<(), Abort> {
        let host = &mut self.hosts[index];
        host.log.observe(self.scenario, evidence)?;
        host.power_off(self.scenario, evidence);
        self.counters.restart(host.side);
        let processes = evidence.processes.iter_mut();
        for (name, process) in processes.filter(|(_, it)| it.peer == index && !it.is_over) {
            self.running.remove(name);
            (process.ended).get_or_insert((evidence.now, Exit::Signal(Signal::SIGKILL as i32)));
            (process.is_over, process.died_with_host) = (true, true);
        }
        Ok(())
    }

    /// A guest that has stopped on purpose does not end the run. One that reset itself boots again.
    fn note_stop(&mut self, index: usize, evidence: &mut Evidence) -> Result<(), Abort> {
        let host = &self.hosts[index];
        let kind = host.self_stop_kind(self.scenario).ok_or(Abort::PeerGone)?;
        let event = HostEvent {
            kind,
            mtu: None,
            side: Some(host.side),
            nic: None,
        };
        self.traces.check_none_on(host.side)?;
        self.power_off(index, evidence)?;
        self.work[index].note_self_stop(event, kind == HostEventKind::Reboot);
        (evidence.had_outage, evidence.self_stops) = (true, evidence.self_stops + 1);
        evidence.end_host_event(event, false, None)
    }

    pub(super) fn observe(&mut self, evidence: &mut Evidence) -> Result<(), Abort> {
        if self.hosts.is_empty() {
            return Ok(());
        }
        // Check this before reading the logs, so that a dead peer's log is read to its end.
        let has_stopped =
            |&index: &usize| self.hosts[index].is_on() && !self.hosts[index].peer.is_alive();
        let stopped = Vec::from_iter((0..self.hosts.len()).filter(has_stopped));
        for host in self.hosts.iter_mut().filter(|host| host.is_on()) {
            host.log.observe(self.scenario, evidence)?;
        }
        self.running
            .retain(|name, process| process.observe(name, &self.scenario.events, evidence));
        for index in stopped {
            self.note_stop(index, evidence)?;
        }
        self.take_samples(Duration::ZERO, evidence);
        if evidence.now >= self.counters_due {
            self.counters_due = evidence.now + COUNTER_INTERVAL;
            self.counters.sample(&self.hosts, evidence);
        }
        if self.snapshot.is_none() && (!evidence.findings.is_empty() || self.has_hang(evidence)) {
            self.begin_snapshot(evidence);
        }
        Ok(())
    }

    fn take_samples(&mut self, since: Duration, evidence: &mut Evidence) {
        for host in &mut self.hosts {
            host.take_samples(self.scenario, since, evidence);
        }
    }

    /// Asks every peer for a sample now, and for a while at the short interval. Returns when it asked.
    pub(super) fn sample_now(&self) -> Duration {
        let now = self.hosts.iter().map(|host| host.epoch.elapsed()).min();
        (self.hosts.iter().filter_map(Host::sampler)).for_each(|sampler| sampler.sample_now());
        now.unwrap_or_default()
    }

    /// The time up to which the threads of every peer are known. `None` if no peer is on.
    pub(super) fn sampled_until(&self) -> Option<Duration> {
        let on = self.hosts.iter().filter(|host| host.is_on());
        on.map(|host| host.sampled_at).min()
    }

    fn has_hang(&self, evidence: &Evidence) -> bool {
        let is_ongoing = |longest: Option<&LongestHang>, at_least| {
            let found = longest.and_then(LongestHang::get);
            found.is_some_and(|(wait, hang)| hang.left_at.is_none() && wait.length() >= at_least)
        };
        let of_process = |(name, functions, at_least): (&str, &[String], _)| {
            let process = evidence.processes.get(name);
            is_ongoing(process.and_then(|it| it.hangs.get(functions)), at_least)
        };
        self.scenario.blocked_claims().any(of_process)
            || (self.scenario.task_claims())
                .any(|claim| is_ongoing(evidence.task_hangs.get(&claim.id), claim.at_least))
    }

    pub(super) fn note_blocked_tasks(&self, evidence: &mut Evidence) {
        if evidence.blocked_tasks.is_empty() {
            let tasks = self
                .kernels()
                .filter_map(|host| host.peer.blocked_tasks().ok());
            evidence.blocked_tasks = tasks.flatten().collect();
        }
    }

    /// Asks the peers for their state, unless they have been asked before.
    pub(super) fn begin_snapshot(&mut self, evidence: &Evidence) {
        if self.snapshot.is_none() {
            let at = evidence.seconds(evidence.now);
            self.snapshot = Some(Snapshot::begin(self.kernels(), at));
        }
    }

    /// Waits for the snapshot, if one has been begun.
    pub(super) fn finish_snapshot(&mut self) -> Option<&Snapshot> {
        self.snapshot.as_mut().map(Snapshot::finish)
    }

    /// Takes the baseline of the leaks that are measured since this mark, or since the first step.
    pub(super) fn take_baselines(&mut self, mark: Option<&String>) -> Result<(), Abort> {
        self.leaks.take(self.scenario, &self.hosts, mark)
    }

    /// The growth since its baseline, for each claim about a leak.
    pub(super) fn growth(&self) -> Result<BTreeMap<usize, u64>, Abort> {
        self.leaks.growth(self.scenario, &self.hosts)
    }

    fn kernels(&self) -> impl Iterator<Item = &Host> {
        self.hosts
            .iter()
            .filter(|host| host.is_on() && host.peer.has_kernel())
    }

    /// Gathers what can only be read at the end.
    pub(super) fn finish(&mut self, evidence: &mut Evidence) -> Result<(), Abort> {
        self.counters.sample(&self.hosts, evidence);
        self.take_samples(self.sample_now(), evidence);
        for (name, process) in &self.running {
            process.note_threads(name, evidence);
        }
        evidence.missed_sample |= self.hosts.iter().any(|host| host.sample_failed);
        let traced = Side::all().try_for_each(|side| self.traces.end_on(side, evidence));
        self.catch_up(END_OF_STEPS);
        traced
    }

    /// Has each kernel log `line`, and waits a limited time for its log to arrive up to that line.
    pub(super) fn catch_up(&self, line: &str) {
        self.kernels()
            .for_each(|host| host.log.catch_up(&host.peer, line));
    }
}
