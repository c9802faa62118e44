//! The outer headers of a RoCEv2 packet: Ethernet, a VLAN tag, IP and UDP.

use std::net::{IpAddr, Ipv4Addr};

use etherparse::{
    EtherType, Ethernet2Header, IpDscp, IpEcn, IpNumber, Ipv4Header, Ipv6FlowLabel, Ipv6Header,
    UdpHeader,
};

use crate::{Gid, Mac, Malformed, Path};

/// The UDP destination port of RoCEv2.
pub const ROCE_PORT: u16 = 4791;

const VLAN_TAG_LEN: usize = 4;

/// An 802.1Q tag, as its 16 bits: priority, drop eligibility and id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vlan(pub u16);

impl Vlan {
    /// The id. 0 means that the tag only carries a priority.
    pub const fn id(self) -> u16 {
        self.0 & 0x0fff
    }
}

/// An Ethernet header, with its VLAN tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ethernet {
    /// The sender.
    pub source: Mac,
    /// The receiver.
    pub destination: Mac,
    /// The tag, if there is one.
    pub vlan: Option<Vlan>,
}

impl Ethernet {
    /// Parses the header at the start of a frame, with at most one VLAN tag.
    #[inline]
    pub fn parse(frame: &[u8]) -> Result<Self, Malformed> {
        Self::read(frame).map(|(ethernet, ..)| ethernet)
    }

    /// The untagged header for `path`, if both ends have the addresses of [`Mac::local_for`].
    pub fn local_for(path: &Path) -> Self {
        Self {
            source: Mac::local_for(path.local),
            destination: Mac::local_for(path.remote),
            vlan: None,
        }
    }

    /// The header of an answer to this frame.
    pub const fn reversed(self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            vlan: self.vlan,
        }
    }

    #[inline(always)]
    pub(crate) fn read(frame: &[u8]) -> Result<(Self, EtherType, &[u8]), Malformed> {
        let (header, rest) =
            Ethernet2Header::from_slice(frame).map_err(|_| Malformed::Truncated)?;
        let mut ethernet = Self {
            source: Mac(header.source),
            destination: Mac(header.destination),
            vlan: None,
        };
        if header.ether_type != EtherType::VLAN_TAGGED_FRAME {
            return Ok((ethernet, header.ether_type, rest));
        }
        let (&[a, b, c, d], rest) = rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        ethernet.vlan = Some(Vlan(u16::from_be_bytes([a, b])));
        Ok((ethernet, EtherType(u16::from_be_bytes([c, d])), rest))
    }

    /// How many bytes the header takes.
    pub const fn wire_len(&self) -> usize {
        Ethernet2Header::LEN + if self.vlan.is_some() { VLAN_TAG_LEN } else { 0 }
    }

    /// Writes the header at the front of `out`, and returns the rest.
    pub(crate) fn write<'a>(&self, ether_type: EtherType, out: &'a mut [u8]) -> &'a mut [u8] {
        let (header, rest) = out.split_at_mut(self.wire_len());
        header[..6].copy_from_slice(&self.destination.0);
        header[6..12].copy_from_slice(&self.source.0);
        if let Some(Vlan(tag)) = self.vlan {
            header[12..14].copy_from_slice(&EtherType::VLAN_TAGGED_FRAME.0.to_be_bytes());
            header[14..16].copy_from_slice(&tag.to_be_bytes());
        }
        header[self.wire_len() - 2..].copy_from_slice(&ether_type.0.to_be_bytes());
        rest
    }

    /// Allocates a frame with this header and `body`. Not for the data path.
    pub(crate) fn frame(&self, ether_type: EtherType, body: &[u8]) -> Vec<u8> {
        let mut frame = vec![0; self.wire_len() + body.len()];
        self.write(ether_type, &mut frame).copy_from_slice(body);
        frame
    }
}

/// The ECN field: the low two bits of the traffic class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecn {
    /// The sender does not react to marks.
    NotEct = 0,
    /// The sender reacts to marks.
    Ect1 = 1,
    /// The same meaning as `Ect1`. NICs send this value.
    Ect0 = 2,
    /// Congestion experienced: a switch marked the packet.
    Ce = 3,
}

impl Ecn {
    /// The ECN field of a traffic class.
    pub const fn of(traffic_class: u8) -> Self {
        [Self::NotEct, Self::Ect1, Self::Ect0, Self::Ce][traffic_class as usize % 4]
    }

    /// The traffic class with this in its ECN field.
    pub const fn within(self, traffic_class: u8) -> u8 {
        traffic_class & !0x3 | self as u8
    }
}

