//! RC recovers from a loss, or gives up, at the right moment.

use std::time::Duration;

use crate::pair::WcStatus::*;
use crate::pair::*;

const SEQUENCE_NAK: Option<Syndrome> = Some(Syndrome::Nak(NakCode::PsnSequence));

#[test]
fn a_gap_gets_one_nak_and_the_sender_goes_back_to_it() {
    let mut pair = QpPair::new(QpType::Rc);
    let data = pair.a.fill_pattern(SEED, 5000);
    pair.lose_first(1, |sent| sent.psn() == 2);
    pair.write_to_b(WrId(1), 0, 5000);
    pair.run_for(4 * LATENCY);
    assert_eq!(pair.a.outcomes(), [(1, Success)]);
    assert_eq!(pair.a.sent_psns(), [0, 1, 2, 3, 4, 2, 3, 4]);
    assert_eq!(
        (pair.b.sent_psns(), pair.b.sent[0].syndrome()),
        (vec![2, 4], SEQUENCE_NAK)
    );
    assert_eq!(pair.b.read_bytes(0, 5000), data);
    assert_eq!(
        (
            pair.b.counters().out_of_seq_request,
            pair.a.counters().rcvd_seq_err
        ),
        (1, 1)
    );
}

#[test]
fn a_lost_ack_costs_a_timeout_and_delivers_nothing_twice() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.lose_first(1, |sent| sent.kind() == Kind::Acknowledge);
    pair.b.post_receive(WrId(1), 0, 8);
    pair.b.post_receive(WrId(2), 0, 8);
    pair.a.post(WrId(1), WrOperation::Send, 0, 8);
    pair.run_expecting_at_both_ends(&[(1, Success)]);
    assert_eq!(pair.a.sent[1].at - pair.a.sent[0].at, ACK_TIMEOUT);
    assert_eq!(pair.b.counters().duplicate_request, 1);
}

#[test]
fn a_later_ack_replaces_a_lost_one() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.lose_first(1, |sent| sent.kind() == Kind::Acknowledge);
    pair.write_to_b(WrId(1), 0, 8);
    pair.write_to_b(WrId(2), 0, 8);
    pair.run_expecting(&[(1, Success), (2, Success)]);
    assert_eq!(pair.a.sent_psns(), [0, 1]);
}

#[test]
fn a_read_resumes_at_the_first_lost_response() {
    let mut pair = QpPair::new(QpType::Rc);
    let data = pair.b.fill_pattern(SEED, 5000);
    pair.lose_first(1, |sent| sent.psn() == 2);
    pair.read_from_b(WrId(1), 0, 5000);
    pair.run_for(4 * LATENCY);
    assert_eq!(pair.a.outcomes(), [(1, Success)]);
    assert_eq!(pair.a.read_bytes(0, 5000), data);
    let again = pair.a.sent[1].headers.reth.unwrap();
    assert_eq!((again.addr - pair.b.mr.addr(), again.len), (2048, 2952));
    assert_eq!(
        pair.b.sent[5].headers.bth.opcode.position(),
        Position::First
    );
}

#[test]
fn an_ack_never_replaces_a_lost_read_response() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.b.fill(0, b"the data");
    pair.lose_first(1, |sent| sent.kind() == Kind::ReadResponse);
    pair.read_from_b(WrId(1), 0, 8);
    pair.write_to_b(WrId(2), 64, 8);
    pair.run_for(2 * LATENCY);
    assert_eq!(pair.a.outcomes(), []);
    pair.run_for(2 * LATENCY);
    assert_eq!(pair.a.outcomes(), [(1, Success), (2, Success)]);
    assert_eq!(pair.a.read_bytes(0, 8), b"the data");
}

#[test]
fn the_retry_count_is_exact_and_seven_is_not_for_ever() {
    for retries in [0, 1, 7] {
        for (losses, outcomes) in [
            (retries, [Success, Success]),
            (retries + 1, [RetryExceeded, Flushed]),
        ] {
            let mut pair = QpPair::rc_with(|it| it.retry_cnt = retries as u8);
            pair.lose_first(2 * losses, |_| true);
            pair.write_to_b(WrId(0), 0, 8);
            pair.write_to_b(WrId(1), 0, 8);
            pair.run_expecting(&[(0, outcomes[0]), (1, outcomes[1])]);
            assert_eq!(pair.a.sent.len(), 2 * (retries + 1));
        }
    }
}

