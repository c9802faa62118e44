//! The messages between the lab and its agent, over any byte stream.
//!
//! The agent writes [`GREETING`] once, and the lab skips any login banner before it. After that
//! each message is two big-endian 32-bit lengths, a JSON header and raw bytes. Both ends run the
//! same binary, so the protocol has no version number.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::time::Duration;

use rockfall_inspect::kernel_log::symbol_is;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The line after which the agent's messages begin.
pub const GREETING: &str = "rockfall agent ready";

/// The limit in bytes on each part of a message: its header, and its data.
pub const MAX_PART: usize = 16 << 20;

/// How often the lab sends [`AgentRequest::Heartbeat`] to a remote machine.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// The agent exits after this many missed heartbeats in a row, which is two minutes.
pub const MAX_MISSED_HEARTBEATS: u32 = 24;

/// A request, with the id that its reply will carry.
#[derive(Debug, Serialize, Deserialize)]
pub struct AgentCall {
    /// Unique on this channel. For `Spawn`, it also identifies the process in later messages.
    pub id: u64,
    /// What to do.
    pub request: AgentRequest,
}

/// What the lab can ask for. Each request gets one [`AgentMessage::Reply`].
#[derive(Debug, Serialize, Deserialize)]
pub enum AgentRequest {
    /// Starts a program in a session of its own. The reply's data is its pid, as JSON.
    Spawn(PeerProgram),
    /// Writes the message's data to a process's standard input. Empty data closes the input.
    Input(u64),
    /// Sends a signal to a process's group.
    Signal(u64, i32),
    /// Lists threads. The reply's data is a JSON list of [`Task`].
    Threads(Selection),
    /// The reply's data is this file's content.
    Read(String),
    /// Reads a file such as `trace_pipe` without blocking, up to the size limit of a reply.
    Drain(String),
    /// Adds the message's data to the end of this file.
    Append(String),
    /// Writes the message's data to this file.
    Write(String),
    /// Like `Write`, but the agent restores the old content when it exits.
    Set(String),
    /// Registers a shell command, which the agent runs when it exits.
    Defer(String),
    /// Starts sending the kernel's new messages as [`AgentMessage::Log`].
    FollowLog,
    /// Sets the date, as time since 1970, and reseeds the kernel's RNG with the message's data.
    Refresh(Duration),
    /// Shows that the lab is still there. After the first, the agent exits if they stop: when a
    /// network fails, ssh may keep the agent's input open for hours.
    Heartbeat,
}

/// A program to start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PeerProgram {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Additions to the agent's environment.
    pub env: BTreeMap<String, String>,
    /// The rows and columns of a terminal to run on, in place of pipes.
    pub terminal: Option<(u16, u16)>,
    /// If true, the terminal is not the controlling terminal, so the program's children get no
    /// SIGHUP when the program exits.
    pub no_hangup: bool,
}

/// Which threads to list. A thread is listed if it matches any field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// Threads in the sessions with these ids.
    pub sessions: Vec<u32>,
    /// Threads that are [blocked](Task::is_blocked), including kernel threads.
    pub blocked: bool,
    /// Threads in state S or D whose stack has one of these names, even within a longer name.
    pub asleep_in: Vec<String>,
}

/// A thread on the peer, as `/proc` shows it at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// The process id.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
    /// The session id.
    pub session: u32,
    /// The thread's `comm`.
    pub name: String,
    /// The state, as `ps` shows it: `D` is uninterruptible sleep.
    pub state: char,
    /// Whether it is in uninterruptible sleep, or is a kernel worker asleep within a work item.
    pub is_blocked: bool,
    /// The functions on its kernel stack, innermost first. Empty until the lab parses `stack`.
    #[serde(skip)]
    pub frames: Vec<String>,
    /// The same stack as the kernel prints it, with offsets and modules.
    pub stack: String,
    /// The thread's progress counters.
    pub activity: Activity,
}

impl Task {
    /// Whether `function` is on its kernel stack.
    pub fn is_in(&self, function: &str) -> bool {
        self.frames.iter().any(|frame| symbol_is(frame, function))
    }
}

/// A thread's progress counters. Comparing two samples shows whether it made progress in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// The number of voluntary context switches.
    pub sleeps: u64,
    /// The sum of the thread's counts of reads, writes, bytes and page faults.
    pub work: u64,
    /// Whether it has SIGKILL pending, or is exiting already.
    pub dying: bool,
    /// The large read or write in which the thread is blocked, if any.
    pub transfer: Option<Transfer>,
}

/// A read or write of more than 1 MiB that is in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    /// How many bytes the call asks for.
    pub size: u64,
    /// How many bytes all network interfaces have sent and received so far, for any thread.
    pub network_bytes: u64,
}

/// What the agent sends.
#[derive(Debug, Serialize, Deserialize)]
pub enum AgentMessage {
    /// The outcome of the call with this id.
    Reply(u64, Result<(), String>),
    /// The message's data came from this process's standard output.
    Stdout(u64),
    /// The message's data came from this process's standard error.
    Stderr(u64),
    /// This process ended. All that it wrote has been sent.
    Exited(u64, Exit),
    /// This process exited, and its children are still running. Sent just before `Exited`.
    LeftChildren(u64),
    /// This process's group is empty and its outputs are at EOF. No more messages about it follow.
    Closed(u64),
    /// The message's data is lines of the kernel's log.
    Log,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    /// The process exited with this status.
    Code(i32),
    /// This signal killed the process.
    Signal(i32),
}

impl Exit {
    /// Whether it exited with status 0.
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }

    /// The status that a shell would give.
    pub fn shell_status(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit status {code}"),
            Self::Signal(signal) => write!(f, "signal {signal}"),
        }
    }
}

/// Encodes one message.
pub fn encode(header: &impl Serialize, data: &[u8]) -> io::Result<Vec<u8>> {
    let header = serde_json::to_vec(header)?;
    let mut message = Vec::with_capacity(8 + header.len() + data.len());
    for part in [&header[..], data] {
        message.write_all(&(checked_len(part.len())? as u32).to_be_bytes())?;
    }
    message.write_all(&header)?;
    message.write_all(data)?;
    Ok(message)
}

/// Reads the next message's header and data.
pub fn receive<T: DeserializeOwned>(channel: &mut impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut lengths = [[0; 4]; 2];
    channel.read_exact(lengths.as_flattened_mut())?;
    let [header_len, data_len] = lengths.map(|len| u32::from_be_bytes(len) as usize);
    let mut header = vec![0; checked_len(header_len)?];
    let mut data = vec![0; checked_len(data_len)?];
    channel.read_exact(&mut header)?;
    channel.read_exact(&mut data)?;
    Ok((serde_json::from_slice(&header)?, data))
}

fn checked_len(len: usize) -> io::Result<usize> {
    if len > MAX_PART {
        let message = format!("{len} bytes is over the agent's limit of {MAX_PART}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_data_survives_encoding_and_decoding() {
        let message = encode(&AgentMessage::Stdout(7), b"\xff\n\0").unwrap();
        let (header, data) = receive(&mut &message[..]).unwrap();
        assert!(matches!(header, AgentMessage::Stdout(7)));
        assert_eq!(data, b"\xff\n\0");
    }

    #[test]
    fn stray_text_is_refused_before_anything_is_allocated() {
        let error = receive::<AgentMessage>(&mut &b"Connection closed"[..]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
