//! Each `ctl` command, and the report that the instance prints when it exits.

use nix::sys::signal::Signal;
use rockfall_tests::netns::Namespace;
use rockfall_tests::tshark;
use serde_json::{Value, json};

use crate::{CONNECT, SERVE, ping, start_server};

#[test]
fn a_rule_is_added_counted_captured_and_removed() {
    let (net, server) = start_server("--pcap run.pcapng --require-hits");
    let added = net.ok("rockfall ctl add drop rc.send dir=in skip=3 count=1 name=one");
    assert_eq!(added.stdout, "one\n");
    ping(&net, 5);
    net.ok("rockfall ctl wait one; rockfall ctl list")
        .said("(spent)");
    net.ok("rockfall ctl stats")
        .said("pings=5")
        .said("1  fault_dropped");
    assert_eq!(net.ctl("remove one")["rules"][0]["hits"], 1);
    assert_eq!(net.ctl("list")["rules"], json!([]));
    server.interrupt().exited(0);
    let comments = tshark::fields(&net.path("run.pcapng"), "frame.comment", ["frame.comment"]);
    assert_eq!(comments, [["one,taken"]]);
}

#[test]
fn a_held_packet_is_delivered_when_it_is_released() {
    let (net, _server) = start_server("--fault 'hold cm.rep name=slow'");
    let client = net.start(&format!("{CONNECT} --count 3"));
    assert_ne!(net.ctl("--socket control wait slow")["rules"][0]["held"], 0);
    assert_eq!(
        net.ctl("--socket control stats")["apps"][0]["counts"]["pings"],
        0
    );
    net.ctl("--socket control release slow");
    client.wait().exited(0);
}

#[test]
fn a_refused_request_leaves_the_rules_as_they_were() {
    let (net, _server) = start_server("--fault 'drop cm.rep name=first'");
    let before = net.ctl("list");
    for (request, reason) in [
        ("add mra rc.ack", "^^^^^^"),
        ("add drop rc chance=150%", "150%"),
        ("add delay rc by=5", "unit"),
        ("add dorp rc", "did you mean `drop`"),
        ("add drop rc name=first", "already a rule named"),
        ("add stall for=1s", "use a qemu: link"),
        ("add pause for=1s", "cannot send Ethernet frames"),
        ("link down", "no carrier of its own"),
        ("link stall --side b", "side"),
        ("link up --for 1s", "leave the time out"),
        ("remove frist", "did you mean `first`"),
        ("release first", "keeps nothing"),
        ("wait frist", "did you mean `first`"),
    ] {
        net.run(&format!("rockfall ctl {request}"))
            .exited(2)
            .said(reason);
    }
    assert_eq!(net.ctl("list"), before);
}

#[test]
fn a_wait_that_fails_reports_the_count_so_far_or_the_cause() {
    let (net, server) = start_server("--fault 'delay cm.req by=1ms count=1 name=once'");
    net.run("rockfall ctl wait once --timeout 10ms")
        .exited(1)
        .said("0 of 1 times");
    ping(&net, 1);
    net.run("rockfall ctl wait once --hits 2")
        .exited(1)
        .said("will never fire again");
    server.interrupt().exited(0);
    net.run("rockfall ctl wait ready --timeout 50ms")
        .exited(1)
        .said("no rockfall is listening");
}

#[test]
fn rules_that_never_fired_are_reported_even_once_removed() {
    for (flag, status) in [("", 0), ("--require-hits", 1)] {
        let (net, server) = start_server(&format!("--fault 'drop cm.lap name=gone' {flag}"));
        net.ok("rockfall ctl clear").said("rule gone never fired");
        net.ctl("add drop cnp name=idle");
        net.ctl("add delay cm.req by=1ms name=used");
        ping(&net, 1);
        let ended = server
            .interrupt()
            .exited(status)
            .said("rule idle never fired");
        assert_eq!(ended.json()["never_fired"], json!(["gone", "idle"]));
    }
}

#[test]
fn events_are_streamed_until_the_instance_ends() {
    let (net, server) = start_server("--fault 'delay rc.send dir=in by=1us count=3 name=late'");
    let mut events = net.spawn("rockfall ctl events --json");
    events.wait_for("listening");
    ping(&net, 2);
    server.interrupt().exited(0);
    let lines = events.wait().exited(0).stdout;
    let events: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    let fired = events
        .iter()
        .filter(|event| event["event"] == "fired" && event["rule"] == "late");
    assert_eq!(Vec::from_iter(fired.map(|event| &event["hits"])), [1, 2, 3]);
    assert!(
        events.iter().any(|event| event["event"] == "device"),
        "{lines}"
    );
}

#[test]
fn ctl_needs_no_socket_flag_while_exactly_one_instance_runs() {
    let net = Namespace::create();
    net.run("rockfall ctl list")
        .exited(3)
        .said("no rockfall is listening");
    let waiting = net.spawn("rockfall ctl wait ready --timeout 10m --json");
    let first = net.start(SERVE);
    assert_eq!(waiting.wait().exited(0).json()["pid"], first.id());

    let second = net.start("serve --service accept --link udp --ip 127.0.0.3/8 --socket second");
    net.run("rockfall ctl list")
        .exited(2)
        .said("several instances")
        .said("/second");
    first.signal(Signal::SIGKILL);
    first.wait();
    assert_eq!(net.ctl("wait ready")["pid"], second.id());

    second.signal(Signal::SIGTERM);
    second.wait().exited(0);
    net.start(SERVE).interrupt().exited(0);
    assert_eq!(net.ok("find . -name '*.sock' -o -name second").stdout, "");
}

#[test]
fn a_runtime_folder_that_others_can_use_is_refused() {
    let net = Namespace::create();
    net.ok("mkdir -m 777 rockfall");
    net.run(&format!("rockfall {SERVE}"))
        .exited(3)
        .said("only you can use");
    net.run("rockfall ctl list")
        .exited(3)
        .said("only you can use");
    let _server = net.start(&format!("{SERVE} --socket control"));
    assert_eq!(net.ok("stat -c %a control").stdout, "600\n");
}
