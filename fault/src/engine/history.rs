//! Copies of the last `MOST_COPIES` frames recorded, over all flows, for rules to send again.

use std::collections::VecDeque;

use super::held::OrderKey;
use crate::TrackedFrame;
use crate::rule::behaviour::MOST_COPIES;

#[derive(Debug, Default)]
pub(super) struct History(VecDeque<(OrderKey, Vec<u8>)>);

impl History {
    /// Adds a copy of the frame. A full history reuses its oldest buffer, to avoid allocating.
    pub(super) fn record(&mut self, seen: &TrackedFrame<'_>) {
        let oldest = (self.0.len() == MOST_COPIES).then(|| self.0.pop_front());
        let mut bytes = oldest.flatten().map(|(_, bytes)| bytes).unwrap_or_default();
        bytes.clear();
        // Otherwise a frame that is a few bytes longer than the last would double the buffer.
        bytes.reserve_exact(seen.frame.len());
        bytes.extend_from_slice(seen.frame);
        self.0.push_back((OrderKey::of(seen), bytes));
    }

    /// The earlier frames with the same [`OrderKey`] as `seen`, latest first.
    pub(super) fn before(&self, seen: &TrackedFrame<'_>) -> impl Iterator<Item = &[u8]> {
        let order_key = OrderKey::of(seen);
        let same_key = self
            .0
            .iter()
            .rev()
            .filter(move |(other, _)| *other == order_key);
        same_key.map(|(_, bytes)| bytes.as_slice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Direction, FlowTracker};

    #[test]
    fn no_buffer_outgrows_the_longest_frame() {
        let (mut history, mut tracker) = (History::default(), FlowTracker::default());
        for length in [1082, 1098] {
            let frame = vec![0; length];
            let seen = tracker.observe(Direction::In, &frame);
            (0..MOST_COPIES).for_each(|_| history.record(&seen));
        }
        let room: usize = history.0.iter().map(|(_, bytes)| bytes.capacity()).sum();
        assert_eq!(room, MOST_COPIES * 1098);
    }
}
