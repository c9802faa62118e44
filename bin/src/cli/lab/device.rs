//! The device at the other end of `lab shell`'s link, which `rockfall ctl` can change.

use std::fmt;
use std::sync::Arc;

use rockfall_apps as apps;
use rockfall_clock::Instant;
use rockfall_device::{AppId, DeviceConfig, IpNet, Node};
use rockfall_host::control::{ControlServer, Instance};
use rockfall_host::{Cable, CarrierSpec, Driver, DriverOptions, LinkOptions, LinkSpec};
use rockfall_lab::{GuestOptions, Kernel, Link};
use tempfile::TempDir;

use super::Failure;

const ADDRESSES: [&str; 2] = ["192.0.2.1/24", "2001:db8::1/64"];
const SERVICES: [&str; 2] = ["rping", "accept"];
const LINK: &str = "link";
const QMP: &str = "qmp";

pub(super) struct ShellDevice {
    driver: Driver<Node>,
    server: ControlServer,
    sockets: TempDir,
}

impl ShellDevice {
    pub(super) fn start() -> Result<Self, Failure> {
        let sockets = rockfall_host::private_folder().map_err(|error| {
            Failure::cannot_run(format!(
                "cannot make a temporary folder: {error}; TMPDIR says where"
            ))
        })?;
        let options = LinkOptions {
            carrier: CarrierSpec::Qmp(sockets.path().join(QMP)),
            ..LinkOptions::default()
        };
        let link = LinkSpec::Qemu(sockets.path().join(LINK));
        let cable = Cable::open(&link, &options).map_err(Failure::cannot_run)?;
        let mut config = DeviceConfig::new(addresses()[0]);
        config.addresses = addresses().into();
        let mut node = cable.node(config).build().map_err(Failure::cannot_run)?;
        let apps = SERVICES.map(|name| start_service(&mut node, name));
        let driver = Driver::start(node, cable, DriverOptions::default());
        let driver = driver.map_err(Failure::cannot_run)?;
        let instance = Arc::new(Instance::new("lab shell", driver.handle()));
        for (name, app) in SERVICES.into_iter().zip(apps) {
            instance.track(name.into(), app?);
        }
        let server = ControlServer::bind(None).and_then(|server| server.serve(instance));
        Ok(Self {
            driver,
            server: server.map_err(Failure::cannot_run)?,
            sockets,
        })
    }

    /// A guest on the other end of the link, whose carrier the device can take away.
    pub(super) fn guest(&self, kernel: Kernel) -> GuestOptions {
        let mut options = GuestOptions::new(kernel, Link::Stream(self.sockets.path().join(LINK)));
        options.qmp.push(self.sockets.path().join(QMP));
        options
    }

    pub(super) fn stop(self) -> Result<(), Failure> {
        self.driver.stop().map_err(Failure::cannot_run)
    }
}

impl fmt::Display for ShellDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [v4, v6] = addresses().map(|net| net.addr());
        let (services, socket) = (SERVICES.join(" and "), self.server.path().display());
        write!(
            f,
            "ready: serving {services} at {v4} and {v6} (control socket {socket})"
        )
    }
}

fn addresses() -> [IpNet; 2] {
    ADDRESSES.map(|net| net.parse().expect("the addresses are valid"))
}

fn start_service(node: &mut Node, name: &str) -> Result<AppId, Failure> {
    let service = apps::service(name, None, &[]).map_err(Failure::cannot_run)?;
    node.start(Instant::ZERO, service)
        .map_err(Failure::cannot_run)
}
