//! The report on each endpoint: its DSCP and VLAN, the size of its packets, and its name.

use std::net::IpAddr;

use rockfall_tests::output::assert_has;
use rockfall_wire::Vlan;

use crate::frames::{FrameList, HOST_A, HOST_B, PayloadLen, has_warning};
use crate::{capture_with_rules, capture_with_rules_on_both};

const CLIENT: [u8; 4] = [192, 0, 2, 1];

#[track_caller]
fn assert_report_has(frames: &FrameList, lines: &[&str]) {
    let report = frames.summary().to_string();
    lines.iter().for_each(|line| assert_has(&report, line));
}

#[test]
fn each_directions_dscp_and_priority_are_reported() {
    let frames = capture_with_rules(&["ecn rc.write count=1"]).frames();
    assert_report_has(
        &FrameList::of_rxe("rping-v6"),
        &["Both ends send with DSCP 0, no VLAN tag\n"],
    );
    let with_dscp_and_vlan = frames.edit_packets(|it| {
        let opcode = it.headers.bth.opcode;
        let (dscp, priority) = match it.envelope.source == IpAddr::from(CLIENT) {
            true => (26, 3),
            false if opcode.is_request() || opcode.is_response() => (0, 0),
            false => (48, 6),
        };
        it.envelope.traffic_class |= dscp << 2;
        it.envelope.ethernet.vlan = Some(Vlan(priority << 13 | 100));
    });
    let lines = [
        "192.0.2.1 sends with DSCP 26, VLAN 100 priority 3\n",
        "192.0.2.2 sends with DSCP 0, VLAN 100 priority 0 (MADs, responses); \
         DSCP 48, VLAN 100 priority 6 (CNPs)\n",
    ];
    assert_report_has(&with_dscp_and_vlan, &lines);
}

#[test]
fn packets_larger_than_the_reqs_mtu_are_reported() {
    let valid = capture_with_rules(&[]).frames();
    assert!(valid.summary().connections[0].oversized.is_empty());
    let frames = valid.map(|frame| {
        let mut frame = frame.to_vec();
        let _ = rockfall_wire::Packet::edit(&mut frame, |_, headers, mad| {
            // In a REQ (attribute 0x10), set the path MTU (byte 50 after the MAD header) to 512.
            if headers.deth.is_some() && mad[17] == 0x10 {
                mad[24 + 50] = 2 << 4;
            }
        });
        frame
    });
    let lines = [
        "192.0.2.1 sent 24 packets larger than the MTU of 512, with up to 1024 bytes",
        "192.0.2.2 sent 12 packets larger",
    ];
    assert_report_has(&frames, &lines);
    assert!(has_warning(
        &frames.summary(),
        "36 packets larger than the agreed MTU"
    ));
}

#[test]
fn endpoints_with_the_same_address_are_distinguished() {
    let mut frames = FrameList::default();
    frames.push_acked_sends(HOST_A, 0..3, PayloadLen(8));
    frames.push_acked_sends(HOST_B, 700..702, PayloadLen(8));
    let lines = ["192.0.2.1 QP 0x20: 3 SENDs", "192.0.2.1 QP 0x21: 2 SENDs"];
    assert_report_has(&frames.on_one_host(), &lines);

    let rejected = FrameList::of_rxe("reject").on_one_host();
    assert_report_has(&rejected, &["End: 192.0.2.1 (passive) rejected it"]);

    let capture = capture_with_rules_on_both(&["drop cm.req"], &["set cm.req max-cm-retries=3"]);
    let over_limit = capture.frames().on_one_host();
    assert_eq!(over_limit.violated_checks().len(), 1);
    assert_report_has(&over_limit, &["retries, sent by 192.0.2.1 QP 0x11"]);
}
