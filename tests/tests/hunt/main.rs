//! The command `rockfall hunt`.

mod failures;
mod folders;
mod guests;
mod own_stack;
mod programs;

use std::fs;
use std::path::{Path, PathBuf};

use rockfall_tests::command::Finished;
use rockfall_tests::output::{items, text};
use rockfall_tests::work_dir::WorkDir;
use serde_json::Value;

/// A scenario of two pings that passes. Tests add a weakness: a rule that a fault can expose.
const PINGS: &str = r#"
format = 1
title = "Two pings"
services = ["rping"]

[[step]]
start = "client"
client = "rping"
at = "peer"
options = { count = 2 }

[[step]]
wait = { client = "client", outcome = "ok" }
"#;

/// Sets the ACK timeout in the REQ to infinite, so that the listener never times out and resends.
const NO_ACK_TIMEOUT: &str = "set cm.req ack-timeout=code:0";

/// A work directory whose `scenario.toml` is exactly `text`, with no header added.
fn work_dir_with(text: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    work_dir.write("scenario.toml", text);
    work_dir
}

fn work_dir_with_weakness(rule: &str) -> WorkDir {
    work_dir_with(&format!("{PINGS}\n[[fault]]\nrule = \"{rule}\"\n"))
}

fn work_dir_with_example(name: &str) -> WorkDir {
    work_dir_with(&fs::read_to_string(example(name)).unwrap())
}

/// Hunts in `scenario.toml` into `out`, and gives the one finding, which must replay.
#[track_caller]
fn only_finding(work_dir: &WorkDir, flags: &str) -> Value {
    let line = format!("hunt scenario.toml --out out --json {flags}");
    let report = work_dir.run(line.trim_end()).exited(1).json();
    let [finding] = &report["findings"].as_array().unwrap()[..] else {
        panic!("{report:#}");
    };
    assert_eq!(finding["replays"], true, "{finding:#}");
    finding.clone()
}

fn replay(work_dir: &WorkDir, finding: &Value, flags: &str) -> Finished {
    let line = format!("run out/{} {flags}", text(&finding["scenario"]));
    work_dir.run(line.trim_end())
}

fn example(name: &str) -> PathBuf {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/hunt");
    examples.join(name)
}

#[track_caller]
fn rules(finding: &Value) -> Vec<&str> {
    items(&finding["rules"]).map(text).collect()
}
