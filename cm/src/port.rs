//! What the CM and the agents share: the timers, the output queues and the id generators.

use std::collections::VecDeque;

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use rockfall_wire::mad::Mad;
use rockfall_wire::{CommId, Path, Psn, Qpn};

use crate::agent::MessageKey;
use crate::counters::GsiCounters;
use crate::error::Result;
use crate::tracker::Tracker;
use crate::{GsiConfig, GsiEvent};

/// Where a MAD came from, or goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The path to the peer.
    pub path: Path,
    /// The peer's QP. A request may come from any UD QP, and is answered there.
    pub qpn: Qpn,
}

impl From<Path> for Address {
    /// QP 1 at the end of the path.
    fn from(path: Path) -> Self {
        Self {
            path,
            qpn: Qpn::GSI,
        }
    }
}

/// What a timer belongs to, and what that waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Waiter {
    /// A connection, for an answer or for the end of timewait.
    Connection(CommId),
    /// A SIDR REQ, for its REP.
    Lookup(CommId),
    /// An agent's message, for an ACK or a response.
    Sender(MessageKey),
    /// An incoming RMPP transfer, for its last segment, and then until it is forgotten.
    Receiver(MessageKey),
}

#[derive(Debug)]
pub(crate) struct GsiPort {
    pub(crate) config: GsiConfig,
    pub(crate) counters: GsiCounters,
    pub(crate) timers: Tracker,
    pub(crate) outbox: VecDeque<(Address, Mad)>,
    pub(crate) events: VecDeque<GsiEvent>,
    random: ChaCha8Rng,
    last_id: u32,
    last_tid: u64,
    last_agent: u64,
}

impl GsiPort {
    pub(crate) fn new(config: GsiConfig) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(config.seed);
        random.set_stream(config.guid.0);
        Self {
            config,
            counters: GsiCounters::default(),
            timers: Tracker::default(),
            outbox: VecDeque::new(),
            events: VecDeque::new(),
            last_id: random.next_u32(),
            last_tid: random.next_u64(),
            last_agent: 0,
            random,
        }
    }

    /// Drops timers and queues. Ids keep counting, so no peer mistakes a new id for an old one.
    pub(crate) fn forget(&mut self) {
        self.timers = Tracker::default();
        self.outbox.clear();
        self.events.clear();
    }

    /// Queues a MAD that advances an exchange. If the queue is full, it is lost, as on a network.
    pub(crate) fn send(&mut self, to: impl Into<Address>, mad: Mad) {
        self.enqueue(to.into(), mad, self.config.limits.queued_mads);
    }

    /// Queues a MAD that a peer can trigger any number of times, such as a refusal. These may use
    /// only half the queue, which leaves room for those of [`Self::send`].
    pub(crate) fn send_low_priority(&mut self, to: impl Into<Address>, mad: Mad) {
        self.enqueue(to.into(), mad, self.config.limits.queued_mads / 2);
    }

    fn enqueue(&mut self, to: Address, mad: Mad, limit: usize) {
        if self.outbox.len() < limit {
            self.outbox.push_back((to, mad));
        } else {
            self.counters.mad_drop_queue_full += 1;
        }
    }

    /// Refuses the application's call if no further MAD can be queued.
    pub(crate) fn check_outbox(&self) -> Result<()> {
        let limit = self.config.limits.queued_mads;
        crate::error::check_room_under("queued_mads", limit, self.outbox.len())
    }

    pub(crate) fn report(&mut self, event: GsiEvent) {
        self.events.push_back(event);
    }

    /// Whether the event queue has room for a new request from a peer.
    pub(crate) fn has_room_for_events(&self) -> bool {
        self.events.len() < self.config.limits.queued_events
    }

    pub(crate) fn next_id(&mut self) -> CommId {
        // On the wire, zero stands for an id that is not known yet.
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        CommId(self.last_id)
    }

    pub(crate) fn next_tid(&mut self) -> u64 {
        self.last_tid = self.last_tid.wrapping_add(1);
        self.last_tid
    }

    pub(crate) fn next_agent(&mut self) -> u64 {
        self.last_agent += 1;
        self.last_agent
    }

    pub(crate) fn random_psn(&mut self) -> Psn {
        Psn::new(self.random.next_u32())
    }
}
