//! How rdma_cm puts IP addresses and ports on top of the CM: the destination port is in the service
//! id, and the rest is at the start of the private data of a REQ or a SIDR REQ.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::mad::field::values;

/// One of rdma_cm's sets of port numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortSpace(pub u16);

impl PortSpace {
    /// `RDMA_PS_IPOIB`: datagrams.
    pub const IPOIB: Self = Self(0x0002);
    /// `RDMA_PS_TCP`: connections.
    pub const TCP: Self = Self(0x0106);
    /// `RDMA_PS_UDP`: datagrams.
    pub const UDP: Self = Self(0x0111);
    /// `RDMA_PS_IB`: either.
    pub const IB: Self = Self(0x013f);
}

/// What a REQ or a SIDR REQ asks for, and a listener waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServiceId(pub u64);

impl ServiceId {
    /// The id of an rdma_cm port.
    pub const fn new(space: PortSpace, port: u16) -> Self {
        Self((space.0 as u64) << 16 | port as u64)
    }

    /// The port space, if the id is one of rdma_cm's.
    pub fn space(self) -> Option<PortSpace> {
        let space = PortSpace(u16::try_from(self.0 >> 16).ok()?);
        [
            PortSpace::IPOIB,
            PortSpace::TCP,
            PortSpace::UDP,
            PortSpace::IB,
        ]
        .contains(&space)
        .then_some(space)
    }

    /// The port, if the id is one of rdma_cm's.
    pub fn port(self) -> Option<u16> {
        self.space().map(|_| self.0 as u16)
    }
}

values!(wraps: ServiceId);

/// The header that rdma_cm puts before the application's private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The requester's address and port.
    pub source: SocketAddr,
    /// The address that the requester connects to. It has the same family as `source`.
    pub destination: IpAddr,
}

impl IpHeader {
    /// The size of the header, in bytes.
    pub const LEN: usize = 36;

    /// Splits private data into the header and the application's part. Gives `None` unless it
    /// opens with a header of version 0, for IPv4 or IPv6.
    pub fn parse(private_data: &[u8]) -> Option<(Self, &[u8])> {
        let (&[version, family, high, low], rest) = private_data.split_first_chunk()?;
        let (source, rest) = rest.split_first_chunk()?;
        let (destination, rest) = rest.split_first_chunk()?;
        let address = |&bytes: &[u8; 16]| match (version, family >> 4, bytes) {
            (0, 4, [.., a, b, c, d]) => Some(IpAddr::from(Ipv4Addr::new(a, b, c, d))),
            (0, 6, _) => Some(IpAddr::from(Ipv6Addr::from(bytes))),
            _ => None,
        };
        let source = SocketAddr::new(address(source)?, u16::from_be_bytes([high, low]));
        Some((
            Self {
                source,
                destination: address(destination)?,
            },
            rest,
        ))
    }

    /// The header as it goes on the wire.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let address = |address| match address {
            IpAddr::V4(v4) => v4.to_ipv6_compatible().octets(),
            IpAddr::V6(v6) => v6.octets(),
        };
        let mut bytes = [0; Self::LEN];
        bytes[1] = if self.source.is_ipv4() {
            4 << 4
        } else {
            6 << 4
        };
        bytes[2..4].copy_from_slice(&self.source.port().to_be_bytes());
        bytes[4..20].copy_from_slice(&address(self.source.ip()));
        bytes[20..].copy_from_slice(&address(self.destination));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv4_and_ipv6_headers_parse_back_and_invalid_ones_do_not() {
        for (source, destination) in [
            ("192.0.2.1:9", "192.0.2.2"),
            ("[2001:db8::1]:9", "2001:db8::2"),
        ] {
            let header = IpHeader {
                source: source.parse().unwrap(),
                destination: destination.parse().unwrap(),
            };
            let bytes = [&header.to_bytes()[..], b"rest"].concat();
            assert_eq!(IpHeader::parse(&bytes), Some((header, &b"rest"[..])));
            assert_eq!(IpHeader::parse(&bytes[..IpHeader::LEN - 1]), None);
        }
        assert_eq!(IpHeader::parse(&[0; 92]), None);
    }

    #[test]
    fn only_the_ids_of_rdma_cm_have_a_port() {
        assert_eq!(ServiceId::new(PortSpace::TCP, 7174), ServiceId(0x0106_1c06));
        assert_eq!(ServiceId(0x0106_1c06).port(), Some(7174));
        assert_eq!(ServiceId(0x1000_0000_0106_1c06).port(), None);
    }
}
