//! What the port does with frames: those it answers, those it routes, and those it drops.

use std::net::IpAddr;

use proptest::prelude::*;
use rockfall_clock::Instant;
use rockfall_device::verbs::{
    Access, Cq, Destination, QpConnection, QpInit, QpType, SendFlags, SendWr, WrOperation,
};
use rockfall_device::{DeviceConfig, Node};
use rockfall_wire::{
    Batch, Envelope, Ethernet, Frame, Headers, Mac, Mtu, Packet, Path, Qkey, Qpn, Resolution,
    ResolutionKind, Vlan, icrc,
};

const NOW: Instant = Instant::ZERO;
const PEER_MAC: Mac = Mac([2, 0, 0, 0, 0, 2]);
const QKEY: Qkey = Qkey(7);

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn node(change: impl FnOnce(&mut DeviceConfig)) -> Node {
    let mut config = DeviceConfig::new("192.0.2.1/24".parse().unwrap());
    config.addresses.push("2001:db8::1/64".parse().unwrap());
    change(&mut config);
    Node::builder(config).build().unwrap()
}

fn take_frames(node: &mut Node) -> Vec<Vec<u8>> {
    let mut batch = Batch::new(64);
    while {
        node.poll_transmit(NOW, &mut batch, &mut ());
        node.wants_transmit() && batch.has_room()
    } {}
    batch.iter().map(<[u8]>::to_vec).collect()
}

fn replies_to(node: &mut Node, mut frame: Vec<u8>) -> Vec<Vec<u8>> {
    node.handle_frame(NOW, &mut frame, &mut ());
    take_frames(node)
}

fn drop_counters(node: &Node) -> Vec<(&'static str, u64)> {
    let mut counters = node.counters();
    counters.retain(|(name, count)| name.starts_with("drop_") && *count > 0);
    counters
}

fn create_qp(node: &mut Node, kind: QpType) -> (Qpn, Cq) {
    let verbs = node.device_mut().verbs();
    let (pd, cq) = (verbs.alloc_pd().unwrap(), verbs.create_cq(16).unwrap());
    let qpn = verbs.create_qp(QpInit::new(kind, pd, cq)).unwrap();
    let region = verbs.reg_mr(pd, vec![0; 4096], Access::READ_WRITE).unwrap();
    match kind {
        QpType::Ud => verbs.activate_ud_qp(qpn, QKEY),
        _ => {
            let path = Path::new(ip("192.0.2.1"), ip("192.0.2.2"));
            verbs.connect_qp(qpn, &QpConnection::new(path, Mtu::Mtu1024, Qpn::new(99)))
        }
    }
    .unwrap();
    verbs.post_recv(qpn, 1, &[region.sge(0, 4096)]).unwrap();
    (qpn, cq)
}

fn send_datagram(node: &mut Node, from: Qpn, to: &str, qpn: Qpn) -> Vec<Vec<u8>> {
    let path = node.device().path_to(ip(to)).unwrap();
    let request = SendWr::inline(0, WrOperation::Send, b"hello").flags(SendFlags::empty());
    let request = request.to(Destination {
        path,
        qpn,
        qkey: QKEY,
    });
    node.device_mut().verbs().post_send(from, &request).unwrap();
    take_frames(node)
}

fn only_resolution(frames: &[Vec<u8>]) -> Resolution {
    assert_eq!(frames.len(), 1);
    match Frame::parse(&frames[0]).unwrap() {
        Frame::Arp(message) | Frame::Ndp(message) => message,
        other => panic!("{other:?}"),
    }
}

/// An RC SEND from the peer to the device's first QP, after `change` has edited its headers.
fn send_frame_from_peer(change: impl FnOnce(&mut Envelope, &mut Headers)) -> Vec<u8> {
    let mut peer = node(|config| {
        config.addresses = vec!["192.0.2.2/24".parse().unwrap()];
        config.resolve_neighbours = false;
    });
    let verbs = peer.device_mut().verbs();
    let (pd, cq) = (verbs.alloc_pd().unwrap(), verbs.create_cq(1).unwrap());
    let qpn = verbs.create_qp(QpInit::new(QpType::Rc, pd, cq)).unwrap();
    let path = Path::new(ip("192.0.2.2"), ip("192.0.2.1"));
    verbs
        .connect_qp(qpn, &QpConnection::new(path, Mtu::Mtu1024, qpn))
        .unwrap();
    verbs
        .post_send(qpn, &SendWr::inline(0, WrOperation::Send, &[1; 64]))
        .unwrap();
    let frame = take_frames(&mut peer).remove(0);
    let mut packet = Packet::parse(&frame).unwrap();
    change(&mut packet.envelope, &mut packet.headers);
    packet.to_vec()
}

