//! The starts and stops of waits that are not yet applied to the index.

use super::index::IndexEntry;
use super::{BATCH, Waiter};

const FILTER_WORDS: usize = BATCH / 2;

/// A start or a stop. Both end the key's earlier wait, if there is one.
#[derive(Debug)]
pub(super) enum IndexChange {
    Start(IndexEntry),
    Stop { key: Waiter, hash: u32 },
}

impl IndexChange {
    pub(super) fn hash(&self) -> u32 {
        let (Self::Start(IndexEntry { hash, .. }) | Self::Stop { hash, .. }) = *self;
        hash
    }
}

#[derive(Debug)]
pub(super) struct IndexChanges {
    /// Oldest first.
    pub(super) list: Vec<IndexChange>,
    /// A Bloom filter of the list's hashes, so that most lookups need not search the list.
    filter: [u64; FILTER_WORDS],
}

impl Default for IndexChanges {
    fn default() -> Self {
        Self {
            list: Vec::new(),
            filter: [0; FILTER_WORDS],
        }
    }
}

impl IndexChanges {
    #[inline(always)]
    pub(super) fn push(&mut self, change: IndexChange) {
        let (word, bit) = filter_position(change.hash());
        self.filter[word] |= bit;
        self.list.push(change);
    }

    /// Whether any change is for a key with this hash.
    pub(super) fn has_hash(&self, hash: u32) -> bool {
        let (word, bit) = filter_position(hash);
        self.filter[word] & bit != 0 && self.list.iter().any(|change| change.hash() == hash)
    }

    pub(super) fn take(&mut self) -> Vec<IndexChange> {
        self.filter.fill(0);
        std::mem::replace(&mut self.list, Vec::with_capacity(BATCH))
    }
}

fn filter_position(hash: u32) -> (usize, u64) {
    (hash as usize / 64 % FILTER_WORDS, 1 << (hash % 64))
}
