//! Tracks CM messages: which belong to one connection, and which two QPs that connection joins.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{self, Kind, rep, req, sidr_req};
use rockfall_wire::{CommId, Envelope, Guid, Psn, Qpn};

use super::observed::{ConnectionId, FlowKey, FlowPosition};
use crate::Hop;
use crate::recent::Recent;

/// How long a closed connection is remembered. Linux may retransmit a CM message for 74 s.
const KEEP_AFTER_CLOSE: Duration = Duration::from_secs(120);

/// One end of a connection, from its REQ or REP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CmEnd {
    pub(crate) id: CommId,
    pub(crate) qpn: Qpn,
    pub(crate) guid: Guid,
    /// The first PSN that this end expects to receive.
    pub(super) psn: Psn,
}

impl CmEnd {
    fn of(kind: Kind, mad: &Mad) -> Option<Self> {
        let (qpn, guid, psn) = match kind {
            Kind::Req => (req::LOCAL_QPN, req::LOCAL_CA_GUID, req::STARTING_PSN),
            Kind::Rep => (rep::LOCAL_QPN, rep::LOCAL_CA_GUID, rep::STARTING_PSN),
            _ => return None,
        };
        Some(Self {
            id: mad.get(cm::LOCAL_COMM_ID),
            qpn: mad.get(qpn),
            guid: mad.get(guid),
            psn: mad.get(psn),
        })
    }
}

#[derive(Debug)]
pub(crate) struct CmConnection {
    /// The envelope and hop of the first message seen. That is the REQ, unless the REQ was
    /// missed.
    pub(crate) envelope: Envelope,
    pub(crate) hop: Hop,
    pub(crate) active: Option<CmEnd>,
    passive: Option<CmEnd>,
    pub(super) service_port: Option<u16>,
    tid: u64,
    is_closed: bool,
    /// Each end's communication id, or 0 if unknown. Index 0 is the sender of `envelope`.
    ids: [CommId; 2],
    /// For each end, how often it has sent each kind of message.
    rounds: [[u32; Kind::ALL.len()]; 2],
}

impl CmConnection {
    /// The active and the passive end, from the REP until a REJ or DREP.
    pub(crate) fn open_ends(&self) -> Option<(CmEnd, CmEnd)> {
        self.active.zip(self.passive).filter(|_| !self.is_closed)
    }

    /// The connection's two flows, each with its sender and its receiver. `None` before the REP.
    pub(super) fn flows(&self) -> Option<[(FlowKey, CmEnd, CmEnd); 2]> {
        let (active, passive) = self.active.zip(self.passive)?;
        let forward = FlowKey {
            from: self.envelope.source,
            to: self.envelope.destination,
            qpn: passive.qpn,
        };
        let backward = forward.back_to(active.qpn);
        Some([(forward, active, passive), (backward, passive, active)])
    }

    fn end_at(&self, host: IpAddr) -> usize {
        usize::from(host != self.envelope.source)
    }

    fn count_round(&mut self, sender: IpAddr, kind: Kind) -> u32 {
        let round = &mut self.rounds[self.end_at(sender)][kind as usize - Kind::Req as usize];
        *round = round.saturating_add(1);
        *round
    }
}

/// A communication id, with the host that chose it and that host's peer.
type CommIdKey = (IpAddr, IpAddr, CommId);

#[derive(Debug)]
pub(crate) struct CmConnections {
    id_by_key: Recent<CommIdKey, ConnectionId>,
    /// Boxed, because most of a map's slots are empty.
    records: Recent<ConnectionId, Box<CmConnection>>,
    last_id: u64,
    /// The closed connections, and when to forget each.
    closed: VecDeque<(Instant, ConnectionId)>,
    limit: usize,
    now: Instant,
}

