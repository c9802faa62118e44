//! `rockfall hunt`, as a user meets it.

mod failures;
mod folders;
mod guests;
mod own_stack;
mod programs;

use std::fs;
use std::path::{Path, PathBuf};

use rockfall_tests::command::{Finished, Running, rockfall};
use serde_json::Value;
use tempfile::TempDir;

/// Two pings that pass, for a test to add a weakness to.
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

/// With this, a lost packet of the listener's is never sent again.
const NO_TIMEOUT: &str = "set cm.req ack-timeout=code:0";

/// An empty working folder.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_story(text: &str) -> Self {
        let desk = Self::new();
        fs::write(desk.path("story.toml"), text).unwrap();
        desk
    }

    fn with_weakness(rule: &str) -> Self {
        Self::with_story(&format!("{PINGS}\n[[fault]]\nrule = \"{rule}\"\n"))
    }

    fn with_example(name: &str) -> Self {
        Self::with_story(&fs::read_to_string(example(name)).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    fn start(&self, line: &str) -> Running {
        Running::start(rockfall(line.split(' ')).current_dir(&self.0))
    }

    fn run(&self, line: &str) -> Finished {
        self.start(line).wait()
    }

    /// Hunts in `story.toml` into `out`, and gives the one finding, which must replay.
    #[track_caller]
    fn finding(&self, flags: &str) -> Value {
        let line = format!("hunt story.toml --out out --json {flags}");
        let report = self.run(line.trim_end()).exited(1).json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else {
            panic!("{report:#}");
        };
        assert_eq!(finding["replays"], true, "{finding:#}");
        finding.clone()
    }

    /// Plays a finding's scenario.
    fn replay(&self, finding: &Value, flags: &str) -> Finished {
        let line = format!("run out/{} {flags}", text(&finding["scenario"]));
        self.run(line.trim_end())
    }
}

fn example(name: &str) -> PathBuf {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/hunt");
    examples.join(name)
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
fn rules(finding: &Value) -> Vec<&str> {
    let rules = finding["rules"].as_array().unwrap();
    rules.iter().map(text).collect()
}
