//! A guest's interfaces and RDMA devices just after boot: the state that undoing an event restores.

use super::PeerPort;
use crate::{GuestNic, GuestOptions, InterfaceAddress};

pub(super) const BOND: &str = "bond0";

pub(crate) struct GuestNetwork {
    /// One for each NIC, or only the bond's.
    pub(super) ports: Vec<GuestPort>,
    /// The bond's interfaces, in the order of the NICs. Empty without a bond.
    pub(super) slaves: Vec<String>,
    pub(super) mtu: u32,
}

/// An rxe device, and the interface under it.
pub(super) struct GuestPort {
    pub(super) device: String,
    pub(super) interface: String,
    /// IPv4 first.
    pub(super) addresses: Vec<InterfaceAddress>,
}

impl GuestNetwork {
    pub(crate) fn of(options: &GuestOptions) -> Self {
        let interfaces = (0..options.nics.len()).map(|index| format!("eth{index}"));
        let (rxe_interfaces, slaves): (Vec<_>, _) = match options.bond {
            true => (vec![BOND.to_owned()], interfaces.collect()),
            false => (interfaces.collect(), Vec::new()),
        };
        let port = |(index, (interface, nic)): (usize, (String, &GuestNic))| {
            let mut addresses = nic.addresses.clone();
            addresses.sort_by_key(|(address, _)| address.is_ipv6());
            GuestPort {
                device: format!("rxe{index}"),
                interface,
                addresses,
            }
        };
        let ports = rxe_interfaces.into_iter().zip(&options.nics).enumerate();
        Self {
            ports: ports.map(port).collect(),
            slaves,
            mtu: options.mtu,
        }
    }
}

impl From<&GuestPort> for PeerPort {
    fn from(port: &GuestPort) -> Self {
        Self {
            device: port.device.clone(),
            number: 1,
            interface: port.interface.clone(),
            addresses: port.addresses.iter().map(|it| it.0).collect(),
        }
    }
}
