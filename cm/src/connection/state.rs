//! One connection, and the messages that follow from its state.

use std::time::Duration;

use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{
    CmTimeout, Kind, LOCAL_COMM_ID, REMOTE_COMM_ID, RejectReason, Subject, mra, rej, req,
};
use rockfall_wire::{CommId, Guid, Path, Qpn};

use super::messages::EndFields;
use crate::error::Result;
use crate::{Address, GsiError, Retry};

/// The service timeout in our MRA, unless the application gave one: 65 s, as in rdma_cm.
const DEFAULT_MRA_TIMEOUT: CmTimeout = CmTimeout::from_code(24);

/// Messages are boxed, so that an established connection is small.
#[derive(Debug)]
pub(super) enum CmState {
    /// `got_mra` is set by the peer's MRA.
    ReqSent {
        req: Box<Mad>,
        manual_rtu: bool,
        got_mra: bool,
    },
    /// `mra_timeout` is the service timeout in our MRA.
    ReqReceived {
        req: Box<Mad>,
        mra_timeout: Option<CmTimeout>,
    },
    RepSent {
        rep: Box<Mad>,
        got_mra: bool,
    },
    RepReceived {
        mra_timeout: Option<CmTimeout>,
    },
    Established,
    DreqSent {
        dreq: Box<Mad>,
    },
    /// The DREP waits for the application. `from` is boxed so that it does not enlarge every
    /// connection.
    DreqReceived {
        from: Box<Address>,
        drep: Box<Mad>,
    },
    TimeWait,
}

/// A connection's state, as the application sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Our REQ waits for its REP.
    RequestSent,
    /// The peer's REQ waits for the application.
    RequestReceived,
    /// Our REP waits for its RTU.
    ReplySent,
    /// The peer's REP waits for the application.
    ReplyReceived,
    /// The handshake is over.
    Established,
    /// The peer's DREQ waits for the application.
    DisconnectReceived,
    /// Our DREQ waits for its DREP, or the connection is in timewait.
    Disconnecting,
}

impl CmState {
    /// Whether a peer's REQ began this connection, and its handshake is unfinished.
    pub(super) fn is_passive_handshake(&self) -> bool {
        matches!(self, Self::ReqReceived { .. } | Self::RepSent { .. })
    }

    /// Whether our QP may have sent or received data.
    pub(super) fn is_past_rep(&self) -> bool {
        !matches!(self, Self::ReqSent { .. } | Self::ReqReceived { .. })
    }

    /// The message that is repeated until it is answered.
    pub(super) fn unanswered(&self) -> Option<&Mad> {
        match self {
            Self::ReqSent { req: mad, .. }
            | Self::RepSent { rep: mad, .. }
            | Self::DreqSent { dreq: mad } => Some(mad),
            _ => None,
        }
    }

    /// The peer's message that the application has yet to answer.
    fn subject(&self) -> Subject {
        match self {
            Self::ReqReceived { .. } => Subject::REQ,
            Self::RepReceived { .. } => Subject::REP,
            _ => Subject::OTHER,
        }
    }

    pub(super) fn phase(&self) -> Phase {
        match self {
            Self::ReqSent { .. } => Phase::RequestSent,
            Self::ReqReceived { .. } => Phase::RequestReceived,
            Self::RepSent { .. } => Phase::ReplySent,
            Self::RepReceived { .. } => Phase::ReplyReceived,
            Self::Established => Phase::Established,
            Self::DreqReceived { .. } => Phase::DisconnectReceived,
            Self::DreqSent { .. } | Self::TimeWait => Phase::Disconnecting,
        }
    }

    pub(super) fn describe(&self) -> &'static str {
        match self {
            Self::ReqSent { .. } => "waits for a REP",
            Self::ReqReceived { .. } => "waits for the application to accept it",
            Self::RepSent { .. } => "waits for an RTU",
            Self::RepReceived { .. } => "waits for the application to establish it",
            Self::Established => "is established",
            Self::DreqSent { .. } => "waits for a DREP",
            Self::DreqReceived { .. } => "waits for the application to disconnect it",
            Self::TimeWait => "is in timewait",
        }
    }
}

