//! A run in the simulator: rockfall, the rules, and a faultless device for each NIC of each peer.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::{AppId, Node, NodeBuilder};
use rockfall_fault::PortId;
use rockfall_format::{AppSpec, BuiltIns, LabAddress, Scenario};
use rockfall_host::Capture;
use rockfall_inspect::capture::Violation;
use rockfall_report::record::Record;
use rockfall_sim::{Sim, StepOutcome};

use super::evidence::{Evidence, UnaskedLoss};
use super::packet_log::PacketLog;
use super::peers::Peers;
use super::place::{networks, rockfall_addresses};
use super::steps::{Probes, StepRunner};
use super::testbed::{FaultChange, Testbed, faults_for};
use super::{Abort, Place};
use crate::vocabulary::build_app;

const OWN_NODE: usize = 0;

pub(super) struct Simulated {
    sim: Sim,
    observers: (Option<Capture>, PacketLog),
    is_observed: bool,
    /// The name of each app, by the index of its node and its id on that node.
    apps: BTreeMap<(usize, AppId), String>,
    /// The reverse of `apps`. A name belongs to the last app that was started with it.
    apps_by_name: BTreeMap<String, (usize, AppId)>,
    /// Whether the simulator has found nothing to do since the last change.
    idle: bool,
}

/// Runs a scenario with no folder, capture or probes, which is fast enough for a hunt. If the record
/// has no steps, its reason says why.
pub fn simulate(scenario: &Scenario, interrupted: &AtomicBool) -> Record {
    let mut record = Record {
        on: Place::Simulator.to_string(),
        ..Record::default()
    };
    let ran = Simulated::new(scenario, false, None).and_then(|mut testbed| {
        let runner = StepRunner {
            scenario,
            no_faults: false,
            testbed: &mut testbed,
            peers: &mut Peers::new(scenario, Vec::new())?,
            evidence: &mut Evidence::new(scenario.events.len()),
            record: &mut record,
            interrupted,
            supervisor: None,
            progress: &mut |_| {},
        };
        runner.run_and_judge(Probes::Skip);
        Ok(())
    });
    if let Err(abort) = ran {
        record.reason = abort.to_string();
    }
    record
}

impl Simulated {
    pub(super) fn new(
        scenario: &Scenario,
        no_faults: bool,
        capture: Option<Capture>,
    ) -> Result<Self, Abort> {
        let ports = scenario.ports();
        let rules = faults_for(scenario, Sim::abilities_on(ports), no_faults)?;
        // With one link, the rules are in rockfall's own device, as they are with one guest.
        let (mut sim, mut rules) = match ports.iter().count() {
            1 => (Sim::new(), Some(rules)),
            _ => (Sim::with_rules(rules), None),
        };
        let peers = ports.iter().map(|it| networks(LabAddress::of(it)).into());
        for (index, addresses) in [rockfall_addresses(scenario)]
            .into_iter()
            .chain(peers)
            .enumerate()
        {
            let mut config = Sim::config(index, scenario.seed);
            config.addresses = addresses;
            let node = rules
                .take()
                .into_iter()
                .fold(Node::builder(config), NodeBuilder::faults);
            sim.add(node.build().map_err(Abort::step)?);
        }
        let observers = (capture, PacketLog::new(&scenario.events, |it| it.hop));
        Ok(Self {
            sim,
            observers,
            is_observed: true,
            apps: BTreeMap::new(),
            apps_by_name: BTreeMap::new(),
            idle: false,
        })
    }

    /// Closes the capture.
    pub(super) fn finish(self) -> Result<(), Abort> {
        (self.observers.0.map_or(Ok(()), Capture::finish)).map_err(Abort::step)
    }
}

impl Testbed for Simulated {
    fn now(&self) -> Duration {
        self.sim.now().since_start()
    }

    /// Stops once at the moment when the simulator falls idle, so that a stall has its true time.
    fn advance(&mut self, deadline: Duration) {
        let deadline = Instant::ZERO + deadline;
        let observers = &mut self.is_observed.then_some(&mut self.observers);
        if self.idle {
            self.sim.run_until(deadline, observers);
        } else {
            self.idle = self.sim.step(deadline, observers) == StepOutcome::Idle;
        }
    }

    fn observe(&mut self, evidence: &mut Evidence) -> Result<(), Abort> {
        self.observers.1.move_into(evidence);
        let faults = self.sim.faults();
        evidence.note_rules(faults);
        evidence.note_links(self.now(), faults);
        let nodes = self.sim.nodes().len();
        for index in 0..nodes {
            let node = self.sim.node_mut(index);
            while let Some(id) = node.poll_changed_app() {
                if let Some(name) = self.apps.get(&(index, id)) {
                    evidence.note_app(name, node.status(id));
                }
            }
        }
        // At its maximum the clock stops, so no wait would ever end.
        match self.sim.now() < Instant::ZERO + Duration::MAX {
            true => Ok(()),
            false => Err(Abort::step(
                "the simulator's clock has run out, after 584 years",
            )),
        }
    }

    fn read_counters(&mut self, evidence: &mut Evidence) {
        let counters = self.sim.node(OWN_NODE).counters_behind(self.sim.faults());
        evidence.lost = UnaskedLoss::of_counters(&counters);
        evidence.note_counters(counters);
    }

    fn stop_observing(&mut self) -> Vec<Violation> {
        self.is_observed = false;
        self.observers.1.take_violations()
    }

    fn stuck_work(&self) -> Option<Vec<String>> {
        self.idle.then(|| self.sim.stuck_work()).flatten()
    }

    fn start(&mut self, spec: &AppSpec) -> Result<(), Abort> {
        let ports = self.sim.faults().ports();
        let index = (spec.at).map_or(OWN_NODE, |side| {
            1 + ports.position(PortId::new(side, spec.nic))
        });
        let app = build_app(spec, &BuiltIns::default()).map_err(Abort::step)?;
        let now = self.sim.now();
        let id = self
            .sim
            .node_mut(index)
            .start(now, app)
            .map_err(Abort::step)?;
        if let Some(earlier) = self.apps_by_name.insert(spec.name.clone(), (index, id)) {
            self.apps.remove(&earlier);
        }
        self.apps.insert((index, id), spec.name.clone());
        self.idle = false;
        Ok(())
    }

    fn change(&mut self, change: FaultChange, evidence: &mut Evidence) -> Result<(), Abort> {
        let now = self.sim.now();
        self.idle = false;
        change.apply(self.sim.faults_mut(), now, evidence)
    }
}
