//! Stock `rping` on real rxe against the command, in both roles, with and without loss.

use std::path::PathBuf;

use rockfall_tests::command::{Running, executable, finish, rockfall};
use rockfall_tests::guest::{self, TIMEOUT, TestGuest};
use serde_json::Value;
use tempfile::TempDir;

const LOSS_RULE: &str = "drop rc chance=2%";
/// Ping sizes, each with a count that gives about 300 packets or more, so that the rule drops some.
const SIZES_AND_COUNTS: [(usize, usize); 3] = [(64, 30), (3000, 20), (65_000, 2)];

struct RpingBench {
    guest: TestGuest,
    folder: TempDir,
}

impl RpingBench {
    fn boot(kernel: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let guest = guest::boot_relayed(kernel, folder.path().join("link"));
        Self { guest, folder }
    }

    fn link_spec(&self) -> String {
        format!("qemu:{}", self.folder.path().join("link").display())
    }

    fn start(&self, arguments: &str, seed: usize, fault: Option<&str>) -> Running {
        let mut command = rockfall(arguments.split(' '));
        command.args(["--json", "--ip", "192.0.2.1/24"]);
        command.args(["--link", &self.link_spec()]);
        command.args(["--seed", &seed.to_string(), "--socket"]);
        command.arg(self.folder.path().join("control"));
        if let Some(rule) = fault {
            command.args(["--require-hits", "--fault", rule]);
        }
        Running::start(&mut command)
    }

    fn guest_pings(&self, size: usize, count: usize, fault: Option<&str>) -> Value {
        let mut serve = self.start("serve --service rping", size + 1, fault);
        serve.wait_for("ready: ");
        self.guest.assert_pings("192.0.2.1", size, count);
        serve.interrupt().exited(0).json()
    }

    fn rockfall_pings(&self, size: usize, count: usize, fault: Option<&str>) -> Value {
        let options = format!("-a 192.0.2.2 -v -S {size}");
        let server = self.guest.start_rping_server(&options);
        let arguments = format!("connect rping 192.0.2.2 --size {size} --count {count}");
        let client = self.start(&arguments, size + 2, fault);
        let report = client.wait().exited(0).json();
        let served = server.finish(TIMEOUT).unwrap().stdout;
        assert_eq!(
            served.matches("server ping data: rdma-ping-").count(),
            count
        );
        report
    }
}

fn rping_passes(kernel: &str) {
    let bench = RpingBench::boot(kernel);
    type Role = fn(&RpingBench, usize, usize, Option<&str>) -> Value;
    let roles: [(&str, Role); 2] = [
        ("serve", RpingBench::guest_pings),
        ("connect", RpingBench::rockfall_pings),
    ];
    for fault in [None, Some(LOSS_RULE)] {
        for (size, count) in SIZES_AND_COUNTS {
            for (name, role) in roles {
                let report = role(&bench, size, count, fault);
                assert_eq!(report["apps"][0]["counts"]["pings"], count, "{report}");
                let hits = report["rules"][0]["hits"].as_u64().unwrap_or(0);
                assert_eq!(hits > 0, fault.is_some(), "{report}");
                println!("{kernel} {name}: {count} pings of {size} bytes, {hits} drops");
            }
        }
    }
    bench.guest.assert_no_findings();
}

#[test]
fn rping_passes_on_6_1() {
    rping_passes("debian-6.1");
}

#[test]
fn rping_passes_on_6_12() {
    rping_passes("debian-6.12");
}

/// `cargo test --workspace` builds the examples of every package.
fn example_path(name: &str) -> PathBuf {
    let path = executable().with_file_name("examples").join(name);
    assert!(path.exists(), "first run: cargo build --examples");
    path
}

#[test]
fn the_late_rtu_example_makes_a_real_peer_repeat_its_rep() {
    let bench = RpingBench::boot("debian-6.12");
    let server = bench.guest.start_rping_server("-a 192.0.2.2");
    let mut late_rtu = std::process::Command::new(example_path("late_rtu"));
    late_rtu.args([&bench.link_spec(), "192.0.2.1/24", "192.0.2.2:7174"]);
    let finished = finish(&mut late_rtu);
    finished.exited(0).said("the peer repeated its REP after");
    let server_log = server.finish(TIMEOUT).unwrap().stderr;
    assert!(server_log.contains("DISCONNECT EVENT"), "{server_log}");
}
