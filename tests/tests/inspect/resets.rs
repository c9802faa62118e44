//! `inspect` reports a new connection after a QP is reset, but not after a retransmission.

use rockfall_wire::{NakCode, Psn, Syndrome};

use crate::frames::{FrameList, HOST_A, HOST_B, Msn, PayloadLen, READ, SEND, UC_SEND};

/// For each direction of each connection: the counts of operations and of retransmissions.
#[track_caller]
fn operations_and_retransmissions(frames: &FrameList) -> Vec<Vec<(u64, u64)>> {
    let summary = frames.summary();
    assert!(
        summary.violations.is_empty() && summary.warnings.is_empty(),
        "{summary:#?}"
    );
    let connections = summary.connections.iter().map(|connection| {
        let directions = connection.traffic.iter();
        directions.map(|it| {
            (
                it.operations.values().map(|it| it.count).sum(),
                it.retransmissions,
            )
        })
    });
    connections.map(Vec::from_iter).collect()
}

#[test]
fn a_reset_is_found_at_any_psn_and_with_the_same_requests() {
    for (psn, len) in [
        (1000, 8),
        (1000, 64),
        (0, 8),
        (1004, 8),
        (3000, 8),
        (900_000, 8),
    ] {
        let mut frames = FrameList::default();
        frames.push_acked_sends(HOST_A, 1000..1010, PayloadLen(8));
        frames.push_acked_sends(HOST_A, psn..psn + 7, PayloadLen(len));
        frames.push_acked_sends(HOST_A, psn..psn + 12, PayloadLen(len));
        let expected = [[(10, 0)], [(7, 0)], [(12, 0)]];
        for frames in [frames.on_one_host(), frames] {
            let counts = operations_and_retransmissions(&frames);
            assert_eq!(counts, expected, "PSN {psn}, {len} bytes");
        }
    }
}

#[test]
fn a_reset_starts_a_new_flow_in_both_directions() {
    let mut frames = FrameList::default();
    for _ in 0..2 {
        for index in 0..5 {
            frames.push_request(HOST_A, SEND, Psn::new(index), PayloadLen(8));
            frames.push_request(HOST_B, SEND, Psn::new(500 + index), PayloadLen(8));
            frames.push_ack(HOST_B, Psn::new(index), Msn(index + 1));
            frames.push_ack(HOST_A, Psn::new(500 + index), Msn(index + 1));
        }
    }
    assert_eq!(operations_and_retransmissions(&frames), [[(5, 0); 2]; 2]);
    assert!(frames.summary().connections[0].ending.contains("reset"));
}

#[test]
fn a_reset_after_an_error_is_found() {
    let mut refused = FrameList::default();
    refused.push_acked_sends(HOST_A, 0..1, PayloadLen(8));
    let mut frames = refused.edit_packets(|it| {
        if let Some(aeth) = &mut it.headers.aeth {
            (aeth.syndrome, aeth.msn) = (Syndrome::Nak(NakCode::InvalidRequest), 0);
        }
    });
    frames.push_acked_sends(HOST_A, 0..3, PayloadLen(8));
    assert_eq!(
        operations_and_retransmissions(&frames),
        [[(1, 0)], [(3, 0)]]
    );
}

#[test]
fn a_reset_is_found_in_reads_and_in_uc_traffic() {
    let (mut reads, mut uc) = (FrameList::default(), FrameList::default());
    for psn in (0..4).chain(0..4) {
        reads.push_request(HOST_A, READ, Psn::new(psn), PayloadLen(0));
        reads.push_read_response(HOST_B, Psn::new(psn), Msn(psn + 1));
        uc.push_request(HOST_A, UC_SEND, Psn::new(psn), PayloadLen(8));
    }
    assert_eq!(operations_and_retransmissions(&reads), [[(4, 0)]; 2]);
    assert_eq!(operations_and_retransmissions(&uc), [[(4, 0)]; 2]);
}

#[test]
fn going_back_to_the_first_psn_for_lost_answers_is_no_reset() {
    let (mut sends, mut reads) = (FrameList::default(), FrameList::default());
    sends.push_acked_sends(HOST_A, 0..4, PayloadLen(8));
    for psn in 0..4 {
        sends.push_request(HOST_A, SEND, Psn::new(psn), PayloadLen(8));
        sends.push_ack(HOST_B, Psn::new(psn), Msn(4));
    }
    for _ in 0..2 {
        (0..4).for_each(|psn| reads.push_request(HOST_A, READ, Psn::new(psn), PayloadLen(0)));
        (0..4).for_each(|psn| reads.push_read_response(HOST_B, Psn::new(psn), Msn(psn + 1)));
    }
    assert_eq!(operations_and_retransmissions(&sends), [[(4, 4)]]);
    assert_eq!(operations_and_retransmissions(&reads), [[(4, 4)]]);
}
