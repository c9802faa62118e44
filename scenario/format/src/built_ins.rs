//! The names that every scenario can use in `${...}`: addresses, devices and folders.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use rockfall_fault::{Nic, PortId, Side};

use crate::LabAddress;
use crate::values::Values;

/// The values of the built-in names. The default is a lab of guests, or the simulator.
#[derive(Clone, Debug)]
pub struct BuiltIns {
    /// rockfall's address, on the first NIC's link.
    pub rockfall: IpAddr,
    /// The address of the first NIC of the first peer.
    pub peer: IpAddr,
    /// That NIC's RDMA device.
    pub device: String,
    /// The folder of `${shared}`.
    pub shared: PathBuf,
    /// What [`address`](Self::address) gives for the other NICs, if they are not the lab's.
    pub other_ports: Option<fn(Option<Side>, Nic) -> IpAddr>,
}

/// Whether a scenario uses each of the built-in names that some places cannot provide.
#[derive(Clone, Copy, Debug, Default)]
pub struct BuiltInsUsed {
    /// An `.ip6` address.
    pub ipv6: bool,
    /// `${shared}`.
    pub shared: bool,
    /// `${here}`.
    pub here: bool,
}

impl BuiltInsUsed {
    pub(super) fn with_names_in(self, template: &str) -> Self {
        // `$${` is a literal `${`.
        let starts = template.split("$${").flat_map(|it| it.split("${").skip(1));
        let names = starts.filter_map(|it| it.split('}').next());
        names.fold(self, |used, name| Self {
            ipv6: used.ipv6 || name.ends_with(".ip6"),
            shared: used.shared || name == "shared",
            here: used.here || name == "here",
        })
    }
}

impl BuiltIns {
    /// The address of a peer's NIC. With no peer, it is rockfall's address for that NIC.
    pub fn address(&self, side: Option<Side>, nic: Nic) -> IpAddr {
        match (side.map(|side| PortId::new(side, nic)), self.other_ports) {
            (Some(PortId::A), _) => self.peer,
            (None, _) if nic == Nic::FIRST => self.rockfall,
            (_, Some(address_of)) => address_of(side, nic),
            (Some(port), None) => LabAddress::of(port).v4.into(),
            (None, None) => LabAddress::of_rockfall(nic).v4.into(),
        }
    }

    /// All the addresses of a peer's NIC.
    pub fn addresses(&self, side: Side, nic: Nic) -> Vec<IpAddr> {
        let (address, lab) = (
            self.address(Some(side), nic),
            LabAddress::of(PortId::new(side, nic)),
        );
        let ip6 = (address == lab.v4).then_some(lab.v6.into());
        [address].into_iter().chain(ip6).collect()
    }

    /// `here` is the folder of the scenario's file.
    pub(super) fn values(&self, here: &Path) -> Values {
        // These names are stored so that an error can suggest them. The others are looked up.
        let common = [
            "rockfall.ip",
            "rockfall.ip6",
            "peer.ip",
            "peer.ip6",
            "peer.device",
            "peer2.ip",
            "peer2.ip6",
        ];
        let common = (common.into_iter()).filter_map(|name| Some((name, self.host_value(name)?)));
        let folders = [
            ("shared", self.shared.display().to_string()),
            ("here", here.display().to_string()),
        ];
        let values = common
            .chain(folders)
            .map(|(name, value)| (name.to_owned(), value));
        Values(values.collect(), Some(self.clone()))
    }

    /// The value of `HOST.ip`, `HOST.ip6` or `HOST.device`, where `.nic2` may follow the host.
    pub(super) fn host_value(&self, name: &str) -> Option<String> {
        let (side, nic, property) = split_port(name)?;
        let port = side.map(|side| PortId::new(side, nic));
        let lab = port.map_or(LabAddress::of_rockfall(nic), LabAddress::of);
        let address = self.address(side, nic);
        match (property, port) {
            ("ip6", _) if address.is_ipv4() => Some(lab.v6.to_string()),
            ("ip" | "ip6", _) => Some(address.to_string()),
            ("device", Some(PortId::A)) => Some(self.device.clone()),
            ("device", Some(_)) => Some(format!("rxe{}", nic.index())),
            _ => None,
        }
    }
}

/// The host that a scenario calls by this name. `Some(None)` is rockfall.
pub(crate) fn host_named(name: &str) -> Option<Option<Side>> {
    match name {
        "rockfall" => Some(None),
        _ => Side::all().find(|side| side.peer_name() == name).map(Some),
    }
}

/// Splits `HOST.REST` or `HOST.nicN.REST`.
pub(crate) fn split_port(name: &str) -> Option<(Option<Side>, Nic, &str)> {
    let (host, rest) = name.split_once('.')?;
    let (nic, rest) = match rest.strip_prefix("nic").and_then(|it| it.split_once('.')) {
        Some((number, rest)) => (Nic::NAMED.iter().find(|it| it.0 == number)?.1, rest),
        None => (Nic::FIRST, rest),
    };
    Some((host_named(host)?, nic, rest))
}

impl Default for BuiltIns {
    fn default() -> Self {
        Self {
            rockfall: LabAddress::of_rockfall(Nic::FIRST).v4.into(),
            peer: LabAddress::of(PortId::A).v4.into(),
            device: "rxe0".into(),
            shared: "/shared".into(),
            other_ports: None,
        }
    }
}
