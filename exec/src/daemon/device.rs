//! Starts the device that the first job describes, and compares it with what later jobs ask for.

use std::fmt::Display;

use rockfall_device::DeviceConfig;
use rockfall_fault::{Ports, Side};
use rockfall_host::{
    Cable, CarrierSpec, Driver, DriverOptions, HostError, PortSpec, ProfileName, Standby,
};

use crate::{Adapter, AdapterPort, DeviceSpec};

/// The MTU of a device with no link. It allows the largest path MTU.
const NO_LINK_MTU: u16 = 9000;

impl DeviceSpec {
    /// Starts the device, and fills the options that `self` leaves out with the values in use.
    pub(super) fn start(&mut self, seed: u64) -> Result<Driver<Adapter>, HostError> {
        let (mut config, port, cable) = self.open(seed)?;
        self.port.profile.get_or_insert_default();
        self.port.mtu = config.mtu.try_into().ok();
        let nics = self.last_nic.get_or_insert_default().index() + 1;
        let adapter = if cable.is_some() {
            Adapter::new(config, port, Adapter::abilities(cable.as_ref()))?
        } else {
            // A rule may name a node before any job is on it, so every node exists from the start.
            let ports = Ports::of_hosts([nics; Side::COUNT]);
            let abilities = Adapter::abilities_of_nodes(ports);
            config.addresses = port.addresses().to_vec();
            Adapter::with_nodes(config, port, ports, |it| it.abilities(abilities))?
        };
        Standby::engine(adapter, cable)?.start(DriverOptions::default())
    }

    /// The first way in which this running device differs from `requested`. An option that `requested`
    /// leaves out matches any value, except for the link and the addresses.
    pub(super) fn conflict_with(&self, requested: &Self) -> Option<String> {
        let (has, wants) = (&self.port, &requested.port);
        let addresses = |port: &PortSpec| {
            let texts = Vec::from_iter(port.addresses.iter().map(ToString::to_string));
            Some(texts.join(" --ip "))
        };
        let profile = |port: &PortSpec| port.profile.map(ProfileName::name);
        let other_carrier = ![&CarrierSpec::default(), &self.carrier].contains(&&requested.carrier);
        differ("--link", self.link.as_ref(), requested.link.as_ref())
            .or(differ("--ip", addresses(has), addresses(wants)))
            .or(differ_if_given("--gateway", has.gateway, wants.gateway))
            .or(differ_if_given("--vlan", has.vlan, wants.vlan))
            .or(differ_if_given("--mtu", has.mtu, wants.mtu))
            .or(differ_if_given("--nics", self.last_nic, requested.last_nic))
            .or(differ_if_given("--profile", profile(has), profile(wants)))
            .or(other_carrier.then(|| "another way to its peer's carrier".into()))
    }

    fn open(&self, seed: u64) -> Result<(DeviceConfig, AdapterPort, Option<Cable>), HostError> {
        if let Some(link) = &self.link {
            let (config, cable) = self.port.open(link, self.carrier.clone(), seed)?;
            let port = AdapterPort::on_link(&self.port.addresses);
            return Ok((config, port, Some(cable)));
        }
        let port = AdapterPort::of_machine();
        let spec = PortSpec {
            addresses: port.addresses().to_vec(),
            mtu: self.port.mtu.or(Some(NO_LINK_MTU)),
            ..self.port.clone()
        };
        Ok((spec.config(seed)?, port, None))
    }
}

fn differ_if_given<T: Display + PartialEq>(
    flag: &str,
    has: Option<T>,
    wants: Option<T>,
) -> Option<String> {
    differ(flag, has, Some(wants?))
}

fn differ<T: Display + PartialEq>(flag: &str, has: Option<T>, wants: Option<T>) -> Option<String> {
    let words = |value: &Option<T>| match value {
        Some(value) => format!("{flag} {value}"),
        None => format!("no {flag}"),
    };
    (has != wants).then(|| format!("{}, and this asks for {}", words(&has), words(&wants)))
}
