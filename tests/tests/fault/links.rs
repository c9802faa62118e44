//! rxe when its link misbehaves.

use std::time::Duration;

use rockfall_tests::verbs_peer::*;

use crate::bench::{FaultBench, LONG_ACK_TIMEOUT, SEND, SHORT_ACK_TIMEOUT};

crate::cases![
    link_down_takes_the_port_down,
    flap_takes_the_port_down_repeatedly,
    a_stall_loses_nothing,
    pause_frames_do_no_harm,
];

fn link_down_takes_the_port_down(bench: &mut FaultBench) {
    let connection = bench.connect(SHORT_ACK_TIMEOUT);
    let rule = bench.add_rule("link-down rc.send");
    bench.post(connection, SEND, 64);
    bench.peer.async_event(AsyncEventType::PortErr);
    bench.rig.release(&rule);
    bench.peer.async_event(AsyncEventType::PortActive);
    bench.expect_completion(connection, IbvWcStatus::Success);
    assert_eq!(bench.counter_growth("link_downed"), 1);
}

fn flap_takes_the_port_down_repeatedly(bench: &mut FaultBench) {
    // Linux passes on at most one change of carrier a second.
    bench.add_rule("flap down=1200ms up=1200ms");
    for event in [AsyncEventType::PortErr, AsyncEventType::PortActive].repeat(2) {
        bench.peer.async_event(event);
    }
    bench.rig.clear_rules();
    bench.rig.guest.wait_for_port(true, TIMEOUT).unwrap();
    assert!(bench.counter_growth("link_downed") >= 2);
}

fn a_stall_loses_nothing(bench: &mut FaultBench) {
    let connection = bench.connect(LONG_ACK_TIMEOUT);
    let rule = bench.add_rule("stall");
    bench.post(connection, SEND, 64);
    let early = bench
        .peer
        .poll_cq(connection.end.cq, 1, Duration::from_millis(300));
    assert_eq!(early.unwrap(), []);
    bench.rig.release(&rule);
    bench.expect_completion(connection, IbvWcStatus::Success);
    assert_eq!(bench.counter_growth("completer_retry_err"), 0);
}

/// virtio has no flow control, so only tshark checks the pause frames.
fn pause_frames_do_no_harm(bench: &mut FaultBench) {
    let connection = bench.connect(LONG_ACK_TIMEOUT);
    bench.add_rule("pause speed=1Gb/s name=whole-link");
    bench.add_rule("pause speed=1Gb/s priority=3 name=one-priority");
    bench.write_and_read(connection, 4096);
}
