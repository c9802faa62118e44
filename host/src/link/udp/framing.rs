//! Frames to datagrams, and back.
//!
//! The device deals in whole frames, so the link removes the headers of a sent frame, and rebuilds
//! those of a received datagram. The ICRC covers two fields that a socket does not pass on. Going
//! out, the source port is 4791 and the IPv4 ID is 0, and the ICRC is adjusted to match. Coming in,
//! the ID is solved for from the ICRC, which leaves 16 of its bits as a check.

use std::net::{IpAddr, SocketAddr};

use etherparse::checksum::Sum16BitWords;
use etherparse::{
    Ethernet2Header, Ipv4Header, Ipv6Header, NetSlice, SlicedPacket, TransportSlice, UdpHeader,
};
use libc::{IPPROTO_IP, IPPROTO_IPV6, c_int};
use rockfall_wire::icrc::linear as crc;
use rockfall_wire::{Envelope, Ethernet, Path, ROCE_PORT, icrc};

use crate::sys::datagrams::{Ancillary, DatagramInfo, Outgoing};

pub(super) const HEADROOM: usize = Ethernet2Header::LEN + Ipv6Header::LEN + UdpHeader::LEN;
/// Where the ID is in an IPv4 header. The flags follow it.
const IP_ID_OFFSET: usize = 4;
/// ID 0 and Don't Fragment: what an unconnected socket with `IP_PMTUDISC_DO` sends.
const SENT_ID_AND_FLAGS: [u8; 4] = [0, 0, 0x40, 0];

/// The datagram for a UDP frame, which is assumed to be RoCE. `None` for any other frame.
pub(super) fn unframe(frame: &[u8]) -> Option<Outgoing<'_>> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let TransportSlice::Udp(udp) = packet.transport? else {
        return None;
    };
    let (body, &stored) = udp.payload().split_last_chunk()?;
    let [a, b] = (udp.source_port() ^ ROCE_PORT).to_be_bytes();
    let len_from_udp_header = UdpHeader::LEN + body.len() + icrc::covered_twice(frame);
    let mut icrc = u32::from_le_bytes(stored) ^ crc::effect([a, b, 0, 0], len_from_udp_header);
    let (to, ancillary): (IpAddr, _) = match packet.net? {
        NetSlice::Ipv4(ip) => {
            let (ip, header) = (ip.header(), ip.header().slice());
            let change = std::array::from_fn(|i| header[IP_ID_OFFSET + i] ^ SENT_ID_AND_FLAGS[i]);
            icrc ^= crc::effect(change, header.len() - IP_ID_OFFSET + len_from_udp_header);
            let ancillary = Ancillary::EMPTY
                .with_int(IPPROTO_IP, libc::IP_TOS, header[1].into())
                .with_int(IPPROTO_IP, libc::IP_TTL, ip.ttl().max(1).into());
            (ip.destination_addr().into(), ancillary)
        }
        NetSlice::Ipv6(ip) => {
            let ip = ip.header();
            let ancillary = Ancillary::EMPTY
                .with_int(IPPROTO_IPV6, libc::IPV6_TCLASS, ip.traffic_class().into())
                .with_int(IPPROTO_IPV6, libc::IPV6_HOPLIMIT, ip.hop_limit().into());
            (ip.destination_addr().into(), ancillary)
        }
        NetSlice::Arp(_) => return None,
    };
    Some(Outgoing {
        body,
        trailer: icrc.to_le_bytes(),
        to: SocketAddr::new(to, ROCE_PORT).into(),
        ancillary,
    })
}

/// The path from a received datagram's sender to `local`, and the datagram's source port.
pub(super) fn path_and_port(arrival: &DatagramInfo, local: IpAddr) -> Option<(Path, u16)> {
    let value = |level, kind| match *arrival.ancillary.find(level, kind)? {
        [byte] => Some(byte),
        [a, b, c, d] => Some(c_int::from_ne_bytes([a, b, c, d]) as u8),
        _ => None,
    };
    let (level, class, hops) = match local {
        IpAddr::V4(_) => (IPPROTO_IP, libc::IP_TOS, libc::IP_TTL),
        IpAddr::V6(_) => (IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT),
    };
    let sender = arrival.sender()?;
    let path = Path {
        traffic_class: value(level, class)?,
        hop_limit: value(level, hops)?,
        ..Path::new(sender.ip(), local)
    };
    Some((path, sender.port()))
}

