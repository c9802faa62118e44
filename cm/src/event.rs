//! What QP 1 tells the application.

use std::fmt;

use rockfall_wire::mad::cm::{CmTimeout, RejectReason, SidrStatus};
use rockfall_wire::{CommId, Path, keywords};

use crate::service::ServiceName;
use crate::{Address, AgentId, Answer, Lookup, MadFailure, Message, Reply, Request};

/// Something that a peer or a timer did. Private data comes padded to the size of its field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum GsiEvent {
    /// A REQ arrived. Accept it or reject it.
    Request(Request),
    /// The REP arrived. Move the QP to RTS before the next transmit.
    Reply(Reply),
    /// The RTU was sent or received, or the application saw data before it.
    Established { id: CommId },
    /// An MRA arrived: the peer's answer may take `service_timeout`, and we will wait that long.
    Delayed {
        id: CommId,
        service_timeout: CmTimeout,
    },
    /// A REJ arrived, even after establishment, or we rejected an unanswered REQ as stale.
    Rejected {
        id: CommId,
        reason: RejectReason,
        private_data: Vec<u8>,
    },
    /// Our REQ, REP or SIDR REQ was never answered.
    Unreachable { id: CommId },
    /// The connection is over, and in timewait. Move the QP to ERR.
    Disconnected { id: CommId, cause: DisconnectCause },
    /// The packets of a disconnected QP have left the network, so it can be connected again.
    TimewaitExit { id: CommId },
    /// A SIDR REQ arrived. Answer it or reject it.
    Lookup(Lookup),
    /// A SIDR REP arrived with the service's QP. `path` leads to that QP.
    Resolved {
        id: CommId,
        path: Path,
        answer: Answer,
    },
    /// A SIDR REP with an error status arrived.
    Unresolved {
        id: CommId,
        status: SidrStatus,
        private_data: Vec<u8>,
    },
    /// A complete message arrived for one of the agent's methods.
    MadRequest {
        agent: AgentId,
        from: Address,
        message: Message,
    },
    /// The response to one of the agent's requests arrived, with that request's transaction id.
    MadResponse { agent: AgentId, message: Message },
    /// A message that needs no response is queued or, if it went by RMPP, acknowledged.
    MadSent { agent: AgentId, tid: u64 },
    /// One of the agent's messages was not delivered, or not answered.
    MadFailed {
        agent: AgentId,
        tid: u64,
        failure: MadFailure,
    },
}

keywords! {
    /// What ended a connection.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum DisconnectCause {
        /// The peer sent a DREQ.
        Peer = "at the peer's request",
        /// The peer answered our DREQ with a DREP or a REJ, or sent its own DREQ at the same time.
        Confirmed = "at our request",
        /// Our DREQ was never answered.
        TimedOut = "though the peer never confirmed it",
        /// The peer's QP appeared in a new connection, so the peer has forgotten this one.
        Stale = "because the peer has forgotten it",
    }
}

impl GsiEvent {
    /// The communication id that the event is about. An agent's events have none.
    pub fn id(&self) -> Option<CommId> {
        match *self {
            Self::Request(Request { id, .. })
            | Self::Reply(Reply { id, .. })
            | Self::Lookup(Lookup { id, .. })
            | Self::Established { id }
            | Self::Delayed { id, .. }
            | Self::Rejected { id, .. }
            | Self::Unreachable { id }
            | Self::Disconnected { id, .. }
            | Self::TimewaitExit { id }
            | Self::Resolved { id, .. }
            | Self::Unresolved { id, .. } => Some(id),
            Self::MadRequest { .. }
            | Self::MadResponse { .. }
            | Self::MadSent { .. }
            | Self::MadFailed { .. } => None,
        }
    }

    /// The agent that the event is for. The CM's events have none.
    pub fn agent(&self) -> Option<AgentId> {
        match *self {
            Self::MadRequest { agent, .. }
            | Self::MadResponse { agent, .. }
            | Self::MadSent { agent, .. }
            | Self::MadFailed { agent, .. } => Some(agent),
            _ => None,
        }
    }

    /// Whether this is the last event of its communication id.
    pub fn ends(&self) -> bool {
        matches!(
            self,
            Self::Rejected { .. }
                | Self::Unreachable { .. }
                | Self::TimewaitExit { .. }
                | Self::Resolved { .. }
                | Self::Unresolved { .. }
        )
    }
}

impl fmt::Display for GsiEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(id) = self.id() {
            write!(f, "connection {:#010x}: ", id.0)?;
        }
        if let Some(agent) = self.agent() {
            write!(f, "{agent}: ")?;
        }
        match self {
            Self::Request(Request {
                path,
                service,
                peer,
                ..
            }) => {
                let (from, qpn) = (path.remote, peer.qpn);
                write!(f, "QP {qpn} of {from} asks for {}", ServiceName(*service))
            }
            Self::Reply(Reply { peer, .. }) => write!(f, "accepted by QP {}", peer.qpn),
            Self::Established { .. } => write!(f, "established"),
            Self::Delayed {
                service_timeout, ..
            } => {
                write!(
                    f,
                    "the peer asks for {:?} to answer",
                    service_timeout.duration()
                )
            }
            Self::Rejected { reason, .. } => write!(f, "rejected with {reason}"),
            Self::Unreachable { .. } => write!(f, "the peer never answered"),
            Self::Disconnected { cause, .. } => write!(f, "disconnected, {cause}"),
            Self::TimewaitExit { .. } => write!(f, "left timewait"),
            Self::Lookup(Lookup { path, service, .. }) => {
                write!(
                    f,
                    "{} asks which QP serves {}",
                    path.remote,
                    ServiceName(*service)
                )
            }
            Self::Resolved { answer, .. } => write!(f, "resolved to QP {}", answer.qpn),
            Self::Unresolved { status, .. } => write!(f, "not resolved, status {}", status.0),
            Self::MadRequest { from, message, .. } => {
                write!(f, "{} sent {message}", from.path.remote)
            }
            Self::MadResponse { message, .. } => write!(f, "answered with {message}"),
            Self::MadSent { tid, .. } => write!(f, "transaction {tid:#x} is sent"),
            Self::MadFailed { tid, failure, .. } => write!(f, "transaction {tid:#x} {failure}"),
        }
    }
}
