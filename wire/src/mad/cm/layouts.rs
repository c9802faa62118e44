//! The positions of the CM messages' fields that rockfall uses, as `field(byte, bit, width in
//! bits)` and `area(byte, size in bytes)`. Offsets count from the end of the MAD header, as in the
//! specification's tables. The parent module has the communication ids.

use super::{AprStatus, CmTimeout, RejectReason, ServiceId, SidrStatus, Subject, TransportType};
use crate::mad::{Area, Field, header};
use crate::{AckTimeout, Gid, Guid, Psn, Qkey, Qpn};

const fn field<T>(byte: usize, bit: usize, width: usize) -> Field<T> {
    Field::new(header::LEN + byte, bit, width)
}

const fn area(byte: usize, size: usize) -> Area {
    Area::new(header::LEN + byte, size)
}

/// The fields that describe one path, in a REQ.
#[derive(Clone, Copy, Debug)]
pub struct PathFields {
    /// The sender's LID, which RoCE does not use.
    pub local_lid: Field<u16>,
    /// The receiver's LID, which RoCE does not use.
    pub remote_lid: Field<u16>,
    /// The sender's GID.
    pub local_gid: Field<Gid>,
    /// The receiver's GID.
    pub remote_gid: Field<Gid>,
    /// The flow label.
    pub flow_label: Field<u32>,
    /// The traffic class.
    pub traffic_class: Field<u8>,
    /// The hop limit.
    pub hop_limit: Field<u8>,
    /// The ACK timeout for the receiver's QP.
    pub ack_timeout: Field<AckTimeout>,
}

/// Request for a connection.
pub mod req {
    use super::*;

    /// The vendor id of enhanced connection establishment (ECE).
    pub const VENDOR_ID: Field<u32> = field(5, 0, 24);
    /// The service asked for.
    pub const SERVICE_ID: Field<ServiceId> = field(8, 0, 64);
    /// The sender's node GUID.
    pub const LOCAL_CA_GUID: Field<Guid> = field(16, 0, 64);
    /// The sender's QP.
    pub const LOCAL_QPN: Field<Qpn> = field(32, 0, 24);
    /// The reads and atomics that the sender can serve at once.
    pub const RESPONDER_RESOURCES: Field<u8> = field(35, 0, 8);
    /// The reads and atomics that the sender wants to have outstanding.
    pub const INITIATOR_DEPTH: Field<u8> = field(39, 0, 8);
    /// How soon the receiver must answer.
    pub const REMOTE_CM_RESPONSE_TIMEOUT: Field<CmTimeout> = field(43, 0, 5);
    /// The kind of QP.
    pub const TRANSPORT_TYPE: Field<TransportType> = field(43, 5, 2);
    /// Whether the sender gives end-to-end credits.
    pub const FLOW_CONTROL: Field<bool> = field(43, 7, 1);
    /// The first PSN that the sender expects to receive.
    pub const STARTING_PSN: Field<Psn> = field(44, 0, 24);
    /// How long the receiver waits before it repeats a REP or a DREQ.
    pub const LOCAL_CM_RESPONSE_TIMEOUT: Field<CmTimeout> = field(47, 0, 5);
    /// The `retry_cnt` of both QPs.
    pub const RETRY_COUNT: Field<u8> = field(47, 5, 3);
    /// The partition.
    pub const PKEY: Field<u16> = field(48, 0, 16);
    /// The path MTU's code: 1 for 256 bytes, up to 5 for 4,096.
    pub const PATH_MTU: Field<u8> = field(50, 0, 4);
    /// The RNR retries of the receiver's QP.
    pub const RNR_RETRY_COUNT: Field<u8> = field(50, 5, 3);
    /// How many times either side repeats a REQ, a REP or a DREQ.
    pub const MAX_CM_RETRIES: Field<u8> = field(51, 0, 4);
    /// Whether the sender's QP has a shared receive queue.
    pub const SRQ: Field<bool> = field(51, 4, 1);
    /// 1 for XRC.
    pub const EXTENDED_TRANSPORT_TYPE: Field<u8> = field(51, 5, 3);
    /// The path of the connection.
    pub const PRIMARY: PathFields = path(52);
    /// The path to migrate to; all zeros if there is none.
    pub const ALTERNATE: PathFields = path(96);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(140, 92);

    const fn path(start: usize) -> PathFields {
        PathFields {
            local_lid: field(start, 0, 16),
            remote_lid: field(start + 2, 0, 16),
            local_gid: field(start + 4, 0, 128),
            remote_gid: field(start + 20, 0, 128),
            flow_label: field(start + 36, 0, 20),
            traffic_class: field(start + 40, 0, 8),
            hop_limit: field(start + 41, 0, 8),
            ack_timeout: field(start + 43, 0, 5),
        }
    }
}

