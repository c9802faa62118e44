//! `ib_user_verbs.h`, and the constants of libibverbs that pass through it unchanged.

super::constants! {
    command: u32 = "IB_USER_VERBS_CMD_" {
        GET_CONTEXT = 0, QUERY_DEVICE = 1, QUERY_PORT = 2, ALLOC_PD = 3, DEALLOC_PD = 4,
        CREATE_AH = 5, DESTROY_AH = 8, REG_MR = 9, DEREG_MR = 13, ALLOC_MW = 14, DEALLOC_MW = 16,
        CREATE_COMP_CHANNEL = 17, CREATE_CQ = 18, RESIZE_CQ = 19, DESTROY_CQ = 20,
        REQ_NOTIFY_CQ = 23, CREATE_QP = 24, QUERY_QP = 25, MODIFY_QP = 26, DESTROY_QP = 27,
        POST_SEND = 28, ATTACH_MCAST = 30, DETACH_MCAST = 31, CREATE_SRQ = 32, MODIFY_SRQ = 33,
        QUERY_SRQ = 34, DESTROY_SRQ = 35, CREATE_XSRQ = 39, FLAG_EXTENDED = 0x8000_0000,
    }
    capability: u32 = "IBV_DEVICE_" {
        BAD_PKEY_CNTR = 1 << 1, BAD_QKEY_CNTR = 1 << 2, CURR_QP_STATE_MOD = 1 << 7,
        PORT_ACTIVE_EVENT = 1 << 10, SYS_IMAGE_GUID = 1 << 11, RC_RNR_NAK_GEN = 1 << 12,
        SRQ_RESIZE = 1 << 13, MEM_WINDOW = 1 << 17, MEM_WINDOW_TYPE_2B = 1 << 24,
    }
    port: u8 = "IBV_" {
        PORT_DOWN = 1, PORT_ACTIVE = 4, MTU_4096 = 5, LINK_LAYER_ETHERNET = 2, QPF_GRH_REQUIRED = 1,
    }
    port_capability: u32 = "IBV_PORT_" { CM_SUP = 1 << 16, }
    access: u32 = "IBV_ACCESS_" { HUGETLB = 1 << 7, ON_DEMAND = 1 << 6, OPTIONAL_FIRST = 1 << 20, }
    qp_type: u8 = "IBV_QPT_" { RC = 2, UC = 3, UD = 4, }
    qp_mask: u32 = "IBV_QP_" {
        STATE = 1, CUR_STATE = 1 << 1, EN_SQD_ASYNC_NOTIFY = 1 << 2, ACCESS_FLAGS = 1 << 3,
        PKEY_INDEX = 1 << 4, PORT = 1 << 5, QKEY = 1 << 6, AV = 1 << 7, PATH_MTU = 1 << 8,
        TIMEOUT = 1 << 9, RETRY_CNT = 1 << 10, RNR_RETRY = 1 << 11, RQ_PSN = 1 << 12,
        MAX_QP_RD_ATOMIC = 1 << 13, MIN_RNR_TIMER = 1 << 15, SQ_PSN = 1 << 16,
        MAX_DEST_RD_ATOMIC = 1 << 17, PATH_MIG_STATE = 1 << 18, DEST_QPN = 1 << 20,
    }
    srq_mask: u32 = "IBV_SRQ_" { MAX_WR = 1, LIMIT = 2, }
    wc_flag: u32 = "IBV_WC_" { GRH = 1, WITH_IMM = 2, WITH_INV = 8, }
    event: u32 = "IBV_EVENT_" {
        CQ_ERR = 0, QP_FATAL = 1, QP_REQ_ERR = 2, QP_ACCESS_ERR = 3, COMM_EST = 4, SQ_DRAINED = 5,
        DEVICE_FATAL = 8, PORT_ACTIVE = 9, PORT_ERR = 10, SRQ_LIMIT_REACHED = 15,
        QP_LAST_WQE_REACHED = 16, GID_CHANGE = 18,
    }
    cm_event: u32 = "RDMA_CM_EVENT_" {
        ADDR_RESOLVED = 0, ADDR_ERROR = 1, ROUTE_RESOLVED = 2, ROUTE_ERROR = 3, CONNECT_REQUEST = 4,
        CONNECT_RESPONSE = 5, UNREACHABLE = 7, REJECTED = 8, ESTABLISHED = 9, DISCONNECTED = 10,
        DEVICE_REMOVAL = 11, MULTICAST_JOIN = 12, ADDR_CHANGE = 14, TIMEWAIT_EXIT = 15,
    }
}

