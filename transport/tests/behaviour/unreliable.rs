//! UC, UD and multicast.

use std::net::IpAddr;

use crate::pair::WcStatus::*;
use crate::pair::*;

fn send_datagram(pair: &mut QpPair, to: Destination, operation: WrOperation, length: u32) {
    pair.a
        .post_wr(SendWr::new(1, operation, &[pair.a.mr.sge(0, length)]).to(to));
    pair.run_expecting(&[(1, Success)]);
}

pub(crate) fn destination_b(pair: &QpPair) -> Destination {
    Destination {
        path: Path::new(A, B),
        qpn: pair.b.qpn,
        qkey: QKEY,
    }
}

#[test]
fn uc_sends_and_writes_without_acknowledgement() {
    let mut pair = QpPair::new(QpType::Uc);
    let data = pair.a.fill_pattern(SEED, 200_000);
    pair.b.post_receive(WrId(1), 0, 3000);
    pair.b.post_receive(WrId(2), 0, 0);
    pair.a.post(WrId(1), WrOperation::Send, 0, 3000);
    pair.write_imm_to_b(WrId(2), 4000, 200_000, 3);
    pair.run_expecting_at_both_ends(&[(1, Success), (2, Success)]);
    assert_eq!(pair.b.read_bytes(0, 3000), data[..3000]);
    assert_eq!(pair.b.read_bytes(4000, 200_000), data);
    assert!(pair.b.sent.is_empty() && pair.a.sent.iter().all(|sent| !sent.headers.bth.ack_req));
}

#[test]
fn uc_loses_the_whole_message_and_keeps_the_receive() {
    for lost in 0..3 {
        let mut pair = QpPair::new(QpType::Uc);
        pair.lose_first(1, move |sent| sent.psn() == lost);
        pair.a.fill(0, &pattern(SEED, 5500));
        pair.b.post_receive(WrId(1), 0, 3000);
        pair.b.post_receive(WrId(2), 4000, 3000);
        pair.a.post(WrId(1), WrOperation::Send, 0, 3000);
        pair.a.post(WrId(2), WrOperation::Send, 3000, 2500);
        pair.run();
        let wc = pair.b.only_completion();
        assert_eq!((wc.wr_id, wc.byte_len), (1, 2500));
        assert_eq!(pair.b.read_bytes(0, 2500), pair.a.read_bytes(3000, 2500));
    }
}

#[test]
fn uc_drops_a_bad_write_or_a_send_without_a_receive_and_continues() {
    let mut pair = QpPair::new(QpType::Uc);
    pair.a.fill(0, b"still up");
    pair.write_to_b(WrId(1), REGION_LEN as u64, 8);
    pair.a.post(WrId(2), WrOperation::Send, 0, 8);
    pair.write_to_b(WrId(3), 0, 8);
    pair.run();
    let drops =
        [DropReason::AccessDenied, DropReason::NoReceive].map(|why| pair.b.counters().dropped(why));
    assert_eq!(drops, [1, 1]);
    assert_eq!(pair.b.read_bytes(0, 8), b"still up");
}

#[test]
fn a_datagram_arrives_behind_its_ip_header() {
    let mut pair = QpPair::new(QpType::Ud);
    let (to, data) = (destination_b(&pair), pattern(SEED, 4096));
    pair.a.fill(0, &data);
    pair.b.post_receive(WrId(1), 0, 4136);
    send_datagram(&mut pair, to, WrOperation::SendWithImm(6), 4096);
    let wc = pair.b.only_completion();
    assert_eq!(
        (wc.byte_len, wc.imm, wc.src_qp),
        (4136, Some(6), Some(pair.a.qpn))
    );
    assert_eq!(pair.b.read_bytes(32, 8), [192, 0, 2, 1, 192, 0, 2, 2]); // Source, destination.
    assert_eq!(pair.b.read_bytes(40, 4096), data);
}

#[test]
fn a_datagram_that_cannot_be_taken_is_dropped_and_the_receive_stays() {
    let mut pair = QpPair::new(QpType::Ud);
    let to = destination_b(&pair);
    send_datagram(&mut pair, to, WrOperation::Send, 8);
    pair.b.post_receive(WrId(1), 0, 48); // The GRH and 8 bytes.
    send_datagram(
        &mut pair,
        Destination {
            qkey: Qkey(1),
            ..to
        },
        WrOperation::Send,
        8,
    );
    send_datagram(&mut pair, to, WrOperation::Send, 9);
    send_datagram(&mut pair, to, WrOperation::Send, 8);
    let reasons = [
        DropReason::NoReceive,
        DropReason::BadQkey,
        DropReason::BadLength,
    ];
    assert_eq!(reasons.map(|why| pair.b.counters().dropped(why)), [1; 3]);
    assert_eq!(pair.b.outcomes(), [(1, Success)]);
}

#[test]
fn a_datagram_above_the_mtu_completes_successfully_and_is_not_sent() {
    let mut pair = QpPair::new(QpType::Ud);
    let to = destination_b(&pair);
    send_datagram(&mut pair, to, WrOperation::Send, 4097);
    assert!(pair.a.sent.is_empty());
    assert_eq!(pair.a.counters().dropped(DropReason::BadLength), 1);
}

#[test]
fn each_attached_qp_gets_a_copy_of_a_multicast() {
    let mut pair = QpPair::new(QpType::Ud);
    let group = IpAddr::from([239, 1, 2, 3]);
    let to = Destination {
        path: Path::new(A, group),
        qpn: Qpn::MULTICAST,
        qkey: QKEY,
    };
    let first = pair.b.qpn;
    let second = pair.b.verbs.create_qp(pair.b.status().init).unwrap();
    pair.b.verbs.activate_ud_qp(second, QKEY).unwrap();
    for qpn in [first, second, first] {
        pair.b.verbs.attach_mcast(qpn, group).unwrap();
        pair.b
            .verbs
            .post_recv(qpn, 1, &[pair.b.mr.sge(0, 100)])
            .unwrap();
    }
    let receivers = |pair: &mut QpPair| -> Vec<Qpn> {
        send_datagram(pair, to, WrOperation::Send, 8);
        pair.b.map_completions(|wc| wc.qpn)
    };
    assert_eq!(receivers(&mut pair), [first, second]);
    assert!(matches!(
        pair.b.verbs.destroy_qp(second),
        Err(VerbsError::Busy { .. })
    ));
    pair.b.verbs.detach_mcast(second, group).unwrap();
    assert_eq!(receivers(&mut pair), [first]);
    pair.b.verbs.detach_mcast(first, group).unwrap();
    assert_eq!(receivers(&mut pair), []);
    assert!(!pair.b.verbs.has_joined(group));
}
