//! The device at the other end of `lab shell`'s links, which `rockfall ctl` can change.

use std::fmt;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rockfall_apps as apps;
use rockfall_clock::Instant;
use rockfall_device::{AppId, DeviceConfig, Fabric, IpNet, Node, Switch};
use rockfall_fault::{Abilities, Ability, FaultConfig, Faults, HostEventKind, Nic, Ports, Side};
use rockfall_format::LabAddress;
use rockfall_host::control::{ControlServer, Instance};
use rockfall_host::{
    Cable, CarrierSpec, Driver, DriverOptions, Engine, LinkOptions, LinkSpec, Standby,
};
use rockfall_lab::{GuestOptions, Kernel, Link, Peer, event_abilities};
use tempfile::TempDir;

use super::{Failure, note};

const SERVICES: [&str; 2] = ["rping", "accept"];
/// How long the guest may take to perform or undo a host event.
const EVENT_TIMEOUT: Duration = Duration::from_secs(60);

/// A node on the guest's only link, or a fabric on its several links.
pub(super) trait ShellEngine: Engine + Sized {
    fn build(config: DeviceConfig, abilities: Abilities) -> Result<Self, Failure>;
    fn node(&mut self) -> &mut Node;
    fn track(instance: &Instance<Self>, name: String, app: AppId);
}

impl ShellEngine for Node {
    fn build(config: DeviceConfig, abilities: Abilities) -> Result<Self, Failure> {
        let node = Node::builder(config).abilities(abilities);
        node.build().map_err(Failure::cannot_run)
    }

    fn node(&mut self) -> &mut Node {
        self
    }

    fn track(instance: &Instance<Self>, name: String, app: AppId) {
        instance.track(name, app);
    }
}

impl ShellEngine for Fabric {
    fn build(config: DeviceConfig, abilities: Abilities) -> Result<Self, Failure> {
        let faults = Faults::new(FaultConfig {
            seed: config.seed,
            abilities,
            ..FaultConfig::default()
        });
        let node = Node::build(config, Abilities::default())?;
        Ok(Self::new(Switch::new(faults), node))
    }

    fn node(&mut self) -> &mut Node {
        &mut self.node
    }

    fn track(instance: &Instance<Self>, name: String, app: AppId) {
        instance.track(name, app);
    }
}

pub(super) struct ShellDevice<E: ShellEngine> {
    driver: Driver<E>,
    server: ControlServer,
    addresses: Vec<IpNet>,
    bond: bool,
    sockets: Sockets,
}

/// A link's socket and a QMP socket for each NIC.
struct Sockets {
    folder: TempDir,
    nics: Vec<Nic>,
}

impl Sockets {
    fn new(nics: usize) -> Result<Self, Failure> {
        let folder = rockfall_host::private_folder().map_err(|error| {
            Failure::cannot_run(format!(
                "cannot make a temporary folder: {error}; TMPDIR says where"
            ))
        })?;
        let nics = Nic::all().take(nics).collect();
        Ok(Self { folder, nics })
    }

    fn paths(&self, kind: &str) -> impl Iterator<Item = PathBuf> {
        (self.nics.iter()).map(move |nic| self.folder.path().join(format!("{kind}{nic}")))
    }

    fn open(&self) -> Result<Vec<Cable>, Failure> {
        let open = |(link, qmp)| {
            let options = LinkOptions {
                carrier: CarrierSpec::Qmp(qmp),
                ..LinkOptions::default()
            };
            Cable::open(&LinkSpec::Qemu(link), &options).map_err(Failure::cannot_run)
        };
        self.paths("link")
            .zip(self.paths("qmp"))
            .map(open)
            .collect()
    }
}

