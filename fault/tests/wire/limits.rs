//! Refused changes to the rules, memory limits and damaged frames.

use proptest::prelude::*;
use rockfall_fault::{Abilities, Ability, Direction, FaultEvent, LinkCommand, PortId, Role};
use rockfall_wire::Syndrome;
use rockfall_wire::mad::cm::Kind;

use crate::bench::{EngineBench, ms};
use crate::frames::{CONN, DirectedFrame, READ, RESPONSE_LAST, SEND_FIRST, TestConnection};

#[test]
fn a_refused_change_leaves_the_rules_as_they_were() {
    let abilities = Abilities::default().refuse(Ability::Carrier(PortId::A), "give --qmp");
    let mut bench = EngineBench::with(|it| it.abilities = abilities, &["drop rc name=lossy"]);
    let now = bench.now;
    let mut add = |rule| bench.try_add(rule).unwrap_err();
    for (error, words) in [
        (
            add("link-down"),
            "cannot take the carrier from side a here: give --qmp",
        ),
        (add("flap down=1s up=1s"), "give --qmp"),
        (add("stall"), "cannot stall"),
        (add("pause side=b"), "only a proxy"),
        (add("reboot"), "cannot reboot"),
        (add("fail verb.create-qp errno=ENOMEM"), "only packets"),
        (add("hold name=lossy"), "already a rule"),
        (
            bench.link(LinkCommand::Down, None).unwrap_err(),
            "give --qmp",
        ),
        (
            bench.faults.remove(now, "losy").unwrap_err(),
            "did you mean `lossy`",
        ),
        (
            bench.faults.release(now, "lossy").unwrap_err(),
            "keeps nothing",
        ),
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
    assert!(bench.faults.rules().map(|rule| rule.name).eq(["lossy"]));
    assert_eq!(bench.take_effects(), []);
    assert_eq!(bench.touched_among([1]), [1]);
}

#[test]
fn a_repeated_rule_gets_a_suffix_and_counts_towards_the_limit() {
    let mut bench = EngineBench::with(|it| it.limits.rules = 2, &["drop uc", "drop uc"]);
    assert!(bench.try_add("drop uc").is_err());
    assert!(
        bench
            .faults
            .rules()
            .map(|rule| rule.name)
            .eq(["drop-uc", "drop-uc-2"])
    );
}

#[test]
fn a_rule_that_never_fired_is_remembered_after_its_removal() {
    let mut bench = EngineBench::new(&["drop uc", "drop rc"]);
    bench.touched_among([1]);
    bench.faults.clear(bench.now);
    bench.add("drop ud");
    assert!(bench.faults.never_fired().eq(["drop-uc", "drop-ud"]));
}

#[test]
fn frames_beyond_the_memory_limit_are_lost_counted_and_reported_once() {
    let mut bench = EngineBench::with(
        |it| it.limits.held_bytes = 3 * (1000 + 128),
        &["hold any name=dam"],
    );
    let frames: Vec<_> = (0..5)
        .map(|n| DirectedFrame(Direction::In, vec![n; 1000]))
        .collect();
    frames
        .iter()
        .for_each(|frame| assert_eq!(bench.send(frame.clone()), []));
    let (dam, counters) = (bench.faults.rule("dam").unwrap(), bench.faults.counters());
    assert_eq!(
        (dam.held, dam.overflow, counters.held, counters.overflow),
        (3, 2, 3, 2)
    );
    let events = std::iter::from_fn(|| bench.faults.poll_event());
    assert_eq!(
        events
            .filter(|it| matches!(it, FaultEvent::Overflow { .. }))
            .count(),
        1
    );

    bench.faults.release(bench.now, "dam").unwrap();
    assert_eq!(bench.take_injected(), frames[..3]);
    assert_eq!(bench.faults.counters().held_bytes, 0);
}

#[test]
fn the_limit_on_held_bytes_stops_duplicates_but_not_forged_replies() {
    let mut bench = EngineBench::with(
        |it| it.limits.held_bytes = 0,
        &["duplicate rc copies=9", "reject"],
    );
    assert!(bench.passes(CONN.send(1)));
    assert_eq!(bench.faults.counters().overflow, 9);
    assert_eq!(Kind::of(&bench.send(CONN.req())[0].mad()), Some(Kind::Rej));
}

#[test]
fn a_flood_of_connections_does_not_evict_a_busy_one() {
    let mut bench = EngineBench::with(
        |it| it.limits.flows = 4,
        &["drop rc packet=100 service-port=7000"],
    );
    bench.connect(CONN);
    for n in 1..=100 {
        bench.connect(TestConnection::new(n));
        assert_eq!(bench.passes(CONN.send(n)), n != 100);
    }
}

#[test]
fn a_connection_is_forgotten_two_minutes_after_its_end_and_no_sooner() {
    let mut bench = EngineBench::connected(&["drop rc service-port=7000", "drop cm.drep round=1"]);
    let drep = || CONN.message(Direction::Out, Kind::Drep);
    bench.wait(ms(600_000));
    assert!(!bench.passes(drep()));
    bench.wait(ms(119_000));
    assert!(!bench.passes(CONN.send(1)) && bench.passes(drep()));
    bench.wait(ms(1000));
    assert!(bench.passes(CONN.send(2)) && !bench.passes(drep()));
}

#[test]
fn events_that_nobody_polls_are_counted_and_dropped() {
    let mut bench = EngineBench::new(&["drop rc"]);
    bench.touched_among(1..=4100);
    assert_eq!(bench.faults.counters().events_lost, 4);
}

const FRAME_RULES: [&str; 18] = [
    "corrupt",
    "ecn",
    "set psn=0",
    "set cm local-qpn=1",
    "drop",
    "delay by=1ms jitter=1ms",
    "duplicate",
    "reorder",
    "hold",
    "throttle rate=1Mb/s",
    "pause any for=1ms",
    "reject cm",
    "mra cm",
    "disconnect roce",
    "rnr rc",
    "nak",
    "cnp",
    "replay last=3",
];

fn damaged_frame() -> impl Strategy<Value = DirectedFrame> {
    let mut intact = vec![
        CONN.req(),
        CONN.rep(),
        CONN.message(Direction::In, Kind::Drep),
    ];
    for n in 1..4 {
        intact.extend([
            CONN.send(n),
            CONN.ack(n),
            CONN.answer(Syndrome::from_byte(0x60), n, 0),
        ]);
        intact.extend([READ, SEND_FIRST].map(|opcode| CONN.request(opcode, n, &[])));
        intact.push(CONN.response(RESPONSE_LAST, n));
    }
    let damage = prop::collection::vec((42..110usize, any::<u8>()), 0..2);
    (prop::sample::select(intact), damage, 0..4000usize).prop_map(|(mut frame, damage, length)| {
        for (at, byte) in damage {
            frame.1.get_mut(at).into_iter().for_each(|old| *old = byte);
        }
        frame.1.truncate(length);
        frame
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]

    #[test]
    fn damaged_frames_cause_no_panic_and_clear_leaves_no_frame_or_timer(
        seed: u64,
        frames in prop::collection::vec(damaged_frame(), 0..150),
    ) {
        let mut bench = EngineBench::with(|it| (it.seed, it.role) = (seed, Role::Proxy), &[]);
        FRAME_RULES.iter().for_each(|rule| bench.add(&format!("{rule} chance=10%")));
        for frame in frames {
            bench.send(frame);
            bench.wait(ms(1) / 4);
        }
        bench.faults.clear(bench.now);
        bench.take_injected();
        prop_assert_eq!(bench.wait(ms(1000)), []);
        let counters = bench.faults.counters();
        prop_assert_eq!((counters.held, counters.held_bytes, bench.faults.next_deadline()), (0, 0, None));
    }
}
