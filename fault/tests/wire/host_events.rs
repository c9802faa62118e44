//! When the owner is asked to perform and to undo a host event, and what waits for that.

use rockfall_fault::{Ability, FaultEvent, HostEventKind, HostEventRequest, Side};

use crate::bench::{Bench, ms, with_every_ability};
use crate::frames::{PAIR, Pair};

fn with_host(rules: &[&str]) -> Bench {
    let mut config = with_every_ability();
    for &(_, kind) in HostEventKind::NAMED {
        config.abilities = config.abilities.allow(Ability::Raise(kind, Side::A));
    }
    Bench::with(config, rules)
}

fn requests(bench: &mut Bench) -> Vec<HostEventRequest> {
    std::iter::from_fn(|| bench.faults.poll_host_event()).collect()
}

/// Performs every request at once, and returns whether each was to undo.
fn perform(bench: &mut Bench) -> Vec<bool> {
    let mut undone = Vec::new();
    while let Some(request) = bench.faults.poll_host_event() {
        (bench.faults).finish_host_event(bench.now, request.id, Ok(()));
        undone.push(request.undo);
    }
    undone
}

#[test]
fn an_event_is_a_hit_and_its_time_begins_only_once_it_has_happened() {
    let mut bench = with_host(&["raise event=interface-down for=10ms"]);
    let [request] = requests(&mut bench)[..] else {
        panic!("one request")
    };
    assert_eq!(bench.watch(ms(50), requests), []);
    assert!(bench.faults.rules().all(|it| it.hits == 0 && !it.spent));
    (bench.faults).finish_host_event(bench.now, request.id, Ok(()));
    assert_eq!(bench.counts(), [(1, 1)]);
    assert_eq!(bench.watch(ms(50), perform), [(ms(60), true)]);
}

#[test]
fn an_event_that_failed_is_no_hit_and_is_not_undone() {
    let mut bench = with_host(&["raise event=device-removal"]);
    let id = requests(&mut bench)[0].id;
    (bench.faults).finish_host_event(bench.now, id, Err("busy".into()));
    let event = bench.faults.poll_event();
    assert!(matches!(event, Some(FaultEvent::Host { failure: Some(why), .. }) if why == "busy"));
    assert_eq!(bench.counts(), [(1, 0)]);
    bench.faults.clear(bench.now);
    assert_eq!(requests(&mut bench), []);
}

#[test]
fn an_event_is_undone_when_the_last_rule_that_wants_it_ends() {
    let rules = ["raise event=crash for=5ms", "raise event=crash name=long"];
    let mut bench = with_host(&rules);
    assert_eq!(
        bench.watch(ms(20), perform),
        [(ms(0), false), (ms(0), false)]
    );
    bench.faults.release(bench.now, "long").unwrap();
    assert_eq!(perform(&mut bench), [true]);
}

#[test]
fn an_event_whose_rule_ends_early_is_undone_after_it_has_happened() {
    let mut bench = with_host(&["raise event=gid-change for=1h"]);
    bench.faults.clear(bench.now);
    assert_eq!(perform(&mut bench), [false, true]);
    assert_eq!(
        perform(&mut with_host(&["raise event=reboot"])),
        [false, true]
    );
}

#[test]
fn a_repeating_rule_does_not_run_ahead_of_a_slow_host() {
    let mut bench = with_host(&["raise event=bond-failover every=1ms count=3"]);
    let asked = bench.watch(ms(100), requests);
    assert_eq!(asked.len(), 1);
    (bench.faults).finish_host_event(bench.now, asked[0].1.id, Ok(()));
    assert_eq!(bench.watch(ms(100), perform).len(), 2);
}

#[test]
fn a_held_packet_and_its_flow_wait_for_the_event_and_other_flows_do_not() {
    let mut bench = with_host(&["raise rc.send skip=1 event=mtu-change mtu=1280 hold=true"]);
    assert_eq!(bench.stopped([1, 2, 3, 2]), [2, 3, 2]);
    assert!(bench.passes(Pair::new(1).send(1)));
    assert_eq!(perform(&mut bench), [false]);
    assert_eq!(bench.injected(), [2, 3, 2].map(|number| PAIR.send(number)));
    assert!(bench.passes(PAIR.send(4)));

    let mut bench = with_host(&["raise rc.send event=crash"]);
    assert!(bench.passes(PAIR.send(1)));
    assert_eq!(requests(&mut bench).len(), 1);
}
