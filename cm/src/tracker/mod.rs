//! The response tracker: who waits for an answer, until when, and with how many tries left.
//!
//! Linux keeps these in a list sorted by deadline, which a few far deadlines make slow to walk.
//! Here they are on the timer wheel, so starting, prolonging and ending a wait cost the same
//! whatever else is pending. A key has at most one timer.
//!
//! With many waits, fetching one from memory still gets slower. A processor can have many
//! such reads under way at once, so a large tracker batches its changes and expiries, and
//! prefetches the memory for a whole batch before it acts on any of it.

mod changes;
mod index;

use std::collections::VecDeque;
use std::time::Duration;

use rockfall_clock::{Instant, TimerId, Wheel};
use slab::Slab;

use self::changes::{IndexChange, IndexChanges};
use self::index::{Index, IndexEntry, hash_of};
pub use crate::port::Waiter;

/// Up to this many waits, changes are applied at once, since batching them gains nothing.
const MAX_WAITS_IN_CACHE: usize = 4096;
/// The most changes, or expiries, whose memory is fetched together.
const BATCH: usize = 256;

/// How long to wait for an answer, and how many times to ask again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// The wait after each try.
    pub timeout: Duration,
    /// The tries after the first.
    pub retries: u16,
}

impl Retry {
    /// One wait, with nothing to repeat.
    pub const fn once(timeout: Duration) -> Self {
        Self {
            timeout,
            retries: 0,
        }
    }
}

impl Default for Retry {
    /// Four tries, with the 2 s that Linux waits for an RMPP ACK.
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(2),
            retries: 3,
        }
    }
}

/// What a waiter must do now that its time is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// Ask again. The next wait has begun.
    Repeat,
    /// Give up. The key is no longer tracked.
    Exhausted,
}

/// One wait, in one cache line. A [`Retry`] field would not fit, because of its padding.
#[derive(Debug)]
#[repr(align(64))]
struct PendingWait {
    key: Waiter,
    timer: TimerId,
    timeout_nanos: u64,
    retries: u16,
}

/// The waits that are pending, by key and by deadline.
#[derive(Debug, Default)]
pub struct Tracker {
    waits: Slab<PendingWait>,
    index: Index,
    wheel: Wheel<IndexEntry>,
    changes: IndexChanges,
    /// Taken off the wheel, and not yet reported.
    due: VecDeque<IndexEntry>,
}

impl Tracker {
    /// Begins a wait, in place of any that the key had.
    // Without inlining, passing `key` through memory causes a store forwarding stall.
    #[inline(always)]
    pub fn start(&mut self, now: Instant, key: Waiter, retry: Retry) {
        let (hash, place) = (hash_of(&key), self.waits.vacant_key() as u32);
        let entry = IndexEntry { hash, place };
        let timer = self.wheel.insert(now + retry.timeout, entry);
        self.waits.insert(PendingWait {
            key,
            timer,
            timeout_nanos: u64::try_from(retry.timeout.as_nanos()).unwrap_or(u64::MAX),
            retries: retry.retries,
        });
        match self.is_batching() {
            true => self.add_to_batch(IndexChange::Start(entry)),
            false => self.add_to_index(entry),
        }
    }

    /// Restarts the key's wait, if it has one. `timeout` also applies to its remaining retries.
    pub fn prolong(&mut self, now: Instant, key: Waiter, timeout: Duration) {
        self.apply_changes();
        if let Some(entry) = self.find(&key, hash_of(&key)) {
            let retries = self.waits[entry.place as usize].retries;
            self.start(now, key, Retry { timeout, retries });
        }
    }

    /// Ends the key's wait, if it has one.
    #[inline(always)]
    pub fn stop(&mut self, key: Waiter) {
        let hash = hash_of(&key);
        match self.is_batching() {
            true => self.add_to_batch(IndexChange::Stop { key, hash }),
            false => self.end_wait(self.find(&key, hash)),
        }
    }

