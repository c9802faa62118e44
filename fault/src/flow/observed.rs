//! A parsed frame, with its kind and its position in its flow.

use std::net::IpAddr;

use rockfall_wire::mad::Mad;
use rockfall_wire::{Frame, Packet, PacketView, Qpn};

use crate::Hop;
use crate::kind::FrameKind;

/// Identifies both directions of a QP pair, with its CM messages. An id is never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(crate) u64);

/// Identifies a flow: the packets from one IP address to one QP at another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FlowKey {
    pub(super) from: IpAddr,
    pub(super) to: IpAddr,
    pub(super) qpn: Qpn,
}

impl FlowKey {
    /// The flow of a packet.
    pub fn of(packet: &Packet<'_>) -> Self {
        Self {
            from: packet.envelope.source,
            to: packet.envelope.destination,
            qpn: packet.headers.bth.dest_qp,
        }
    }

    /// The flow in the opposite direction, whose destination QP is `sender`.
    pub(crate) fn back_to(self, sender: Qpn) -> Self {
        Self {
            from: self.to,
            to: self.from,
            qpn: sender,
        }
    }
}

/// What only the history of a flow can tell about a packet.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FlowPosition {
    pub(crate) connection: Option<ConnectionId>,
    pub(crate) service_port: Option<u16>,
    /// The QP that sent it, which RC and UC packets do not say.
    pub(crate) sender: Option<Qpn>,
    /// The packet's number in its flow, from 1. A retransmission keeps the number.
    pub(crate) number: Option<u64>,
    pub(crate) round: Option<u32>,
}

/// A frame as a [`FlowTracker`](crate::FlowTracker) understood it, for a [`Matcher`](crate::Matcher)
/// or a [`PacketField`](crate::PacketField) to read.
#[derive(Debug, Clone, Copy)]
pub struct TrackedFrame<'a> {
    pub(crate) hop: Hop,
    pub(crate) frame: &'a [u8],
    pub(crate) kind: FrameKind,
    pub(crate) addresses: Option<(IpAddr, IpAddr)>,
    pub(crate) packet: Option<Packet<'a>>,
    pub(crate) place: FlowPosition,
}

impl<'a> TrackedFrame<'a> {
    #[inline(always)]
    pub(crate) fn new(hop: Hop, frame: &'a [u8], place: FlowPosition) -> Self {
        let mut seen = Self {
            hop,
            frame,
            kind: FrameKind::Other,
            addresses: None,
            packet: packet_in(frame),
            place,
        };
        if let Some(packet) = &seen.packet {
            seen.kind = FrameKind::of_packet(packet);
            seen.addresses = Some((packet.envelope.source, packet.envelope.destination));
        } else if let Ok(parsed) = Frame::parse(frame) {
            (seen.kind, seen.addresses) = (FrameKind::of(&parsed), parsed.addresses());
        }
        seen
    }

    /// The RoCEv2 packet, if the frame holds one.
    pub fn packet(&self) -> Option<&Packet<'a>> {
        self.packet.as_ref()
    }

    /// Its number in its flow, from 1: the key `packet` of a rule.
    pub fn number(&self) -> Option<u64> {
        self.place.number
    }

    /// Which transmission of the packet this is, from 1: the key `round` of a rule.
    pub fn round(&self) -> Option<u32> {
        self.place.round
    }

    /// Its connection. The two directions of a QP pair get the same id once they are paired.
    pub fn connection(&self) -> Option<ConnectionId> {
        self.place.connection
    }

    /// The QP that sent it, once that is known.
    pub fn sender(&self) -> Option<Qpn> {
        self.place.sender
    }

    pub(crate) fn flow(&self) -> Option<FlowKey> {
        self.packet.as_ref().map(FlowKey::of)
    }

    pub(crate) fn mad(&self) -> Option<Mad> {
        let packet = self.packet.as_ref().filter(|packet| packet.is_mad())?;
        Mad::parse(packet.payload).ok()
    }
}

/// Not inlined: a call writes the large packet straight to its destination, and inlined code copies
/// it.
#[inline(never)]
fn packet_in(frame: &[u8]) -> Option<Packet<'_>> {
    Some(PacketView::of(frame).ok()??.packet())
}
