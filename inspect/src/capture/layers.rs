//! Finds what a frame carries, under any stack of tags and tunnels.
//!
//! Lengths and checksums are not trusted: a switch cuts what it mirrors, and offload leaves a
//! checksum for later. Each layer takes some bytes, so the search ends with the frame.

use std::net::IpAddr;
use std::ops::ControlFlow::{self, Break, Continue};

use etherparse::{EtherType, IpNumber, Ipv6ExtensionSlice, LaxIpSlice};
use rockfall_wire::{Ethernet, Gid, Mac, ROCE_PORT, Vlan};

use super::OtherProtocol;
use super::versions::Hosts;

const ROCE_V1: EtherType = EtherType(0x8915);
const MPLS: EtherType = EtherType(0x8847);
const BRIDGED_ETHERNET: EtherType = EtherType(0x6558);
const ERSPAN_1_OR_2: EtherType = EtherType(0x88be);
const ERSPAN_3: EtherType = EtherType(0x22eb);
/// What Mellanox's switches put in GRE in place of ERSPAN.
const MELLANOX_MIRROR: EtherType = EtherType(0x8949);
const ARISTA_TIMESTAMP: EtherType = EtherType(0xd28b);
const BACKBONE_TAG: EtherType = EtherType(0x88e7);
const PORT_EXTENDER_TAG: EtherType = EtherType(0x893f);
const VN_TAG: EtherType = EtherType(0x8926);
const FLOW_CONTROL: EtherType = EtherType(0x8808);
const LLDP: EtherType = EtherType(0x88cc);

const VXLAN_PORT: u16 = 4789;
const LINUX_VXLAN_PORT: u16 = 8472;
const VXLAN_GPE_PORT: u16 = 4790;
const GENEVE_PORT: u16 = 6081;
const GRE_PORT: u16 = 4754;
const MPLS_PORT: u16 = 6635;

/// The innermost thing in a frame.
pub(super) enum Content<'a> {
    Roce(RoceDatagram<'a>),
    /// Holds the sender and the receiver, unless the GRH is cut short.
    RoceV1(Option<Hosts>),
    Other(OtherProtocol),
}

/// An IP datagram for RoCEv2's port, as far as it was captured.
pub(super) struct RoceDatagram<'a> {
    /// The innermost Ethernet header and VLAN tag, which are those that the sending host set.
    pub(super) ethernet: Ethernet,
    pub(super) source: IpAddr,
    /// The IP header, with any options and extensions.
    pub(super) header: &'a [u8],
    pub(super) udp: &'a [u8],
}

enum FrameLayer {
    Ethernet,
    Typed(EtherType),
    Ip,
    Gre,
}

/// The next layer and its bytes, or what was found. `None` if the frame ends first.
type NextLayer<'a> = Option<ControlFlow<Content<'a>, (FrameLayer, &'a [u8])>>;

pub(super) fn content(frame: &[u8]) -> Content<'_> {
    let mut ethernet = Ethernet::default();
    let mut next = (FrameLayer::Ethernet, frame);
    loop {
        let step = match next {
            (FrameLayer::Ethernet, bytes) => after_mac_addresses(bytes, &mut ethernet),
            (FrameLayer::Typed(kind), bytes) => after_ether_type(kind, bytes, &mut ethernet),
            (FrameLayer::Ip, bytes) => ip(bytes, ethernet),
            (FrameLayer::Gre, bytes) => gre(bytes),
        };
        match step {
            Some(Continue(inner)) => next = inner,
            Some(Break(content)) => return content,
            None => return Content::Other(OtherProtocol::Unreadable),
        }
    }
}

/// Whether a frame holds a known protocol. A frame that is read at the wrong offset does not.
pub(super) fn is_recognised(frame: &[u8]) -> bool {
    !matches!(
        content(frame),
        Content::Other(OtherProtocol::OtherEthernet | OtherProtocol::Unreadable)
    )
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn layer_at(at: usize, layer: FrameLayer, bytes: &[u8]) -> NextLayer<'_> {
    Some(Continue((layer, bytes.get(at..)?)))
}

