//! The command `rockfall inspect`.

mod cases;
mod checks;
mod connections;
mod ends;
mod files;
mod forms;
mod frames;
mod logs;
mod resets;
mod sniffers;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rockfall::{Access, ConnectOptions, Options, QpType, Simulator, Work};
use rockfall_tests::command::{Finished, finish, rockfall};
use serde_json::Value;
use tempfile::TempDir;

use crate::frames::FrameList;

const TIMEOUT: Duration = Duration::from_secs(200);
const DEFAULT_SEED: u64 = 0;

fn inspect(file: &Path, flags: &[&str]) -> Finished {
    finish(rockfall(["inspect"]).arg(file).args(flags))
}

/// Runs a line of `sh`, with the paths as `$1`, `$2` and so on.
fn shell(line: &str, paths: &[&Path]) -> Finished {
    finish(Command::new("sh").args(["-c", line, "sh"]).args(paths))
}

/// Captures, at the server, a client that connects, does three each of SEND, WRITE and READ of four
/// packets, and disconnects. Only the server's rules are named in the capture.
fn capture_exchange(
    server_rules: &[&str],
    client_rules: &[&str],
    options: &ConnectOptions,
    seed: u64,
) -> CaptureFile {
    let capture = CaptureFile(TempDir::new().unwrap());
    let sim = Simulator::new();
    let add_device = |device: Options, rules: &[&str]| {
        let device = sim.add_device(&device.seed(seed)).unwrap();
        for rule in rules {
            device.add_rule(rule.parse().unwrap()).unwrap();
        }
        let cq = device.create_cq(64).unwrap();
        let qp = device.create_qp(QpType::Rc, &cq, 16).unwrap();
        let memory = device.register(vec![7; 4000], Access::READ_WRITE).unwrap();
        (device, cq, qp, memory)
    };
    let (server, _, server_qp, target) = add_device(
        Options::new("192.0.2.2/24").pcap(capture.path()),
        server_rules,
    );
    let (_client, cq, qp, source) = add_device(Options::new("192.0.2.1/24"), client_rules);
    let listener = server.listen(7471).unwrap();
    let connection = qp.connect((server.ip(), 7471).into(), options).unwrap();
    let accepted = listener
        .wait(TIMEOUT)
        .and_then(|it| it.accept(&server_qp, options));
    if accepted.is_ok() && connection.wait_established(TIMEOUT).is_ok() {
        let (all, remote) = (&[source.slice(..).unwrap()], target.remote_addr(0));
        for work in [
            Work::send(all),
            Work::write(all, remote),
            Work::read(all, remote),
        ] {
            for _ in 0..3 {
                server_qp
                    .post_recv(0, &[target.slice(..).unwrap()])
                    .unwrap();
                qp.post_send(0, &work).unwrap();
            }
        }
        let _completed = (0..9).take_while(|_| cq.wait(TIMEOUT).is_ok()).count();
        connection.disconnect().unwrap();
    }
    sim.advance(TIMEOUT);
    server.close().unwrap();
    capture
}

fn capture_with_rules(server_rules: &[&str]) -> CaptureFile {
    capture_with_rules_on_both(server_rules, &[])
}

fn capture_with_rules_on_both(server_rules: &[&str], client_rules: &[&str]) -> CaptureFile {
    capture_exchange(
        server_rules,
        client_rules,
        &ConnectOptions::default(),
        DEFAULT_SEED,
    )
}

struct CaptureFile(TempDir);

impl CaptureFile {
    fn path(&self) -> PathBuf {
        self.0.path().join("capture.pcapng")
    }

    fn json(&self) -> Value {
        inspect(&self.path(), &["--json"]).json()
    }

    /// Runs `inspect`, asserts its exit status, and returns its text report.
    #[track_caller]
    fn report_with_status(&self, status: i32) -> Finished {
        inspect(&self.path(), &[]).exited(status)
    }

    fn frames(&self) -> FrameList {
        FrameList::read(&self.path())
    }

    fn editcap(&self, options: &str) -> Self {
        self.converted_by(&format!(r#"editcap {options} "$1" "$2""#))
    }

    /// Converts the capture with a shell command, which reads `$1` and writes `$2`.
    fn converted_by(&self, line: &str) -> Self {
        let new = Self(TempDir::new().unwrap());
        shell(line, &[&self.path(), &new.path()]).exited(0);
        new
    }
}
