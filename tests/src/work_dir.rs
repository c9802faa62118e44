//! A user's working folder, in which the command is run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::command::{Finished, Running, executable, finish, rockfall};
use crate::guest;

/// A working folder, which is deleted when this is dropped.
pub struct WorkDir(TempDir);

impl Default for WorkDir {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl WorkDir {
    /// An empty folder.
    pub fn new() -> Self {
        Self::default()
    }

    /// A folder with `scenario.toml`, which holds a format line, a title and then `body`.
    pub fn with_scenario(body: &str) -> Self {
        let work_dir = Self::new();
        let scenario = format!("format = 1\ntitle = \"A scenario\"\n{body}");
        work_dir.write("scenario.toml", scenario);
        work_dir
    }

    /// The folder's path.
    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// Writes a file in the folder.
    #[track_caller]
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// A file's bytes.
    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// A file's text.
    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// A file's JSON.
    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// The `result.json` of a run folder.
    #[track_caller]
    pub fn result(&self, folder: &str) -> Value {
        self.json(&format!("{folder}/result.json"))
    }

    /// Starts rockfall. `line` is split at spaces into arguments. Each item of `more` is one
    /// further argument.
    pub fn start(&self, line: &str, more: &[&str]) -> Running {
        Running::start(rockfall(line.split(' ')).args(more).current_dir(&self.0))
    }

    /// As [`Self::start`], and waits for rockfall to exit.
    pub fn run_with(&self, line: &str, more: &[&str]) -> Finished {
        self.start(line, more).wait()
    }

    /// Runs rockfall, and waits for it to exit. `line` is split at spaces into arguments.
    pub fn run(&self, line: &str) -> Finished {
        self.run_with(line, &[])
    }

    /// As [`Self::run`], and asserts that rockfall exits with status 0.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Finished {
        self.run(line).exited(0)
    }

    /// Runs `rockfall run LINE --accel tcg` while holding a slot for each of its `N` guests.
    pub fn boot<const N: usize>(&self, line: &str) -> Finished {
        let _room = guest::slots::<N>();
        self.run(&format!("run {line} --accel tcg"))
    }

    /// Runs a line of `sh`, in which `rockfall` is the command under test.
    pub fn sh(&self, line: &str) -> Finished {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"rockfall() {{ "$0" "$@"; }}; {line}"#)]);
        finish(shell.arg(executable()).current_dir(&self.0))
    }
}
