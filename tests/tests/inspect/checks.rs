//! Each check reports a violation of the protocol, and accepts correct traffic that resembles one.

use rockfall::ConnectOptions;
use rockfall_tests::output::{assert_has, text};
use rockfall_tests::work_dir::WorkDir;
use serde_json::{Value, json};

use crate::frames::real_capture_paths;
use crate::{
    CaptureFile, DEFAULT_SEED, capture_exchange, capture_with_rules, capture_with_rules_on_both,
    inspect,
};

#[track_caller]
fn expect_violation(check: &str, capture: &CaptureFile) -> Value {
    let report = inspect(&capture.path(), &["--json"]).exited(1).json();
    let violations = report["violations"].as_array().unwrap();
    assert!(
        violations.iter().all(|it| it["check"] == check),
        "{violations:#?}"
    );
    violations[0].clone()
}

#[test]
fn a_wrong_icrc_is_found_and_attributed_to_its_rule_if_the_capture_names_one() {
    let rules = &["corrupt rc.write count=1 name=flip"];
    let named = expect_violation("icrc", &capture_with_rules(rules));
    assert_eq!([&named["rule"], &named["from"]], ["flip", "192.0.2.1"]);
    let unnamed = expect_violation("icrc", &capture_with_rules_on_both(&[], rules));
    assert_eq!(unnamed["rule"], Value::Null);
    assert_eq!(
        capture_with_rules(&["corrupt rc.write count=3"]).json()["bad_icrc"],
        3
    );
}

#[test]
fn a_message_that_lacks_its_last_packet_is_found() {
    // The second SEND's First packet takes the PSN of the first SEND's Last.
    let client_rules = &[
        "set cm.rep starting-psn=1",
        "drop rc.send packet=4",
        "set rc.send packet=5 psn=4",
    ];
    let server_rules = &["set cm.rep starting-psn=1"];
    let capture = capture_with_rules_on_both(server_rules, client_rules);
    let violation = expect_violation("opcode-order", &capture);
    assert_eq!(violation["text"], "SEND First at PSN 4 follows SEND Middle");
}

#[test]
fn a_requester_that_does_not_go_back_far_enough_is_found() {
    let server_rules = &["drop rc.send packet=2 round=1"];
    let client_rules = &["drop rc.send packet=1..2 round=2.."];
    let capture = capture_with_rules_on_both(server_rules, client_rules);
    let violation = expect_violation("go-back-n", &capture);
    assert_has(text(&violation["text"]), "goes back only to SEND Middle");
}

#[test]
fn a_retry_before_the_rnr_delay_ends_is_found() {
    let server_rules = &["rnr rc.send timer=655ms count=3"];
    let client_rules = &["set rc.rnr rnr-timer=code:1"];
    let capture = capture_with_rules_on_both(server_rules, client_rules);
    let violation = expect_violation("rnr-delay", &capture);
    assert!(text(&violation["text"]).ends_with("an RNR NAK that asks for 655 ms"));
}

#[test]
fn each_kind_of_retry_beyond_its_limit_is_found() {
    let cases: [(&[&str], &[&str], &str); 3] = [
        (
            &["drop rc"],
            &["set cm.req retry-count=2"],
            "more than the 2 times",
        ),
        (
            &["drop cm.req"],
            &["set cm.req max-cm-retries=3"],
            "REQ is sent 5 times",
        ),
        (
            &["rnr rc.send count=20"],
            &["set cm.rep rnr-retry-count=7"],
            "and 2 retries were granted",
        ),
    ];
    for (server_rules, client_rules, words) in cases {
        let options = ConnectOptions::new().rnr_retry_count(2);
        let capture = capture_exchange(server_rules, client_rules, &options, DEFAULT_SEED);
        let violation = expect_violation("retry-limit", &capture);
        assert_has(text(&violation["text"]), words);
    }
}

#[test]
fn a_req_after_the_rtu_is_found() {
    let client_rules = &["duplicate cm.req by=1s"];
    let capture = capture_with_rules_on_both(&[], client_rules);
    let violation = expect_violation("cm-order", &capture);
    assert_eq!(violation["text"], "REQ comes 1 s after the same end's RTU");
}

#[test]
fn loss_on_either_side_of_the_capture_is_no_violation() {
    let client_rules = &[
        "drop any chance=10%",
        "duplicate roce chance=3%",
        "delay roce by=300us jitter=300us chance=5%",
    ];
    let server_rules = &[
        "drop roce chance=10%",
        "rnr rc.send chance=40% timer=5ms",
        "nak rc.write chance=5%",
    ];
    for seed in 0..40 {
        let options = ConnectOptions::new().retry_count(3).rnr_retry_count(2);
        let capture = capture_exchange(server_rules, client_rules, &options, seed);
        assert_eq!(capture.json()["violations"], json!([]), "seed {seed}");
    }
}

#[test]
fn a_capture_that_missed_frames_or_a_direction_says_so() {
    let full = capture_with_rules(&[]);
    let conversions = [
        (
            "editcap \"$1\" \"$2\" 7 12-13",
            "3 packets acknowledged but not in the capture",
        ),
        (
            "tshark -r \"$1\" -Y 'ip.src == 192.0.2.1' -w \"$2\"",
            "in one direction only",
        ),
        (
            "tshark -r \"$1\" -Y 'ip.src == 192.0.2.2' -w \"$2\"",
            "in one direction only",
        ),
        ("editcap -s 200 \"$1\" \"$2\"", "cut by the snap length"),
        ("editcap -s 50 \"$1\" \"$2\"", "cut within the headers"),
        ("mergecap -w \"$2\" \"$1\" \"$1\"", "captured twice"),
        ("editcap \"$1\" \"$2\" 1-7", "No protocol violation"),
    ];
    for (line, warning) in conversions {
        full.converted_by(line).report_with_status(0).said(warning);
    }
}

#[test]
fn no_single_missing_frame_makes_a_violation() {
    let full = capture_with_rules(&[
        "drop rc.send packet=2 round=1",
        "rnr rc.send packet=5 count=2",
        "drop cm.rtu count=1",
    ]);
    let frames = full.json()["frames"].as_u64().unwrap();
    let all = full.converted_by(&format!(
        "for n in $(seq {frames}); do editcap \"$1\" \"$2.$n\" $n; done"
    ));
    for missing in 1..=frames {
        inspect(&all.path().with_added_extension(missing.to_string()), &[]).exited(0);
    }
}

#[test]
fn real_traffic_has_no_violation() {
    for file in real_capture_paths() {
        let report = inspect(&file, &["--json"]).exited(0).json();
        assert!(report["roce_packets"].as_u64() > Some(0), "{file:?}");
        assert_eq!(
            report["checked_packets"], report["roce_packets"],
            "{file:?}"
        );
        assert_eq!(report["bad_icrc"], 0, "{file:?}");
        assert_eq!(report["violations"], json!([]), "{file:?}");
    }
}

#[test]
fn a_run_records_a_violation_that_a_rule_made_and_does_not_fail_for_it() {
    let work_dir = WorkDir::new();
    let rule = "corrupt rc.write count=1 name=flip";
    let run = work_dir.run_with("run lost-reply --out run --fault", &[rule]);
    run.exited(0);
    assert_eq!(work_dir.result("run")["violations"][0]["rule"], "flip");
}
