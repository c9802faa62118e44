//! Posts ATOMIC WRITE and FLUSH straight into rxe's send ring.
//!
//! rdma-core 44 has no call for FLUSH, but the ring's layout is the kernel's stable ABI. The
//! provider keeps no index of its own between calls, so its requests and ours can be mixed.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fs;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::errno::Errno;
use rockfall_abi::{rxe, uverbs};
use zerocopy::IntoBytes;

use super::qp::OpenQp;
use super::{CallError, IbvSendWr, Result, SendOp, VerbsSession, sys};

/// A snapshot of this process's mappings of the uverbs device, taken before a QP is created.
pub(super) struct DeviceMappings {
    device: String,
    before: BTreeSet<(usize, usize)>,
}

impl DeviceMappings {
    pub(super) fn snapshot(cmd_fd: c_int) -> Option<Self> {
        let device = fs::read_link(format!("/proc/self/fd/{cmd_fd}")).ok()?;
        let device = device.into_os_string().into_string().ok()?;
        let before = mappings(&device)?;
        Some(Self { device, before })
    }

    /// The send ring of the QP that was created after [`Self::snapshot`]. Of a QP's two rings, rxe
    /// gives the send ring the lower offset.
    pub(super) fn new_send_ring(self) -> Option<SendRing> {
        let now = mappings(&self.device)?;
        let &(_, start) = now.difference(&self.before).next()?;
        Some(SendRing(start as *mut rxe::rxe_queue_buf))
    }
}

/// The offset in the device and the start address of each of the device's mappings.
fn mappings(device: &str) -> Option<BTreeSet<(usize, usize)>> {
    let hex = |text| usize::from_str_radix(text, 16).ok();
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let lines = maps.lines().filter(|line| line.ends_with(device));
    lines
        .map(|line| {
            let mut fields = line.split(' ');
            let start = hex(fields.next()?.split('-').next()?)?;
            let offset = hex(fields.nth(1)?)?;
            Some((offset, start))
        })
        .collect()
}

/// A send ring, which stays mapped until its QP is destroyed.
pub(super) struct SendRing(*mut rxe::rxe_queue_buf);

impl SendRing {
    fn push(&self, wqe: Wqe) -> Result<(), Errno> {
        // SAFETY: the ring is mapped, and the kernel changes only the indices, atomically.
        let (slot_size, mask, producer, consumer) = unsafe {
            (
                1usize << (*self.0).log2_elem_size,
                (*self.0).index_mask,
                AtomicU32::from_ptr(&raw mut (*self.0).producer_index),
                AtomicU32::from_ptr(&raw mut (*self.0).consumer_index),
            )
        };
        if slot_size < size_of::<Wqe>() {
            return Err(Errno::EINVAL);
        }
        let index = producer.load(Ordering::Relaxed) & mask;
        let next = (index + 1) & mask;
        if next == consumer.load(Ordering::Acquire) {
            return Err(Errno::ENOMEM);
        }
        // SAFETY: the slot is in the ring and large enough, and is ours until the index moves.
        unsafe {
            let slot = self.0.add(1).byte_add(index as usize * slot_size);
            slot.cast::<Wqe>().write(wqe);
        }
        producer.store(next, Ordering::Release);
        Ok(())
    }
}

/// A request, and the inline data that follows it.
#[repr(C)]
struct Wqe(rxe::rxe_send_wqe, [u8; 8]);

impl VerbsSession {
    pub(super) fn post_to_ring(&self, qp: &OpenQp, request: &IbvSendWr) -> Result<()> {
        let refused = |errno| CallError::call("post to rxe's ring", errno);
        let ring = qp.send_ring.as_ref().ok_or(Errno::EOPNOTSUPP);
        ring.and_then(|ring| ring.push(wqe(request)?))
            .and_then(|()| self.ring_doorbell(qp))
            .map_err(refused)
    }

    /// A POST_SEND command without requests makes rxe look at the ring.
    fn ring_doorbell(&self, qp: &OpenQp) -> Result<(), Errno> {
        const COMMAND_BYTES: usize =
            size_of::<uverbs::ib_uverbs_cmd_hdr>() + size_of::<uverbs::ib_uverbs_post_send>();
        let mut bad_wr = 0u32;
        let header = uverbs::ib_uverbs_cmd_hdr {
            command: uverbs::command::POST_SEND,
            in_words: COMMAND_BYTES as u16 / 4,
            out_words: 1,
        };
        let body = uverbs::ib_uverbs_post_send {
            response: (&raw mut bad_wr).expose_provenance() as u64,
            // SAFETY: the QP is in its table.
            qp_handle: unsafe { (*qp.raw).handle },
            wr_count: 0,
            sge_count: 0,
            wqe_size: size_of::<sys::ibv_send_wr>() as u32,
        };
        // SAFETY: the context keeps its descriptor open.
        let device = unsafe { BorrowedFd::borrow_raw(self.context().cmd_fd) };
        nix::unistd::write(device, &[header.as_bytes(), body.as_bytes()].concat()).map(drop)
    }
}

fn wqe(request: &IbvSendWr) -> Result<Wqe, Errno> {
    // `target` is the `wr` union: `remote_addr`, then `rkey`, or `length, rkey, type, level`.
    let (mut target, mut inline_data) = ([0; 120], [0; 8]);
    let mut dma = rxe::rxe_dma_info::default();
    let (opcode, remote) = match request.op {
        SendOp::AtomicWrite { remote, value } => {
            target[8..12].copy_from_slice(remote.rkey.as_bytes());
            (dma.length, inline_data) = (8, value);
            (rxe::opcode::ATOMIC_WRITE, remote)
        }
        SendOp::Flush {
            remote,
            length,
            placement,
            whole_region,
        } => {
            target[8..16].copy_from_slice([length, remote.rkey].as_bytes());
            target[16..18].copy_from_slice(&[placement, whole_region.into()]);
            dma.length = length;
            (rxe::WR_FLUSH, remote)
        }
        _ => return Err(Errno::EINVAL),
    };
    target[..8].copy_from_slice(remote.addr.as_bytes());
    dma.resid = dma.length;
    let wqe = rxe::rxe_send_wqe {
        wr: rxe::rxe_send_wr {
            wr_id: request.wr_id,
            reserved: 0,
            opcode,
            send_flags: request.flags.bits(),
            ex: 0,
            wr: target,
        },
        iova: remote.addr,
        dma,
        ..Default::default()
    };
    Ok(Wqe(wqe, inline_data))
}
