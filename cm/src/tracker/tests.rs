use std::collections::BTreeMap;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rockfall_wire::CommId;
use rustc_hash::FxHashMap;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// The key with this number. Keys 2n and 2n + 1 have the same hash.
fn key(number: u32) -> Waiter {
    [Waiter::Connection, Waiter::Lookup][number as usize % 2](CommId(number / 2))
}

fn expire_all(tracker: &mut Tracker) -> Vec<(u64, Waiter, Expiry)> {
    let mut seen = Vec::new();
    while let Some(now) = tracker.next_deadline() {
        let expired = tracker.expire(now);
        seen.extend(expired.map(|(key, expiry)| (now.since_start().as_secs(), key, expiry)));
    }
    seen
}

#[test]
fn a_prolonged_wait_keeps_its_tries() {
    let mut tracker = Tracker::default();
    tracker.start(
        Instant::ZERO,
        key(7),
        Retry {
            timeout: SECOND,
            retries: 1,
        },
    );
    tracker.prolong(Instant::ZERO, key(7), 10 * SECOND);
    assert_eq!(
        expire_all(&mut tracker),
        [
            (10, key(7), Expiry::Repeat),
            (20, key(7), Expiry::Exhausted)
        ]
    );
}

#[test]
fn a_key_has_one_timer_and_none_once_stopped() {
    let mut tracker = Tracker::default();
    for key in [2, 2, 3].map(key) {
        tracker.start(Instant::ZERO, key, Retry::once(SECOND));
    }
    tracker.stop(key(3));
    tracker.prolong(Instant::ZERO, key(3), SECOND);
    assert_eq!(expire_all(&mut tracker), [(1, key(2), Expiry::Exhausted)]);
}

#[test]
fn a_wait_fits_one_cache_line() {
    assert_eq!(size_of::<PendingWait>(), 64);
}

/// The tracker as two ordered maps. Ties go to the wait that began first.
#[derive(Default)]
struct Model {
    by_deadline: BTreeMap<(Instant, u64), (Waiter, Retry)>,
    by_key: FxHashMap<Waiter, (Instant, u64)>,
    starts: u64,
}

impl Model {
    fn start(&mut self, now: Instant, key: Waiter, retry: Retry) {
        self.stop(key);
        self.starts += 1;
        let rank = (now + retry.timeout, self.starts);
        self.by_key.insert(key, rank);
        self.by_deadline.insert(rank, (key, retry));
    }

    fn stop(&mut self, key: Waiter) -> Option<Retry> {
        Some(self.by_deadline.remove(&self.by_key.remove(&key)?)?.1)
    }

    fn first(&self) -> Option<(Instant, Waiter)> {
        let (&(deadline, _), &(key, _)) = self.by_deadline.first_key_value()?;
        Some((deadline, key))
    }

    fn expire(&mut self, now: Instant) -> Option<(Waiter, Expiry)> {
        let (_, key) = self.first().filter(|&(deadline, _)| deadline <= now)?;
        let retry = self.stop(key)?;
        let Some(retries) = retry.retries.checked_sub(1) else {
            return Some((key, Expiry::Exhausted));
        };
        self.start(now, key, Retry { retries, ..retry });
        Some((key, Expiry::Repeat))
    }
}

#[test]
fn batching_changes_alters_no_expiry() {
    let (mut tracker, mut model) = (Tracker::default(), Model::default());
    let (mut random, mut now, mut most_pending) = (ChaCha8Rng::seed_from_u64(1), Instant::ZERO, 0);
    for step in 0..120_000 {
        // Sometimes pick the earliest wait, which may have moved from the wheel to `due`.
        let any = key(random.random_range(0..12_000));
        let first = model.first().filter(|_| random.random_ratio(1, 8));
        let key = first.map_or(any, |(_, key)| key);
        let timeout = random.random_range(0..50) * SECOND;
        match random.random_range(0..10) {
            0..4 if step < 60_000 => {
                let retries = random.random_range(0..3);
                tracker.start(now, key, Retry { timeout, retries });
                model.start(now, key, Retry { timeout, retries });
            }
            4 => {
                tracker.stop(key);
                model.stop(key);
            }
            5 if step % 16 == 0 => {
                tracker.prolong(now, key, timeout);
                if let Some(retry) = model.stop(key) {
                    model.start(now, key, Retry { timeout, ..retry });
                }
            }
            6 if step % 100 == 0 => now += SECOND,
            7..10 if step / 500 % 2 == 0 => assert_eq!(tracker.expire(now), model.expire(now)),
            _ => {}
        }
        if let Some((deadline, _)) = model.first() {
            assert!(tracker.next_deadline().is_some_and(|next| next <= deadline));
        }
        most_pending = most_pending.max(model.by_key.len());
    }
    assert!(most_pending > MAX_WAITS_IN_CACHE + 1000, "{most_pending}");
    while let Some(next) = tracker.next_deadline() {
        now = now.max(next);
        assert_eq!(tracker.expire(now), model.expire(now));
    }
    assert_eq!((tracker.pending(), model.first()), (0, None));
}
