//! Requests that fail. The same assertions run against rxe, so these are also rxe's statuses.

use crate::end::IbvWcStatus::*;
use crate::end::*;
use crate::roles::Roles;

const ALL: IbvAccess = IbvAccess::READ_WRITE_ATOMIC;
const OPERATIONS: [fn(RemoteBuffer) -> SendOp; 3] = [write, read, fetch_add];

/// The request fails with `status`, the next is flushed, and so is the responder's receive.
fn refused(
    roles: &Roles,
    spec: EndSpec,
    allowed: IbvAccess,
    op: impl Fn(&dyn QpEnd) -> SendOp,
    status: IbvWcStatus,
) {
    // 5.10 fails its QP without the NAK, unless the request had taken a receive.
    let is_silent = roles.kernel == (5, 10) && !roles.rxe_requests();
    let (a, b) = roles.pair_with(spec, |it| {
        it.qp_access_flags = allowed;
        if is_silent {
            it.timeout = 12;
        }
    });
    b.receive(1, 0, 8);
    a.post_all(vec![
        a.request(1, op(&*b), 0, 8),
        a.request(2, write(b.remote(0)), 0, 8),
    ]);
    a.expect(&[if is_silent { RetryExcErr } else { status }, WrFlushErr]);
    b.expect(&[WrFlushErr]);
    assert_eq!([a.state(), b.state()], [IbvQpState::Err; 2]);
}

pub(crate) fn bad_rkey(roles: &Roles) {
    for operation in OPERATIONS {
        let op = |b: &dyn QpEnd| {
            let RemoteBuffer { addr, rkey } = b.remote(0);
            operation(RemoteBuffer {
                addr,
                rkey: rkey ^ 0x55,
            })
        };
        refused(roles, IbvQpType::Rc.into(), ALL, op, RemAccessErr);
    }
}

pub(crate) fn out_of_bounds(roles: &Roles) {
    let spec = EndSpec::rc(|it| it.memory = 4096);
    for (operation, offset) in OPERATIONS.into_iter().zip([4089, u64::MAX, 4096]) {
        refused(
            roles,
            spec,
            ALL,
            |b| operation(b.remote(offset)),
            RemAccessErr,
        );
    }
}

pub(crate) fn region_without_the_right(roles: &Roles) {
    let spec = EndSpec::rc(|it| it.access = IbvAccess::LOCAL_WRITE);
    refused(roles, spec, ALL, |b| read(b.remote(0)), RemAccessErr);
}

pub(crate) fn qp_without_the_right(roles: &Roles) {
    let (spec, allowed) = (IbvQpType::Rc.into(), IbvAccess::REMOTE_WRITE);
    refused(roles, spec, allowed, |b| read(b.remote(0)), RemInvReqErr);
}

pub(crate) fn short_receive(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    b.receive(1, 0, 1999);
    b.receive(2, 0, 4000);
    a.post(1, SEND, 0, 2000);
    a.expect(&[RemOpErr]);
    b.expect(&[LocQpOpErr, WrFlushErr]);
}

pub(crate) fn bad_lkey_in_a_read(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    let mut sge = a.sge(0, 8);
    sge.lkey ^= 0x55;
    a.post_all(vec![IbvSendWr::new(1, read(b.remote(0)), &[sge])]);
    a.expect(&[LocProtErr]);
}

pub(crate) fn bad_lkey_in_a_send(roles: &Roles) {
    let (a, _b) = roles.pair(IbvQpType::Rc);
    let mut sge = a.sge(0, 8);
    sge.lkey ^= 0x55;
    a.post_all(vec![IbvSendWr::new(1, SEND, &[sge])]);
    // 5.10, 6.1 and 6.12 all differ. rockfall gives the status that InfiniBand specifies.
    a.expect(&[match roles.kernel {
        kernel if kernel >= (6, 12) && roles.rxe_requests() => WrFlushErr,
        (6, 1) if roles.rxe_requests() => LocQpOpErr,
        _ => LocProtErr,
    }]);
}

pub(crate) fn invalidating_a_bad_key(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    b.receive(1, 0, 8);
    a.post(1, SendOp::SendWithInv { rkey: 0x7777 }, 0, 8);
    b.expect(&[RemInvReqErr]);
    a.succeeds();
}

pub(crate) fn retries_run_out(roles: &Roles) {
    let (a, b) = roles.pair_with(IbvQpType::Rc, |it| (it.timeout, it.retry_cnt) = (13, 2));
    roles.rig.add_rule("drop rc.write");
    let before = roles.requester.counter("retry_exceeded_err");
    a.post(1, write(b.remote(0)), 0, 8);
    a.expect(&[RetryExcErr]);
    roles.await_hits(3);
    assert_eq!(roles.requester.counter("retry_exceeded_err"), before + 1);
}

pub(crate) fn rnr_retries_run_out(roles: &Roles) {
    let (a, b) = roles.pair_with(IbvQpType::Rc, |it| it.rnr_retry = 2);
    let before = roles.responder.counter("send_rnr_err");
    a.post(1, SEND, 0, 8);
    a.expect(&[RnrRetryExcErr]);
    assert_eq!(
        (roles.responder.counter("send_rnr_err"), b.state()),
        (before + 3, IbvQpState::Rts)
    );
}
