//! SRQs, CQs and QP states.

use crate::interop::transport::end::IbvWcStatus::*;
use crate::interop::transport::end::*;
use crate::interop::transport::roles::{Ends, Roles};

/// A connected RC pair. `change` edits the settings of the responder only.
fn with_responder<'a>(roles: &Roles<'a>, change: fn(&mut EndSpec)) -> Ends<'a> {
    let requester = roles.requester.open(IbvQpType::Rc.into());
    roles.connect(
        (requester, roles.responder.open(EndSpec::rc(change))),
        |_| {},
    )
}

/// An RC pair whose responder has an SRQ with four receives and a limit of two.
fn with_srq<'a>(roles: &Roles<'a>) -> Ends<'a> {
    let (a, b) = with_responder(roles, |spec| spec.srq_limit = Some(2));
    (0..4).for_each(|n| b.post_receive(WorkId(n), n * 2000, 2000));
    (a, b)
}

pub(crate) fn an_srq_supplies_receives_in_order_and_reports_its_limit(roles: &Roles) {
    let (a, b) = with_srq(roles);
    a.fill_pattern(0, 6000, SEED);
    a.post_series(3, 2000, &|_| SEND);
    a.expect_statuses(&[Success; 3]);
    b.expect_series(3);
    assert!(b.holds_pattern(0, 6000, SEED));
    b.await_event(AsyncEventType::SrqLimitReached);
}

pub(crate) fn a_failed_qp_reports_its_last_wqe_and_flushes_no_srq_receive(roles: &Roles) {
    let (_a, b) = with_srq(roles);
    b.move_to(IbvQpState::Err);
    b.await_event(AsyncEventType::QpLastWqeReached);
    assert_eq!(b.poll(), []);
}

pub(crate) fn only_a_solicited_send_notifies_a_cq_armed_for_one(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    (0..2).for_each(|n| b.post_receive(WorkId(n), 0, 2000));
    b.arm_for_solicited();
    a.post(WorkId(1), SEND, 0, 2000);
    a.expect_success();
    assert!(!b.take_notification());
    a.post_all(vec![
        a.request(WorkId(2), SEND, 0, 2000)
            .with_flags(IbvSendFlags::SOLICITED),
    ]);
    b.await_notification();
    b.expect_statuses(&[Success; 2]);
}

pub(crate) fn a_resized_cq_keeps_its_completions(roles: &Roles) {
    let (a, b) = with_responder(roles, |spec| spec.cq_depth = 3);
    (0..6).for_each(|n| b.post_receive(WorkId(n), 0, 8));
    let send_three = || {
        a.post_all((0..3).map(|n| a.request(WorkId(n), SEND, 0, 8)).collect());
        a.expect_statuses(&[Success; 3]);
    };
    send_three();
    b.resize_cq(7);
    send_three();
    b.expect_series(6);
}

pub(crate) fn a_cq_overrun_raises_an_event_and_keeps_earlier_completions(roles: &Roles) {
    let (a, b) = with_responder(roles, |spec| spec.cq_depth = 3);
    (0..4).for_each(|n| b.post_receive(WorkId(n), 0, 8));
    a.post_all((0..4).map(|n| a.request(WorkId(n), SEND, 0, 8)).collect());
    b.await_event(AsyncEventType::CqErr);
    a.expect_statuses(&[Success; 3]);
    assert_eq!(b.poll().len(), 3);
}

pub(crate) fn a_qp_in_sqd_responds_but_sends_nothing_until_rts(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    a.fill_pattern(0, 8, SEED);
    a.move_to(IbvQpState::Sqd);
    a.post(WorkId(1), write(b.remote(0)), 0, 8);
    a.await_event(AsyncEventType::SqDrained);
    // A QP in SQD still responds. If it had sent its WRITE, the WRITE would precede this response.
    b.post(WorkId(1), read(a.remote(0)), 100, 8);
    b.expect_success();
    assert_eq!((a.poll(), b.read_u64(0)), (vec![], 0));
    a.move_to(IbvQpState::Rts);
    a.post(WorkId(2), write(b.remote(8)), 0, 8);
    a.expect_statuses(&[Success; 2]);
    assert!(b.holds_pattern(0, 8, SEED));
}

pub(crate) fn the_error_state_flushes_receives_and_unsignalled_sends(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    a.post_receive(WorkId(1), 0, 8);
    a.post_all(
        (2..4)
            .map(|n| {
                a.request(WorkId(n), SEND, 0, 8)
                    .with_flags(IbvSendFlags::empty())
            })
            .collect(),
    );
    a.move_to(IbvQpState::Err);
    let mut flushed: Vec<_> = a
        .expect_statuses(&[WrFlushErr; 3])
        .iter()
        .map(|wc| wc.wr_id)
        .collect();
    flushed.sort_unstable();
    assert_eq!((flushed, b.state()), (vec![1, 2, 3], IbvQpState::Rts));
}
