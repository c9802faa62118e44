//! Capture files in other formats, compressed or damaged, and files that are not captures.

use std::fs;

use pcap_file::DataLink;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rockfall_inspect::capture;
use rockfall_tests::command::{finish, rockfall};
use serde_json::Value;

use crate::{CaptureFile, capture_with_rules};

/// The capture with each frame's Ethernet header replaced by `before`, the EtherType and `after`.
fn with_link_header(
    capture: &CaptureFile,
    datalink: DataLink,
    before: &[u8],
    after: &[u8],
) -> CaptureFile {
    let frames = capture
        .frames()
        .map(|it| [before, &it[12..14], after, &it[14..]].concat());
    let new = CaptureFile(tempfile::tempdir().unwrap());
    fs::write(new.path(), frames.to_pcap(datalink)).unwrap();
    new
}

fn operations(capture: &CaptureFile) -> Value {
    capture.json()["connections"][0]["traffic"][0]["operations"].take()
}

#[test]
fn every_form_of_a_capture_gives_the_same_report() {
    let capture = capture_with_rules(&[]);
    let tags = [&[0; 12][..], &[0x88, 0xa8, 0, 1, 0x81, 0, 0, 2]].concat();
    let forms = [
        capture.editcap("-F nsecpcap"),
        capture.converted_by("gzip <\"$1\" >\"$2\""),
        with_link_header(&capture, DataLink::LINUX_SLL, &[0; 14], &[]),
        with_link_header(&capture, DataLink::LINUX_SLL2, &[], &[0; 18]),
    ];
    for form in forms {
        assert_eq!(form.json(), capture.json());
    }
    let tagged = with_link_header(&capture, DataLink::ETHERNET, &tags, &[]);
    let mut expected = capture.json();
    for marking in expected["connections"][0]["markings"]
        .as_array_mut()
        .unwrap()
    {
        (marking["vlan"], marking["priority"]) = (2.into(), 0.into());
    }
    assert_eq!(tagged.json(), expected);
    let snapped = capture.editcap("-F pcap -s 200");
    assert_eq!(operations(&snapped), operations(&capture));
}

#[test]
fn the_comments_of_rules_survive_saving_with_wireshark() {
    let capture = capture_with_rules(&[
        "drop rc.send packet=2 round=1",
        "rnr rc.send packet=5 count=2",
        "corrupt rc.write count=1",
    ]);
    for line in [
        "editcap \"$1\" \"$2\"",
        "tshark -r \"$1\" -Y frame -w \"$2\"",
    ] {
        assert_eq!(capture.converted_by(line).json(), capture.json(), "{line}");
    }
    // Classic pcap has no comments.
    let without_comments = capture.editcap("-F nsecpcap");
    assert_ne!(without_comments.json(), capture.json());
}

#[test]
fn a_truncated_capture_is_read_to_its_end() {
    let capture = capture_with_rules(&[]);
    let cuts = [
        "head -c 5000 \"$1\" >\"$2\"",
        "editcap -F pcap \"$1\" - | head -c 5000 >\"$2\"",
        "gzip <\"$1\" | head -c -300 >\"$2\"",
    ];
    for cut in cuts {
        let output = capture.converted_by(cut).report_with_status(0);
        output
            .said("warning: the file is cut short after frame")
            .said("192.0.2.1 RTU");
    }
}

#[test]
fn an_unreadable_file_is_refused_with_its_type_or_the_cause() {
    let capture = capture_with_rules(&[]);
    let others = [
        ("xz <\"$1\" >\"$2\"", "it is a file of type xz"),
        ("head -c 4096 /bin/sh >\"$2\"", "it is a file of type elf"),
        (": >\"$2\"", "it is empty"),
        ("head -c 10 \"$1\" >\"$2\"", "cut short within its header"),
        (
            "editcap -T ieee-802-11 \"$1\" \"$2\"",
            "its link type is IEEE802_11",
        ),
        ("true", "No such file"),
    ];
    for (line, words) in others {
        capture.converted_by(line).report_with_status(2).said(words);
    }
}

#[test]
fn another_format_is_read_through_editcap_or_else_named() {
    let capture = capture_with_rules(&[]);

    for (format, name) in [
        ("snoop", "a snoop capture; convert it with `editcap"),
        (
            "nokiapcap",
            "a vendor's form of pcap; convert it with `editcap",
        ),
        ("5views", "not a capture"),
    ] {
        let other = capture.editcap(&format!("-F {format}"));
        assert_eq!(operations(&other), operations(&capture));
        let mut without_editcap = rockfall(["inspect"]);
        without_editcap
            .arg(other.path())
            .env("PATH", other.0.path());
        finish(&mut without_editcap).exited(2).said(name);
    }
    let cut = capture.converted_by("editcap -F snoop \"$1\" - | head -c 5000 >\"$2\"");
    cut.report_with_status(0)
        .said("editcap may not have converted all");
}

#[test]
fn a_rules_name_in_a_capture_cannot_send_escapes_to_the_terminal() {
    let capture = capture_with_rules(&["corrupt rc count=1 name=XXXX"])
        .converted_by("sed 's/XXXX/\\x1b[2J/' \"$1\" >\"$2\"");
    let output = capture.report_with_status(1).said("[2J");
    assert!(!output.stdout.contains('\x1b'));
}

#[test]
fn a_damaged_capture_is_read_as_far_as_it_can_be() {
    let capture = capture_with_rules(&["drop rc chance=20%"]).editcap("-s 200");
    let bytes = fs::read(capture.path()).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let frames = capture.json()["frames"].as_u64().unwrap();
    for _ in 0..300 {
        let mut damaged = bytes.clone();
        for _ in 0..random.random_range(1..20) {
            damaged[random.random_range(300..bytes.len())] = random.random();
        }
        let summary = capture::analyse(&damaged[..]).unwrap();
        assert!(summary.roce_packets <= frames && summary.to_string().contains(" frame"));
    }
}
