//! The port's side of the transport: packet dispatch, timers, and round-robin transmission.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use rockfall_clock::Instant;
use rockfall_wire::{Packet, PacketSink, Qpn};

use crate::qp::Qp;
use crate::resources::Resources;
use crate::table::Table;
use crate::{Config, Counters, DropReason, Event, Object};

/// InfiniBand sets the numbers below this aside for management.
const FIRST_QPN: u32 = 16;

/// How QPs are numbered after [`Transport::reboot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// From [`Config::first_qpn`] again, so that a peer's old packets reach new QPs.
    Restart,
    /// Counting continues from the last number used.
    Continue,
}

/// The verbs objects of one port, and the protocol that they speak.
pub struct Transport {
    pub(crate) resources: Resources,
    pub(crate) qps: Table<Box<Qp>>,
    pub(crate) groups: BTreeMap<IpAddr, Vec<Qpn>>,
    /// The QPs that have something to send, in round-robin order. Some may have been destroyed.
    pub(crate) ready: VecDeque<Qpn>,
}

impl Transport {
    /// A transport with no objects.
    pub fn new(config: Config) -> Self {
        let qpns = FIRST_QPN..=Qpn::MULTICAST.get() - 1;
        let mut qps = Table::new(Object::Qp, qpns, config.limits.max_qp);
        qps.restart_at(config.first_qpn.get());
        Self {
            resources: Resources::new(config),
            qps,
            groups: BTreeMap::new(),
            ready: VecDeque::new(),
        }
    }

    /// The settings that it was made with.
    pub fn config(&self) -> &Config {
        &self.resources.config
    }

    /// Uses the completion statuses of the specification and of NICs, where rxe's differ.
    pub fn use_hardware_statuses(&mut self) {
        self.resources.has_hardware_statuses = true;
    }

    /// The transport's counters. A reboot does not clear them.
    pub fn counters(&self) -> &Counters {
        &self.resources.counters
    }

    /// Handles a packet for this port or a multicast group. The caller checks its ICRC and address.
    pub fn handle_packet(&mut self, now: Instant, packet: &Packet<'_>) {
        let qpn = packet.headers.bth.dest_qp;
        let members = match qpn {
            Qpn::MULTICAST => self.groups.get(&packet.envelope.destination),
            _ => None,
        };
        let receivers = members.map_or(std::slice::from_ref(&qpn), Vec::as_slice);
        for &receiver in receivers {
            let outcome = match self.qps.get_mut(receiver.get()) {
                Ok(qp) => {
                    let outcome = qp.handle_packet(now, packet, &mut self.resources);
                    qp.schedule(&mut self.ready, &mut self.resources);
                    outcome
                }
                Err(_) if receiver == Qpn::MULTICAST => Err(DropReason::NoGroup),
                Err(_) => Err(DropReason::UnknownQp),
            };
            if let Err(reason) = outcome {
                self.resources.counters.count_drop(reason);
            }
        }
    }

    /// Acts on every timer that is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(qpn) = self.resources.timers.expire(now) {
            if let Ok(qp) = self.qps.get_mut(qpn.get()) {
                qp.handle_timeout(now, &mut self.resources);
                qp.schedule(&mut self.ready, &mut self.resources);
            }
        }
    }

    /// When to call [`Transport::handle_timeout`]. It may turn out that nothing was due.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.resources.timers.next_deadline()
    }

    /// Whether [`Transport::poll_transmit`] has anything to do.
    pub fn wants_transmit(&self) -> bool {
        !self.ready.is_empty() || !self.resources.outbox.is_empty()
    }

    /// Builds packets until `sink` is full or none can be sent yet. QPs take turns.
    pub fn poll_transmit(&mut self, now: Instant, sink: &mut impl PacketSink) {
        self.poll_owed(sink);
        while sink.has_room()
            && let Some(qpn) = self.ready.pop_front()
        {
            if let Ok(qp) = self.qps.get_mut(qpn.get()) {
                qp.take_turn(now, sink, &mut self.resources);
                qp.schedule(&mut self.ready, &mut self.resources);
            }
        }
    }

    /// Sends only CNPs, and the pending ACKs and NAKs of QPs that have stopped. Call it before QP 1
    /// transmits, so that a DREQ cannot overtake the ACK of the last message.
    pub fn poll_owed(&mut self, sink: &mut impl PacketSink) {
        self.resources.counters.sent_pkts += self.resources.outbox.transmit(sink);
    }

    /// Takes the oldest event.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.resources.events.pop_front()
    }

    /// Forgets every object: nothing completes, and nothing more is sent. Old handles and keys
    /// become invalid.
    pub fn reboot(&mut self, numbering: Numbering) {
        self.resources.clear();
        self.qps.clear();
        self.groups.clear();
        self.ready.clear();
        if numbering == Numbering::Restart {
            self.qps.restart_at(self.resources.config.first_qpn.get());
        }
    }

    /// One line of text for each QP with unfinished sends: what it waits for. Sorted by QPN.
    pub fn outstanding(&self) -> Vec<String> {
        let waiting = self
            .qps
            .iter()
            .filter_map(|(qpn, qp)| Some((qpn, qp.outstanding()?)));
        let waiting: BTreeMap<_, _> = waiting.collect();
        let lines = waiting
            .iter()
            .map(|(qpn, what)| format!("QP {qpn:#x}: {what}"));
        lines.collect()
    }

    /// How many objects, groups and timers exist. It is zero once all has been destroyed.
    pub fn live_objects(&self) -> usize {
        self.qps.len() + self.groups.len() + self.resources.live_objects()
    }

    /// Prunes `ready` once it exceeds twice the number of QPs, since the link may never drain it.
    pub(crate) fn forget_destroyed_qps(&mut self) {
        if self.ready.len() > 2 * self.qps.len() {
            self.ready.retain(|qpn| self.qps.get(qpn.get()).is_ok());
        }
    }
}
