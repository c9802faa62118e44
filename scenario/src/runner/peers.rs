//! The peers of a run: starts processes and traces on them, and gathers their evidence.
//!
//! A peer that is locked up may not answer. That loses a sample, but does not end the run.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use rockfall_format::{Claim, PeerCommand, Scenario, TraceClaim};
use rockfall_inspect::kernel_log::FindingKind;
use rockfall_lab::{LabError, Peer, PeerPort, Signal};
use rockfall_report::record;

use super::Abort;
use super::blocked::{self, LongestHang, Sampler};
use super::evidence::{Evidence, Process};
use super::kernel_log::{END_OF_STEPS, KernelLog};
use super::process::FollowedProcess;
use super::trace::Trace;

/// Reading counters costs an emulated guest some of the time that is being measured.
const COUNTER_INTERVAL: Duration = Duration::from_millis(400);
const LAST_SAMPLE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Peers<'s> {
    scenario: &'s Scenario,
    hosts: Vec<Host>,
    /// The processes that have not ended, or whose children have not.
    running: BTreeMap<String, FollowedProcess>,
    traces: BTreeMap<String, Trace>,
    /// Each `peer.NAME` that a condition asks about, with its first value.
    baselines: BTreeMap<&'s str, u64>,
    counters_due: Duration,
    /// The process that a step could not start again, because it had not ended.
    pub(super) still_running: Option<String>,
}

/// One peer of a run.
pub(super) struct Host {
    pub(super) peer: Peer,
    /// The address that it talks to.
    pub(super) other_end: IpAddr,
    log: KernelLog,
    sampler: Sampler,
    /// Time zero of the evidence.
    epoch: Instant,
    /// When its latest sample was asked for.
    sampled: Duration,
}

impl Host {
    /// `now` is the time of the testbed.
    pub(super) fn new(
        scenario: &Scenario,
        (peer, other_end): (Peer, IpAddr),
        log: KernelLog,
        now: Duration,
    ) -> Result<Self, Abort> {
        let epoch = Instant::now() - now;
        Ok(Self {
            sampler: blocked::sampler(scenario, &peer, epoch)?,
            peer,
            other_end,
            log,
            epoch,
            sampled: Duration::ZERO,
        })
    }
}

impl<'s> Peers<'s> {
    /// `hosts` is empty in the simulator.
    pub(super) fn new(scenario: &'s Scenario, hosts: Vec<Host>) -> Result<Self, Abort> {
        let mut peers = Self {
            scenario,
            hosts,
            running: BTreeMap::new(),
            traces: BTreeMap::new(),
            baselines: BTreeMap::new(),
            counters_due: Duration::ZERO,
            still_running: None,
        };
        for claim in &scenario.claims {
            if let Claim::Counter(name, _) = claim
                && name.starts_with("peer.")
            {
                let value = peers.read_counter(name).map_err(|error| match error {
                    LabError::Failed(_) => {
                        Abort::Unfit(format!("the peer's port has no counter {name}: {error}"))
                    }
                    error => error.into(),
                })?;
                peers.baselines.insert(name, value);
            }
        }
        Ok(peers)
    }

    pub(super) fn hosts(&self) -> &[Host] {
        &self.hosts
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
        let watched = FollowedProcess::start(&self.hosts[command.peer].peer, command)?;
        let process = Process {
            peer: command.peer,
            session: watched.pid(),
            started: evidence.now,
            ..Process::default()
        };
        self.running.insert(name.clone(), watched);
        evidence.processes.insert(name.clone(), process);
        self.follow_sessions(command.peer, evidence);
        Ok(())
    }

    /// On a kernel, the threads in state D are sampled whoever they belong to.
    fn follow_sessions(&self, peer: usize, evidence: &Evidence) {
        let host = &self.hosts[peer];
        let is_wanted = |name: &str| {
            !host.peer.has_kernel() || self.scenario.blocked_claims().any(|(of, ..)| of == name)
        };
        let processes = evidence.processes.iter();
        let wanted =
            processes.filter(|(name, it)| it.peer == peer && !it.is_over && is_wanted(name));
        host.sampler
            .follow(wanted.map(|(_, it)| it.session).collect());
    }

    pub(super) fn signal(&self, name: &str, signal: Signal) -> Result<(), Abort> {
        self.running
            .get(name)
            .map_or(Ok(()), |process| process.signal(signal))
    }

    pub(super) fn is_port_active(&self, peer: usize) -> Result<bool, Abort> {
        Ok(self.hosts[peer].peer.port_is_active()?)
    }

    pub(super) fn observe(&mut self, evidence: &mut Evidence) -> Result<(), Abort> {
        if self.hosts.is_empty() {
            return Ok(());
        }
        // Check this before reading the logs, so that a dead peer's log is read to its end.
        let all_alive = self.hosts.iter().all(|host| host.peer.is_alive());
        for host in &mut self.hosts {
            host.log.observe(&self.scenario.events, evidence)?;
        }
        self.running
            .retain(|name, process| process.observe(name, &self.scenario.events, evidence));
        if !all_alive {
            return Err(Abort::PeerGone);
        }
        self.take_samples(Duration::ZERO, evidence);
        if evidence.now >= self.counters_due {
            self.counters_due = evidence.now + COUNTER_INTERVAL;
            self.sample_counters(evidence);
            if evidence.blocked_tasks.is_empty() && self.shows_hang(evidence) {
                self.note_blocked_tasks(evidence);
            }
        }
        Ok(())
    }

