//! The invariant CRC that ends every RoCEv2 packet.
//!
//! It is the Ethernet CRC-32, stored little-endian, over eight bytes of ones and then the packet
//! from its IP header on, with ones in every field that a router or a switch may change.
//!
//! rxe differs for one opcode. It also treats a FLUSH's transport headers as payload, so its ICRC
//! covers them twice, and it drops a FLUSH with a standard ICRC. Both forms are accepted here.

mod fold;
pub mod linear;

use std::ops::Range;

use etherparse::{IpNumber, Ipv4Header, Ipv6Header, UdpHeader};

use crate::ROCE_PORT;
use crate::ip::IpDatagram;
use crate::layout::BTH_LEN;

/// The length of the ICRC.
pub const LEN: usize = 4;

/// The CRC of the eight bytes of ones that stand for InfiniBand's local route header.
const CRC_OF_PREFIX: u32 = 0x2144_df1c;

const FLUSH_OPCODE: u8 = 0x1c;

/// Whether the frame is UDP to the RoCEv2 port and ends in the right ICRC.
pub fn is_good(frame: &[u8]) -> bool {
    datagram_range(frame).is_some_and(|range| is_good_in(&frame[range]))
}

pub(crate) fn is_good_in(datagram: &[u8]) -> bool {
    icrc_matches(datagram, 0) || covered_twice_in(datagram) > 0
}

/// The UDP source port that would make the frame's ICRC correct, if there is one. Corruption
/// elsewhere in the frame gives a false result once in 65,536 times.
pub fn fitting_source_port(frame: &[u8]) -> Option<u16> {
    let datagram = &frame[datagram_range(frame)?];
    let (covered, stored) = datagram.split_last_chunk::<LEN>()?;
    let udp = &covered[ip_header_len(covered)..];
    let solve = |repeated_len| {
        let effect =
            u32::from_le_bytes(*stored) ^ u32::from_le_bytes(compute(covered, repeated_len));
        match linear::cause(effect, udp.len() + repeated_len) {
            [high, low, 0, 0] => Some(u16::from_be_bytes([udp[0] ^ high, udp[1] ^ low])),
            _ => None,
        }
    };
    let repeated_len = Some(bytes_repeated_by_rxe(datagram)).filter(|&bytes| bytes > 0);
    solve(0).or_else(|| solve(repeated_len?))
}

/// How many bytes the frame's ICRC covers a second time: 0 unless it is a FLUSH as rxe sends it.
pub fn covered_twice(frame: &[u8]) -> usize {
    datagram_range(frame).map_or(0, |range| covered_twice_in(&frame[range]))
}

fn covered_twice_in(datagram: &[u8]) -> usize {
    let repeated_len = bytes_repeated_by_rxe(datagram);
    let is_as_rxe = repeated_len > 0 && icrc_matches(datagram, repeated_len);
    if is_as_rxe { repeated_len } else { 0 }
}

/// Gives a frame the ICRC that rxe expects, and returns how many bytes that covers twice.
pub fn seal_as_rxe(frame: &mut [u8]) -> usize {
    datagram_range(frame).map_or(0, |range| {
        let repeated_len = bytes_repeated_by_rxe(&frame[range.clone()]);
        store_icrc(&mut frame[range], repeated_len);
        repeated_len
    })
}

/// Writes the standard ICRC, even if the transport headers are invalid. Returns false, and changes
/// nothing, unless the frame is UDP to the RoCEv2 port with room for a BTH and an ICRC.
pub fn seal(frame: &mut [u8]) -> bool {
    datagram_range(frame)
        .map(|range| seal_datagram(&mut frame[range]))
        .is_some()
}

/// Where the IP datagram is, if it is for the RoCEv2 port and long enough for a BTH and an ICRC.
fn datagram_range(frame: &[u8]) -> Option<Range<usize>> {
    let datagram = IpDatagram::read(frame).ok()??;
    let (udp, rest) = UdpHeader::from_slice(datagram.body).ok()?;
    let is_roce = datagram.protocol == IpNumber::UDP
        && !datagram.has_options()
        && udp.destination_port == ROCE_PORT
        && rest.len() >= BTH_LEN + LEN;
    let start = datagram.offset();
    is_roce.then(|| start..start + datagram.bytes.len())
}

pub(crate) fn seal_datagram(datagram: &mut [u8]) {
    store_icrc(datagram, 0);
}

fn bytes_repeated_by_rxe(datagram: &[u8]) -> usize {
    let transport = &datagram[ip_header_len(datagram) + UdpHeader::LEN..];
    match transport[0] {
        FLUSH_OPCODE => transport.len() - LEN,
        _ => 0,
    }
}

fn icrc_matches(datagram: &[u8], repeated_len: usize) -> bool {
    let (covered, stored) = datagram.split_at(datagram.len() - LEN);
    stored == compute(covered, repeated_len)
}

fn store_icrc(datagram: &mut [u8], repeated_len: usize) {
    let (covered, stored) = datagram.split_at_mut(datagram.len() - LEN);
    stored.copy_from_slice(&compute(covered, repeated_len));
}

fn ip_header_len(datagram: &[u8]) -> usize {
    match datagram[0] >> 4 {
        4 => Ipv4Header::MIN_LEN,
        _ => Ipv6Header::LEN,
    }
}

/// The ICRC of `covered`, an IP datagram without its ICRC. The last `repeated_len` count twice.
fn compute(covered: &[u8], repeated_len: usize) -> [u8; LEN] {
    let mut crc = crc32fast::Hasher::new_with_initial(CRC_OF_PREFIX);
    let headers_len = match ip_header_len(covered) {
        Ipv4Header::MIN_LEN => add_masked(&mut crc, covered, &IPV4_MASK),
        _ => add_masked(&mut crc, covered, &IPV6_MASK),
    };
    fold::update(&mut crc, &covered[headers_len..]);
    if repeated_len > 0 {
        crc.update(&covered[covered.len() - repeated_len..]);
    }
    crc.finalize().to_le_bytes()
}

/// Adds the first `N` bytes to the CRC, each ORed with its byte of `mask`. Returns `N`.
fn add_masked<const N: usize>(crc: &mut crc32fast::Hasher, bytes: &[u8], mask: &[u8; N]) -> usize {
    let bytes = &bytes[..N];
    crc.update(&std::array::from_fn::<_, N, _>(|at| bytes[at] | mask[at]));
    N
}

/// The fields that the ICRC treats as ones: type of service, TTL and checksum.
const IPV4_MASK: [u8; Ipv4Header::MIN_LEN + UdpHeader::LEN + BTH_LEN] =
    mask(&[0, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0, 0xff, 0xff]);
/// The fields that the ICRC treats as ones: traffic class, flow label and hop limit.
const IPV6_MASK: [u8; Ipv6Header::LEN + UdpHeader::LEN + BTH_LEN] =
    mask(&[0x0f, 0xff, 0xff, 0xff, 0, 0, 0, 0xff]);

/// To the mask of an IP header's first bytes, adds the UDP checksum and the BTH's congestion bits.
const fn mask<const N: usize>(ip: &[u8]) -> [u8; N] {
    let (mut mask, bth) = ([0; N], N - BTH_LEN);
    mask.split_at_mut(ip.len()).0.copy_from_slice(ip);
    (mask[bth - 2], mask[bth - 1], mask[bth + 4]) = (0xff, 0xff, 0xff);
    mask
}
