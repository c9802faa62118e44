//! The hierarchical timer wheel: insert, cancel and expire cost the same however many are pending.
//!
//! Read a deadline as digits of six bits. A timer sits at the level of the highest digit in which
//! its deadline differs from the cursor (the wheel's own time), in the slot of that digit. So:
//!
//! - every timer on a level is due before any on the level above, and slots are in time order;
//! - a slot of level 0 holds one deadline, to the nanosecond;
//! - when the cursor enters a slot, its timers all move down, so each moves at most once a level;
//! - equal deadlines share a slot, which keeps them in the order of their insertion.
//!
//! A slot is an array, since following a linked list through a million timers misses the cache at
//! every step. Cancelling only clears a timer's pending bit. Its entry is removed when the slot
//! moves down, or sooner if most of the slot's entries are cancelled.

use std::collections::VecDeque;

use crate::Instant;
use crate::serials::{Serial, Serials};

const DIGIT_BITS: u32 = 6;
const SLOTS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;
/// A slot is compacted when its entries exceed four times its pending timers by more than this.
const COMPACTION_SLACK: usize = 64;
/// An empty slot keeps room for up to this many timers, so that it seldom allocates.
const KEPT_CAPACITY: usize = 2048;
/// The slots of the levels that turn within about a second.
const NEAR_SLOTS: usize = 5 * SLOTS;
/// What a later slot keeps. Its level takes a minute or more to turn, so more room would lie idle.
const KEPT_FAR_CAPACITY: usize = 4;

/// The handle of a pending timer. It is invalid once the timer has expired or been cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId {
    serial: Serial,
    deadline: u64,
}

#[derive(Debug)]
struct WheelSlot<T> {
    /// In the order in which they entered the slot. Includes cancelled timers.
    timers: VecDeque<(TimerId, T)>,
    /// How many of them are pending.
    live: usize,
    /// A lower bound on the slot's deadlines. Cancelling does not update it, as that needs a
    /// search.
    earliest: u64,
}

impl<T> WheelSlot<T> {
    const EMPTY: Self = Self {
        timers: VecDeque::new(),
        live: 0,
        earliest: u64::MAX,
    };
}

/// Values that come due at their deadlines.
#[derive(Debug)]
pub struct Wheel<T> {
    /// `SLOTS` for each level, from level 0 up to the highest level that has been used.
    slots: Vec<WheelSlot<T>>,
    /// For each level, a bit for each slot that holds a pending timer.
    occupied: [u64; LEVELS],
    pending: Serials,
    cursor: u64,
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            occupied: [0; LEVELS],
            pending: Serials::default(),
            cursor: 0,
        }
    }
}

impl<T> Wheel<T> {
    /// How many timers are pending.
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    /// Whether no timer is pending.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Starts a timer. One whose deadline has passed is due at once.
    pub fn insert(&mut self, deadline: Instant, value: T) -> TimerId {
        let id = TimerId {
            serial: self.pending.issue(),
            deadline: deadline.as_nanos().max(self.cursor),
        };
        self.place(id, value);
        id
    }

    /// Whether a timer has neither expired nor been cancelled.
    pub fn is_pending(&self, id: TimerId) -> bool {
        self.pending.contains(id.serial)
    }

    /// Stops a timer, and says whether it was still pending.
    pub fn cancel(&mut self, id: TimerId) -> bool {
        let was_pending = self.pending.remove(id.serial);
        if was_pending {
            self.decrement_live(self.slot_of(id.deadline));
        }
        was_pending
    }

    /// Takes the first timer that is due at `now`. Call it until it returns `None`.
    pub fn expire(&mut self, now: Instant) -> Option<T> {
        loop {
            let index = self.first_occupied()?;
            let slot = &mut self.slots[index];
            if slot.earliest > now.as_nanos() {
                return None;
            }
            self.cursor = slot.earliest;
            // A slot's only timer can expire without moving down first.
            let is_sole_due = slot.timers.len() == 1 && slot.timers[0].0.deadline == slot.earliest;
            if index >= SLOTS && !is_sole_due {
                self.move_down(index);
            } else if let Some((id, value)) = slot.timers.pop_front()
                && self.pending.remove(id.serial)
            {
                self.decrement_live(index);
                return Some(value);
            }
        }
    }

