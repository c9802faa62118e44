//! Runs the `rockfall` command, in the foreground or in the background.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// How long a test waits for a program on this machine. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(600);

/// The command's executable, which Cargo has just built for these tests.
pub fn executable() -> PathBuf {
    let program = std::env::current_exe().unwrap();
    // Cargo puts a test in `deps`, and a program in the folder above.
    let profile_folder = program.ancestors().skip(1).find(|it| !it.ends_with("deps"));
    profile_folder.unwrap().join("rockfall-under-test")
}

/// A `rockfall` command with these arguments, not yet started.
pub fn rockfall(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(executable());
    command.args(arguments).stdin(Stdio::null());
    command
}

/// Runs the command, and waits for it to exit.
pub fn run(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
    finish(&mut rockfall(arguments))
}

/// Runs any program, and waits for it to exit.
#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    Running::start(command).wait()
}

/// A program's exit status and output.
#[derive(Debug, Default)]
pub struct Finished {
    /// The command line, which a failed assertion shows.
    command: String,
    /// The program's exit status, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// The program's standard output.
    pub stdout: String,
    /// The program's standard error.
    pub stderr: String,
}

impl Finished {
    /// Asserts the exit status, and shows the output on failure.
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.transcript());
        self
    }

    /// Asserts that standard output or standard error has the text.
    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(
            self.output_contains(text),
            "no {text:?} in{}",
            self.transcript()
        );
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}{}", self.transcript()))
    }

    fn output_contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    fn transcript(&self) -> String {
        let (command, stdout, stderr) = (&self.command, &self.stdout, &self.stderr);
        format!("\n--- {command}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

enum OutputLine {
    Stdout(String),
    Stderr(String),
}

/// A program in the background. Dropping it kills the program.
pub struct Running {
    child: Child,
    lines: Receiver<OutputLine>,
    so_far: Finished,
}

impl Running {
    /// Starts any program, collecting its output.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let spawned = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (sender, lines) = channel();
        forward_lines(
            child.stdout.take().unwrap(),
            OutputLine::Stdout,
            sender.clone(),
        );
        forward_lines(child.stderr.take().unwrap(), OutputLine::Stderr, sender);
        let so_far = Finished {
            command: format!("{command:?}"),
            ..Finished::default()
        };
        Self {
            child,
            lines,
            so_far,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits until a complete line on either stream has the text. Earlier output counts too.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let deadline = Instant::now() + TIMEOUT;
        while !self.so_far.output_contains(text) {
            let got_line = self.collect_line(deadline);
            assert!(
                got_line,
                "ended with no {text:?}{}",
                self.so_far.transcript()
            );
        }
    }

    /// Sends the program a signal.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// Ends the program as Ctrl-C does, and waits for it.
    #[track_caller]
    pub fn interrupt(self) -> Finished {
        self.signal(Signal::SIGINT);
        self.wait()
    }

    /// Waits until the program has exited and both of its output streams have closed.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let deadline = Instant::now() + TIMEOUT;
        while self.collect_line(deadline) {}
        self.so_far.code = self.child.wait().unwrap().code();
        std::mem::take(&mut self.so_far)
    }

    /// Waits for a line, and adds it to `so_far`. Returns false once both streams have ended.
    #[track_caller]
    fn collect_line(&mut self, deadline: Instant) -> bool {
        let time_left = deadline.saturating_duration_since(Instant::now());
        match self.lines.recv_timeout(time_left) {
            Ok(OutputLine::Stdout(line)) => self.so_far.stdout += &line,
            Ok(OutputLine::Stderr(line)) => self.so_far.stderr += &line,
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("timed out{}", self.so_far.transcript()),
        }
        true
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both calls fail harmlessly if the program has already exited.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn forward_lines(
    stream: impl Read + Send + 'static,
    kind: fn(String) -> OutputLine,
    to: Sender<OutputLine>,
) {
    std::thread::spawn(move || {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            // Keep reading after the receiver is dropped, so that the program never blocks.
            let _ = to.send(kind(format!("{}\n", String::from_utf8_lossy(&line))));
        }
    });
}