/// Reads the EtherType at offset `at`, and continues with the layer that it names.
fn next_type(at: usize, bytes: &[u8]) -> NextLayer<'_> {
    layer_at(
        at + 2,
        FrameLayer::Typed(EtherType(u16_at(bytes, at)?)),
        bytes,
    )
}

fn found_other(protocol: OtherProtocol) -> NextLayer<'static> {
    Some(Break(Content::Other(protocol)))
}

fn after_mac_addresses<'a>(bytes: &'a [u8], ethernet: &mut Ethernet) -> NextLayer<'a> {
    let (destination, rest) = bytes.split_first_chunk()?;
    *ethernet = Ethernet {
        destination: Mac(*destination),
        source: Mac(*rest.first_chunk()?),
        vlan: None,
    };
    next_type(12, bytes)
}

fn after_ether_type<'a>(
    kind: EtherType,
    bytes: &'a [u8],
    ethernet: &mut Ethernet,
) -> NextLayer<'a> {
    match kind {
        EtherType::IPV4 | EtherType::IPV6 => layer_at(0, FrameLayer::Ip, bytes),
        EtherType(0x8100 | 0x88a8 | 0x9100 | 0x9200 | 0x9300) => {
            ethernet.vlan = Some(Vlan(u16_at(bytes, 0)?));
            next_type(2, bytes)
        }
        VN_TAG => next_type(4, bytes),
        PORT_EXTENDER_TAG => next_type(6, bytes),
        BACKBONE_TAG => layer_at(4, FrameLayer::Ethernet, bytes),
        BRIDGED_ETHERNET => layer_at(0, FrameLayer::Ethernet, bytes),
        ERSPAN_1_OR_2 | ERSPAN_3 => erspan(bytes, ethernet),
        MELLANOX_MIRROR => layer_at(22, FrameLayer::Ethernet, bytes),
        // The version says whether the time has 48 bits or 64.
        ARISTA_TIMESTAMP if bytes.get(3)? >> 4 == 2 => next_type(10, bytes),
        ARISTA_TIMESTAMP => next_type(12, bytes),
        MPLS => mpls(bytes),
        // 802.3: a length in place of the EtherType, and then LLC and SNAP headers.
        EtherType(..=1500) if bytes.starts_with(&[0xaa, 0xaa, 3, 0, 0, 0]) => next_type(6, bytes),
        ROCE_V1 => Some(Break(Content::RoceV1(grh_hosts(bytes, ethernet)))),
        EtherType::ARP => found_other(OtherProtocol::Arp),
        FLOW_CONTROL => found_other(OtherProtocol::Pause),
        LLDP => found_other(OtherProtocol::Lldp),
        _ => found_other(OtherProtocol::OtherEthernet),
    }
}

fn grh_hosts(grh: &[u8], ethernet: &Ethernet) -> Option<Hosts> {
    let gid = |at: usize| Some(Gid(*grh.get(at..)?.first_chunk()?));
    Some(Hosts {
        ips: [gid(8)?, gid(24)?].map(IpAddr::from),
        macs: [ethernet.source, ethernet.destination],
    })
}

fn erspan<'a>(bytes: &'a [u8], ethernet: &mut Ethernet) -> NextLayer<'a> {
    if bytes.first()? >> 4 != 2 {
        let step = after_mac_addresses(bytes.get(8..)?, ethernet);
        // Type II may keep the frame's tag in its own header, and not in the frame.
        let (id, session) = (u16_at(bytes, 0)? & 0x0fff, u16_at(bytes, 2)?);
        let is_tag_removed = session >> 11 & 3 == 2;
        ethernet.vlan = is_tag_removed.then_some(Vlan(session & 0xe000 | id));
        return step;
    }
    let flags = u16_at(bytes, 10)?;
    let (has_subheader, is_ip) = (flags & 1 != 0, flags >> 10 & 0x1f == 2);
    let inner = if is_ip {
        FrameLayer::Ip
    } else {
        FrameLayer::Ethernet
    };
    layer_at(if has_subheader { 20 } else { 12 }, inner, bytes)
}

