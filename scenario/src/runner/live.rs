//! A run on real links: rockfall as the peer's other end, or in the path between two guests.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::{App, AppId, AppStatus, DeviceConfig, IpNet, Node, Proxy};
use rockfall_format::{AppSpec, Scenario};
use rockfall_host::{Cable, Capture, Driver, DriverOptions, Engine};
use rockfall_inspect::capture::Violation;

use super::Abort;
use super::evidence::{Evidence, UnaskedLoss};
use super::packet_log::{FrameDirection, PacketLog};
use super::testbed::{Change, Testbed, faults_for};
use crate::vocabulary::build_app;

/// How often the evidence is brought up to date. Packets have their own, exact times.
const TICK: Duration = Duration::from_millis(20);

pub(super) struct Live<E: TestbedEngine> {
    driver: Driver<E>,
    packet_log: PacketLog,
    apps: BTreeMap<String, AppId>,
    /// What clients connect to.
    peer: IpAddr,
}

/// An engine, and the device in it if it has one.
pub(super) trait TestbedEngine: Engine {
    fn start_app(&mut self, _now: Instant, _app: Box<dyn App>) -> Result<AppId, Abort> {
        Err(Abort::step(
            "in the path, rockfall has no device to run that on",
        ))
    }

    fn app_status(&self, _id: AppId) -> Option<AppStatus> {
        None
    }
}

impl TestbedEngine for Proxy {}

impl TestbedEngine for Node {
    fn start_app(&mut self, now: Instant, app: Box<dyn App>) -> Result<AppId, Abort> {
        self.start(now, app).map_err(Abort::step)
    }

    fn app_status(&self, id: AppId) -> Option<AppStatus> {
        Some(self.status(id))
    }
}

/// What a live testbed is made from, besides its cables.
pub(super) struct Fixtures<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) control: bool,
    pub(super) capture: Capture,
    pub(super) peer: IpAddr,
}

impl Live<Node> {
    pub(super) fn endpoint(
        fixtures: Fixtures,
        cable: Cable,
        addresses: Vec<IpNet>,
    ) -> Result<Self, Abort> {
        let faults = faults_for(fixtures.scenario, cable.abilities(), fixtures.control)?;
        let mut config = DeviceConfig::new(addresses[0]);
        config.addresses = addresses;
        config.seed = fixtures.scenario.seed;
        let node = cable.node(config).faults(faults).build();
        let node = node.map_err(Abort::step)?;
        Self::new(
            fixtures,
            |it| it.hop.direction,
            |options| Driver::start(node, cable, options),
        )
    }
}

impl Live<Proxy> {
    pub(super) fn in_path(fixtures: Fixtures, cables: [Cable; 2]) -> Result<Self, Abort> {
        let faults = faults_for(
            fixtures.scenario,
            Cable::proxy_abilities(&cables),
            fixtures.control,
        )?;
        Self::new(
            fixtures,
            |it| it.hop.direction,
            |options| Driver::proxy(faults, cables, options),
        )
    }
}

impl<E: TestbedEngine> Live<E> {
    pub(super) fn new(
        fixtures: Fixtures,
        direction: FrameDirection,
        start: impl FnOnce(DriverOptions) -> Result<Driver<E>, rockfall_host::HostError>,
    ) -> Result<Self, Abort> {
        let packet_log = PacketLog::new(&fixtures.scenario.events, direction);
        let options = DriverOptions {
            capture: Some(fixtures.capture),
            observer: Some(Box::new(packet_log.clone())),
        };
        Ok(Self {
            driver: start(options).map_err(Abort::step)?,
            packet_log,
            apps: BTreeMap::new(),
            peer: fixtures.peer,
        })
    }

    /// Gives the carriers back and closes the capture.
    pub(super) fn finish(self) -> Result<(), Abort> {
        self.driver.stop().map_err(Abort::step)
    }
}

impl<E: TestbedEngine> Testbed for Live<E> {
    fn now(&self) -> Duration {
        self.driver.now().since_start()
    }

    fn pass(&mut self, deadline: Duration) {
        std::thread::sleep(deadline.saturating_sub(self.now()).min(TICK));
    }

    fn observe(&mut self, evidence: &mut Evidence) -> Result<(), Abort> {
        evidence.epoch = self.driver.epoch();
        self.driver.call(|engine, now| {
            evidence.note_rules(engine.faults());
            evidence.note_links(now.since_start(), engine.faults());
            for (name, &id) in &self.apps {
                if let Some(status) = engine.app_status(id) {
                    evidence.note_app(name, status);
                }
            }
        });
        self.packet_log.move_into(evidence);
        self.driver.check().map_err(Abort::step)
    }

    fn read_counters(&mut self, evidence: &mut Evidence) {
        let counters = self.driver.call(|engine, _| engine.counters());
        evidence.lost = UnaskedLoss::of_counters(&counters);
        for link in self.driver.traffic() {
            evidence.lost.overload += link.traffic.lost.overload;
        }
        evidence.note_counters(counters);
    }

    fn stop_observing(&mut self) -> Vec<Violation> {
        self.driver.stop_observing();
        self.packet_log.take_violations()
    }

    fn start(&mut self, spec: &AppSpec) -> Result<(), Abort> {
        let app = build_app(spec, self.peer).map_err(Abort::step)?;
        let id = self.driver.call(|engine, now| engine.start_app(now, app))?;
        self.apps.insert(spec.name.clone(), id);
        Ok(())
    }

    fn change(&mut self, change: Change, evidence: &mut Evidence) -> Result<(), Abort> {
        self.driver
            .call(|engine, now| change.apply(engine.faults_mut(), now, evidence))?;
        self.driver.settle().map_err(Abort::step)
    }
}
