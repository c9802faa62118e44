//! A process on the peer. The agent sends its output as it is written.

use std::fmt;
use std::mem;
use std::time::Duration;

use rockfall_agent::protocol::{AgentRequest, Exit, Selection, Task};
use rockfall_inspect::kernel_log::stack_frames;
use serde::de::DeserializeOwned;

use super::Command;
use super::connection::{AgentConnection, ProcessState};
use super::console::printable;
use crate::{LabError, Result, Signal};

const INPUT_CHUNK_BYTES: usize = 1 << 20;
/// How much of a process's output an error shows.
const EXCERPT_LINES: usize = 20;

/// A process on the peer.
pub struct Process {
    connection: AgentConnection,
    id: u64,
    pid: u32,
    name: String,
}

/// The exit status and the output of a finished process.
#[derive(Clone, Debug)]
pub struct Output {
    /// How the process ended.
    pub exit: Exit,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Process {
    pub(super) fn spawn(connection: &AgentConnection, command: Command) -> Result<Self> {
        let mut process = Self {
            connection: connection.clone(),
            id: connection.new_id(),
            pid: 0,
            name: command.to_string(),
        };
        (connection.state().processes).insert(process.id, ProcessState::default());
        let what = format!("starting `{command}`");
        let request = AgentRequest::Spawn(command.program);
        process.pid = decode(&connection.call_with_id(process.id, request, &[], &what)?)?;
        Ok(process)
    }

    /// Removes the timeout from requests about this process, so that `write` can block for ever.
    pub fn without_timeout(mut self) -> Self {
        self.connection = self.connection.with_timeout(Duration::MAX);
        self
    }

    /// Its pid on the peer.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Signals the process group. It is not an error if the group has exited.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let what = format!("sending {signal} to `{}`", self.name);
        let request = AgentRequest::Signal(self.id, signal as i32);
        self.connection.call(request, &[], &what).map(drop)
    }

    /// Writes to its standard input, and returns once all the data is in the pipe.
    pub fn write(&self, data: impl AsRef<[u8]>) -> Result<()> {
        (data.as_ref().chunks(INPUT_CHUNK_BYTES)).try_for_each(|chunk| self.input(chunk))
    }

    /// Closes its standard input.
    pub fn close_input(&self) -> Result<()> {
        self.input(&[])
    }

    /// Whether the process exited while its children were still running.
    pub fn left_children(&self) -> bool {
        self.with_state(|record| record.left_children)
    }

    /// Whether the process and the children in its group have exited, and their output has arrived.
    pub fn is_over(&self) -> bool {
        self.with_state(|record| record.closed || (record.exit.is_some() && !record.left_children))
    }

    /// How the process ended, if it has. Like `stdout` and `stderr`, this sends no request.
    pub fn exit(&self) -> Option<Exit> {
        self.with_state(|record| record.exit)
    }

    /// The standard output that has not been taken yet. At least the last 32 MiB are kept.
    pub fn stdout(&self) -> String {
        self.with_state(|record| String::from_utf8_lossy(&record.stdout).into_owned())
    }

    /// Like [`Self::stdout`], for standard error.
    pub fn stderr(&self) -> String {
        self.with_state(|record| String::from_utf8_lossy(&record.stderr).into_owned())
    }

    /// Waits for it to end. All its output has arrived by then.
    pub fn wait(&self, timeout: Duration) -> Result<Exit> {
        self.wait_until("end", timeout, |record| record.exit)
    }

    /// Closes the input, waits for the process to exit, and returns its status and output.
    pub fn finish(&self, timeout: Duration) -> Result<Output> {
        if self.exit().is_none() {
            self.close_input()?;
        }
        Ok(Output {
            exit: self.wait(timeout)?,
            stdout: self.stdout(),
            stderr: self.stderr(),
        })
    }

    /// Waits until the untaken stdout or stderr holds `text`. Fails if the process ends first.
    ///
    /// A C program buffers its output unless it has a [`Command::terminal`].
    pub fn wait_for_output(&self, text: &str, timeout: Duration) -> Result<()> {
        let contains_text = |output: &[u8]| String::from_utf8_lossy(output).contains(text);
        self.wait_until(&format!("print `{text}`"), timeout, |record| {
            (contains_text(&record.stdout) || contains_text(&record.stderr)).then_some(())
        })
    }