/// Message receipt acknowledgement.
pub mod mra {
    use super::*;

    /// The message whose answer will be late.
    pub const SUBJECT: Field<Subject> = field(8, 0, 2);
    /// How long the answer may take.
    pub const SERVICE_TIMEOUT: Field<CmTimeout> = field(9, 0, 5);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(10, 222);
}

/// Reject.
pub mod rej {
    use super::*;

    /// The message rejected.
    pub const SUBJECT: Field<Subject> = field(8, 0, 2);
    /// How many bytes of additional information follow the reason.
    pub const INFO_LENGTH: Field<u8> = field(9, 0, 7);
    /// The reason for the rejection.
    pub const REASON: Field<RejectReason> = field(10, 0, 16);
    /// The additional information of a timeout: the sender's node GUID.
    pub const TIMEOUT_CA_GUID: Field<Guid> = field(12, 0, 64);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(84, 148);
}

/// Reply to a request for a connection.
pub mod rep {
    use super::*;

    /// The sender's QP.
    pub const LOCAL_QPN: Field<Qpn> = field(12, 0, 24);
    /// The ECE vendor id, most significant byte first.
    pub const VENDOR_ID: [Field<u32>; 3] = [field(15, 0, 8), field(19, 0, 8), field(23, 0, 8)];
    /// The first PSN that the sender expects to receive.
    pub const STARTING_PSN: Field<Psn> = field(20, 0, 24);
    /// The reads and atomics that the sender can serve at once.
    pub const RESPONDER_RESOURCES: Field<u8> = field(24, 0, 8);
    /// The reads and atomics that the sender will have outstanding.
    pub const INITIATOR_DEPTH: Field<u8> = field(25, 0, 8);
    /// The longest that the sender takes to acknowledge a packet.
    pub const TARGET_ACK_DELAY: Field<CmTimeout> = field(26, 0, 5);
    /// 0 if the alternate path is accepted, 1 if failover is unsupported, 2 if the path is refused.
    pub const FAILOVER: Field<u8> = field(26, 5, 2);
    /// Whether the sender gives end-to-end credits.
    pub const FLOW_CONTROL: Field<bool> = field(26, 7, 1);
    /// The RNR retries of the receiver's QP.
    pub const RNR_RETRY_COUNT: Field<u8> = field(27, 0, 3);
    /// Whether the sender's QP has a shared receive queue.
    pub const SRQ: Field<bool> = field(27, 3, 1);
    /// The sender's node GUID.
    pub const LOCAL_CA_GUID: Field<Guid> = field(28, 0, 64);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(36, 196);
}

/// Ready to use.
pub mod rtu {
    use super::*;

    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(8, 224);
}

/// Request to disconnect.
pub mod dreq {
    use super::*;

    /// The receiver's QP.
    pub const REMOTE_QPN: Field<Qpn> = field(8, 0, 24);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(12, 220);
}

/// Reply to a request to disconnect.
pub mod drep {
    use super::*;

    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(8, 224);
}

/// Load alternate path.
pub mod lap {
    use super::*;

    /// The receiver's QP.
    pub const REMOTE_QPN: Field<Qpn> = field(12, 0, 24);
    /// How soon the receiver must answer.
    pub const REMOTE_CM_RESPONSE_TIMEOUT: Field<CmTimeout> = field(15, 0, 5);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(64, 168);
}

/// Alternate path response.
pub mod apr {
    use super::*;

    /// The outcome.
    pub const STATUS: Field<AprStatus> = field(9, 0, 8);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(84, 148);
}

/// Service id resolution request.
pub mod sidr_req {
    use super::*;

    /// The partition.
    pub const PKEY: Field<u16> = field(4, 0, 16);
    /// The service asked for.
    pub const SERVICE_ID: Field<ServiceId> = field(8, 0, 64);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(16, 216);
}

/// Service id resolution reply.
pub mod sidr_rep {
    use super::*;

    /// The outcome.
    pub const STATUS: Field<SidrStatus> = field(4, 0, 8);
    /// The ECE vendor id, most significant part first.
    pub const VENDOR_ID: [Field<u32>; 2] = [field(6, 0, 16), field(11, 0, 8)];
    /// The QP that serves the service.
    pub const QPN: Field<Qpn> = field(8, 0, 24);
    /// The service asked for.
    pub const SERVICE_ID: Field<ServiceId> = field(12, 0, 64);
    /// The Q_Key of the QP in [`QPN`].
    pub const QKEY: Field<Qkey> = field(20, 0, 32);
    /// The consumer's data.
    pub const PRIVATE_DATA: Area = area(96, 136);
}
