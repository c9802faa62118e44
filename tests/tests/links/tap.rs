//! How the kernel's TAP driver changes or drops frames without telling rockfall.

use rockfall_tests::netns::Namespace;
use rockfall_tests::tshark;

const SERVE: &str = "serve --service rping --link tap:rock0 --ip 192.0.2.1/24";
const CREATE_QUIET_TAP: &str = "
    ip tuntap add rock0 mode tap
    ip link set rock0 addrgenmode none
    ip address add 192.0.2.2/24 dev rock0";

fn send_broadcasts(net: &Namespace, count: u32) {
    net.ok(&format!(
        r#"python3 -c 'from socket import *
it = socket(AF_INET, SOCK_DGRAM)
it.setsockopt(SOL_SOCKET, SO_BROADCAST, 1)
it.bind(("192.0.2.2", 9))
for _ in range({count}): it.sendto(b"hello", ("192.0.2.255", 9))'"#
    ));
}

#[test]
fn checksums_are_finished_on_a_tap_whose_last_user_had_offloads() {
    const ENABLE_OFFLOADS: &str = r#"python3 -c 'import fcntl, struct
TUNSETIFF, TUNSETOFFLOAD, TAP_WITH_VNET_HDR, CHECKSUM_AND_TSO = 0x400454ca, 0x400454d0, 0x5002, 7
tap = open("/dev/net/tun", "r+b", 0)
fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"rock0", TAP_WITH_VNET_HDR))
fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_TSO)'"#;
    let net = Namespace::create();
    net.ok(CREATE_QUIET_TAP);
    net.ok(ENABLE_OFFLOADS);
    let server = net.start(&format!(
        "{SERVE} --pcap run.pcapng --fault 'drop any name=seen'"
    ));
    send_broadcasts(&net, 1);
    net.ctl("wait seen");
    server.interrupt().exited(0);
    let checksums = tshark::fields(&net.path("run.pcapng"), "udp", ["udp.checksum"]);
    assert_eq!(checksums, [["0x36ee"]]);
}

#[test]
fn frames_dropped_without_a_carrier_are_not_counted_as_overload() {
    let net = Namespace::create();
    net.ok(CREATE_QUIET_TAP);
    let _server = net.start(SERVE);
    net.ctl("link down");
    send_broadcasts(&net, 5);
    net.ctl("link up");
    // Older kernels do not count these frames at all.
    let kernel = net.ok("ip -statistics -json link show rock0").json();
    let lost = &net.ctl("stats")["links"][0]["lost"];
    assert_eq!(lost["overload"], 0);
    assert_eq!(lost["no_peer"], kernel[0]["stats64"]["tx"]["dropped"]);
}

/// If a TAP drops the last segment of a merged frame, older kernels fail the whole send. Newer
/// kernels report nothing.
#[test]
fn merged_frames_are_not_sent_twice_to_a_full_tap() {
    const JOIN_TWO_TAPS: &str = r#"python3 -uc 'import fcntl, select, struct, sys
TUNSETIFF, TAP = 0x400454ca, 0x1002
taps = [open("/dev/net/tun", "r+b", 0) for _ in range(2)]
for tap, name in zip(taps, [b"near", b"far"]): fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name, TAP))
print("joined", file=sys.stderr)
while True:
    for tap in select.select(taps, [], [])[0]: taps[tap is taps[0]].write(tap.read(9000))'"#;
    let net = Namespace::create();
    let mut cable = net.spawn(JOIN_TWO_TAPS);
    cable.wait_for("joined");
    net.ok("
        ip link set far txqueuelen 8; tc qdisc replace dev far root noqueue
        for end in near far; do ip link set $end addrgenmode none; ip link set $end up; done");
    let _server = net.start("serve --service rping --link raw:near --ip 192.0.2.1/24");
    let ping = "connect rping 192.0.2.1 --count 1 --size 20000 --link raw:far --ip 192.0.2.2/24";
    let report = net.ok(&format!("rockfall {ping} --json")).json();
    let kernel = net.ok("ip -statistics -json link show far").json();
    let offered = ["packets", "dropped"].map(|it| kernel[0]["stats64"]["tx"][it].as_u64().unwrap());
    let frames_sent = report["links"][0]["frames_out"].as_u64().unwrap();
    // A single refused frame may be sent again. Resending merged frames would add dozens.
    assert!(
        offered[0] + offered[1] <= frames_sent + 4,
        "{offered:?} of {frames_sent}"
    );
}
