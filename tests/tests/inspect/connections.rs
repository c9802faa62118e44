//! The report on a connection, and the scenario that is drafted from that report.

use rockfall_tests::output::assert_has;
use rockfall_tests::work_dir::WorkDir;
use serde_json::json;

use crate::{CaptureFile, capture_with_rules};

#[test]
fn a_clean_connections_report_has_its_settings_traffic_and_ending() {
    let output = capture_with_rules(&[]).report_with_status(0);
    assert_eq!(output.stderr, "");
    output.said("RC 192.0.2.1 QP 0x11 -> 192.0.2.2 QP 0x11, port 7471")
        .said("192.0.2.1 REQ: MTU 1024, ACK timeout 537 ms, retries 7, RNR retries 7")
        .said("192.0.2.1: 3 READs (12000 bytes), 3 SENDs (12000 bytes), 3 WRITEs (12000 bytes) in 27 packets\n")
        .said("End: 192.0.2.1 disconnected.");
}

#[test]
fn each_problem_is_reported_with_the_rule_that_caused_it() {
    let cases = [
        (
            "drop cm.req",
            "sent its REQ 16 times in 69.1 s, and no answer is seen",
            "drop cm.req",
        ),
        (
            "drop cm.req count=2",
            "REQ, 3 times in 9.2 s",
            "drop cm.req round=1..2",
        ),
        (
            "reject cm.req reason=8",
            "a rule, in the name of 192.0.2.2, rejected it with reason 8",
            "reject cm.req reason=8",
        ),
        ("drop cm.dreq", "sent its DREQ 16 times", "drop cm.dreq"),
        (
            "drop rc.send packet=2 round=1..2",
            "1 NAK",
            "drop rc dir=in packet=2 round=1..2",
        ),
        (
            "drop rc packet=5..",
            "sent 8 times in 3.8 s, and never acknowledged",
            "drop rc dir=in packet=5..",
        ),
        (
            "rnr rc.send count=2 timer=code:0",
            "2 RNR NAKs, with 1.3 s spent waiting",
            "rnr rc dir=in packet=1 round=1..2 timer=code:0",
        ),
        (
            "nak rc.write code=remote-access",
            "as a remote access error (status 10)",
            "nak rc dir=in packet=13 code=2",
        ),
        (
            "drop rc.read-response packet=26 round=1",
            "retransmissions",
            "drop rc.read-response dir=out packet=26 round=1..1",
        ),
    ];
    for (rule, words, inferred) in cases {
        let capture = capture_with_rules(&[rule]);
        capture.report_with_status(0).said(words);
        let connection = capture.json()["connections"][0].take();
        assert_eq!(connection["rules"], json!([inferred]), "{rule}");
        let again = capture_with_rules(&[inferred]).json()["connections"][0].take();
        assert_eq!(again["traffic"], connection["traffic"], "{rule}");
        assert_eq!(again["ending"], connection["ending"], "{rule}");
    }
}

#[test]
fn a_forged_packet_is_not_attributed_to_an_endpoint() {
    let output = |rule| capture_with_rules(&[rule]).report_with_status(0);
    output("disconnect rc.write count=1").said("a rule, in the name of 192.0.2.");
    output("duplicate rc.send")
        .said("in 27 packets; 12 packets copied, written or let go by a rule");
}

#[test]
fn ecn_marks_and_cnps_are_counted() {
    let traffic =
        &capture_with_rules(&["ecn rc.write count=1"]).json()["connections"][0]["traffic"][0];
    assert_eq!([&traffic["ecn_marks"], &traffic["cnps"]], [1, 1]);
}

#[test]
fn a_draft_is_a_valid_scenario_and_replaces_no_file() {
    let capture = capture_with_rules(&["drop rc.write packet=14 round=1"]);
    let work_dir = WorkDir::new();
    let draft_from = |capture: &CaptureFile| {
        work_dir.run_with(
            "inspect --scenario draft.toml",
            &[capture.path().to_str().unwrap()],
        )
    };
    draft_from(&capture).exited(0).said("GUESS");
    let draft = work_dir.text("draft.toml");
    assert_has(&draft, "# GUESS");
    assert_has(&draft, "drop rc dir=in packet=14 round=1..1");
    work_dir.ok("check draft.toml");
    draft_from(&capture).exited(2).said("it exists; remove it");
    let lossless = draft_from(&capture_with_rules(&[])).exited(3);
    lossless.said("nothing in the capture was lost");
}