impl CmConnections {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            id_by_key: Recent::new(limit.saturating_mul(2)),
            records: Recent::new(limit),
            last_id: 0,
            closed: VecDeque::new(),
            limit,
            now: Instant::ZERO,
        }
    }

    pub(super) fn new_id(&mut self) -> ConnectionId {
        self.last_id += 1;
        ConnectionId(self.last_id)
    }

    pub(crate) fn get(&self, id: ConnectionId) -> Option<&CmConnection> {
        self.records.peek(&id).map(Box::as_ref)
    }

    /// The connections that have both ends and are not closed, oldest first.
    pub(crate) fn open(&self) -> Vec<ConnectionId> {
        let open = self
            .records
            .iter()
            .filter(|(_, record)| record.open_ends().is_some());
        let mut ids: Vec<_> = open.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids
    }

    pub(crate) fn close(&mut self, id: ConnectionId) {
        if let Some(record) = self.records.get_mut(&id)
            && !std::mem::replace(&mut record.is_closed, true)
            && self.closed.len() < self.limit
        {
            self.closed.push_back((self.now + KEEP_AFTER_CLOSE, id));
        }
    }

    /// Removes and returns a connection that closed at least `KEEP_AFTER_CLOSE` ago.
    pub(super) fn expire(&mut self, now: Instant) -> Option<(ConnectionId, CmConnection)> {
        self.now = now;
        let mut due = std::iter::from_fn(|| self.closed.pop_front_if(|(due, _)| *due <= now));
        let (_, id) = due.find(|(_, id)| self.records.peek(id).is_some_and(|it| it.is_closed))?;
        let record = self.records.remove(&id)?;
        let (first, second) = (record.envelope.source, record.envelope.destination);
        for key in [
            (first, second, record.ids[0]),
            (second, first, record.ids[1]),
        ] {
            if self.id_by_key.peek(&key) == Some(&id) {
                self.id_by_key.remove(&key);
            }
        }
        Some((id, *record))
    }

    /// Finds or creates a message's connection. Also returns whether it is the REP that joins two
    /// QPs.
    pub(super) fn observe(
        &mut self,
        hop: Hop,
        envelope: &Envelope,
        kind: Kind,
        mad: &Mad,
    ) -> (FlowPosition, bool) {
        let (own, other) = keys(envelope, kind, mad);
        let known = [other, own]
            .into_iter()
            .flatten()
            .find_map(|key| self.find(key, kind, mad));
        let id = known.unwrap_or_else(|| self.new_id());
        for key in [own, other].into_iter().flatten() {
            self.id_by_key.insert(key, id);
        }
        let new = || CmConnection {
            envelope: *envelope,
            hop,
            active: CmEnd::of(kind, mad).filter(|_| kind == Kind::Req),
            passive: None,
            service_port: match kind {
                Kind::Req => mad.get(req::SERVICE_ID).port(),
                Kind::SidrReq => mad.get(sidr_req::SERVICE_ID).port(),
                _ => None,
            },
            tid: mad.tid(),
            is_closed: false,
            ids: [CommId(0); 2],
            rounds: Default::default(),
        };
        let record = self.records.get_or_insert_with(id, || Box::new(new()));
        let sender = record.end_at(envelope.source);
        for (end, key) in [(sender, own), (1 - sender, other)] {
            record.ids[end] = key.map_or(record.ids[end], |(_, _, id)| id);
        }
        let joins = kind == Kind::Rep && record.passive != CmEnd::of(kind, mad);
        if joins {
            record.passive = CmEnd::of(kind, mad);
        }
        // A REQ that is sent again after its REJ was lost may yet be accepted.
        record.is_closed &= !joins;
        let place = FlowPosition {
            connection: Some(id),
            service_port: record.service_port,
            sender: Some(Qpn::GSI),
            number: None,
            round: Some(record.count_round(envelope.source, kind)),
        };
        if matches!(kind, Kind::Rej | Kind::Drep) {
            self.close(id);
        }
        (place, joins)
    }

    fn find(&mut self, key: CommIdKey, kind: Kind, mad: &Mad) -> Option<ConnectionId> {
        let id = *self.id_by_key.peek(&key)?;
        let record = self.records.peek(&id)?;
        // A host that has rebooted may open a new connection under an old id.
        let is_new = matches!(kind, Kind::Req | Kind::SidrReq)
            && (record.tid, record.active) != (mad.tid(), CmEnd::of(kind, mad));
        (!is_new).then_some(id)
    }
}

/// The sender's and the receiver's keys for the connection, if the message has their ids.
fn keys(envelope: &Envelope, kind: Kind, mad: &Mad) -> (Option<CommIdKey>, Option<CommIdKey>) {
    let (local, remote) = (mad.get(cm::LOCAL_COMM_ID), mad.get(cm::REMOTE_COMM_ID));
    let own = |id| (envelope.source, envelope.destination, id);
    let other = |id| (envelope.destination, envelope.source, id);
    // A REJ or an MRA has 0 for an id that was never chosen, or is not yet known.
    let nonzero = |id: CommId| Some(id).filter(|id| id.0 != 0);
    match kind {
        Kind::Req | Kind::SidrReq => (Some(own(local)), None),
        Kind::SidrRep => (None, Some(other(local))),
        _ => (nonzero(local).map(own), nonzero(remote).map(other)),
    }
}
