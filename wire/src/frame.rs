//! Classifies and parses an Ethernet frame: RoCEv2, ARP, NDP, a ping or something else.

use std::net::IpAddr;

use etherparse::{EtherType, Icmpv4Slice, Icmpv4Type, Icmpv6Slice, Icmpv6Type, IpNumber};

use crate::ip::IpDatagram;
use crate::{Echo, Ethernet, Packet, PacketView, Resolution};

/// Why a frame cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
pub enum Malformed {
    /// The frame ends before its headers or lengths say that it does.
    #[error("the frame is cut short")]
    Truncated,
    /// A wrong version, length or checksum, or IP options on a RoCE packet.
    #[error("the IP header is invalid")]
    IpHeader,
    /// The UDP length is not what the IP header leaves for it.
    #[error("the UDP length disagrees with the IP header")]
    UdpLength,
    /// The BTH's version is not 0.
    #[error("the transport version is unknown")]
    TransportVersion,
    /// The opcode is reserved, or belongs to RD or XRC.
    #[error("the opcode is unknown")]
    UnknownOpcode,
    /// The pad count does not bring the payload to a multiple of four bytes.
    #[error("the pad count does not fit the payload")]
    Padding,
    /// A RoCEv2 packet was expected, and the frame is something else.
    #[error("the frame is not RoCEv2")]
    NotRoce,
}

/// What an Ethernet frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A RoCEv2 packet. Its ICRC is not yet checked.
    Roce(Packet<'a>),
    /// An ARP request or reply.
    Arp(Resolution),
    /// A neighbour solicitation or advertisement.
    Ndp(Resolution),
    /// An ICMP echo request. An echo reply is `Other`.
    Echo(Echo<'a>),
    /// Anything else, with its source and destination if it is IP.
    Other(Option<(IpAddr, IpAddr)>),
}

impl<'a> Frame<'a> {
    /// Reads a frame, without its FCS. Bytes after the end of the IP datagram are ignored.
    pub fn parse(frame: &'a [u8]) -> Result<Self, Malformed> {
        if let Some(view) = PacketView::of(frame)? {
            return Ok(Self::Roce(view.packet()));
        }
        if let (_, EtherType::ARP, body) = Ethernet::read(frame)? {
            return Ok(Resolution::read_arp(body)?.map_or(Self::Other(None), Self::Arp));
        }
        let Some(datagram) = IpDatagram::read(frame)? else {
            return Ok(Self::Other(None));
        };
        let icmp = match datagram.protocol {
            IpNumber::ICMP => Self::read_icmpv4(&datagram),
            IpNumber::IPV6_ICMP => Self::read_icmpv6(&datagram),
            _ => None,
        };
        Ok(icmp.unwrap_or(Self::Other(Some(datagram.addresses()))))
    }

    /// The frame's source and destination IP addresses. For ARP and NDP, the sender and the target.
    #[inline]
    pub fn addresses(&self) -> Option<(IpAddr, IpAddr)> {
        match self {
            Self::Roce(Packet { envelope, .. }) => Some((envelope.source, envelope.destination)),
            Self::Arp(message) | Self::Ndp(message) => Some((message.sender, message.target)),
            Self::Echo(echo) => Some((echo.source, echo.destination)),
            Self::Other(addresses) => *addresses,
        }
    }

    fn read_icmpv4(datagram: &IpDatagram<'a>) -> Option<Self> {
        let icmp = Icmpv4Slice::from_slice(datagram.body).ok()?;
        let Icmpv4Type::EchoRequest(header) = icmp.icmp_type() else {
            return None;
        };
        let echo = Echo::new(&datagram.envelope(), header, icmp.payload());
        Some(Self::Echo(echo))
    }

    fn read_icmpv6(datagram: &IpDatagram<'a>) -> Option<Self> {
        let icmp = Icmpv6Slice::from_slice(datagram.body).ok()?;
        let envelope = &datagram.envelope();
        match icmp.icmp_type() {
            Icmpv6Type::EchoRequest(header) => {
                Some(Self::Echo(Echo::new(envelope, header, icmp.payload())))
            }
            kind => Resolution::read_ndp(envelope, &kind, icmp.payload()).map(Self::Ndp),
        }
    }
}
