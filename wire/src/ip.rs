//! Reads the IP header of either version, and builds the ICMP messages that a port needs.

use std::net::IpAddr;

use etherparse::checksum::Sum16BitWords;
use etherparse::err::{ipv4, ipv6};
use etherparse::{
    EtherType, Icmpv4Type, Icmpv6Type, IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice, PacketBuilder,
};

use crate::{Envelope, Ethernet, Malformed, Path};

/// An IP datagram, without any Ethernet padding that follows it.
pub(crate) struct IpDatagram<'a> {
    ethernet: Ethernet,
    ip: Header<'a>,
    pub(crate) protocol: IpNumber,
    /// The header, and then the body.
    pub(crate) bytes: &'a [u8],
    pub(crate) body: &'a [u8],
}

enum Header<'a> {
    V4(Ipv4HeaderSlice<'a>),
    V6(Ipv6HeaderSlice<'a>),
}

impl<'a> IpDatagram<'a> {
    /// The datagram in a frame, or `None` if that is not IP.
    #[inline(always)]
    pub(crate) fn read(frame: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let (ethernet, ether_type, rest) = Ethernet::read(frame)?;
        let (header_len, body_len, protocol, ip) = match ether_type {
            EtherType::IPV4 => {
                let ip = Ipv4HeaderSlice::from_slice(rest).map_err(|error| match error {
                    ipv4::HeaderSliceError::Len(_) => Malformed::Truncated,
                    ipv4::HeaderSliceError::Content(_) => Malformed::IpHeader,
                })?;
                let body_len = ip.payload_len().map_err(|_| Malformed::IpHeader)?;
                // RoCE is never fragmented, so treat a fragment as another protocol.
                let protocol = match ip.is_fragmenting_payload() {
                    true => IpNumber::IPV6_FRAGMENTATION_HEADER,
                    false => ip.protocol(),
                };
                (ip.slice().len(), body_len, protocol, Header::V4(ip))
            }
            EtherType::IPV6 => {
                let ip = Ipv6HeaderSlice::from_slice(rest).map_err(|error| match error {
                    ipv6::HeaderSliceError::Len(_) => Malformed::Truncated,
                    ipv6::HeaderSliceError::Content(_) => Malformed::IpHeader,
                })?;
                let (body_len, protocol) = (ip.payload_length(), ip.next_header());
                (ip.slice().len(), body_len, protocol, Header::V6(ip))
            }
            _ => return Ok(None),
        };
        let bytes = rest.get(..header_len + usize::from(body_len));
        let bytes = bytes.ok_or(Malformed::Truncated)?;
        Ok(Some(Self {
            ethernet,
            ip,
            protocol,
            bytes,
            body: &bytes[header_len..],
        }))
    }

    /// The datagram's offset in its frame.
    pub(crate) fn offset(&self) -> usize {
        self.ethernet.wire_len()
    }

    #[inline(always)]
    pub(crate) fn addresses(&self) -> (IpAddr, IpAddr) {
        match &self.ip {
            Header::V4(ip) => (ip.source_addr().into(), ip.destination_addr().into()),
            Header::V6(ip) => (ip.source_addr().into(), ip.destination_addr().into()),
        }
    }

    /// The datagram's envelope, with the UDP fields left at 0.
    #[inline(always)]
    pub(crate) fn envelope(&self) -> Envelope {
        let (source, destination) = self.addresses();
        let common = Envelope::new(self.ethernet, &Path::new(source, destination), 0);
        match &self.ip {
            Header::V4(ip) => Envelope {
                traffic_class: ip.slice()[1],
                hop_limit: ip.ttl(),
                ip_id: ip.identification(),
                dont_fragment: ip.dont_fragment(),
                ..common
            },
            Header::V6(ip) => Envelope {
                traffic_class: ip.traffic_class(),
                hop_limit: ip.hop_limit(),
                flow_label: ip.flow_label().value(),
                ..common
            },
        }
    }

    pub(crate) fn has_options(&self) -> bool {
        matches!(&self.ip, Header::V4(ip) if !ip.options().is_empty())
    }

    /// Whether the header's checksum is right. IPv6 has none.
    #[inline(always)]
    pub(crate) fn checksum_is_good(&self) -> bool {
        match &self.ip {
            Header::V4(ip) => Sum16BitWords::new().add_slice(ip.slice()).ones_complement() == 0,
            Header::V6(_) => true,
        }
    }
}

pub(crate) enum Icmp {
    V4(Icmpv4Type),
    V6(Icmpv6Type),
}

impl Icmp {
    /// The frame, or `None` if the addresses are of the other version or the data is too long.
    pub(crate) fn frame(self, ethernet: Ethernet, path: &Path, data: &[u8]) -> Option<Vec<u8>> {
        // The builder needs an Ethernet header. This dummy is replaced by the real one below.
        let builder = PacketBuilder::ethernet2([0; 6], [0; 6]);
        let mut bytes = Vec::new();
        let ether_type = match (self, path.local, path.remote) {
            (Self::V4(kind), IpAddr::V4(from), IpAddr::V4(to)) => {
                let ip = builder.ipv4(from.octets(), to.octets(), path.hop_limit);
                ip.icmpv4(kind).write_to_vec(&mut bytes, data).ok()?;
                EtherType::IPV4
            }
            (Self::V6(kind), IpAddr::V6(from), IpAddr::V6(to)) => {
                let ip = builder.ipv6(from.octets(), to.octets(), path.hop_limit);
                ip.icmpv6(kind).write_to_vec(&mut bytes, data).ok()?;
                EtherType::IPV6
            }
            _ => return None,
        };
        Some(ethernet.frame(ether_type, &bytes[etherparse::Ethernet2Header::LEN..]))
    }
}