/// The headers before the BTH, without the lengths and the IPv4 checksum, which are computed.
///
/// It is written as IPv4 if both addresses are IPv4, and otherwise as IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The link's header.
    pub ethernet: Ethernet,
    /// The sender.
    pub source: IpAddr,
    /// The receiver.
    pub destination: IpAddr,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The IPv6 hop limit, or the IPv4 TTL.
    pub hop_limit: u8,
    /// IPv6 only.
    pub flow_label: u32,
    /// The IPv4 identification field. The ICRC covers it.
    pub ip_id: u16,
    /// IPv4 only.
    pub dont_fragment: bool,
    /// The UDP source port: entropy for multipath routing. It does not identify a flow.
    pub source_port: u16,
    /// RoCE leaves it zero, but segmentation offload fills it in.
    pub udp_checksum: u16,
}

impl Envelope {
    /// The envelope of a packet sent along `path`.
    pub const fn new(ethernet: Ethernet, path: &Path, source_port: u16) -> Self {
        Self {
            ethernet,
            source: path.local,
            destination: path.remote,
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
            flow_label: path.flow_label,
            ip_id: 0,
            dont_fragment: true,
            source_port,
            udp_checksum: 0,
        }
    }

    /// The path back to the sender, with the same DSCP and without the ECN bits.
    pub const fn return_path(&self) -> Path {
        Path {
            traffic_class: Ecn::NotEct.within(self.traffic_class),
            flow_label: self.flow_label,
            ..Path::new(self.destination, self.source)
        }
    }

    /// The envelope of the receiver's answer.
    pub const fn reply(&self) -> Self {
        Self::new(
            self.ethernet.reversed(),
            &self.return_path(),
            self.source_port,
        )
    }

    /// The ECN field.
    pub const fn ecn(&self) -> Ecn {
        Ecn::of(self.traffic_class)
    }

    fn ipv4_addresses(&self) -> Option<(Ipv4Addr, Ipv4Addr)> {
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => Some((source, destination)),
            _ => None,
        }
    }

    fn ip_len(&self) -> usize {
        match self.ipv4_addresses() {
            Some(_) => Ipv4Header::MIN_LEN,
            None => Ipv6Header::LEN,
        }
    }

    /// How many bytes come before the BTH.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.ethernet.wire_len() + self.ip_len() + UdpHeader::LEN
    }

    /// Writes the headers into `out`, which must be [`wire_len`](Self::wire_len) bytes long.
    pub fn write(&self, udp_payload_len: usize, out: &mut [u8]) {
        let udp = UdpHeader {
            source_port: self.source_port,
            destination_port: ROCE_PORT,
            length: (UdpHeader::LEN + udp_payload_len) as u16,
            checksum: self.udp_checksum,
        };
        let ether_type = match self.ipv4_addresses() {
            Some(_) => EtherType::IPV4,
            None => EtherType::IPV6,
        };
        let (ip, rest) = self
            .ethernet
            .write(ether_type, out)
            .split_at_mut(self.ip_len());
        self.write_ip(udp.length, ip);
        rest.copy_from_slice(&udp.to_bytes());
    }

    /// The 40 bytes that a UD receive begins with: the IPv6 header, or zeros and the IPv4 header.
    pub(crate) fn grh(&self, udp_payload_len: usize) -> [u8; Ipv6Header::LEN] {
        let mut grh = [0; Ipv6Header::LEN];
        let udp_len = (UdpHeader::LEN + udp_payload_len) as u16;
        self.write_ip(udp_len, &mut grh[Ipv6Header::LEN - self.ip_len()..]);
        grh
    }

    fn write_ip(&self, udp_len: u16, out: &mut [u8]) {
        match self.ipv4_addresses() {
            Some(addresses) => out.copy_from_slice(&self.ipv4(addresses, udp_len).to_bytes()),
            None => out.copy_from_slice(&self.ipv6(udp_len).to_bytes()),
        }
    }

    fn ipv4(&self, (source, destination): (Ipv4Addr, Ipv4Addr), udp_len: u16) -> Ipv4Header {
        let mut header = Ipv4Header {
            dscp: IpDscp::try_new(self.traffic_class >> 2).unwrap_or_default(),
            ecn: IpEcn::try_new(self.traffic_class & 0x3).unwrap_or_default(),
            total_len: udp_len.wrapping_add(Ipv4Header::MIN_LEN_U16),
            identification: self.ip_id,
            dont_fragment: self.dont_fragment,
            time_to_live: self.hop_limit,
            protocol: IpNumber::UDP,
            source: source.octets(),
            destination: destination.octets(),
            ..Ipv4Header::default()
        };
        header.header_checksum = header.calc_header_checksum();
        header
    }

    fn ipv6(&self, udp_len: u16) -> Ipv6Header {
        Ipv6Header {
            traffic_class: self.traffic_class,
            flow_label: Ipv6FlowLabel::try_new(self.flow_label & Ipv6FlowLabel::MAX_U32)
                .unwrap_or_default(),
            payload_length: udp_len,
            next_header: IpNumber::UDP,
            hop_limit: self.hop_limit,
            source: Gid::from(self.source).0,
            destination: Gid::from(self.destination).0,
        }
    }
}
