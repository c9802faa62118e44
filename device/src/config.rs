//! A device's fixed settings: its addresses, its profile and its limits.

use std::net::IpAddr;

use ipnet::IpNet;
use rockfall_transport::Profile;
use rockfall_wire::{Mac, Mtu};

/// The largest Ethernet MTU that a link is asked to carry.
const MAX_MTU: usize = 9216;

/// The settings of a [`Device`](crate::Device).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceConfig {
    /// The device's addresses, each with its subnet. They are also its GIDs.
    pub addresses: Vec<IpNet>,
    /// The router for addresses outside the subnets. It serves only its own IP version.
    pub gateway: Option<IpAddr>,
    /// The VLAN id. The device sends and accepts only frames with this id. `None` is no VLAN.
    pub vlan: Option<u16>,
    /// The Ethernet MTU. The path MTU follows from it, as on rxe.
    pub mtu: usize,
    /// The device's Ethernet address. By default one is made from the first IP address.
    pub mac: Option<Mac>,
    /// The NIC whose wire behaviour the device imitates.
    pub profile: Profile,
    /// The seed of the first PSNs and communication ids.
    pub seed: u64,
    /// Whether to send ARP and NDP requests. If not, a peer's MAC is made from its IP address,
    /// which is enough for a link that carries only UDP.
    pub resolve_neighbours: bool,
    /// The limits on verbs objects.
    pub verbs_limits: rockfall_transport::Limits,
    /// The limits on connections and MADs.
    pub cm_limits: rockfall_cm::GsiLimits,
}

/// Why a device cannot have these settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// There is no address.
    #[error("a device needs an address, such as 192.0.2.1/24")]
    NoAddress,
    /// A multicast, broadcast or unspecified address.
    #[error("{0} is not the address of one host; give one such as 192.0.2.1/24")]
    NotUnicast(IpAddr),
    /// A gateway that is not on the link, or is one of the device's own addresses.
    #[error("the gateway {0} is not another host in one of the device's subnets")]
    Gateway(IpAddr),
    /// A reserved VLAN id.
    #[error("the VLAN id is {0}, and must be from 1 to 4094")]
    Vlan(u16),
    /// An Ethernet MTU that is too small for a path MTU of 256, or is over 9216.
    #[error("the Ethernet MTU is {0}, and must be from {min} to {MAX_MTU}", min = min_mtu())]
    Mtu(usize),
}

fn min_mtu() -> usize {
    let fits = |&mtu: &usize| Mtu::fitting(mtu).is_some();
    (0..MAX_MTU).find(fits).unwrap_or(MAX_MTU)
}

impl DeviceConfig {
    /// A device with one address and an MTU of 1500, that behaves like rxe.
    pub fn new(address: IpNet) -> Self {
        Self {
            addresses: vec![address],
            gateway: None,
            vlan: None,
            mtu: 1500,
            mac: None,
            profile: Profile::default(),
            seed: 0,
            resolve_neighbours: true,
            verbs_limits: Default::default(),
            cm_limits: Default::default(),
        }
    }

    /// Checks the settings, and gives the Ethernet address and the path MTU that follow from them.
    pub fn check(&self) -> Result<(Mac, Mtu), ConfigError> {
        let first = self.addresses.first().ok_or(ConfigError::NoAddress)?;
        let mut addresses = self.addresses.iter().map(IpNet::addr);
        if let Some(ip) = addresses.find(|&ip| !is_unicast(ip)) {
            return Err(ConfigError::NotUnicast(ip));
        }
        let is_neighbour = |ip| self.is_on_link(ip) && !self.has_address(ip);
        if let Some(gateway) = self.gateway.filter(|&ip| !is_neighbour(ip)) {
            return Err(ConfigError::Gateway(gateway));
        }
        if let Some(id) = self.vlan.filter(|id| !(1..=4094).contains(id)) {
            return Err(ConfigError::Vlan(id));
        }
        let path_mtu = Mtu::fitting(self.mtu).filter(|_| self.mtu <= MAX_MTU);
        let mac = self.mac.unwrap_or(Mac::local_for(first.addr()));
        Ok((mac, path_mtu.ok_or(ConfigError::Mtu(self.mtu))?))
    }

    pub(crate) fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.addr() == ip)
    }

    pub(crate) fn is_on_link(&self, ip: IpAddr) -> bool {
        let link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        link_local || self.addresses.iter().any(|own| own.contains(&ip))
    }

    /// The source address for packets to `remote`: one in the same subnet, or else of the same
    /// family.
    pub(crate) fn source_for(&self, remote: IpAddr) -> Option<IpAddr> {
        let of_family = || {
            let addresses = self.addresses.iter();
            addresses.filter(move |own| own.addr().is_ipv4() == remote.is_ipv4())
        };
        let in_subnet = of_family().find(|own| own.contains(&remote));
        in_subnet.or(of_family().next()).map(IpNet::addr)
    }

    /// The neighbour that frames for `remote` are handed to.
    pub(crate) fn next_hop(&self, remote: IpAddr) -> IpAddr {
        let has_same_family = |gateway: &IpAddr| gateway.is_ipv4() == remote.is_ipv4();
        let gateway = self.gateway.filter(has_same_family);
        gateway
            .filter(|_| !self.is_on_link(remote))
            .unwrap_or(remote)
    }
}

pub(crate) fn is_unicast(ip: IpAddr) -> bool {
    let broadcast = matches!(ip, IpAddr::V4(ip) if ip.is_broadcast());
    !(ip.is_multicast() || ip.is_unspecified() || broadcast)
}
