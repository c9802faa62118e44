//! The effects of a sniffer, a merge or a NIC's timer are not violations, and hide no violation.

use std::time::Duration;

use rockfall::ConnectOptions;
use rockfall_inspect::capture::{ConnectionSummary, ProtocolCheck, Summary, Unchecked};
use rockfall_wire::{Packet, icrc};

use crate::frames::{
    FrameList, HOST_A, PayloadLen, assert_only_warns, has_warning, real_capture_paths,
    sample_capture_path,
};
use crate::{capture_exchange, capture_with_rules, capture_with_rules_on_both};

const SECOND: Duration = Duration::from_secs(1);

fn with_source_port(frame: &[u8], port: u16) -> Vec<u8> {
    let mut frame = frame.to_vec();
    if let Ok(udp) = Packet::parse(&frame).map(|it| it.envelope.wire_len() - 8) {
        frame[udp..][..2].copy_from_slice(&port.to_be_bytes());
    }
    frame
}

#[test]
fn a_rewritten_source_port_is_no_violation_on_any_flow() {
    let lossy = capture_with_rules(&["drop rc chance=20%"]).frames();
    let one_sided = lossy.filter_packets(|it| it.headers.bth.opcode.is_request());
    let real = ["uc-pingpong", "ud-pingpong", "rping-v6", "reject"].map(FrameList::of_rxe);
    for frames in real.into_iter().chain([lossy, one_sided]) {
        let summary = frames.map(|it| with_source_port(it, 0)).summary();
        assert_eq!(summary.bad_icrc, summary.roce_packets);
        assert_only_warns(&summary, "changed by the sniffer");
        assert_eq!(summary.connections, frames.summary().connections);
    }
}

#[test]
fn damage_is_found_among_rewritten_ports_and_in_a_port() {
    for name in ["uc-ud-source-port-rewritten", "unknown-opcode-bad-icrc"] {
        let mut frames = FrameList::read(&sample_capture_path(name));
        frames.0[1].1[70] ^= 1;
        assert_eq!(frames.violated_checks(), [ProtocolCheck::Icrc], "{name}");
    }
    let mut frames = FrameList::read(&sample_capture_path("uc-ud-source-port-rewritten"));
    frames
        .0
        .iter_mut()
        .for_each(|(_, frame)| assert!(icrc::seal(frame)));
    frames.0[1].1[35] ^= 1;
    assert_eq!(frames.violated_checks(), [ProtocolCheck::Icrc]);

    // Of two sniffers, only the second rewrites the port, and only it saw the last packet.
    let mut frames = FrameList::of_rxe("uc-pingpong").filter_packets(|_| true);
    let rewritten = frames.map(|it| with_source_port(it, 0));
    frames.0.pop();
    assert_eq!(frames.merged_with(&rewritten, SECOND).violated_checks(), []);
}

/// A merge changes the frame numbers, so a comparison must leave them out.
fn connections_without_frame_numbers(summary: &Summary) -> Vec<ConnectionSummary> {
    let each = summary.connections.iter().map(|it| ConnectionSummary {
        first_frame: 0,
        ..it.clone()
    });
    each.collect()
}

fn without_ip_ids(frames: &FrameList) -> FrameList {
    frames.edit_packets(|it| it.envelope.ip_id = 0)
}

#[test]
fn a_capture_merged_from_two_hosts_reads_as_one() {
    let with_faults = capture_with_rules(&[
        "rnr rc.send count=9 timer=40ms",
        "drop rc.write count=2",
        "drop cm.req count=1",
    ]);
    let with_faults = with_faults.frames();
    let real = real_capture_paths()
        .into_iter()
        .map(|it| FrameList::read(&it));
    for frames in real.chain([with_faults]) {
        let alone = frames.summary();
        for millis in [0, 3, 150, 1000, 37_000]
            .into_iter()
            .filter(|_| alone.roce_packets > 1)
        {
            let merged = frames
                .merged_with(&frames, Duration::from_millis(millis))
                .summary();
            assert_eq!(merged.violations, [], "{millis} ms: {merged}");
            assert_eq!(
                connections_without_frame_numbers(&merged),
                connections_without_frame_numbers(&alone),
                "{millis} ms"
            );
            assert_eq!(
                merged.unchecked[&Unchecked::CapturedTwice],
                alone.roce_packets
            );
        }
    }
}

