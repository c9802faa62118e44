//! The invariant CRC that ends every RoCEv2 packet.
//!
//! It is the Ethernet CRC-32, stored little-endian, over eight bytes of ones and then the packet
//! from its IP header on, with ones in every field that a router or a switch may change.
//!
//! rxe departs from this for one opcode. It takes a FLUSH's transport headers for its payload too,
//! so its ICRC covers them twice, and it drops a FLUSH whose ICRC does not. Both forms are good here.

use std::ops::Range;

use etherparse::{IpNumber, Ipv4Header, Ipv6Header, UdpHeader};

use crate::ip::Datagram;
use crate::layout::BTH_LEN;
use crate::{Ethernet, ROCE_PORT};

/// The length of the ICRC.
pub const LEN: usize = 4;

/// Stands for the local route header of InfiniBand.
const PREFIX_LEN: usize = 8;

const FLUSH_OPCODE: u8 = 0x1c;

/// Whether the frame is UDP to the RoCEv2 port and ends in the right ICRC.
pub fn is_good(frame: &[u8]) -> bool {
    locate(frame).is_some_and(|range| matches(&frame[range], 0)) || covered_twice(frame) > 0
}

/// How many bytes the frame's ICRC covers a second time: 0 unless it is a FLUSH as rxe sends it.
pub fn covered_twice(frame: &[u8]) -> usize {
    locate(frame).map_or(0, |range| {
        let repeated = repeated_by_rxe(&frame[range.clone()]);
        let is_as_rxe = repeated > 0 && matches(&frame[range], repeated);
        if is_as_rxe { repeated } else { 0 }
    })
}

/// Gives a frame the ICRC that rxe expects, and returns how many bytes that covers twice.
pub fn seal_as_rxe(frame: &mut [u8]) -> usize {
    locate(frame).map_or(0, |range| {
        let repeated = repeated_by_rxe(&frame[range.clone()]);
        store(&mut frame[range], repeated);
        repeated
    })
}

/// Makes a frame's ICRC right, whatever its transport headers hold.
/// Returns false, and changes nothing, if the frame has no place for one.
pub fn seal(frame: &mut [u8]) -> bool {
    locate(frame)
        .map(|range| seal_datagram(&mut frame[range]))
        .is_some()
}

/// Where the IP datagram is, if it is for the RoCEv2 port and long enough for a BTH and an ICRC.
fn locate(frame: &[u8]) -> Option<Range<usize>> {
    let (ethernet, ether_type, body) = Ethernet::read(frame).ok()?;
    let datagram = Datagram::read(ethernet, ether_type, body).ok()??;
    let (udp, rest) = UdpHeader::from_slice(datagram.body).ok()?;
    let is_roce = datagram.protocol == IpNumber::UDP
        && datagram.header.len() == ip_header_len(datagram.header)
        && udp.destination_port == ROCE_PORT
        && rest.len() >= BTH_LEN + LEN;
    let start = ethernet.wire_len();
    is_roce.then(|| start..start + datagram.header.len() + datagram.body.len())
}

pub(crate) fn seal_datagram(datagram: &mut [u8]) {
    store(datagram, 0);
}

fn repeated_by_rxe(datagram: &[u8]) -> usize {
    let transport = &datagram[ip_header_len(datagram) + UdpHeader::LEN..];
    match transport[0] {
        FLUSH_OPCODE => transport.len() - LEN,
        _ => 0,
    }
}

fn matches(datagram: &[u8], repeated: usize) -> bool {
    let (covered, stored) = datagram.split_at(datagram.len() - LEN);
    stored == compute(covered, repeated)
}

fn store(datagram: &mut [u8], repeated: usize) {
    let (covered, stored) = datagram.split_at_mut(datagram.len() - LEN);
    stored.copy_from_slice(&compute(covered, repeated));
}

fn ip_header_len(datagram: &[u8]) -> usize {
    match datagram[0] >> 4 {
        4 => Ipv4Header::MIN_LEN,
        _ => Ipv6Header::LEN,
    }
}

/// The last `repeated` bytes are covered twice.
fn compute(covered: &[u8], repeated: usize) -> [u8; LEN] {
    let ip_len = ip_header_len(covered);
    let (headers, rest) = covered.split_at(ip_len + UdpHeader::LEN + BTH_LEN);
    let mut buffer = [0xff; PREFIX_LEN + Ipv6Header::LEN + UdpHeader::LEN + BTH_LEN];
    let masked = &mut buffer[..PREFIX_LEN + headers.len()];
    masked[PREFIX_LEN..].copy_from_slice(headers);
    mask(&mut masked[PREFIX_LEN..], ip_len);
    let mut crc = crc32fast::Hasher::new();
    crc.update(masked);
    crc.update(rest);
    if repeated > 0 {
        crc.update(&covered[covered.len() - repeated..]);
    }
    crc.finalize().to_le_bytes()
}

fn mask(headers: &mut [u8], ip_len: usize) {
    let (ip, rest) = headers.split_at_mut(ip_len);
    if ip_len == Ipv4Header::MIN_LEN {
        // Type of service, TTL and checksum.
        for at in [1, 8, 10, 11] {
            ip[at] = 0xff;
        }
    } else {
        // Traffic class, flow label and hop limit.
        ip[0] |= 0x0f;
        for at in [1, 2, 3, 7] {
            ip[at] = 0xff;
        }
    }
    // The UDP checksum, and the BTH's byte of congestion bits.
    for at in [6, 7, UdpHeader::LEN + 4] {
        rest[at] = 0xff;
    }
}
