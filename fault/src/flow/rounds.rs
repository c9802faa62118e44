//! How often each packet of a flow has been sent, in constant space.
//!
//! Senders go back and resend runs of packets, so the counts form a few steps, not a long list.

/// The most steps kept; older ones are forgotten. Retransmission makes far fewer among a flow's
/// recent packets.
const MOST_STEPS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Rounds {
    /// One past the highest packet sent.
    sent: u64,
    /// Sorted pairs of a packet index and how often each packet from it up to the next was resent.
    steps: Vec<(u64, u32)>,
}

impl Rounds {
    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    /// Records that every packet before `end` has been sent.
    pub(super) fn reach(&mut self, end: u64) {
        self.sent = self.sent.max(end);
    }

    /// Counts a transmission of packet `index`, and returns its round: 1 for the first.
    pub(super) fn count(&mut self, index: u64) -> u32 {
        if index >= self.sent {
            self.sent = index + 1;
            return 1;
        }
        let at = self.split(index);
        self.split(index + 1);
        let repeats = self.steps[at].1.saturating_add(1);
        self.steps[at].1 = repeats;
        self.steps.dedup_by_key(|&mut (_, repeats)| repeats);
        self.steps
            .drain(..self.steps.len().saturating_sub(MOST_STEPS));
        repeats.saturating_add(1)
    }

    /// Makes a step begin at `index`, and returns its position.
    fn split(&mut self, index: u64) -> usize {
        let at = self.steps.partition_point(|&(start, _)| start < index);
        if self.steps.get(at).is_none_or(|&(start, _)| start != index) {
            let repeats = self.steps[..at].last().map_or(0, |&(_, repeats)| repeats);
            self.steps.insert(at, (index, repeats));
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn go_back_n_is_counted_as_a_list_would_count_it(
            runs in prop::collection::vec((0..40usize, 1..60usize), 1..30),
        ) {
            let (mut rounds, mut list) = (Rounds::default(), Vec::new());
            for (back, length) in runs {
                let start = list.len().saturating_sub(back);
                list.resize(list.len().max(start + length), 0);
                for (index, count) in list.iter_mut().enumerate().skip(start).take(length) {
                    *count += 1;
                    prop_assert_eq!(rounds.count(index as u64), *count);
                }
            }
        }
    }

    #[test]
    fn a_long_lossy_flow_keeps_a_bounded_number_of_steps() {
        let mut rounds = Rounds::default();
        for index in 0..10_000 {
            assert_eq!(rounds.count(index), 1);
            if index % 3 == 0 {
                assert_eq!(rounds.count(index), 2);
            }
        }
        assert_eq!(rounds.steps.len(), MOST_STEPS);
    }
}
