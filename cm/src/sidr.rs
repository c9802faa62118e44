//! Service id resolution (SIDR): a request and a reply, which find the UD QP of a service.

use std::net::IpAddr;

use rockfall_clock::Instant;
use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{
    Ece, IpHeader, Kind, LOCAL_COMM_ID, ServiceId, SidrStatus, sidr_rep, sidr_req,
};
use rockfall_wire::{Bth, CommId, Path, Qkey, Qpn};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::connection::with_ece;
use crate::error::Result;
use crate::port::Waiter;
use crate::service::{Admitted, ServiceName, sidr_reply, with_private_data};
use crate::tracker::Expiry;
use crate::{Address, CmTiming, Gsi, GsiError, GsiEvent};

/// A SIDR REQ to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolve {
    /// The path to the peer.
    pub path: Path,
    /// The service asked for.
    pub service: ServiceId,
    /// The source port number in rdma_cm's IP header. `None` picks one.
    pub source_port: Option<u16>,
    /// Up to 180 bytes, or 216 for a service that is not one of rdma_cm's.
    pub private_data: Vec<u8>,
    /// The timeout and retries.
    pub timing: CmTiming,
}

impl Resolve {
    /// A request with no private data and Linux's timing.
    pub fn new(path: Path, service: ServiceId) -> Self {
        Self {
            path,
            service,
            source_port: None,
            private_data: Vec::new(),
            timing: CmTiming::default(),
        }
    }
}

/// A received SIDR REQ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// Identifies the request until it is answered.
    pub id: CommId,
    /// The service asked for.
    pub service: ServiceId,
    /// The path back to the peer.
    pub path: Path,
    /// rdma_cm's IP header, for a service in one of its port spaces.
    pub ip: Option<IpHeader>,
    /// The private data after that header.
    pub private_data: Vec<u8>,
}

/// The QP that serves a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The QP's number.
    pub qpn: Qpn,
    /// The QP's Q_Key.
    pub qkey: Qkey,
    /// The vendor's options for enhanced connection establishment (ECE).
    pub ece: Ece,
    /// Up to 136 bytes.
    pub private_data: Vec<u8>,
}

impl Answer {
    /// The Q_Key of every QP in rdma_cm's UDP port space. Linux refuses any other there.
    pub const RDMA_UDP_QKEY: Qkey = Qkey(0x0123_4567);

    /// An answer for rdma_cm's UDP port space, with no private data.
    pub fn new(qpn: Qpn) -> Self {
        Self {
            qpn,
            qkey: Self::RDMA_UDP_QKEY,
            ece: Ece::default(),
            private_data: Vec::new(),
        }
    }
}

/// An unanswered SIDR REQ, and its peer.
#[derive(Debug)]
struct OpenLookup {
    peer: Address,
    request: Mad,
}

