//! Completion notifications and asynchronous events.

use std::fmt;

use rockfall_wire::Qpn;

use crate::{Cq, Srq};

/// What libibverbs reports on a completion channel, or as an asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A completion reached a CQ that was armed for it. The CQ is no longer armed.
    Completion(Cq),
    /// A completion was lost because the CQ was full. Raised once until the CQ has had room again.
    CqError(Cq),
    /// The first request reached a connected QP in RTR.
    CommEstablished(Qpn),
    /// A QP in SQD has finished every send that it had begun.
    SqDrained(Qpn),
    /// An RC QP failed because a request had a wrong key, range or right. No receive reports it.
    AccessError(Qpn),
    /// An RC QP failed because a request was malformed or not enabled. No receive reports it.
    RequestError(Qpn),
    /// An SRQ fell below its limit. The limit is now zero.
    SrqLimitReached(Srq),
    /// A QP with an SRQ entered the error state, and takes no more receives from that SRQ.
    LastWqeReached(Qpn),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Completion(Cq(cq)) => write!(f, "CQ {cq} has a completion"),
            Self::CqError(Cq(cq)) => write!(f, "CQ {cq} overran"),
            Self::CommEstablished(qpn) => write!(f, "QP {:#x} has its first request", qpn.get()),
            Self::SqDrained(qpn) => write!(f, "QP {:#x} has drained its send queue", qpn.get()),
            Self::AccessError(qpn) => write!(f, "QP {:#x} refused an access", qpn.get()),
            Self::RequestError(qpn) => write!(f, "QP {:#x} refused a request", qpn.get()),
            Self::SrqLimitReached(Srq(srq)) => write!(f, "SRQ {srq} fell below its limit"),
            Self::LastWqeReached(qpn) => write!(f, "QP {:#x} is done with its SRQ", qpn.get()),
        }
    }
}
