//! `report.html` in a real browser, and `rockfall inspect` on a run folder.

mod browser;
mod folder;
mod guest;
mod pages;
mod size;

use std::fs;
use std::path::PathBuf;

use rockfall_tests::command::{Finished, Running, executable};
use serde_json::Value;
use tempfile::TempDir;

use browser::Browser;

/// It would leave text, an attribute, a `title` or a `pre`, and then run or fetch something.
const MARKUP: &str =
    r#""></title></pre></svg><script>document.body.remove()</script><img src=x>&lt;"#;

/// An empty working folder.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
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
    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// Runs a line of `sh` here, in which `rockfall` is the command under test.
    fn sh(&self, line: &str) -> Finished {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!(r#"rockfall() {{ "$0" "$@"; }}; {line}"#)]);
        shell.arg(executable());
        Running::start(shell.current_dir(self.0.path())).wait()
    }
}

/// How many frames the arrows of the open page stand for.
fn frames_drawn(browser: &mut Browser) -> u64 {
    let count = |title: &String| {
        let times = title.split_once('×').map_or("1", |(_, times)| times);
        times.replace(',', "").parse::<u64>().unwrap()
    };
    browser.texts(".arrow b").iter().map(count).sum()
}
