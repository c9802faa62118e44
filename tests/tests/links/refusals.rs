//! The errors for a link that cannot be opened, that does not support a fault, or that is deleted.

use rockfall_tests::netns::Namespace;

use crate::namespace_with_veth;

const SERVE: &str = "rockfall serve --service rping";
const IP: &str = "--ip 192.0.2.1/24";

#[test]
fn a_missing_permission_is_named_with_its_remedy() {
    let net = namespace_with_veth();
    for (capabilities, flags, status, words) in [
        (
            "-all",
            "--link tap:rock0",
            3,
            ["CAP_NET_ADMIN", "ip tuntap add rock0"],
        ),
        ("-all", "--link raw:near", 3, ["CAP_NET_RAW", "setcap"]),
        (
            "-net_admin",
            "--link raw:near --fault link-down",
            2,
            ["CAP_NET_ADMIN", "--link-down-cmd"],
        ),
    ] {
        let script =
            format!("setpriv --inh-caps=-all --bounding-set={capabilities} {SERVE} {IP} {flags}");
        net.run(&script)
            .exited(status)
            .said(words[0])
            .said(words[1]);
    }
}

#[test]
fn a_tap_that_the_user_owns_needs_no_permission() {
    let net = Namespace::create();
    net.ok("ip tuntap add mine mode tap user 0; ip link set mine up");
    let mut server = net.spawn(&format!(
        "setpriv --inh-caps=-all --bounding-set=-all {SERVE} {IP} --link tap:mine"
    ));
    server.wait_for("ready: ");
    net.ok("ip address add 192.0.2.2/24 dev mine; ping -c 1 -w 300 192.0.2.1");
    server.interrupt().exited(0);
    net.ok("ip link show mine").said(",UP");
}

#[test]
fn a_fault_that_the_link_cannot_do_is_refused_at_the_start() {
    let net = namespace_with_veth();
    net.ok("ip link add switch type bridge; ip link set far master switch");
    net.ok("ip address add 198.51.100.1/24 dev near");
    for (flags, reason) in [
        ("--link tap:rock0 --fault stall", "would only drop packets"),
        ("--link raw:near --fault stall", "would only drop packets"),
        ("--link qemu:link --fault link-down", "give --qmp"),
        ("--link raw:near --fault link-down", "routes would be lost"),
        (
            "--link raw:far --fault 'flap down=1s up=1s'",
            "port of a bridge",
        ),
        ("--link raw:switch --fault link-down", "virtual interface"),
    ] {
        net.run(&format!("{SERVE} {IP} {flags}"))
            .exited(2)
            .said(reason);
    }
    net.run("ip link show rock0").exited(1);
}

#[test]
fn a_mistake_in_the_flags_is_explained() {
    let net = namespace_with_veth();
    net.ok("ip address add 198.51.100.1/24 dev far; echo notes > file");
    let _owner = net.start("serve --service rping --link udp --ip 127.0.0.9/8");
    let serve = |link: &str| net.run(&format!("{SERVE} --link {link}"));
    for (flags, status, words) in [
        ("--vlan 5", 2, "cannot tag"),
        ("--mtu 100", 2, "MTU is 100"),
        ("--service pring", 2, "rping"),
        ("--service rping", 2, "cannot start rping"),
        ("--service accept:x", 2, "no port"),
        ("--fault 'drop cm.rpe'", 2, "^^^^^^"),
        ("--socket file", 2, "is not a socket"),
        ("--qmp a --qmp b", 2, "at most once"),
        ("--pcap /dev/full", 3, "the disk is full"),
    ] {
        let run = serve(&format!("udp --ip 127.0.0.1/8 {flags}"));
        run.exited(status).said(words);
    }
    for (link, status, words) in [
        ("eth0", 2, "write tap:NAME, raw:IFACE"),
        ("udp", 3, "no such address"),
        ("raw:nera", 3, "there is no interface nera"),
        ("raw:lo", 2, "not an Ethernet interface"),
        ("raw:near --mtu 4200", 3, "ip link set near mtu 4200"),
        ("tap:near", 3, "use `--link raw:near`"),
        ("qemu:missing/link", 2, "folder does not exist"),
    ] {
        serve(&format!("{link} {IP}")).exited(status).said(words);
    }
    for (link, status, words) in [
        ("udp --ip 127.0.0.1", 2, "prefix length"),
        ("udp --ip 127.0.0.9/8", 3, "another rockfall has it"),
        (
            "raw:far --ip 198.51.100.1/24",
            2,
            "this machine's own address",
        ),
        (
            "raw:far --ip 192.0.2.1/24 --ip 198.51.100.1/24",
            2,
            "this machine's own address",
        ),
    ] {
        serve(link).exited(status).said(words);
    }
    assert_eq!(net.ok("cat file").stdout, "notes\n");
}

#[test]
fn an_interface_that_is_deleted_ends_the_command() {
    for (link, name) in [("tap:rock0", "rock0"), ("raw:near", "near")] {
        let net = namespace_with_veth();
        let server = net.start(&format!("serve --service rping {IP} --link {link}"));
        net.ok(&format!("ip link delete {name}"));
        server.wait().exited(3).said("the interface was deleted");
    }
}
