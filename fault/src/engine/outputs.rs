//! The frames, effects, events and timers that rules have produced. One memory limit covers the
//! frames.

use std::collections::VecDeque;

use rockfall_clock::Wheel;

use super::held::HeldFrameId;
use super::host_events::HostEventId;
use super::installed::RuleId;
use super::links::LinkFaultId;
use crate::{Effect, FaultCounters, FaultEvent, Injected};

/// The bytes charged for a frame beyond its length, for its queue entry and its timer.
const FRAME_OVERHEAD: usize = 128;
const MAX_EVENTS: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub(super) enum Timer {
    /// A rule with no MATCH is due.
    Tick(RuleId),
    /// A held frame is due for release.
    Release(RuleId, HeldFrameId),
    /// A link fault ends, or begins again.
    Toggle(LinkFaultId),
    /// It is time to send another pause frame, before the last one expires.
    RenewPause(LinkFaultId),
    /// The `for` of a host event has run out.
    Undo(HostEventId),
}

#[derive(Debug, Default)]
pub(super) struct Outputs {
    pub(super) timers: Wheel<Timer>,
    pub(super) effects: VecDeque<Effect>,
    pub(super) events: VecDeque<FaultEvent>,
    pub(super) counters: FaultCounters,
    frames: VecDeque<Injected>,
    max_bytes: u64,
}

impl Outputs {
    pub(super) fn new(held_bytes: usize) -> Self {
        Self {
            max_bytes: held_bytes as u64,
            ..Self::default()
        }
    }

    /// Charges a frame to the memory limit. If it does not fit, counts an overflow instead.
    pub(super) fn reserve(&mut self, frame: &[u8]) -> bool {
        let fits = self.counters.held_bytes + cost(frame) <= self.max_bytes;
        match fits {
            true => self.counters.held_bytes += cost(frame),
            false => self.counters.overflow += 1,
        }
        fits
    }

    /// Queues a frame for which memory was [reserved](Self::reserve).
    pub(super) fn push_reserved(&mut self, frame: Injected) {
        self.frames.push_back(frame);
    }

    /// Queues a forged frame. It is charged but never refused, so that held frames cannot crowd out
    /// a reply or the end of a pause. The owner polls after every call, so few accumulate.
    pub(super) fn write(&mut self, frame: Injected) {
        self.counters.held_bytes += cost(&frame.frame);
        self.counters.written += 1;
        self.frames.push_back(frame);
    }

    pub(super) fn pop_frame(&mut self) -> Option<Injected> {
        let next = self.frames.pop_front()?;
        self.counters.held_bytes -= cost(&next.frame);
        Some(next)
    }

    pub(super) fn report(&mut self, event: FaultEvent) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
            self.counters.events_lost += 1;
        }
        self.events.push_back(event);
    }
}

fn cost(frame: &[u8]) -> u64 {
    (frame.len() + FRAME_OVERHEAD) as u64
}
