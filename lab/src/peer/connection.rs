//! The lab's end of the agent's protocol, over any byte stream.
//!
//! One thread reads the channel and one writes it, so a peer that has locked up can block neither
//! a caller nor the arrival of other processes' output.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rockfall_agent::protocol::{self, AgentCall, AgentMessage, AgentRequest, Exit, GREETING};

use super::Console;
use crate::{LabError, Result};

/// Long, because an emulated guest on a busy host can be very slow.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// How long to wait for the console to close after the channel has closed.
const CONSOLE_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on buffered bytes, for each of a process's stdout and stderr.
const MAX_OUTPUT_BYTES: usize = 64 << 20;
const MAX_BANNER_LINE_BYTES: u64 = 4096;

/// Where the kernel's log comes from.
pub(crate) enum LogSource {
    /// A serial port. The caller's thread fills this console and closes it.
    Serial(Console),
    /// The agent, once it is asked to follow the log.
    Agent,
}

#[derive(Clone)]
pub(crate) struct AgentConnection {
    shared: Arc<SharedConnection>,
    timeout: Duration,
}

struct SharedConnection {
    state: Mutex<AgentState>,
    changed: Condvar,
    console: Console,
}

#[derive(Default)]
pub(super) struct AgentState {
    outbox: Option<mpsc::Sender<Vec<u8>>>,
    /// The latest line of text before the agent's binary messages. The greeting is the last one.
    banner: Vec<u8>,
    closed: bool,
    last_id: u64,
    /// One entry for each call in progress. `None` until its reply arrives.
    replies: BTreeMap<u64, Option<std::result::Result<Vec<u8>, String>>>,
    pub(super) processes: BTreeMap<u64, ProcessState>,
}

/// What has arrived from one process.
#[derive(Default)]
pub(super) struct ProcessState {
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: Vec<u8>,
    pub(super) exit: Option<Exit>,
    pub(super) left_children: bool,
    pub(super) closed: bool,
}

impl AgentConnection {
    /// Starts the threads that read and write the channel. Does not wait for the agent's greeting.
    pub(crate) fn open(
        input: impl Read + Send + 'static,
        mut output: impl Write + Send + 'static,
        log: LogSource,
    ) -> Self {
        let console = match &log {
            LogSource::Serial(console) => console.clone(),
            LogSource::Agent => Console::default(),
        };
        let (outbox, messages) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || messages.iter().try_for_each(|it| output.write_all(&it)));
        let shared = Arc::new(SharedConnection {
            state: Mutex::new(AgentState {
                outbox: Some(outbox),
                ..AgentState::default()
            }),
            changed: Condvar::new(),
            console,
        });
        let reader = Arc::clone(&shared);
        thread::spawn(move || {
            if let Err(error) = reader.read(BufReader::new(input))
                && error.kind() == io::ErrorKind::InvalidData
            {
                let note = format!("rockfall: the agent's channel is garbled: {error}\n");
                reader.console.push(note.as_bytes());
            }
            reader.update(|state| state.outbox = None);
            match log {
                LogSource::Serial(console) => console.wait_until_closed(CONSOLE_CLOSE_TIMEOUT),
                LogSource::Agent => reader.console.close(),
            }
            reader.update(|state| state.closed = true);
        });
        let timeout = CALL_TIMEOUT;
        Self { shared, timeout }
    }

    pub(super) fn with_timeout(&self, timeout: Duration) -> Self {
        let shared = Arc::clone(&self.shared);
        Self { shared, timeout }
    }

    /// Waits for a text line before the agent's messages. Only the latest line is kept, so the peer
    /// must write no further line until the lab has answered.
    pub(crate) fn wait_for_line(&self, line: &str, timeout: Duration) -> Result<()> {
        let has_arrived =
            |state: &mut AgentState| (state.banner.trim_ascii() == line.as_bytes()).then_some(());
        self.wait("the agent to start", timeout, has_arrived)
    }

    /// Queues bytes with no message header. If the channel has closed, the next wait says so.
    pub(crate) fn send_raw(&self, bytes: Vec<u8>) {
        if let Some(outbox) = &self.state().outbox {
            let _ = outbox.send(bytes);
        }
    }

    /// Sends heartbeats from a thread. If one times out, the channel counts as closed.
    pub(crate) fn start_heartbeats(&self) {
        let connection = self.clone();
        thread::spawn(move || {
            let beat = || connection.call(AgentRequest::Heartbeat, &[], "a heartbeat");
            // A peer that is short of memory may fail the request, but it has still answered.
            while matches!(beat(), Ok(_) | Err(LabError::Failed(_))) {
                thread::sleep(protocol::HEARTBEAT_INTERVAL);
            }
            connection.console().close();
            (connection.shared).update(|state| (state.outbox, state.closed) = (None, true));
        });
    }

    /// Closes the sending side once the queue is empty, which makes the agent exit.
    pub(crate) fn close(&self) {
        self.state().outbox = None;
    }

    pub(crate) fn read(&self, path: &str) -> Result<String> {
        let what = format!("reading {path}");
        let content = self.call(AgentRequest::Read(path.into()), &[], &what)?;
        Ok(String::from_utf8_lossy(&content).into_owned())
    }

    pub(super) fn console(&self) -> &Console {
        &self.shared.console
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.state().closed
    }

    pub(super) fn state(&self) -> MutexGuard<'_, AgentState> {
        self.shared.state.lock()
    }

    pub(super) fn new_id(&self) -> u64 {
        let mut state = self.state();
        state.last_id += 1;
        state.last_id
    }

    /// Makes a request and waits for its reply. `what` is for errors, such as "reading /etc/hosts".
    pub(crate) fn call(&self, request: AgentRequest, data: &[u8], what: &str) -> Result<Vec<u8>> {
        self.call_with_id(self.new_id(), request, data, what)
    }

    pub(super) fn call_with_id(
        &self,
        id: u64,
        request: AgentRequest,
        data: &[u8],
        what: &str,
    ) -> Result<Vec<u8>> {
        let failed = |reason| LabError::Failed(format!("{what} failed: {reason}"));
        tracing::debug!(id, ?request, "to the agent");
        let message = protocol::encode(&AgentCall { id, request }, data);
        let message = message.map_err(|error| failed(error.to_string()))?;
        self.state().replies.insert(id, None);
        self.send_raw(message);
        let answer = format!("the agent's answer to {what}");
        let reply = self.wait(&answer, self.timeout, |state| {
            state.replies.get_mut(&id)?.take()
        });
        self.state().replies.remove(&id);
        reply?.map_err(failed)
    }

    /// Waits until `ready` returns a value, the channel closes or the timeout expires.
    pub(super) fn wait<T>(
        &self,
        what: &str,
        timeout: Duration,
        mut ready: impl FnMut(&mut AgentState) -> Option<T>,
    ) -> Result<T> {
        let mut value = None;
        let is_pending = |state: &mut AgentState| {
            value = ready(state);
            value.is_none() && !state.closed
        };
        let mut state = self.state();
        (self.shared.changed).wait_while_for(&mut state, is_pending, timeout);
        // A value may have come just as the time ran out.
        let (value, closed) = (value.or_else(|| ready(&mut state)), state.closed);
        drop(state);
        value.ok_or_else(|| match closed {
            true => self.console().gone_error(what),
            false => self.console().timeout_error(what, timeout),
        })
    }
}

