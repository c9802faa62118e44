//! Loss, delay, duplication, reordering and damage.

use std::time::Duration;

use rockfall_fault::{Direction, Touch};
use rockfall_wire::{Ecn, icrc};

use crate::bench::{EngineBench, ms};
use crate::frames::{CONN, DirectedFrame, SEND_ONLY};

fn bits_changed(a: &[u8], b: &[u8]) -> u32 {
    a.iter().zip(b).map(|(a, b)| (a ^ b).count_ones()).sum()
}

#[test]
fn drop_discards_matching_frames_and_reports_the_rules_name() {
    let mut bench = EngineBench::connected(&["drop rc.ack name=deaf"]);
    assert!(bench.passes(CONN.send(1)));
    let verdict = bench.verdict(&mut CONN.ack(1));
    assert_eq!(verdict.rule(), Some(("deaf", Touch::Taken)));
    assert_eq!(bench.wait(ms(1000)), []);
    assert_eq!(bench.faults.counters().dropped, 1);
}

#[test]
fn delayed_frames_keep_their_order_and_skip_later_rules() {
    let mut bench = EngineBench::connected(&["delay rc.send by=5ms", "drop rc"]);
    assert_eq!(bench.touched_among(1..=2), [1, 2]);
    assert_eq!(bench.wait(ms(100)), [1, 2].map(|n| (ms(5), CONN.send(n))));
    assert_eq!(bench.matches_and_hits(), [(2, 2), (0, 0)]);
}

#[test]
fn jitter_spreads_evenly_about_the_delay() {
    let mut bench = EngineBench::connected(&["delay rc by=10ms jitter=4ms"]);
    bench.touched_among(1..=4000);
    let mut bins = [0; 8];
    for (time, _) in bench.wait(ms(100)) {
        bins[time.as_millis() as usize - 6] += 1;
    }
    assert!(
        bins.iter().all(|count| (420..580).contains(count)),
        "{bins:?}"
    );
}

#[test]
fn duplicate_sends_copies_at_once_or_later() {
    let mut bench =
        EngineBench::connected(&["duplicate rc.send copies=2", "duplicate rc.ack by=1s"]);
    assert_eq!(bench.send(CONN.send(1)), [1, 1, 1].map(|n| CONN.send(n)));
    assert!(bench.passes(CONN.ack(1)));
    assert_eq!(bench.wait(ms(5000)), [(ms(1000), CONN.ack(1))]);
    assert_eq!(bench.faults.counters().written, 3);
}

#[test]
fn reorder_lets_only_the_same_flow_overtake() {
    let mut bench = EngineBench::connected(&["reorder rc.send behind=2"]);
    let mut frames: Vec<_> = (1..=7).map(|n| CONN.send(n)).collect();
    frames.insert(1, CONN.rtu());
    let arrived: Vec<_> = frames.into_iter().flat_map(|it| bench.send(it)).collect();
    assert_eq!(arrived[0], CONN.rtu());
    assert_eq!(arrived[1..], [2, 3, 1, 5, 6, 4].map(|n| CONN.send(n)));
    assert_eq!(bench.wait(ms(100)), [(ms(10), CONN.send(7))]);
}

#[test]
fn hold_keeps_frames_until_it_is_released() {
    let mut bench = EngineBench::connected(&["hold rc name=dam"]);
    assert_eq!(bench.touched_among(1..=3), [1, 2, 3]);
    assert_eq!(bench.wait(Duration::from_secs(3600)), []);
    assert_eq!(bench.faults.rule("dam").unwrap().held, 3);
    bench.faults.release(bench.now, "dam").unwrap();
    assert_eq!(bench.take_injected(), [1, 2, 3].map(|n| CONN.send(n)));
    assert!(bench.passes(CONN.send(4)));
    assert!(bench.faults.rule("dam").unwrap().spent);
}

#[test]
fn removing_a_rule_delivers_each_held_frame_once() {
    let mut bench = EngineBench::connected(&["delay rc by=1s name=slow"]);
    bench.touched_among([1]);
    bench.faults.remove(bench.now, "slow").unwrap();
    assert_eq!(bench.wait(ms(5000)), [(ms(0), CONN.send(1))]);
    assert_eq!(bench.faults.counters().held_bytes, 0);
}

#[test]
fn corrupt_flips_one_bit_and_leaves_the_icrc_wrong() {
    let mut bench = EngineBench::connected(&["corrupt rc"]);
    for sent in [CONN.send(1), CONN.ack(1)] {
        let arrived = bench.send(sent.clone()).remove(0);
        assert_eq!(bits_changed(&sent.1, &arrived.1), 1);
        assert!(!icrc::is_good(&arrived.1));
    }
}

#[test]
fn corrupt_can_make_the_icrc_right() {
    let mut bench = EngineBench::connected(&["corrupt rc icrc=right offset=3"]);
    let arrived = bench.send(CONN.send(1)).remove(0);
    assert!(icrc::is_good(&arrived.1));
    let payload = arrived.packet().payload;
    assert_eq!(
        (bits_changed(payload, &[1; 16]), payload[3] == 1),
        (1, false)
    );
    assert!(bench.passes(CONN.request(SEND_ONLY, 2, &[0; 3])));
    assert_eq!(bench.matches_and_hits(), [(2, 1)]);
}

#[test]
fn throttle_paces_each_direction_to_its_rate() {
    let mut bench = EngineBench::new(&["throttle any rate=1Mb/s"]);
    // With the 24 bytes of FCS, preamble and gap, a frame of 101 bytes takes 1,000 bit times.
    for direction in [Direction::In, Direction::In, Direction::In, Direction::Out] {
        assert_eq!(bench.send(DirectedFrame(direction, vec![0; 101])), []);
    }
    let times: Vec<_> = bench
        .wait(ms(100))
        .into_iter()
        .map(|(time, _)| time)
        .collect();
    assert_eq!(times, [1, 1, 2, 3].map(ms));
}

#[test]
fn ecn_marks_congestion_and_keeps_the_packet_valid() {
    let arrived = EngineBench::connected(&["ecn rc"])
        .send(CONN.send(1))
        .remove(0);
    assert_eq!(arrived.packet().envelope.ecn(), Ecn::Ce);
    assert!(icrc::is_good(&arrived.1));
}

#[test]
fn edits_accumulate_and_a_later_one_does_not_repair_the_icrc() {
    let mut bench =
        EngineBench::connected(&["corrupt name=a", "ecn name=b", "delay by=1ms name=c"]);
    assert_eq!(
        bench.verdict(&mut CONN.send(1)).rule(),
        Some(("a, b, c", Touch::Taken))
    );
    let (_, late) = bench.wait(ms(1)).remove(0);
    assert_eq!(late.packet().envelope.ecn(), Ecn::Ce);
    assert!(!icrc::is_good(&late.1));
}
