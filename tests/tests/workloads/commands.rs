//! The workloads as a scenario runs them, against `guest accept` on the same machine.

use std::net::IpAddr;

use rockfall_lab::{Exit, Output, Peer, Process, Signal};
use rockfall_tests::verbs_peer::TIMEOUT;

pub(crate) fn check(guest: &Peer, address: IpAddr) {
    let server = start(guest, "accept --max-connections 20", "listening");
    check_traffic(guest, address);
    check_teardown(guest, address);
    let served = terminate(&server);
    assert_eq!(
        count_lines(
            &served,
            "completion status=0 name=SUCCESS op=RECV bytes=3000"
        ),
        2
    );
    assert_eq!(count_lines(&served, "cm-event event=ESTABLISHED"), 5);

    let rejected = run(guest, &format!("connect {address}"), Exit::Code(1));
    assert_eq!(
        count_lines(&rejected, "cm-event event=REJECTED status=8"),
        1
    );
    check_connect_storm(guest, address);
    let agent = terminate(&start(guest, "umad-agent", "registered"));
    assert_eq!(count_lines(&agent, "returned name=unregister result=ok"), 1);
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
        assert_eq!(count_lines(&output, &success), 5, "{output}");
        assert_eq!(
            count_lines(&output, "cm-event event=DISCONNECTED status=0"),
            1
        );
    }
    let too_long = format!("connect {address} --size 65537 --count 9");
    let output = run(guest, &too_long, Exit::Code(1));
    assert_eq!(
        count_lines(&output, "done succeeded=0 failed=1"),
        1,
        "{output}"
    );
}

fn check_teardown(guest: &Peer, address: IpAddr) {
    for qp in ["ud", "rc"] {
        let arguments = format!("teardown {address} --qp {qp} --count 10 --patience 60s");
        let process = start(guest, &arguments, "ready");
        process.signal(Signal::SIGUSR1).unwrap();
        let output = process.finish(TIMEOUT).unwrap();
        assert!(output.exit.success(), "{output}");
        assert_eq!(count_lines(&output, "sent posted=10 completed=10"), 1);
        assert_eq!(
            count_lines(&output, "returned name=ibv_destroy_cq result=EBUSY"),
            1
        );
        assert_eq!(
            count_lines(&output, "returned name=ibv_destroy_qp result=ok"),
            1
        );
    }
}

fn check_connect_storm(guest: &Peer, address: IpAddr) {
    let output = run(
        guest,
        &format!("connect-storm {address} --count 70"),
        Exit::Code(0),
    );
    assert_eq!(count_lines(&output, "cm-event event=REJECTED status=8"), 70);
    assert_eq!(
        count_lines(&output, "done started=70 established=0 ended=70"),
        1
    );
}

fn start(guest: &Peer, arguments: &str, when_ready: &str) -> Process {
    let process = guest.spawn(format!("rockfall guest {arguments}")).unwrap();
    process.wait_for_output(when_ready, TIMEOUT).unwrap();
    process
}

#[track_caller]
fn terminate(process: &Process) -> Output {
    process.signal(Signal::SIGTERM).unwrap();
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

/// How many lines of standard output begin with `start`.
fn count_lines(output: &Output, start: &str) -> usize {
    let lines = output.stdout.lines();
    lines.filter(|line| line.starts_with(start)).count()
}
