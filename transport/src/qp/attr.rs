//! A QP's attributes, as the caller gives and reads them.

use rockfall_wire::{AckTimeout, Mtu, Path, Psn, Qkey, Qpn, RnrTimer, keywords};

use crate::{Access, Cq, Pd, Srq};

keywords! {
    /// A QP's service type.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum QpType {
        /// Reliable connection.
        Rc = "RC",
        /// Unreliable connection.
        Uc = "UC",
        /// Unreliable datagram.
        Ud = "UD",
    }
}

keywords! {
    /// A QP's state. The discriminants are libibverbs'.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum QpState {
        /// New or reset: accepts no work request and no packet.
        Reset = "RESET",
        /// Accepts posted receives, but no packets.
        Init = "INIT",
        /// Ready to receive.
        Rtr = "RTR",
        /// Ready to send.
        Rts = "RTS",
        /// Send queue drain: finishes the sends that it has begun, and begins no more.
        Sqd = "SQD",
        /// Send queue error: flushes sends, and still receives.
        Sqe = "SQE",
        /// Flushes all work.
        Error = "ERR",
    }
}

/// The sizes of a QP's queues. They are kept exactly, not rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpCap {
    /// Sends that may be outstanding.
    pub max_send_wr: u32,
    /// Receives that may be posted. Ignored with an SRQ.
    pub max_recv_wr: u32,
    /// The most gather entries in a send.
    pub max_send_sge: u32,
    /// The most scatter entries in a receive. Ignored with an SRQ.
    pub max_recv_sge: u32,
    /// The most inline bytes in a send.
    pub max_inline_data: u32,
}

impl Default for QpCap {
    fn default() -> Self {
        Self {
            max_send_wr: 256,
            max_recv_wr: 256,
            max_send_sge: 4,
            max_recv_sge: 4,
            max_inline_data: 256,
        }
    }
}

/// What is fixed when a QP is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpInit {
    /// The QP's service type.
    pub qp_type: QpType,
    /// The QP's protection domain.
    pub pd: Pd,
    /// Where sends complete.
    pub send_cq: Cq,
    /// Where receives complete.
    pub recv_cq: Cq,
    /// Where receives come from, in place of a queue of its own.
    pub srq: Option<Srq>,
    /// The sizes of its queues.
    pub cap: QpCap,
    /// Whether every send reports success, signalled or not.
    pub sq_sig_all: bool,
}

impl QpInit {
    /// A QP of the default size, with one CQ for both queues.
    pub fn new(qp_type: QpType, pd: Pd, cq: Cq) -> Self {
        Self {
            qp_type,
            pd,
            send_cq: cq,
            recv_cq: cq,
            srq: None,
            cap: QpCap::default(),
            sq_sig_all: false,
        }
    }
}

/// A change to a QP. What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpAttr {
    /// The next state.
    pub state: Option<QpState>,
    /// What the peer may do. RC and UC need it for INIT.
    pub access: Option<Access>,
    /// The key that datagrams must carry. UD needs it for INIT.
    pub qkey: Option<Qkey>,
    /// The path to the peer. RC and UC need this and the next three fields for RTR.
    pub path: Option<Path>,
    /// The most payload in a packet.
    pub path_mtu: Option<Mtu>,
    /// The peer's QP.
    pub dest_qpn: Option<Qpn>,
    /// The next PSN expected.
    pub rq_psn: Option<Psn>,
    /// The peer's READs and atomics that may be outstanding. RC needs this and the next field for
    /// RTR.
    pub max_dest_rd_atomic: Option<u8>,
    /// How long our RNR NAKs ask the peer to wait.
    pub min_rnr_timer: Option<RnrTimer>,
    /// The next PSN to send. Needed for RTS. RC also needs the remaining fields for RTS.
    pub sq_psn: Option<Psn>,
    /// How long to wait for an acknowledgement. As on rxe, never less than 4 ms.
    pub timeout: Option<AckTimeout>,
    /// Retransmissions without progress, up to 7. As on hardware, 7 means seven.
    pub retry_cnt: Option<u8>,
    /// Retransmissions after RNR NAKs, up to 7, which means for ever.
    pub rnr_retry: Option<u8>,
    /// Our READs and atomics that may be outstanding.
    pub max_rd_atomic: Option<u8>,
}

