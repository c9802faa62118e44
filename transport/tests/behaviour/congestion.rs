//! Congestion control: an ECN mark causes a CNP, and a CNP slows the sender.

use std::time::Duration;

use crate::pair::*;
use crate::unreliable::destination_b;

fn mark_what_a_sends(pair: &mut QpPair) {
    pair.alter(|envelope, _| {
        if envelope.source == A {
            envelope.traffic_class = Ecn::Ce.within(envelope.traffic_class);
        }
    });
}

/// Injects CNPs into `b`, 50 us apart, so that each one halves its rate.
fn send_cnps_to_b(pair: &mut QpPair, cnps: u32) {
    for _ in 0..cnps {
        pair.run_for(Duration::from_micros(50));
        pair.inject(Headers::cnp(pair.b.qpn), &[0; 16]);
    }
}

/// The time between the last two packets of a message that `b` sends now.
fn packet_spacing(pair: &mut QpPair) -> Duration {
    pair.b.post(
        WrId(1),
        WrOperation::Write(pair.a.mr.remote(0)),
        0,
        32 * 1024,
    );
    while pair.b.completions().is_empty() {
        assert!(pair.step(pair.now + ACK_TIMEOUT));
    }
    let [before, last] = pair.b.sent.last_chunk().unwrap();
    last.at - before.at
}

#[test]
fn a_burst_of_marks_gets_one_cnp() {
    let mut pair = QpPair::new(QpType::Rc);
    mark_what_a_sends(&mut pair);
    pair.write_to_b(WrId(1), 0, 5000);
    pair.run();
    let cnp = pair.b.sent[0];
    assert_eq!(cnp.headers, Headers::cnp(pair.a.qpn));
    assert_eq!(
        (
            cnp.len,
            cnp.envelope.source_port,
            cnp.envelope.traffic_class
        ),
        (16, 0, 0xc2) // The traffic class is DSCP 48 with ECT(0).
    );
    let counters = pair.b.counters();
    assert_eq!(
        (counters.np_ecn_marked_roce_packets, counters.np_cnp_sent),
        (5, 1)
    );
    assert_eq!(pair.a.counters().rp_cnp_handled, 1);
}

#[test]
fn a_marked_datagram_gets_a_cnp_for_its_source_qp() {
    let mut pair = QpPair::new(QpType::Ud);
    mark_what_a_sends(&mut pair);
    pair.a
        .post_wr(SendWr::inline(1, WrOperation::Send, b"x").to(destination_b(&pair)));
    pair.run();
    assert_eq!(pair.a.counters().rp_cnp_handled, 1);
}

#[test]
fn each_cnp_halves_the_rate_and_time_without_cnps_restores_it() {
    let mut pair = QpPair::new(QpType::Rc);
    // 1,024 bytes take 819.2 ns at 10 Gb/s.
    let halved = |times: u32| Duration::from_nanos((8192 << times) / 10);
    assert_eq!(packet_spacing(&mut pair), Duration::ZERO);
    send_cnps_to_b(&mut pair, 4);
    assert_eq!(packet_spacing(&mut pair), halved(4));
    send_cnps_to_b(&mut pair, 1);
    assert_eq!(packet_spacing(&mut pair), halved(5));
    pair.run_for(Duration::from_millis(5));
    assert_eq!(packet_spacing(&mut pair), halved(4));
    pair.run_for(Duration::from_millis(20));
    assert_eq!(packet_spacing(&mut pair), Duration::ZERO);
}

#[test]
fn read_responses_slow_down_too() {
    let mut pair = QpPair::new(QpType::Rc);
    send_cnps_to_b(&mut pair, 6);
    pair.read_from_b(WrId(1), 0, 4096);
    pair.run();
    assert_eq!(
        pair.b.sent[3].at - pair.b.sent[2].at,
        Duration::from_nanos(52_428) // 819.2 ns for 1,024 bytes, doubled six times.
    );
}

#[test]
fn a_sender_at_its_slowest_finishes_without_a_retry() {
    let mut pair =
        QpPair::rc_with(|it| (it.retry_cnt, it.timeout) = (0, AckTimeout::from_code(10)));
    mark_what_a_sends(&mut pair);
    pair.write_to_b(WrId(1), 0, REGION_LEN as u32);
    pair.run_expecting(&[(1, WcStatus::Success)]);
    let [before, last] = pair.a.sent.last_chunk().unwrap();
    assert_eq!(last.at - before.at, Duration::from_nanos(838_860)); // Ten halvings.
}