impl<E: ShellEngine> ShellDevice<E> {
    pub(super) fn start(nics: usize, bond: bool) -> Result<Self, Failure> {
        let sockets = Sockets::new(nics)?;
        let cables = sockets.open()?;
        let addresses = addresses(if bond { 1 } else { nics });
        let mut config = DeviceConfig::new(addresses[0]);
        config.addresses = addresses.clone();
        cables[0].configure(&mut config);
        let mut engine = E::build(config, abilities(&cables, bond))?;
        let apps = SERVICES.map(|name| start_service(engine.node(), name));
        let driver =
            Standby::engine(engine, cables).and_then(|it| it.start(DriverOptions::default()));
        let driver = driver.map_err(Failure::cannot_run)?;
        let instance = Arc::new(Instance::new("lab shell", driver.handle()));
        for (name, app) in SERVICES.into_iter().zip(apps) {
            E::track(&instance, name.into(), app?);
        }
        let server = ControlServer::bind(None).and_then(|server| server.serve(instance));
        Ok(Self {
            driver,
            server: server.map_err(Failure::cannot_run)?,
            addresses,
            bond,
            sockets,
        })
    }

    /// The options for a guest on the other end of the links, whose carriers the device's rules can
    /// take away.
    pub(super) fn guest(&self, kernel: Kernel) -> GuestOptions {
        let links = self.sockets.paths("link").map(Link::Stream).collect();
        let mut options = GuestOptions::for_host(kernel, Side::A, links);
        (options.qmp, options.bond) = (self.sockets.paths("qmp").collect(), self.bond);
        options
    }

    /// Performs the events of `raise` rules in the guest, on a thread that ends with the driver.
    pub(super) fn raise_events_in(&self, guest: Peer) {
        let driver = self.driver.handle();
        let next = |engine: &mut E, _| engine.faults_mut().poll_host_event();
        thread::spawn(move || {
            while let Ok(Some(request)) = driver.wait(Duration::MAX, next) {
                let result = guest.raise(&request.event, request.undo, EVENT_TIMEOUT);
                let result = result.map_err(|error| error.to_string());
                // Print the failure here: if a packet or a timer raised the event, no `ctl` shows
                // it.
                if let Err(why) = &result {
                    let verb = if request.undo { "undo" } else { "raise" };
                    let end = if io::stderr().is_terminal() { "\r" } else { "" };
                    for line in format!("cannot {verb} {}: {why}", request.event).lines() {
                        note(format_args!("{line}{end}"));
                    }
                }
                driver.call(|engine, now| {
                    engine
                        .faults_mut()
                        .finish_host_event(now, request.id, result)
                });
            }
        });
    }

    pub(super) fn stop(self) -> Result<(), Failure> {
        self.driver.stop().map_err(Failure::cannot_run)
    }
}

impl<E: ShellEngine> fmt::Display for ShellDevice<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |nets: &[IpNet]| format!("{} and {}", nets[0].addr(), nets[1].addr());
        let addresses = Vec::from_iter(self.addresses.chunks_exact(2).map(pair)).join(", ");
        let (services, socket) = (SERVICES.join(" and "), self.server.path().display());
        write!(
            f,
            "ready: serving {services} at {addresses} (control socket {socket})"
        )
    }
}

fn abilities(cables: &[Cable], bond: bool) -> Abilities {
    const WHY_NO_RESTART: &str =
        "`lab shell` ends with its guest; use a scenario and `rockfall run`";
    let link_abilities = Cable::fabric_abilities(cables, Ports::of_hosts([cables.len()]));
    event_abilities(link_abilities, Side::A, bond)
        .refuse(
            Ability::Raise(HostEventKind::Crash, Side::A),
            WHY_NO_RESTART,
        )
        .refuse(
            Ability::Raise(HostEventKind::Reboot, Side::A),
            WHY_NO_RESTART,
        )
}

/// An IPv4 and an IPv6 address in each subnet.
fn addresses(subnets: usize) -> Vec<IpNet> {
    let nics = Nic::all().take(subnets);
    nics.flat_map(|nic| LabAddress::of_rockfall(nic).with_prefixes())
        .map(|(address, length)| IpNet::new_assert(address, length))
        .collect()
}

fn start_service(node: &mut Node, name: &str) -> Result<AppId, Failure> {
    let service = apps::service(name, None, &[]).map_err(Failure::cannot_run)?;
    node.start(Instant::ZERO, service)
        .map_err(Failure::cannot_run)
}
