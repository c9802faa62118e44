//! The parameters in a REQ and a REP, and the QP attributes that result from them.

use rockfall_wire::mad::cm::{Ece, IpHeader, ServiceId};
use rockfall_wire::{AckTimeout, CommId, Mtu, Path, Psn, Qpn};

use crate::CmTiming;

/// The kinds of QP that can be connected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConnectedQpType {
    /// Reliable connection.
    #[default]
    Rc,
    /// Unreliable connection.
    Uc,
}

/// One end's parameters in a REQ or a REP, always from that end's point of view.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnParam {
    /// This end's QP.
    pub qpn: Qpn,
    /// The first PSN that this end expects to receive. `None` picks one at random.
    pub starting_psn: Option<Psn>,
    /// The reads and atomics that this end can serve at once.
    pub responder_resources: u8,
    /// The reads and atomics that this end wants to have outstanding.
    pub initiator_depth: u8,
    /// How many times the other end's QP retries after an RNR NAK, up to 7, which is for ever.
    pub rnr_retry_count: u8,
    /// Whether the end gives end-to-end credits.
    pub flow_control: bool,
    /// Whether the end's QP has a shared receive queue.
    pub srq: bool,
    /// The vendor's options for enhanced connection establishment (ECE).
    pub ece: Ece,
    /// Up to 196 bytes in a REP. A REQ holds 56, or 92 for a service that is not one of rdma_cm's.
    pub private_data: Vec<u8>,
}

impl ConnParam {
    /// Read depths of 16, RNR retries for ever, and no private data.
    pub fn new(qpn: Qpn) -> Self {
        Self {
            qpn,
            starting_psn: None,
            responder_resources: 16,
            initiator_depth: 16,
            rnr_retry_count: 7,
            flow_control: false,
            srq: false,
            ece: Ece::default(),
            private_data: Vec::new(),
        }
    }
}

/// A REQ to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connect {
    /// The path to the peer.
    pub path: Path,
    /// The service asked for.
    pub service: ServiceId,
    /// The source port number in rdma_cm's IP header. `None` picks one.
    pub source_port: Option<u16>,
    /// Our parameters.
    pub param: ConnParam,
    /// The kind of both QPs.
    pub qp_type: ConnectedQpType,
    /// The path MTU, at most the port's. `None` uses the port's.
    pub mtu: Option<Mtu>,
    /// The ACK timeout of both QPs. It is also the length of timewait.
    pub ack_timeout: AckTimeout,
    /// The transport retries of both QPs, up to 7.
    pub retry_count: u8,
    /// The timeouts and retries of both CMs.
    pub timing: CmTiming,
    /// Holds the RTU back until [`Gsi::establish`](crate::Gsi::establish), so that the REP can be
    /// rejected or answered with an MRA.
    pub manual_rtu: bool,
}

impl Connect {
    /// A request for an RC connection, with the timeouts and retries of rdma_cm on Linux 6.12.
    pub fn new(path: Path, service: ServiceId, qpn: Qpn) -> Self {
        Self {
            path,
            service,
            source_port: None,
            param: ConnParam::new(qpn),
            qp_type: ConnectedQpType::Rc,
            mtu: None,
            ack_timeout: AckTimeout::from_code(17),
            retry_count: 7,
            timing: CmTiming::default(),
            manual_rtu: false,
        }
    }
}

/// A received REQ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The new connection.
    pub id: CommId,
    /// The service asked for.
    pub service: ServiceId,
    /// The path back to the peer.
    pub path: Path,
    /// rdma_cm's IP header, for a service in one of its port spaces. Removed from the private data.
    pub ip: Option<IpHeader>,
    /// The kind of QP to accept it with.
    pub qp_type: ConnectedQpType,
    /// The peer's parameters.
    pub peer: ConnParam,
}

/// A received REP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The connection.
    pub id: CommId,
    /// The peer's parameters.
    pub peer: ConnParam,
    /// The resulting attributes for our QP.
    pub agreement: Agreement,
}

/// The QP attributes that a REQ and its REP negotiated, for RTR and RTS. Names are `ibv_qp_attr`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// Our QP.
    pub qpn: Qpn,
    /// The path to the peer.
    pub path: Path,
    /// The path MTU.
    pub path_mtu: Mtu,
    /// The peer's QP.
    pub dest_qpn: Qpn,
    /// The first PSN that we expect.
    pub rq_psn: Psn,
    /// The first PSN that we send.
    pub sq_psn: Psn,
    /// The reads and atomics that we serve at once.
    pub max_dest_rd_atomic: u8,
    /// The reads and atomics that we may have outstanding.
    pub max_rd_atomic: u8,
    /// The ACK timeout.
    pub timeout: AckTimeout,
    /// The transport retries.
    pub retry_cnt: u8,
    /// The RNR retries.
    pub rnr_retry: u8,
}