super::structures! {
    ib_uverbs_cmd_hdr { command: u32, in_words out_words: u16, }
    ib_uverbs_ex_cmd_hdr { response: u64, provider_in_words provider_out_words: u16, cmd_hdr_reserved: u32, }
    ib_uverbs_async_event_desc { element: u64, event_type reserved: u32, }
    ib_uverbs_comp_event_desc { cq_handle: u64, }

    ib_uverbs_get_context_resp { async_fd num_comp_vectors: u32, }
    ib_uverbs_query_device_resp {
        fw_ver node_guid sys_image_guid max_mr_size page_size_cap: u64,
        vendor_id vendor_part_id hw_ver max_qp max_qp_wr device_cap_flags max_sge max_sge_rd: u32,
        max_cq max_cqe max_mr max_pd max_qp_rd_atom max_ee_rd_atom max_res_rd_atom: u32,
        max_qp_init_rd_atom max_ee_init_rd_atom atomic_cap max_ee max_rdd max_mw: u32,
        max_raw_ipv6_qp max_raw_ethy_qp max_mcast_grp max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach max_ah max_fmr max_map_per_fmr max_srq max_srq_wr max_srq_sge: u32,
        max_pkeys: u16, local_ca_ack_delay phys_port_cnt: u8, reserved: [u8; 4],
    }
    ib_uverbs_ex_query_device_resp {
        base: ib_uverbs_query_device_resp, comp_mask response_length: u32, odp_caps: [u64; 3],
        timestamp_mask hca_core_clock device_cap_flags_ex: u64, later_caps: [u64; 9] = "rss_caps",
    }
    ib_uverbs_query_port { response: u64, port_num: u8, reserved: [u8; 7], }
    ib_uverbs_query_port_resp {
        port_cap_flags max_msg_sz bad_pkey_cntr qkey_viol_cntr gid_tbl_len: u32,
        pkey_tbl_len lid sm_lid: u16,
        state max_mtu active_mtu lmc max_vl_num sm_sl subnet_timeout init_type_reply: u8,
        active_width active_speed phys_state link_layer flags reserved: u8,
    }

    ib_uverbs_alloc_pd_resp { pd_handle: u32, }
    ib_uverbs_dealloc_pd { pd_handle: u32, }
    ib_uverbs_reg_mr { response start length hca_va: u64, pd_handle access_flags: u32, }
    ib_uverbs_reg_mr_resp { mr_handle lkey rkey: u32, }
    ib_uverbs_dereg_mr { mr_handle: u32, }
    ib_uverbs_alloc_mw { response: u64, pd_handle: u32, mw_type: u8, reserved: [u8; 3], }
    ib_uverbs_alloc_mw_resp { mw_handle rkey: u32, }
    ib_uverbs_dealloc_mw { mw_handle: u32, }

    ib_uverbs_create_comp_channel_resp { fd: u32, }
    ib_uverbs_create_cq { response user_handle: u64, cqe comp_vector: u32, comp_channel: i32, reserved: u32, }
    ib_uverbs_create_cq_resp { cq_handle cqe: u32, }
    ib_uverbs_resize_cq { response: u64, cq_handle cqe: u32, }
    ib_uverbs_resize_cq_resp { cqe reserved: u32, }
    ib_uverbs_req_notify_cq { cq_handle solicited_only: u32, }
    ib_uverbs_destroy_cq { response: u64, cq_handle reserved: u32, }
    ib_uverbs_destroy_cq_resp { comp_events_reported async_events_reported: u32, }
    ib_uverbs_wc {
        wr_id: u64, status opcode vendor_err byte_len ex qp_num src_qp wc_flags: u32,
        pkey_index slid: u16, sl dlid_path_bits port_num reserved: u8,
    }

    ib_uverbs_global_route { dgid: [u8; 16], flow_label: u32, sgid_index hop_limit traffic_class reserved: u8, }
    ib_uverbs_ah_attr {
        grh: ib_uverbs_global_route, dlid: u16, sl src_path_bits static_rate is_global port_num reserved: u8,
    }
    ib_uverbs_create_ah { response user_handle: u64, pd_handle reserved: u32, attr: ib_uverbs_ah_attr, }
    ib_uverbs_create_ah_resp { ah_handle: u32, }
    ib_uverbs_destroy_ah { ah_handle: u32, }
    /// `ib_uverbs_detach_mcast` has the same layout.
    ib_uverbs_attach_mcast { gid: [u8; 16], qp_handle: u32, mlid reserved: u16, }

    ib_uverbs_create_qp {
        response user_handle: u64, pd_handle send_cq_handle recv_cq_handle srq_handle: u32,
        max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data: u32,
        sq_sig_all qp_type is_srq reserved: u8,
    }
    ib_uverbs_create_qp_resp {
        qp_handle qpn max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data reserved: u32,
    }
    /// `plain` is an `ib_uverbs_create_qp` without its `response`.
    ib_uverbs_ex_create_qp {
        plain: [u64; 6] = "user_handle", comp_mask create_flags rwq_ind_tbl_handle source_qpn: u32,
    }
    ib_uverbs_ex_create_qp_resp { base: ib_uverbs_create_qp_resp, comp_mask response_length: u32, }
    ib_uverbs_qp_dest {
        dgid: [u8; 16], flow_label: u32, dlid reserved: u16,
        sgid_index hop_limit traffic_class sl src_path_bits static_rate is_global port_num: u8,
    }
    ib_uverbs_query_qp { response: u64, qp_handle attr_mask: u32, }
    ib_uverbs_query_qp_resp {
        dest alt_dest: ib_uverbs_qp_dest,
        max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data: u32,
        qkey rq_psn sq_psn dest_qp_num qp_access_flags: u32, pkey_index alt_pkey_index: u16,
        qp_state cur_qp_state path_mtu path_mig_state sq_draining max_rd_atomic max_dest_rd_atomic: u8,
        min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout sq_sig_all: u8,
        reserved: [u8; 5],
    }
    ib_uverbs_modify_qp {
        dest alt_dest: ib_uverbs_qp_dest,
        qp_handle attr_mask qkey rq_psn sq_psn dest_qp_num qp_access_flags: u32,
        pkey_index alt_pkey_index: u16,
        qp_state cur_qp_state path_mtu path_mig_state en_sqd_async_notify max_rd_atomic: u8,
        max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout: u8,
        reserved: [u8; 2],
    }
    ib_uverbs_qp_attr {
        qp_attr_mask qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn: u32,
        dest_qp_num qp_access_flags: u32, ah_attr alt_ah_attr: ib_uverbs_ah_attr,
        max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data: u32,
        pkey_index alt_pkey_index: u16,
        en_sqd_async_notify sq_draining max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num: u8,
        timeout retry_cnt rnr_retry alt_port_num alt_timeout: u8, reserved: [u8; 5],
    }
    ib_uverbs_destroy_qp { response: u64, qp_handle reserved: u32, }
    ib_uverbs_destroy_qp_resp { events_reported: u32, }
    ib_uverbs_post_send { response: u64, qp_handle wr_count sge_count wqe_size: u32, }

    ib_uverbs_create_srq { response user_handle: u64, pd_handle max_wr max_sge srq_limit: u32, }
    ib_uverbs_create_xsrq {
        response user_handle: u64,
        srq_type pd_handle max_wr max_sge srq_limit max_num_tags xrcd_handle cq_handle: u32,
    }
    ib_uverbs_create_srq_resp { srq_handle max_wr max_sge srqn: u32, }
    ib_uverbs_modify_srq { srq_handle attr_mask max_wr srq_limit: u32, }
    ib_uverbs_query_srq { response: u64, srq_handle reserved: u32, }
    ib_uverbs_query_srq_resp { max_wr max_sge srq_limit reserved: u32, }
    ib_uverbs_destroy_srq { response: u64, srq_handle reserved: u32, }
    ib_uverbs_destroy_srq_resp { events_reported: u32, }
}
