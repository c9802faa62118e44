//! Stock rping on a real kernel, as client and as server, over each link.
//!
//! The guest's NIC is a socket. For the other links a proxy with no rules stands in for the cable
//! between that socket and an interface of the namespace, so that one boot serves them all.

use rockfall_tests::command::Running;
use rockfall_tests::guest::{self, TIMEOUT, TestGuest};
use rockfall_tests::netns::Namespace;
use rockfall_tests::tshark;

use crate::CREATE_VETH;

const PING_COUNT: usize = 10;
/// Three packets at the path MTU of 1024.
const PING_LEN: usize = 3000;
/// Enough for several batches of packets, each merged into one frame for segmentation offload.
const LARGE_PING_LEN: usize = 60_000;
const WRITE_MIDDLE: u8 = 0x07;
const READ_RESPONSE_MIDDLE: u8 = 0x0e;

/// rockfall's link, both ends' addresses on it, and the size of each ping.
struct Attachment {
    link: &'static str,
    our_ip: &'static str,
    guest_ip: &'static str,
    vlan: Option<u16>,
    size: usize,
}

impl Attachment {
    fn v4(link: &'static str) -> Self {
        Self {
            link,
            our_ip: "192.0.2.1",
            guest_ip: "192.0.2.2",
            vlan: None,
            size: PING_LEN,
        }
    }

    fn v6(link: &'static str) -> Self {
        Self {
            our_ip: "2001:db8::1",
            guest_ip: "2001:db8::2",
            ..Self::v4(link)
        }
    }

    fn tagged(link: &'static str) -> Self {
        Self {
            our_ip: "198.51.100.1",
            guest_ip: "198.51.100.2",
            vlan: Some(5),
            ..Self::v4(link)
        }
    }

    fn flags(&self) -> String {
        let Self { link, our_ip, .. } = self;
        let prefix = if our_ip.contains(':') { 64 } else { 24 };
        let vlan = self.vlan.map_or(String::new(), |id| format!("--vlan {id}"));
        format!("--link {link} --ip {our_ip}/{prefix} {vlan} --json")
    }
}

struct LinkBench {
    guest: TestGuest,
    net: Namespace,
}

impl LinkBench {
    fn boot(kernel: &str) -> Self {
        let net = Namespace::create();
        let guest = guest::boot_relayed(kernel, net.path("nic"));
        guest.sh("modprobe 8021q && ip link add link eth0 name eth0.5 type vlan id 5");
        guest.sh("ip address add 198.51.100.2/24 dev eth0.5 && ip link set eth0.5 up");
        Self { guest, net }
    }

    fn start_proxy_to(&self, link: &str) -> Running {
        let mut proxy = self
            .net
            .start(&format!("proxy --link qemu:nic --link {link}"));
        proxy.wait_for("link a connected");
        proxy
    }

    /// Pings both ways, with every payload compared by rping and by rockfall.
    fn ping_both_ways(&self, route: &Attachment) {
        eprintln!("{}", route.flags());
        self.guest.sh("ip neighbour flush all");
        self.ping_rockfall(route);
        self.ping_guest(route);
    }

    fn ping_rockfall(&self, route: &Attachment) {
        let server = self.net.start(&format!(
            "serve --service rping --pcap run.pcapng {}",
            route.flags()
        ));
        self.guest.sh(&format!("ping -c 1 -w 120 {}", route.our_ip));
        self.guest
            .assert_pings(route.our_ip, route.size, PING_COUNT);
        let report = server.interrupt().exited(0).json();
        assert_eq!(report["apps"][0]["counts"]["pings"], PING_COUNT);
        if let Some(id) = route.vlan {
            let tags = tshark::fields(&self.net.path("run.pcapng"), "infiniband", ["vlan.id"]);
            assert!(tags.len() > PING_COUNT && tags.iter().all(|[tag]| *tag == id.to_string()));
        }
    }

    fn ping_guest(&self, route: &Attachment) {
        let options = format!("-a {} -S {}", route.guest_ip, route.size);
        let server = self.guest.start_rping_server(&options);
        let client = format!(
            "rockfall connect rping {} --count {PING_COUNT} --size {}",
            route.guest_ip, route.size
        );
        let report = self.net.ok(&format!("{client} {}", route.flags())).json();
        assert_eq!(report["apps"][0]["counts"]["pings"], PING_COUNT);
        server.wait(TIMEOUT).unwrap();
    }

    fn ping_every_route(&self, link: &'static str, size: usize) {
        for route in [Attachment::v4, Attachment::v6, Attachment::tagged].map(|route| route(link)) {
            self.ping_both_ways(&Attachment { size, ..route });
        }
    }

    fn ping_over_raw(&self) {
        self.net.ok(CREATE_VETH);
        let _cable = self.start_proxy_to("raw:far");
        self.ping_every_route("raw:near", PING_LEN);
    }

    fn ping_over_tap(&self) {
        self.net
            .ok("ip tuntap add rock0 mode tap; ip link set rock0 up");
        let _cable = self.start_proxy_to("raw:rock0");
        self.ping_both_ways(&Attachment::v4("tap:rock0"));
    }

    /// A TAP has no segmentation offload, so the kernel segments our merged frames. The kernel
    /// fills in their UDP checksums, which shows which packets were offloaded. rxe then checks
    /// those checksums and the ICRCs.
    fn ping_with_offload(&self) {
        let cable = self.start_proxy_to("tap:cut0 --pcap cut.pcapng");
        self.ping_every_route("raw:cut0", LARGE_PING_LEN);
        cable.interrupt().exited(0);
        let count = |filter: &str| tshark::count(&self.net.path("cut.pcapng"), filter);
        for route in ["ip && !vlan", "ipv6", "vlan"] {
            for opcode in [WRITE_MIDDLE, READ_RESPONSE_MIDDLE] {
                let offloaded =
                    format!("{route} && infiniband.bth.opcode == {opcode} && udp.checksum != 0");
                assert!(
                    count(&offloaded) >= PING_COUNT * (LARGE_PING_LEN / 1024 - 8),
                    "{offloaded}"
                );
            }
        }
        let errors = "cat /sys/class/infiniband/*/ports/1/hw_counters/out_of_seq_request";
        assert_eq!(self.guest.sh(errors).trim(), "0");
    }

    fn ping_over_udp(&self) {
        let _cable = self.start_proxy_to("tap:guest0");
        self.net.ok("ip address add 192.0.2.1/24 dev guest0; ip address add 2001:db8::1/64 dev guest0 nodad");
        [Attachment::v4, Attachment::v6]
            .iter()
            .for_each(|route| self.ping_both_ways(&route("udp")));
    }
}

fn rping_passes_over_every_link(kernel: &str) {
    let bench = LinkBench::boot(kernel);
    bench.ping_with_offload();
    bench.ping_every_route("qemu:nic", PING_LEN);
    bench.ping_over_raw();
    bench.ping_over_tap();
    bench.ping_over_udp();
    bench.guest.assert_no_findings();
}

#[test]
fn rping_passes_over_every_link_on_6_12() {
    rping_passes_over_every_link("debian-6.12");
}

#[test]
#[ignore = "slow"]
fn rping_passes_over_every_link_on_6_1() {
    rping_passes_over_every_link("debian-6.1");
}