    /// Takes the next line of its standard output, without the line end.
    pub fn read_line(&self, timeout: Duration) -> Result<String> {
        self.wait_until("print a line", timeout, |record| {
            let end = record.stdout.iter().position(|&byte| byte == b'\n')?;
            let line: Vec<u8> = record.stdout.drain(..=end).collect();
            let line = String::from_utf8_lossy(&line);
            Some(line.trim_end_matches(['\r', '\n']).to_owned())
        })
    }

    /// Waits for more output, and takes it: standard output, then standard error. Both are empty
    /// only when the process has ended.
    pub fn take_output(&self, timeout: Duration) -> Result<(Vec<u8>, Vec<u8>)> {
        self.wait_until("print", timeout, |record| {
            let is_empty = record.stdout.is_empty() && record.stderr.is_empty();
            (!is_empty || record.exit.is_some())
                .then(|| (mem::take(&mut record.stdout), mem::take(&mut record.stderr)))
        })
    }

    /// The state and kernel stack of each of its threads, and of its children's.
    /// The list is empty once they have all gone.
    pub fn tasks(&self) -> Result<Vec<Task>> {
        let selection = Selection {
            sessions: vec![self.pid],
            ..Selection::default()
        };
        tasks(&self.connection, selection)
    }

    fn input(&self, data: &[u8]) -> Result<()> {
        let what = format!("writing to `{}`", self.name);
        let request = AgentRequest::Input(self.id);
        self.connection.call(request, data, &what).map(drop)
    }

    fn with_state<T>(&self, inspect: impl FnOnce(&mut ProcessState) -> T) -> T {
        let mut state = self.connection.state();
        inspect(state.processes.entry(self.id).or_default())
    }

    /// `verb` is for errors: "waited for the process to `verb`".
    fn wait_until<T>(
        &self,
        verb: &str,
        timeout: Duration,
        mut ready: impl FnMut(&mut ProcessState) -> Option<T>,
    ) -> Result<T> {
        let name = &self.name;
        let waited = (self.connection).wait(&format!("`{name}` to {verb}"), timeout, |state| {
            let record = state.processes.get_mut(&self.id)?;
            ready(record).map(Ok).or(record.exit.map(Err))
        });
        let printed = || excerpt(&self.stdout(), &self.stderr());
        match waited {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(exit)) => Err(LabError::Failed(format!(
                "`{name}` did not {verb}: it ended with {exit}{}",
                printed()
            ))),
            Err(mut error) => {
                if let LabError::Timeout { console, .. } | LabError::Gone { console, .. } =
                    &mut error
                {
                    console.push_str(&printed());
                }
                Err(error)
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.connection.state().processes.remove(&self.id);
    }
}

/// The exit status, and the last lines of each output.
impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.exit, excerpt(&self.stdout, &self.stderr))
    }
}

fn excerpt(stdout: &str, stderr: &str) -> String {
    let mut text = String::new();
    for (name, output) in [("output", stdout), ("error output", stderr)] {
        let lines: Vec<_> = output.lines().rev().take(EXCERPT_LINES).collect();
        if !lines.is_empty() {
            text += &format!("\nits {name} ends:");
            text.extend(lines.iter().rev().map(|line| format!("\n  {line:.500}")));
        }
    }
    printable(&text)
}

pub(super) fn tasks(connection: &AgentConnection, selection: Selection) -> Result<Vec<Task>> {
    let reply = connection.call(AgentRequest::Threads(selection), &[], "listing tasks")?;
    let task = |raw: Task| Task {
        name: printable(&raw.name),
        frames: stack_frames(&raw.stack),
        stack: printable(&raw.stack),
        ..raw
    };
    Ok(decode::<Vec<_>>(&reply)?.into_iter().map(task).collect())
}

fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T> {
    serde_json::from_slice(reply)
        .map_err(|error| LabError::Failed(format!("the agent's reply is malformed: {error}")))
}
