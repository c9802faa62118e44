//! The peer loses and regains its carrier, and a failure to change the carrier is always reported.

use rockfall_tests::netns::Namespace;

use crate::{CREATE_VETH, namespace_with_veth};

const SERVE: &str = "serve --service rping --ip 192.0.2.1/24";
const LINK_WITH_COMMANDS: &str =
    "--link qemu:link --link-down-cmd 'echo down >> log' --link-up-cmd 'echo up >> log'";

fn has_carrier(net: &Namespace, interface: &str) -> bool {
    net.ok(&format!("ip link show {interface}"))
        .stdout
        .contains("LOWER_UP")
}

#[test]
fn the_peer_of_a_tap_or_a_veth_loses_its_carrier() {
    for (link, peer) in [("tap:rock0", "rock0"), ("raw:near", "far")] {
        let net = namespace_with_veth();
        let _server = net.start(&format!("{SERVE} --link {link}"));
        net.ok(&format!("ip address add 192.0.2.2/24 dev {peer}"));
        for (request, expected) in [
            ("link down", false),
            ("link up", true),
            ("add link-down", false),
            ("clear", true),
        ] {
            net.ctl(request);
            assert_eq!(has_carrier(&net, peer), expected, "{link}, after {request}");
            assert_eq!(net.ctl("stats")["links"][0]["down"], !expected);
        }
        net.ok("ping -c 1 -w 300 192.0.2.1");
    }
}

#[test]
fn the_carrier_is_restored_at_exit() {
    let net = namespace_with_veth();
    let server = net.start(&format!(
        "{SERVE} --link raw:near --fault 'link-down name=cut'"
    ));
    net.ctl("wait cut");
    assert!(!has_carrier(&net, "far"));
    server.interrupt().exited(0);
    assert!(has_carrier(&net, "far"));
}

#[test]
fn the_link_down_and_up_commands_run_alternately() {
    let net = Namespace::create();
    let mut server = net.start(&format!("{SERVE} {LINK_WITH_COMMANDS}"));
    net.ctl("link down --for 10ms");
    server.wait_for("link a up");
    net.ctl("add flap down=5ms up=5ms cycles=2 name=flap");
    net.ctl("remove flap");
    assert_eq!(
        net.ok("rockfall ctl link down; tail -1 log").stdout,
        "down\n"
    );
    server.interrupt().exited(0);
    let log = net.ok("cat log").stdout;
    assert!(
        [3, 4]
            .map(|cycles| "down\nup\n".repeat(cycles))
            .contains(&log),
        "{log}"
    );
}

#[test]
fn a_failure_to_change_the_carrier_ends_the_command() {
    for (flags, reason) in [
        (
            "--link qemu:link --link-down-cmd 'exit 7' --link-up-cmd true",
            "exit status: 7",
        ),
        ("--link qemu:link --qmp absent", "start QEMU with `-qmp"),
        ("--link tap:rock0", "rock0 is a port of a bridge"),
    ] {
        let net = Namespace::create();
        let server = net.start(&format!("{SERVE} {flags}"));
        net.ok("ip link add switch type bridge; ip link set rock0 master switch || true");
        net.run("rockfall ctl link down").exited(3).said(reason);
        server.wait().exited(3).said(reason);
    }
}

#[test]
fn a_flap_faster_than_its_link_commands_ends_the_command() {
    let flags = "--fault 'flap down=1ms up=1ms cycles=10000' --link-down-cmd 'sleep 0.2' --link-up-cmd true";
    let ended = Namespace::create().run(&format!("rockfall {SERVE} --link qemu:link {flags}"));
    ended.exited(3).said("flap more slowly");
}

#[test]
fn the_carrier_is_restored_after_a_second_signal() {
    let net = Namespace::create();
    let up = "--link-up-cmd 'kill -TERM $PPID; echo up > log'";
    let server = net.start(&format!(
        "{SERVE} --link qemu:link --link-down-cmd true {up}"
    ));
    net.ctl("link down");
    server.interrupt().exited(0);
    assert_eq!(net.ok("cat log").stdout, "up\n");
}

#[test]
fn a_qemu_that_starts_while_the_link_is_down_has_no_carrier_either() {
    const QEMU: &str = "qemu-system-x86_64 -S -m 16 -nodefaults -display none \
        -qmp unix:qmp,server=on,wait=off -device virtio-net-pci,netdev=n0 \
        -netdev stream,id=n0,server=off,addr.type=unix,addr.path=link";
    let net = Namespace::create();
    let mut server = net.start(&format!("{SERVE} --link qemu:link --qmp qmp"));
    let first = net.spawn(QEMU);
    server.wait_for("link a connected");
    net.ctl("link down");
    drop(first);
    server.wait_for("link a disconnected");

    let mut events = net.spawn("rockfall ctl events");
    events.wait_for("listening");
    let second = net.spawn(QEMU);
    events.wait_for("link a down");
    drop(second);
    server.interrupt().exited(0);
}

#[test]
fn the_guests_nic_on_our_tap_is_found_among_several() {
    let net = Namespace::create();
    let _qemu = net.spawn(
        "qemu-system-x86_64 -S -m 16 -nodefaults -display none \
         -qmp unix:qmp,server=on,wait=off \
         -device e1000,netdev=n0 -netdev tap,id=n0,ifname=vm0,script=no,downscript=no \
         -device e1000,netdev=n1 -netdev tap,id=n1,ifname=vm1,script=no,downscript=no",
    );
    net.ok("timeout 300 sh -c 'until ip link show vm1; do sleep 0.1; done'");
    net.ok(CREATE_VETH);
    for (link, status, words) in [("vm1", 0, "link a down"), ("near", 3, "cannot tell which")] {
        let server = net.start(&format!("{SERVE} --link raw:{link} --qmp qmp"));
        net.run("rockfall ctl link down").exited(status);
        server.interrupt().exited(status).said(words);
    }
}
