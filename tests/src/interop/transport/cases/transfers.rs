//! Moving data over RC and UC.

use crate::interop::transport::end::IbvWcStatus::Success;
use crate::interop::transport::end::*;
use crate::interop::transport::roles::Roles;

/// The offset at which WRITEs and READs land, above the data that is sent.
const TARGET_OFFSET: u64 = 1 << 16;

/// Checks a WRITE and then a SEND of `length` bytes, at unaligned offsets. Both carry `imm`.
fn send_and_write(a: &dyn QpEnd, b: &dyn QpEnd, length: u32, imm: Option<u32>) {
    let seed = u64::from(length) + u64::from(imm.unwrap_or(0));
    let remote = b.remote(TARGET_OFFSET + 1);
    a.fill_pattern(3, length, seed);
    if imm.is_some() {
        b.post_receive_sges(7, &[]);
    }
    b.post_receive(WorkId(8), 5, length + 1);
    a.post_all(vec![
        a.request(WorkId(1), SendOp::Write { remote, imm }, 3, length),
        a.request(WorkId(2), SendOp::Send { imm }, 3, length),
    ]);

    let sent = a.expect_statuses(&[Success; 2]);
    assert_eq!(
        [sent[0].opcode, sent[1].opcode],
        [IbvWcOpcode::RdmaWrite, IbvWcOpcode::Send]
    );
    let summary = |wc: IbvWc| (wc.wr_id, wc.opcode, wc.imm, wc.byte_len);
    if imm.is_some() {
        assert_eq!(
            summary(b.expect_success()),
            (7, IbvWcOpcode::RecvRdmaWithImm, imm, length)
        );
    }
    assert_eq!(
        summary(b.expect_success()),
        (8, IbvWcOpcode::Recv, imm, length)
    );
    assert!(
        b.holds_pattern(5, length, seed),
        "the SEND of {length} bytes differs"
    );
    assert!(
        b.holds_pattern(TARGET_OFFSET + 1, length, seed),
        "the WRITE of {length} bytes differs"
    );
}

fn read_and_compare(a: &dyn QpEnd, b: &dyn QpEnd, length: u32) {
    let seed = !u64::from(length);
    b.fill_pattern(1, length, seed);
    a.post(WorkId(3), read(b.remote(1)), TARGET_OFFSET + 2, length);
    let wc = a.expect_success();
    assert_eq!(
        (wc.wr_id, wc.opcode, wc.byte_len),
        (3, IbvWcOpcode::RdmaRead, length)
    );
    assert!(
        a.holds_pattern(TARGET_OFFSET + 2, length, seed),
        "the READ of {length} bytes differs"
    );
}

pub(crate) fn data_arrives_at_sizes_around_the_mtu(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    for length in [0, 1, 1023, 1024, 1025, 65_000] {
        send_and_write(&*a, &*b, length, None);
        read_and_compare(&*a, &*b, length);
    }
}

pub(crate) fn data_arrives_with_each_non_default_mtu(roles: &Roles) {
    for mtu in [256, 512, 2048, 4096] {
        let (a, b) = roles.pair_with(IbvQpType::Rc, |it| it.path_mtu = mtu);
        send_and_write(&*a, &*b, 2 * mtu + 3, Some(mtu));
        read_and_compare(&*a, &*b, 2 * mtu + 3);
    }
}

pub(crate) fn immediate_data_arrives_with_sends_and_writes(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    for length in [0, 10, 3000] {
        send_and_write(&*a, &*b, length, Some(0x0102_0304));
    }
}

pub(crate) fn uc_carries_sends_and_writes(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Uc);
    for (length, imm) in [(0, None), (10, Some(1)), (3000, None), (3001, Some(2))] {
        send_and_write(&*a, &*b, length, imm);
    }
}

pub(crate) fn data_arrives_across_the_psn_wrap(roles: &Roles) {
    let (a, b) = roles.pair_with(IbvQpType::Rc, |it| {
        (it.sq_psn, it.rq_psn) = (0xff_fffe, 0xff_fffe)
    });
    send_and_write(&*a, &*b, 5000, None);
    read_and_compare(&*b, &*a, 5000);
}