impl QpAttr {
    /// The move to INIT of an RC or UC QP.
    pub fn init(access: Access) -> Self {
        Self {
            access: Some(access),
            ..QpState::Init.into()
        }
    }
}

impl From<QpState> for QpAttr {
    /// A change of state and nothing else.
    fn from(state: QpState) -> Self {
        Self {
            state: Some(state),
            ..Self::default()
        }
    }
}

/// All that an RC or UC QP must know of its connection. The fields are those of [`QpAttr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpConnection {
    /// The path to the peer.
    pub path: Path,
    /// The most payload in a packet.
    pub path_mtu: Mtu,
    /// The peer's QP.
    pub dest_qpn: Qpn,
    /// The peer's first PSN.
    pub rq_psn: Psn,
    /// Our first PSN.
    pub sq_psn: Psn,
    /// What the peer may do.
    pub access: Access,
    /// The peer's read depth.
    pub max_dest_rd_atomic: u8,
    /// Our read depth.
    pub max_rd_atomic: u8,
    /// How long our RNR NAKs ask the peer to wait.
    pub min_rnr_timer: RnrTimer,
    /// How long to wait for an acknowledgement.
    pub timeout: AckTimeout,
    /// Retransmissions without progress.
    pub retry_cnt: u8,
    /// Retransmissions after RNR NAKs.
    pub rnr_retry: u8,
}

impl QpConnection {
    /// A connection with both PSNs 0, all remote access but persistent FLUSH, read depths of 16, a
    /// timeout of 67 ms, an RNR delay of 0.64 ms, and both retry counts 7.
    pub fn new(path: Path, path_mtu: Mtu, dest_qpn: Qpn) -> Self {
        Self {
            path,
            path_mtu,
            dest_qpn,
            rq_psn: Psn::new(0),
            sq_psn: Psn::new(0),
            access: Access::READ_WRITE | Access::FLUSH_GLOBAL,
            max_dest_rd_atomic: 16,
            max_rd_atomic: 16,
            min_rnr_timer: RnrTimer::from_code(12),
            timeout: AckTimeout::from_code(14),
            retry_cnt: 7,
            rnr_retry: 7,
        }
    }

    /// The move from INIT to RTR.
    pub fn rtr(&self, qp_type: QpType) -> QpAttr {
        let reliable = qp_type == QpType::Rc;
        QpAttr {
            access: Some(self.access),
            path: Some(self.path),
            path_mtu: Some(self.path_mtu),
            dest_qpn: Some(self.dest_qpn),
            rq_psn: Some(self.rq_psn),
            max_dest_rd_atomic: reliable.then_some(self.max_dest_rd_atomic),
            min_rnr_timer: reliable.then_some(self.min_rnr_timer),
            ..QpState::Rtr.into()
        }
    }

    /// The move from RTR to RTS.
    pub fn rts(&self, qp_type: QpType) -> QpAttr {
        let reliable = qp_type == QpType::Rc;
        QpAttr {
            sq_psn: Some(self.sq_psn),
            timeout: reliable.then_some(self.timeout),
            retry_cnt: reliable.then_some(self.retry_cnt),
            rnr_retry: reliable.then_some(self.rnr_retry),
            max_rd_atomic: reliable.then_some(self.max_rd_atomic),
            ..QpState::Rts.into()
        }
    }
}

/// A QP as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpStatus {
    /// What the QP was created with.
    pub init: QpInit,
    /// The QP's state.
    pub state: QpState,
    /// The attributes set since RESET, with both PSNs as they have advanced.
    pub attr: QpAttr,
    /// Whether the QP is in SQD with sends still to finish.
    pub sq_draining: bool,
    /// Sends posted and not completed.
    pub outstanding_sends: usize,
}
