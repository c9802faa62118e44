//! A device, and the reference to it that each of its objects holds.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::{Node, NodeBuilder, verbs};
use rockfall_fault::{FaultError, Faults, Rule};
use rockfall_host::{Cable, Capture, CarrierSpec, Driver, DriverOptions, LinkOptions, LinkSpec};

use super::backend::{Backend, lock};
use super::error::MapError;
use super::events::{EventRecorder, EventStore};
use super::{Error, Options, Result};

/// One RoCEv2 port, with one protection domain. It is faultless until it is given a [`Rule`].
///
/// It runs until it is [closed](Self::close), or it and all of its objects are dropped. The device
/// and its objects can be shared between threads.
pub struct Device(pub(super) Arc<SharedDevice>);

pub(super) struct SharedDevice {
    pub(super) backend: Backend,
    pub(super) store: Arc<Mutex<EventStore>>,
}

impl Device {
    /// Opens a device on `tap:NAME`, `raw:IFACE`, `udp` or `qemu:PATH`. A thread runs it.
    pub fn open(link: &str, options: &Options) -> Result<Self> {
        let spec: LinkSpec = link.parse().map_err(Error::refused)?;
        let config = options.config()?;
        let link_options = LinkOptions {
            mtu: options.mtu,
            addresses: config.addresses.iter().map(|it| it.addr()).collect(),
            carrier: options
                .qmp
                .clone()
                .map(CarrierSpec::Qmp)
                .unwrap_or_default(),
        };
        let cable = Cable::open(&spec, &link_options).map_error()?;
        let (node, store) = Self::build_node(cable.node(config))?;
        let capture = options
            .pcap
            .as_deref()
            .map(Capture::create)
            .transpose()
            .map_error()?;
        let observer = None;
        let driver = Driver::start(node, cable, DriverOptions { capture, observer }).map_error()?;
        let (handle, driver) = (driver.handle(), Mutex::new(Some(driver)));
        Ok(Self::with_backend(Backend::Link { handle, driver }, store))
    }

    pub(super) fn build_node(builder: NodeBuilder) -> Result<(Node, Arc<Mutex<EventStore>>)> {
        let mut node = builder.build().map_error()?;
        let pd = node.device_mut().verbs().alloc_pd().map_error()?;
        let store = Arc::new(Mutex::new(EventStore::new(pd)));
        node.start(Instant::ZERO, Box::new(EventRecorder(store.clone())))
            .map_err(Error::refused)?;
        Ok((node, store))
    }

    pub(super) fn with_backend(backend: Backend, store: Arc<Mutex<EventStore>>) -> Self {
        Self(Arc::new(SharedDevice { backend, store }))
    }

    /// The device's IP address.
    pub fn ip(&self) -> IpAddr {
        self.0.backend.call(|node, _| node.device().address())
    }

    /// Puts a rule in force after the others, and gives its name.
    pub fn add_rule(&self, rule: Rule) -> Result<String> {
        self.change_rules(|faults, now| faults.add(now, rule))
            .map(|name| name.to_string())
    }

    /// Takes a rule away. The frames that it holds are released, and its link fault ends.
    pub fn remove_rule(&self, name: &str) -> Result<()> {
        self.change_rules(|faults, now| faults.remove(now, name))
    }

    /// Takes every rule away, and restores the link.
    pub fn clear_rules(&self) -> Result<()> {
        self.change_rules(|faults, now| {
            faults.clear(now);
            Ok(())
        })
    }

    /// How many times a rule in force has fired.
    pub fn hits(&self, name: &str) -> Result<u64> {
        self.0.backend.call(|node, _| hits(node, name))
    }

    /// Waits until a rule has fired that many times.
    pub fn wait_for_hits(&self, name: &str, count: u64, timeout: Duration) -> Result<()> {
        let what = format!("hit {count} of the rule {name:?}");
        self.0.backend.wait(&what, timeout, |node, _| {
            hits(node, name)
                .map(|hits| (hits >= count).then_some(()))
                .transpose()
        })?
    }