pub(crate) fn data_is_gathered_and_scattered_in_list_order(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    let data = pattern(1, 3000);
    a.write(9000, &data[..1]);
    a.write(0, &data[1..1500]);
    a.write(5000, &data[1500..]);
    b.post_receive_sges(1, &[b.sge(4000, 2047), b.sge(0, 2000)]);
    a.post_all(vec![
        IbvSendWr::new(
            1,
            SEND,
            &[a.sge(9000, 1), a.sge(0, 1499), a.sge(5000, 1500)],
        ),
        IbvSendWr::new(
            2,
            read(b.remote(4000)),
            &[a.sge(30_000, 1025), a.sge(20_000, 1022)],
        ),
    ]);
    a.expect_statuses(&[Success; 2]);
    assert_eq!(b.expect_success().byte_len, 3000);
    assert_eq!([b.read(4000, 2047), b.read(0, 953)].concat(), data);
    assert_eq!(
        [a.read(30_000, 1025), a.read(20_000, 1022)].concat(),
        data[..2047]
    );
}

pub(crate) fn an_unsignalled_inline_send_is_copied_as_it_is_posted(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    a.fill_pattern(0, 200, SEED);
    // With no receive yet, the SEND can only succeed after its buffer has been reused.
    a.post_all(vec![
        a.request(WorkId(1), SEND, 0, 200)
            .with_flags(IbvSendFlags::INLINE),
    ]);
    a.fill_pattern(0, 200, OTHER_SEED);
    a.post(WorkId(2), write(b.remote(1000)), 0, 200);
    b.post_receive(WorkId(1), 0, 200);
    assert_eq!(a.expect_success().wr_id, 2);
    b.expect_success();
    assert!(b.holds_pattern(0, 200, SEED) && b.holds_pattern(1000, 200, OTHER_SEED));
}

pub(crate) fn a_fenced_write_waits_for_an_earlier_read(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    b.fill_pattern(0, 20_000, SEED);
    let copy = a.request(WorkId(2), write(b.remote(TARGET_OFFSET)), 0, 20_000);
    let fenced = copy.with_flags(IbvSendFlags::FENCE | IbvSendFlags::SIGNALED);
    a.post_all(vec![
        a.request(WorkId(1), read(b.remote(0)), 0, 20_000),
        fenced,
    ]);
    a.expect_statuses(&[Success; 2]);
    assert!(b.holds_pattern(TARGET_OFFSET, 20_000, SEED));
}

pub(crate) fn reads_beyond_the_read_depth_complete_in_order(roles: &Roles) {
    for depth in [1, 4] {
        let (a, b) = roles.pair_with(IbvQpType::Rc, |it| {
            (it.max_rd_atomic, it.max_dest_rd_atomic) = (depth, depth)
        });
        b.fill_pattern(0, 12 * 1500, SEED);
        a.post_series(12, 1500, &|n| read(b.remote(n * 1500)));
        a.expect_series(12);
        assert!(a.holds_pattern(0, 12 * 1500, SEED));
    }
}

/// A WRITE and a READ of `length` bytes, far more than a requester sends before it awaits an ACK.
fn write_and_read_long(roles: &Roles, length: u32) {
    let spec = EndSpec::rc(|it| it.region_len = length as usize);
    let (a, b) = roles.pair_with(spec, |it| {
        (it.path_mtu, it.timeout) = (roles.testbed.path_mtu, 22)
    });
    a.fill_pattern(0, length, SEED);
    a.post(WorkId(1), write(b.remote(0)), 0, length);
    a.expect_success();
    assert!(b.holds_pattern(0, length, SEED));
    b.fill_pattern(0, length, OTHER_SEED);
    a.post(WorkId(2), read(b.remote(0)), 0, length);
    a.expect_success();
    assert!(a.holds_pattern(0, length, OTHER_SEED));
}

pub(crate) fn two_megabytes_are_written_and_read(roles: &Roles) {
    write_and_read_long(roles, 2 << 20);
}

pub(crate) fn over_eight_megabytes_are_written_and_read(roles: &Roles) {
    write_and_read_long(roles, (8 << 20) + 1);
}
