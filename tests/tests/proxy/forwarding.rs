//! What the proxy does with frames, whoever its peers are.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rand::rngs::ChaCha8Rng;
use rand::{Rng, RngExt, SeedableRng};
use rockfall_tests::command::{Running, TIMEOUT};
use rockfall_tests::netns::Namespace;

/// A proxy, and two sockets that are connected to it in place of guests.
fn proxy_between_sockets(net: &Namespace) -> (Running, [UnixStream; 2]) {
    let mut proxy = net.start("proxy --link qemu:a --link qemu:b --json");
    let guests = ["a", "b"].map(|side| {
        let guest = UnixStream::connect(net.path(side)).unwrap();
        guest.set_read_timeout(Some(TIMEOUT)).unwrap();
        proxy.wait_for(&format!("link {side} connected"));
        guest
    });
    (proxy, guests)
}

fn with_length_prefix(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

#[test]
fn any_frame_is_forwarded_untouched_and_in_order() {
    let net = Namespace::create();
    let (_proxy, [a, b]) = proxy_between_sockets(&net);
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for (mut from, mut to) in [(&a, &b), (&b, &a)] {
        let mut sent = Vec::new();
        for _ in 0..500 {
            let mut frame = vec![0; random.random_range(0..9000)];
            random.fill_bytes(&mut frame);
            sent.extend(with_length_prefix(&frame));
        }
        from.write_all(&sent).unwrap();
        let mut received = vec![0; sent.len()];
        to.read_exact(&mut received).unwrap();
        assert!(received == sent);
    }
}

#[test]
fn a_guest_that_reads_slowly_slows_the_sender_and_loses_nothing() {
    const FRAME_COUNT: usize = 6000;
    let net = Namespace::create();
    let (_proxy, [mut a, mut b]) = proxy_between_sockets(&net);
    let frame = with_length_prefix(&[0; 8000]);
    let all = frame.repeat(FRAME_COUNT);
    std::thread::scope(|scope| {
        scope.spawn(|| a.write_all(&all).unwrap());
        // The guest is slow because it reads few bytes at a time.
        let mut part = [0; 36];
        for _ in 0..all.len() / part.len() {
            b.read_exact(&mut part).unwrap();
        }
    });
    assert_eq!(net.ctl("stats")["links"][1]["lost"]["overload"], 0);
}

#[test]
fn overload_is_counted_apart_from_what_rules_drop() {
    const FRAME_COUNT: u64 = 3000;
    const DROPPED: u64 = 10;
    let net = Namespace::create();
    let (mut proxy, [mut a, mut b]) = proxy_between_sockets(&net);
    net.ctl(&format!("add drop any count={DROPPED}"));
    let frame = with_length_prefix(&[0; 8000]);
    a.write_all(&frame.repeat(FRAME_COUNT as usize)).unwrap();
    drop(a);
    proxy.wait_for("link a disconnected");

    let stats = net.ctl("stats");
    assert_eq!(stats["counters"]["fault_dropped"], DROPPED);
    let overload = stats["links"][1]["lost"]["overload"].as_u64().unwrap();
    assert!(overload > 0);
    let mut rest = vec![0; (FRAME_COUNT - DROPPED - overload) as usize * frame.len()];
    b.read_exact(&mut rest).unwrap();
    proxy
        .interrupt()
        .exited(0)
        .said(&format!("lost {overload} frames to overload"));
    assert_eq!(b.read(&mut rest).unwrap(), 0);
}

#[test]
fn rules_reach_a_tagged_connection_between_two_cables() {
    let net = Namespace::create();
    net.ok(
        "ip link add left type veth peer name server; ip link add right type veth peer name client",
    );
    let rules = "--fault 'drop cm.rep count=1' --fault 'rnr rc.send from=192.0.2.2 timer=1ms skip=2 count=3'";
    let proxy = net.start(&format!(
        "proxy --link raw:left --link raw:right --require-hits --json {rules}"
    ));
    let _server = net.start("serve --service rping --link raw:server --ip 192.0.2.1/24 --vlan 9");
    let client =
        "rockfall connect rping 192.0.2.1 --count 10 --link raw:client --ip 192.0.2.2/24 --vlan 9";
    net.ok(client).said("pings=10");
    let report = proxy.interrupt().exited(0).json();
    assert_eq!(
        [&report["rules"][0]["hits"], &report["rules"][1]["hits"]],
        [1, 3]
    );
}

#[test]
fn each_side_has_its_own_carrier() {
    let net = Namespace::create();
    let commands =
        ["a", "b"].map(|side| format!("--link-down-cmd 'echo {side} >> log' --link-up-cmd true"));
    let _proxy = net.start(&format!(
        "proxy --link qemu:a --link qemu:b {}",
        commands.join(" ")
    ));
    let script = "rockfall ctl link down --side b; rockfall ctl link down --side a; cat log";
    assert_eq!(net.ok(script).stdout, "b\na\n");
}

#[test]
fn unsupported_links_and_faults_are_refused() {
    let net = Namespace::create();
    for (flags, reason) in [
        ("--link qemu:a", "two different links"),
        ("--link tap:a --link raw:a", "two different links"),
        (
            "--link qemu:a --link udp",
            "a proxy needs tap:, raw: or qemu:",
        ),
        (
            "--link qemu:a --link qemu:b --fault reboot",
            "no device of its own",
        ),
        (
            "--link qemu:a --link tap:b --fault 'stall side=b'",
            "would only drop packets",
        ),
    ] {
        net.run(&format!("rockfall proxy {flags}"))
            .exited(2)
            .said(reason);
    }
}

/// A veth leaves checksums and segmentation undone, so the proxy must finish them.
#[test]
fn tcp_crosses_between_two_stacks_that_offload() {
    const BYTES: usize = 4_000_000;
    let net = Namespace::create();
    let mut owner = net.spawn("unshare --net sh -c 'echo inside; exec sleep 900'");
    owner.wait_for("inside");
    let in_other_namespace = format!("nsenter --target={} --net", owner.id());
    net.ok(&format!(
        "
        ip link add left type veth peer name near
        ip link add right type veth peer name far netns {}
        ip address add 192.0.2.1/24 dev near; ip link set near up
        {in_other_namespace} sh -ec 'ip address add 192.0.2.2/24 dev far; ip link set far up'
        head -c {BYTES} /dev/urandom > sent",
        owner.id()
    ));
    let proxy = net.start("proxy --link raw:left --link raw:right --json");

    let receive = "s = socket.create_server((\"\", 9)); print(\"listening\", flush=True); \
        open(\"got\", \"wb\").write(s.accept()[0].makefile(\"rb\").read())";
    let send = "socket.create_connection((\"192.0.2.2\", 9)).sendfile(open(\"sent\", \"rb\"))";
    let mut receiver = net.spawn(&format!(
        "{in_other_namespace} python3 -c 'import socket; {receive}'"
    ));
    receiver.wait_for("listening");
    net.ok(&format!("python3 -c 'import socket; {send}'"));
    receiver.wait().exited(0);
    net.ok("cmp sent got");
    let report = proxy.interrupt().exited(0).json();
    assert!(report["links"][1]["frames_out"].as_u64().unwrap() > BYTES as u64 / 1500);
    assert_eq!(report["links"][0]["lost"]["malformed"], 0);
}
