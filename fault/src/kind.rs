//! The kinds of frame that rules tell apart. Every frame is of exactly one kind, and a MATCH is a
//! set of them, so whether an action can apply to a MATCH is an intersection.

use rockfall_wire::mad::{Mad, cm, rmpp};
use rockfall_wire::{Frame, Operation, Packet, Service, Syndrome};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FrameKind {
    /// Neither RoCE, ARP nor NDP, or too damaged to tell.
    Other,
    Arp,
    Ndp,
    Cnp,
    Uc,
    /// A datagram for any QP but QP 1.
    Ud,
    /// A datagram for QP 1 that is neither CM nor RMPP, or is not a valid MAD.
    Mad,
    RmppData,
    RmppAck,
    RmppStop,
    RmppAbort,
    CmReq,
    CmMra,
    CmRej,
    CmRep,
    CmRtu,
    CmDreq,
    CmDrep,
    CmSidrReq,
    CmSidrRep,
    CmLap,
    CmApr,
    RcSend,
    RcWrite,
    RcRead,
    RcAtomic,
    RcFlush,
    RcReadResponse,
    RcAck,
    RcNak,
    RcRnr,
}

impl FrameKind {
    #[inline(always)]
    pub(crate) fn of(frame: &Frame<'_>) -> Self {
        match frame {
            Frame::Roce(packet) => Self::of_packet(packet),
            Frame::Arp(_) => Self::Arp,
            Frame::Ndp(_) => Self::Ndp,
            Frame::Echo(_) | Frame::Other(_) => Self::Other,
        }
    }

    pub(crate) fn of_packet(packet: &Packet<'_>) -> Self {
        match packet.headers.bth.opcode.service() {
            Service::Rc => Self::of_rc(packet),
            Service::Uc => Self::Uc,
            Service::Ud if packet.is_mad() => {
                Mad::parse(packet.payload).map_or(Self::Mad, |mad| Self::of_mad(&mad))
            }
            Service::Ud => Self::Ud,
            Service::Cnp => Self::Cnp,
        }
    }

    fn of_rc(packet: &Packet<'_>) -> Self {
        match packet.headers.bth.opcode.operation() {
            Operation::Send => Self::RcSend,
            Operation::Write => Self::RcWrite,
            Operation::Read => Self::RcRead,
            Operation::CompareSwap | Operation::FetchAdd | Operation::AtomicWrite => Self::RcAtomic,
            Operation::Flush => Self::RcFlush,
            Operation::ReadResponse => Self::RcReadResponse,
            Operation::Acknowledge | Operation::AtomicAcknowledge => {
                match packet.headers.aeth.unwrap_or_default().syndrome {
                    Syndrome::Ack { .. } => Self::RcAck,
                    Syndrome::Rnr(_) => Self::RcRnr,
                    Syndrome::Nak(_) | Syndrome::Reserved(_) => Self::RcNak,
                }
            }
            Operation::Cnp => Self::Cnp,
        }
    }

    pub(crate) fn of_mad(mad: &Mad) -> Self {
        match (cm::Kind::of(mad), rmpp::Type::of(mad)) {
            (Some(cm::Kind::Req), _) => Self::CmReq,
            (Some(cm::Kind::Mra), _) => Self::CmMra,
            (Some(cm::Kind::Rej), _) => Self::CmRej,
            (Some(cm::Kind::Rep), _) => Self::CmRep,
            (Some(cm::Kind::Rtu), _) => Self::CmRtu,
            (Some(cm::Kind::Dreq), _) => Self::CmDreq,
            (Some(cm::Kind::Drep), _) => Self::CmDrep,
            (Some(cm::Kind::SidrReq), _) => Self::CmSidrReq,
            (Some(cm::Kind::SidrRep), _) => Self::CmSidrRep,
            (Some(cm::Kind::Lap), _) => Self::CmLap,
            (Some(cm::Kind::Apr), _) => Self::CmApr,
            (None, Some(rmpp::Type::DATA)) => Self::RmppData,
            (None, Some(rmpp::Type::ACK)) => Self::RmppAck,
            (None, Some(rmpp::Type::STOP)) => Self::RmppStop,
            (None, Some(rmpp::Type::ABORT)) => Self::RmppAbort,
            (None, _) => Self::Mad,
        }
    }
}

/// A set of [`FrameKind`]s.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kinds(u64);

impl Kinds {
    /// The number of kinds. The set has room for 64.
    pub(crate) const COUNT: usize = FrameKind::RcRnr as usize + 1;
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ANY: Self = Self::span(FrameKind::Other, FrameKind::RcRnr);
    pub(crate) const ROCE: Self = Self::span(FrameKind::Cnp, FrameKind::RcRnr);
    pub(crate) const MAD: Self = Self::span(FrameKind::Mad, FrameKind::CmApr);
    pub(crate) const RMPP: Self = Self::span(FrameKind::RmppData, FrameKind::RmppAbort);
    pub(crate) const CM: Self = Self::span(FrameKind::CmReq, FrameKind::CmApr);
    pub(crate) const RC: Self = Self::span(FrameKind::RcSend, FrameKind::RcRnr);
    pub(crate) const RC_REQUEST: Self = Self::span(FrameKind::RcSend, FrameKind::RcFlush);
    pub(crate) const RC_RESPONSE: Self = Self::span(FrameKind::RcReadResponse, FrameKind::RcRnr);
    /// The packets between two connected QPs.
    pub(crate) const CONNECTED: Self = Self::RC.with(Self::of(&[FrameKind::Uc]));
    /// The packets between applications' QPs.
    pub(crate) const DATA: Self = Self::CONNECTED.with(Self::of(&[FrameKind::Ud]));

    const fn span(first: FrameKind, last: FrameKind) -> Self {
        Self((2 << last as u32) - (1 << first as u32))
    }

    pub(crate) const fn of(kinds: &[FrameKind]) -> Self {
        match kinds {
            [] => Self::NONE,
            [first, rest @ ..] => Self::span(*first, *first).with(Self::of(rest)),
        }
    }

    pub(crate) const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) const fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn contains(self, kind: FrameKind) -> bool {
        self.contains_index(kind as usize)
    }

    /// Like [`Self::contains`], given the discriminant of the kind.
    pub(crate) fn contains_index(self, number: usize) -> bool {
        self.0 & (1 << number) != 0
    }
}
