//! Carriers, stalls, pauses and reboots.

use std::time::Duration;

use rockfall_fault::Effect::{CarrierDown, CarrierUp, Reboot, Resume, Stall};
use rockfall_fault::{Direction, LinkCommand, LinkState, PortId, Role};

use crate::bench::{EngineBench, ms};
use crate::frames::CONN;

const A: PortId = PortId::A;
const B: PortId = PortId::B;

#[test]
fn link_down_drops_its_trigger_and_all_other_frames_until_it_ends() {
    let mut bench = EngineBench::new(&["link-down cm.rtu for=30ms"]);
    assert!(bench.passes(CONN.req()) && bench.passes(CONN.rep()));
    for frame in [CONN.rtu(), CONN.send(1), CONN.rep()] {
        assert_eq!(bench.send(frame), []);
    }
    bench.expect_effects(ms(100), &[(0, CarrierDown(A)), (30, CarrierUp(A))]);
    assert!(bench.passes(CONN.rtu()), "it fires once");
    assert_eq!(bench.faults.counters().link_dropped, 2);
}

#[test]
fn a_frame_released_while_the_link_is_down_is_lost() {
    let mut bench = EngineBench::new(&["delay rc by=5ms", "link-down after=1ms for=9ms"]);
    bench.touched_among([1]);
    assert_eq!(bench.wait(ms(100)), []);
    assert_eq!(bench.faults.counters().link_dropped, 1);
}

#[test]
fn flap_runs_its_cycles_and_leaves_the_link_up() {
    let mut bench = EngineBench::new(&["flap down=5ms up=10ms cycles=2 after=1ms"]);
    let expected = [
        (1, CarrierDown(A)),
        (6, CarrierUp(A)),
        (16, CarrierDown(A)),
        (21, CarrierUp(A)),
    ];
    bench.expect_effects(ms(1000), &expected);
    assert_eq!(bench.faults.next_deadline(), None);
}

#[test]
fn stall_is_returned_as_an_effect_and_drops_nothing() {
    let mut bench = EngineBench::new(&["stall"]);
    assert_eq!(bench.take_effects(), [Stall(A)]);
    assert!(bench.passes(CONN.send(1)) && bench.passes(CONN.ack(1)));
    bench.faults.release(bench.now, "stall").unwrap();
    assert_eq!(bench.take_effects(), [Resume(A)]);
}

#[test]
fn the_clock_repeats_a_fault_every_period() {
    let mut bench = EngineBench::new(&["stall after=2ms every=10ms for=1ms count=2"]);
    let expected = [
        (2, Stall(A)),
        (3, Resume(A)),
        (12, Stall(A)),
        (13, Resume(A)),
    ];
    bench.expect_effects(ms(1000), &expected);
}

#[test]
fn overlapping_faults_keep_the_link_down_until_the_last_ends() {
    let mut bench = EngineBench::new(&["link-down for=10ms", "link-down after=5ms for=10ms"]);
    bench.expect_effects(ms(100), &[(0, CarrierDown(A)), (15, CarrierUp(A))]);
}

#[test]
fn commands_undo_rules_and_clear_undoes_everything() {
    let rules = ["flap down=1s up=1s side=both"];
    let mut bench = EngineBench::with(|it| it.role = Role::Proxy, &rules);
    bench.link(LinkCommand::Up, None).unwrap();
    bench.link(LinkCommand::Stall, None).unwrap();
    assert_eq!(
        bench.take_effects(),
        [CarrierDown(A), CarrierDown(B), CarrierUp(A), Stall(A)]
    );
    bench.faults.clear(bench.now);
    bench.expect_effects(ms(9000), &[(0, Resume(A)), (0, CarrierUp(B))]);
}

#[test]
fn a_later_command_replaces_the_duration_of_an_earlier_one() {
    let mut bench = EngineBench::new(&[]);
    for length in [None, Some(ms(7))] {
        bench.link(LinkCommand::Down, length).unwrap();
    }
    bench.expect_effects(ms(100), &[(0, CarrierDown(A)), (7, CarrierUp(A))]);
}

#[test]
fn a_pause_is_renewed_before_it_expires_and_ends_with_zero_quanta() {
    let mut bench = EngineBench::new(&["pause speed=1Gb/s for=100ms"]);
    let frames = bench.wait(ms(1000));
    let expiry = Duration::from_nanos(0xffff * 512);
    assert!(frames.windows(2).all(|pair| pair[1].0 - pair[0].0 < expiry));
    let ((end, last), renewals) = frames.split_last().unwrap();
    for (_, frame) in renewals {
        assert_eq!(
            (frame.0, &frame.1[..6]),
            (Direction::Out, &[1, 0x80, 0xc2, 0, 0, 1][..])
        );
        assert_eq!(frame.1[12..18], [0x88, 0x08, 0, 1, 0xff, 0xff]);
    }
    assert_eq!((*end, &last.1[14..18]), (ms(100), &[0, 1, 0, 0][..]));
}

#[test]
fn pfc_pauses_only_its_priorities() {
    let frame = EngineBench::new(&["pause priority=1..2"])
        .take_injected()
        .remove(0);
    assert_eq!(
        frame.1[14..26],
        [1, 1, 0, 0b110, 0, 0, 0xff, 0xff, 0xff, 0xff, 0, 0]
    );
}

#[test]
fn reboot_drops_frames_for_its_duration_with_the_carrier_up() {
    let mut bench = EngineBench::connected(&["reboot rc.send skip=1 qpns=new for=2ms"]);
    assert_eq!(bench.touched_among(1..=3), [2, 3]);
    assert_eq!(bench.faults.link_state(A), LinkState::default());
    bench.expect_effects(ms(2), &[(0, Reboot { same_qpns: false })]);
    assert!(bench.passes(CONN.send(2)));
}

#[test]
fn with_count_only_rules_count_their_matches_and_have_no_effect() {
    let rules = ["drop rc", "reboot rc", "link-down", "pause"];
    let mut bench = EngineBench::with(|it| it.count_only = true, &rules);
    bench.link(LinkCommand::Down, None).unwrap();
    bench.faults.reboot(bench.now, true).unwrap();
    assert_eq!(bench.touched_among(1..=2), []);
    bench.expect_effects(ms(100), &[]);
    assert_eq!(bench.matches_and_hits(), [(2, 0), (2, 0), (1, 0), (1, 0)]);
}
