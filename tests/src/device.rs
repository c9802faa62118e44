//! A device that runs on a link, in the test's own process.

use std::path::Path;

use rockfall_clock::Instant;
use rockfall_device::verbs::Transport;
use rockfall_device::{Device, DeviceConfig, Node};
use rockfall_fault::RuleName;
use rockfall_host::{Cable, Capture, Driver, DriverOptions};

use crate::guest::TIMEOUT;

/// A running device, which keeps the events that no app claims.
pub struct TestDevice {
    /// The device's driver.
    pub driver: Driver,
}

impl TestDevice {
    /// Starts a device on `cable`. It writes its frames to the file `capture`.
    pub fn start(config: DeviceConfig, cable: Cable, capture: &Path) -> Self {
        let mut node = cable.node(config).build().unwrap();
        node.keep_unclaimed();
        let options = DriverOptions {
            capture: Some(Capture::create(capture).unwrap()),
            observer: None,
        };
        let driver = Driver::start(node, cable, options).unwrap();
        Self { driver }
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
}
