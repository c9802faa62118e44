//! Compares the timer wheel with an ordered map.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use rockfall_clock::{Instant, Wheel};

#[derive(Clone, Debug)]
enum WheelStep {
    Insert(Duration),
    /// Cancels any timer ever inserted, pending or not.
    Cancel(prop::sample::Index),
    Advance(Duration),
    AdvanceToNextDeadline,
}

/// Durations of every magnitude, many of them equal.
fn any_duration() -> impl Strategy<Value = Duration> {
    let any_magnitude = (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift);
    prop_oneof![4 => any_magnitude, 1 => 0..4u64, 1 => Just(5000)].prop_map(Duration::from_nanos)
}

fn any_step() -> impl Strategy<Value = WheelStep> {
    prop_oneof![
        6 => any_duration().prop_map(WheelStep::Insert),
        2 => any::<prop::sample::Index>().prop_map(WheelStep::Cancel),
        1 => any_duration().prop_map(|by| WheelStep::Advance(by / 4096)),
        1 => Just(WheelStep::AdvanceToNextDeadline),
    ]
}

proptest! {
    #[test]
    fn behaves_as_an_ordered_map(steps in prop::collection::vec(any_step(), 1..300)) {
        let (mut wheel, mut map) = (Wheel::default(), BTreeMap::new());
        let (mut now, mut inserted) = (Instant::ZERO, Vec::new());
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                WheelStep::Insert(after) => {
                    map.insert((now + after, number), number);
                    inserted.push((wheel.insert(now + after, number), (now + after, number)));
                }
                WheelStep::Cancel(_) if inserted.is_empty() => {}
                WheelStep::Cancel(which) => {
                    let (id, key) = which.get(&inserted);
                    prop_assert_eq!(wheel.cancel(*id), map.remove(key).is_some());
                }
                WheelStep::Advance(by) => now += by,
                WheelStep::AdvanceToNextDeadline => now = wheel.next_deadline().unwrap_or(now),
            }
            while let Some(due) = map.first_entry().filter(|first| first.key().0 <= now) {
                prop_assert_eq!(wheel.expire(now), Some(due.remove()));
            }
            prop_assert_eq!(wheel.expire(now), None);
            prop_assert_eq!(wheel.len(), map.len());
            match (wheel.next_deadline(), map.keys().next()) {
                (Some(next), Some(&(first, _))) => prop_assert!(now < next && next <= first),
                (next, first) => prop_assert_eq!((next, first), (None, None)),
            }
        }
    }
}

#[test]
fn next_deadline_is_exact_if_nothing_was_cancelled() {
    let mut wheel = Wheel::default();
    let deadlines = [10_000, 4_600_000_000, 4_600_000_001, u64::MAX].map(Instant::from_nanos);
    for &deadline in deadlines.iter().rev() {
        wheel.insert(deadline, deadline);
    }
    for deadline in deadlines {
        assert_eq!(wheel.next_deadline(), Some(deadline));
        assert_eq!(wheel.expire(deadline), Some(deadline));
    }
    assert!(wheel.is_empty());
}

#[test]
fn a_deadline_in_the_past_is_due_at_once() {
    let mut wheel = Wheel::default();
    let now = Instant::from_nanos(1_000_000);
    wheel.insert(now, "on time");
    assert_eq!(wheel.expire(now), Some("on time"));
    wheel.insert(Instant::from_nanos(3), "late");
    assert_eq!(wheel.expire(now), Some("late"));
}
