//! A child process that does not outlive its benchmark.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use crate::{BenchError, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Subprocess {
    child: Child,
    output: BufReader<ChildStdout>,
    stderr: File,
}

impl Subprocess {
    /// Extends `wrapper` so that the kernel kills the program that follows when this thread ends.
    pub(super) fn killed_with_parent(mut wrapper: Command) -> Command {
        wrapper.args(["setpriv", "--pdeathsig", "KILL", "--"]);
        wrapper
    }

    pub(super) fn start(command: &mut Command) -> Result<Self> {
        let stderr = tempfile::tempfile()?;
        let started = (command.stdin(Stdio::null()).stdout(Stdio::piped()))
            .stderr(stderr.try_clone()?)
            .spawn();
        let program = command.get_program().display();
        let mut child = started.map_err(|cause| format!("cannot run {program}: {cause}"))?;
        let output = BufReader::new(child.stdout.take().ok_or("a child has no output")?);
        Ok(Self {
            child,
            output,
            stderr,
        })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits, with no time limit, for a line of its standard output that holds `word`.
    pub(super) fn wait_for_output(mut self, word: &str) -> Result<Self> {
        let mut line = String::new();
        while !line.contains(word) {
            line.clear();
            if self.output.read_line(&mut line)? == 0 {
                return Err(self.failure());
            }
        }
        Ok(self)
    }

    /// Waits, with no time limit, for something that the process does and does not print.
    pub(super) fn wait_until(mut self, mut is_done: impl FnMut() -> Result<bool>) -> Result<Self> {
        while !is_done()? {
            if self.child.try_wait()?.is_some() {
                return Err(self.failure());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(self)
    }

    /// Waits for the process to succeed, and gives the rest of its output.
    pub(super) fn finish(mut self) -> Result<String> {
        let mut output = String::new();
        self.output.read_to_string(&mut output)?;
        match self.child.wait()?.success() {
            true => Ok(output),
            false => Err(format!("{} {}", self.failure(), output.trim()).into()),
        }
    }

    /// Waits for a job to succeed, and parses the rest of its output as its figure.
    pub(super) fn wait_for_figure(self) -> Result<f64> {
        Ok(self.finish()?.trim().parse()?)
    }

    fn failure(&mut self) -> BenchError {
        let mut text = String::new();
        let read = (self.stderr.rewind()).and_then(|()| self.stderr.read_to_string(&mut text));
        match read {
            Ok(1..) => text.trim().trim_start_matches("error: ").into(),
            _ => "a process ended early, and did not say why".into(),
        }
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        // Both fail only if it has been waited for already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The CPU time of all of a process's threads.
pub(super) fn cpu_time_of(pid: u32) -> Result<Duration> {
    let pid = nix::unistd::Pid::from_raw(pid.try_into()?);
    Ok(nix::time::clock_getcpuclockid(pid)?.now()?.into())
}
