//! After a signal or a failure, a command's capture is readable and its interfaces are restored.

use nix::sys::signal::Signal;
use rockfall_tests::netns::Namespace;
use rockfall_tests::tshark;

use crate::namespace_with_veth;

const SERVE: &str = "serve --service rping --ip 192.0.2.1/24";
const PROXY: &str = "proxy --link raw:near --link tap:rock0";

/// For every interface: its name, whether it is up, its MTU and its promiscuity count.
fn interfaces(net: &Namespace) -> Vec<[serde_json::Value; 4]> {
    let listing = net.ok("ip -details -json link show").json();
    let settings = |link: &serde_json::Value| {
        let is_up = link["flags"].as_array().unwrap().contains(&"UP".into());
        let [name, mtu, promiscuity] =
            ["ifname", "mtu", "promiscuity"].map(|key| link[key].clone());
        [name, is_up.into(), mtu, promiscuity]
    };
    listing.as_array().unwrap().iter().map(settings).collect()
}

fn veth_with_a_peer() -> Namespace {
    let net = namespace_with_veth();
    net.ok("ip address add 192.0.2.2/24 dev far");
    net
}

#[test]
fn a_signal_leaves_a_complete_capture_and_restores_the_interfaces() {
    let serve = format!("{SERVE} --link raw:near");
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        for command in [&serve, PROXY] {
            let net = veth_with_a_peer();
            let before = interfaces(&net);
            let rule = "--fault 'link-down arp name=cut'";
            let running = net.start(&format!("{command} {rule} --pcap run.pcapng"));
            let _ping = net.spawn("ping 192.0.2.1");
            net.ctl("wait cut");
            assert_ne!(interfaces(&net), before);
            running.signal(signal);
            running.wait().exited(0);
            assert_eq!(interfaces(&net), before, "{command}, after {signal}");
            assert!(tshark::count(&net.path("run.pcapng"), "arp") > 0);
            let read = net.ok("rockfall inspect run.pcapng");
            assert!(!read.stderr.contains("cut short"), "{}", read.stderr);
        }
    }
}

#[test]
fn a_signal_ends_a_run_with_the_evidence_that_it_has() {
    const ENDLESS: &str = r#"format = 1
        title = "Endless"
        services = ["rping"]
        step = [
            { start = "client", client = "rping", at = "peer", options = { count = 1000000000 } },
            { wait = { packets = "rc" } },
            { wait = { client = "client", outcome = "ok" }, timeout = "100h" },
        ]"#;
    let net = Namespace::create();
    net.write("endless.toml", ENDLESS);
    let running = net.spawn("rockfall run endless.toml --out out");
    net.ok("timeout 300 sh -c 'until find out -size +100k | grep pcapng; do sleep 0.05; done'");
    running.signal(Signal::SIGTERM);
    running.wait().exited(3).said("interrupted");
    assert!(tshark::count(&net.path("out/capture.pcapng"), "frame.number == 1") > 0);
    let read = net.run("rockfall inspect out").exited(3);
    assert!(!read.stderr.contains("cut short"), "{}", read.stderr);
}

/// A shell line that mounts a tmpfs of this size at `small`, and then runs rockfall.
fn on_a_small_disk(size: &str, command: &str) -> String {
    let mount = format!("mkdir -p small; mount -t tmpfs -o size={size} none small");
    format!("unshare --mount sh -ec '{mount}; exec rockfall {command}'")
}

#[test]
fn a_disk_that_fills_ends_the_command_and_says_so() {
    let net = veth_with_a_peer();
    let before = interfaces(&net);
    let serve = format!("{SERVE} --link raw:near --pcap small/run.pcapng");
    let mut running = net.spawn(&on_a_small_disk("8k", &serve));
    running.wait_for("ready: ");
    let _ping = net.spawn("ping -s 1400 -i 0.01 -c 30000 192.0.2.1");
    running.wait().exited(3).said("the disk is full");
    assert_eq!(interfaces(&net), before);

    let run = on_a_small_disk("64k", "run lossy-link --out small/out");
    net.run(&run).exited(3).said("the disk is full");
}

#[test]
fn a_proxy_that_loses_one_link_says_which_and_restores_the_other() {
    let net = veth_with_a_peer();
    let before = interfaces(&net);
    let running = net.start(&format!("{PROXY} --pcap run.pcapng"));
    net.ctl("link down");
    net.ok("ip link delete rock0");
    let ended = running.wait().exited(3);
    ended.said("rock0").said("the interface was deleted");
    assert_eq!(interfaces(&net), before);
    net.ok("rockfall inspect run.pcapng");
}

#[test]
fn an_interface_that_is_deleted_while_it_is_down_ends_the_command() {
    let net = veth_with_a_peer();
    let running = net.start(&format!("{SERVE} --link raw:near"));
    net.ctl("link down");
    net.ok("ip link delete near");
    running.wait().exited(3).said("the interface was deleted");
}

#[test]
fn the_udp_link_ends_when_its_own_address_is_removed() {
    for (ours, other, flags) in [
        ("192.0.2.1", "192.0.2.2", ""),
        ("2001:db8::1", "2001:db8::2", "nodad"),
    ] {
        let net = namespace_with_veth();
        net.ok(&format!(
            "ip address add {ours} dev near {flags}; ip address add {other} dev far {flags}"
        ));
        let running = net.start(&format!("serve --service rping --link udp --ip {ours}/24"));
        net.ok(&format!(
            "ip address delete {other} dev far; ip address add {other} dev far {flags}"
        ));
        net.ok(&format!(
            "rockfall connect rping {ours} --link udp --ip {other}/24"
        ));
        net.ok("ip link delete near");
        let why = format!("the address {ours} was removed");
        running.wait().exited(3).said(&why);
    }
}
