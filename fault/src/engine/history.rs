//! Copies of the latest frames that a rule has seen, so that it can send them again.

use std::collections::VecDeque;

use super::kept::Lane;
use crate::Observed;
use crate::rule::behaviour::MOST_COPIES;

#[derive(Debug, Default)]
pub(super) struct History(VecDeque<(Lane, Vec<u8>)>);

impl History {
    /// Once it is full, the oldest buffer is used again, so that nothing is allocated.
    pub(super) fn record(&mut self, seen: &Observed<'_>) {
        let oldest = (self.0.len() == MOST_COPIES).then(|| self.0.pop_front());
        let mut bytes = oldest.flatten().map(|(_, bytes)| bytes).unwrap_or_default();
        bytes.clear();
        bytes.extend_from_slice(seen.frame);
        self.0.push_back((Lane::of(seen), bytes));
    }

    /// The frames that went before `seen` in its lane, latest first.
    pub(super) fn before(&self, seen: &Observed<'_>) -> impl Iterator<Item = &[u8]> {
        let lane = Lane::of(seen);
        let own = self.0.iter().rev().filter(move |(other, _)| *other == lane);
        own.map(|(_, bytes)| bytes.as_slice())
    }
}
