//! The frames that one rule keeps for later, in the order they came.

use std::collections::BTreeMap;

use rockfall_clock::{Instant, TimerId};
use rustc_hash::FxHashMap;

use super::installed::RuleId;
use super::outbox::{Outbox, Timer};
use crate::flow::FlowKey;
use crate::{Direction, Injected, Observed, RuleName};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// Frames whose order matters to their receiver: a flow, or all that is not RoCE.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lane(Direction, Option<FlowKey>);

impl Lane {
    pub(super) fn of(seen: &Observed<'_>) -> Self {
        Self(seen.direction, seen.flow())
    }
}

#[derive(Debug)]
struct Frame {
    lane: Lane,
    bytes: Vec<u8>,
    timer: Option<TimerId>,
}

#[derive(Debug)]
pub(super) struct Kept {
    rule: RuleId,
    name: RuleName,
    frames: BTreeMap<Ticket, Frame>,
    next: Ticket,
    /// For `reorder`: each lane's frame, and how many more are to overtake it.
    waiting: FxHashMap<Lane, (Ticket, u64)>,
}

impl Kept {
    pub(super) fn new(rule: RuleId, name: RuleName) -> Self {
        Self {
            rule,
            name,
            frames: BTreeMap::new(),
            next: Ticket::default(),
            waiting: FxHashMap::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.frames.len()
    }

    /// Keeps a copy until a time, or until it is released. `None` if there is no room.
    pub(super) fn keep(
        &mut self,
        seen: &Observed<'_>,
        until: Option<Instant>,
        outbox: &mut Outbox,
    ) -> Option<Ticket> {
        if !outbox.reserve(seen.frame) {
            return None;
        }
        let ticket = self.next;
        self.next.0 += 1;
        let frame = Frame {
            lane: Lane::of(seen),
            bytes: seen.frame.to_vec(),
            timer: until.map(|time| {
                outbox
                    .timers
                    .insert(time, Timer::Release(self.rule, ticket))
            }),
        };
        self.frames.insert(ticket, frame);
        outbox.counters.held += 1;
        Some(ticket)
    }

    pub(super) fn release(&mut self, ticket: Ticket, outbox: &mut Outbox) {
        let Some(Frame { lane, bytes, timer }) = self.frames.remove(&ticket) else {
            return;
        };
        if let Some(timer) = timer {
            outbox.timers.cancel(timer);
        }
        self.waiting.remove(&lane);
        outbox.counters.held -= 1;
        outbox.push_reserved(Injected {
            direction: lane.0,
            rule: self.name.clone(),
            frame: bytes,
        });
    }

    pub(super) fn release_all(&mut self, outbox: &mut Outbox) {
        while let Some((&ticket, _)) = self.frames.first_key_value() {
            self.release(ticket, outbox);
        }
    }

    /// Lets a kept frame go once `count` others of its lane have overtaken it.
    pub(super) fn wait_behind(&mut self, lane: Lane, ticket: Ticket, count: u64) {
        self.waiting.insert(lane, (ticket, count));
    }

    pub(super) fn is_waiting(&self, seen: &Observed<'_>) -> bool {
        !self.waiting.is_empty() && self.waiting.contains_key(&Lane::of(seen))
    }

    /// Takes note of a frame that is being delivered.
    pub(super) fn overtake(&mut self, seen: &Observed<'_>, outbox: &mut Outbox) {
        if !self.waiting.is_empty()
            && let Some((ticket, left)) = self.waiting.get_mut(&Lane::of(seen))
        {
            *left -= 1;
            if *left == 0 {
                let ticket = *ticket;
                self.release(ticket, outbox);
            }
        }
    }
}
