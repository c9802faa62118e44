//! The rule index gives the same matches as trying each rule in turn.

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rockfall_fault::{FlowTracker, Matcher};

use crate::bench::EngineBench;
use crate::frames::{CONN, DEVICE, PEER, TestConnection, WRITE_ONLY};

fn random_match(random: &mut ChaCha8Rng) -> String {
    let kinds = ["rc", "rc.send", "rc.write", "rc.ack", "roce"];
    let low = random.random_range(1..=20);
    let keys = [
        format!("from={PEER}"),
        format!("to={}", [PEER, DEVICE][low % 2]),
        format!("packet={low}..{}", low + random.random_range(0..5)),
        format!("round={}", 1 + low % 2),
        format!("min-size={low}"),
        format!("max-size={}", 20 + low),
        format!("service-port={}..", 1000 * low),
        format!("dest-qp=..{}", 100 * low),
    ];
    let kind = kinds.choose(random).unwrap();
    let (first, second) = keys.split_at(random.random_range(1..keys.len()));
    let [first, second] = [first, second].map(|keys| keys.choose(random).unwrap());
    format!("{kind} {first} {second}")
}

#[test]
fn each_of_many_rules_counts_the_frames_that_it_matches() {
    let random = &mut ChaCha8Rng::seed_from_u64(1);
    let mut bench = EngineBench::with(|it| it.count_only = true, &[]);
    let mut tracker = FlowTracker::default();
    let mut expected: Vec<(Matcher, u64)> = Vec::new();
    for _ in 0..200 {
        let text = random_match(random);
        bench.add(&format!("drop {text}"));
        expected.push((text.parse().unwrap(), 0));
    }
    let mut frames = vec![CONN.req(), CONN.rep(), CONN.rtu()];
    for number in (1..=20).chain(10..=25) {
        let payload = vec![0; random.random_range(0..50)];
        frames.extend([CONN.request(WRITE_ONLY, number, &payload), CONN.ack(number)]);
        frames.push(TestConnection::new(1).send(number));
    }
    for mut frame in frames {
        let seen = tracker.observe(frame.0, &frame.1);
        for (matcher, count) in &mut expected {
            *count += u64::from(matcher.matches(&seen));
        }
        assert!(!bench.verdict(&mut frame).is_taken());
    }
    let expected: Vec<_> = expected.iter().map(|&(_, count)| (count, 0)).collect();
    assert!(expected.iter().filter(|(count, _)| *count > 0).count() > 50);
    assert_eq!(bench.matches_and_hits(), expected);
}

#[test]
fn a_rule_matches_the_qpn_that_an_earlier_rule_set() {
    let mut bench = EngineBench::connected(&["set rc.send qpn=999", "drop rc.send dest-qp=999"]);
    assert_eq!(bench.send(CONN.send(1)), []);
}
