//! The gaps between moments, and their order across events.
//!
//! A wait asks after every step of the simulator, so each answer goes on from the one before and
//! reads only the moments that are new. A new moment must come after all that were read.

use std::collections::BTreeMap;
use std::time::Duration;

use rockfall_format::{Bounds, EventId};

use super::evidence::Moment;

/// What has been worked out so far. Each event belongs to one claim.
#[derive(Debug, Default)]
pub(super) struct TimingCache {
    gaps: BTreeMap<EventId, Gaps>,
    /// Keyed by the first event of each sequence.
    sequences: BTreeMap<EventId, Vec<Element>>,
}

#[derive(Debug, Default)]
struct Gaps {
    first_serial: u64,
    read_count: usize,
    least_and_most: Option<(Duration, Duration)>,
}

/// One place in a sequence.
#[derive(Clone, Debug, Default)]
struct Element {
    read_count: usize,
    /// Each moment at which the sequence has matched up to this element. The earliest is not
    /// enough, as only a later one may fit the next element's time range.
    ends: Vec<Moment>,
}

impl TimingCache {
    /// The shortest and the longest gap between consecutive moments. `None` with fewer than two.
    pub(super) fn gaps(&mut self, id: EventId, moments: &[Moment]) -> Option<(Duration, Duration)> {
        let (gaps, first_serial) = (self.gaps.entry(id).or_default(), moments.first()?.serial);
        // The claim's `since` or `until` mark has moved, so the cached gaps are of other moments.
        if gaps.first_serial != first_serial || gaps.read_count > moments.len() {
            *gaps = Gaps {
                first_serial,
                ..Gaps::default()
            };
        }
        for pair in moments[gaps.read_count.saturating_sub(1)..].windows(2) {
            let gap = pair[1].at.saturating_sub(pair[0].at);
            let (least, most) = gaps.least_and_most.unwrap_or((gap, gap));
            gaps.least_and_most = Some((least.min(gap), most.max(gap)));
        }
        gaps.read_count = moments.len();
        gaps.least_and_most
    }

    /// How many of a sequence's elements, from the first, have happened in order and in time.
    pub(super) fn progress<'a>(
        &mut self,
        sequence: &[(EventId, Option<Bounds<Duration>>)],
        moments_of: impl Fn(EventId) -> &'a [Moment],
    ) -> usize {
        let Some(&(key, _)) = sequence.first() else {
            return 0;
        };
        let fresh = || vec![Element::default(); sequence.len()];
        let elements = self.sequences.entry(key).or_insert_with(fresh);
        let mut before: Option<&[Moment]> = None;
        for (index, (element, &(id, after))) in elements.iter_mut().zip(sequence).enumerate() {
            let moments = moments_of(id);
            let new = &moments[std::mem::replace(&mut element.read_count, moments.len())..];
            let fits = |moment: &&Moment| before.is_none_or(|ends| follows(moment, ends, after));
            element.ends.extend(new.iter().filter(fits));
            if element.ends.is_empty() {
                return index;
            }
            before = Some(&element.ends);
        }
        sequence.len()
    }
}

/// Whether `moment` comes after one of `ends`, by a time within `after`.
fn follows(moment: &Moment, ends: &[Moment], after: Option<Bounds<Duration>>) -> bool {
    let least = after.and_then(|after| after.least).unwrap_or_default();
    let is_earlier = |end: &Moment| end.serial < moment.serial && end.at + least <= moment.at;
    let latest = ends[..ends.partition_point(is_earlier)].last();
    latest.is_some_and(|end| after.is_none_or(|after| after.contains(moment.at - end.at)))
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn answers_that_go_on_from_the_last_are_those_of_a_fresh_start() {
        let (mut random, ms) = (ChaCha8Rng::seed_from_u64(1), Duration::from_millis);
        let within = Some(Bounds {
            least: Some(ms(20)),
            most: Some(ms(21)),
        });
        let sequence = [(0, None), (1, within), (2, within)];
        let mut progresses = [false; 4];
        for _ in 0..200 {
            let (mut timing, mut moments) = (TimingCache::default(), vec![Vec::new(); 3]);
            let (mut at, mut since) = (Duration::ZERO, 0);
            for serial in 1..40 {
                at += ms(random.random_range(0..10));
                moments[random.random_range(..3_usize)].push(Moment { at, serial });
                if random.random_ratio(1, 10) {
                    since = moments[0].len().saturating_sub(2);
                }
                let ask = |timing: &mut TimingCache| {
                    let progress = timing.progress(&sequence, |id| &moments[id]);
                    (progress, timing.gaps(0, &moments[0][since..]))
                };
                if random.random() {
                    let answer = ask(&mut timing);
                    assert_eq!(answer, ask(&mut TimingCache::default()));
                    progresses[answer.0] = true;
                }
            }
        }
        assert_eq!(progresses, [true; 4]);
    }
}
