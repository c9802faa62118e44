//! The state that all QPs share. It is separate so that it can be borrowed together with one QP.

use std::collections::VecDeque;

use rockfall_clock::Wheel;
use rockfall_wire::Qpn;

use crate::memory::keys::Keys;
use crate::outbox::Outbox;
use crate::queue::cq::{CqState, Overrun};
use crate::queue::srq::SharedQueue;
use crate::table::{Table, Users};
use crate::{Config, Counters, Cq, Event, Object, Wc, WcStatus};

pub(crate) struct Resources {
    pub(crate) config: Config,
    pub(crate) pds: Table<Users>,
    pub(crate) keys: Keys,
    pub(crate) cqs: Table<CqState>,
    pub(crate) srqs: Table<SharedQueue>,
    /// At most one entry for each QP.
    pub(crate) timers: Wheel<Qpn>,
    pub(crate) events: VecDeque<Event>,
    pub(crate) outbox: Outbox,
    pub(crate) counters: Counters,
    pub(crate) has_hardware_statuses: bool,
}

impl Resources {
    pub(crate) fn new(config: Config) -> Self {
        let limits = &config.limits;
        Self {
            pds: Table::new(Object::Pd, 1..=u32::MAX, limits.max_pd),
            keys: Keys::new(limits),
            cqs: Table::new(Object::Cq, 1..=u32::MAX, limits.max_cq),
            srqs: Table::new(Object::Srq, 1..=u32::MAX, limits.max_srq),
            timers: Wheel::default(),
            events: VecDeque::new(),
            outbox: Outbox::default(),
            counters: Counters::default(),
            has_hardware_statuses: false,
            config,
        }
    }

    /// Drops every object, timer, event and queued packet. Object numbers keep counting up.
    pub(crate) fn clear(&mut self) {
        self.pds.clear();
        self.keys.clear();
        self.cqs.clear();
        self.srqs.clear();
        self.timers = Wheel::default();
        self.events.clear();
        self.outbox = Outbox::default();
    }

    pub(crate) fn live_objects(&self) -> usize {
        let keys = self.keys.regions.len() + self.keys.windows.len();
        self.pds.len() + keys + self.cqs.len() + self.srqs.len() + self.timers.len()
    }

    /// `hardware_status` after `use_hardware_statuses`, and otherwise `rxe_status`.
    pub(crate) fn status(&self, rxe_status: WcStatus, hardware_status: WcStatus) -> WcStatus {
        match self.has_hardware_statuses {
            true => hardware_status,
            false => rxe_status,
        }
    }

    pub(crate) fn complete(&mut self, cq: Cq, wc: Wc) -> Result<(), Overrun> {
        let cq = self.cqs.get_mut(cq.0).map_err(|_| Overrun)?;
        cq.push(wc, &mut self.events)
    }

    /// Completes work, and ignores a CQ overrun, which the CQ's own event reports.
    pub(crate) fn complete_or_lose(&mut self, cq: Cq, wc: Wc) {
        self.complete(cq, wc).ok();
    }
}
