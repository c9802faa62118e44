//! Generated frames survive a write and a parse unchanged, and no corruption causes a panic.

use std::net::IpAddr;

use proptest::prelude::*;
use rockfall_wire::*;

fn envelope(ipv6: bool, vlan: Option<Vlan>) -> Envelope {
    let (local, remote) = match ipv6 {
        true => ("2001:db8::1", "2001:db8::2"),
        false => ("192.0.2.1", "192.0.2.2"),
    };
    let path = Path::new(local.parse().unwrap(), remote.parse().unwrap());
    let mut ethernet = Ethernet::local_for(&path);
    ethernet.vlan = vlan;
    Envelope::new(ethernet, &path, 0xc123)
}

/// An RC SEND of five bytes on IPv4. Its BTH starts at [`BTH_OFFSET`].
fn send_frame() -> Vec<u8> {
    frame_of(0x04, b"hello")
}

fn frame_of(opcode: u8, payload: &[u8]) -> Vec<u8> {
    let opcode = Opcode::from_byte(opcode).unwrap();
    let packet = Packet {
        envelope: envelope(false, None),
        headers: Headers::new(Bth::new(opcode, Qpn::new(17), Psn::new(9))),
        payload,
    };
    packet.to_vec()
}

const BTH_OFFSET: usize = 14 + 20 + 8;

/// A valid frame of any opcode, with random bits in all of its other transport header fields.
fn any_frame() -> impl Strategy<Value = Vec<u8>> {
    let opcodes: Vec<_> = (0..=255).filter_map(Opcode::from_byte).collect();
    let parts = (
        prop::sample::select(opcodes),
        any::<(bool, Option<u16>, [u8; 32], [u8; 8])>(),
        prop::collection::vec(any::<u8>(), 0..70),
    );
    parts.prop_map(|(opcode, (ipv6, vlan, bits, more), payload)| {
        let packet = Packet {
            envelope: envelope(ipv6, vlan.map(Vlan)),
            headers: Headers::new(Bth::new(opcode, Qpn::GSI, Psn::new(0))),
            payload: &payload,
        };
        let mut frame = packet.to_vec();
        let headers = &mut frame[packet.envelope.wire_len()..][..packet.headers.wire_len()];
        headers[1] |= more[0] & 0xc0;
        for (byte, bits) in headers[2..].iter_mut().zip(bits.iter().chain(&more)) {
            *byte = *bits;
        }
        assert!(icrc::seal(&mut frame));
        frame
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn every_transport_header_bit_survives_a_parse_and_a_write(frame in any_frame()) {
        prop_assert_eq!(Packet::parse(&frame).unwrap().to_vec(), frame);
    }

    #[test]
    fn the_original_source_port_is_recovered_from_the_icrc(mut frame in any_frame(), as_rxe: bool, port: u16) {
        if as_rxe {
            icrc::seal_as_rxe(&mut frame);
        }
        let envelope = Packet::parse(&frame).unwrap().envelope;
        let udp = envelope.wire_len() - 8;
        frame[udp..][..2].copy_from_slice(&port.to_be_bytes());
        prop_assert_eq!(icrc::fitting_source_port(&frame), Some(envelope.source_port));
        frame[udp + 8 + 11] ^= 1;
        prop_assert_eq!(icrc::fitting_source_port(&frame), None);
    }

    #[test]
    fn a_short_frame_is_reported_as_truncated(frame in any_frame(), cut in any::<prop::sample::Index>()) {
        let cut = &frame[..cut.index(frame.len())];
        prop_assert_eq!(Frame::parse(cut), Err(Malformed::Truncated));
        prop_assert!(!icrc::is_good(cut));
    }

    #[test]
    fn a_damaged_frame_that_parses_can_be_edited(
        mut frame in any_frame(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        for (at, byte) in damage {
            *at.get_mut(&mut frame) = byte;
        }
        let parses = Packet::parse(&frame).is_ok();
        let edited = Packet::edit(&mut frame, |_, headers, _| headers.bth.psn += 1);
        prop_assert_eq!(edited.is_ok(), parses);
        prop_assert!(!parses || icrc::is_good(&frame));
    }
}

#[test]
fn each_kind_of_damage_gives_its_own_error() {
    let error_with_byte = |at: usize, byte: u8| {
        let mut frame = send_frame();
        frame[at] = byte;
        Packet::parse(&frame).unwrap_err()
    };
    // The TTL (so a bad checksum), the UDP length and port, the opcode, and the BTH's version.
    assert_eq!(error_with_byte(14 + 8, 3), Malformed::IpHeader);
    assert_eq!(error_with_byte(BTH_OFFSET - 3, 8), Malformed::UdpLength);
    assert_eq!(error_with_byte(BTH_OFFSET - 5, 0), Malformed::NotRoce);
    assert_eq!(error_with_byte(BTH_OFFSET, 0x15), Malformed::UnknownOpcode);
    assert_eq!(
        error_with_byte(BTH_OFFSET + 1, 0x31),
        Malformed::TransportVersion
    );
    // A compare-and-swap, with no room for its header.
    assert_eq!(error_with_byte(BTH_OFFSET, 0x13), Malformed::Truncated);
}

#[test]
fn the_icrc_covers_all_but_what_the_network_may_change() {
    // TOS, TTL, the IP checksum, the UDP checksum, and the BTH's congestion bits.
    let mutable_offsets = [15, 22, 24, 25, 40, 41, BTH_OFFSET + 4];
    for at in 14..send_frame().len() {
        let mut frame = send_frame();
        frame[at] ^= 0x01;
        assert_eq!(
            icrc::is_good(&frame),
            mutable_offsets.contains(&at),
            "byte {at}"
        );
    }
}

#[test]
fn a_flush_may_have_either_icrc_and_keeps_it_through_an_edit() {
    let (standard, mut as_rxe) = (frame_of(0x1c, &[]), frame_of(0x1c, &[]));
    assert_eq!(icrc::seal_as_rxe(&mut as_rxe), 32);
    for (mut frame, twice) in [(standard, 0), (as_rxe, 32)] {
        Packet::edit(&mut frame, |_, headers, _| headers.bth.psn += 1).unwrap();
        assert!(icrc::is_good(&frame));
        assert_eq!(icrc::covered_twice(&frame), twice);
        frame[BTH_OFFSET + 20] ^= 1;
        assert!(!icrc::is_good(&frame));
    }
    assert_eq!(icrc::seal_as_rxe(&mut send_frame()), 0);
}

#[test]
fn ethernet_padding_is_not_payload() {
    let frame = [send_frame(), vec![0xee; 6]].concat();
    assert_eq!(Packet::parse(&frame).unwrap().payload, b"hello");
    assert!(icrc::is_good(&frame));
}

#[test]
fn arp_and_ndp_frames_survive_a_round_trip() {
    for ipv6 in [false, true] {
        for kind in [ResolutionKind::Request, ResolutionKind::Reply] {
            let envelope = envelope(ipv6, Some(Vlan(7)));
            let message = Resolution {
                kind,
                sender: envelope.source,
                sender_mac: envelope.ethernet.source,
                target: envelope.destination,
            };
            let frame = message.frame(None, Some(Vlan(7))).unwrap();
            let expected = match message.sender {
                IpAddr::V4(_) => Frame::Arp(message),
                IpAddr::V6(_) => Frame::Ndp(message),
            };
            assert_eq!(Frame::parse(&frame), Ok(expected));
        }
    }
}
