//! rxe under loss, delay, duplication, reordering and damage.

use std::time::{Duration, Instant};

use rockfall_device::AppOutcome;
use rockfall_tests::verbs_peer::*;

use crate::bench::{FaultBench, LONG_ACK_TIMEOUT, PORT, RETRY_FOR_EVER, SEND, SHORT_ACK_TIMEOUT};

crate::cases![
    a_dropped_packet_is_sent_again,
    dropping_everything_exhausts_the_retries,
    a_delayed_ack_causes_a_retransmission,
    duplicates_are_counted_and_not_delivered,
    a_reordered_packet_is_out_of_sequence,
    a_held_rep_connects_when_it_is_released,
    a_packet_with_a_wrong_icrc_is_dropped_and_retried,
    damage_with_a_correct_icrc_is_accepted,
    a_throttled_write_is_limited_to_the_rate,
    an_ecn_mark_leaves_the_packet_valid,
];

fn a_dropped_packet_is_sent_again(bench: &mut FaultBench) {
    let rule = bench.add_rule("drop rc.write packet=4 round=1..2 name=fourth");
    let connection = bench.connect(SHORT_ACK_TIMEOUT);
    bench.write_and_read(connection, 8192);
    assert_eq!(bench.rig.hits(&rule), 2);
    assert!(bench.counter_growth("rcvd_seq_err") >= 1);
}

fn dropping_everything_exhausts_the_retries(bench: &mut FaultBench) {
    bench.add_rule("drop rc");
    let retry_count = 2;
    let connection = bench.connect_with(SHORT_ACK_TIMEOUT, retry_count);
    bench.post_and_expect(connection, SEND, 64, IbvWcStatus::RetryExcErr);
    assert_eq!(bench.counter_growth("retry_exceeded_err"), 1);
}

fn a_delayed_ack_causes_a_retransmission(bench: &mut FaultBench) {
    bench.add_rule("delay rc.ack by=1s");
    let (connection, start) = (bench.connect(SHORT_ACK_TIMEOUT), Instant::now());
    bench.post_and_expect(connection, SEND, 64, IbvWcStatus::Success);
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert!(bench.counter_growth("completer_retry_err") >= 1);
}

fn duplicates_are_counted_and_not_delivered(bench: &mut FaultBench) {
    bench.add_rule("duplicate rc.send dir=out copies=2 packet=..9");
    assert_eq!(bench.run_traffic_client("count=10"), AppOutcome::Ok);
    assert!(bench.counter_growth("duplicate_request") >= 18);
    assert_eq!(bench.count_listener_lines("completion status=0 "), 10);
}

fn a_reordered_packet_is_out_of_sequence(bench: &mut FaultBench) {
    bench.add_rule("reorder rc.write dir=out packet=2 round=1 within=1m");
    assert_eq!(
        bench.run_traffic_client("op=write count=1 size=4096"),
        AppOutcome::Ok
    );
    assert!(bench.counter_growth("out_of_seq_request") >= 1);
}

fn a_held_rep_connects_when_it_is_released(bench: &mut FaultBench) {
    let rule = bench.add_rule("hold cm.rep");
    bench.send_req(PORT, LONG_ACK_TIMEOUT, RETRY_FOR_EVER);
    bench.rig.await_hits(&rule, 1);
    assert_eq!(
        bench.peer.cm_get_event(Duration::from_millis(300)).unwrap(),
        None
    );
    bench.rig.release(&rule);
    bench.peer.cm_event(CmEventType::Established);
}

fn a_packet_with_a_wrong_icrc_is_dropped_and_retried(bench: &mut FaultBench) {
    bench.add_rule("corrupt rc.read-response count=1");
    let connection = bench.connect(SHORT_ACK_TIMEOUT);
    bench.write_and_read(connection, 512);
    assert!(bench.counter_growth("completer_retry_err") >= 1);
}

fn damage_with_a_correct_icrc_is_accepted(bench: &mut FaultBench) {
    let connection = bench.connect(LONG_ACK_TIMEOUT);
    bench.write_and_read(connection, 512);
    let before = bench.peer.read_mr(connection.end.mr, 0, 512).unwrap();
    bench.add_rule("corrupt rc.read-response icrc=right offset=100");
    let remote = connection.remote;
    bench.post_and_expect(
        connection,
        SendOp::Read { remote },
        512,
        IbvWcStatus::Success,
    );
    let after = bench.peer.read_mr(connection.end.mr, 0, 512).unwrap();
    assert!((0..512).filter(|&at| before[at] != after[at]).eq([100]));
}

fn a_throttled_write_is_limited_to_the_rate(bench: &mut FaultBench) {
    bench.add_rule("throttle rc.write rate=1Mb/s");
    let (connection, start) = (bench.connect(LONG_ACK_TIMEOUT), Instant::now());
    bench.write_and_read(connection, 125_000);
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(bench.counter_growth("rcvd_seq_err"), 0);
}

fn an_ecn_mark_leaves_the_packet_valid(bench: &mut FaultBench) {
    bench.add_rule("ecn rc.read-response name=marked");
    let connection = bench.connect(LONG_ACK_TIMEOUT);
    bench.write_and_read(connection, 4096);
    assert_eq!(bench.counter_growth("completer_retry_err"), 0);
}
