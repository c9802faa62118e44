//! Rules between two simulated devices, over runs too long for a guest.

use std::time::Duration;

use rockfall_apps as apps;
use rockfall_clock::Instant;
use rockfall_device::{AppOutcome, ObservedFrame, Observer};
use rockfall_fault::{FlowTracker, Matcher, Touch};
use rockfall_sim::{Sim, StepOutcome};

use crate::bench::client_options;

/// Runs a client to its end against a service that has the rules, all of which must fire.
#[track_caller]
fn run_client_under_rules(
    seed: u64,
    rules: &[&str],
    [service, client, settings]: [&str; 3],
    observer: &mut impl Observer,
) {
    let mut sim = Sim::new();
    for _ in 0..2 {
        sim.add_default(seed).unwrap();
    }
    let (now, server) = (Instant::ZERO, sim.node_mut(0));
    for rule in rules {
        server.faults_mut().add(now, rule.parse().unwrap()).unwrap();
    }
    server
        .start(now, apps::service(service, None, &[]).unwrap())
        .unwrap();
    let client = apps::client(
        client,
        None,
        &client_options(settings),
        [10, 0, 0, 1].into(),
    );
    let client = sim.node_mut(1).start(now, client.unwrap()).unwrap();
    while sim.step(now + Duration::from_secs(3600), observer) == StepOutcome::Busy {}
    assert_eq!(
        sim.node(1).status(client).outcome,
        AppOutcome::Ok,
        "seed {seed}"
    );
    assert_eq!(
        sim.node(0).faults().never_fired().next(),
        None,
        "seed {seed}"
    );
}

/// An ACK matcher, the flows that it needs, and for each ACK whether a rule dropped it.
struct AckDrops(Matcher, FlowTracker, Vec<bool>);

impl Observer for AckDrops {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        if self
            .0
            .matches(&self.1.observe(observed.hop, observed.frame))
        {
            self.2
                .push(matches!(observed.rule, Some((_, Touch::Taken))));
        }
    }
}

#[test]
fn loss_and_bursts_match_their_settings() {
    let mut acks = AckDrops(
        "rc.ack".parse().unwrap(),
        FlowTracker::default(),
        Vec::new(),
    );
    let traffic = ["accept", "traffic", "op=write count=100000 depth=64"];
    let seed = 1;
    run_client_under_rules(
        seed,
        &["drop rc.ack chance=20% burst=4"],
        traffic,
        &mut acks,
    );
    let AckDrops(.., dropped) = acks;
    let bursts: Vec<_> = dropped
        .split(|&it| !it)
        .map(<[_]>::len)
        .filter(|&len| len > 0)
        .collect();
    let lost = bursts.iter().sum::<usize>() as f64;
    let (share, mean_burst) = (lost / dropped.len() as f64, lost / bursts.len() as f64);
    println!(
        "of {} ACKs, {share:.4} were lost, {mean_burst:.3} at a time",
        dropped.len()
    );
    assert!((0.19..0.21).contains(&share) && (3.8..4.2).contains(&mean_burst));
}

/// If a forged NAK acknowledged a lost packet, the connection would stall.
#[test]
fn forged_naks_lose_no_message_under_other_faults() {
    let rules = [
        "rnr dir=both round=1..2 chance=20%",
        "nak dir=both round=1 chance=10%",
        "drop rc round=1 chance=5%",
        "reorder rc round=1 chance=5%",
        "delay rc by=20us jitter=20us round=1 chance=5%",
        "duplicate rc chance=5%",
        "replay rc dir=both last=2 chance=5%",
        "corrupt rc round=1 chance=5%",
    ];
    let pings = ["rping", "rping", "count=30 size=5000"];
    let sends = ["accept", "traffic", "count=100 size=3000 depth=8"];
    for seed in 0..20 {
        for apps in [pings, sends] {
            run_client_under_rules(seed, &rules, apps, &mut ());
        }
    }
}
