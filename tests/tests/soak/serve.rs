//! One `rockfall serve` under connection churn, traffic and mixed faults from a real kernel.

use rockfall_tests::command::Running;
use rockfall_tests::guest::{self, Process, Signal, TIMEOUT, TestGuest};
use rockfall_tests::netns::Namespace;

use crate::{MISMATCH, run_rounds};

/// Rules that apply for the whole soak. RC and the CM must recover from each.
const PERMANENT_RULES: [&str; 9] = [
    "drop rc chance=0.5%",
    "corrupt rc chance=0.3%",
    "duplicate rc chance=1%",
    "reorder rc chance=1%",
    "ecn rc chance=0.5%",
    "rnr rc.send timer=1ms chance=2%",
    "nak rc.write chance=5%",
    "duplicate cm service-port=7174.. chance=10%",
    "delay cm service-port=7174.. by=20ms jitter=20ms chance=10%",
];

/// Rules that each apply for one round, in turn. A burst has no maximum length, so the burst rule
/// skips later retransmissions. Otherwise some burst would exhaust a QP's seven retries.
const ROTATING_RULES: [&str; 6] = [
    "drop rc round=1..2 chance=3% burst=4",
    "stall rc.read-response skip=5 for=300ms",
    "drop cm.rep count=1",
    "throttle roce rate=5Mb/s",
    "drop cm.rtu count=2",
    "replay rc.send last=3 every=4",
];

/// Rules that end connections, and so apply only to a port whose clients may fail. No permanent
/// rule may act on that port's only REQ first.
const FATAL_RULES: [&str; 3] = [
    "disconnect rc.send service-port=7000 dir=in skip=7 count=1",
    "reject cm.req service-port=7000",
    "nak rc.send service-port=7000 code=remote-operation skip=4 count=1",
];

/// Sizes of a ping, each with a count. They lie around the path MTU, and at rping's limits.
const PING_SIZES: [(u32, u32); 5] = [(26, 20), (1024, 10), (1025, 10), (9000, 6), (65_000, 2)];
const RPING: &str = "rping -c -V -a 192.0.2.1";
const STORM_CONNECTS: u32 = 32;

struct Soak {
    guest: TestGuest,
    server: Running,
    net: Namespace,
}

impl Soak {
    fn start() -> Self {
        let net = Namespace::create();
        let guest = guest::boot_relayed("debian-6.12", net.path("nic"));
        let mut server = net.start(&format!(
            "serve --link qemu:nic --ip 192.0.2.1/24 --json \
             --service rping --service rping:7000 --service accept {}",
            PERMANENT_RULES
                .map(|rule| format!("--fault '{rule}'"))
                .join(" ")
        ));
        server.wait_for("link a connected");
        guest.sh("ping -c 1 -w 120 192.0.2.1");
        Self { guest, server, net }
    }

    fn spawn(&self, line: &str) -> Process {
        self.guest.spawn(&*format!("exec {line}")).unwrap()
    }

    /// Returns the number of bytes that rping sent, got back and compared.
    fn run_round(&self, round: usize) -> u64 {
        let rotating_rule = ROTATING_RULES[round % ROTATING_RULES.len()];
        self.net.ctl(&format!("add {rotating_rule} name=passing"));
        let storm = format!("rockfall guest connect-storm 192.0.2.1 --count {STORM_CONNECTS}");
        let storm = self.spawn(&storm);
        let (size, count) = PING_SIZES[round % PING_SIZES.len()];
        let pings = [(); 2].map(|()| self.spawn(&format!("{RPING} -v -S {size} -C {count}")));
        for ping in pings {
            let output = ping.finish(TIMEOUT).unwrap();
            assert!(
                !output.stderr.contains(MISMATCH),
                "{rotating_rule}: {output}"
            );
            let returned = output.stdout.matches("ping data: ").count();
            let stats = || self.net.ctl("stats");
            assert_eq!(
                returned,
                count as usize,
                "{rotating_rule}: {output}\n{}",
                stats()
            );
        }
        storm.wait_for_output("started", TIMEOUT).unwrap();
        storm.signal(Signal::SIGTERM).unwrap();
        assert!(storm.wait(TIMEOUT).unwrap().success());
        self.net.ctl("remove passing");
        self.break_a_connection(FATAL_RULES[round % FATAL_RULES.len()]);
        u64::from(2 * size * count)
    }

    /// Stock rping may wait for ever on a broken connection, so it is killed.
    fn break_a_connection(&self, rule: &str) {
        self.net.ctl(&format!("add {rule} name=fatal"));
        let victim = self.spawn(&format!("{RPING} -p 7000 -S 2000"));
        self.net.ctl("wait fatal --timeout 1m");
        let _ = victim.signal(Signal::SIGKILL);
        let output = victim.finish(TIMEOUT).unwrap();
        assert!(!output.stderr.contains(MISMATCH), "{rule}: {output}");
        self.net.ctl("remove fatal");
    }

    fn assert_rping_detects_corruption(&self) {
        self.net.ctl("add corrupt rc.write dir=out icrc=right");
        let ping = self.spawn(RPING);
        ping.wait_for_output(MISMATCH, TIMEOUT).unwrap();
    }
}

#[test]
#[ignore = "slow"]
fn no_byte_is_wrong_and_nothing_grows() {
    let soak = Soak::start();
    let steady = "rockfall guest connect 192.0.2.1 --op write --size 64,3000 --interval 100ms";
    let steady = soak.spawn(&format!("{steady} --count 100000000"));
    let mut bytes_compared = 0;
    run_rounds("serve", &soak.server, ROTATING_RULES.len(), |round| {
        bytes_compared += soak.run_round(round);
        // One lost packet silences it for 2 s, which can be longer than a round.
        steady.take_output(TIMEOUT).unwrap();
    });
    assert_eq!(steady.exit(), None, "the steady connection has ended");
    soak.assert_rping_detects_corruption();
    soak.guest.assert_no_findings();

    let report = soak.server.interrupt().exited(0).json();
    for entry in ["apps", "rules"]
        .map(|key| report[key].as_array().unwrap())
        .into_iter()
        .flatten()
    {
        println!("{entry}");
    }
    println!("{bytes_compared} bytes compared");
    let mut permanent_rules = report["rules"].as_array().unwrap()[..PERMANENT_RULES.len()].iter();
    assert!(permanent_rules.all(|rule| rule["hits"] != 0));
}