#[test]
fn progress_resets_the_retry_count() {
    let mut pair = QpPair::rc_with(|it| it.retry_cnt = 1);
    for wr_id in 0..3 {
        pair.lose_first(1, |_| true);
        pair.write_to_b(WrId(wr_id), 0, 8);
        pair.run_expecting(&[(wr_id, Success)]);
    }
}

#[test]
fn with_no_timeout_a_loss_is_a_stall_that_outstanding_describes() {
    let mut pair = QpPair::rc_with(|it| it.timeout = AckTimeout::from_code(0));
    pair.lose_first(2, |_| true);
    pair.a.post(WrId(1), WrOperation::Send, 0, 8);
    pair.a.post(WrId(2), WrOperation::Send, 0, 8);
    pair.run();
    assert_eq!(
        pair.a.verbs.outstanding(),
        [
            "QP 0x100: one SEND, with 1 more behind it, waits for an answer to PSN 0, with no timeout"
        ]
    );
}

#[test]
fn a_sender_blocked_by_the_link_does_not_time_out() {
    let mut pair = QpPair::rc_with(|it| it.retry_cnt = 0);
    pair.a.post(WrId(1), WrOperation::Send, 0, 50_000);
    pair.a
        .verbs
        .poll_transmit(pair.now, &mut FrameSink::with_room_for(10));
    assert_eq!(pair.a.verbs.next_deadline(), None);
}

#[test]
fn an_rnr_nak_is_retried_after_its_delay_for_ever() {
    let mut pair =
        QpPair::rc_with(|it| (it.retry_cnt, it.min_rnr_timer) = (0, RnrTimer::from_code(14)));
    let rnr_cycle = Duration::from_micros(1280) + 2 * LATENCY;
    pair.a.post(WrId(1), WrOperation::Send, 0, 2000);
    pair.run_for(100 * rnr_cycle - LATENCY);
    assert_eq!(pair.a.sent[2].at - pair.a.sent[0].at, rnr_cycle);
    assert_eq!(
        (
            pair.b.counters().send_rnr_err,
            pair.a.counters().rcvd_rnr_err
        ),
        (100, 100)
    );
    assert_eq!(
        pair.b.sent.len(),
        100,
        "what follows an RNR NAK gets no NAK of its own"
    );
    pair.b.post_receive(WrId(1), 0, 2000);
    pair.run_expecting(&[(1, Success)]);
}

#[test]
fn rnr_retries_run_out() {
    let mut pair = QpPair::rc_with(|it| it.rnr_retry = 2);
    pair.write_to_b(WrId(1), 0, 8);
    pair.a.post(WrId(2), WrOperation::Send, 0, 8);
    pair.run_expecting(&[(1, Success), (2, RnrRetryExceeded)]);
    assert_eq!(pair.a.sent_psns(), [0, 1, 1, 1]);
    assert_eq!(pair.b.status().state, QpState::Rts);
}

#[test]
fn a_write_with_immediate_needs_its_receive_only_at_the_end() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.write_imm_to_b(WrId(1), 0, 3000, 5);
    pair.run_for(2 * LATENCY);
    pair.b.post_receive(WrId(1), 0, 0);
    pair.run();
    assert_eq!(pair.a.sent_psns(), [0, 1, 2, 2]);
    assert_eq!(pair.b.only_completion().byte_len, 3000);
}

#[test]
fn a_duplicate_read_outside_the_original_range_is_dropped() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.read_from_b(WrId(1), 100, 2000);
    pair.run();
    let original = pair.a.sent[0].headers;
    let Reth { addr, rkey, len } = original.reth.unwrap();
    for (addr, len) in [
        (addr - 1, len),
        (addr + 1, len),
        (addr, len + 1),
        (u64::MAX, len),
    ] {
        let reth = Some(Reth { addr, rkey, len });
        pair.inject(Headers { reth, ..original }, &[]);
    }
    assert_eq!(pair.b.counters().dropped(DropReason::StaleDuplicate), 4);
    assert!(!pair.b.verbs.wants_transmit());
}

#[test]
fn reads_beyond_the_backlog_limit_are_dropped_on_a_stalled_link() {
    let mut pair = QpPair::new(QpType::Rc);
    for psn in 0..1100 {
        pair.inject(pair.headers(READ_REQUEST, psn), &[]);
    }
    assert_eq!(pair.b.counters().dropped(DropReason::Backlog), 1100 - 1024);
    pair.run();
    assert_eq!(
        (pair.b.sent.len(), pair.b.status().state),
        (1024, QpState::Rts)
    );
}