impl OpenLookup {
    /// The key by which a repeated request is recognised.
    fn origin(&self) -> (IpAddr, CommId) {
        (self.peer.path.remote, self.request.get(LOCAL_COMM_ID))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Lookups {
    sent: FxHashMap<CommId, OpenLookup>,
    received: FxHashMap<CommId, OpenLookup>,
    /// The [`OpenLookup::origin`] of each entry of `received`.
    origins: FxHashSet<(IpAddr, CommId)>,
}

impl Lookups {
    pub(crate) fn len(&self) -> usize {
        self.sent.len() + self.received.len()
    }

    pub(crate) fn handshakes(&self) -> usize {
        self.origins.len()
    }

    pub(crate) fn contains(&self, id: CommId) -> bool {
        self.sent.contains_key(&id) || self.received.contains_key(&id)
    }

    pub(crate) fn outstanding(&self) -> impl Iterator<Item = String> {
        let sent = self.sent.iter().map(|open| (open, "a SIDR REP"));
        let received = self
            .received
            .iter()
            .map(|open| (open, "the application's answer"));
        sent.chain(received).map(|((id, open), awaited)| {
            let (peer, service) = (
                open.peer.path.remote,
                ServiceName(open.request.get(sidr_req::SERVICE_ID)),
            );
            format!(
                "lookup {:#010x} of {service} with {peer} waits for {awaited}",
                id.0
            )
        })
    }
}

impl Gsi {
    /// Asks which QP serves a service. [`GsiEvent::Resolved`], [`GsiEvent::Unresolved`] or
    /// [`GsiEvent::Unreachable`] follows.
    pub fn resolve(&mut self, now: Instant, resolve: &Resolve) -> Result<CommId> {
        let (path, source_port) = (resolve.path, resolve.source_port);
        let (retry, id) = (resolve.timing.retry()?, self.new_id()?);
        let request = Kind::SidrReq
            .message(self.port.next_tid())
            .with(LOCAL_COMM_ID, id)
            .with(sidr_req::PKEY, Bth::DEFAULT_PKEY)
            .with(sidr_req::SERVICE_ID, resolve.service);
        let request = with_private_data(request, path, source_port, &resolve.private_data)?;
        self.port.send(path, request.clone());
        self.port.timers.start(now, Waiter::Lookup(id), retry);
        self.lookups.sent.insert(
            id,
            OpenLookup {
                peer: path.into(),
                request,
            },
        );
        Ok(id)
    }

    /// Answers a [`GsiEvent::Lookup`], which ends its id. If the answer is lost, the peer's next
    /// try is a new lookup.
    pub fn answer(&mut self, id: CommId, answer: &Answer) -> Result<()> {
        self.end_lookup(id, |request| {
            let reply = sidr_reply(request, SidrStatus::SUCCESS)
                .with(sidr_rep::QPN, answer.qpn)
                .with(sidr_rep::QKEY, answer.qkey)
                .with_area(sidr_rep::PRIVATE_DATA, &answer.private_data)?;
            with_ece(reply, answer.ece)
        })
    }

    pub(crate) fn reject_lookup(&mut self, id: CommId, private_data: &[u8]) -> Result<()> {
        self.end_lookup(id, |request| {
            let reply = sidr_reply(request, SidrStatus::REJECTED);
            Ok(reply.with_area(sidr_rep::PRIVATE_DATA, private_data)?)
        })
    }

    fn end_lookup(&mut self, id: CommId, reply: impl FnOnce(&Mad) -> Result<Mad>) -> Result<()> {
        let Some(open) = self.lookups.received.get(&id) else {
            let (call, state) = ("answer", "is not a peer's SIDR REQ");
            let exists = self.lookups.contains(id) || self.connections.contains(id);
            return Err(if exists {
                GsiError::WrongState { id, call, state }
            } else {
                GsiError::UnknownId(id)
            });
        };
        self.port.send(open.peer, reply(&open.request)?);
        self.lookups.origins.remove(&open.origin());
        self.lookups.received.remove(&id);
        Ok(())
    }

    pub(crate) fn destroy_lookup(&mut self, id: CommId) {
        if self.reject_lookup(id, &[]).is_err() {
            self.lookups.sent.remove(&id);
            self.port.timers.stop(Waiter::Lookup(id));
        }
    }

    pub(crate) fn handle_sidr_req(&mut self, from: Address, request: &Mad) {
        let open = OpenLookup {
            peer: from,
            request: request.clone(),
        };
        if self.lookups.origins.contains(&open.origin()) {
            self.port.counters.cm_duplicates += 1;
            return;
        }
        let service = request.get(sidr_req::SERVICE_ID);
        match self.admit(service, request.area(sidr_req::PRIVATE_DATA)) {
            Ok(Admitted {
                id,
                ip,
                private_data,
            }) => {
                self.lookups.origins.insert(open.origin());
                self.lookups.received.insert(id, open);
                self.port.report(GsiEvent::Lookup(Lookup {
                    id,
                    service,
                    path: from.path,
                    ip,
                    private_data,
                }));
            }
            Err(refusal) => self.refuse(from, request, refusal),
        }
    }

    pub(crate) fn handle_sidr_rep(&mut self, from: Address, reply: &Mad) {
        let id = reply.get(LOCAL_COMM_ID);
        let path = self.lookups.sent.get(&id).map(|open| open.peer.path);
        let Some(path) = path.filter(|path| path.remote == from.path.remote) else {
            self.port.counters.cm_unexpected += 1;
            return;
        };
        self.lookups.sent.remove(&id);
        self.port.timers.stop(Waiter::Lookup(id));
        let private_data = reply.area(sidr_rep::PRIVATE_DATA).to_vec();
        self.port.report(match reply.get(sidr_rep::STATUS) {
            SidrStatus::SUCCESS => {
                let (qpn, qkey) = (reply.get(sidr_rep::QPN), reply.get(sidr_rep::QKEY));
                let answer = Answer {
                    qpn,
                    qkey,
                    ece: Ece::of(reply),
                    private_data,
                };
                GsiEvent::Resolved { id, path, answer }
            }
            status => GsiEvent::Unresolved {
                id,
                status,
                private_data,
            },
        });
    }

    pub(crate) fn lookup_expired(&mut self, id: CommId, expiry: Expiry) {
        match (expiry, self.lookups.sent.get(&id)) {
            (Expiry::Repeat, Some(open)) => {
                self.port.counters.cm_retries += 1;
                self.port.send(open.peer, open.request.clone());
            }
            _ => {
                self.port.counters.cm_timeouts += 1;
                self.lookups.sent.remove(&id);
                self.port.report(GsiEvent::Unreachable { id });
            }
        }
    }
}
