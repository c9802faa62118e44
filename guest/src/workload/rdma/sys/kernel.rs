//! The kernel's own interfaces: `rdma/ib_user_mad.h`, `ib_user_verbs.h` and `rdma_user_rxe.h`.

use std::sync::atomic::AtomicU32;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) const IB_USER_VERBS_CMD_POST_SEND: u32 = 28;
pub(crate) const IB_UVERBS_WR_FLUSH: u32 = 14;
pub(crate) const IB_UVERBS_WR_ATOMIC_WRITE: u32 = 15;
pub(crate) const RDMA_IOCTL_MAGIC: u32 = 0x1b;

pub(crate) mod ioctl {
    use super::{RDMA_IOCTL_MAGIC, ib_user_mad_reg_req2};

    nix::ioctl_write_ptr!(unregister_agent, RDMA_IOCTL_MAGIC, 2, u32);
    nix::ioctl_readwrite!(register_agent2, RDMA_IOCTL_MAGIC, 4, ib_user_mad_reg_req2);
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct ib_user_mad_reg_req2 {
    pub(crate) id: u32,
    pub(crate) qpn: u32,
    pub(crate) mgmt_class: u8,
    pub(crate) mgmt_class_version: u8,
    pub(crate) res: u16,
    pub(crate) flags: u32,
    pub(crate) method_mask: [u64; 2],
    pub(crate) oui: u32,
    pub(crate) rmpp_version: u8,
}

#[repr(C)]
#[derive(Default, FromBytes, Immutable, IntoBytes)]
pub(crate) struct ib_user_mad_hdr {
    pub(crate) id: u32,
    pub(crate) status: u32,
    pub(crate) timeout_ms: u32,
    pub(crate) retries: u32,
    pub(crate) length: u32,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
    pub(crate) lid: u16,
    pub(crate) sl: u8,
    pub(crate) path_bits: u8,
    pub(crate) grh_present: u8,
    pub(crate) gid_index: u8,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
    pub(crate) gid: [u8; 16],
    pub(crate) flow_label: u32,
    pub(crate) pkey_index: u16,
    pub(crate) reserved: [u8; 6],
}

#[repr(C)]
#[derive(Immutable, IntoBytes)]
pub(crate) struct ib_uverbs_cmd_hdr {
    pub(crate) command: u32,
    pub(crate) in_words: u16,
    pub(crate) out_words: u16,
}

#[repr(C)]
#[derive(Immutable, IntoBytes)]
pub(crate) struct ib_uverbs_post_send {
    pub(crate) response: u64,
    pub(crate) qp_handle: u32,
    pub(crate) wr_count: u32,
    pub(crate) sge_count: u32,
    pub(crate) wqe_size: u32,
}

/// The head of a ring that rxe shares with its process. The elements follow.
#[repr(C)]
pub(crate) struct rxe_queue_buf {
    pub(crate) log2_elem_size: u32,
    pub(crate) index_mask: u32,
    _pad_1: [u32; 30],
    pub(crate) producer_index: AtomicU32,
    _pad_2: [u32; 31],
    pub(crate) consumer_index: AtomicU32,
    _pad_3: [u32; 31],
}

/// `wr` is a union, which is written as bytes.
#[repr(C)]
pub(crate) struct rxe_send_wr {
    pub(crate) wr_id: u64,
    pub(crate) reserved: u32,
    pub(crate) opcode: u32,
    pub(crate) send_flags: u32,
    pub(crate) ex: u32,
    pub(crate) wr: [u8; 120],
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct rxe_dma_info {
    pub(crate) length: u32,
    pub(crate) resid: u32,
    pub(crate) cur_sge: u32,
    pub(crate) num_sge: u32,
    pub(crate) sge_offset: u32,
    pub(crate) reserved: u32,
    pub(crate) inline_data: [u8; 8],
}

#[repr(C)]
pub(crate) struct rxe_send_wqe {
    pub(crate) wr: rxe_send_wr,
    pub(crate) status: u32,
    pub(crate) state: u32,
    pub(crate) iova: u64,
    pub(crate) kernel_only: [u32; 6],
    pub(crate) dma: rxe_dma_info,
}