#[test]
fn a_merge_with_loss_between_the_hosts_has_no_violation() {
    let server_rules = &["drop roce chance=15%", "rnr rc.send chance=40% timer=40ms"];
    for seed in 0..8 {
        let options = ConnectOptions::new().retry_count(3);
        let frames = capture_exchange(server_rules, &[], &options, seed).frames();
        for frames in [without_ip_ids(&frames), frames] {
            let without_every_seventh = |nth: usize| {
                let kept = frames.0.iter().enumerate().filter(|(at, _)| at % 7 != nth);
                FrameList(kept.map(|(_, it)| it.clone()).collect())
            };
            for nth in 0..7 {
                let merged = without_every_seventh(nth)
                    .merged_with(&without_every_seventh((nth + 3) % 7), SECOND)
                    .summary();
                assert_eq!(merged.violations, [], "seed {seed}, {nth}: {merged}");
            }
        }
    }
}

#[test]
fn retransmissions_with_a_constant_ip_id_are_not_taken_for_a_merge() {
    for rule in [
        "drop rc.ack round=1..3",
        "drop rc packet=5..",
        "drop cm.rep count=3",
        "rnr rc.send count=9",
    ] {
        let frames = capture_with_rules(&[rule]).frames();
        for ip_id in [0, 1] {
            let summary = frames
                .edit_packets(|it| it.envelope.ip_id = ip_id)
                .summary();
            assert_eq!(
                summary.connections,
                frames.summary().connections,
                "{rule}, {ip_id}"
            );
        }
    }
}

#[test]
fn a_violation_in_a_merge_is_reported_as_certain_or_as_possible() {
    let capture = capture_with_rules_on_both(&["drop rc"], &["set cm.req retry-count=2"]);
    let frames = capture.frames();
    assert_eq!(
        frames.merged_with(&frames, SECOND).violated_checks(),
        [ProtocolCheck::RetryLimit]
    );
    let doubtful = frames
        .merged_with(&frames.filter_packets(|it| it.is_mad()), SECOND)
        .summary();
    assert_only_warns(&doubtful, "1 possible violation, such as frame");

    let valid = FrameList::of_rxe("uc-pingpong").filter_packets(|_| true);
    let mut damaged = valid.clone();
    damaged.0[9].1[70] ^= 1;
    assert_eq!(
        valid.merged_with(&damaged, SECOND).violated_checks(),
        [ProtocolCheck::Icrc]
    );
}

#[test]
#[ignore = "slow"]
fn a_merge_is_detected_beyond_the_limit_on_remembered_packets() {
    let mut frames = FrameList::default();
    frames.push_acked_sends(HOST_A, 0..150_000, PayloadLen(8));
    let matched = frames.merged_with(&frames, SECOND / 20).summary();
    assert_eq!(matched.checked_packets, 300_000);
    let summary = frames.merged_with(&frames, 4 * SECOND).summary();
    assert_only_warns(&summary, "inspect each capture alone");
}

/// A SEND that is sent again after each of these waits. The handshake before the SEND allows 5
/// retries, with an ACK timeout of 537 ms.
fn retried_after(millis: &[u64]) -> FrameList {
    let mut frames = FrameList::read(&sample_capture_path("adaptive-retransmission"));
    frames.0.truncate(4 + millis.len());
    for (at, wait) in (4..).zip(millis) {
        frames.0[at].0 = frames.0[at - 1].0 + Duration::from_millis(*wait);
    }
    frames
}

#[test]
fn extra_retries_are_allowed_only_with_an_adaptive_timer() {
    let then_timeouts = |early: &[u64]| retried_after(&[early, &[537; 8]].concat());
    for adaptive in [&[4, 8, 16][..], &[8, 8, 8, 8], &[134, 268], &[1, 4, 16, 64]] {
        let summary = then_timeouts(adaptive).summary();
        assert!(
            summary.violations.is_empty() && has_warning(&summary, "adaptive"),
            "{adaptive:?}"
        );
    }
    for not_adaptive in [&[][..], &[537, 0, 0], &[537, 5]] {
        assert_eq!(
            then_timeouts(not_adaptive).violated_checks(),
            [ProtocolCheck::RetryLimit],
            "{not_adaptive:?}"
        );
    }
    assert_eq!(
        retried_after(&[300; 9]).violated_checks(),
        [ProtocolCheck::RetryLimit]
    );
    let within_limit = retried_after(&[4, 8, 16, 537]).summary();
    assert!(!has_warning(&within_limit, "adaptive"));
}
