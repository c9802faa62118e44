//! `rdma_user_cm.h`.

use super::uverbs::ib_uverbs_ah_attr;

super::constants! {
    command: u32 = "RDMA_USER_CM_CMD_" {
        CREATE_ID = 0, DESTROY_ID = 1, BIND_IP = 2, RESOLVE_IP = 3, RESOLVE_ROUTE = 4,
        QUERY_ROUTE = 5, CONNECT = 6, LISTEN = 7, ACCEPT = 8, REJECT = 9, DISCONNECT = 10,
        INIT_QP_ATTR = 11, GET_EVENT = 12, SET_OPTION = 14, NOTIFY = 15, JOIN_IP_MCAST = 16,
        LEAVE_MCAST = 17, MIGRATE_ID = 18, QUERY = 19, BIND = 20, RESOLVE_ADDR = 21, JOIN_MCAST = 22,
    }
    query: u32 = "RDMA_USER_CM_QUERY_" { ADDR = 0, PATH = 1, GID = 2, }
    option: u32 = "RDMA_OPTION_" { ID = 0, ID_TOS = 0, ID_REUSEADDR = 1, ID_AFONLY = 2, ID_ACK_TIMEOUT = 3, }
}

// These four constants and `WriteCmEvent` are newer than Debian 12's headers, so the layout tests
// leave them out.
pub const RESOLVE_IB_SERVICE: u32 = 23;
pub const WRITE_CM_EVENT: u32 = 24;
pub const EVENT_USER: u32 = 18;
pub const EVENT_INTERNAL: u32 = 19;

/// The leading fields of `rdma_ucm_write_cm_event`. The rest are not used.
#[repr(C)]
#[derive(Clone, Copy, zerocopy::FromBytes)]
pub struct WriteCmEvent {
    pub id: u32,
    pub reserved: u32,
    pub event: u32,
    pub status: i32,
    pub arg: u64,
}

/// A `sockaddr_storage`.
pub type Storage = [u64; 16];

super::structures! {
    /// Also carries a `sockaddr_in`, whose IPv4 address is at the offset of `sin6_flowinfo`.
    sockaddr_in6 {
        sin6_family: u16, sin6_port: [u8; 2], sin6_flowinfo: [u8; 4], sin6_addr: [u8; 16], sin6_scope_id: u32,
    }
    ib_user_path_rec {
        dgid sgid: [u8; 16], dlid slid: u16, raw_traffic flow_label reversible mtu: u32, pkey: u16,
        hop_limit traffic_class numb_path sl mtu_selector rate_selector rate: u8,
        packet_life_time_selector packet_life_time preference: u8,
    }

    rdma_ucm_cmd_hdr { cmd: u32, in_bytes: u16 = "in", out: u16, }
    rdma_ucm_create_id { uid response: u64, ps: u16, qp_type: u8, reserved: [u8; 5], }
    rdma_ucm_create_id_resp { id: u32, }
    rdma_ucm_destroy_id { response: u64, id reserved: u32, }
    rdma_ucm_destroy_id_resp { events_reported: u32, }
    rdma_ucm_bind_ip { response: u64, addr: sockaddr_in6, id: u32, }
    rdma_ucm_bind { id: u32, addr_size reserved: u16, addr: Storage, }
    rdma_ucm_resolve_addr { id timeout_ms: u32, src_size dst_size: u16, reserved: u32, src_addr dst_addr: Storage, }
    rdma_ucm_query_addr_resp {
        node_guid: u64, port_num reserved: u8, pkey src_size dst_size: u16, src_addr dst_addr: Storage,
        ibdev_index reserved1: u32,
    }
    /// `path_rec` is a PathRecord in the wire format of InfiniBand's subnet administrator.
    ib_path_rec_data { flags reserved: u32, path_rec: [u8; 64], }
    rdma_ucm_query_path_resp { num_paths reserved: u32, }
    rdma_ucm_join_mcast { response uid: u64, id: u32, addr_size join_flags: u16, addr: Storage, }
    rdma_ucm_resolve_ip { src_addr dst_addr: sockaddr_in6, id timeout_ms: u32, }
    rdma_ucm_resolve_route { id timeout_ms: u32, }
    rdma_ucm_query { response: u64, id option: u32, }
    rdma_ucm_query_route_resp {
        node_guid: u64, ib_route: [ib_user_path_rec; 2], src_addr dst_addr: sockaddr_in6,
        num_paths: u32, port_num: u8, reserved: [u8; 3], ibdev_index reserved1: u32,
    }
    rdma_ucm_conn_param {
        qp_num qkey: u32, private_data: [u8; 256],
        private_data_len srq responder_resources initiator_depth flow_control: u8,
        retry_count rnr_retry_count valid: u8,
    }
    rdma_ucm_ud_param {
        qp_num qkey: u32, ah_attr: ib_uverbs_ah_attr, private_data: [u8; 256],
        private_data_len: u8, reserved: [u8; 7],
    }
    rdma_ucm_ece { vendor_id attr_mod: u32, }
    rdma_ucm_connect { conn_param: rdma_ucm_conn_param, id reserved: u32, ece: rdma_ucm_ece, }
    rdma_ucm_listen { id backlog: u32, }
    rdma_ucm_accept { uid: u64, conn_param: rdma_ucm_conn_param, id reserved: u32, ece: rdma_ucm_ece, }
    rdma_ucm_reject { id: u32, private_data_len reason: u8, reserved: [u8; 2], private_data: [u8; 256], }
    rdma_ucm_disconnect { id: u32, }
    rdma_ucm_init_qp_attr { response: u64, id qp_state: u32, }
    rdma_ucm_notify { id event: u32, }
    rdma_ucm_join_ip_mcast { response uid: u64, addr: sockaddr_in6, id: u32, }
    rdma_ucm_get_event { response: u64, }
    /// `param` holds an `rdma_ucm_conn_param` or an `rdma_ucm_ud_param`.
    rdma_ucm_event_resp { uid: u64, id event: u32, status: i32, param: [u8; 304], reserved: u32, ece: rdma_ucm_ece, }
    rdma_ucm_set_option { optval: u64, id level optname optlen: u32, }
    rdma_ucm_migrate_id { response: u64, id: u32, fd: i32, }
    rdma_ucm_migrate_resp { events_reported: u32, }
}
