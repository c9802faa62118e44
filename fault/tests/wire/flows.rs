//! Matches, the keys that restrict them, and the flow tracker.

use std::fs::File;

use pcap_file::pcap::PcapReader;
use rockfall_fault::Direction::{In, Out};
use rockfall_fault::{FlowTracker, Matcher};
use rockfall_wire::Psn;
use rockfall_wire::mad::cm::Kind;

use crate::frames::{
    CONN, DirectedFrame, READ, RESPONSE_FIRST, RESPONSE_LAST, RESPONSE_MIDDLE, SEND_ONLY,
    TestConnection,
};

/// The indices in `frames` of those that `matcher` matches.
fn matching_positions(matcher: &str, frames: &[DirectedFrame]) -> Vec<usize> {
    let (matcher, mut tracker) = (matcher.parse::<Matcher>().unwrap(), FlowTracker::default());
    let matches = |&at: &usize| matcher.matches(&tracker.observe(frames[at].0, &frames[at].1));
    (0..frames.len()).filter(matches).collect()
}

/// The frames of a capture between two rxe devices. All are given the direction `In`.
fn rxe_frames(name: &str) -> Vec<DirectedFrame> {
    let path = format!(
        "{}/../wire/tests/rxe/{name}.pcap",
        env!("CARGO_MANIFEST_DIR")
    );
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    std::iter::from_fn(|| {
        Some(DirectedFrame(
            In,
            reader.next_packet()?.unwrap().data().into(),
        ))
    })
    .collect()
}

#[test]
fn each_match_key_selects_its_frames() {
    let other = TestConnection::new(1);
    let frames = [
        CONN.req(),
        CONN.rep(),
        CONN.rep(),
        CONN.send(1),
        CONN.ack(1),
        other.req(),
        other.rep(),
        other.request(SEND_ONLY, 1, &[0; 1024]),
        DirectedFrame(Out, vec![0; 10]),
    ];
    for (matcher, expected) in [
        ("any dir=out", &[1, 2, 4, 6, 8][..]),
        ("roce from=192.0.2.2", &[1, 2, 4, 6]),
        ("rc to=192.0.2.2", &[3, 7]),
        ("roce service-port=7001", &[5, 6, 7]),
        ("rc service-port=7000", &[3, 4]),
        ("roce dest-qp=0x20001", &[7]),
        ("cm round=2", &[2]),
        ("cm.rep round=1", &[1, 6]),
        ("rc min-size=16", &[3, 7]),
        ("rc min-size=17", &[7]),
        ("rc max-size=16", &[3, 4]),
        ("mad", &[0, 1, 2, 5, 6]),
        ("ud", &[]),
    ] {
        assert_eq!(matching_positions(matcher, &frames), expected, "{matcher}");
    }
}

#[test]
fn packet_and_round_follow_go_back_n_across_the_psn_wrap() {
    let frames = [1, 2, 3, 4, 5, 4, 5, 6, 4, 5, 6].map(|n| CONN.send(n));
    assert_eq!(
        matching_positions("rc packet=4 round=1..2", &frames),
        [3, 5]
    );
    assert_eq!(matching_positions("rc round=2", &frames), [5, 6, 10]);
}

#[test]
fn the_cm_gives_the_first_psn_even_if_its_packet_is_never_seen() {
    let frames = [CONN.req(), CONN.rep(), CONN.send(2)];
    assert_eq!(matching_positions("rc packet=2", &frames), [2]);
}

#[test]
fn a_resumed_read_and_its_responses_are_in_their_second_round() {
    let frames = [
        CONN.request(READ, 1, &[]),
        CONN.response(RESPONSE_FIRST, 1),
        CONN.response(RESPONSE_MIDDLE, 2),
        CONN.response(RESPONSE_LAST, 3),
        CONN.request(READ, 3, &[]),
        CONN.response(RESPONSE_LAST, 3),
        CONN.request(READ, 4, &[]),
    ];
    assert_eq!(matching_positions("rc packet=3", &frames), [3, 4, 5]);
    assert_eq!(matching_positions("rc round=2", &frames), [4, 5]);
}

#[test]
fn flows_with_the_same_psns_are_paired_only_when_an_ack_is_unambiguous() {
    let twin = TestConnection {
        first_psn: CONN.first_psn,
        ..TestConnection::new(1)
    };
    let mut tracker = FlowTracker::default();
    let mut sender = |frame: DirectedFrame| tracker.observe(frame.0, &frame.1).sender();
    for frame in [CONN.send(1), twin.send(1), twin.ack(1), twin.send(2)] {
        assert_eq!(sender(frame), None);
    }
    assert_eq!(sender(twin.ack(2)), Some(twin.device_qp));
    assert_eq!(sender(CONN.ack(1)), Some(CONN.device_qp));
    assert_eq!(sender(CONN.send(2)), Some(CONN.peer_qp));
}

#[test]
fn the_oldest_of_too_many_unanswered_flows_stays_unpaired() {
    for (flows, oldest_is_paired) in [(4096, true), (4097, false)] {
        let mut tracker = FlowTracker::default();
        let mut is_paired =
            |frame: DirectedFrame| tracker.observe(frame.0, &frame.1).sender().is_some();
        assert!((0..flows).all(|n| !is_paired(TestConnection::new(n).send(1))));
        assert_eq!(
            [0, 1, flows - 1].map(|n| is_paired(TestConnection::new(n).ack(1))),
            [oldest_is_paired, true, true]
        );
    }
}

#[test]
fn a_qp_number_that_is_used_again_starts_a_new_flow() {
    let next = TestConnection {
        first_psn: Psn::new(0x40_0000),
        device_qp: CONN.device_qp,
        ..TestConnection::new(1)
    };
    let frames = [
        CONN.send(1),
        CONN.ack(1),
        CONN.send(2),
        next.send(1),
        next.ack(1),
    ];
    assert_eq!(
        matching_positions("rc packet=1 round=1", &frames),
        [0, 1, 3, 4]
    );
}

#[test]
fn cm_messages_have_rounds_even_if_the_req_was_missed() {
    let frames = [In, In, Out].map(|direction| CONN.message(direction, Kind::Dreq));
    assert_eq!(matching_positions("cm.dreq round=1", &frames), [0, 2]);
}

#[test]
fn real_traffic_with_the_cm_is_paired_from_its_first_packet() {
    for name in [
        "rping-v4",
        "rping-v6",
        "ucmatose",
        "send-bw-cm",
        "nvme",
        "rds",
    ] {
        let frames = rxe_frames(name);
        let all = matching_positions("rc", &frames);
        assert!(!all.is_empty(), "{name}");
        assert_eq!(
            matching_positions("rc service-port=1.. packet=1..", &frames),
            all,
            "{name}"
        );
        assert!(
            matching_positions("rc packet=1", &frames).contains(&all[0]),
            "{name}"
        );
    }
}

#[test]
fn real_traffic_without_the_cm_is_numbered_in_both_directions() {
    for (name, kind) in [
        ("write-bw", "rc.write"),
        ("read-bw", "rc.read-response"),
        ("atomic-bw", "rc.atomic"),
        ("rc-pingpong", "rc.send"),
        ("uc-pingpong", "uc"),
        ("ud-pingpong", "ud"),
    ] {
        let frames = rxe_frames(name);
        assert!(!matching_positions(kind, &frames).is_empty(), "{name}");
        assert_eq!(
            matching_positions("roce packet=1.. round=1", &frames),
            matching_positions("roce", &frames),
            "{name}"
        );
    }
}
