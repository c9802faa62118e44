//! Rules at the verbs, and rules that are confined to some programs.

use std::sync::Arc;

use rockfall_fault::{
    Ability, Direction, FaultConfig, HostEventKind, Owner, Rule, RuleScope, Side, Verb, VerbFault,
    Viewpoint,
};
use rockfall_wire::Packet;

use crate::bench::{EngineBench, ms};
use crate::frames::CONN;

const CONFINED: Owner = Owner(1);
const OTHER: Owner = Owner(2);
const COUNT_ONLY: bool = true;
const APPLY_FAULTS: bool = false;

/// A viewpoint from which every packet has this direction. With `None`, it sees no packet.
#[derive(Debug)]
struct FixedViewpoint(Option<Direction>);

impl Viewpoint for FixedViewpoint {
    fn sees(&self, _: &Packet<'_>, direction: Direction) -> bool {
        self.0 == Some(direction)
    }
}

fn bench_with_verbs(count_only: bool, rules: &[&str]) -> EngineBench {
    let raise = Ability::Raise(HostEventKind::PortError, Side::A);
    let change = |it: &mut FaultConfig| {
        it.abilities = it.abilities.clone().allow(Ability::Verbs).allow(raise);
        it.count_only = count_only;
    };
    EngineBench::with(change, rules)
}

fn add_confined_rule(
    bench: &mut EngineBench,
    rule: &str,
    sees: Option<Direction>,
) -> Result<(), String> {
    let scope = RuleScope {
        owner: CONFINED,
        viewpoint: Arc::new(FixedViewpoint(sees)),
        seed: 0,
    };
    let added = bench
        .faults
        .add_within(bench.now, rule.parse().unwrap(), scope);
    added.map(drop).map_err(|error| error.to_string())
}

#[test]
fn calls_and_work_requests_are_counted_separately() {
    let rules = [
        "fail verb.post-send errno=EIO skip=1 count=1",
        "complete verb.post-send status=fatal skip=2",
    ];
    let EngineBench { mut faults, now } = bench_with_verbs(APPLY_FAULTS, &rules);
    assert_eq!(faults.handle_call(now, CONFINED, Verb::CreateQp), None);
    let calls = [(); 3].map(|()| faults.handle_call(now, CONFINED, Verb::PostSend));
    assert_eq!(calls, [None, Some(VerbFault::Fail(5)), None]);
    let requests = [(); 3].map(|()| faults.handle_work(now, CONFINED, Verb::PostSend));
    assert_eq!(requests, [None, None, Some(19)]);
}

#[test]
fn in_a_control_run_rules_only_count_calls() {
    let EngineBench { mut faults, now } =
        bench_with_verbs(COUNT_ONLY, &["fail verb.reg-mr errno=ENOMEM name=it"]);
    assert_eq!(faults.handle_call(now, CONFINED, Verb::RegMr), None);
    assert_eq!(faults.rule("it").unwrap().matches, 1);
}

#[test]
fn the_clock_raises_an_event_once_for_the_rules_own_programs() {
    let mut bench = bench_with_verbs(APPLY_FAULTS, &[]);
    add_confined_rule(&mut bench, "raise event=port-error after=5ms", None).unwrap();
    assert_eq!(bench.faults.poll_host_event(), None);
    bench.faults.handle_timeout(bench.now + ms(9));
    let request = bench.faults.poll_host_event().unwrap();
    assert_eq!(
        (request.event.kind, request.owner),
        (HostEventKind::PortError, Some(CONFINED))
    );
    assert_eq!(
        (bench.faults.poll_host_event(), bench.faults.next_deadline()),
        (None, None)
    );
}

#[test]
fn a_confined_rule_does_not_affect_other_programs() {
    let mut bench = bench_with_verbs(APPLY_FAULTS, &[]);
    add_confined_rule(&mut bench, "fail verb.reg-mr errno=ENOMEM", None).unwrap();
    assert_eq!(
        bench.faults.handle_call(bench.now, OTHER, Verb::RegMr),
        None
    );
    assert_eq!(
        bench.faults.handle_call(bench.now, CONFINED, Verb::RegMr),
        Some(VerbFault::Fail(12))
    );

    add_confined_rule(&mut bench, "drop any", None).unwrap();
    add_confined_rule(&mut bench, "drop cm dir=in", Some(Direction::Out)).unwrap();
    assert!(bench.passes(CONN.req()));
    add_confined_rule(&mut bench, "drop cm dir=out", Some(Direction::Out)).unwrap();
    assert!(!bench.passes(CONN.req()) && !bench.passes(CONN.rep()));

    for rule in ["link-down", "reboot", "disconnect"] {
        assert!(
            add_confined_rule(&mut bench, rule, None)
                .unwrap_err()
                .contains("shared device")
        );
    }
}

#[test]
fn mistakes_in_verb_and_raise_rules_are_refused_with_a_reason() {
    for (line, words) in [
        ("fail verb.post-recv errno=EIO", "never calls the device"),
        (
            "complete verb.create-qp status=general",
            "only verb.post-send and verb.post-recv",
        ),
        ("raise event=qp-fatal skip=1", "`raise verb.post-send`"),
        ("delay verb.post-recv by=1ms", "never calls the device"),
        ("fail verb.reg-mr errno=EIO qp=17", "names no QP"),
        ("fail verb.create-cq errno=EIO qp-type=rc", "names no QP"),
        ("fail verb.create-id errno=EIO nic=2", "has no NIC yet"),
        (
            "fail verb.modify-qp errno=EIO opcode=read",
            "only verb.post-send",
        ),
        ("complete verb.resolve-addr event=route-error", "addr-error"),
        ("drop rc node=2", "write `side=b`"),
        ("raise event=qp-fatl", "did you mean `qp-fatal`"),
    ] {
        let error = line.parse::<Rule>().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