    /// When to call [`expire`](Self::expire) next. Never late, but it may be the earlier deadline
    /// of a cancelled timer.
    pub fn next_deadline(&self) -> Option<Instant> {
        if self.is_empty() {
            return None;
        }
        let slot = &self.slots[self.first_occupied()?];
        Some(Instant::from_nanos(slot.earliest))
    }

    fn first_occupied(&self) -> Option<usize> {
        let level = self.occupied.iter().position(|&bits| bits != 0)?;
        Some(level * SLOTS + self.occupied[level].trailing_zeros() as usize)
    }

    fn slot_of(&self, deadline: u64) -> usize {
        let level = ((deadline ^ self.cursor) | 1).ilog2() / DIGIT_BITS;
        level as usize * SLOTS + (deadline >> (level * DIGIT_BITS)) as usize % SLOTS
    }

    // Without inlining, passing `id` through memory causes a store forwarding stall.
    #[inline(always)]
    fn place(&mut self, id: TimerId, value: T) {
        let index = self.slot_of(id.deadline);
        if index >= self.slots.len() {
            self.grow_to_slot(index);
        }
        let slot = &mut self.slots[index];
        slot.timers.push_back((id, value));
        slot.live += 1;
        slot.earliest = slot.earliest.min(id.deadline);
        self.occupied[index / SLOTS] |= 1 << (index % SLOTS);
    }

    #[cold]
    fn grow_to_slot(&mut self, index: usize) {
        let len = (index + 1).next_multiple_of(SLOTS);
        self.slots.resize_with(len, || WheelSlot::EMPTY);
    }

    fn move_down(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        let all_live = slot.live == slot.timers.len();
        let mut timers = std::mem::take(&mut slot.timers);
        while let Some((id, value)) = timers.pop_front() {
            if all_live || self.pending.contains(id.serial) {
                self.place(id, value);
            }
        }
        self.slots[index].timers = timers;
        self.vacate(index);
    }

    /// Counts one pending timer fewer in a slot, and compacts or empties the slot if needed.
    fn decrement_live(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        slot.live -= 1;
        if slot.live == 0 {
            self.vacate(index);
        } else if slot.timers.len() > 4 * slot.live + COMPACTION_SLACK {
            (slot.timers).retain(|(id, _)| self.pending.contains(id.serial));
            slot.timers.shrink_to(2 * slot.live + COMPACTION_SLACK);
        }
    }

    fn vacate(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        slot.timers.clear();
        let kept = match index {
            ..NEAR_SLOTS => KEPT_CAPACITY,
            _ => KEPT_FAR_CAPACITY,
        };
        if slot.timers.capacity() > kept {
            slot.timers = VecDeque::new();
        }
        (slot.live, slot.earliest) = (0, u64::MAX);
        self.occupied[index / SLOTS] &= !(1 << (index % SLOTS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cancelled_timers_do_not_pile_up_beside_a_pending_one() {
        let (mut wheel, deadline) = (Wheel::default(), Instant::from_nanos(1 << 40));
        wheel.insert(deadline, "kept");
        let first = wheel.insert(deadline, "cancelled");
        assert!(wheel.cancel(first));
        for _ in 0..10_000 {
            let id = wheel.insert(deadline, "cancelled");
            assert!(!wheel.cancel(first) && wheel.cancel(id));
        }
        let room: usize = wheel.slots.iter().map(|it| it.timers.capacity()).sum();
        assert!(room <= 4 * COMPACTION_SLACK, "{room}");
        assert_eq!(wheel.expire(deadline), Some("kept"));
        assert_eq!(wheel.expire(deadline), None);
    }

    #[test]
    fn an_hour_of_long_timers_leaves_no_more_room_than_one_burst() {
        const BURST: usize = 100;
        let mut wheel = Wheel::default();
        for minute in 1..=60 {
            let deadline = Instant::from_nanos(minute * 60_000_000_000);
            let ids = [(); BURST].map(|()| wheel.insert(deadline, ()));
            assert!(ids[1..].iter().all(|&id| wheel.cancel(id)));
            assert_eq!(wheel.expire(deadline), Some(()));
        }
        let far = &wheel.slots[NEAR_SLOTS..];
        let room: usize = far.iter().map(|it| it.timers.capacity()).sum();
        assert!(room <= BURST, "{room}");
    }
}
