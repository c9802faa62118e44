//! rdma_cm's identifiers, parameters and events.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::c_enum;

/// An `rdma_cm_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CmId(pub(crate) usize);

c_enum! {
    /// `rdma_port_space`: `Tcp` connects RC QPs, and `Udp` resolves UD QPs by SIDR.
    RdmaPortSpace, "RDMA_PS_" {
        Tcp = 0x106,
        Udp = 0x111,
    }
}

/// `rdma_conn_param`. Received private data is padded to the size of its field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the fields are librdmacm's")]
pub struct RdmaConnParam {
    pub private_data: Vec<u8>,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: bool,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    /// Used when the id has no QP.
    pub srq: bool,
    /// Used when the id has no QP.
    pub qp_num: u32,
}

impl Default for RdmaConnParam {
    /// What stock programs ask for: read depths of 1, and both retry counts 7.
    fn default() -> Self {
        Self {
            private_data: Vec::new(),
            responder_resources: 1,
            initiator_depth: 1,
            flow_control: false,
            retry_count: 7,
            rnr_retry_count: 7,
            srq: false,
            qp_num: 0,
        }
    }
}

/// Where a SIDR reply or a multicast join says to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are librdmacm's")]
pub struct UdParam {
    pub dest: IpAddr,
    pub qp_num: u32,
    pub qkey: u32,
}

/// Enhanced connection establishment: `ibv_ece`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvEce {
    /// A 24-bit OUI.
    pub vendor_id: u32,
    /// The vendor's own bits.
    pub options: u32,
}

c_enum! {
    /// `rdma_cm_event_type`.
    CmEventType, "RDMA_CM_EVENT_" {
        AddrResolved = 0,
        AddrError = 1,
        RouteResolved = 2,
        RouteError = 3,
        ConnectRequest = 4,
        ConnectResponse = 5,
        ConnectError = 6,
        Unreachable = 7,
        Rejected = 8,
        Established = 9,
        Disconnected = 10,
        DeviceRemoval = 11,
        MulticastJoin = 12,
        MulticastError = 13,
        AddrChange = 14,
        TimewaitExit = 15,
    }
}

/// An `rdma_cm_event`, already acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CmEvent {
    /// What happened.
    pub kind: CmEventType,
    /// 0, a negative errno, a REJ's reason or a SIDR status.
    pub status: i32,
    /// The CM id that the event is about. For a connect request it is a new id.
    pub id: CmId,
    /// What the other side sent. In the UDP port space, only its private data counts.
    pub param: RdmaConnParam,
    /// Present once a datagram id is established or has joined a group.
    pub ud: Option<UdParam>,
    /// The id's own address.
    pub local: Option<SocketAddr>,
    /// The other side's address.
    pub peer: Option<SocketAddr>,
}
