//! `rockfall run`, `list`, `show` and `check`, as a user meets them.

mod conditions;
mod files;
mod guests;
mod remote;
mod reports;
mod series;
mod simulator;

use std::fs;
use std::path::PathBuf;

use rockfall_tests::command::{Finished, Running, rockfall};
use serde_json::Value;
use tempfile::TempDir;

/// An empty working folder.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A desk with `story.toml`, which has this after its format and title.
    fn with_story(body: &str) -> Self {
        let desk = Self::new();
        desk.write(
            "story.toml",
            format!("format = 1\ntitle = \"A story\"\n{body}"),
        );
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    #[track_caller]
    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    #[track_caller]
    fn result(&self, folder: &str) -> Value {
        serde_json::from_slice(&self.read(&format!("{folder}/result.json"))).unwrap()
    }

    /// Starts rockfall with the words of `line`, and then `more` as they are.
    fn start(&self, line: &str, more: &[&str]) -> Running {
        Running::start(rockfall(line.split(' ')).args(more).current_dir(&self.0))
    }

    fn run(&self, line: &str) -> Finished {
        self.start(line, &[]).wait()
    }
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
