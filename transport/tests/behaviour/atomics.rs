//! Atomics, ATOMIC WRITE and FLUSH.

use crate::pair::WcStatus::*;
use crate::pair::*;

#[test]
fn atomics_return_what_the_memory_held() {
    let mut pair = QpPair::new(QpType::Rc);
    let remote = pair.b.mr.remote(8);
    pair.b.fill(8, &u64::MAX.to_ne_bytes());
    pair.a
        .post(WrId(1), WrOperation::FetchAdd { remote, add: 6 }, 0, 8);
    for (wr_id, compare, swap, offset) in [(2, 4, 70, 8), (3, 5, 80, 16)] {
        let operation = WrOperation::CompareSwap {
            remote,
            compare,
            swap,
        };
        pair.a.post(WrId(wr_id), operation, offset, 8);
    }
    pair.run();
    assert_eq!(
        [0, 8, 16].map(|offset| pair.a.read_u64(offset)),
        [u64::MAX, 5, 5]
    );
    assert_eq!(pair.b.read_u64(8), 80);
}

#[test]
fn a_duplicate_atomic_is_answered_from_its_saved_result() {
    let mut pair = QpPair::new(QpType::Rc);
    let remote = pair.b.mr.remote(0);
    pair.lose_first(4, |sent| sent.kind() == Kind::AtomicAcknowledge);
    for index in 0..3 {
        pair.a.post(
            WrId(index),
            WrOperation::FetchAdd { remote, add: 10 },
            index * 8,
            8,
        );
    }
    pair.run();
    assert_eq!(
        [0, 8, 16].map(|offset| pair.a.read_u64(offset)),
        [0, 10, 20]
    );
    assert_eq!(pair.b.read_u64(0), 30);
    assert!(pair.b.counters().duplicate_request >= 4);
}

#[test]
fn a_duplicate_atomic_write_is_not_stored_again() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.lose_first(1, |sent| sent.kind() == Kind::ReadResponse);
    pair.a.post(
        WrId(1),
        WrOperation::AtomicWrite(pair.b.mr.remote(8), *b"8 bytes!"),
        0,
        0,
    );
    pair.run_for(ACK_TIMEOUT / 2);
    assert_eq!(pair.b.read_bytes(8, 8), b"8 bytes!");
    pair.b.fill(8, b"changed.");
    pair.run();
    let wc = pair.a.only_completion();
    assert_eq!(
        (wc.status, wc.opcode, wc.byte_len),
        (Success, WcOpcode::AtomicWrite, 8)
    );
    assert_eq!(pair.b.read_bytes(8, 8), b"changed.");
}

#[test]
fn a_misaligned_atomic_is_an_invalid_request() {
    let remote = QpPair::new(QpType::Rc).b.mr.remote(4);
    for (operation, length) in [
        (WrOperation::FetchAdd { remote, add: 1 }, 8),
        (WrOperation::AtomicWrite(remote, [1; 8]), 0),
    ] {
        let mut pair = QpPair::new(QpType::Rc);
        pair.a.post(WrId(1), operation, 0, length);
        pair.run_expecting(&[(1, RemoteInvalidRequest)]);
        assert_eq!(pair.b.read_bytes(0, 16), [0; 16]);
    }
}

#[test]
fn a_flush_is_checked_for_its_range_and_its_placement() {
    let (global, persistent) = (Access::FLUSH_GLOBAL, Access::FLUSH_PERSISTENT);
    let end = REGION_LEN as u64;
    for (offset, scope, placement, qp_access, status) in [
        (end - 64, FlushScope::Range(64), global, global, Success),
        (
            end - 63,
            FlushScope::Range(64),
            global,
            global,
            RemoteAccess,
        ),
        (end + 1, FlushScope::Region, global, global, Success),
        (
            0,
            FlushScope::Region,
            persistent,
            global,
            RemoteInvalidRequest,
        ),
        (0, FlushScope::Region, persistent, persistent, RemoteAccess),
    ] {
        let mut pair = QpPair::rc_with(|it| it.access = qp_access);
        let remote = pair.b.mr.remote(offset);
        pair.a.post(
            WrId(1),
            WrOperation::Flush {
                remote,
                scope,
                placement,
            },
            0,
            0,
        );
        pair.run();
        assert_eq!(pair.a.outcomes(), [(1, status)], "{scope:?} at {offset}");
    }
}
