//! The hierarchical timer wheel: insert, cancel and expire cost the same however many are pending.
//!
//! Read a deadline as digits of six bits. A timer sits at the level of the highest digit in which
//! its deadline differs from the cursor, in the slot of that digit. So:
//!
//! - every timer on a level is due before any on the level above, and slots are in time order;
//! - a slot of level 0 holds one deadline, to the nanosecond;
//! - when the cursor enters a slot, its timers all move down, so each moves at most once a level;
//! - equal deadlines share a slot, which keeps them in the order of their insertion.

use std::num::NonZeroU32;

use slab::Slab;

use crate::Instant;

const DIGIT_BITS: u32 = 6;
const SLOTS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;
const NONE: u32 = u32::MAX;

/// Names a pending timer. Once that has expired or been cancelled, it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId {
    index: u32,
    serial: NonZeroU32,
}

#[derive(Debug)]
struct Timer<T> {
    deadline: u64,
    serial: NonZeroU32,
    previous: u32,
    next: u32,
    value: T,
}

/// A doubly linked list of timers.
#[derive(Clone, Copy, Debug)]
struct Slot {
    head: u32,
    tail: u32,
    /// No timer here is due sooner. Cancelling leaves it alone, as a search would cost too much.
    earliest: u64,
}

impl Slot {
    const EMPTY: Self = Self {
        head: NONE,
        tail: NONE,
        earliest: u64::MAX,
    };
}

/// Values that come due at their deadlines.
#[derive(Debug)]
pub struct Wheel<T> {
    timers: Slab<Timer<T>>,
    slots: Box<[[Slot; SLOTS]; LEVELS]>,
    /// A bit for each slot that holds a timer.
    occupied: [u64; LEVELS],
    cursor: u64,
    next_serial: NonZeroU32,
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Wheel<T> {
    /// A wheel with no timers.
    pub fn new() -> Self {
        Self {
            timers: Slab::new(),
            slots: Box::new([[Slot::EMPTY; SLOTS]; LEVELS]),
            occupied: [0; LEVELS],
            cursor: 0,
            next_serial: NonZeroU32::MIN,
        }
    }

    /// How many timers are pending.
    pub fn len(&self) -> usize {
        self.timers.len()
    }

    /// Whether no timer is pending.
    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    /// Starts a timer. One whose deadline has passed is due at once.
    pub fn insert(&mut self, deadline: Instant, value: T) -> TimerId {
        let serial = self.next_serial;
        self.next_serial = serial.checked_add(1).unwrap_or(NonZeroU32::MIN);
        let index = self.timers.insert(Timer {
            deadline: deadline.as_nanos().max(self.cursor),
            serial,
            previous: NONE,
            next: NONE,
            value,
        }) as u32;
        self.link(index);
        TimerId { index, serial }
    }

    /// Stops a timer and returns its value, if it was still pending.
    pub fn cancel(&mut self, id: TimerId) -> Option<T> {
        let timer = self.timers.get(id.index as usize)?;
        (timer.serial == id.serial).then(|| self.remove(id.index))
    }

    /// Takes the first timer that is due at `now`. Call it until it returns `None`.
    pub fn expire(&mut self, now: Instant) -> Option<T> {
        loop {
            let (level, digit) = self.first_occupied()?;
            let slot = self.slots[level][digit];
            if slot.earliest > now.as_nanos() {
                return None;
            }
            self.cursor = slot.earliest;
            if level == 0 {
                return Some(self.remove(slot.head));
            }
            self.move_down(level, digit);
        }
    }

    /// When to call [`expire`](Self::expire) next. It is never late, and is early only where it
    /// names the deadline of a cancelled timer.
    pub fn next_deadline(&self) -> Option<Instant> {
        let (level, digit) = self.first_occupied()?;
        Some(Instant::from_nanos(self.slots[level][digit].earliest))
    }

    fn first_occupied(&self) -> Option<(usize, usize)> {
        let level = self.occupied.iter().position(|&bits| bits != 0)?;
        Some((level, self.occupied[level].trailing_zeros() as usize))
    }

    fn place_of(&self, deadline: u64) -> (usize, usize) {
        let level = ((deadline ^ self.cursor) | 1).ilog2() / DIGIT_BITS;
        let digit = (deadline >> (level * DIGIT_BITS)) as usize % SLOTS;
        (level as usize, digit)
    }

    fn move_down(&mut self, level: usize, digit: usize) {
        let mut index = self.slots[level][digit].head;
        self.vacate(level, digit);
        while index != NONE {
            let next = self.timers[index as usize].next;
            self.link(index);
            index = next;
        }
    }

    fn vacate(&mut self, level: usize, digit: usize) {
        self.slots[level][digit] = Slot::EMPTY;
        self.occupied[level] &= !(1 << digit);
    }

    fn link(&mut self, index: u32) {
        let deadline = self.timers[index as usize].deadline;
        let (level, digit) = self.place_of(deadline);
        let slot = &mut self.slots[level][digit];
        let previous = std::mem::replace(&mut slot.tail, index);
        match previous {
            NONE => slot.head = index,
            _ => self.timers[previous as usize].next = index,
        }
        slot.earliest = slot.earliest.min(deadline);
        self.occupied[level] |= 1 << digit;
        let timer = &mut self.timers[index as usize];
        (timer.previous, timer.next) = (previous, NONE);
    }

    fn remove(&mut self, index: u32) -> T {
        let timer = self.timers.remove(index as usize);
        let (level, digit) = self.place_of(timer.deadline);
        let slot = &mut self.slots[level][digit];
        match timer.previous {
            NONE => slot.head = timer.next,
            previous => self.timers[previous as usize].next = timer.next,
        }
        match timer.next {
            NONE => slot.tail = timer.previous,
            next => self.timers[next as usize].previous = timer.previous,
        }
        if slot.head == NONE {
            self.vacate(level, digit);
        }
        timer.value
    }
}
