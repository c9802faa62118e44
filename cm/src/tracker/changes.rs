//! The starts and stops of waits that are not yet applied to the index.

use super::index::IndexEntry;
use super::{BATCH, Waiter};

const MARK_WORDS: usize = BATCH / 2;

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
    /// A bit for each hash in the list, so that most lookups need not search the list.
    marks: [u64; MARK_WORDS],
}

impl Default for IndexChanges {
    fn default() -> Self {
        Self {
            list: Vec::new(),
            marks: [0; MARK_WORDS],
        }
    }
}

impl IndexChanges {
    #[inline(always)]
    pub(super) fn push(&mut self, change: IndexChange) {
        let (word, bit) = mark_position(change.hash());
        self.marks[word] |= bit;
        self.list.push(change);
    }

    /// Whether any change is for a key with this hash.
    pub(super) fn has_hash(&self, hash: u32) -> bool {
        let (word, bit) = mark_position(hash);
        self.marks[word] & bit != 0 && self.list.iter().any(|change| change.hash() == hash)
    }

    pub(super) fn take(&mut self) -> Vec<IndexChange> {
        self.marks.fill(0);
        std::mem::replace(&mut self.list, Vec::with_capacity(BATCH))
    }
}

fn mark_position(hash: u32) -> (usize, u64) {
    (hash as usize / 64 % MARK_WORDS, 1 << (hash % 64))
}
