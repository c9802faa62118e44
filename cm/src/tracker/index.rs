//! Maps a key's hash to its wait's place in the slab. A lookup usually reads one cache line.
//!
//! The table uses linear probing. It is at most a third full, or an eighth while it fits in cache.
//! The standard map cannot be asked to fetch the memory of many lookups at once.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{MAX_WAITS_IN_CACHE, Waiter};

/// How many consecutive ids get neighbouring cells.
const RUN_LEN: u64 = 32;
/// The distance in cells between consecutive ids. With less, overlapping runs lengthen searches.
const STRIDE: u64 = 3;

/// A wait's place in the slab, with the hash of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct IndexEntry {
    pub(super) hash: u32,
    pub(super) place: u32,
}

const VACANT: IndexEntry = IndexEntry {
    hash: 0,
    place: u32::MAX,
};

#[derive(Debug)]
pub(super) struct Index {
    /// The number of cells is a power of two.
    cells: Vec<IndexEntry>,
    len: usize,
}

/// Gives consecutive ids nearby cells, so that waits that begin together share cache lines.
#[inline]
pub(super) fn hash_of(key: &Waiter) -> u32 {
    let (series, number) = match key {
        Waiter::Connection(id) | Waiter::Lookup(id) => (0, id.0.into()),
        Waiter::Sender(message) | Waiter::Receiver(message) => message.series_and_tid(),
    };
    let run = FxBuildHasher.hash_one((series, number / RUN_LEN));
    run.wrapping_add(number % RUN_LEN * STRIDE) as u32
}

impl Default for Index {
    fn default() -> Self {
        Self {
            cells: vec![VACANT; 32],
            len: 0,
        }
    }
}

impl Index {
    /// Loads into the cache the cells where a search for `hash` begins. The result has no meaning.
    pub(super) fn prefetch(&self, hash: u32) -> u32 {
        let home = self.wrap(hash as usize);
        self.cells[home].hash ^ self.cells[self.wrap(home + 1)].hash
    }

    /// The first entry with this hash whose place in the slab satisfies `is_match`.
    pub(super) fn find(&self, hash: u32, is_match: impl Fn(u32) -> bool) -> Option<IndexEntry> {
        let cell = self.search(hash, |entry| entry.hash == hash && is_match(entry.place));
        Some(self.cells[cell]).filter(|&entry| entry != VACANT)
    }

    pub(super) fn insert(&mut self, entry: IndexEntry) {
        self.len += 1;
        let min_cells_per_entry = if self.len > MAX_WAITS_IN_CACHE { 3 } else { 8 };
        if min_cells_per_entry * self.len > self.cells.len() {
            let larger = vec![VACANT; 2 * self.cells.len()];
            let entries = std::mem::replace(&mut self.cells, larger).into_iter();
            (entries.filter(|&entry| entry != VACANT)).for_each(|entry| self.put(entry));
        }
        self.put(entry);
    }

    /// Removes an entry, and moves later entries back, so that no search ends early at the gap.
    pub(super) fn remove(&mut self, entry: IndexEntry) {
        let mut gap = self.search(entry.hash, |other| other == entry);
        let mut cell = self.wrap(gap + 1);
        while self.cells[cell] != VACANT {
            let from_home = self.wrap(cell.wrapping_sub(self.cells[cell].hash as usize));
            if from_home >= self.wrap(cell.wrapping_sub(gap)) {
                self.cells[gap] = self.cells[cell];
                gap = cell;
            }
            cell = self.wrap(cell + 1);
        }
        self.cells[gap] = VACANT;
        self.len -= 1;
    }

    fn put(&mut self, entry: IndexEntry) {
        let cell = self.search(entry.hash, |_| false);
        self.cells[cell] = entry;
    }

    /// Probes from the hash's home cell to the first cell that is vacant or satisfies `is_match`.
    fn search(&self, hash: u32, is_match: impl Fn(IndexEntry) -> bool) -> usize {
        let mut cell = self.wrap(hash as usize);
        while self.cells[cell] != VACANT && !is_match(self.cells[cell]) {
            cell = self.wrap(cell + 1);
        }
        cell
    }

    fn wrap(&self, cell: usize) -> usize {
        cell & (self.cells.len() - 1)
    }
}
