//! No packet, however wrong, reaches memory that its QP was not given.
//!
//! The regions are neighbours in one address space, and each notes every access that is made to it.
//! Packets are random, but biased to the right keys, the edges of ranges and the expected PSN.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rockfall_wire::{Aeth, AtomicEth, Deth, Feth};

use crate::pair::*;

const GUARDED_LEN: u64 = 2048;
const FIRST_IOVA: u64 = 0x10000;
const WINDOW: Range<u64> = 512..1024;
/// The part of its region that each receive, and each READ of our own, names.
const BUFFER: Range<u64> = 256..900;

/// Memory that panics on an access outside the granted ranges, and counts those inside.
struct GuardedMemory {
    readable: Range<u64>,
    writable: Range<u64>,
    access_counts: Arc<AtomicU32>,
}

impl GuardedMemory {
    fn check(&self, granted: &Range<u64>, offset: u64, len: usize) -> Result<(), MemoryFault> {
        let inside = granted.start <= offset && offset + len as u64 <= granted.end;
        assert!(inside, "{len} bytes at {offset} are outside {granted:?}");
        self.access_counts.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

impl Memory for GuardedMemory {
    fn size(&self) -> u64 {
        GUARDED_LEN
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), MemoryFault> {
        self.check(&self.readable, offset, into.len())
    }

    fn write(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        self.check(&self.writable, offset, from.len())
    }
}

struct GuardedPair {
    pair: QpPair,
    /// The start and the length of each range that a packet can aim at.
    targets: Vec<(Remote, u64)>,
    window: Bind,
    buffers: Mr,
    /// For each region that may be reached, how often it was.
    access_counts: Vec<Arc<AtomicU32>>,
}

impl GuardedPair {
    fn new(qp_type: QpType) -> Self {
        let mut pair = QpPair::unconnected(qp_type, Profile::Rxe);
        let TransportEnd { verbs, pd, .. } = &mut pair.b;
        let (pd, other_pd, local) = (*pd, verbs.alloc_pd().unwrap(), Access::LOCAL_WRITE);
        // Each region's domain and access flags, and the ranges that may be read and written.
        let regions = [
            (pd, local, 0..0, BUFFER),
            (pd, local | Access::MW_BIND, WINDOW, WINDOW),
            (pd, local | Access::REMOTE_WRITE, 0..0, 0..GUARDED_LEN),
            (pd, ALL_ACCESS, 0..GUARDED_LEN, 0..GUARDED_LEN),
            (pd, Access::REMOTE_READ, 0..GUARDED_LEN, 0..0),
            (other_pd, ALL_ACCESS, 0..0, 0..0),
        ];
        let (mut mrs, mut access_counts) = (Vec::new(), Vec::new());
        for (index, (pd, access, readable, writable)) in (0..).zip(regions) {
            let memory = GuardedMemory {
                readable,
                writable,
                access_counts: Arc::default(),
            };
            access_counts.push(memory.access_counts.clone());
            mrs.push(
                verbs
                    .reg_mr_iova(pd, memory, FIRST_IOVA + index * GUARDED_LEN, access)
                    .unwrap(),
            );
        }
        let window = Bind {
            mw: verbs.alloc_mw(pd, MwType::One).unwrap(),
            tag: 1,
            lkey: mrs[1].lkey(),
            addr: mrs[1].addr() + WINDOW.start,
            length: WINDOW.end - WINDOW.start,
            access: Access::READ_WRITE,
        };
        let mut targets = Vec::from_iter(mrs.iter().map(|mr| (mr.remote(0), GUARDED_LEN)));
        let remote = Remote {
            addr: window.addr,
            rkey: window.mw.rkey(window.tag),
        };
        targets.push((remote, window.length));
        Self {
            pair,
            targets,
            window,
            buffers: mrs[0],
            access_counts,
        }
    }

    /// Brings the QP up again, with receives posted and, on RC, a READ of its own outstanding.
    fn restart(mut self) -> Self {
        self.pair.a.move_to(QpState::Reset);
        self.pair.b.move_to(QpState::Reset);
        self.pair = self.pair.connect(|it| it.path_mtu = Mtu::Mtu256);
        let b = &mut self.pair.b;
        let sges = [self
            .buffers
            .sge(BUFFER.start, (BUFFER.end - BUFFER.start) as u32)];
        (0..8).for_each(|wr_id| b.verbs.post_recv(b.qpn, wr_id, &sges).unwrap());
        let qp_type = b.status().init.qp_type;
        if qp_type != QpType::Ud {
            b.post(WrId(1), WrOperation::BindMw(self.window), 0, 0);
        }
        if qp_type == QpType::Rc {
            b.post_sges(WrId(2), WrOperation::Read(self.buffers.remote(0)), &sges);
        }
        self.discard_output();
        self
    }

    fn discard_output(&mut self) {
        let b = &mut self.pair.b;
        b.verbs
            .poll_transmit(Instant::ZERO, &mut FrameSink::with_room_for(usize::MAX));
        b.completions();
    }

    fn random_packet(&self, rng: &mut ChaCha8Rng, opcodes: &[Opcode]) -> (Headers, usize) {
        let opcode = *opcodes.choose(rng).unwrap();
        let expected = self.pair.b.status().attr.rq_psn.unwrap_or_default();
        let psn = match rng.random_range(0..8) {
            _ if opcode.is_response() => Psn::new(rng.random_range(0..3)),
            0 => expected - rng.random_range(1..4),
            _ => expected,
        };
        let payload = *[0, 1, 8, 8, 132, 133, 255, 256, 256, 256, 257, 604, 605]
            .choose(rng)
            .unwrap();
        let len = *[payload, payload, 8, 512, 513, 2048, 2049, 1 << 31, u32::MAX]
            .choose(rng)
            .unwrap();
        let Remote { addr, rkey } = self.random_remote(rng, len);
        let syndrome = if rng.random_bool(0.9) {
            Syndrome::ACK
        } else {
            Syndrome::from_byte(rng.random())
        };
        let headers = Headers {
            deth: Some(Deth::new(QKEY, Qpn::new(5))),
            feth: Some(Feth(rng.random_range(0..64))),
            reth: Some(Reth { addr, rkey, len }),
            atomic_eth: Some(AtomicEth {
                addr,
                rkey,
                swap_add: 1,
                compare: 0,
            }),
            aeth: Some(Aeth { syndrome, msn: 0 }),
            invalidate: Some(rkey),
            ..self.pair.headers(opcode.byte(), psn.get())
        };
        (headers, payload as usize)
    }

    fn random_remote(&self, rng: &mut ChaCha8Rng, len: u32) -> Remote {
        let (mut remote, length) = *self.targets.choose(rng).unwrap();
        let last_fit = length.wrapping_sub(len.into());
        let near_the_wrap = remote.addr.wrapping_neg() - 8;
        let edge = *[0, 0, last_fit, last_fit, length - 8, length, near_the_wrap]
            .choose(rng)
            .unwrap();
        remote.addr = remote
            .addr
            .wrapping_add(edge)
            .wrapping_add_signed(*[0, 0, 0, 0, -1, 1, -8, 8].choose(rng).unwrap());
        if rng.random_bool(0.1) {
            remote.rkey = self.targets.choose(rng).unwrap().0.rkey;
        }
        remote
    }
}

/// Sends random packets to one QP, and returns which regions they reached.
fn send_random_packets(qp_type: QpType, opcodes: Range<u8>, packets: usize) -> Vec<bool> {
    let mut rng = ChaCha8Rng::seed_from_u64(opcodes.start.into());
    let opcodes: Vec<_> = opcodes.filter_map(Opcode::from_byte).collect();
    let mut guarded = GuardedPair::new(qp_type).restart();
    for _ in 0..packets {
        let (headers, len) = guarded.random_packet(&mut rng, &opcodes);
        guarded.pair.inject(headers, &vec![0x55; len]);
        if rng.random() {
            guarded.discard_output();
        }
        if guarded.pair.b.status().state == QpState::Error || rng.random_bool(0.02) {
            guarded = guarded.restart();
        }
    }
    guarded
        .access_counts
        .iter()
        .map(|access_counts| access_counts.load(Ordering::Relaxed) > 0)
        .collect()
}

#[test]
fn packets_stay_inside_what_was_granted() {
    for (qp_type, opcodes, packets, regions_reached) in [
        (QpType::Rc, 0x00..0x20, 60_000, 5),
        (QpType::Uc, 0x20..0x40, 30_000, 4),
        (QpType::Ud, 0x60..0x80, 2_000, 1),
    ] {
        println!("{qp_type:?}");
        let expected = Vec::from_iter((0..6).map(|region| region < regions_reached));
        assert_eq!(send_random_packets(qp_type, opcodes, packets), expected);
    }
}
