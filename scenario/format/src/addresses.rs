//! The addresses of guests and simulated peers. The Nth NICs of all hosts share one subnet.

use std::net::{Ipv4Addr, Ipv6Addr};

use rockfall_fault::{Nic, PortId};

/// The three IPv4 networks for documentation, and one for benchmarks.
const NETWORKS: [[u8; 3]; Nic::COUNT] = [[192, 0, 2], [198, 51, 100], [203, 0, 113], [198, 18, 0]];

/// The addresses of one NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabAddress {
    /// The IPv4 address, in a /24.
    pub v4: Ipv4Addr,
    /// The IPv6 address, in a /64.
    pub v6: Ipv6Addr,
    /// The MAC address, which only a guest's NIC uses.
    pub mac: [u8; 6],
}

impl LabAddress {
    /// rockfall's own device is host 1 in the subnet of each NIC.
    pub fn of_rockfall(nic: Nic) -> Self {
        Self::new(nic, 1)
    }

    /// `peer` is host 2, `peer2` is host 3, and so on.
    pub fn of(port: PortId) -> Self {
        Self::new(port.nic(), port.side().index() as u8 + 2)
    }

    fn new(nic: Nic, host: u8) -> Self {
        let ([a, b, c], subnet) = (NETWORKS[nic.index()], nic.index() as u8);
        Self {
            v4: Ipv4Addr::new(a, b, c, host),
            v6: Ipv6Addr::new(0x2001, 0xdb8, subnet.into(), 0, 0, 0, 0, host.into()),
            mac: [0x52, 0x54, 0, 0, subnet, host],
        }
    }

    /// Both addresses with their prefix lengths, IPv4 first.
    pub fn with_prefixes(self) -> [(std::net::IpAddr, u8); 2] {
        [(self.v4.into(), 24), (self.v6.into(), 64)]
    }
}