#[test]
fn a_bad_frame_is_dropped_and_counted_by_its_reason() {
    let good = send_frame_from_peer(|_, _| ());
    let with_byte = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    let sealed = |mut frame: Vec<u8>| icrc::seal(&mut frame).then_some(frame).unwrap();
    let (ttl, udp_port, udp_length, opcode, tver, payload) = (22, 37, 39, 42, 43, 60);
    let bad = [
        ("drop_truncated", good[..good.len() - 1].to_vec()),
        ("drop_truncated", good[..5].to_vec()),
        ("drop_bad_icrc", with_byte(payload, 2)),
        ("drop_bad_ip_header", with_byte(ttl, 1)),
        ("drop_bad_udp_length", with_byte(udp_length, 0)),
        ("drop_not_roce", with_byte(udp_port, 0)),
        ("drop_unknown_opcode", sealed(with_byte(opcode, 0x1f))),
        ("drop_bad_transport_version", sealed(with_byte(tver, 1))),
        (
            "drop_unknown_qp",
            send_frame_from_peer(|_, headers| headers.bth.dest_qp = Qpn::new(500)),
        ),
        (
            "drop_wrong_address",
            send_frame_from_peer(|it, _| it.ethernet.destination = PEER_MAC),
        ),
        (
            "drop_wrong_address",
            send_frame_from_peer(|it, _| it.destination = ip("192.0.2.7")),
        ),
        (
            "drop_wrong_address",
            send_frame_from_peer(|it, _| it.source = ip("255.255.255.255")),
        ),
        (
            "drop_wrong_vlan",
            send_frame_from_peer(|it, _| it.ethernet.vlan = Some(Vlan(5))),
        ),
    ];
    for (reason, frame) in bad {
        let mut node = node(|_| ());
        create_qp(&mut node, QpType::Rc);
        assert!(replies_to(&mut node, frame).is_empty(), "{reason}");
        assert_eq!(replies_to(&mut node, good.clone()).len(), 1, "{reason}");
        assert_eq!(drop_counters(&node), [(reason, 1)]);
    }
}

#[test]
fn address_resolution_for_our_address_is_answered_on_our_vlan() {
    let mut node = node(|config| config.vlan = Some(5));
    for (sender, ours, other) in [
        ("192.0.2.2", "192.0.2.1", "192.0.2.3"),
        ("2001:db8::2", "2001:db8::1", "2001:db8::3"),
    ] {
        let ask = |target, vlan| {
            let kind = ResolutionKind::Request;
            let request = Resolution {
                kind,
                sender: ip(sender),
                sender_mac: PEER_MAC,
                target: ip(target),
            };
            request.frame(None, vlan).unwrap()
        };
        assert!(replies_to(&mut node, ask(other, Some(Vlan(5)))).is_empty());
        assert!(replies_to(&mut node, ask(ours, None)).is_empty());
        let frames = replies_to(&mut node, ask(ours, Some(Vlan(5))));
        let reply = only_resolution(&frames);
        assert_eq!(
            (reply.sender, reply.sender_mac),
            (ip(ours), node.device().mac())
        );
        let ethernet = Ethernet::parse(&frames[0]).unwrap();
        assert_eq!(
            (ethernet.destination, ethernet.vlan),
            (PEER_MAC, Some(Vlan(5)))
        );
    }
}

#[test]
fn a_packet_waits_for_the_address_of_its_next_hop() {
    let hops = [
        ("192.0.2.9", "192.0.2.9"),
        ("198.51.100.1", "192.0.2.254"),
        ("2001:db8::9", "2001:db8::9"),
    ];
    for (to, next_hop) in hops {
        let mut node = node(|config| config.gateway = Some(ip("192.0.2.254")));
        let (qpn, _) = create_qp(&mut node, QpType::Ud);
        let request = only_resolution(&send_datagram(&mut node, qpn, to, qpn));
        assert_eq!(request.target, ip(next_hop));
        let reply = Resolution {
            kind: ResolutionKind::Reply,
            sender: request.target,
            sender_mac: PEER_MAC,
            target: request.sender,
        };
        let frames = replies_to(
            &mut node,
            reply.frame(Some(request.sender_mac), None).unwrap(),
        );
        let envelope = Packet::parse(&frames[0]).unwrap().envelope;
        assert_eq!(
            (envelope.ethernet.destination, envelope.destination),
            (PEER_MAC, ip(to))
        );
        assert!(icrc::is_good(&frames[0]));
    }
}

#[test]
fn a_loopback_packet_matches_a_rule_once_and_only_multicast_reaches_the_link() {
    for (to, frames_on_link) in [("192.0.2.1", 0), ("239.1.2.3", 1)] {
        let mut node = node(|_| ());
        let (qpn, cq) = create_qp(&mut node, QpType::Ud);
        node.device_mut()
            .verbs()
            .attach_mcast(qpn, ip("239.1.2.3"))
            .unwrap();
        let rule = node
            .faults_mut()
            .add(NOW, "drop ud skip=1".parse().unwrap())
            .unwrap();
        let receiver = if frames_on_link == 1 {
            Qpn::MULTICAST
        } else {
            qpn
        };
        assert_eq!(
            send_datagram(&mut node, qpn, to, receiver).len(),
            frames_on_link
        );
        assert_eq!(
            node.device_mut()
                .verbs()
                .poll_cq(cq)
                .unwrap()
                .unwrap()
                .byte_len,
            45
        );
        assert_eq!(node.faults().rule(&rule).unwrap().matches, 1);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(512))]

    #[test]
    fn any_reply_to_a_damaged_frame_is_well_formed(
        damage in prop::collection::vec((0_usize..80, any::<u8>()), 1..4),
    ) {
        let mut node = node(|_| ());
        create_qp(&mut node, QpType::Rc);
        let mut frame = send_frame_from_peer(|_, _| ());
        for (at, byte) in damage {
            frame[at] = byte;
        }
        icrc::seal(&mut frame);
        for reply in replies_to(&mut node, frame) {
            let is_roce = matches!(Frame::parse(&reply).unwrap(), Frame::Roce(_));
            prop_assert!(!is_roce || icrc::is_good(&reply));
        }
    }
}
