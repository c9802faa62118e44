//! The port as programs see it: its GID table, and the choice of a source address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::errno::Errno;
use rockfall_abi::uverbs::{ib_uverbs_ah_attr, ib_uverbs_global_route};
use rockfall_device::IpNet;
use rockfall_fault::PortId;
use rockfall_wire::{Gid, Guid, Mac, Path};

use crate::topology::{node_address, with_subnet};

/// The number of the device's only port.
pub(crate) const NUMBER: u8 = 1;

/// The most addresses taken from the machine. A GID's index is a byte.
const MAX_ADDRESSES: usize = 200;

/// The usual index of the main address in the GID table.
const MAIN_INDEX: usize = 1;

/// The position of the main address in the GID table, which host events change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MainGid {
    #[default]
    Usual,
    /// In the entry after all other addresses, as a `gid-change` event puts it.
    Moved,
    Removed,
}

/// The addresses that programs have.
#[derive(Clone, Debug)]
pub struct AdapterPort {
    /// The first address is the main address.
    addresses: Vec<IpNet>,
    /// As on rxe, the link-local address comes first and the main one second.
    gids: Vec<Option<IpAddr>>,
    /// The machine's interfaces, by address.
    interfaces: Vec<(IpNet, String)>,
    has_peers: bool,
}

impl AdapterPort {
    /// A port with the machine's own addresses, which reaches nothing but itself.
    pub fn of_machine() -> Self {
        let interfaces = machine_addresses();
        let own = interfaces.iter().map(|(address, _)| *address);
        let own = own.filter(|address| !address.addr().is_loopback());
        let mut addresses = Vec::from_iter(own.take(MAX_ADDRESSES));
        addresses.extend(loopbacks());
        addresses.sort_by_key(|address| (address.addr().is_ipv6(), address.addr().is_loopback()));
        Self::new(addresses, interfaces, false)
    }

    /// A port with these addresses on a link. It also has each loopback address that is outside
    /// their subnets.
    ///
    /// # Panics
    /// If there is no address.
    pub fn on_link(addresses: &[IpNet]) -> Self {
        let is_free = |ip: &IpNet| !addresses.iter().any(|own| own.contains(&ip.addr()));
        let all = addresses.iter().copied();
        let all = all.chain(loopbacks().into_iter().filter(is_free));
        Self::new(all.collect(), machine_addresses(), true)
    }

    pub(crate) fn of_node(id: PortId) -> Self {
        Self::new(vec![with_subnet(node_address(id))], Vec::new(), false)
    }

    fn new(mut addresses: Vec<IpNet>, interfaces: Vec<(IpNet, String)>, has_peers: bool) -> Self {
        let Guid(guid) = Mac::local_for(addresses[0].addr()).into();
        let link_local = IpAddr::from(Ipv6Addr::from(0xfe80 << 112 | u128::from(guid)));
        let others = addresses.iter().map(IpNet::addr);
        let used = std::iter::once(link_local).chain(others).map(Some);
        // The last entry is for a main address that has moved.
        let gids = used.chain([None]).collect();
        addresses.push(IpNet::new_assert(link_local, 64));
        Self {
            addresses,
            gids,
            interfaces,
            has_peers,
        }
    }

    /// The addresses that the device must be given.
    pub fn addresses(&self) -> &[IpNet] {
        &self.addresses
    }

    pub(crate) fn main_address(&self) -> IpAddr {
        self.addresses[0].addr()
    }

    pub(crate) fn has_peers(&self) -> bool {
        self.has_peers
    }

    pub(crate) fn gid(&self, index: usize) -> Option<IpAddr> {
        *self.gids.get(index)?
    }

    /// Moves the main address, and returns the indices whose entries have changed.
    pub(crate) fn place_main(&mut self, place: MainGid) -> Vec<usize> {
        let main = self.main_address();
        let places = [
            (MAIN_INDEX, MainGid::Usual),
            (self.gids.len() - 1, MainGid::Moved),
        ];
        let changed = places.into_iter().filter(|&(index, its_place)| {
            let new = (its_place == place).then_some(main);
            std::mem::replace(&mut self.gids[index], new) != new
        });
        changed.map(|(index, _)| index).collect()
    }

    /// The length of the GID table, unused entries included.
    pub(crate) fn table_len(&self) -> usize {
        self.gids.len().next_multiple_of(16)
    }

    pub(crate) fn has(&self, ip: IpAddr) -> bool {
        self.gids.contains(&Some(ip))
    }

    /// The machine's interface that has this address, if one does.
    pub(crate) fn interface_of(&self, ip: IpAddr) -> Option<&str> {
        let mut interfaces = self.interfaces.iter();
        let found = interfaces.find(|(address, _)| address.addr() == ip);
        found.map(|(_, name)| name.as_str())
    }

    /// The machine's interface that has the main address, if one does.
    pub(crate) fn main_interface(&self) -> Option<&str> {
        self.interface_of(self.main_address())
    }

