//! Address resolution: ARP and neighbour discovery, as one kind of message.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::icmpv6::NeighborAdvertisementHeader;
use etherparse::{ArpEthIpv4Packet, ArpOperation, ArpPacket, EtherType, Icmpv6Type};

use crate::ip::Icmp;
use crate::{Envelope, Ethernet, Mac, Malformed, Path, Vlan};

/// Neighbour discovery is valid only with this hop limit, which shows that no router forwarded it.
const NDP_HOP_LIMIT: u8 = 255;
const SOURCE_LINK_OPTION: u8 = 1;
const TARGET_LINK_OPTION: u8 = 2;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// A request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResolutionKind {
    /// Asks for the MAC address of the target.
    Request,
    /// Gives the sender's MAC address to the target.
    Reply,
}

/// An ARP request or reply, or a neighbour solicitation or advertisement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolution {
    /// Request or reply.
    pub kind: ResolutionKind,
    /// The sender's address. It is unspecified in a probe for a duplicate address.
    pub sender: IpAddr,
    /// The sender's MAC address.
    pub sender_mac: Mac,
    /// In a request, the address to resolve. In a reply, the address of the requester.
    pub target: IpAddr,
}

impl Resolution {
    /// Parses an ARP packet. `None` unless it is a request or a reply for IPv4 on Ethernet.
    pub(crate) fn read_arp(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let packet = ArpPacket::from_slice(bytes).map_err(|_| Malformed::Truncated)?;
        let Ok(arp) = packet.try_eth_ipv4() else {
            return Ok(None);
        };
        let kind = match arp.operation {
            ArpOperation::REQUEST => ResolutionKind::Request,
            ArpOperation::REPLY => ResolutionKind::Reply,
            _ => return Ok(None),
        };
        Ok(Some(Self {
            kind,
            sender: arp.sender_ipv4_addr().into(),
            sender_mac: Mac(arp.sender_mac),
            target: arp.target_ipv4_addr().into(),
        }))
    }

    /// Reads a solicitation or an advertisement.
    pub(crate) fn read_ndp(envelope: &Envelope, kind: &Icmpv6Type, body: &[u8]) -> Option<Self> {
        let (&subject, options) = body.split_first_chunk::<16>()?;
        let (kind, sender, target, option) = match kind {
            Icmpv6Type::NeighborSolicitation => (
                ResolutionKind::Request,
                envelope.source,
                subject.into(),
                SOURCE_LINK_OPTION,
            ),
            Icmpv6Type::NeighborAdvertisement(_) => (
                ResolutionKind::Reply,
                subject.into(),
                envelope.destination,
                TARGET_LINK_OPTION,
            ),
            _ => return None,
        };
        (envelope.hop_limit == NDP_HOP_LIMIT && envelope.source.is_ipv6()).then(|| Self {
            kind,
            sender,
            sender_mac: mac_in_options(options, option).unwrap_or(envelope.ethernet.source),
            target,
        })
    }

    /// Builds the frame. Without `to`, it is broadcast (ARP) or multicast (NDP). `None` if the two
    /// addresses are of different families.
    pub fn frame(&self, to: Option<Mac>, vlan: Option<Vlan>) -> Option<Vec<u8>> {
        let ethernet = |default_destination| Ethernet {
            source: self.sender_mac,
            destination: to.unwrap_or(default_destination),
            vlan,
        };
        match (self.sender, self.target) {
            (IpAddr::V4(sender), IpAddr::V4(target)) => {
                let arp = self.arp(sender, target, to).to_bytes();
                Some(ethernet(Mac::BROADCAST).frame(EtherType::ARP, &arp))
            }
            (IpAddr::V6(sender), IpAddr::V6(target)) => {
                let (icmp, destination, body) = self.ndp(sender, target);
                let path = Path {
                    hop_limit: NDP_HOP_LIMIT,
                    ..Path::new(self.sender, destination.into())
                };
                Icmp::V6(icmp).frame(ethernet(Mac::of_group(path.remote)), &path, &body)
            }
            _ => None,
        }
    }

    fn arp(&self, sender: Ipv4Addr, target: Ipv4Addr, to: Option<Mac>) -> ArpEthIpv4Packet {
        ArpEthIpv4Packet {
            operation: match self.kind {
                ResolutionKind::Request => ArpOperation::REQUEST,
                ResolutionKind::Reply => ArpOperation::REPLY,
            },
            sender_mac: self.sender_mac.0,
            sender_ipv4: sender.octets(),
            target_mac: to.unwrap_or_default().0,
            target_ipv4: target.octets(),
        }
    }

    /// The ICMP type, the IP destination and the body.
    fn ndp(&self, sender: Ipv6Addr, target: Ipv6Addr) -> (Icmpv6Type, Ipv6Addr, Vec<u8>) {
        let body = |subject: Ipv6Addr, option| {
            [&subject.octets()[..], &[option, 1], &self.sender_mac.0].concat()
        };
        match self.kind {
            ResolutionKind::Request => (
                Icmpv6Type::NeighborSolicitation,
                solicited_node(target),
                body(target, SOURCE_LINK_OPTION),
            ),
            ResolutionKind::Reply => {
                // A host that probes for a duplicate address has no address to reply to yet.
                let solicited = !target.is_unspecified();
                let header = NeighborAdvertisementHeader {
                    router: false,
                    solicited,
                    r#override: true,
                };
                (
                    Icmpv6Type::NeighborAdvertisement(header),
                    if solicited { target } else { ALL_NODES },
                    body(sender, TARGET_LINK_OPTION),
                )
            }
        }
    }
}

/// The solicited-node multicast group of an address.
fn solicited_node(ip: Ipv6Addr) -> Ipv6Addr {
    let group = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(group.to_bits() | ip.to_bits() & 0x00ff_ffff)
}

fn mac_in_options(mut options: &[u8], option_kind: u8) -> Option<Mac> {
    while let &[kind, words @ 1..=255, ..] = options {
        let (option, rest) = options.split_at_checked(usize::from(words) * 8)?;
        if kind == option_kind {
            return option[2..].first_chunk().copied().map(Mac);
        }
        options = rest;
    }
    None
}
