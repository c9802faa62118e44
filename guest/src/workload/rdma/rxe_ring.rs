//! Posts ATOMIC WRITE and FLUSH straight into rxe's send ring.
//!
//! rdma-core 44 has no call for FLUSH, but the ring's layout is the kernel's stable ABI. The
//! provider keeps no index of its own between calls, so its requests and ours can be mixed.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fs;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering;

use nix::errno::Errno;
use zerocopy::IntoBytes;

use super::qp::QueuePair;
use super::{Error, Result, SendOp, SendWr, Session, sys};

/// The parts of the uverbs device that this process has mapped.
pub(super) struct Mappings {
    device: String,
    before: BTreeSet<Mapping>,
}

/// Ordered by offset in the device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mapping {
    offset: usize,
    start: usize,
}

impl Mappings {
    pub(super) fn of(cmd_fd: c_int) -> Option<Self> {
        let device = fs::read_link(format!("/proc/self/fd/{cmd_fd}")).ok()?;
        let device = device.into_os_string().into_string().ok()?;
        let before = mappings(&device)?;
        Some(Self { device, before })
    }

    /// The send ring of the QP made since: rxe gives it the lower offset of the QP's two rings.
    pub(super) fn new_send_ring(self) -> Option<SendRing> {
        let now = mappings(&self.device)?;
        let ring = now.difference(&self.before).next()?;
        Some(SendRing(ring.start as *mut sys::rxe_queue_buf))
    }
}

fn mappings(device: &str) -> Option<BTreeSet<Mapping>> {
    let hex = |text| usize::from_str_radix(text, 16).ok();
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let lines = maps.lines().filter(|line| line.ends_with(device));
    lines
        .map(|line| {
            let mut fields = line.split(' ');
            let start = hex(fields.next()?.split('-').next()?)?;
            let offset = hex(fields.nth(1)?)?;
            Some(Mapping { offset, start })
        })
        .collect()
}

/// A send ring, which stays mapped until its QP is destroyed.
pub(super) struct SendRing(*mut sys::rxe_queue_buf);

impl SendRing {
    fn push(&self, wqe: sys::rxe_send_wqe) -> Result<(), Errno> {
        // SAFETY: the ring is mapped, and the kernel changes only its atomic fields.
        let head = unsafe { &*self.0 };
        let slot_size = 1usize << head.log2_elem_size;
        if slot_size < size_of::<sys::rxe_send_wqe>() {
            return Err(Errno::EINVAL);
        }
        let index = head.producer_index.load(Ordering::Relaxed) & head.index_mask;
        let next = (index + 1) & head.index_mask;
        if next == head.consumer_index.load(Ordering::Acquire) {
            return Err(Errno::ENOMEM);
        }
        // SAFETY: the slot is in the ring and large enough, and is ours until the index moves.
        unsafe {
            let slot = self.0.add(1).byte_add(index as usize * slot_size);
            slot.cast::<sys::rxe_send_wqe>().write(wqe);
        }
        head.producer_index.store(next, Ordering::Release);
        Ok(())
    }
}

impl Session {
    pub(super) fn post_to_ring(&self, qp: &QueuePair, request: &SendWr) -> Result<()> {
        let refused = |errno| Error::call("post to rxe's ring", errno);
        let ring = qp.send_ring.as_ref().ok_or(Errno::EOPNOTSUPP);
        ring.and_then(|ring| ring.push(wqe(request)?))
            .and_then(|()| self.ring_doorbell(qp))
            .map_err(refused)
    }

    /// A POST_SEND command without requests makes rxe look at the ring.
    fn ring_doorbell(&self, qp: &QueuePair) -> Result<(), Errno> {
        const SIZE: usize =
            size_of::<sys::ib_uverbs_cmd_hdr>() + size_of::<sys::ib_uverbs_post_send>();
        let mut bad_wr = 0u32;
        let header = sys::ib_uverbs_cmd_hdr {
            command: sys::IB_USER_VERBS_CMD_POST_SEND,
            in_words: SIZE as u16 / 4,
            out_words: 1,
        };
        let body = sys::ib_uverbs_post_send {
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

fn wqe(request: &SendWr) -> Result<sys::rxe_send_wqe, Errno> {
    let mut target = [0; 120];
    let mut dma = sys::rxe_dma_info::default();
    let (opcode, remote) = match request.op {
        SendOp::AtomicWrite { remote, value } => {
            target[8..12].copy_from_slice(remote.rkey.as_bytes());
            (dma.length, dma.inline_data) = (8, value);
            (sys::IB_UVERBS_WR_ATOMIC_WRITE, remote)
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
            (sys::IB_UVERBS_WR_FLUSH, remote)
        }
        _ => return Err(Errno::EINVAL),
    };
    target[..8].copy_from_slice(remote.addr.as_bytes());
    dma.resid = dma.length;
    Ok(sys::rxe_send_wqe {
        wr: sys::rxe_send_wr {
            wr_id: request.wr_id,
            reserved: 0,
            opcode,
            send_flags: request.flags.bits(),
            ex: 0,
            wr: target,
        },
        status: 0,
        state: 0,
        iova: remote.addr,
        kernel_only: [0; 6],
        dma,
    })
}
