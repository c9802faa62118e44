//! Memory windows, and invalidation from both ends.

use crate::pair::WcStatus::*;
use crate::pair::*;

/// A window on the 100 bytes at offset 1,000 of `b`'s region.
fn new_window_binding(pair: &mut QpPair, mw_type: MwType) -> Bind {
    Bind {
        mw: pair.b.verbs.alloc_mw(pair.b.pd, mw_type).unwrap(),
        tag: 0x42,
        lkey: pair.b.mr.lkey(),
        addr: pair.b.mr.addr() + 1000,
        length: 100,
        access: Access::REMOTE_WRITE,
    }
}

fn run_on_b(pair: &mut QpPair, operation: WrOperation) -> WcStatus {
    pair.b.post(WrId(1), operation, 0, 0);
    pair.run();
    pair.b.only_completion().status
}

fn write_through(pair: &mut QpPair, bind: &Bind, addr: u64) -> WcStatus {
    let rkey = bind.mw.rkey(bind.tag);
    pair.a.post_wr(SendWr::inline(
        1,
        WrOperation::Write(Remote { addr, rkey }),
        b"through",
    ));
    pair.run();
    pair.a.only_completion().status
}

#[test]
fn a_window_allows_writes_only_within_its_range() {
    for mw_type in [MwType::One, MwType::Two] {
        for (offset, status) in [
            (-1, RemoteAccess),
            (0, Success),
            (93, Success), // The 7 bytes written end with the window.
            (94, RemoteAccess),
        ] {
            let mut pair = QpPair::new(QpType::Rc);
            let bind = new_window_binding(&mut pair, mw_type);
            assert_eq!(run_on_b(&mut pair, WrOperation::BindMw(bind)), Success);
            assert_eq!(
                write_through(&mut pair, &bind, bind.addr.wrapping_add_signed(offset)),
                status
            );
            let stored = pair.b.read_bytes((1000 + offset) as u64, 7) == b"through";
            assert_eq!(stored, status == Success);
        }
    }
}

#[test]
fn a_zero_based_window_is_addressed_by_offset() {
    let mut pair = QpPair::new(QpType::Rc);
    let mut bind = new_window_binding(&mut pair, MwType::Two);
    bind.access |= Access::ZERO_BASED;
    assert_eq!(run_on_b(&mut pair, WrOperation::BindMw(bind)), Success);
    assert_eq!(write_through(&mut pair, &bind, 5), Success);
    assert_eq!(pair.b.read_bytes(1005, 7), b"through");
}

#[test]
fn binding_a_type_1_window_again_revokes_its_old_key() {
    let mut pair = QpPair::new(QpType::Rc);
    let old = new_window_binding(&mut pair, MwType::One);
    let new = Bind { tag: 0x43, ..old };
    assert_eq!(
        [old, new].map(|bind| run_on_b(&mut pair, WrOperation::BindMw(bind))),
        [Success; 2]
    );
    assert_eq!(write_through(&mut pair, &new, new.addr), Success);
    assert_eq!(write_through(&mut pair, &old, old.addr), RemoteAccess);
}

#[test]
fn a_bad_binding_fails_the_qp() {
    let changes: [fn(&mut Bind); 4] = [
        |bind| bind.length = REGION_LEN as u64,
        |bind| bind.length = 0,
        |bind| bind.addr = 0,
        |bind| bind.lkey.0 += 1,
    ];
    for change in changes {
        let mut pair = QpPair::new(QpType::Rc);
        let mut bind = new_window_binding(&mut pair, MwType::Two);
        change(&mut bind);
        assert_eq!(run_on_b(&mut pair, WrOperation::BindMw(bind)), MwBind);
        assert_eq!(pair.b.status().state, QpState::Error);
    }
}

#[test]
fn either_end_can_invalidate_a_type_2_window() {
    for remotely in [false, true] {
        let mut pair = QpPair::new(QpType::Rc);
        let bind = new_window_binding(&mut pair, MwType::Two);
        let rkey = bind.mw.rkey(bind.tag);
        run_on_b(&mut pair, WrOperation::BindMw(bind));
        assert!(matches!(
            pair.b.verbs.dereg_mr(pair.b.mr),
            Err(VerbsError::Busy { .. })
        ));
        if remotely {
            pair.b.post_receive(WrId(1), 0, 2000);
            pair.a
                .post(WrId(1), WrOperation::SendWithInvalidate(rkey), 0, 2000);
            pair.run();
            assert_eq!(pair.a.only_completion().status, Success);
            assert_eq!(pair.b.only_completion().invalidated, Some(rkey));
        } else {
            assert_eq!(
                run_on_b(&mut pair, WrOperation::LocalInvalidate(rkey)),
                Success
            );
        }
        assert_eq!(write_through(&mut pair, &bind, bind.addr), RemoteAccess);
        pair.b.verbs.dereg_mr(pair.b.mr).unwrap();
    }
}

#[test]
fn a_type_2_window_is_closed_to_other_qps() {
    let mut pair = QpPair::new(QpType::Rc);
    let bind = new_window_binding(&mut pair, MwType::Two);
    run_on_b(&mut pair, WrOperation::BindMw(bind));
    pair.b.qpn = pair.b.verbs.create_qp(pair.b.status().init).unwrap();
    pair.a.recreate_qp(|_| {});
    assert_eq!(
        write_through(&mut pair.connect(|_| {}), &bind, bind.addr),
        RemoteAccess
    );
}

#[test]
fn a_retransmission_does_not_bind_twice() {
    let mut pair = QpPair::new(QpType::Rc);
    let bind = new_window_binding(&mut pair, MwType::Two);
    let write = WrOperation::Write(pair.a.mr.remote(0));
    pair.lose_first(1, |_| true);
    pair.b.post(WrId(1), write, 0, 8);
    pair.b.post(WrId(2), WrOperation::BindMw(bind), 0, 0);
    pair.b.post(WrId(3), write, 0, 8);
    pair.run();
    assert_eq!(
        pair.b.outcomes(),
        [(1, Success), (2, Success), (3, Success)]
    );
}
