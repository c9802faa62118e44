//! What an arrow of the diagram represents. Frames with equal labels count as repeats.

use std::net::IpAddr;

use rockfall_fault::Touch;
use rockfall_wire::mad::cm::{self, RejectReason, rej};
use rockfall_wire::mad::{Mad, rmpp};
use rockfall_wire::{Frame, NakCode, Operation, Packet, ResolutionKind, Service, Syndrome};

use super::Route;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) kind: ArrowKind,
    pub(crate) route: Route,
    /// Whether the sender had sent the packet before.
    pub(crate) is_retransmission: bool,
    /// The index of the rule that acted on the frame, and what the rule did.
    pub(crate) rule: Option<(usize, Touch)>,
    /// The frame's source and destination, unless the lifelines show them.
    pub(crate) hosts: Option<(IpAddr, IpAddr)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArrowKind {
    Cm(cm::Kind),
    Rej(RejectReason),
    Rmpp(rmpp::Type),
    Mad,
    Data(Service, Operation),
    Nak(NakCode),
    Rnr,
    Arp(ResolutionKind),
    Ndp(ResolutionKind),
    NotRoce,
    /// All the kinds that a burst has no room for.
    OtherKinds,
}

/// Kinds that are folded together before they are folded with others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Management,
    Data,
    Network,
}

impl Label {
    /// Whether this is a data packet that is neither retransmitted nor touched by a rule.
    pub(super) fn is_ordinary(&self) -> bool {
        let is_data = matches!(self.kind, ArrowKind::Data(service, _) if service != Service::Cnp);
        is_data && !self.is_retransmission && self.rule.is_none()
    }
}

impl ArrowKind {
    pub(super) fn of(frame: &Frame<'_>, mad: Option<&Mad>) -> Self {
        match (frame, mad) {
            (_, Some(mad)) => match (cm::Kind::of(mad), rmpp::Type::of(mad)) {
                (Some(cm::Kind::Rej), _) => Self::Rej(mad.get(rej::REASON)),
                (Some(kind), _) => Self::Cm(kind),
                (None, kind) => kind.map_or(Self::Mad, Self::Rmpp),
            },
            (Frame::Roce(packet), None) => Self::of_data(packet),
            (Frame::Arp(message), None) => Self::Arp(message.kind),
            (Frame::Ndp(message), None) => Self::Ndp(message.kind),
            _ => Self::NotRoce,
        }
    }

    fn of_data(packet: &Packet<'_>) -> Self {
        let opcode = packet.headers.bth.opcode;
        match packet.headers.aeth.map(|aeth| aeth.syndrome) {
            Some(Syndrome::Nak(code)) => Self::Nak(code),
            Some(Syndrome::Rnr(_)) => Self::Rnr,
            _ => Self::Data(opcode.service(), opcode.operation()),
        }
    }

    pub(super) fn family(self) -> Family {
        match self {
            Self::Cm(_) | Self::Rej(_) | Self::Rmpp(_) | Self::Mad => Family::Management,
            Self::Data(..) | Self::Nak(_) | Self::Rnr | Self::OtherKinds => Family::Data,
            Self::Arp(_) | Self::Ndp(_) | Self::NotRoce => Family::Network,
        }
    }

    /// Whether this kind of packet answers another packet.
    pub(super) fn is_answer(self) -> bool {
        use Operation::{Acknowledge, AtomicAcknowledge, ReadResponse};
        use cm::Kind::{Apr, Drep, Mra, Rep, SidrRep};
        matches!(
            self,
            Self::Cm(Mra | Rep | Drep | SidrRep | Apr)
                | Self::Rej(_)
                | Self::Data(_, Acknowledge | AtomicAcknowledge | ReadResponse)
                | Self::Nak(_)
                | Self::Rnr
        )
    }

