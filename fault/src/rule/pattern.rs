//! The MATCH of a rule: which kinds of frame it looks at.

use rockfall_wire::keywords;

use super::error::Problem;
use super::value;
use crate::kind::{FrameKind, Kinds};

keywords! {
    /// The kinds of frame that a rule looks at.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Match {
        /// Every Ethernet frame.
        Any = "any",
        Arp = "arp",
        /// Neighbour solicitations and advertisements.
        Ndp = "ndp",
        /// Every RoCEv2 packet.
        Roce = "roce",
        Cnp = "cnp",
        Uc = "uc",
        /// Datagrams, but not MADs.
        Ud = "ud",
        /// All that goes to QP 1, the CM and RMPP included.
        Mad = "mad",
        Rmpp = "rmpp",
        RmppData = "rmpp.data",
        RmppAck = "rmpp.ack",
        RmppStop = "rmpp.stop",
        RmppAbort = "rmpp.abort",
        Cm = "cm",
        CmReq = "cm.req",
        CmMra = "cm.mra",
        CmRej = "cm.rej",
        CmRep = "cm.rep",
        CmRtu = "cm.rtu",
        CmDreq = "cm.dreq",
        CmDrep = "cm.drep",
        CmSidrReq = "cm.sidr-req",
        CmSidrRep = "cm.sidr-rep",
        CmLap = "cm.lap",
        CmApr = "cm.apr",
        /// Every RC packet: requests and responses.
        Rc = "rc",
        RcSend = "rc.send",
        RcWrite = "rc.write",
        /// RDMA READ requests.
        RcRead = "rc.read",
        RcReadResponse = "rc.read-response",
        /// Compare-swap, fetch-add and ATOMIC WRITE requests.
        RcAtomic = "rc.atomic",
        /// ACKs and atomic ACKs, but no NAK.
        RcAck = "rc.ack",
        /// NAKs, but not RNR NAKs.
        RcNak = "rc.nak",
        RcRnr = "rc.rnr",
    }
}

impl Match {
    fn kinds(self) -> Kinds {
        let only = |kind| Kinds::of(&[kind]);
        match self {
            Self::Any => Kinds::ANY,
            Self::Arp => only(FrameKind::Arp),
            Self::Ndp => only(FrameKind::Ndp),
            Self::Roce => Kinds::ROCE,
            Self::Cnp => only(FrameKind::Cnp),
            Self::Uc => only(FrameKind::Uc),
            Self::Ud => only(FrameKind::Ud),
            Self::Mad => Kinds::MAD,
            Self::Rmpp => Kinds::RMPP,
            Self::RmppData => only(FrameKind::RmppData),
            Self::RmppAck => only(FrameKind::RmppAck),
            Self::RmppStop => only(FrameKind::RmppStop),
            Self::RmppAbort => only(FrameKind::RmppAbort),
            Self::Cm => Kinds::CM,
            Self::CmReq => only(FrameKind::CmReq),
            Self::CmMra => only(FrameKind::CmMra),
            Self::CmRej => only(FrameKind::CmRej),
            Self::CmRep => only(FrameKind::CmRep),
            Self::CmRtu => only(FrameKind::CmRtu),
            Self::CmDreq => only(FrameKind::CmDreq),
            Self::CmDrep => only(FrameKind::CmDrep),
            Self::CmSidrReq => only(FrameKind::CmSidrReq),
            Self::CmSidrRep => only(FrameKind::CmSidrRep),
            Self::CmLap => only(FrameKind::CmLap),
            Self::CmApr => only(FrameKind::CmApr),
            Self::Rc => Kinds::RC,
            Self::RcSend => only(FrameKind::RcSend),
            Self::RcWrite => only(FrameKind::RcWrite),
            Self::RcRead => only(FrameKind::RcRead),
            Self::RcReadResponse => only(FrameKind::RcReadResponse),
            Self::RcAtomic => only(FrameKind::RcAtomic),
            Self::RcAck => only(FrameKind::RcAck),
            Self::RcNak => only(FrameKind::RcNak),
            Self::RcRnr => only(FrameKind::RcRnr),
        }
    }
}

pub(super) fn kinds(text: &str) -> Result<Kinds, Problem> {
    if text.starts_with("verb.") {
        return Err(format!(
            "`{text}` is not a packet; only `fail`, `complete`, `delay` and `raise` take a verb"
        )
        .into());
    }
    value::word("a match", Match::NAMED)(text).map(Match::kinds)
}

/// The broadest MATCH words that lie wholly within `kinds`, for an error message.
pub(super) fn describe(kinds: Kinds) -> String {
    let mut covered = Kinds::NONE;
    let mut words = Vec::new();
    for &(word, pattern) in Match::NAMED {
        let members = pattern.kinds();
        if members.within(kinds) == members && members.within(covered) == Kinds::NONE {
            covered = covered.with(members);
            words.push(word);
        }
    }
    words.join(", ")
}
