//! `rdma_user_rxe.h`: the rings that rxe's provider shares with the device.

super::constants! {
    opcode: u32 = "IBV_WR_" {
        RDMA_WRITE = 0, RDMA_WRITE_WITH_IMM = 1, SEND = 2, SEND_WITH_IMM = 3, RDMA_READ = 4,
        ATOMIC_CMP_AND_SWP = 5, ATOMIC_FETCH_AND_ADD = 6, LOCAL_INV = 7, BIND_MW = 8,
        SEND_WITH_INV = 9, ATOMIC_WRITE = 15,
    }
    send_flag: u32 = "IBV_SEND_" { INLINE = 8, }
}

/// `IBV_WR_FLUSH`. Debian 12's headers lack it, so the layout tests leave it out.
pub const WR_FLUSH: u32 = 14;

super::structures! {
    mminfo { offset: u64, size pad: u32, }
    rxe_create_ah_resp { ah_num reserved: u32, }
    rxe_create_qp_resp { rq_mi sq_mi: mminfo, }
    rxe_create_srq_resp { mi: mminfo, srq_num reserved: u32, }
    rxe_modify_srq_cmd { mmap_info_addr: u64, }

    /// The head of a ring. The elements follow.
    rxe_queue_buf {
        log2_elem_size index_mask: u32, pad_1: [u32; 30],
        producer_index: u32, pad_2: [u32; 31],
        consumer_index: u32, pad_3: [u32; 31],
    }
    rxe_sge { addr: u64, length lkey: u32, }
    /// The scatter list or the inline data follows.
    rxe_dma_info { length resid cur_sge num_sge sge_offset reserved: u32, }
    rxe_recv_wqe { wr_id: u64, reserved: u32 = "", padding: u32, dma: rxe_dma_info, }
    /// `wr` is a union. Its members are laid out in [`members`].
    rxe_send_wr { wr_id: u64, reserved: u32 = "", opcode send_flags ex: u32, wr: [u8; 120], }
    rxe_send_wqe {
        wr: rxe_send_wr, status state: u32, iova: u64,
        mask first_psn last_psn ack_length ssn has_rd_atomic: u32, dma: rxe_dma_info,
    }
}

/// The members of `rxe_send_wr.wr`, which have no names as types in C.
pub mod members {
    macro_rules! members {
        ($($name:ident { $($($field:ident)+: $type:ty,)* })*) => {$(
            #[repr(C)]
            #[derive(zerocopy::FromBytes)]
            pub struct $name { $($(pub $field: $type,)+)* }
        )*};
    }

    members! {
        rdma { remote_addr: u64, rkey: u32, }
        atomic { remote_addr compare_add swap: u64, rkey: u32, }
        ud { remote_qpn remote_qkey pkey_index ah_num: u32, }
        mw { addr length: u64, mr_lkey mw_rkey rkey access: u32, }
        flush { remote_addr: u64, length rkey: u32, r#type level: u8, }
    }
}
