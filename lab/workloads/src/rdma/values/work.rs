//! Work requests and their completions. Immediate data is in host order.

use serde::{Deserialize, Serialize};

use super::{IbvAh, IbvMw, MwBind, c_enum};

/// `ibv_sge`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct IbvSge {
    /// The virtual address of the first byte.
    pub addr: u64,
    /// How many bytes.
    pub length: u32,
    /// The region's local key.
    pub lkey: u32,
}

/// A place in the other side's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteBuffer {
    /// The buffer's virtual address.
    pub addr: u64,
    /// The key of its region or window.
    pub rkey: u32,
}

/// `ibv_send_flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvSendFlags(u32);

bitflags::bitflags! {
    impl IbvSendFlags: u32 {
        /// Waits for earlier READs and atomics.
        const FENCE = 1;
        /// Produces a completion even if the request succeeds.
        const SIGNALED = 1 << 1;
        /// Wakes a receiver that waits for solicited events.
        const SOLICITED = 1 << 2;
        /// Copies the data when it is posted.
        const INLINE = 1 << 3;
    }
}

/// What a send request does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are libibverbs'")]
pub enum SendOp {
    /// SEND on a connected QP.
    Send { imm: Option<u32> },
    /// SEND with invalidate.
    SendWithInv { rkey: u32 },
    /// SEND on a UD QP.
    SendTo {
        ah: IbvAh,
        qpn: u32,
        qkey: u32,
        imm: Option<u32>,
    },
    /// RDMA WRITE.
    Write {
        remote: RemoteBuffer,
        imm: Option<u32>,
    },
    /// RDMA READ.
    Read { remote: RemoteBuffer },
    /// Compare and swap.
    CompareSwap {
        remote: RemoteBuffer,
        compare: u64,
        swap: u64,
    },
    /// Fetch and add.
    FetchAdd { remote: RemoteBuffer, add: u64 },
    /// ATOMIC WRITE, with no scatter list. Only on rxe, from Linux 6.2.
    AtomicWrite {
        remote: RemoteBuffer,
        value: [u8; 8],
    },
    /// FLUSH, with no scatter list. Only on rxe, from Linux 6.2.
    Flush {
        remote: RemoteBuffer,
        length: u32,
        /// The FETH's placement type: 1 is global visibility, 2 persistence.
        placement: u8,
        /// Whether it covers the whole region, not only the range.
        whole_region: bool,
    },
    /// Invalidates a local key.
    LocalInv { rkey: u32 },
    /// Binds a type 2 window, whose key becomes `rkey`.
    BindMw { mw: IbvMw, rkey: u32, bind: MwBind },
}

/// `ibv_send_wr`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IbvSendWr {
    /// Comes back in the completion.
    pub wr_id: u64,
    /// What to do.
    pub op: SendOp,
    /// The local memory.
    pub sg_list: Vec<IbvSge>,
    /// The request's flags.
    pub flags: IbvSendFlags,
}

impl IbvSendWr {
    /// A signalled request.
    pub fn new(wr_id: u64, op: SendOp, sg_list: &[IbvSge]) -> Self {
        Self {
            wr_id,
            op,
            sg_list: sg_list.to_vec(),
            flags: IbvSendFlags::SIGNALED,
        }
    }

    /// The same request with exactly these flags.
    pub fn with_flags(self, flags: IbvSendFlags) -> Self {
        Self { flags, ..self }
    }
}

c_enum! {
    /// `ibv_wc_status`.
    IbvWcStatus, "IBV_WC_" {
        Success = 0,
        LocLenErr = 1,
        LocQpOpErr = 2,
        LocProtErr = 4,
        WrFlushErr = 5,
        MwBindErr = 6,
        BadRespErr = 7,
        LocAccessErr = 8,
        RemInvReqErr = 9,
        RemAccessErr = 10,
        RemOpErr = 11,
        RetryExcErr = 12,
        RnrRetryExcErr = 13,
        RemAbortErr = 16,
        FatalErr = 19,
        RespTimeoutErr = 20,
        GeneralErr = 21,
    }
}

c_enum! {
    /// `ibv_wc_opcode`.
    IbvWcOpcode, "IBV_WC_" {
        Send = 0,
        RdmaWrite = 1,
        RdmaRead = 2,
        CompSwap = 3,
        FetchAdd = 4,
        BindMw = 5,
        LocalInv = 6,
        Flush = 8,
        AtomicWrite = 9,
        Recv = 128,
        RecvRdmaWithImm = 129,
    }
}

/// `ibv_wc`. After a failure only `wr_id`, `status` and `qp_num` mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are libibverbs'")]
pub struct IbvWc {
    pub wr_id: u64,
    pub status: IbvWcStatus,
    pub opcode: IbvWcOpcode,
    pub byte_len: u32,
    pub imm: Option<u32>,
    pub invalidated_rkey: Option<u32>,
    pub qp_num: u32,
    pub src_qp: u32,
    /// Whether the buffer starts with a GRH.
    pub grh: bool,
}
