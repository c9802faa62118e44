//! Small captures of the kinds that switches, sniffers and NICs make. None has a violation.

use rockfall_tests::work_dir::WorkDir;
use serde_json::{Value, json};

use crate::frames::sample_capture_path;
use crate::inspect;

/// Returns a capture's report, after checking that the report has no violation and contains
/// `words`.
#[track_caller]
fn clean_report(name: &str, words: &[&str]) -> Value {
    let path = sample_capture_path(name);
    let output = inspect(&path, &[]).exited(0);
    let output = words
        .iter()
        .fold(output, |output, words| output.said(words));
    let report = inspect(&path, &["--json"]).exited(0).json();
    assert_eq!(report["violations"], json!([]));
    assert_eq!(
        output.stdout.contains("No protocol violation"),
        report["checked_packets"] != 0
    );
    assert!(!output.stderr.contains("mirror port") && !output.stderr.contains("one direction"));
    report
}

#[test]
fn frames_that_a_switch_truncated_are_analysed() {
    let words = ["1 WRITE (3072 bytes) in 3 packets\n", "3 packets cut by"];
    let report = clean_report("cut-with-no-snap-length", &words);
    assert_eq!(report["checked_packets"], 4);
    assert_eq!(report["connections"][0]["traffic"][0]["responses"], 1);
}

#[test]
fn a_rewritten_source_port_is_attributed_to_the_sniffer() {
    let words = [
        "6 packets with an ICRC that is right for another UDP source port, so changed by the sniffer",
    ];
    assert_eq!(
        clean_report("uc-ud-source-port-rewritten", &words)["bad_icrc"],
        6
    );
}

#[test]
fn rocev1_is_recognised_and_reported_as_unchecked() {
    let report = clean_report("rocev1", &["6 RoCEv1", "Nothing was checked"]);
    assert_eq!(report["unchecked"], json!({"rocev1": 6}));
    let (work_dir, capture) = (WorkDir::new(), sample_capture_path("rocev1"));
    let written = work_dir.run_with("inspect --html page.html", &[capture.to_str().unwrap()]);
    written.exited(0);
    let page = work_dir.text("page.html");
    assert!(page.contains("6 RoCEv1") && !page.contains("No protocol violation"));
}

#[test]
fn erspan_is_decapsulated() {
    assert_eq!(clean_report("erspan", &["3 SENDs"])["checked_packets"], 6);
}

#[test]
fn the_icrc_of_an_unknown_opcode_is_checked() {
    let report = clean_report("unknown-opcode-bad-icrc", &["3 with a wrong ICRC"]);
    assert_eq!(report["unchecked"], json!({"unknown-opcode": 3}));
}

#[test]
fn adaptive_retransmission_is_a_warning() {
    let words = ["warning: 1 connection with more retries than the REQ allows"];
    let report = clean_report("adaptive-retransmission", &words);
    assert_eq!(
        report["connections"][0]["traffic"][0]["retransmissions"],
        16
    );
}
