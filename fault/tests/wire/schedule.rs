//! When a rule fires, and the loss rates that `chance` gives over a long run.

use rockfall_fault::{Direction, FaultEvent};

use crate::bench::{EngineBench, ms};
use crate::frames::{CONN, DirectedFrame, TestConnection};

const SEED: u64 = 1;

/// Sends `frames` frames, and returns for each whether it was lost.
fn losses(seed: u64, rules: &[&str], frames: usize) -> Vec<bool> {
    let mut bench = EngineBench::with(|it| it.seed = seed, rules);
    let mut frame = DirectedFrame(Direction::In, Vec::new());
    (0..frames)
        .map(|_| bench.verdict(&mut frame).is_taken())
        .collect()
}

fn loss_rate(losses: &[bool]) -> f64 {
    losses.iter().filter(|&&lost| lost).count() as f64 / losses.len() as f64
}

fn mean_burst_len(losses: &[bool]) -> f64 {
    let bursts = losses.split(|&lost| !lost).filter(|run| !run.is_empty());
    loss_rate(losses) * losses.len() as f64 / bursts.count() as f64
}

#[track_caller]
fn assert_near(what: &str, measured: f64, expected: f64) {
    println!("{what}: {measured:.4}, for {expected:.4}");
    assert!(
        (measured / expected - 1.0).abs() < 0.05,
        "{what}: {measured}, not {expected}"
    );
}

#[test]
fn skip_every_and_count_apply_in_that_order() {
    let mut bench = EngineBench::new(&["drop rc skip=2 every=3 count=2"]);
    assert_eq!(bench.touched_among(1..=20), [5, 8]);
    assert_eq!(bench.matches_and_hits(), [(20, 2)]);
    let events: Vec<_> = std::iter::from_fn(|| bench.faults.poll_event()).collect();
    assert!(matches!(
        events[..],
        [
            FaultEvent::Fired { hits: 1, .. },
            FaultEvent::Fired { hits: 2, .. }
        ]
    ));
}

#[test]
fn after_and_until_count_from_when_the_rule_was_added() {
    let mut bench = EngineBench::new(&[]);
    bench.wait(ms(100));
    bench.add("drop rc after=2ms until=5ms skip=1");
    let lost = (0..8).filter(|&n| {
        let passed = bench.passes(CONN.send(n + 1));
        bench.wait(ms(1));
        !passed
    });
    assert!(lost.eq([3, 4]));
}

#[test]
fn the_first_rule_to_fire_takes_the_packet_until_its_count_is_reached() {
    let mut bench = EngineBench::new(&["drop rc count=2", "hold rc count=1"]);
    assert_eq!(bench.touched_among(1..=5), [1, 2, 3]);
    assert_eq!(bench.matches_and_hits(), [(5, 2), (3, 1)]);
}

#[test]
fn each_connection_can_have_its_own_count() {
    let mut bench = EngineBench::new(&["drop cm.req count=2 per=connection"]);
    let passed = [0, 1, 0, 0, 1, 1].map(|n| bench.passes(TestConnection::new(n).req()));
    assert_eq!(passed, [false, false, false, true, false, true]);
}

#[test]
fn the_loss_rate_equals_chance_over_a_long_run() {
    let lost = losses(SEED, &["drop any chance=5%"], 400_000);
    assert_near("loss", loss_rate(&lost), 0.05);
    assert_near("burst", mean_burst_len(&lost), 1.0 / 0.95);
    assert_eq!(loss_rate(&losses(SEED, &["drop any chance=0%"], 1000)), 0.0);
    assert_eq!(
        loss_rate(&losses(SEED, &["drop any chance=100%"], 1000)),
        1.0
    );
}

#[test]
fn bursts_have_their_share_and_length_over_a_long_run() {
    let lost = losses(SEED, &["drop any chance=10% burst=8"], 1_000_000);
    assert_near("loss", loss_rate(&lost), 0.10);
    assert_near("burst", mean_burst_len(&lost), 8.0);
}

#[test]
fn the_good_and_bad_burst_states_have_their_own_loss_rates() {
    let lost = losses(
        SEED,
        &["drop any chance=20% burst=5 bad-loss=50% good-loss=5%"],
        400_000,
    );
    assert_near("loss", loss_rate(&lost), 0.2 * 0.5 + 0.8 * 0.05);
}

#[test]
fn random_choices_depend_on_the_seed_and_the_rules_name() {
    let choices = |seed, name| losses(seed, &[&format!("drop any chance=50% name={name}")], 200);
    assert_eq!(choices(1, "a"), choices(1, "a"));
    assert_ne!(choices(1, "a"), choices(2, "a"));
    assert_ne!(choices(1, "a"), choices(1, "b"));
}

#[test]
fn adding_a_rule_changes_no_other_rules_choices() {
    const RULE: &str = "drop rc.send chance=20% burst=3 name=it";
    // The numbers of the rule's matches, up to 2,000, at which it fired.
    let choices = |rules: &[&str]| {
        let (mut bench, mut chosen) = (EngineBench::connected(rules), Vec::new());
        for n in 1.. {
            let _ = bench.verdict(&mut CONN.ack(n));
            let verdict = bench.verdict(&mut CONN.send(n));
            let matches = bench.faults.rule("it").unwrap().matches;
            if verdict
                .rule()
                .is_some_and(|(names, _)| names.ends_with("it"))
            {
                chosen.push(matches);
            }
            if matches == 2000 {
                break;
            }
        }
        chosen
    };
    let alone = choices(&[RULE]);
    assert!(alone.len() > 200);
    for other in [
        "drop rc.ack chance=50%",
        "corrupt chance=50%",
        "delay rc by=2ms jitter=1ms chance=30%",
    ] {
        assert_eq!(choices(&[other, RULE]), alone, "{other}");
        assert_eq!(choices(&[RULE, other]), alone, "{other}");
    }
}