    /// Takes the samples that have come, and waits for one of each peer that is not older than
    /// `since`.
    fn take_samples(&mut self, since: Duration, evidence: &mut Evidence) {
        for (index, host) in self.hosts.iter_mut().enumerate() {
            let deadline = |host: &Host| match host.sampled < since {
                true => host.epoch + since + LAST_SAMPLE_TIMEOUT,
                false => host.epoch,
            };
            while let Some(sample) = host.sampler.next(deadline(host)) {
                let Ok(sample) = sample else {
                    evidence.missed_sample = true;
                    continue;
                };
                host.sampled = sample.asked;
                blocked::note(self.scenario, index, sample, evidence);
            }
        }
    }

    /// Asks for a sample of every peer now, and at the short interval from now on. Returns the time.
    pub(super) fn sample_now(&self) -> Duration {
        let now = self.hosts.iter().map(|host| host.epoch.elapsed()).min();
        self.hosts.iter().for_each(|host| host.sampler.sample_now());
        now.unwrap_or_default()
    }

    /// The time up to which the threads of every peer are known. `None` in the simulator.
    pub(super) fn sampled_until(&self) -> Option<Duration> {
        self.hosts.iter().map(|host| host.sampled).min()
    }

    fn shows_hang(&self, evidence: &Evidence) -> bool {
        let lasts = |longest: Option<&LongestHang>, at_least| {
            let found = longest.and_then(LongestHang::get);
            found.is_some_and(|(wait, hang)| hang.left.is_none() && wait.length() >= at_least)
        };
        let of_process = |(name, functions, at_least): (&str, &[String], _)| {
            let process = evidence.processes.get(name);
            lasts(process.and_then(|it| it.hangs.get(functions)), at_least)
        };
        self.scenario.blocked_claims().any(of_process)
            || (self.scenario.task_claims())
                .any(|claim| lasts(evidence.task_hangs.get(&claim.id), claim.at_least))
            || (evidence.findings.iter()).any(|it| it.finding.kind == FindingKind::HungTask)
    }

    pub(super) fn note_blocked_tasks(&self, evidence: &mut Evidence) {
        if evidence.blocked_tasks.is_empty() {
            let tasks = self
                .kernels()
                .filter_map(|host| host.peer.blocked_tasks().ok());
            evidence.blocked_tasks = tasks.flatten().collect();
        }
    }

    fn kernels(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.peer.has_kernel())
    }

    fn sample_counters(&self, evidence: &mut Evidence) {
        for (&name, baseline) in &self.baselines {
            if let Ok(value) = self.read_counter(name) {
                evidence
                    .counters
                    .insert(name.to_owned(), value.saturating_sub(*baseline));
            }
        }
    }

    fn read_counter(&self, name: &str) -> Result<u64, LabError> {
        let peer = &self.hosts[0].peer;
        let (PeerPort { device, number, .. }, name) =
            (peer.port(), name.trim_start_matches("peer."));
        let file = format!("/sys/class/infiniband/{device}/ports/{number}/hw_counters/{name}");
        let value = peer.read(&file)?.trim().parse();
        value.map_err(|_| LabError::Failed(format!("{file} holds no number")))
    }

    pub(super) fn start_trace(
        &mut self,
        name: &str,
        functions: &[String],
        timed: bool,
        evidence: &mut Evidence,
    ) -> Result<(), Abort> {
        if self.traces.contains_key(name) {
            return Ok(());
        }
        let callers = self.scenario.claims.iter().filter_map(|claim| match claim {
            Claim::Trace(of, TraceClaim::Calls { under, .. }) if of == name => under.clone(),
            _ => None,
        });
        let trace = record::RecordedTrace {
            name: name.to_owned(),
            at: evidence.seconds(evidence.now),
            under: callers.map(|caller| (caller, 0)).collect(),
            ..record::RecordedTrace::default()
        };
        self.traces.insert(
            name.to_owned(),
            Trace::start(&self.hosts[0].peer, trace, functions, timed)?,
        );
        Ok(())
    }

    pub(super) fn end_trace(
        &mut self,
        name: &str,
        evidence: &mut Evidence,
    ) -> Result<record::RecordedTrace, Abort> {
        let trace = self
            .traces
            .remove(name)
            .ok_or_else(|| Abort::step("the trace has ended already"))?;
        let trace = trace.end()?;
        evidence.traces.insert(name.to_owned(), trace.clone());
        Ok(trace)
    }

    /// Gathers what can only be read at the end.
    pub(super) fn finish(&mut self, evidence: &mut Evidence) -> Result<(), Abort> {
        self.sample_counters(evidence);
        self.take_samples(self.sample_now(), evidence);
        for (name, process) in &self.running {
            process.note_threads(name, evidence);
        }
        let names: Vec<String> = self.traces.keys().cloned().collect();
        let traced = names
            .iter()
            .try_for_each(|name| self.end_trace(name, evidence).map(drop));
        self.catch_up(END_OF_STEPS);
        traced
    }

    /// Waits for all that the kernels have logged so far, by having each log `line`.
    pub(super) fn catch_up(&self, line: &str) {
        self.kernels()
            .for_each(|host| host.log.catch_up(&host.peer, line));
    }
}
