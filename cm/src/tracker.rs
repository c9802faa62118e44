//! The response tracker: who waits for an answer, until when, and with how many tries left.
//!
//! Linux keeps these in a list sorted by deadline, which a few far deadlines make slow to walk.
//! Here they are on the timer wheel, so starting, prolonging and ending a wait cost the same
//! whatever else is pending. A key has at most one timer.

use std::hash::Hash;
use std::time::Duration;

use rockfall_clock::{Instant, TimerId, Wheel};
use rustc_hash::FxHashMap;

/// How long to wait for an answer, and how often to ask again.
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
pub(crate) enum Expiry {
    /// Ask again. The next wait has begun.
    Repeat,
    /// Give up. The key is no longer tracked.
    Exhausted,
}

#[derive(Debug)]
struct Wait {
    timer: TimerId,
    left: Retry,
}

#[derive(Debug)]
pub(crate) struct Tracker<K> {
    waits: FxHashMap<K, Wait>,
    wheel: Wheel<K>,
}

impl<K: Copy + Eq + Hash> Tracker<K> {
    pub(crate) fn new() -> Self {
        Self {
            waits: FxHashMap::default(),
            wheel: Wheel::new(),
        }
    }

    /// Begins a wait, in place of any that the key had.
    pub(crate) fn start(&mut self, now: Instant, key: K, left: Retry) {
        let timer = self.wheel.insert(now + left.timeout, key);
        if let Some(replaced) = self.waits.insert(key, Wait { timer, left }) {
            self.wheel.cancel(replaced.timer);
        }
    }

    /// Waits `timeout` from now, and after each of the tries that are left.
    pub(crate) fn prolong(&mut self, now: Instant, key: K, timeout: Duration) {
        if let Some(wait) = self.waits.get(&key) {
            self.start(
                now,
                key,
                Retry {
                    timeout,
                    ..wait.left
                },
            );
        }
    }

    pub(crate) fn stop(&mut self, key: K) {
        if let Some(wait) = self.waits.remove(&key) {
            self.wheel.cancel(wait.timer);
        }
    }

    /// Takes the first wait that is over at `now`.
    pub(crate) fn expire(&mut self, now: Instant) -> Option<(K, Expiry)> {
        let key = self.wheel.expire(now)?;
        let Wait { left, .. } = self.waits.remove(&key)?;
        let Some(retries) = left.retries.checked_sub(1) else {
            return Some((key, Expiry::Exhausted));
        };
        self.start(now, key, Retry { retries, ..left });
        Some((key, Expiry::Repeat))
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.wheel.next_deadline()
    }

    pub(crate) fn len(&self) -> usize {
        self.wheel.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn expiries(tracker: &mut Tracker<u8>) -> Vec<(u64, u8, Expiry)> {
        let mut seen = Vec::new();
        while let Some(now) = tracker.next_deadline() {
            let expired = tracker.expire(now);
            seen.extend(expired.map(|(key, expiry)| (now.since_start().as_secs(), key, expiry)));
        }
        seen
    }

    #[test]
    fn a_prolonged_wait_keeps_its_tries() {
        let mut tracker = Tracker::new();
        tracker.start(
            Instant::ZERO,
            7,
            Retry {
                timeout: SECOND,
                retries: 1,
            },
        );
        tracker.prolong(Instant::ZERO, 7, 10 * SECOND);
        assert_eq!(
            expiries(&mut tracker),
            [(10, 7, Expiry::Repeat), (20, 7, Expiry::Exhausted)]
        );
    }

    #[test]
    fn a_key_has_one_timer_and_none_once_stopped() {
        let mut tracker = Tracker::new();
        for key in [1, 1, 2] {
            tracker.start(Instant::ZERO, key, Retry::once(SECOND));
        }
        tracker.stop(2);
        tracker.prolong(Instant::ZERO, 2, SECOND);
        assert_eq!(expiries(&mut tracker), [(1, 1, Expiry::Exhausted)]);
    }
}