    /// The path to `remote`, from `local` if that is given.
    pub(crate) fn route(&self, local: Option<IpAddr>, remote: IpAddr) -> Option<Path> {
        let of_family = || self.of_family(remote);
        let means_this_host = remote.is_unspecified() || (remote.is_loopback() && !self.has_peers);
        if means_this_host || of_family().any(|own| own.addr() == remote) {
            let own = of_family().find(|own| own.addr() == remote);
            let own = own.or(of_family().find(|own| own.addr().is_loopback()));
            // A node has no `::1`, so its link-local address stands for that.
            let remote = own
                .or(of_family().next().filter(|_| self.is_of_node()))?
                .addr();
            return Some(Path::new(local.unwrap_or(remote), remote));
        }
        if !self.has_peers && !remote.is_multicast() {
            return None;
        }
        self.route_away(local, remote)
    }

    fn is_of_node(&self) -> bool {
        !self.has_peers && !self.has(Ipv6Addr::LOCALHOST.into())
    }

    fn of_family(&self, ip: IpAddr) -> impl Iterator<Item = &IpNet> {
        (self.addresses.iter()).filter(move |own| own.addr().is_ipv4() == ip.is_ipv4())
    }

    /// Like [`Self::route`], for a `remote` that is not on this port.
    pub(crate) fn route_away(&self, local: Option<IpAddr>, remote: IpAddr) -> Option<Path> {
        let near = self.of_family(remote).find(|own| own.contains(&remote));
        let chosen = near.or(self.of_family(remote).next()).map(IpNet::addr);
        let local = local.or(chosen)?;
        let would_use_link = self.has_peers && !remote.is_loopback();
        (!(local.is_loopback() && would_use_link)).then(|| Path::new(local, remote))
    }

    /// The path that an address vector describes. RoCE requires the vector to have a GRH.
    pub(crate) fn path(&self, vector: &ib_uverbs_ah_attr) -> Result<Path, Errno> {
        let grh = &vector.grh;
        let local = self.gid(grh.sgid_index.into()).ok_or(Errno::ENODATA)?;
        let remote = IpAddr::from(Gid(grh.dgid));
        let is_valid = vector.is_global != 0 && vector.port_num == NUMBER;
        if !is_valid || remote.is_unspecified() || local.is_ipv4() != remote.is_ipv4() {
            return Err(Errno::EINVAL);
        }
        // Like the kernel, this uses the route's hop limit and ignores the program's.
        Ok(Path {
            traffic_class: grh.traffic_class,
            flow_label: grh.flow_label & 0xf_ffff,
            ..Path::new(local, remote)
        })
    }

    pub(crate) fn vector(&self, path: &Path) -> ib_uverbs_ah_attr {
        let index = self.gids.iter().position(|&gid| gid == Some(path.local));
        ib_uverbs_ah_attr {
            grh: ib_uverbs_global_route {
                dgid: Gid::from(path.remote).0,
                flow_label: path.flow_label,
                sgid_index: index.unwrap_or_default() as u8,
                hop_limit: path.hop_limit,
                traffic_class: path.traffic_class,
                reserved: 0,
            },
            is_global: 1,
            port_num: NUMBER,
            ..Default::default()
        }
    }
}

/// Whether the address is a wildcard or loopback. As in Linux, an id that is bound to such an
/// address has no device yet. libfabric depends on that.
pub(crate) fn is_wildcard_or_loopback(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST
}

fn loopbacks() -> [IpNet; 2] {
    [
        IpAddr::from(Ipv4Addr::LOCALHOST).into(),
        IpAddr::from(Ipv6Addr::LOCALHOST).into(),
    ]
}

fn machine_addresses() -> Vec<(IpNet, String)> {
    let mut found = Vec::new();
    for interface in pnet_datalink::interfaces() {
        let usable = interface.ips.iter().filter(|_| interface.is_up());
        for network in usable.filter(|network| !network.ip().is_multicast()) {
            let address = IpNet::new_assert(network.ip(), network.prefix());
            found.push((address, interface.name.clone()));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(port: &AdapterPort, local: Option<&str>, remote: &str) -> Option<String> {
        let local = local.map(|ip| ip.parse().unwrap());
        let path = port.route(local, remote.parse().unwrap())?;
        Some(format!("{} to {}", path.local, path.remote))
    }

    #[test]
    fn loopback_means_this_host_and_never_reaches_the_link() {
        let linked = AdapterPort::on_link(&["192.0.2.1/24".parse().unwrap()]);
        let routes = |local, remote| route(&linked, local, remote);
        assert_eq!(
            routes(None, "203.0.113.9").unwrap(),
            "192.0.2.1 to 203.0.113.9"
        );
        assert_eq!(routes(None, "0.0.0.0").unwrap(), "127.0.0.1 to 127.0.0.1");
        assert_eq!(routes(Some("127.0.0.1"), "192.0.2.2"), None);
        assert_eq!(routes(None, "2001:db8::2"), None);

        let alone = AdapterPort::new(loopbacks().into(), Vec::new(), false);
        assert_eq!(
            route(&alone, None, "127.0.1.1").unwrap(),
            "127.0.0.1 to 127.0.0.1"
        );
        assert_eq!(
            route(&alone, None, "239.1.1.1").unwrap(),
            "127.0.0.1 to 239.1.1.1"
        );
        assert_eq!(route(&alone, None, "192.0.2.2"), None);
    }
}