    /// Reports the earliest wait that has timed out, and restarts it if it has a retry left.
    pub fn expire(&mut self, now: Instant) -> Option<(Waiter, Expiry)> {
        while self.is_batching() {
            if self.is_large() {
                self.refill_due(now);
                if !self.changes.has_hash(self.due.front()?.hash) {
                    break;
                }
            }
            self.apply_changes();
        }
        let entry = self.due.pop_front().or_else(|| self.wheel.expire(now))?;
        let wait = self.remove(entry);
        let Some(retries) = wait.retries.checked_sub(1) else {
            return Some((wait.key, Expiry::Exhausted));
        };
        let timeout = Duration::from_nanos(wait.timeout_nanos);
        self.start(now, wait.key, Retry { timeout, retries });
        Some((wait.key, Expiry::Repeat))
    }

    /// When to call [`expire`](Self::expire) next. It may turn out that nothing was due.
    pub fn next_deadline(&self) -> Option<Instant> {
        match self.due.is_empty() {
            true => self.wheel.next_deadline(),
            false => Some(Instant::ZERO),
        }
    }

    /// How many waits there are. While changes are batched, stopped or replaced ones may count too.
    pub fn pending(&self) -> usize {
        self.waits.len()
    }

    fn is_large(&self) -> bool {
        self.waits.len() > MAX_WAITS_IN_CACHE
    }

    fn is_batching(&self) -> bool {
        self.is_large() || !self.changes.list.is_empty()
    }

    #[inline(always)]
    fn add_to_batch(&mut self, change: IndexChange) {
        self.changes.push(change);
        if self.changes.list.len() == BATCH {
            self.apply_changes();
        }
    }

    /// Applies the batched changes. Each pass first loads the memory that the next pass reads.
    fn apply_changes(&mut self) {
        let changes = self.changes.take();
        load_into_cache(
            changes
                .iter()
                .map(|change| self.index.prefetch(change.hash())),
        );
        let (mut places, mut count) = ([0; BATCH], 0);
        let stops = changes
            .iter()
            .filter(|it| matches!(it, IndexChange::Stop { .. }));
        for entry in stops.filter_map(|stop| self.index.find(stop.hash(), |_| true)) {
            places[count] = entry.place as usize;
            count += 1;
        }
        let waits = || places[..count].iter().map(|&place| &self.waits[place]);
        load_into_cache(waits().map(|wait| wait.retries.into()));
        load_into_cache(waits().map(|wait| self.wheel.is_pending(wait.timer).into()));
        for change in &changes {
            match change {
                IndexChange::Start(entry) => self.add_to_index(*entry),
                IndexChange::Stop { key, hash } => self.end_wait(self.find(key, *hash)),
            }
        }
    }

    fn add_to_index(&mut self, entry: IndexEntry) {
        self.end_wait(self.find(&self.waits[entry.place as usize].key, entry.hash));
        self.index.insert(entry);
    }

    #[inline]
    fn end_wait(&mut self, found: Option<IndexEntry>) {
        if let Some(entry) = found {
            let timer = self.remove(entry).timer;
            if !self.wheel.cancel(timer) {
                self.due.retain(|&due| due != entry);
            }
        }
    }

    fn refill_due(&mut self, now: Instant) {
        if !self.due.is_empty() {
            return;
        }
        while self.due.len() < BATCH
            && let Some(entry) = self.wheel.expire(now)
        {
            self.due.push_back(entry);
        }
        load_into_cache(self.due.iter().map(|entry| {
            self.index.prefetch(entry.hash) ^ u32::from(self.waits[entry.place as usize].retries)
        }));
    }

    fn find(&self, key: &Waiter, hash: u32) -> Option<IndexEntry> {
        (self.index).find(hash, |place| self.waits[place as usize].key == *key)
    }

    fn remove(&mut self, entry: IndexEntry) -> PendingWait {
        self.index.remove(entry);
        self.waits.remove(entry.place as usize)
    }
}

/// Makes reads whose only purpose is to bring their memory into the cache.
fn load_into_cache(reads: impl Iterator<Item = u32>) {
    std::hint::black_box(reads.fold(0, |all, read| all ^ read));
}

#[cfg(test)]
mod tests;