/// The other end, as its REQ or REP names it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RemoteEnd {
    pub(super) guid: Guid,
    pub(super) id: CommId,
    pub(super) qpn: Qpn,
}

impl RemoteEnd {
    pub(super) fn of(fields: &EndFields, mad: &Mad) -> Self {
        Self {
            guid: mad.get(fields.guid),
            id: mad.get(LOCAL_COMM_ID),
            qpn: mad.get(fields.qpn),
        }
    }
}

#[derive(Debug)]
pub(super) struct ConnectionRecord {
    pub(super) id: CommId,
    pub(super) state: CmState,
    pub(super) path: Path,
    /// Our QP, once the application has named it.
    pub(super) qpn: Qpn,
    /// On the active side it is all zeros, as on the wire, until the REP arrives.
    pub(super) remote: RemoteEnd,
    pub(super) retry: Retry,
    /// The round-trip time, from the REQ's ACK timeout.
    pub(super) round_trip: Duration,
    /// Set once the application has had the id's last event, or has rejected or destroyed it.
    pub(super) abandoned: bool,
    /// Set if our DREQ is due to a stale connection.
    pub(super) stale: bool,
    /// Set by [`Gsi::leave_to_owner`](crate::Gsi::leave_to_owner).
    pub(super) is_manual: bool,
    /// The REQ's transaction id, which the whole handshake uses.
    tid: u64,
}

impl ConnectionRecord {
    pub(super) fn new(id: CommId, path: Path, req: &Mad, retry: Retry, state: CmState) -> Self {
        Self {
            id,
            state,
            path,
            qpn: Qpn::default(),
            remote: RemoteEnd::default(),
            retry,
            round_trip: CmTimeout::from_code(req.get(req::PRIMARY.ack_timeout).code()).duration(),
            abandoned: false,
            stale: false,
            is_manual: false,
            tid: req.tid(),
        }
    }

    pub(super) fn message(&self, kind: Kind) -> Mad {
        kind.message(self.tid)
            .with(LOCAL_COMM_ID, self.id)
            .with(REMOTE_COMM_ID, self.remote.id)
    }

    /// The MRA for the message that the application has yet to answer, if there is one.
    pub(super) fn mra(&self) -> Option<Mad> {
        let (CmState::ReqReceived { mra_timeout, .. } | CmState::RepReceived { mra_timeout }) =
            self.state
        else {
            return None;
        };
        let mad = self
            .message(Kind::Mra)
            .with(mra::SUBJECT, self.state.subject());
        let timeout = mra_timeout.unwrap_or(DEFAULT_MRA_TIMEOUT);
        Some(mad.with(mra::SERVICE_TIMEOUT, timeout))
    }

    pub(super) fn rej(&self, reason: RejectReason, own_guid: Guid) -> Mad {
        let mad = self
            .message(Kind::Rej)
            .with(rej::SUBJECT, self.state.subject())
            .with(rej::REASON, reason);
        match reason {
            // We may not know the peer's id, so it finds the connection by our GUID and id.
            RejectReason::TIMEOUT => mad
                .with(rej::TIMEOUT_CA_GUID, own_guid)
                .with(rej::INFO_LENGTH, size_of::<Guid>() as u8),
            _ => mad,
        }
    }

    /// The unanswered REQ that `call` needs.
    pub(super) fn unanswered_req_for(&self, call: &'static str) -> Result<&Mad> {
        match &self.state {
            CmState::ReqReceived { req, .. } => Ok(req),
            _ => Err(self.wrong_state_error(call)),
        }
    }

    pub(super) fn wrong_state_error(&self, call: &'static str) -> GsiError {
        GsiError::WrongState {
            id: self.id,
            call,
            state: self.state.describe(),
        }
    }
}