/// MPLS does not name its payload's protocol, so the payload's first four bits decide.
fn mpls(bytes: &[u8]) -> NextLayer<'_> {
    let labels = bytes.as_chunks::<4>().0.iter();
    let end = 4 * (labels.take_while(|label| label[2] & 1 == 0).count() + 1);
    match bytes.get(end)? >> 4 {
        4 | 6 => layer_at(end, FrameLayer::Ip, bytes),
        0 => layer_at(end + 4, FrameLayer::Ethernet, bytes),
        _ => layer_at(end, FrameLayer::Ethernet, bytes),
    }
}

fn ip(bytes: &[u8], ethernet: Ethernet) -> NextLayer<'_> {
    let (ip, _) = LaxIpSlice::from_slice(bytes).ok()?;
    // A first fragment is read as a frame that was cut.
    if is_later_fragment(&ip) {
        return found_other(OtherProtocol::Fragment);
    }
    let body = ip.payload().payload;
    match ip.payload_ip_number() {
        IpNumber::UDP if u16_at(body, 2)? == ROCE_PORT => {
            Some(Break(Content::Roce(RoceDatagram {
                ethernet,
                source: ip.source_addr(),
                header: bytes.get(..body.as_ptr().addr() - bytes.as_ptr().addr())?,
                udp: body,
            })))
        }
        IpNumber::UDP => udp(body),
        IpNumber::IPV4 | IpNumber::IPV6 => layer_at(0, FrameLayer::Ip, body),
        IpNumber::GRE => layer_at(0, FrameLayer::Gre, body),
        IpNumber::TCP => found_other(OtherProtocol::Tcp),
        IpNumber::ICMP | IpNumber::IPV6_ICMP => found_other(OtherProtocol::Icmp),
        _ => found_other(OtherProtocol::OtherIp),
    }
}

fn is_later_fragment(ip: &LaxIpSlice<'_>) -> bool {
    match ip {
        LaxIpSlice::Ipv4(ip) => ip.header().fragments_offset().value() > 0,
        LaxIpSlice::Ipv6(ip) => ip.extensions().clone().into_iter().any(
            |it| matches!(it, Ipv6ExtensionSlice::Fragment(it) if it.fragment_offset().value() > 0),
        ),
    }
}

fn udp(bytes: &[u8]) -> NextLayer<'_> {
    match u16_at(bytes, 2)? {
        VXLAN_PORT | LINUX_VXLAN_PORT => layer_at(16, FrameLayer::Ethernet, bytes),
        VXLAN_GPE_PORT => match bytes.get(11)? {
            1 | 2 => layer_at(16, FrameLayer::Ip, bytes),
            _ => layer_at(16, FrameLayer::Ethernet, bytes),
        },
        GENEVE_PORT => {
            let options = 4 * usize::from(bytes.get(8)? & 0x3f);
            let inner = FrameLayer::Typed(EtherType(u16_at(bytes, 10)?));
            layer_at(16 + options, inner, bytes)
        }
        GRE_PORT => layer_at(8, FrameLayer::Gre, bytes),
        MPLS_PORT => layer_at(8, FrameLayer::Typed(MPLS), bytes),
        _ => found_other(OtherProtocol::Udp),
    }
}

fn gre(bytes: &[u8]) -> NextLayer<'_> {
    const CHECKSUM: u16 = 0x8000;
    const KEY: u16 = 0x2000;
    const SEQUENCE: u16 = 0x1000;
    let (flags, kind) = (u16_at(bytes, 0)?, EtherType(u16_at(bytes, 2)?));
    let end = 4 + 4 * (flags & (CHECKSUM | KEY | SEQUENCE)).count_ones() as usize;
    // ERSPAN's type I has no sequence number, and no header of its own.
    match kind == ERSPAN_1_OR_2 && flags & SEQUENCE == 0 {
        true => layer_at(end, FrameLayer::Ethernet, bytes),
        false => layer_at(end, FrameLayer::Typed(kind), bytes),
    }
}
