//! The commands `rockfall run`, `list`, `show` and `check`.

mod conditions;
mod doubts;
mod fabric;
mod files;
mod guests;
mod recovery;
mod remote;
mod reports;
mod series;
mod simulator;
mod storage;

use rockfall_tests::work_dir::WorkDir;
use serde_json::Value;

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
