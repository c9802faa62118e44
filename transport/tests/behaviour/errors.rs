//! Work that fails, and packets that are dropped.

use rockfall_wire::Aeth;

use crate::pair::WcStatus::*;
use crate::pair::*;

type MakeOperation = fn(Remote) -> WrOperation;
const OPERATIONS: [(MakeOperation, Access); 3] = [
    (WrOperation::Write, Access::REMOTE_WRITE),
    (WrOperation::Read, Access::REMOTE_READ),
    (
        |remote| WrOperation::FetchAdd { remote, add: 1 },
        Access::REMOTE_ATOMIC,
    ),
];

/// Posts `operation` between two good SENDs. It must fail with `status`, and both QPs with it.
#[track_caller]
fn assert_refused(mut pair: QpPair, operation: WrOperation, status: WcStatus) {
    pair.b.post_receive(WrId(9), 0, 8);
    pair.b.post_receive(WrId(10), 0, 8);
    pair.a.post(WrId(1), WrOperation::Send, 0, 8);
    pair.a
        .post_wr(SendWr::new(2, operation, &[pair.a.mr.sge(0, 8)]).flags(SendFlags::empty()));
    pair.a.post(WrId(3), WrOperation::Send, 0, 8);
    pair.run();
    assert_eq!(
        pair.a.outcomes(),
        [(1, Success), (2, status), (3, Flushed)],
        "{operation:?}"
    );
    assert_eq!(pair.b.outcomes(), [(9, Success), (10, Flushed)]);
    assert_eq!(
        [pair.a.status().state, pair.b.status().state],
        [QpState::Error; 2]
    );
}

#[test]
fn a_wrong_key_range_right_or_domain_is_a_remote_access_error() {
    for (operation, right) in OPERATIONS {
        let bad_targets: [&dyn Fn(&mut TransportEnd) -> Remote; 7] = [
            &|b| Remote {
                rkey: Rkey(b.mr.rkey().0 ^ 1), // The wrong tag.
                ..b.mr.remote(0)
            },
            &|b| Remote {
                rkey: Rkey(b.mr.rkey().0 + 0x100), // The wrong index.
                ..b.mr.remote(0)
            },
            &|b| b.mr.remote(REGION_LEN as u64 - 7), // One byte past the end.
            &|b| b.mr.remote(8_u64.wrapping_neg()),  // Just before the start.
            &|b| Remote {
                addr: u64::MAX - 7, // The end of the range wraps.
                ..b.mr.remote(0)
            },
            &|b| b.register_word(b.pd, ALL_ACCESS - right).remote(0),
            &|b| {
                let pd = b.verbs.alloc_pd().unwrap();
                b.register_word(pd, ALL_ACCESS).remote(0)
            },
        ];
        for bad_target in bad_targets {
            let mut pair = QpPair::new(QpType::Rc);
            let remote = bad_target(&mut pair.b);
            assert_refused(pair, operation(remote), RemoteAccess);
        }
    }
}

#[test]
fn what_the_qp_does_not_allow_is_an_invalid_request() {
    for (operation, right) in OPERATIONS {
        let pair = QpPair::rc_with(|it| it.access -= right);
        let remote = pair.b.mr.remote(0);
        assert_refused(pair, operation(remote), RemoteInvalidRequest);
    }
    let pair = QpPair::rc_with(|it| it.max_dest_rd_atomic = 0);
    let read = WrOperation::Read(pair.b.mr.remote(0));
    assert_refused(pair, read, RemoteInvalidRequest);
}

#[test]
fn a_write_that_would_overrun_stores_none_of_its_packets() {
    let mut pair = QpPair::new(QpType::Rc);
    let offset = REGION_LEN as u64 - 2999;
    pair.a.fill(0, &[1; 3000]);
    pair.write_to_b(WrId(1), offset, 3000);
    pair.run_expecting(&[(1, RemoteAccess)]);
    assert_eq!(pair.b.read_bytes(offset, 2999), [0; 2999]);
}

#[test]
fn a_send_longer_than_its_receive_fails_at_both_ends_with_rxes_statuses() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.a.fill(0, &[1; 2000]);
    pair.b.post_receive(WrId(1), 0, 1999);
    pair.b.post_receive(WrId(2), 4000, 4000);
    pair.a.post(WrId(1), WrOperation::Send, 0, 2000);
    pair.run_expecting(&[(1, RemoteOperation)]);
    assert_eq!(pair.b.outcomes(), [(1, LocalQpOperation), (2, Flushed)]);
    assert_eq!(pair.b.read_bytes(1999, 1), [0]);
}

#[test]
fn a_local_error_waits_for_the_work_before_it() {
    let mut pair = QpPair::new(QpType::Rc);
    let write = WrOperation::Write(pair.b.mr.remote(0));
    pair.lose_first(1, |_| true);
    pair.a.post(WrId(1), write, 0, 8);
    pair.a.post_sges(WrId(2), write, &[pair.a.bad_sge()]);
    pair.a.post(WrId(3), write, 0, 8);
    pair.run_expecting(&[(1, Success), (2, LocalProtection), (3, Flushed)]);
    assert_eq!(pair.a.sent_psns(), [0, 0]);
}

