//! Decides which packets belong to a job, for its rules and its capture on a shared device.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use rockfall_fault::{Direction, Owner, Viewpoint};
use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{self, Kind, ServiceId, req, sidr_rep, sidr_req};
use rockfall_wire::{CommId, Packet, Qpn};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many removed QP numbers and communication ids stay claimed. See [`JobClaims::remove`].
const MOST_RETIRED: usize = 4096;

/// A value in a packet that shows which job the packet belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PacketClaim {
    Qp(Qpn),
    /// The remote end of a connected QP. The packets that the QP sends do not carry its own number.
    Peer(IpAddr, Qpn),
    Group(IpAddr),
    Service(ServiceId),
    Connection(CommId),
    /// The calls of a job that was started within this one.
    Job(Owner),
}

/// Sees the packets to or from these addresses, and all incoming multicast.
#[derive(Clone, Debug)]
pub(crate) struct PortViewpoint(pub(crate) FxHashSet<IpAddr>);

impl Viewpoint for PortViewpoint {
    fn sees(&self, packet: &Packet<'_>, direction: Direction) -> bool {
        let (source, destination) = (packet.envelope.source, packet.envelope.destination);
        match direction {
            Direction::In => destination.is_multicast() || self.0.contains(&destination),
            Direction::Out => self.0.contains(&source),
        }
    }
}

/// The packets that a host event stops.
#[derive(Debug)]
pub(crate) struct StoppedPackets {
    pub(crate) addresses: FxHashSet<IpAddr>,
    /// The claims of the job that the event is confined to, if there is one.
    pub(crate) claims: Option<Arc<JobClaims>>,
    /// Packets that fit this Ethernet MTU still pass.
    pub(crate) mtu: Option<u32>,
}

impl Viewpoint for StoppedPackets {
    fn sees(&self, packet: &Packet<'_>, direction: Direction) -> bool {
        let envelope = &packet.envelope;
        let own = match direction {
            Direction::In => envelope.destination,
            Direction::Out => envelope.source,
        };
        let frame_len = Packet::frame_len(envelope, &packet.headers, packet.payload.len());
        self.addresses.contains(&own)
            && (self.mtu).is_none_or(|mtu| frame_len - envelope.ethernet.wire_len() > mtu as usize)
            && (self.claims.as_ref()).is_none_or(|claims| claims.sees(packet, direction))
    }
}

/// The packets sent to the [peers](PacketClaim::Peer) of QPs whose GID has moved. rxe looks up a
/// QP's GID by its index for each packet, so such a QP can still receive, but cannot send.
#[derive(Debug)]
pub(crate) struct StaleGidPackets(pub(crate) FxHashSet<PacketClaim>);

impl Viewpoint for StaleGidPackets {
    fn sees(&self, packet: &Packet<'_>, direction: Direction) -> bool {
        claim_of_packet(packet, direction).is_some_and(|claim| self.0.contains(&claim))
    }
}

#[derive(Debug)]
pub(crate) struct JobClaims {
    port: PortViewpoint,
    table: Mutex<ClaimCounts>,
}

#[derive(Debug, Default)]
struct ClaimCounts {
    counts: FxHashMap<PacketClaim, u32>,
    retired: VecDeque<PacketClaim>,
}

impl JobClaims {
    pub(crate) fn new(port: PortViewpoint) -> Self {
        let table = Mutex::default();
        Self { port, table }
    }

    pub(crate) fn add(&self, claim: PacketClaim) {
        *self.table.lock().counts.entry(claim).or_default() += 1;
    }

    /// Undoes one [`add`](Self::add). A QP number or a communication id stays claimed for a while,
    /// because packets such as a DREQ are sent after their object is destroyed. The device does not
    /// reuse these numbers soon.
    pub(crate) fn remove(&self, mut claim: PacketClaim) {
        let table = &mut *self.table.lock();
        if let PacketClaim::Qp(_) | PacketClaim::Connection(_) = claim {
            table.retired.push_back(claim);
            let is_full = table.retired.len() > MOST_RETIRED;
            match table.retired.pop_front_if(|_| is_full) {
                Some(oldest) => claim = oldest,
                None => return,
            }
        }
        match table.counts.get_mut(&claim) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = table.counts.remove(&claim),
        }
    }
}

impl Viewpoint for JobClaims {
    fn sees(&self, packet: &Packet<'_>, direction: Direction) -> bool {
        self.port.sees(packet, direction)
            && (claim_of_packet(packet, direction))
                .is_some_and(|claim| self.table.lock().counts.contains_key(&claim))
    }

    fn includes(&self, owner: Owner) -> bool {
        self.table
            .lock()
            .counts
            .contains_key(&PacketClaim::Job(owner))
    }
}

/// The claim that identifies the packet's receiver, or for `Out` its sender.
fn claim_of_packet(packet: &Packet<'_>, direction: Direction) -> Option<PacketClaim> {
    if packet.is_mad() {
        return claim_of_mad(&Mad::parse(packet.payload).ok()?, direction);
    }
    let (to, qpn) = (packet.envelope.destination, packet.headers.bth.dest_qp);
    Some(match (direction, packet.headers.deth) {
        (Direction::In, _) if to.is_multicast() => PacketClaim::Group(to),
        (Direction::In, _) => PacketClaim::Qp(qpn),
        (Direction::Out, Some(deth)) => PacketClaim::Qp(deth.src_qp),
        (Direction::Out, None) => PacketClaim::Peer(to, qpn),
    })
}

fn claim_of_mad(mad: &Mad, direction: Direction) -> Option<PacketClaim> {
    Some(match (Kind::of(mad)?, direction) {
        (Kind::Req, Direction::In) => PacketClaim::Service(mad.get(req::SERVICE_ID)),
        (Kind::SidrReq, Direction::In) => PacketClaim::Service(mad.get(sidr_req::SERVICE_ID)),
        (Kind::SidrRep, Direction::Out) => PacketClaim::Service(mad.get(sidr_rep::SERVICE_ID)),
        (Kind::SidrRep, _) | (_, Direction::Out) => {
            PacketClaim::Connection(mad.get(cm::LOCAL_COMM_ID))
        }
        (_, Direction::In) => PacketClaim::Connection(mad.get(cm::REMOTE_COMM_ID)),
    })
}
