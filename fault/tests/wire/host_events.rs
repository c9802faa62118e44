//! When the owner is asked to perform and to undo a host event, and what waits for that.

use rockfall_fault::{Abilities, Ability, FaultEvent, HostEventKind, HostEventRequest, Side};

use crate::bench::{EngineBench, ms};
use crate::frames::{CONN, TestConnection};

fn bench_with_host_events(rules: &[&str]) -> EngineBench {
    let all = (HostEventKind::NAMED.iter()).map(|&(_, kind)| Ability::Raise(kind, Side::A));
    let abilities = all.fold(Abilities::default(), Abilities::allow);
    EngineBench::with(|it| it.abilities = abilities, rules)
}

fn take_host_requests(bench: &mut EngineBench) -> Vec<HostEventRequest> {
    std::iter::from_fn(|| bench.faults.poll_host_event()).collect()
}

/// Finishes every pending request at once. Returns, for each, whether it asked to undo an event.
fn perform_host_events(bench: &mut EngineBench) -> Vec<bool> {
    let mut is_undo = Vec::new();
    while let Some(request) = bench.faults.poll_host_event() {
        (bench.faults).finish_host_event(bench.now, request.id, Ok(()));
        is_undo.push(request.undo);
    }
    is_undo
}

#[test]
fn an_event_counts_as_a_hit_and_starts_its_for_only_once_it_has_happened() {
    let mut bench = bench_with_host_events(&["raise event=interface-down for=10ms"]);
    let [request] = take_host_requests(&mut bench)[..] else {
        panic!("one request")
    };
    assert_eq!(bench.collect_for(ms(50), take_host_requests), []);
    assert!(bench.faults.rules().all(|it| it.hits == 0 && !it.spent));
    (bench.faults).finish_host_event(bench.now, request.id, Ok(()));
    assert_eq!(bench.matches_and_hits(), [(1, 1)]);
    assert_eq!(
        bench.collect_for(ms(50), perform_host_events),
        [(ms(60), true)]
    );
}

#[test]
fn an_event_that_failed_is_no_hit_and_is_not_undone() {
    let mut bench = bench_with_host_events(&["raise event=device-removal"]);
    let id = take_host_requests(&mut bench)[0].id;
    (bench.faults).finish_host_event(bench.now, id, Err("busy".into()));
    let event = bench.faults.poll_event();
    assert!(matches!(event, Some(FaultEvent::Host { failure: Some(why), .. }) if why == "busy"));
    assert_eq!(bench.matches_and_hits(), [(1, 0)]);
    bench.faults.clear(bench.now);
    assert_eq!(take_host_requests(&mut bench), []);
}

#[test]
fn an_event_is_undone_when_the_last_rule_that_wants_it_ends() {
    let rules = ["raise event=crash for=5ms", "raise event=crash name=long"];
    let mut bench = bench_with_host_events(&rules);
    assert_eq!(
        bench.collect_for(ms(20), perform_host_events),
        [(ms(0), false), (ms(0), false)]
    );
    bench.faults.release(bench.now, "long").unwrap();
    assert_eq!(perform_host_events(&mut bench), [true]);
}

#[test]
fn an_event_whose_rule_ends_early_is_undone_after_it_has_happened() {
    let mut bench = bench_with_host_events(&["raise event=gid-change for=1h"]);
    bench.faults.clear(bench.now);
    assert_eq!(perform_host_events(&mut bench), [false, true]);
    assert_eq!(
        perform_host_events(&mut bench_with_host_events(&["raise event=reboot"])),
        [false, true]
    );
}

#[test]
fn a_repeating_rule_does_not_fire_while_its_last_event_is_unfinished() {
    let mut bench = bench_with_host_events(&["raise event=bond-failover every=1ms count=3"]);
    let asked = bench.collect_for(ms(100), take_host_requests);
    assert_eq!(asked.len(), 1);
    (bench.faults).finish_host_event(bench.now, asked[0].1.id, Ok(()));
    assert_eq!(bench.collect_for(ms(100), perform_host_events).len(), 2);
}

#[test]
fn a_held_packet_and_its_flow_wait_for_the_event_and_other_flows_do_not() {
    let mut bench =
        bench_with_host_events(&["raise rc.send skip=1 event=mtu-change mtu=1280 hold=true"]);
    assert_eq!(bench.touched_among([1, 2, 3, 2]), [2, 3, 2]);
    assert!(bench.passes(TestConnection::new(1).send(1)));
    assert_eq!(perform_host_events(&mut bench), [false]);
    assert_eq!(
        bench.take_injected(),
        [2, 3, 2].map(|number| CONN.send(number))
    );
    assert!(bench.passes(CONN.send(4)));

    let mut bench = bench_with_host_events(&["raise rc.send event=crash"]);
    assert!(bench.passes(CONN.send(1)));
    assert_eq!(take_host_requests(&mut bench).len(), 1);
}
