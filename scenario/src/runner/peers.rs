//! The real kernels of a run: doing things there, and gathering the evidence that they give.
//!
//! A peer that is locked up may not answer. That loses a sample, and ends nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use rockfall_inspect::kernel_log::FindingKind;
use rockfall_inspect::record;
use rockfall_lab::{Error, Peer, Port, Signal};

use super::Halt;
use super::evidence::{Evidence, Process};
use super::kernel_log::KernelLog;
use super::process::Watched;
use super::trace::Trace;
use crate::file::Scenario;
use crate::file::condition::{Claim, TraceClaim};
use crate::file::step::Command;

/// Reading stacks and counters costs an emulated guest some of the time that is being measured.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(400);

/// Said of a process that a step would start again.
pub(crate) const STILL_RUNNING: &str = "is still running";

pub(super) struct Peers<'s> {
    scenario: &'s Scenario,
    machines: Vec<(Peer, KernelLog)>,
    running: BTreeMap<String, Watched>,
    traces: BTreeMap<String, Trace>,
    /// Each `peer.NAME` that a condition asks about, with its first value.
    baselines: BTreeMap<&'s str, u64>,
    next_sample: Duration,
}

impl<'s> Peers<'s> {
    /// With no machines, these are the simulator's.
    pub(super) fn new(
        scenario: &'s Scenario,
        machines: Vec<(Peer, KernelLog)>,
    ) -> Result<Self, Halt> {
        let mut peers = Self {
            scenario,
            machines,
            running: BTreeMap::new(),
            traces: BTreeMap::new(),
            baselines: BTreeMap::new(),
            next_sample: Duration::ZERO,
        };
        for claim in &scenario.claims {
            if let Claim::Counter(name, _) = claim
                && name.starts_with("peer.")
            {
                let value = peers.read_counter(name).map_err(|error| match error {
                    Error::Failed(_) => {
                        Halt::Unfit(format!("the peer's port has no counter {name}: {error}"))
                    }
                    error => error.into(),
                })?;
                peers.baselines.insert(name, value);
            }
        }
        Ok(peers)
    }

    pub(super) fn start(&mut self, command: &Command, evidence: &mut Evidence) -> Result<(), Halt> {
        if self.running.contains_key(&command.name) {
            return Err(Halt::step(format!(
                "an earlier {} {STILL_RUNNING}",
                command.name
            )));
        }
        let watched = Watched::start(&self.machines[command.peer].0, command)?;
        self.running.insert(command.name.clone(), watched);
        evidence.processes.insert(
            command.name.clone(),
            Process {
                peer: command.peer,
                started: evidence.now,
                ..Process::default()
            },
        );
        Ok(())
    }

    pub(super) fn signal(&self, name: &str, signal: Signal) -> Result<(), Halt> {
        self.running
            .get(name)
            .map_or(Ok(()), |process| process.signal(signal))
    }

    pub(super) fn is_port_active(&self, peer: usize) -> Result<bool, Halt> {
        Ok(self.machines[peer].0.port_is_active()?)
    }

    pub(super) fn observe(&mut self, evidence: &mut Evidence) -> Result<(), Halt> {
        // Asked first, because a dead peer's console is complete.
        let all_alive = self.machines.iter().all(|(peer, _)| peer.is_alive());
        for (_, log) in &mut self.machines {
            log.observe(&self.scenario.happenings, evidence)?;
        }
        self.running
            .retain(|name, process| process.observe(name, &self.scenario.happenings, evidence));
        if !all_alive {
            return Err(Halt::PeerGone);
        }
        if !self.machines.is_empty() && evidence.now >= self.next_sample {
            self.next_sample = evidence.now + SAMPLE_INTERVAL;
            self.sample(evidence);
        }
        Ok(())
    }

    fn sample(&self, evidence: &mut Evidence) {
        for (name, process) in &self.running {
            let wanted = self.scenario.blocked_claims().filter(|(of, ..)| of == name);
            process.sample(
                name,
                wanted.map(|(_, functions, _)| functions).collect(),
                evidence,
            );
        }
        self.sample_counters(evidence);
        if evidence.blocked_tasks.is_empty() && self.shows_hang(evidence) {
            self.note_blocked_tasks(evidence);
        }
    }

    fn shows_hang(&self, evidence: &Evidence) -> bool {
        let longest = |name: &str, functions: &[String]| {
            evidence
                .processes
                .get(name)?
                .hangs
                .get(functions)?
                .longest()
        };
        let is_blocked = |(name, functions, at_least)| {
            longest(name, functions)
                .is_some_and(|hang| hang.left.is_none() && hang.length() >= at_least)
        };
        self.scenario.blocked_claims().any(is_blocked)
            || evidence
                .findings
                .iter()
                .any(|it| it.finding.kind == FindingKind::HungTask)
    }

    pub(super) fn note_blocked_tasks(&self, evidence: &mut Evidence) {
        if evidence.blocked_tasks.is_empty() {
            let tasks = self
                .machines
                .iter()
                .filter_map(|(peer, _)| peer.blocked_tasks().ok());
            evidence.blocked_tasks = tasks.flatten().collect();
        }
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

    fn read_counter(&self, name: &str) -> Result<u64, Error> {
        let peer = &self.machines[0].0;
        let (Port { device, number, .. }, name) = (peer.port(), name.trim_start_matches("peer."));
        let file = format!("/sys/class/infiniband/{device}/ports/{number}/hw_counters/{name}");
        let value = peer.read(&file)?.trim().parse();
        value.map_err(|_| Error::Failed(format!("{file} holds no number")))
    }

    pub(super) fn start_trace(
        &mut self,
        name: &str,
        function: &str,
        timed: bool,
        evidence: &mut Evidence,
    ) -> Result<(), Halt> {
        if self.traces.contains_key(name) {
            return Ok(());
        }
        let callers = self.scenario.claims.iter().filter_map(|claim| match claim {
            Claim::Trace(of, TraceClaim::Calls { under, .. }) if of == name => under.clone(),
            _ => None,
        });
        let trace = record::Trace {
            name: name.to_owned(),
            function: function.to_owned(),
            at: evidence.seconds(evidence.now),
            under: callers.map(|caller| (caller, 0)).collect(),
            ..record::Trace::default()
        };
        self.traces.insert(
            name.to_owned(),
            Trace::start(&self.machines[0].0, trace, timed)?,
        );
        Ok(())
    }

    pub(super) fn end_trace(
        &mut self,
        name: &str,
        evidence: &mut Evidence,
    ) -> Result<record::Trace, Halt> {
        let trace = self
            .traces
            .remove(name)
            .ok_or_else(|| Halt::step("the trace has ended already"))?;
        let trace = trace.end()?;
        evidence.traces.insert(name.to_owned(), trace.clone());
        Ok(trace)
    }

    /// Gathers what can only be read at the end.
    pub(super) fn finish(&mut self, evidence: &mut Evidence) -> Result<(), Halt> {
        self.sample_counters(evidence);
        for (name, process) in &self.running {
            process.note_threads(name, evidence);
        }
        let names: Vec<String> = self.traces.keys().cloned().collect();
        let traced = names
            .iter()
            .try_for_each(|name| self.end_trace(name, evidence).map(drop));
        self.machines
            .iter()
            .filter(|(peer, _)| peer.has_kernel())
            .for_each(|(peer, log)| log.catch_up(peer));
        traced
    }
}
