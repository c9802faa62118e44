//! The first word of a rule, and what it can apply to.

use rockfall_wire::keywords;

use super::error::Problem;
use super::value;
use crate::kind::{FrameKind, Kinds};

keywords! {
    /// What a rule does when it fires.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Action {
        /// Loses the frame.
        Drop = "drop",
        /// Delays the frame, or the verbs call, for the time `by`.
        Delay = "delay",
        /// Sends copies after the frame.
        Duplicate = "duplicate",
        /// Lets later frames overtake this one.
        Reorder = "reorder",
        /// Keeps the frame until the rule is released.
        Hold = "hold",
        /// Flips a bit of the packet.
        Corrupt = "corrupt",
        /// Lets frames go no faster than `rate`.
        Throttle = "throttle",
        /// Sets the packet's ECN field to Congestion Experienced.
        Ecn = "ecn",
        /// Takes the carrier away.
        LinkDown = "link-down",
        /// Takes the carrier away and gives it back, again and again.
        Flap = "flap",
        /// Stops taking frames from the peer.
        Stall = "stall",
        /// Sends 802.3x or PFC pause frames.
        Pause = "pause",
        /// Answers a REQ or REP with a REJ.
        Reject = "reject",
        /// Answers a REQ, REP or LAP with an MRA.
        Mra = "mra",
        /// Sends both ends a DREQ.
        Disconnect = "disconnect",
        /// Answers a request with an RNR NAK.
        Rnr = "rnr",
        /// Answers a request with a NAK.
        Nak = "nak",
        /// Sends a CNP to the packet's sender, and delivers the packet.
        Cnp = "cnp",
        /// Sends earlier requests again.
        Replay = "replay",
        /// Changes header or CM fields.
        Set = "set",
        /// Makes the device forget every QP and connection, without telling any peer.
        Reboot = "reboot",
        /// Makes a verb return an error.
        Fail = "fail",
        /// Makes a work request, or an rdma_cm resolution, complete with an error.
        Complete = "complete",
        /// Makes an event happen on a host, such as the removal of its device.
        Raise = "raise",
    }
}

impl Action {
    pub(super) fn parse(text: &str) -> Result<Self, Problem> {
        value::word("an action", Self::NAMED)(text)
    }

    /// The frames that the action can apply to.
    pub(super) fn applies_to(self) -> Kinds {
        use FrameKind::{CmDreq, CmLap, CmRep, CmReq, CmRtu, CmSidrReq, Mad, RmppData, Uc, Ud};
        match self {
            Self::Corrupt | Self::Ecn | Self::Set => Kinds::ROCE,
            Self::Reject => Kinds::of(&[CmReq, CmRep]),
            Self::Mra => Kinds::of(&[CmReq, CmRep, CmLap]),
            Self::Disconnect => Kinds::CONNECTED.with(Kinds::of(&[CmRep, CmRtu])),
            Self::Rnr => Kinds::of(&[FrameKind::RcSend, FrameKind::RcWrite]),
            Self::Nak => Kinds::RC_REQUEST,
            Self::Cnp => Kinds::DATA,
            Self::Replay => Kinds::RC_REQUEST.with(Kinds::of(&[
                Uc, Ud, Mad, RmppData, CmReq, CmRep, CmDreq, CmSidrReq, CmLap,
            ])),
            _ => Kinds::ANY,
        }
    }

    /// The frames that the action applies to when the rule has no MATCH. `None` if the clock fires
    /// such a rule.
    pub(super) fn default_match(self) -> Option<Kinds> {
        match self {
            _ if self.once_by_default() => None,
            Self::Disconnect => None,
            Self::Reject | Self::Mra => Some(Kinds::of(&[FrameKind::CmReq])),
            Self::Rnr => Some(Kinds::of(&[FrameKind::RcSend])),
            _ => Some(self.applies_to()),
        }
    }

    /// Whether `count` defaults to 1 in a rule that has a MATCH.
    pub(super) fn once_by_default(self) -> bool {
        matches!(
            self,
            Self::LinkDown | Self::Flap | Self::Stall | Self::Pause | Self::Reboot | Self::Raise
        )
    }

    /// Whether the action answers a packet on behalf of the receiver.
    pub(crate) fn writes_a_reply(self) -> bool {
        matches!(
            self,
            Self::Reject | Self::Mra | Self::Disconnect | Self::Rnr | Self::Nak | Self::Cnp
        )
    }
}
