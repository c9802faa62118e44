//! Addresses: MACs, GUIDs, GIDs and paths.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// An Ethernet address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// The broadcast address.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// Whether this is a multicast or the broadcast address.
    pub const fn is_multicast(self) -> bool {
        self.0[0] & 1 == 1
    }

    /// The multicast MAC address of an IP multicast group.
    pub fn of_group(group: IpAddr) -> Self {
        match group {
            IpAddr::V4(ip) => {
                let [_, a, b, c] = ip.octets();
                Self([0x01, 0x00, 0x5e, a & 0x7f, b, c])
            }
            IpAddr::V6(ip) => {
                let [.., a, b, c, d] = ip.octets();
                Self([0x33, 0x33, a, b, c, d])
            }
        }
    }

    /// A locally administered address derived from an IP address, so that peers' neighbour entries
    /// stay valid when a device restarts.
    pub fn local_for(ip: IpAddr) -> Self {
        let fold = |bits: u128| (bits ^ bits >> 32 ^ bits >> 64 ^ bits >> 96) as u32;
        let (family, bits) = match ip {
            IpAddr::V4(ip) => (0x72, ip.to_bits()),
            IpAddr::V6(ip) => (0x76, fold(ip.to_bits())),
        };
        let [a, b, c, d] = bits.to_be_bytes();
        Self([0x02, family, a, b, c, d])
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The identity of a channel adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

impl From<Mac> for Guid {
    /// The modified EUI-64 of the address.
    fn from(Mac([a, b, c, d, e, f]): Mac) -> Self {
        Self(u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]))
    }
}

/// A port's address. On RoCEv2 it is an IPv6 address, or an IPv4 address mapped into one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        Self(match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        })
    }
}

impl From<Gid> for IpAddr {
    fn from(gid: Gid) -> Self {
        Ipv6Addr::from(gid.0).to_canonical()
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Ipv6Addr::from(self.0), f)
    }
}

/// The path to a peer: what an address handle holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// Our address.
    pub local: IpAddr,
    /// The peer's address, or a multicast group.
    pub remote: IpAddr,
    /// DSCP in the high six bits, ECN in the low two.
    pub traffic_class: u8,
    /// The IPv6 hop limit, or the IPv4 TTL.
    pub hop_limit: u8,
    /// Twenty bits. Only IPv6 carries it.
    pub flow_label: u32,
}

impl Path {
    /// Linux's default.
    pub const DEFAULT_HOP_LIMIT: u8 = 64;

    /// The path between two addresses, with the default traffic class, hop limit and flow label.
    pub const fn new(local: IpAddr, remote: IpAddr) -> Self {
        Self {
            local,
            remote,
            traffic_class: 0,
            hop_limit: Self::DEFAULT_HOP_LIMIT,
            flow_label: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_map_to_their_ethernet_addresses() {
        let mac = |ip: &str| Mac::of_group(ip.parse().unwrap()).to_string();
        assert_eq!(mac("239.129.2.3"), "01:00:5e:01:02:03");
        assert_eq!(mac("ff02::1:ff00:2"), "33:33:ff:00:00:02");
    }

    #[test]
    fn a_gid_gives_its_address_back() {
        for ip in ["192.0.2.1", "2001:db8::1"] {
            let ip: IpAddr = ip.parse().unwrap();
            assert_eq!(IpAddr::from(Gid::from(ip)), ip);
        }
    }

    #[test]
    fn a_local_mac_depends_on_the_subnet_as_well_as_the_host() {
        let mac = |ip: &str| Mac::local_for(ip.parse().unwrap());
        assert_eq!(mac("192.0.2.1"), Mac([0x02, 0x72, 192, 0, 2, 1]));
        assert_ne!(mac("2001:db8:1::1"), mac("2001:db8:2::1"));
    }
}