    /// Every counter, under the names that `rockfall ctl stats` uses.
    pub fn counters(&self) -> BTreeMap<&'static str, u64> {
        self.0
            .backend
            .call(|node, _| node.counters())
            .into_iter()
            .collect()
    }

    /// Finishes the capture and closes the link, and reports a failure. A simulated device goes on.
    pub fn close(self) -> Result<()> {
        self.0.backend.close()
    }

    fn change_rules<T>(
        &self,
        change: impl FnOnce(&mut Faults, Instant) -> Result<T, FaultError>,
    ) -> Result<T> {
        let result = self
            .0
            .backend
            .call(|node, now| change(node.faults_mut(), now))
            .map_error()?;
        self.0.backend.wait_for_link_changes().map(|()| result)
    }

    /// Makes an object, and its reference to this device.
    pub(super) fn create<T>(
        &self,
        make: impl FnOnce(&mut rockfall_device::Device, &mut EventStore) -> Result<T>,
    ) -> Result<(T, DeviceRef)> {
        self.0.backend.call(|node, _| {
            let mut store = lock(&self.0.store);
            Ok((
                make(node.device_mut(), &mut store)?,
                DeviceRef::new(&self.0, &store),
            ))
        })
    }
}

fn hits(node: &Node, name: &str) -> Result<u64> {
    let rule = node.faults().rule(name);
    rule.map(|rule| rule.hits).map_error()
}

/// An object's reference to its device. A reboot of the device makes it invalid.
#[derive(Clone)]
pub(super) struct DeviceRef {
    shared: Arc<SharedDevice>,
    reboots: u64,
}

/// What a call through a [`DeviceRef`] works with.
pub(super) struct LockedDevice<'a> {
    pub(super) now: Instant,
    pub(super) device: &'a mut rockfall_device::Device,
    pub(super) store: &'a mut EventStore,
}

impl DeviceRef {
    pub(super) fn new(shared: &Arc<SharedDevice>, store: &EventStore) -> Self {
        Self {
            shared: shared.clone(),
            reboots: store.reboots,
        }
    }

    pub(super) fn call<T>(&self, work: impl FnOnce(LockedDevice<'_>) -> Result<T>) -> Result<T> {
        self.shared
            .backend
            .call(|node, now| self.enter(node, now, work))
    }

    pub(super) fn verbs<T>(
        &self,
        work: impl FnOnce(&mut verbs::Transport) -> Result<T, verbs::VerbsError>,
    ) -> Result<T> {
        self.call(|it| work(it.device.verbs()).map_error())
    }

    pub(super) fn wait<T>(
        &self,
        what: &str,
        timeout: Duration,
        mut probe: impl FnMut(LockedDevice<'_>) -> Result<Option<T>>,
    ) -> Result<T> {
        let probe = |node: &mut Node, now| self.enter(node, now, &mut probe).transpose();
        self.shared.backend.wait(what, timeout, probe)?
    }

    /// Refuses an object of another device, or one from before a reboot.
    pub(super) fn check_same(&self, other: &Self, object: &str) -> Result<()> {
        if !Arc::ptr_eq(&self.shared, &other.shared) {
            return Err(Error::refused(format!(
                "the {object} belongs to another device"
            )));
        }
        (self.reboots == other.reboots)
            .then_some(())
            .ok_or_else(Error::rebooted)
    }

    fn enter<T>(
        &self,
        node: &mut Node,
        now: Instant,
        work: impl FnOnce(LockedDevice<'_>) -> Result<T>,
    ) -> Result<T> {
        let (device, store) = (node.device_mut(), &mut *lock(&self.shared.store));
        if store.reboots != self.reboots {
            return Err(Error::rebooted());
        }
        work(LockedDevice { now, device, store })
    }
}
