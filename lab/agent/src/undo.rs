//! The steps that undo the agent's changes when it exits.
//!
//! The agent keeps the list, so the steps run even if the lab is killed or disconnected.

use std::process::{Command, Stdio};
use std::{fs, io, mem};

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Undo(Mutex<Vec<UndoStep>>);

enum UndoStep {
    Restore { path: String, original: Vec<u8> },
    Run(String),
}

impl Undo {
    pub(super) fn write_until_exit(&self, path: String, value: &[u8]) -> io::Result<()> {
        let original = fs::read(&path)?;
        fs::write(&path, value)?;
        self.0.lock().push(UndoStep::Restore { path, original });
        Ok(())
    }

    pub(super) fn defer(&self, command: String) {
        self.0.lock().push(UndoStep::Run(command));
    }

    /// Runs every step, newest first. The error lists the steps that failed.
    pub(super) fn run(&self) -> io::Result<()> {
        let steps = mem::take(&mut *self.0.lock());
        let failures: Vec<_> = steps.iter().rev().filter_map(|s| s.run().err()).collect();
        if failures.is_empty() {
            return Ok(());
        }
        Err(io::Error::other(failures.join("; ")))
    }
}

impl UndoStep {
    fn run(&self) -> Result<(), String> {
        match self {
            Self::Restore { path, original } => {
                fs::write(path, original).map_err(|error| format!("cannot restore {path}: {error}"))
            }
            Self::Run(command) => {
                let mut shell = Command::new("sh");
                shell.args(["-c", command]);
                match shell.stdin(Stdio::null()).stdout(Stdio::null()).status() {
                    Ok(status) if status.success() => Ok(()),
                    Ok(status) => Err(format!("`{command}` ended with {status}")),
                    Err(error) => Err(format!("cannot run `{command}`: {error}")),
                }
            }
        }
    }
}
