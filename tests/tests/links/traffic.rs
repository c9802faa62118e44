//! rockfall against itself, for behaviour that needs no real kernel.

use std::io::Write;
use std::os::unix::net::UnixStream;

use rockfall_tests::netns::Namespace;
use rockfall_tests::tshark;

use crate::namespace_with_veth;

#[test]
fn the_path_mtu_follows_the_interface() {
    let net = namespace_with_veth();
    net.ok("ip link set near mtu 4200; ip link set far mtu 4200");
    let server = net.start(
        "serve --service rping:9 --link raw:near --ip 2001:db8::1/64 --vlan 7 --pcap run.pcapng",
    );
    net.ok("rockfall connect rping [2001:db8::1]:9 --count 2 --size 8192 --link raw:far --ip 2001:db8::2/64 --vlan 7");
    server.interrupt().exited(0).said("pings=2");
    let capture = net.path("run.pcapng");
    assert!(tshark::count(&capture, "frame.len > 4096") >= 8);
    assert_eq!(tshark::count(&capture, "not vlan.id == 7"), 0);
}

#[test]
fn a_rejected_client_exits_1() {
    let net = Namespace::create();
    let _server = net.start("serve --service rping:9 --link udp --ip 127.0.0.1/8");
    let client = net.run("rockfall connect rping 127.0.0.1 --count 1 --link udp --ip 127.0.0.2/8");
    client.exited(1).said("rping failed");
}

#[test]
fn the_user_can_set_the_limit_on_handshakes() {
    let net = Namespace::create();
    let _server = net.start("serve --service rping --max-handshakes 0 --link udp --ip 127.0.0.1/8");
    let client = net.run("rockfall connect rping 127.0.0.1 --link udp --ip 127.0.0.2/8");
    client.exited(1).said("rejected with reason 3");
}

#[test]
fn a_stall_leaves_frames_with_the_peer_until_it_ends() {
    let net = Namespace::create();
    let mut server = net.start("serve --service rping --link qemu:link --ip 192.0.2.1/24");
    let mut guest = UnixStream::connect(net.path("link")).unwrap();
    server.wait_for("link a connected");
    net.ctl("add drop any dir=in name=seen");
    net.ctl("link stall");
    let frame = [&60_u32.to_be_bytes()[..], &[0; 60]].concat();
    guest.write_all(&frame.repeat(100)).unwrap();
    // `link up` changes nothing here, but it returns only after the driver's loop has run once.
    net.ctl("link up");
    assert_eq!(net.ctl("stats")["links"][0]["frames_in"], 0);
    net.ctl("link resume");
    assert_eq!(net.ctl("wait seen --hits 100")["rules"][0]["hits"], 100);
}
