//! How tshark decodes the frames that rules dropped, changed and forged.

use std::collections::BTreeSet;
use std::path::Path;

use rockfall_tests::tshark::{fields, number};

pub(crate) fn check_frames_of_all_cases(capture: &Path) {
    drops_carry_their_rules_name(capture);
    marks_are_congestion_experienced(capture);
    pauses_ask_for_the_longest_time_and_then_for_none(capture);
    cnps_go_to_the_senders_qp(capture);
}

fn filter_for_rule(rule: &str) -> String {
    format!("frame.comment contains \"{rule}\"")
}

fn drops_carry_their_rules_name(capture: &Path) {
    let dropped = fields(capture, &filter_for_rule("fourth"), ["infiniband.bth.psn"]);
    assert!(
        matches!(&dropped[..], [first, second] if first == second),
        "{dropped:?}"
    );
}

fn marks_are_congestion_experienced(capture: &Path) {
    assert_eq!(
        fields(capture, &filter_for_rule("marked"), ["ip.dsfield.ecn"]),
        [["3"]; 4]
    );
}

fn pauses_ask_for_the_longest_time_and_then_for_none(capture: &Path) {
    for (rule, time, opcode, priorities) in [
        ("whole-link", "macc.pause_time", "0x0001", ""),
        (
            "one-priority",
            "macc.cbfc.pause_time.c3",
            "0x0101",
            "0x0008",
        ),
    ] {
        let names = [
            "eth.dst",
            "macc.opcode",
            "macc.cbfc.enbv",
            time,
            "_ws.malformed",
        ];
        let frames = fields(capture, &filter_for_rule(rule), names);
        let expected = |quanta| ["01:80:c2:00:00:01", opcode, priorities, quanta, ""];
        let (last, renewals) = frames.split_last().unwrap();
        let renewals: BTreeSet<_> = renewals.iter().collect();
        assert_eq!(Vec::from_iter(renewals), [&expected("65535")]);
        assert_eq!(*last, expected("0"));
    }
}

fn cnps_go_to_the_senders_qp(capture: &Path) {
    let names = [
        "frame.comment",
        "infiniband.bth.opcode",
        "infiniband.bth.destqp",
        "udp.length",
        "ip.dst",
    ];
    let cnps = fields(capture, &filter_for_rule("slow-"), names);
    assert_eq!(cnps.len(), 4);
    for [comment, opcode, qp, length, to] in cnps {
        assert!(
            comment.contains(&format!("slow-{}", number(&qp))),
            "{comment} for {qp}"
        );
        // 0x81 is a CNP. Its 40 bytes are the UDP header, a BTH, 16 reserved bytes and the ICRC.
        assert_eq!(
            (number(&opcode), number(&length), &*to),
            (0x81, 40, "192.0.2.2")
        );
    }
}