impl SharedConnection {
    fn update(&self, change: impl FnOnce(&mut AgentState)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn read(&self, mut input: impl BufRead) -> io::Result<()> {
        let mut line = Vec::new();
        while line.trim_ascii() != GREETING.as_bytes() {
            line.clear();
            let mut limited = input.by_ref().take(MAX_BANNER_LINE_BYTES);
            if limited.read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            self.update(|state| state.banner.clone_from(&line));
        }
        loop {
            match protocol::receive(&mut input)? {
                (AgentMessage::Log, lines) => self.console.push(&lines),
                (message, data) => self.update(|state| state.store(message, data).unwrap_or(())),
            }
        }
    }
}

impl AgentState {
    /// Stores a message from the agent. `None` if its call or process is no longer tracked.
    fn store(&mut self, message: AgentMessage, data: Vec<u8>) -> Option<()> {
        tracing::trace!(what = ?message, bytes = data.len(), "from the agent");
        match message {
            AgentMessage::Reply(id, outcome) => {
                *self.replies.get_mut(&id)? = Some(outcome.map(|()| data));
            }
            AgentMessage::Stdout(id) => append(&mut self.processes.get_mut(&id)?.stdout, &data),
            AgentMessage::Stderr(id) => append(&mut self.processes.get_mut(&id)?.stderr, &data),
            AgentMessage::Exited(id, exit) => self.processes.get_mut(&id)?.exit = Some(exit),
            AgentMessage::LeftChildren(id) => self.processes.get_mut(&id)?.left_children = true,
            AgentMessage::Closed(id) => self.processes.get_mut(&id)?.closed = true,
            AgentMessage::Log => {}
        }
        Some(())
    }
}

/// If the buffer would exceed its limit, its older half is replaced with a note.
fn append(output: &mut Vec<u8>, data: &[u8]) {
    if output.len() + data.len() > MAX_OUTPUT_BYTES {
        let note = b"rockfall: earlier output left out\n";
        output.splice(..output.len() / 2, note.iter().copied());
    }
    output.extend_from_slice(data);
}
