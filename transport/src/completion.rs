//! Work completions. Discriminants are libibverbs' numbers.

use std::net::IpAddr;

use rockfall_wire::{Qpn, Rkey, keywords};

keywords! {
    /// How a work request ended.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum WcStatus {
        /// The request was done.
        Success = "success" as 0,
        /// A receive's buffer was too short, or a datagram too long. Only after
        /// [`use_hardware_statuses`](crate::Transport::use_hardware_statuses).
        LocalLength = "local length error" as 1,
        /// A receive's buffer was too short or not writable, or a local invalidation failed.
        LocalQpOperation = "local QP operation error" as 2,
        /// A scatter or gather entry is outside its region, or has a wrong key.
        LocalProtection = "local protection error" as 4,
        /// The QP entered the error state before the request was done.
        Flushed = "work request flushed" as 5,
        /// A memory window could not be bound.
        MwBind = "memory window bind error" as 6,
        /// The peer's response does not fit the request.
        BadResponse = "bad response" as 7,
        /// A WRITE with immediate data consumed this receive, and was refused. Only after
        /// [`use_hardware_statuses`](crate::Transport::use_hardware_statuses).
        LocalAccess = "local access error" as 8,
        /// The responder found the request malformed or not enabled on its QP.
        RemoteInvalidRequest = "remote invalid request" as 9,
        /// The responder refused the key, the range or the kind of access.
        RemoteAccess = "remote access error" as 10,
        /// The responder could not carry out a valid request.
        RemoteOperation = "remote operation error" as 11,
        /// No acknowledgement came, retries included.
        RetryExceeded = "transport retries exceeded" as 12,
        /// The responder had no receive posted, retries included.
        RnrRetryExceeded = "RNR retries exceeded" as 13,
    }
}

impl WcStatus {
    /// The value of `enum ibv_wc_status`.
    pub fn code(self) -> u8 {
        self as u8
    }
}

/// What a completed work request was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WcOpcode {
    /// A SEND of any kind.
    Send = 0,
    /// An RDMA WRITE, with or without immediate data.
    RdmaWrite = 1,
    /// An RDMA READ.
    RdmaRead = 2,
    /// A compare and swap.
    CompareSwap = 3,
    /// A fetch and add.
    FetchAdd = 4,
    /// The binding of a memory window.
    BindMw = 5,
    /// A local invalidation.
    LocalInvalidate = 6,
    /// A FLUSH.
    Flush = 8,
    /// An ATOMIC WRITE.
    AtomicWrite = 9,
    /// A receive that a SEND consumed, or that failed.
    Recv = 128,
    /// A receive that an RDMA WRITE with immediate data consumed.
    RecvRdmaWithImm = 129,
}

/// One entry of a completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wc {
    /// The caller's tag from the work request.
    pub wr_id: u64,
    /// How the request ended.
    pub status: WcStatus,
    /// What the request was. Unlike libibverbs', this is valid after a failure too.
    pub opcode: WcOpcode,
    /// The QP that did the work.
    pub qpn: Qpn,
    /// The message's length, or 0 after a failure. A UD receive counts its GRH.
    pub byte_len: u32,
    /// The immediate data received.
    pub imm: Option<u32>,
    /// The key that the received SEND invalidated.
    pub invalidated: Option<Rkey>,
    /// The QP that sent a received datagram.
    pub src_qp: Option<Qpn>,
    /// The IP address that a received datagram came from.
    pub source: Option<IpAddr>,
    /// Whether the received message had the solicited event bit.
    pub solicited: bool,
}

impl Wc {
    pub(crate) fn new(qpn: Qpn, wr_id: u64, opcode: WcOpcode, status: WcStatus) -> Self {
        Self {
            wr_id,
            status,
            opcode,
            qpn,
            byte_len: 0,
            imm: None,
            invalidated: None,
            src_qp: None,
            source: None,
            solicited: false,
        }
    }
}

/// Which completion an armed CQ reports. Arming again can widen this, and never narrows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notify {
    /// The next solicited receive, or failure.
    Solicited,
    /// The next completion of any kind.
    Next,
}
