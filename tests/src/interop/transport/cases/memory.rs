//! Atomics, FLUSH and memory windows.

use crate::interop::transport::end::IbvWcStatus::*;
use crate::interop::transport::end::*;
use crate::interop::transport::roles::{Ends, Roles};

pub(crate) fn atomics_return_the_old_value_and_swap_only_on_a_match(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    let (remote, initial) = (b.remote(8), 0x0102_0304_0506_07ff_u64);
    b.write(8, &initial.to_ne_bytes());
    let swap = |compare, swap| SendOp::CompareSwap {
        remote,
        compare,
        swap,
    };
    let add = SendOp::FetchAdd { remote, add: 2 };
    let ops = [add, swap(initial, 70), swap(initial + 2, 80)];
    a.post_series(3, 8, &|n| ops[n as usize]);
    let opcodes: Vec<_> = a
        .expect_statuses(&[Success; 3])
        .iter()
        .map(|wc| wc.opcode)
        .collect();
    assert_eq!(
        opcodes,
        [
            IbvWcOpcode::FetchAdd,
            IbvWcOpcode::CompSwap,
            IbvWcOpcode::CompSwap
        ]
    );
    assert_eq!(
        [0, 8, 16].map(|offset| a.read_u64(offset)),
        [initial, initial + 2, initial + 2]
    );
    assert_eq!(b.read_u64(8), 80);
}

pub(crate) fn an_atomic_write_changes_exactly_eight_bytes(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    a.post(
        WorkId(1),
        SendOp::AtomicWrite {
            remote: b.remote(8),
            value: *b"8 bytes!",
        },
        0,
        0,
    );
    assert_eq!(a.expect_success().opcode, IbvWcOpcode::AtomicWrite);
    assert_eq!(b.read(7, 10), b"\08 bytes!\0");
}

pub(crate) fn a_flush_succeeds_only_with_the_right_for_its_placement(roles: &Roles) {
    let access = IbvAccess::READ_WRITE_ATOMIC | IbvAccess::FLUSH_GLOBAL;
    let spec = EndSpec::rc(|it| it.access = access);
    let (a, b) = roles.pair_with(spec, |it| it.qp_access_flags = access);
    let flush = |length, placement, whole_region| SendOp::Flush {
        remote: b.remote(0),
        length,
        placement,
        whole_region,
    };
    a.fill_pattern(0, 3000, SEED);
    a.post_all(vec![
        a.request(WorkId(1), write(b.remote(0)), 0, 3000),
        a.request(WorkId(2), flush(1000, 1, false), 0, 0),
        a.request(WorkId(3), flush(0, 1, true), 0, 0),
    ]);
    assert_eq!(
        a.expect_statuses(&[Success; 3])[2].opcode,
        IbvWcOpcode::Flush
    );
    assert!(b.holds_pattern(0, 3000, SEED));
    a.post(WorkId(4), flush(8, 2, false), 0, 0);
    a.expect_statuses(&[RemInvReqErr]);
}

/// Binds a window to the responder's 2,000 bytes at offset 1,000. The requester then writes and
/// reads through the window.
fn pair_with_used_window<'a>(
    roles: &Roles<'a>,
    mw_type: IbvMwType,
    more_access: IbvAccess,
) -> (Ends<'a>, RemoteBuffer) {
    let access = IbvAccess::LOCAL_WRITE | IbvAccess::MW_BIND;
    let (a, b) = roles.pair(EndSpec::rc(|it| it.access = access));
    let rkey = b.bind_window(
        mw_type,
        1000,
        2000,
        IbvAccess::REMOTE_WRITE | IbvAccess::REMOTE_READ | more_access,
    );
    assert_eq!(b.expect_success().opcode, IbvWcOpcode::BindMw);
    let addr = if more_access.contains(IbvAccess::ZERO_BASED) {
        0
    } else {
        b.remote(1000).addr
    };
    let window = RemoteBuffer { addr, rkey };
    a.fill_pattern(0, 2000, SEED);
    a.post_all(vec![
        a.request(WorkId(1), write(window), 0, 2000),
        a.request(WorkId(2), read(window), 4000, 2000),
    ]);
    a.expect_statuses(&[Success; 2]);
    assert!(b.holds_pattern(1000, 2000, SEED) && a.holds_pattern(4000, 2000, SEED));
    ((a, b), window)
}

pub(crate) fn a_type_1_window_grants_only_its_own_rights(roles: &Roles) {
    let ((a, _b), window) = pair_with_used_window(roles, IbvMwType::One, IbvAccess::empty());
    a.post(WorkId(1), fetch_add(window), 0, 8);
    a.expect_statuses(&[RemAccessErr]);
}

pub(crate) fn a_local_invalidate_revokes_a_window(roles: &Roles) {
    let ((a, b), window) = pair_with_used_window(roles, IbvMwType::Two, IbvAccess::empty());
    b.post(WorkId(1), SendOp::LocalInv { rkey: window.rkey }, 0, 0);
    assert_eq!(b.expect_success().opcode, IbvWcOpcode::LocalInv);
    a.post(WorkId(1), write(window), 0, 8);
    a.expect_statuses(&[RemAccessErr]);
}

pub(crate) fn a_send_with_invalidate_delivers_and_revokes_a_window(roles: &Roles) {
    let ((a, b), window) = pair_with_used_window(roles, IbvMwType::Two, IbvAccess::empty());
    b.post_receive(WorkId(1), 8000, 2000);
    a.post(
        WorkId(1),
        SendOp::SendWithInv { rkey: window.rkey },
        0,
        2000,
    );
    a.expect_success();
    assert_eq!(b.expect_success().invalidated_rkey, Some(window.rkey));
    assert!(b.holds_pattern(8000, 2000, SEED));
    a.post(WorkId(2), write(window), 0, 8);
    a.expect_statuses(&[RemAccessErr]);
}

pub(crate) fn a_zero_based_window_starts_at_address_0(roles: &Roles) {
    pair_with_used_window(roles, IbvMwType::Two, IbvAccess::ZERO_BASED);
}
