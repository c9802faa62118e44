//! Requests that fail. rxe and rockfall give the same statuses, unless a case notes otherwise.

use crate::interop::transport::end::IbvWcStatus::*;
use crate::interop::transport::end::*;
use crate::interop::transport::roles::Roles;

const ALL_RIGHTS: IbvAccess = IbvAccess::READ_WRITE_ATOMIC;
const OPERATIONS: [fn(RemoteBuffer) -> SendOp; 3] = [write, read, fetch_add];

/// Asserts that the request fails with `status`, and that the next request and the responder's
/// receive are flushed.
fn assert_refused(
    roles: &Roles,
    spec: EndSpec,
    qp_access: IbvAccess,
    op: impl Fn(&dyn QpEnd) -> SendOp,
    status: IbvWcStatus,
) {
    // As the responder, Linux 5.10 sends no NAK unless the request consumed a receive WQE. The
    // requester then runs out of retries, so its ACK timeout is shortened.
    let sends_no_nak = roles.kernel == (5, 10) && !roles.peer_is_requester();
    let (a, b) = roles.pair_with(spec, |it| {
        it.qp_access_flags = qp_access;
        if sends_no_nak {
            it.timeout = 12;
        }
    });
    b.post_receive(WorkId(1), 0, 8);
    a.post_all(vec![
        a.request(WorkId(1), op(&*b), 0, 8),
        a.request(WorkId(2), write(b.remote(0)), 0, 8),
    ]);
    a.expect_statuses(&[if sends_no_nak { RetryExcErr } else { status }, WrFlushErr]);
    b.expect_statuses(&[WrFlushErr]);
    assert_eq!([a.state(), b.state()], [IbvQpState::Err; 2]);
}

pub(crate) fn a_bad_rkey_is_an_access_error(roles: &Roles) {
    for operation in OPERATIONS {
        let op = |b: &dyn QpEnd| {
            let RemoteBuffer { addr, rkey } = b.remote(0);
            operation(RemoteBuffer {
                addr,
                rkey: rkey ^ 0x55,
            })
        };
        assert_refused(roles, IbvQpType::Rc.into(), ALL_RIGHTS, op, RemAccessErr);
    }
}

pub(crate) fn an_address_outside_the_region_is_an_access_error(roles: &Roles) {
    let spec = EndSpec::rc(|it| it.region_len = 4096);
    for (operation, offset) in OPERATIONS.into_iter().zip([4089, u64::MAX, 4096]) {
        assert_refused(
            roles,
            spec,
            ALL_RIGHTS,
            |b| operation(b.remote(offset)),
            RemAccessErr,
        );
    }
}

pub(crate) fn a_region_without_the_right_gives_an_access_error(roles: &Roles) {
    let spec = EndSpec::rc(|it| it.access = IbvAccess::LOCAL_WRITE);
    assert_refused(roles, spec, ALL_RIGHTS, |b| read(b.remote(0)), RemAccessErr);
}

pub(crate) fn a_qp_without_the_right_finds_the_request_invalid(roles: &Roles) {
    let (spec, qp_access) = (IbvQpType::Rc.into(), IbvAccess::REMOTE_WRITE);
    assert_refused(roles, spec, qp_access, |b| read(b.remote(0)), RemInvReqErr);
}

pub(crate) fn a_send_too_long_for_the_receive_fails_at_both_ends(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    b.post_receive(WorkId(1), 0, 1999);
    b.post_receive(WorkId(2), 0, 4000);
    a.post(WorkId(1), SEND, 0, 2000);
    a.expect_statuses(&[RemOpErr]);
    b.expect_statuses(&[LocQpOpErr, WrFlushErr]);
}

pub(crate) fn a_bad_lkey_in_a_read_is_a_protection_error(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    let mut sge = a.sge(0, 8);
    sge.lkey ^= 0x55;
    a.post_all(vec![IbvSendWr::new(1, read(b.remote(0)), &[sge])]);
    a.expect_statuses(&[LocProtErr]);
}

pub(crate) fn a_bad_lkey_in_a_send_fails_locally(roles: &Roles) {
    let (a, _b) = roles.pair(IbvQpType::Rc);
    let mut sge = a.sge(0, 8);
    sge.lkey ^= 0x55;
    a.post_all(vec![IbvSendWr::new(1, SEND, &[sge])]);
    // rxe's status depends on the kernel. InfiniBand specifies LocProtErr, which rockfall gives.
    a.expect_statuses(&[match roles.kernel {
        kernel if kernel >= (6, 12) && roles.peer_is_requester() => WrFlushErr,
        (6, 1) if roles.peer_is_requester() => LocQpOpErr,
        _ => LocProtErr,
    }]);
}

pub(crate) fn invalidating_a_bad_key_fails_only_the_receive(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    b.post_receive(WorkId(1), 0, 8);
    a.post(WorkId(1), SendOp::SendWithInv { rkey: 0x7777 }, 0, 8);
    b.expect_statuses(&[RemInvReqErr]);
    a.expect_success();
}

pub(crate) fn a_lost_write_fails_when_its_retries_run_out(roles: &Roles) {
    let (a, b) = roles.pair_with(IbvQpType::Rc, |it| (it.timeout, it.retry_cnt) = (13, 2));
    roles.device.add_rule("drop rc.write");
    let before = roles.requester.counter("retry_exceeded_err");
    a.post(WorkId(1), write(b.remote(0)), 0, 8);
    a.expect_statuses(&[RetryExcErr]);
    roles.await_hits(3);
    assert_eq!(roles.requester.counter("retry_exceeded_err"), before + 1);
}

pub(crate) fn a_send_fails_when_its_rnr_retries_run_out(roles: &Roles) {
    let (a, b) = roles.pair_with(IbvQpType::Rc, |it| it.rnr_retry = 2);
    let before = roles.responder.counter("send_rnr_err");
    a.post(WorkId(1), SEND, 0, 8);
    a.expect_statuses(&[RnrRetryExcErr]);
    assert_eq!(
        (roles.responder.counter("send_rnr_err"), b.state()),
        (before + 3, IbvQpState::Rts)
    );
}