#[test]
fn a_read_into_a_region_without_local_write_fails() {
    let mut pair = QpPair::new(QpType::Rc);
    let mr = pair.a.register_word(pair.a.pd, Access::empty());
    pair.a.post_sges(
        WrId(1),
        WrOperation::Read(pair.b.mr.remote(0)),
        &[mr.sge(0, 8)],
    );
    pair.run_expecting(&[(1, LocalProtection)]);
}

#[test]
fn deregistering_stops_a_read_that_was_accepted() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.read_from_b(WrId(1), 0, 5000);
    pair.step(pair.now + LATENCY);
    pair.b.verbs.dereg_mr(pair.b.mr).unwrap();
    pair.run_expecting(&[(1, RemoteAccess)]);
}

#[test]
fn a_malformed_message_is_an_invalid_request() {
    // Each packet's opcode and payload length. The MTU is 1,024, and a WRITE announces 2,048.
    let messages: [&[(u8, usize)]; 9] = [
        &[(SEND_MIDDLE, 1024)],
        &[(WRITE_LAST, 8)],
        &[(SEND_FIRST, 1020)],
        &[(SEND_ONLY, 1028)],
        &[(SEND_FIRST, 1024), (SEND_FIRST, 1024)],
        &[(SEND_FIRST, 1024), (WRITE_LAST, 8)],
        &[(SEND_FIRST, 1024), (SEND_LAST, 0)],
        &[(WRITE_FIRST, 1024), (WRITE_LAST, 8)],
        &[(WRITE_FIRST, 1024), (WRITE_MIDDLE, 1024)],
    ];
    for message in messages {
        let mut pair = QpPair::new(QpType::Rc);
        pair.b.post_receive(WrId(1), 0, 8192);
        let Remote { addr, rkey } = pair.b.mr.remote(0);
        let reth = Some(Reth {
            addr,
            rkey,
            len: 2048,
        });
        for (psn, &(opcode, len)) in (0..).zip(message) {
            pair.inject(
                Headers {
                    reth,
                    ..pair.headers(opcode, psn)
                },
                &vec![0; len],
            );
        }
        pair.run();
        let naks: Vec<_> = pair
            .b
            .sent
            .iter()
            .map(|sent| (sent.psn() as usize, sent.syndrome()))
            .collect();
        let nak = Some(Syndrome::Nak(NakCode::InvalidRequest));
        assert_eq!(naks, [(message.len() - 1, nak)], "{message:?}");
    }
}

#[test]
fn a_response_of_the_wrong_length_or_kind_is_a_bad_response() {
    for (opcode, len) in [
        (READ_RESPONSE_ONLY, 12),
        (READ_RESPONSE_ONLY, 4),
        (ATOMIC_ACK, 0),
    ] {
        let mut pair = QpPair::new(QpType::Rc);
        pair.lose_first(1, |_| true);
        pair.b
            .post(WrId(1), WrOperation::Read(pair.a.mr.remote(0)), 0, 8);
        pair.run_for(LATENCY);
        pair.inject(pair.headers(opcode, 0), &vec![1; len]);
        assert_eq!(pair.b.outcomes(), [(1, BadResponse)]);
        assert_eq!(pair.b.read_bytes(0, 16), [0; 16]);
    }
}

#[test]
fn a_response_to_a_request_that_is_posted_but_not_yet_sent_is_dropped() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.b.post(WrId(1), WrOperation::Send, 0, 8);
    for syndrome in [Syndrome::ACK, Syndrome::Nak(NakCode::RemoteAccess)] {
        pair.inject(
            Headers::acknowledge(pair.b.qpn, Psn::new(0), Aeth { syndrome, msn: 0 }),
            &[],
        );
    }
    assert_eq!(pair.b.outcomes(), []);
    assert_eq!(pair.b.counters().dropped(DropReason::UnexpectedResponse), 2);
}

#[test]
fn a_stray_packet_is_counted_by_its_reason() {
    type Change = fn(&mut Envelope, &mut Headers);
    let strays: [(Change, &str); 5] = [
        (|_, it| it.bth.dest_qp = Qpn::new(0x777), "drop_unknown_qp"),
        (
            |_, it| it.bth.dest_qp = Qpn::MULTICAST,
            "drop_no_multicast_group",
        ),
        (
            |_, it| it.bth.opcode = Opcode::from_byte(UC_SEND_ONLY).unwrap(),
            "drop_wrong_service",
        ),
        (|_, it| it.bth.pkey = 0x8001, "drop_bad_pkey"),
        (|it, _| it.source = [192, 0, 2, 9].into(), "drop_wrong_peer"),
    ];
    for (change, name) in strays {
        let mut pair = QpPair::new(QpType::Rc);
        pair.alter(change);
        pair.a.post(WrId(1), WrOperation::Send, 0, 8);
        pair.run_for(2 * LATENCY);
        let counted: Vec<_> = pair
            .b
            .counters()
            .iter()
            .filter(|(_, count)| *count > 0)
            .collect();
        assert_eq!(counted, [(name, 1)]);
    }
}
