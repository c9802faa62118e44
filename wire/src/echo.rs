//! ICMP echo (ping), on IPv4 and IPv6.

use std::net::IpAddr;

use etherparse::{IcmpEchoHeader, Icmpv4Type, Icmpv6Type};

use crate::ip::Icmp;
use crate::{Envelope, Ethernet, Path};

/// An echo request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Echo<'a> {
    /// The sender of the request.
    pub source: IpAddr,
    /// The address that is pinged.
    pub destination: IpAddr,
    header: IcmpEchoHeader,
    data: &'a [u8],
}

impl<'a> Echo<'a> {
    pub(crate) fn new(envelope: &Envelope, header: IcmpEchoHeader, data: &'a [u8]) -> Self {
        Self {
            source: envelope.source,
            destination: envelope.destination,
            header,
            data,
        }
    }

    /// The echo reply, with this Ethernet header. `None` if it cannot be built.
    pub fn reply(&self, ethernet: Ethernet) -> Option<Vec<u8>> {
        let icmp = match self.source {
            IpAddr::V4(_) => Icmp::V4(Icmpv4Type::EchoReply(self.header)),
            IpAddr::V6(_) => Icmp::V6(Icmpv6Type::EchoReply(self.header)),
        };
        let path = Path::new(self.destination, self.source);
        icmp.frame(ethernet, &path, self.data)
    }
}
