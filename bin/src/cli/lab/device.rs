//! The device at the other end of `lab shell`'s links, which `rockfall ctl` can change.

use std::fmt;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rockfall_apps as apps;
use rockfall_device::{ConfigError, DeviceConfig, Fabric, IpNet, Node, Switch};
use rockfall_fault::{Abilities, Ability, FaultConfig, Faults, HostEventKind, Nic, Ports, Side};
use rockfall_format::LabAddress;
use rockfall_host::control::{ControlServer, Instance};
use rockfall_host::{
    Cable, CarrierSpec, Driver, DriverOptions, LinkOptions, LinkSpec, NodeEngine, Standby,
};
use rockfall_lab::{GuestOptions, Kernel, Link, Peer, event_abilities};
use tempfile::TempDir;

use super::{Failure, note};

const SERVICES: [&str; 2] = ["rping", "accept"];
/// How long the guest may take to perform or undo a host event.
const EVENT_TIMEOUT: Duration = Duration::from_secs(60);

/// Either [`node`] or [`fabric`].
pub(super) type BuildEngine<E> = fn(DeviceConfig, Abilities) -> Result<E, ConfigError>;

/// The engine for a guest with one link.
pub(super) fn node(config: DeviceConfig, abilities: Abilities) -> Result<Node, ConfigError> {
    Node::builder(config).abilities(abilities).build()
}

/// The engine for a guest with several links.
pub(super) fn fabric(config: DeviceConfig, abilities: Abilities) -> Result<Fabric, ConfigError> {
    let faults = Faults::new(FaultConfig {
        seed: config.seed,
        abilities,
        ..FaultConfig::default()
    });
    let node = Node::builder(config).build()?;
    Ok(Fabric::new(Switch::new(faults), node))
}

pub(super) struct ShellDevice<E: NodeEngine> {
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

impl<E: NodeEngine> ShellDevice<E> {
    pub(super) fn start(build: BuildEngine<E>, nics: usize, bond: bool) -> Result<Self, Failure> {
        let sockets = Sockets::new(nics)?;
        let cables = sockets.open()?;
        let addresses = addresses(if bond { 1 } else { nics });
        let mut config = DeviceConfig::new(addresses[0]);
        config.addresses = addresses.clone();
        cables[0].configure(&mut config);
        let engine = build(config, abilities(&cables, bond)).map_err(Failure::cannot_run)?;
        let standby = Standby::engine(engine, cables).map_err(Failure::cannot_run)?;
        let instance = Arc::new(Instance::new("lab shell", standby.handle()));
        for name in SERVICES {
            let service = apps::service(name, None, &[]).map_err(Failure::cannot_run)?;
            instance.start(name, service).map_err(Failure::cannot_run)?;
        }
        let driver = standby.start(DriverOptions::default());
        let driver = driver.map_err(Failure::cannot_run)?;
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
    pub(super) fn guest_options(&self, kernel: Kernel) -> GuestOptions {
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
                // Print it here: no `ctl` shows an event that a packet or a timer raised.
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

impl<E: NodeEngine> fmt::Display for ShellDevice<E> {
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
    let all = event_abilities(link_abilities, Side::A, bond);
    let restarts = [HostEventKind::Crash, HostEventKind::Reboot];
    restarts.into_iter().fold(all, |all, kind| {
        all.refuse(Ability::Raise(kind, Side::A), WHY_NO_RESTART)
    })
}

/// An IPv4 and an IPv6 address in each subnet.
fn addresses(subnets: usize) -> Vec<IpNet> {
    let nics = Nic::all().take(subnets);
    nics.flat_map(|nic| LabAddress::of_rockfall(nic).with_prefixes())
        .map(|(address, length)| IpNet::new_assert(address, length))
        .collect()
}
