//! Stock perftest between two real kernels. It sets its QPs up over TCP, so there is no CM to read.

use rockfall_tests::guest::{self, Link, TIMEOUT, TestGuest};
use rockfall_tests::netns::Namespace;
use rockfall_tests::tshark;

const ITERATIONS: usize = 50;
const MESSAGE_LEN: usize = 8192;
const LOSS_RULE: &str = "drop rc.write packet=4 round=1..2 name=fourth";
const RNR_NAKS: usize = 5;

#[test]
fn perftest_between_two_kernels_survives_drops_and_rnr_naks() {
    let net = Namespace::create();
    let links = "--link qemu:a --link qemu:b --qmp a.qmp --qmp b.qmp";
    let proxy = net.start(&format!(
        "proxy {links} --pcap run.pcapng --require-hits --json --fault '{LOSS_RULE}'"
    ));
    let mut a = guest::options("debian-6.1", Link::Stream(net.path("a")));
    let mut b = guest::second(&a, Link::Stream(net.path("b")));
    a.qmp.push(net.path("a.qmp"));
    b.qmp.push(net.path("b.qmp"));
    let guests = guest::boot_pair(&a, &b);

    run_perftest("ib_write_bw", &guests);
    net.ctl(&format!(
        "add rnr rc.send from=192.0.2.2 timer=10ms skip=20 count={RNR_NAKS} name=busy"
    ));
    run_perftest("ib_send_bw", &guests);
    let rnr_naks_received = guests[0]
        .read("/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_rnr_err")
        .unwrap();
    assert!(
        rnr_naks_received.trim().parse::<usize>().unwrap() >= RNR_NAKS,
        "{rnr_naks_received}"
    );

    net.ctl("link down --side b");
    guests[1].wait_for_port(false, TIMEOUT).unwrap();
    assert_eq!(
        guests[0].read("/sys/class/net/eth0/carrier").unwrap(),
        "1\n"
    );

    let report = proxy.interrupt().exited(0).json();
    assert_eq!(
        [&report["rules"][0]["hits"], &report["rules"][1]["hits"]],
        [2, RNR_NAKS]
    );
    assert_eq!(
        [0, 1].map(|side| &report["links"][side]["lost"]["overload"]),
        [0, 0]
    );
    only_the_fourth_packet_was_dropped_twice(&net);
    guests.iter().for_each(TestGuest::assert_no_findings);
}

/// Runs the program from the first guest to the second, and checks its row of results.
fn run_perftest(program: &str, [client, server]: &[TestGuest; 2]) {
    // The default ACK timeout of 67 ms is too short for an emulated peer on a busy machine.
    let line = format!("{program} -d rxe0 -x 1 -F -u 19 -s {MESSAGE_LEN} -n {ITERATIONS}");
    let serving = server.spawn(line.as_str()).unwrap();
    server.sh("until ss -ltn | grep -q :18515; do sleep 0.1; done");
    let output = client.sh(&format!("{line} 192.0.2.3"));
    let row = [MESSAGE_LEN, ITERATIONS].map(|number| number.to_string());
    assert!(
        output
            .lines()
            .any(|line| line.split_whitespace().take(2).eq(&row)),
        "{output}"
    );
    assert!(
        serving.wait(TIMEOUT).unwrap().success(),
        "{}",
        serving.stderr()
    );
}

fn only_the_fourth_packet_was_dropped_twice(net: &Namespace) {
    const IS_WRITE: &str = "infiniband.bth.opcode >= 6 and infiniband.bth.opcode <= 11";
    let fields = ["infiniband.bth.psn", "frame.comment"];
    let writes = tshark::fields(&net.path("run.pcapng"), IS_WRITE, fields);
    let fourth = (tshark::number(&writes[0][0]) + 3) % (1 << 24);
    let of_fourth = writes
        .iter()
        .filter(|[psn, _]| tshark::number(psn) == fourth);
    let comments = Vec::from_iter(of_fourth.map(|[_, rule]| rule.as_str()));
    assert_eq!(comments[..3], ["fourth,taken", "fourth,taken", ""]);
    assert_eq!(
        writes.iter().filter(|[_, rule]| !rule.is_empty()).count(),
        2
    );
    assert_eq!(
        tshark::count(&net.path("run.pcapng"), "infiniband.bth.destqp == 1"),
        0
    );
}
