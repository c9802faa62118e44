//! The QP state machine, teardown and reboot.

use crate::pair::WcStatus::*;
use crate::pair::*;

#[test]
fn a_qp_takes_packets_from_rtr_on_and_reports_the_first() {
    let mut pair = QpPair::unconnected(QpType::Rc, Profile::Rxe);
    let (qpn, connection) = (
        pair.b.qpn,
        QpConnection::new(Path::new(B, A), Mtu::Mtu1024, pair.a.qpn),
    );
    pair.b.modify(QpAttr::init(ALL_ACCESS));
    pair.b.post_receive(WrId(1), 0, 8);
    pair.b.post_receive(WrId(2), 0, 8);
    pair.inject(pair.headers(SEND_ONLY, 0), b"data");
    assert_eq!(pair.b.counters().dropped(DropReason::WrongState), 1);
    pair.b.modify(connection.rtr(QpType::Rc));
    pair.inject(pair.headers(SEND_ONLY, 0), b"data");
    pair.inject(pair.headers(SEND_ONLY, 1), b"data");
    assert_eq!(pair.b.outcomes(), [(1, Success), (2, Success)]);
    assert_eq!(pair.b.events(), [Event::CommEstablished(qpn)]);
    assert_eq!(pair.b.status().attr.rq_psn, Some(Psn::new(2)));
}

#[test]
fn sqd_finishes_started_requests_and_starts_no_others() {
    let mut pair = QpPair::new(QpType::Rc);
    let write = WrOperation::Write(pair.b.mr.remote(0));
    pair.lose_first(1, |sent| sent.psn() == 299);
    pair.a.post(WrId(1), write, 0, 300 * 1024);
    pair.a.post(WrId(2), write, 0, 8);
    pair.run_for(LATENCY);
    pair.a.move_to(QpState::Sqd);
    pair.a.post(WrId(3), write, 0, 8);
    assert!(pair.a.status().sq_draining && pair.a.events().is_empty());
    pair.run_expecting(&[(1, Success)]);
    assert_eq!(pair.a.events(), [Event::SqDrained(pair.a.qpn)]);
    assert!(pair.a.verbs.outstanding()[0].ends_with("waits for the QP to leave SQD"));
    pair.a.move_to(QpState::Rts);
    pair.run_expecting(&[(2, Success), (3, Success)]);
}

#[test]
fn the_error_state_flushes_all_work_and_all_that_follows() {
    let mut end = QpPair::new(QpType::Rc).a;
    end.post_wr(SendWr::inline(1, WrOperation::Send, b"x").flags(SendFlags::empty()));
    end.post_receive(WrId(2), 0, 8);
    end.move_to(QpState::Error);
    end.post(WrId(3), WrOperation::Send, 0, 8);
    end.post_receive(WrId(4), 0, 8);
    assert_eq!(end.outcomes(), [1, 2, 3, 4].map(|wr_id| (wr_id, Flushed)));
}

#[test]
fn reset_discards_work_and_the_qp_can_connect_again() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.a.post(WrId(1), WrOperation::Send, 0, 8);
    pair.run_for(4 * LATENCY);
    pair.b.post_receive(WrId(1), 0, 8);
    pair.a.move_to(QpState::Reset);
    pair.b.move_to(QpState::Reset);
    let mut pair = pair.connect(|it| (it.sq_psn, it.rq_psn) = (Psn::new(500), Psn::new(500)));
    pair.send_to_b(WrId(2), 8);
    pair.run_expecting_at_both_ends(&[(2, Success)]);
}

#[test]
fn a_pending_ack_is_sent_after_the_qp_is_failed_reset_or_destroyed() {
    let stops: [fn(&mut TransportEnd); 3] = [
        |b| b.move_to(QpState::Error),
        |b| b.move_to(QpState::Reset),
        TransportEnd::tear_down,
    ];
    for stop in stops {
        let mut pair = QpPair::new(QpType::Rc);
        pair.send_to_b(WrId(1), 8);
        pair.step(pair.now + LATENCY);
        assert_eq!(pair.b.outcomes(), [(1, Success)]);
        stop(&mut pair.b);
        let mut owed = FrameSink::with_room_for(8);
        pair.b.verbs.poll_owed(&mut owed);
        pair.a
            .verbs
            .handle_packet(pair.now, &Packet::parse(&owed.0[0]).unwrap());
        assert_eq!(pair.a.outcomes(), [(1, Success)]);
    }
}

#[test]
fn a_qp_moved_to_the_error_state_sends_no_queued_read_response() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.read_from_b(WrId(1), 0, 8);
    pair.step(pair.now + LATENCY);
    pair.b.move_to(QpState::Error);
    pair.run_expecting(&[(1, RetryExceeded)]);
    assert!(pair.b.sent.is_empty());
}

#[test]
fn as_mlx5_a_send_error_on_uc_leads_to_sqe_and_back() {
    let mut pair = QpPair::unconnected(QpType::Uc, Profile::Mlx5).connect(|_| {});
    let sges = [pair.a.mr.sge(0, 1024), pair.a.bad_sge()];
    pair.a.post_receive(WrId(9), 0, 8);
    pair.b.post_receive(WrId(9), 0, 2000);
    pair.a.post_sges(WrId(1), WrOperation::Send, &sges);
    pair.a.post(WrId(2), WrOperation::Send, 0, 8);
    pair.b.post(WrId(1), WrOperation::Send, 0, 8);
    pair.run_expecting(&[(1, LocalProtection), (2, Flushed), (9, Success)]);
    assert_eq!(pair.a.status().state, QpState::Sqe);
    pair.a.move_to(QpState::Rts);
    pair.a.post(WrId(3), WrOperation::Send, 0, 8);
    pair.run();
    assert_eq!(pair.b.outcomes(), [(1, Success), (9, Success)]);
}

#[test]
fn teardown_in_mid_transfer_leaves_no_timer() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.a.post(WrId(1), WrOperation::Send, 0, 8);
    pair.run_for(LATENCY);
    assert!(pair.a.verbs.next_deadline().is_some());
    pair.a.tear_down();
    let verbs = &pair.a.verbs;
    assert_eq!((verbs.live_objects(), verbs.next_deadline()), (0, None));
}

#[test]
fn a_reboot_discards_all_state_and_sends_nothing() {
    for (numbering, next_qpn) in [(Numbering::Restart, 0x100), (Numbering::Continue, 0x101)] {
        let mut pair = QpPair::new(QpType::Rc);
        pair.a.post(WrId(1), WrOperation::Send, 0, 8);
        pair.run_for(LATENCY);
        let TransportEnd {
            verbs, pd: old_pd, ..
        } = &mut pair.a;
        verbs.reboot(numbering);
        assert_eq!(
            (
                verbs.live_objects(),
                verbs.next_deadline(),
                verbs.wants_transmit()
            ),
            (0, None, false)
        );
        let (pd, cq) = (verbs.alloc_pd().unwrap(), verbs.create_cq(1).unwrap());
        assert_eq!(
            verbs.dealloc_pd(*old_pd),
            Err(VerbsError::NoSuch(Object::Pd))
        );
        assert_eq!(
            verbs.create_qp(QpInit::new(QpType::Rc, pd, cq)),
            Ok(Qpn::new(next_qpn))
        );
    }
}
