//! The `rockfall guest` commands, against `guest accept` in the same guest.

use std::net::IpAddr;

use rockfall_lab::{Exit, Output, Peer, Process, Signal};
use rockfall_tests::verbs_peer::TIMEOUT;

pub(crate) fn check(guest: &Peer, address: IpAddr) {
    let server = start(guest, "accept --max-connections 20", "listening");
    check_traffic(guest, address);
    check_teardown(guest, address);
    let served = signal_and_finish(&server, Signal::SIGTERM);
    assert_lines(
        &served,
        2,
        "completion status=0 name=SUCCESS op=RECV bytes=3000",
    );
    assert_lines(&served, 5, "cm-event event=ESTABLISHED");

    let rejected = run(guest, &format!("connect {address}"), Exit::Code(1));
    assert_lines(&rejected, 1, "cm-event event=REJECTED status=8");
    check_connect_storm(guest, address);
    let agent = signal_and_finish(&start(guest, "umad-agent", "registered"), Signal::SIGTERM);
    assert_lines(&agent, 1, "returned name=unregister result=ok");
}

fn check_traffic(guest: &Peer, address: IpAddr) {
    for (op, name) in [
        ("send", "SEND"),
        ("write", "RDMA_WRITE"),
        ("read", "RDMA_READ"),
    ] {
        let options = format!("--op {op} --count 5 --size 64,3000 --depth 2");
        let output = run(
            guest,
            &format!("connect {address} {options}"),
            Exit::Code(0),
        );
        let success = format!("completion status=0 name=SUCCESS op={name} ");
        assert_lines(&output, 5, &success);
        assert_lines(&output, 1, "cm-event event=DISCONNECTED status=0");
    }
    let too_long = format!("connect {address} --size 65537 --count 9");
    let output = run(guest, &too_long, Exit::Code(1));
    assert_lines(&output, 1, "done succeeded=0 failed=1");
}

fn check_teardown(guest: &Peer, address: IpAddr) {
    for qp in ["ud", "rc"] {
        let arguments = format!("teardown {address} --qp {qp} --count 10 --patience 60s");
        let process = start(guest, &arguments, "ready");
        let output = signal_and_finish(&process, Signal::SIGUSR1);
        assert_lines(&output, 1, "sent posted=10 completed=10");
        assert_lines(&output, 1, "returned name=ibv_destroy_cq result=EBUSY");
        assert_lines(&output, 1, "returned name=ibv_destroy_qp result=ok");
    }
}

fn check_connect_storm(guest: &Peer, address: IpAddr) {
    let output = run(
        guest,
        &format!("connect-storm {address} --count 70"),
        Exit::Code(0),
    );
    assert_lines(&output, 70, "cm-event event=REJECTED status=8");
    assert_lines(&output, 1, "done started=70 established=0 ended=70");
}

fn start(guest: &Peer, arguments: &str, ready_text: &str) -> Process {
    let process = guest.spawn(format!("rockfall guest {arguments}")).unwrap();
    process.wait_for_output(ready_text, TIMEOUT).unwrap();
    process
}

#[track_caller]
fn signal_and_finish(process: &Process, signal: Signal) -> Output {
    process.signal(signal).unwrap();
    let output = process.finish(TIMEOUT).unwrap();
    assert!(output.exit.success(), "{output}");
    output
}

#[track_caller]
fn run(guest: &Peer, arguments: &str, expected: Exit) -> Output {
    let output = guest.output(format!("rockfall guest {arguments}"), TIMEOUT);
    let output = output.unwrap();
    assert_eq!(output.exit, expected, "{arguments}: {output}");
    output
}

/// Asserts that `count` lines of standard output begin with `start`.
#[track_caller]
fn assert_lines(output: &Output, count: usize, start: &str) {
    let lines = output.stdout.lines().filter(|line| line.starts_with(start));
    assert_eq!(lines.count(), count, "{start}: {output}");
}
