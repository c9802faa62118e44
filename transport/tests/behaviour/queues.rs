//! Completion queues and shared receive queues.

use crate::pair::WcStatus::*;
use crate::pair::*;

fn send_and_run(pair: &mut QpPair, flags: SendFlags) {
    pair.a
        .post_wr(SendWr::inline(1, WrOperation::Send, b"hello").flags(flags));
    pair.run();
}

fn with_srq(limit: u32) -> (QpPair, Srq) {
    let mut pair = QpPair::unconnected(QpType::Rc, Profile::Rxe);
    let attr = SrqAttr {
        max_wr: 4,
        max_sge: 1,
        limit,
    };
    let srq = pair.b.verbs.create_srq(pair.b.pd, attr).unwrap();
    for wr_id in 0..4 {
        let sges = [pair.b.mr.sge(wr_id * 4096, 4096)];
        pair.b.verbs.post_srq_recv(srq, wr_id, &sges).unwrap();
    }
    pair.b.recreate_qp(|init| init.srq = Some(srq));
    (pair.connect(|_| {}), srq)
}

#[test]
fn an_armed_cq_reports_once() {
    let mut pair = QpPair::new(QpType::Rc);
    (0..3).for_each(|wr_id| pair.b.post_receive(WrId(wr_id), 0, 8));
    send_and_run(&mut pair, SendFlags::empty());
    pair.b.verbs.req_notify_cq(pair.b.cq, Notify::Next).unwrap();
    assert_eq!(pair.b.events(), []);
    send_and_run(&mut pair, SendFlags::empty());
    send_and_run(&mut pair, SendFlags::empty());
    assert_eq!(pair.b.events(), [Event::Completion(pair.b.cq)]);
}

#[test]
fn a_cq_armed_for_solicited_completions_reports_those_and_errors() {
    let mut pair = QpPair::new(QpType::Rc);
    let cq = pair.b.cq;
    (0..3).for_each(|wr_id| pair.b.post_receive(WrId(wr_id), 0, 8));
    pair.b.verbs.req_notify_cq(cq, Notify::Solicited).unwrap();
    send_and_run(&mut pair, SendFlags::empty());
    assert_eq!(pair.b.events(), []);
    send_and_run(&mut pair, SendFlags::SOLICITED);
    assert_eq!(pair.b.events(), [Event::Completion(cq)]);
    pair.b.verbs.req_notify_cq(cq, Notify::Solicited).unwrap();
    pair.b.move_to(QpState::Error);
    assert_eq!(pair.b.events(), [Event::Completion(cq)]);
}

#[test]
fn a_receive_that_overruns_its_cq_fails_the_qp() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.b.verbs.resize_cq(pair.b.cq, 2).unwrap();
    (0..5).for_each(|wr_id| pair.b.post_receive(WrId(wr_id), 0, 8));
    (0..3).for_each(|_| send_and_run(&mut pair, SendFlags::SIGNALED));
    assert_eq!(pair.b.events(), [Event::CqError(pair.b.cq)]);
    assert_eq!(pair.b.outcomes(), [(0, Success), (1, Success)]);
    assert_eq!(
        pair.a.outcomes(),
        [(1, Success), (1, Success), (1, RetryExceeded)]
    );
}

#[test]
fn resizing_keeps_what_a_cq_holds() {
    let mut pair = QpPair::new(QpType::Rc);
    (0..3).for_each(|wr_id| pair.b.post_receive(WrId(wr_id), 0, 8));
    (0..2).for_each(|_| send_and_run(&mut pair, SendFlags::empty()));
    assert!(pair.b.verbs.resize_cq(pair.b.cq, 1).is_err());
    pair.b.verbs.resize_cq(pair.b.cq, 3).unwrap();
    send_and_run(&mut pair, SendFlags::empty());
    assert_eq!(
        pair.b.outcomes(),
        [(0, Success), (1, Success), (2, Success)]
    );
}

#[test]
fn an_srq_reports_its_limit_once_and_causes_an_rnr_nak_when_empty() {
    let (mut pair, srq) = with_srq(2);
    (0..2).for_each(|_| send_and_run(&mut pair, SendFlags::empty()));
    assert_eq!(pair.b.events(), []);
    (0..2).for_each(|_| send_and_run(&mut pair, SendFlags::empty()));
    assert_eq!(pair.b.events(), [Event::SrqLimitReached(srq)]);
    assert_eq!(pair.b.verbs.query_srq(srq).unwrap().limit, 0);
    assert_eq!(pair.b.read_bytes(3 * 4096, 5), b"hello");
    pair.a.post(WrId(1), WrOperation::Send, 0, 8);
    pair.run_for(2 * LATENCY);
    assert_eq!(pair.a.counters().rcvd_rnr_err, 1);
}

#[test]
fn a_failing_qp_flushes_only_the_shared_receive_that_it_had_taken() {
    let (mut pair, _) = with_srq(0);
    pair.inject(pair.headers(SEND_FIRST, 0), &[0; 1024]);
    pair.b.move_to(QpState::Error);
    assert_eq!(pair.b.outcomes(), [(0, Flushed)]);
    assert_eq!(pair.b.events(), [Event::LastWqeReached(pair.b.qpn)]);

    pair.b.recreate_qp(|_| {});
    pair.a.recreate_qp(|_| {});
    let mut pair = pair.connect(|_| {});
    send_and_run(&mut pair, SendFlags::empty());
    assert_eq!(pair.b.outcomes(), [(1, Success)]);
}
