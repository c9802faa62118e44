//! The frames that one rule holds, in order of arrival.

use std::collections::BTreeMap;

use rockfall_clock::{Instant, TimerId};
use rustc_hash::FxHashMap;

use super::installed::RuleId;
use super::outputs::{Outputs, Timer};
use crate::flow::FlowKey;
use crate::{Direction, Injected, RuleName, TrackedFrame};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HeldFrameId(u64);

/// Groups the frames whose order matters to a receiver: one RoCE flow, or all frames that are not
/// RoCE, in one direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct OrderKey(Direction, Option<FlowKey>);

impl OrderKey {
    pub(super) fn of(seen: &TrackedFrame<'_>) -> Self {
        Self(seen.hop.direction, seen.flow())
    }
}

#[derive(Debug)]
struct HeldFrame {
    order_key: OrderKey,
    injected: Injected,
    timer: Option<TimerId>,
}

#[derive(Debug)]
pub(super) struct HeldFrames {
    rule: RuleId,
    name: RuleName,
    frames: BTreeMap<HeldFrameId, HeldFrame>,
    next_id: HeldFrameId,
    /// For `reorder`: the held frame of each key, and how many more frames must overtake it.
    waiting: FxHashMap<OrderKey, (HeldFrameId, u64)>,
}

impl HeldFrames {
    pub(super) fn new(rule: RuleId, name: RuleName) -> Self {
        Self {
            rule,
            name,
            frames: BTreeMap::new(),
            next_id: HeldFrameId::default(),
            waiting: FxHashMap::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.frames.len()
    }

    /// Holds a copy until `until`, if given, or until released. `None` at the memory limit.
    pub(super) fn hold(
        &mut self,
        seen: &TrackedFrame<'_>,
        until: Option<Instant>,
        outputs: &mut Outputs,
    ) -> Option<HeldFrameId> {
        if !outputs.reserve(seen.frame) {
            return None;
        }
        let id = self.next_id;
        self.next_id.0 += 1;
        let frame = HeldFrame {
            order_key: OrderKey::of(seen),
            injected: Injected {
                hop: seen.hop,
                rule: self.name.clone(),
                frame: seen.frame.to_vec(),
            },
            timer: until.map(|time| outputs.timers.insert(time, Timer::Release(self.rule, id))),
        };
        self.frames.insert(id, frame);
        outputs.counters.held += 1;
        Some(id)
    }

    pub(super) fn release(&mut self, id: HeldFrameId, outputs: &mut Outputs) {
        let Some(held) = self.frames.remove(&id) else {
            return;
        };
        if let Some(timer) = held.timer {
            outputs.timers.cancel(timer);
        }
        self.waiting.remove(&held.order_key);
        outputs.counters.held -= 1;
        outputs.push_reserved(held.injected);
    }

    pub(super) fn release_all(&mut self, outputs: &mut Outputs) {
        while let Some((&id, _)) = self.frames.first_key_value() {
            self.release(id, outputs);
        }
    }

    /// Arranges to release a held frame once `count` frames with the same key have overtaken it.
    pub(super) fn wait_behind(&mut self, order_key: OrderKey, id: HeldFrameId, count: u64) {
        self.waiting.insert(order_key, (id, count));
    }

    pub(super) fn is_waiting(&self, seen: &TrackedFrame<'_>) -> bool {
        !self.waiting.is_empty() && self.waiting.contains_key(&OrderKey::of(seen))
    }

    /// Counts a delivered frame as having overtaken the held frame with the same key.
    pub(super) fn overtake(&mut self, seen: &TrackedFrame<'_>, outputs: &mut Outputs) {
        if !self.waiting.is_empty()
            && let Some((id, remaining)) = self.waiting.get_mut(&OrderKey::of(seen))
        {
            *remaining -= 1;
            if *remaining == 0 {
                let id = *id;
                self.release(id, outputs);
            }
        }
    }
}