/// Makes a frame of the datagram that follows [`HEADROOM`] in `buffer`.
pub(super) fn reframe<'a>(
    buffer: &'a mut [u8],
    path: &Path,
    source_port: u16,
) -> Option<&'a mut [u8]> {
    let payload_len = buffer.len() - HEADROOM;
    u16::try_from(UdpHeader::LEN + payload_len).ok()?;
    let envelope = Envelope::new(Ethernet::local_for(path), path, source_port);
    let frame = &mut buffer[HEADROOM - envelope.wire_len()..];
    envelope.write(payload_len, &mut frame[..envelope.wire_len()]);
    if path.local.is_ipv4() {
        let seal_as_standard = |frame: &mut [u8]| {
            icrc::seal(frame);
            0
        };
        let id = solve_ip_id(frame, seal_as_standard)
            .or_else(|| solve_ip_id(frame, icrc::seal_as_rxe))
            .unwrap_or(0);
        let header = &mut frame[Ethernet2Header::LEN..][..Ipv4Header::MIN_LEN];
        header[IP_ID_OFFSET..][..2].copy_from_slice(&id.to_be_bytes());
        // The checksum was computed with an ID of 0, so only the ID is added (RFC 1624).
        let sum = Sum16BitWords::new().add_2bytes([!header[10], !header[11]]);
        let checksum = sum.add_2bytes(id.to_be_bytes()).ones_complement();
        header[10..12].copy_from_slice(&checksum.to_ne_bytes());
    }
    Some(frame)
}

/// Finds the IPv4 ID for which the ICRC is right, in a frame whose ID is 0. `seal` writes one form
/// of ICRC into a frame, and returns how many bytes that form covers twice.
fn solve_ip_id(frame: &mut [u8], seal: fn(&mut [u8]) -> usize) -> Option<u16> {
    let stored = *frame.last_chunk()?;
    let covered_twice = seal(frame);
    let computed = std::mem::replace(frame.last_chunk_mut()?, stored);
    let distance = frame.len() + covered_twice - icrc::LEN - Ethernet2Header::LEN - IP_ID_OFFSET;
    match crc::cause(
        u32::from_le_bytes(stored) ^ u32::from_le_bytes(computed),
        distance,
    ) {
        [high, low, 0, 0] => Some(u16::from_be_bytes([high, low])),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use rockfall_wire::{Headers, Packet, Qpn};

    use super::*;

    fn frame(path: &Path, ip_id: u16, source_port: u16, payload: &[u8]) -> Vec<u8> {
        let envelope = Envelope {
            ip_id,
            ..Envelope::new(Ethernet::local_for(path), path, source_port)
        };
        Packet {
            envelope,
            headers: Headers::mad(Default::default()),
            payload,
        }
        .to_vec()
    }

    fn paths() -> [Path; 2] {
        [["192.0.2.2", "192.0.2.1"], ["2001:db8::2", "2001:db8::1"]].map(|addresses| {
            let [from, to] = addresses.map(|text| text.parse().unwrap());
            Path {
                traffic_class: 0x6a,
                ..Path::new(from, to)
            }
        })
    }

    fn received(payload: &[u8], path: &Path, source_port: u16) -> Vec<u8> {
        let mut buffer = [&[0; HEADROOM], payload].concat();
        reframe(&mut buffer, path, source_port).unwrap().to_vec()
    }

    #[test]
    fn a_received_frame_is_rebuilt_with_its_ipv4_id() {
        for path in paths() {
            for (ip_id, len) in [(0, 0), (1, 256), (0xbeef, 4096), (0xffff, 1021)] {
                let sent = frame(&path, ip_id, 0xc123, &vec![7; len]);
                let payload = &sent[Packet::parse(&sent).unwrap().envelope.wire_len()..];
                assert_eq!(received(payload, &path, 0xc123), sent);

                let mut damaged = payload.to_vec();
                damaged[13] ^= 1;
                assert!(!icrc::is_good(&received(&damaged, &path, 0xc123)));
            }
        }
    }

    #[test]
    fn a_sent_icrc_fits_what_the_socket_sends_unless_it_was_wrong() {
        for path in paths() {
            let on_wire = frame(&path, 0, ROCE_PORT, &[7; 300]);
            let icrc = on_wire.last_chunk().unwrap();
            let mut sent = frame(
                &path,
                0x1234,
                rockfall_wire::source_port(Qpn::GSI),
                &[7; 300],
            );
            assert_eq!(&unframe(&sent).unwrap().trailer, icrc);
            *sent.last_mut().unwrap() ^= 1;
            assert_ne!(&unframe(&sent).unwrap().trailer, icrc);
        }
    }

    #[test]
    fn a_flush_keeps_the_icrc_that_rxe_gives_it() {
        for path in paths() {
            let flush = |ip_id, source_port| {
                let mut frame = frame(&path, ip_id, source_port, &[7; 12]);
                let bth = Packet::parse(&frame).unwrap().envelope.wire_len();
                frame[bth] = 0x1c; // The opcode of an RC FLUSH.
                icrc::seal_as_rxe(&mut frame);
                (frame, bth)
            };
            let (sent, bth) = flush(0x1234, 0xc123);
            assert_eq!(received(&sent[bth..], &path, 0xc123), sent);
            let trailer = unframe(&sent).unwrap().trailer;
            assert_eq!(Some(&trailer), flush(0, ROCE_PORT).0.last_chunk());
        }
    }

    #[test]
    fn a_runt_is_passed_on_for_the_device_to_count() {
        for path in paths() {
            for len in 0..20 {
                assert!(Packet::parse(&received(&vec![0x64; len], &path, 1)).is_err());
            }
        }
    }
}
