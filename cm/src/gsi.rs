//! QP 1 as the application drives it: checks what arrives, and hands it to the CM or to an agent.

use std::convert::Infallible;

use rockfall_clock::Instant;
use rockfall_wire::mad::cm::{self, Kind, ServiceId};
use rockfall_wire::mad::{MAD_LEN, Mad, header};
use rockfall_wire::{Headers, Packet, PacketSink, Psn, Qkey, Qpn, source_port};
use rustc_hash::FxHashSet;

use crate::agent::Agents;
use crate::connection::Connections;
use crate::error::Result;
use crate::port::{GsiPort, Waiter};
use crate::service::Refusal;
use crate::sidr::Lookups;
use crate::{Address, GsiConfig, GsiEvent, GsiLimits};

/// A port's general services interface: the connection manager and the MAD agents.
#[derive(Debug)]
pub struct Gsi {
    pub(crate) port: GsiPort,
    pub(crate) listeners: FxHashSet<ServiceId>,
    /// See [`Gsi::share_service`].
    pub(crate) shared_services: FxHashSet<ServiceId>,
    pub(crate) connections: Connections,
    pub(crate) lookups: Lookups,
    pub(crate) agents: Agents,
    next_psn: Psn,
}

impl Gsi {
    /// QP 1 with no listener and no agent.
    pub fn new(config: GsiConfig) -> Self {
        Self {
            port: GsiPort::new(config),
            listeners: FxHashSet::default(),
            shared_services: FxHashSet::default(),
            connections: Connections::default(),
            lookups: Lookups::default(),
            agents: Agents::default(),
            next_psn: Psn::default(),
        }
    }

    /// Handles a packet for which [`Packet::is_mad`] holds. The caller checks its ICRC and address.
    pub fn handle_packet(&mut self, now: Instant, packet: &Packet<'_>) {
        let counters = &mut self.port.counters;
        let Headers { bth, deth, .. } = packet.headers;
        let Some(deth) = deth.filter(|deth| deth.qkey == Qkey::GSI && bth.in_default_partition())
        else {
            counters.mad_drop_bad_key += 1;
            return;
        };
        let mad = Mad::parse(packet.payload).ok();
        let Some(mad) = mad.filter(|mad| !mad.class().is_subnet_management()) else {
            counters.mad_drop_malformed += 1;
            return;
        };
        let from = Address {
            path: packet.envelope.return_path(),
            qpn: deth.src_qp,
        };
        let kind = Kind::of(&mad);
        counters.count_received(kind);
        match kind {
            Some(kind) => self.handle_cm(now, from, kind, &mad),
            None => self.agents.handle_mad(&mut self.port, now, from, &mad),
        }
    }

    fn handle_cm(&mut self, now: Instant, from: Address, kind: Kind, mad: &Mad) {
        let known_version = mad.get(header::CLASS_VERSION) == cm::CLASS_VERSION;
        match kind {
            Kind::Req | Kind::SidrReq if !known_version => {
                self.refuse(from, mad, Refusal::ClassVersion)
            }
            _ if !known_version => self.port.counters.cm_unexpected += 1,
            Kind::Req => self.handle_req(now, from, mad),
            Kind::Mra => self.handle_mra(now, from, mad),
            Kind::Rej => self.handle_rej(now, from, mad),
            Kind::Rep => self.handle_rep(now, from, mad),
            Kind::Rtu => self.handle_rtu(from, mad),
            Kind::Dreq => self.handle_dreq(now, from, mad),
            Kind::Drep => self.handle_drep(now, from, mad),
            Kind::SidrReq => self.handle_sidr_req(from, mad),
            Kind::SidrRep => self.handle_sidr_rep(from, mad),
            Kind::Lap => self.handle_lap(from, mad),
            Kind::Apr => self.port.counters.cm_unexpected += 1,
        }
    }

    /// Handles every timeout that has expired at `now`.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some((waiter, expiry)) = self.port.timers.expire(now) {
            match waiter {
                Waiter::Connection(id) => self.connection_expired(now, id, expiry),
                Waiter::Lookup(id) => self.lookup_expired(id, expiry),
                Waiter::Sender(key) => self.agents.sender_expired(&mut self.port, key, expiry),
                Waiter::Receiver(key) => self.agents.receiver_expired(&mut self.port, key),
            }
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.port.timers.next_deadline()
    }

    /// Whether [`poll_transmit`](Self::poll_transmit) has anything to send.
    pub fn wants_transmit(&self) -> bool {
        !self.port.outbox.is_empty() || self.agents.has_ready_segment()
    }

    /// Sends MADs while the sink has room. RMPP segments go last, so they delay no handshake.
    pub fn poll_transmit(&mut self, _now: Instant, sink: &mut impl PacketSink) {
        while sink.has_room() {
            let queued = self.port.outbox.pop_front();
            let Some((to, mad)) = queued.or_else(|| self.agents.next_segment()) else {
                return;
            };
            let mut headers = Headers::mad(self.next_psn);
            headers.bth.dest_qp = to.qpn;
            self.next_psn += 1;
            self.port.counters.count_sent(Kind::of(&mad));
            let Ok(()) = sink.send(
                &to.path,
                source_port(Qpn::GSI),
                &headers,
                MAD_LEN,
                |payload| {
                    payload.copy_from_slice(mad.as_bytes());
                    Ok::<_, Infallible>(())
                },
            );
        }
    }

    /// Takes the oldest event.
    pub fn poll_event(&mut self) -> Option<GsiEvent> {
        self.port.events.pop_front()
    }

    /// Sends one MAD as it is, on behalf of no agent. Nothing waits for an answer to it.
    pub fn send_raw(&mut self, to: impl Into<Address>, mad: Mad) -> Result<()> {
        self.port.check_outbox()?;
        self.port.send(to, mad);
        Ok(())
    }

    /// Forgets every listener, connection and agent, and sends nothing to peers. Counters are kept.
    pub fn reboot(&mut self) {
        self.port.forget();
        self.listeners.clear();
        self.shared_services.clear();
        self.connections = Connections::default();
        self.lookups = Lookups::default();
        self.agents = Agents::default();
    }

    /// The limits, to read or to change. Lowering one ends nothing that is already there.
    pub fn limits_mut(&mut self) -> &mut GsiLimits {
        &mut self.port.config.limits
    }

    /// Every counter, by name.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        self.port.counters.named()
    }

    /// One line of text for each unfinished handshake, disconnect, lookup or MAD transaction.
    pub fn outstanding(&self) -> Vec<String> {
        let cm = self
            .connections
            .outstanding()
            .chain(self.lookups.outstanding());
        let mut lines: Vec<_> = cm.chain(self.agents.outstanding()).collect();
        lines.sort();
        lines
    }

    /// How many listeners, shared services, communication ids, agents and transfers there are.
    pub fn objects(&self) -> usize {
        self.listeners.len() + self.shared_services.len() + self.id_count() + self.agents.len()
    }

    /// How many timers are pending.
    pub fn timers(&self) -> usize {
        self.port.timers.pending()
    }
}
