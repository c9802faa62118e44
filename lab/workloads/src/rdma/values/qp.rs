//! What creates a queue pair and moves it between states.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{IbvAccess, IbvCq, IbvPd, IbvSrq, c_enum};

c_enum! {
    /// `ibv_qp_type`.
    IbvQpType, "IBV_QPT_" {
        Rc = 2,
        Uc = 3,
        Ud = 4,
    }
}

c_enum! {
    /// `ibv_qp_state`.
    IbvQpState, "IBV_QPS_" {
        Reset = 0,
        Init = 1,
        Rtr = 2,
        Rts = 3,
        Sqd = 4,
        Sqe = 5,
        Err = 6,
    }
}

/// `ibv_qp_init_attr`, with the fields of its `cap` flattened into it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are libibverbs'")]
pub struct IbvQpInit {
    pub qp_type: IbvQpType,
    pub pd: IbvPd,
    /// The CQ of both queues.
    pub cq: IbvCq,
    pub srq: Option<IbvSrq>,
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

impl IbvQpInit {
    /// Each queue holds 256 requests with 8 scatter entries; 256 bytes inline.
    pub fn new(qp_type: IbvQpType, pd: IbvPd, cq: IbvCq) -> Self {
        Self {
            qp_type,
            pd,
            cq,
            srq: None,
            max_send_wr: 256,
            max_recv_wr: 256,
            max_send_sge: 8,
            max_recv_sge: 8,
            max_inline_data: 256,
        }
    }
}

/// The attributes that take a QP from RESET to RTS without the CM. Each QP type uses only some of
/// them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are libibverbs'")]
pub struct QpSetup {
    pub qp_access_flags: IbvAccess,
    /// The peer's address. Routing picks the source address.
    pub dest: IpAddr,
    pub traffic_class: u8,
    /// The path MTU, in bytes.
    pub path_mtu: u32,
    pub dest_qp_num: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
}

impl QpSetup {
    /// The Q_Key that `set_up_qp` gives a UD QP.
    pub const QKEY: u32 = 0x1111_1111;

    /// MTU 1024, PSNs 0, a timeout of 1.07 s, both retry counts 7 and read depths of 16.
    pub fn new(dest: impl Into<IpAddr>, dest_qp_num: u32) -> Self {
        Self {
            qp_access_flags: IbvAccess::READ_WRITE_ATOMIC,
            dest: dest.into(),
            traffic_class: 0,
            path_mtu: 1024,
            dest_qp_num,
            rq_psn: 0,
            sq_psn: 0,
            timeout: 18,
            retry_cnt: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            max_rd_atomic: 16,
            max_dest_rd_atomic: 16,
        }
    }
}