    pub(crate) fn name(self) -> String {
        let name = match self {
            Self::Cm(kind) => return kind.name().to_uppercase(),
            Self::Data(Service::Ud, _) => "UD SEND",
            Self::Data(Service::Uc, it) => return format!("UC {it}"),
            Self::Data(_, operation) => operation.name(),
            Self::Rej(_) => "REJ",
            Self::Rmpp(rmpp::Type::DATA) => "RMPP segment",
            Self::Rmpp(rmpp::Type::ACK) => "RMPP ACK",
            Self::Rmpp(rmpp::Type::STOP) => "RMPP STOP",
            Self::Rmpp(rmpp::Type::ABORT) => "RMPP ABORT",
            Self::Rmpp(_) | Self::Mad => "MAD",
            Self::Nak(_) => "NAK",
            Self::Rnr => "RNR NAK",
            Self::Arp(ResolutionKind::Request) => "ARP request",
            Self::Arp(ResolutionKind::Reply) => "ARP reply",
            Self::Ndp(ResolutionKind::Request) => "NDP request",
            Self::Ndp(ResolutionKind::Reply) => "NDP reply",
            Self::NotRoce => "other frame",
            Self::OtherKinds => "other kinds",
        };
        name.to_owned()
    }

    /// The reason in a REJ or a NAK.
    pub(crate) fn reason(self) -> Option<String> {
        let reason = match self {
            Self::Rej(reason) => return Some(reason.to_string()),
            Self::Nak(NakCode::PsnSequence) => "sequence error",
            Self::Nak(NakCode::InvalidRequest) => "invalid request",
            Self::Nak(NakCode::RemoteAccess) => "remote access error",
            Self::Nak(NakCode::RemoteOperational) => "remote operation error",
            _ => return None,
        };
        Some(reason.to_owned())
    }

    /// What such a packet does, for the glossary. The words follow `name` in a sentence.
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::Cm(cm::Kind::Req) => "asks for a connection",
            Self::Cm(cm::Kind::Mra) => "tells the other end to wait longer for its answer",
            Self::Cm(cm::Kind::Rej) | Self::Rej(_) => "refuses a connection, or gives one up",
            Self::Cm(cm::Kind::Rep) => "accepts a connection",
            Self::Cm(cm::Kind::Rtu) => "completes the handshake",
            Self::Cm(cm::Kind::Dreq) => "asks to disconnect",
            Self::Cm(cm::Kind::Drep) => "confirms a disconnect",
            Self::Cm(cm::Kind::SidrReq) => "asks which QP has a datagram service",
            Self::Cm(cm::Kind::SidrRep) => "names the QP of a datagram service",
            Self::Cm(cm::Kind::Lap) => "proposes an alternate path",
            Self::Cm(cm::Kind::Apr) => "takes or refuses an alternate path",
            Self::Rmpp(rmpp::Type::DATA) => "is a piece of a long management message",
            Self::Rmpp(rmpp::Type::ACK) => "confirms pieces of a long management message",
            Self::Rmpp(rmpp::Type::STOP | rmpp::Type::ABORT) => "gives up a management message",
            Self::Rmpp(_) | Self::Mad => "is a management message",
            Self::Data(_, operation) => operation_meaning(operation),
            Self::Nak(_) => "says that a packet was missed or refused",
            Self::Rnr => "says that no receive buffer is ready, so the sender must try later",
            Self::Arp(ResolutionKind::Request) | Self::Ndp(ResolutionKind::Request) => {
                "asks for an Ethernet address"
            }
            Self::Arp(ResolutionKind::Reply) | Self::Ndp(ResolutionKind::Reply) => {
                "gives an Ethernet address"
            }
            Self::NotRoce => "is not RoCE",
            Self::OtherKinds => "are those that the diagram has no room to tell apart",
        }
    }
}

fn operation_meaning(operation: Operation) -> &'static str {
    match operation {
        Operation::Send => "carries a message",
        Operation::Write => "writes the other end's memory",
        Operation::Read => "asks for the other end's memory",
        Operation::ReadResponse => "carries the memory that was asked for",
        Operation::Acknowledge => "confirms packets",
        Operation::AtomicAcknowledge => "answers an atomic operation",
        Operation::CompareSwap | Operation::FetchAdd | Operation::AtomicWrite => {
            "changes eight bytes of the other end's memory at once"
        }
        Operation::Flush => "makes earlier writes visible or lasting",
        Operation::Cnp => "tells a sender to slow down",
    }
}
