//! Messages of 2 GiB, through memory that is computed and not stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rockfall_wire::PacketSink;

use crate::pair::*;

/// Memory in which each MTU-sized block begins with its offset. Counts the bytes written in order.
#[derive(Clone, Default)]
struct StampedMemory(Arc<AtomicU64>);

impl Memory for StampedMemory {
    fn size(&self) -> u64 {
        MAX_MESSAGE_LEN.into()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), MemoryFault> {
        into[..8].copy_from_slice(&offset.to_le_bytes());
        Ok(())
    }

    fn write(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        assert_eq!(from[..8], offset.to_le_bytes());
        assert_eq!(
            self.0.fetch_add(from.len() as u64, Ordering::Relaxed),
            offset
        );
        Ok(())
    }
}

/// Hands packets straight to the other end, since building frames is slow in a debug build.
struct DirectSink<'a>(&'a mut Transport, [u8; 4096]);

impl PacketSink for DirectSink<'_> {
    fn has_room(&self) -> bool {
        true
    }

    fn send<E>(
        &mut self,
        path: &Path,
        source_port: u16,
        headers: &Headers,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (envelope, headers, payload) =
            (envelope(path, source_port), *headers, &mut self.1[..len]);
        fill(payload)?;
        self.0.handle_packet(
            Instant::ZERO,
            &Packet {
                envelope,
                headers,
                payload,
            },
        );
        Ok(())
    }
}

fn transfer_two_gib(mtu: Mtu, operation: fn(Remote) -> WrOperation) {
    let QpPair { mut a, mut b, .. } = QpPair::rc_with(|it| it.path_mtu = mtu);
    let memory = StampedMemory::default();
    let local = a.verbs.reg_mr(a.pd, memory.clone(), ALL_ACCESS).unwrap();
    let remote = b.verbs.reg_mr(b.pd, memory.clone(), ALL_ACCESS).unwrap();
    b.verbs
        .post_recv(b.qpn, 1, &[remote.sge(0, MAX_MESSAGE_LEN)])
        .unwrap();
    // At MTU 256, the longest READ plus these two WRITEs spans more than half of the PSN space.
    a.post(WrId(1), WrOperation::Write(b.mr.remote(0)), 0, 8);
    a.post_sges(
        WrId(2),
        operation(remote.remote(0)),
        &[local.sge(0, MAX_MESSAGE_LEN)],
    );
    a.post(WrId(3), WrOperation::Write(b.mr.remote(0)), 0, 8);
    while a.verbs.wants_transmit() {
        a.verbs
            .poll_transmit(Instant::ZERO, &mut DirectSink(&mut b.verbs, [0; 4096]));
        b.verbs
            .poll_transmit(Instant::ZERO, &mut DirectSink(&mut a.verbs, [0; 4096]));
    }
    let done = a.map_completions(|wc| (wc.status, wc.byte_len));
    assert_eq!(
        done,
        [8, MAX_MESSAGE_LEN, 8].map(|len| (WcStatus::Success, len))
    );
    assert_eq!(memory.0.load(Ordering::Relaxed), u64::from(MAX_MESSAGE_LEN));
}

#[test]
fn each_operation_moves_two_gib() {
    for operation in [|_| WrOperation::Send, WrOperation::Write, WrOperation::Read] {
        transfer_two_gib(Mtu::Mtu4096, operation);
    }
}

#[test]
#[ignore = "slow"]
fn a_read_may_span_half_of_the_psns() {
    transfer_two_gib(Mtu::Mtu256, WrOperation::Read);
}
