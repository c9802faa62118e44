//! A QP that is reset starts a new flow, and one that retransmits does not.

use rockfall_wire::{NakCode, Syndrome};

use crate::frames::{ACK, FrameList, READ, READ_RESPONSE, SEND, UC_SEND};

/// For each direction of each connection: the counts of operations and of retransmissions.
#[track_caller]
fn flows(frames: &FrameList) -> Vec<Vec<(u64, u64)>> {
    let summary = frames.summary();
    assert!(
        summary.violations.is_empty() && summary.warnings.is_empty(),
        "{summary:#?}"
    );
    let connections = summary.connections.iter().map(|connection| {
        let each = connection.traffic.iter();
        each.map(|it| {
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
        frames.push_sends(0, 1000, 10, 8);
        frames.push_sends(0, psn, 7, len);
        frames.push_sends(0, psn, 12, len);
        let expected = [[(10, 0)], [(7, 0)], [(12, 0)]];
        assert_eq!(flows(&frames), expected, "PSN {psn}, {len} bytes");
        let one_host = frames.edit(|it| it.envelope.source = [192, 0, 2, 1].into());
        let one_host = one_host.edit(|it| it.envelope.destination = it.envelope.source);
        assert_eq!(flows(&one_host), expected, "PSN {psn}, {len} bytes");
    }
}

#[test]
fn a_reset_starts_a_new_flow_in_both_directions() {
    let mut frames = FrameList::default();
    for _ in 0..2 {
        for index in 0..5 {
            frames.push(0, SEND, index, 0, 8);
            frames.push(1, SEND, 500 + index, 0, 8);
            frames.push(1, ACK, index, index + 1, 0);
            frames.push(0, ACK, 500 + index, index + 1, 0);
        }
    }
    assert_eq!(flows(&frames), [[(5, 0); 2]; 2]);
    assert!(frames.summary().connections[0].ending.contains("reset"));
}

#[test]
fn a_reset_after_an_error_is_found() {
    let mut refused = FrameList::default();
    refused.push_sends(0, 0, 1, 8);
    let mut frames = refused.edit(|it| {
        if let Some(aeth) = &mut it.headers.aeth {
            (aeth.syndrome, aeth.msn) = (Syndrome::Nak(NakCode::InvalidRequest), 0);
        }
    });
    frames.push_sends(0, 0, 3, 8);
    assert_eq!(flows(&frames), [[(1, 0)], [(3, 0)]]);
}

#[test]
fn a_reset_is_found_in_reads_and_in_uc_traffic() {
    let (mut reads, mut uc) = (FrameList::default(), FrameList::default());
    for psn in (0..4).chain(0..4) {
        reads.push(0, READ, psn, 0, 0);
        reads.push(1, READ_RESPONSE, psn, psn + 1, 64);
        uc.push(0, UC_SEND, psn, 0, 8);
    }
    assert_eq!(flows(&reads), [[(4, 0)]; 2]);
    assert_eq!(flows(&uc), [[(4, 0)]; 2]);
}

#[test]
fn going_back_to_the_first_psn_for_lost_answers_is_no_reset() {
    let (mut sends, mut reads) = (FrameList::default(), FrameList::default());
    sends.push_sends(0, 0, 4, 8);
    for psn in 0..4 {
        sends.push(0, SEND, psn, 0, 8);
        sends.push(1, ACK, psn, 4, 0);
    }
    for _ in 0..2 {
        (0..4).for_each(|psn| reads.push(0, READ, psn, 0, 0));
        (0..4).for_each(|psn| reads.push(1, READ_RESPONSE, psn, psn + 1, 64));
    }
    assert_eq!(flows(&sends), [[(4, 4)]]);
    assert_eq!(flows(&reads), [[(4, 4)]]);
}
