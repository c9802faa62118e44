//! A NAK that a rule forges never acknowledges a packet that the responder has not acknowledged.

use rockfall_wire::{NakCode, RnrTimer, Syndrome};

use crate::bench::EngineBench;
use crate::frames::{
    CONN, READ, RESPONSE_FIRST, RESPONSE_LAST, SEND_FIRST, SEND_LAST, SEND_MIDDLE, WRITE_ONLY,
};

const RNR: Syndrome = Syndrome::Rnr(RnrTimer::from_code(12));

#[test]
fn later_packets_are_dropped_until_the_refused_one_is_retransmitted() {
    let mut bench = EngineBench::connected(&["rnr timer=655ms count=2"]);
    let nak = CONN.answer(Syndrome::Rnr(RnrTimer::from_code(0)), 1, 0);
    for _ in 0..2 {
        assert_eq!(bench.send(CONN.send(1)), std::slice::from_ref(&nak));
        assert_eq!(bench.send(CONN.send(2)), []);
    }
    assert_eq!(bench.touched_among(1..=3), []);
    assert_eq!(bench.matches_and_hits(), [(5, 2)]);
}

#[test]
fn the_nak_waits_until_the_responder_acknowledges_all_earlier_packets() {
    let mut bench = EngineBench::connected(&["rnr packet=3 round=1"]);
    assert_eq!(bench.touched_among(1..=2), []);
    assert_eq!(bench.send(CONN.send(3)), []);
    assert!(bench.passes(CONN.ack(1)));
    // Packet 2 was lost after the fault engine, and the requester retransmits from it.
    assert_eq!(bench.touched_among(2..=4), [3, 4]);
    assert_eq!(
        bench.send(CONN.ack(2)),
        [CONN.ack(2), CONN.answer(RNR, 3, 2)]
    );
    assert_eq!(bench.touched_among(3..=4), []);
}

#[test]
fn the_packet_before_a_refused_one_is_resent_with_ack_req() {
    let mut bench = EngineBench::connected(&["nak rc.send packet=2 round=1"]);
    assert!(bench.passes(CONN.request(SEND_FIRST, 1, &[1; 256])));
    let [resent] = bench
        .send(CONN.request(SEND_MIDDLE, 2, &[2; 256]))
        .try_into()
        .unwrap();
    let packet = resent.packet();
    assert_eq!(
        (packet.headers.bth.psn, packet.headers.bth.ack_req),
        (CONN.psn(1), true)
    );
    assert_eq!(packet.payload, [1; 256]);
    let nak = CONN.answer(Syndrome::Nak(NakCode::PsnSequence), 2, 1);
    assert_eq!(bench.send(CONN.ack(1)), [CONN.ack(1), nak]);
}

#[test]
fn a_corrupted_packet_before_a_refused_one_is_not_resent() {
    let mut bench = EngineBench::connected(&["corrupt rc packet=1", "nak rc packet=2"]);
    assert_eq!(bench.send(CONN.request(SEND_FIRST, 1, &[1; 256])).len(), 1);
    assert_eq!(bench.send(CONN.request(SEND_MIDDLE, 2, &[2; 256])), []);
}

#[test]
fn a_read_counts_as_acknowledged_only_with_its_last_response() {
    let mut bench = EngineBench::connected(&["nak rc.read code=invalid-request skip=1"]);
    assert!(bench.passes(CONN.request(READ, 1, &[])));
    assert_eq!(bench.send(CONN.request(READ, 3, &[])), []);
    assert!(bench.passes(CONN.response(RESPONSE_FIRST, 1)));
    let nak = CONN.answer(Syndrome::Nak(NakCode::InvalidRequest), 3, 0);
    assert_eq!(bench.send(CONN.response(RESPONSE_LAST, 2))[1..], [nak]);
}

#[test]
fn rnr_answers_only_a_packet_that_needs_a_receive() {
    let mut bench = EngineBench::connected(&["rnr rc packet=2.."]);
    for (number, opcode) in (1..).zip([SEND_FIRST, SEND_MIDDLE, SEND_LAST, WRITE_ONLY]) {
        assert!(bench.passes(CONN.request(opcode, number, &[])));
    }
    assert!(bench.passes(CONN.ack(4)));
    let with_immediate = CONN.request(WRITE_ONLY + 1, 5, &[]);
    assert_eq!(bench.send(with_immediate), [CONN.answer(RNR, 5, 4)]);
}

#[test]
fn a_duplicate_that_was_acknowledged_is_never_refused() {
    let mut bench = EngineBench::connected(&["rnr round=2"]);
    assert!(bench.passes(CONN.send(1)) && bench.passes(CONN.ack(1)));
    assert_eq!(bench.touched_among(1..=2), []);
}

#[test]
fn a_late_ack_of_the_refused_packet_ends_the_refusal() {
    let mut bench = EngineBench::connected(&["rnr round=2"]);
    assert_eq!(bench.touched_among([1, 1]), [1]);
    assert!(bench.passes(CONN.ack(1)));
    assert!(bench.passes(CONN.send(2)));
}

#[test]
fn without_the_cm_the_first_nak_follows_the_first_response() {
    let mut bench = EngineBench::new(&["rnr count=1"]);
    assert!(bench.passes(CONN.send(1)) && bench.passes(CONN.ack(1)));
    assert_eq!(bench.send(CONN.send(2)), [CONN.answer(RNR, 2, 1)]);
}

#[test]
fn a_fatal_nak_does_not_outlive_its_connection_or_its_rule() {
    let mut bench = EngineBench::connected(&["nak code=remote-access count=1"]);
    assert_eq!(bench.touched_among(1..=2), [1, 2]);
    let mut reconnected = CONN;
    (reconnected.peer_id.0, reconnected.device_id.0) = (1, 2);
    bench.connect(reconnected);
    assert!(bench.passes(CONN.send(2)));

    bench.add("nak name=second");
    assert_eq!(bench.touched_among([3]), [3]);
    bench.faults.remove(bench.now, "second").unwrap();
    assert!(bench.passes(CONN.send(4)));
}
