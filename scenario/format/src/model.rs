//! A scenario once it is bound: every parameter is put in, and every name is known to exist.

#![expect(
    missing_docs,
    reason = "the names are those of the keys in docs/scenarios.md"
)]

use std::collections::BTreeMap;
use std::time::Duration;

use rockfall_fault::{Ports, Rule};

use crate::document::Optional;
use crate::values::Values;
use crate::{
    AppSpec, Bounds, BuiltInsUsed, CheckKind, Claim, CountedEvent, Detector, KernelBug,
    KernelSeries, LeakClaim, ProcessClaim, ScenarioStep, StepAction, TaskClaim, Verdict,
};

/// A scenario, ready to run.
#[derive(Debug)]
pub struct Scenario {
    /// The name of the scenario's file, without the extension.
    pub name: String,
    /// What the scenario shows, in one line.
    pub title: String,
    /// What the scenario shows, why, and how it differs from the bug report.
    pub about: Option<String>,
    /// The verdict for which `rockfall run` exits 0.
    pub verdict: Verdict,
    /// Roughly how long a run takes.
    pub takes: Option<Duration>,
    /// How closely it reproduces the bug report that it was written from.
    pub fidelity: Option<&'static str>,
    /// What it may do to the peer: `hang` or `crash`.
    pub risk: Option<&'static str>,
    /// How long the probes wait for a stuck task to come free, if not their default.
    pub recovery_timeout: Option<Duration>,
    /// The kernel bug that it reproduces, if the versions that have the bug are known.
    pub bug: Option<KernelBug>,
    /// The seed of the rules' random choices.
    pub seed: u64,
    pub params: BTreeMap<String, String>,
    /// How many real kernels it needs. With none, it runs in the simulator.
    pub peers: usize,
    /// Whether its commands may run on this machine, in place of a peer.
    pub may_exec: bool,
    /// The text of a file that repeats this run with no flags.
    pub as_run: String,
    /// Each peer, real or simulated, from side a on. Never empty.
    pub hosts: Vec<PeerNeeds>,
    pub services: Vec<AppSpec>,
    pub faults: Vec<Rule>,
    /// The names of the rules that must fire for a run to be `healthy`.
    pub must_fire: Vec<String>,
    /// Whether a run can be `healthy` although no rule fired.
    pub faults_may_idle: bool,
    pub steps: Vec<ScenarioStep>,
    pub checks: Vec<ScenarioCheck>,
    /// The events that the conditions count, so that the runner can note each as it happens.
    pub events: Vec<CountedEvent>,
    /// Every claim of a wait or a check, so that the runner gathers only what is asked about.
    pub claims: Vec<Claim>,
    /// Whether any of the claims is about a counter.
    pub reads_counters: bool,
    pub uses: BuiltInsUsed,
}

impl Scenario {
    /// The rules that are in force from the start, and those that steps add.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let added = self.actions().filter_map(|action| match action {
            StepAction::Add(rule) => Some(&**rule),
            _ => None,
        });
        self.faults.iter().chain(added)
    }

    pub fn ports(&self) -> Ports {
        Ports::of_hosts(self.hosts.iter().map(PeerNeeds::nic_count))
    }

    /// Each claim that a process is blocked: the process, the kernel functions, and for how long.
    pub fn blocked_claims(&self) -> impl Iterator<Item = (&str, &[String], Duration)> {
        self.claims.iter().filter_map(|claim| match claim {
            Claim::Process(
                name,
                ProcessClaim::Blocked {
                    functions,
                    at_least,
                },
            ) => Some((name.as_str(), &functions[..], *at_least)),
            _ => None,
        })
    }

    /// Each claim about a task or workqueue, in the order of their ids.
    pub fn task_claims(&self) -> impl Iterator<Item = &TaskClaim> {
        self.claims.iter().filter_map(|claim| match claim {
            Claim::Task(claim) => Some(claim),
            _ => None,
        })
    }

    /// Each claim about a leak, in the order of their ids.
    pub fn leak_claims(&self) -> impl Iterator<Item = &LeakClaim> {
        self.claims.iter().filter_map(|claim| match claim {
            Claim::Leak(claim) => Some(claim),
            _ => None,
        })
    }

    /// Whether a step or a check with this `only` belongs to the control run alone.
    pub fn is_control_only(&self, only: &Optional) -> bool {
        let only = only
            .as_ref()
            .map(|it| Values(self.params.clone(), None).text(&it.value));
        matches!(only, Some(Ok(only)) if only.trim().eq_ignore_ascii_case("control"))
    }

    /// What every step does, those within a `repeat` included.
    pub fn actions(&self) -> impl Iterator<Item = &StepAction> {
        let steps = self.steps.iter().flat_map(|step| match &step.action {
            StepAction::Repeat(_, steps) => steps,
            _ => std::slice::from_ref(step),
        });
        steps.map(|step| &step.action)
    }
}

/// What a peer must have: the `[peer]` table, and then its own.
#[derive(Clone, Debug, Default)]
pub struct PeerNeeds {
    pub kernel: Option<Bounds<KernelSeries>>,
    pub modules: Vec<String>,
    pub programs: Vec<String>,
    pub sysctl: Vec<(String, String)>,
    pub cpus: Option<u32>,
    pub memory_mib: Option<u32>,
    pub append: Option<String>,
    pub detectors: Vec<Detector>,
    pub mtu: Option<u32>,
    pub nics: Option<u32>,
    pub bond: bool,
}

impl PeerNeeds {
    /// How many NICs the host has. A bond has two by default.
    pub fn nic_count(&self) -> usize {
        self.nics
            .map_or(1 + usize::from(self.bond), |it| it as usize)
    }
}

#[derive(Debug)]
pub struct ScenarioCheck {
    pub kind: CheckKind,
    pub line: usize,
    pub say: Option<String>,
    /// All must hold.
    pub claims: Vec<Claim>,
}

/// What the command line changes about a scenario.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `--set`, in order.
    pub params: Vec<(String, String)>,
    /// `--seed`.
    pub seed: Option<u64>,
    /// `--fault`: rules to follow the file's.
    pub faults: Vec<Rule>,
    /// `--no-faults`: whether this is the control run, in which rules match but do not fire.
    pub control: bool,
    /// Whether this is a hunt's first run, in which the scenario's own rules need not fire.
    pub baseline: bool,
}
