//! The commands `rockfall run`, `list`, `show` and `check`.

mod bugs;
mod conditions;
mod doubts;
mod fabric;
mod files;
mod guests;
mod recovery;
mod remote;
mod reports;
mod series;
mod silent;
mod simulator;
mod ssh;
mod storage;

use rockfall_tests::work_dir::WorkDir;
use serde_json::Value;

/// A scenario body with three pings that pass. Top-level TOML keys must come before this text.
const PINGS: &str = r#"
services = ["rping"]
[[step]]
client = "rping"
start = "client"
at = "peer"
options = { count = 3 }
[[step]]
wait = { client = "client", outcome = "ok" }
"#;

/// A work directory whose `scenario.toml` is a bundled scenario, with `old` replaced by `new`.
#[track_caller]
fn work_dir_with_edited(name: &str, old: &str, new: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    let bundled = work_dir.ok(&format!("show {name}")).said(old).stdout;
    work_dir.write("scenario.toml", bundled.replace(old, new));
    work_dir
}

/// The status with which `rockfall run` must exit.
struct ExpectedExit(i32);

/// Boots one guest for a scenario with this body, and returns the result.
#[track_caller]
fn result_on_a_guest(body: &str, flags: &str, ExpectedExit(status): ExpectedExit) -> Value {
    let run = WorkDir::with_scenario(body).boot::<1>(&format!("scenario.toml --json{flags}"));
    run.exited(status).json()
}

/// Runs a scenario that boots `N` guests, and returns its result, which must have this verdict.
#[track_caller]
fn run_expecting<const N: usize>(line: &str, verdict: &str) -> Value {
    let run = WorkDir::new().boot::<N>(&format!("{line} --json"));
    let result = run.exited(0).json();
    assert_eq!(result["verdict"], verdict, "{result}");
    result
}

/// Each check's `say` must begin with "yes" if it should hold, and with "no" if it should not.
#[track_caller]
fn assert_checks_hold_as_they_say(result: &Value) {
    let checks = result["checks"].as_array().unwrap();
    assert!(!checks.is_empty());
    for check in checks {
        assert_eq!(
            check["holds"],
            check["wanted"].as_str().unwrap().starts_with("yes"),
            "{check}"
        );
    }
}
