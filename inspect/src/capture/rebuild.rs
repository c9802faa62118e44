//! Rebuilds a plain Ethernet frame from a RoCE datagram that is tunnelled, cut or lacks a checksum.

use etherparse::{EtherType, Ipv4Header, Ipv4HeaderSlice, Ipv6Header, UdpHeader};

use super::Unchecked;
use super::layers::RoceDatagram;

/// How a rebuilt frame differs from the captured bytes.
pub(super) struct Rebuilt {
    /// How many of its bytes are real. The rest are zeros.
    pub(super) captured: usize,
    /// Where its BTH begins.
    pub(super) bth_at: usize,
    pub(super) had_wrong_checksum: bool,
}

/// Writes the frame that the sender put on the wire. The UDP length tells how long that was, since
/// a switch that cuts a packet may shorten the IP length too.
pub(super) fn rebuild(
    datagram: &RoceDatagram<'_>,
    frame: &mut Vec<u8>,
) -> Result<Rebuilt, Unchecked> {
    let (udp, _) = UdpHeader::from_slice(datagram.udp).map_err(|_| Unchecked::CutInHeaders)?;
    let ethernet = &datagram.ethernet;
    frame.clear();
    frame.extend(ethernet.destination.0.iter().chain(&ethernet.source.0));
    if let Some(vlan) = ethernet.vlan {
        frame.extend(EtherType::VLAN_TAGGED_FRAME.0.to_be_bytes());
        frame.extend(vlan.0.to_be_bytes());
    }
    let had_wrong_checksum = match datagram.source.is_ipv4() {
        true => write_ipv4(datagram.header, udp.length, frame),
        false => write_ipv6(datagram.header, udp.length, frame),
    };
    let had_wrong_checksum = had_wrong_checksum.ok_or(Unchecked::Malformed)?;
    let bth_at = frame.len() + UdpHeader::LEN;
    let end = frame.len() + usize::from(udp.length);
    frame.extend_from_slice(datagram.udp);
    let captured = frame.len().min(end);
    frame.resize(end, 0);
    Ok(Rebuilt {
        captured,
        bth_at,
        had_wrong_checksum,
    })
}

/// Writes the header, and returns whether its checksum was wrong. `None` if the header has options,
/// which RoCE does not allow.
fn write_ipv4(header: &[u8], udp_len: u16, frame: &mut Vec<u8>) -> Option<bool> {
    let header: &[u8; Ipv4Header::MIN_LEN] = header.try_into().ok()?;
    let mut ip = Ipv4HeaderSlice::from_slice(header).ok()?.to_header();
    let had_wrong_checksum = ip.header_checksum != ip.calc_header_checksum();
    let total_len = udp_len.checked_add(Ipv4Header::MIN_LEN_U16)?;
    if ip.total_len < total_len {
        (ip.total_len, ip.more_fragments) = (total_len, false);
    }
    ip.header_checksum = ip.calc_header_checksum();
    frame.extend(EtherType::IPV4.0.to_be_bytes());
    frame.extend(ip.to_bytes());
    Some(had_wrong_checksum)
}

fn write_ipv6(header: &[u8], udp_len: u16, frame: &mut Vec<u8>) -> Option<bool> {
    let (mut ip, extensions) = Ipv6Header::from_slice(header).ok()?;
    ip.payload_length = ip.payload_length.max(udp_len);
    frame.extend(EtherType::IPV6.0.to_be_bytes());
    frame.extend(ip.to_bytes());
    extensions.is_empty().then_some(false)
}
