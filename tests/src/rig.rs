//! A real kernel joined to a device that runs in the test's own process.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use rockfall_clock::Instant;
use rockfall_device::verbs::Transport;
use rockfall_device::{Device, DeviceConfig, IpNet, Node};
use rockfall_fault::RuleName;
use rockfall_host::{Cable, Capture, CarrierSpec, Driver, DriverOptions, LinkOptions, LinkSpec};
use tempfile::TempDir;

use crate::guest::{self, Link, TIMEOUT, TestGuest};

/// The device's IPv4 address.
pub const OUR_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
/// The guest's IPv4 address.
pub const PEER_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
/// The device's IPv6 address.
pub const OUR_IP6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
/// The guest's IPv6 address.
pub const PEER_IP6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2));

/// A device on a `qemu:` link to a guest. The link supports every link fault.
pub struct Rig {
    /// The device's driver. It is dropped before the guest, so that it can restore the carrier.
    pub driver: Driver,
    /// The guest.
    pub guest: TestGuest,
    folder: TempDir,
}

impl Rig {
    /// Boots a kernel with the default settings on both ends.
    pub fn boot(kernel: &str) -> Self {
        Self::boot_with(kernel, |_| ())
    }

    /// Boots a kernel after changing the device's settings. The guest takes the device's MTU.
    pub fn boot_with(kernel: &str, change: impl FnOnce(&mut DeviceConfig)) -> Self {
        let folder = TempDir::new().unwrap();
        let (link, qmp) = (folder.path().join("link"), folder.path().join("qmp"));
        let mut config = DeviceConfig::new(IpNet::new_assert(OUR_IP, 24));
        config.addresses.push(IpNet::new_assert(OUR_IP6, 64));
        let mut options = guest::options(kernel, Link::Stream(link.clone()));
        options.qmp.push(qmp.clone());
        change(&mut config);
        options.mtu = config.mtu as u32;

        let link_options = LinkOptions {
            mtu: Some(options.mtu),
            addresses: vec![OUR_IP],
            carrier: CarrierSpec::Qmp(qmp),
        };
        let cable = Cable::open(&LinkSpec::Qemu(link), &link_options).unwrap();
        let mut node = cable.node(config).build().unwrap();
        node.keep_unclaimed();
        let capture = Capture::create(&capture_in(folder.path())).unwrap();
        let driver_options = DriverOptions {
            capture: Some(capture),
            observer: None,
        };
        Self {
            driver: Driver::start(node, cable, driver_options).unwrap(),
            guest: guest::boot(&options),
            folder,
        }
    }

    /// Runs `work` with the device locked.
    pub fn device<T>(&self, work: impl FnOnce(&mut Device, Instant) -> T) -> T {
        self.driver.call(|node, now| work(node.device_mut(), now))
    }

    /// Runs `work` on the device's verbs.
    pub fn verbs<T>(&self, work: impl FnOnce(&mut Transport) -> T) -> T {
        self.device(|device, _| work(device.verbs()))
    }

    /// Calls `poll` after each activity of the driver, until it returns a value or time runs out.
    #[track_caller]
    pub fn wait<T>(&self, what: &str, poll: impl FnMut(&mut Node, Instant) -> Option<T>) -> T {
        let Some(found) = self.driver.wait(TIMEOUT, poll).unwrap() else {
            let outstanding = self.driver.call(|node, _| node.outstanding());
            panic!("timed out waiting for {what}; outstanding: {outstanding:#?}");
        };
        found
    }

    /// Adds a fault rule, and waits until it has taken effect.
    #[track_caller]
    pub fn add_rule(&self, rule: &str) -> RuleName {
        let rule = rule.parse().unwrap();
        let added = self
            .driver
            .call(|node, now| node.faults_mut().add(now, rule));
        self.driver.settle().unwrap();
        added.unwrap()
    }

    /// How often a rule has fired.
    #[track_caller]
    pub fn hits(&self, name: &str) -> u64 {
        let hits = self
            .driver
            .call(|node, _| node.faults().rule(name).map(|rule| rule.hits));
        hits.unwrap()
    }

    /// Waits until a rule has fired at least `hits` times.
    #[track_caller]
    pub fn await_hits(&self, rule: &str, hits: u64) {
        self.wait(rule, |node, _| {
            (node.faults().rule(rule).unwrap().hits >= hits).then_some(())
        });
    }

    /// Releases the frames or the link fault that a rule holds, and waits until that has taken
    /// effect.
    #[track_caller]
    pub fn release(&self, rule: &str) {
        let release = |node: &mut Node, now| node.faults_mut().release(now, rule);
        self.driver.call(release).unwrap();
        self.driver.settle().unwrap();
    }

    /// Removes every rule, and waits until the link is restored.
    #[track_caller]
    pub fn clear_rules(&self) {
        self.driver.call(|node, now| node.faults_mut().clear(now));
        self.driver.settle().unwrap();
    }

    /// One of the device's counters.
    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        let counters = self.driver.call(|node, _| node.counters());
        let counter = counters.iter().find(|(it, _)| *it == name);
        counter.unwrap_or_else(|| panic!("no counter {name}")).1
    }

    /// Stops both ends, asserts that the console has no finding, and returns the capture.
    #[track_caller]
    pub fn finish(self) -> Recording {
        self.driver.stop().unwrap();
        self.guest.assert_no_findings();
        Recording(self.folder)
    }
}

/// A finished capture, which is deleted when this is dropped.
pub struct Recording(TempDir);

impl Recording {
    /// The pcapng file.
    pub fn path(&self) -> PathBuf {
        capture_in(self.0.path())
    }
}

fn capture_in(folder: &Path) -> PathBuf {
    folder.join("capture.pcapng")
}
