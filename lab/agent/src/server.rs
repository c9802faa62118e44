//! The agent's request loop.
//!
//! Any request may block for ever in a hung kernel, so each runs on a thread of its own. When the
//! channel closes or the heartbeats stop, the agent undoes its changes to the peer.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::{process, thread};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use parking_lot::Mutex;

use super::channel::Channel;
use super::process::Processes;
use super::protocol::{
    self, AgentCall, AgentRequest, HEARTBEAT_INTERVAL, MAX_MISSED_HEARTBEATS, MAX_PART,
};
use super::undo::Undo;
use super::{kernel_log, refresh, threads};

/// The kernel's default ceiling, `fs.nr_open`.
const MAX_OPEN_FILES: u64 = 1 << 20;

struct Agent {
    channel: Channel,
    processes: Processes,
    undo: Undo,
    is_watching: AtomicBool,
    missed_heartbeats: AtomicU32,
    /// Held while the peer is restored, so that another thread cannot end the agent halfway.
    restoring: Mutex<()>,
}

pub(super) fn serve() -> io::Result<()> {
    // Leave the login session, so that a signal to it cannot kill the agent before the undo steps.
    let _ = nix::unistd::setsid();
    raise_limit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY);
    raise_limit(Resource::RLIMIT_NOFILE, MAX_OPEN_FILES);
    let agent = Arc::new(Agent {
        channel: Channel::open()?,
        processes: Processes::default(),
        undo: Undo::default(),
        is_watching: AtomicBool::new(false),
        missed_heartbeats: AtomicU32::new(0),
        restoring: Mutex::new(()),
    });
    let read_error = dispatch(&agent);
    let undone = agent.restore_peer();
    if read_error.kind() == io::ErrorKind::UnexpectedEof {
        return undone;
    }
    Err(read_error)
}

/// Serves calls until reading the channel fails, and returns that error.
fn dispatch(agent: &Arc<Agent>) -> io::Error {
    let mut input = io::stdin().lock();
    loop {
        let (AgentCall { id, request }, data) = match protocol::receive(&mut input) {
            Ok(message) => message,
            Err(error) => return error,
        };
        let worker = Arc::clone(agent);
        let work = move || worker.channel.reply(id, worker.handle(id, request, &data));
        if let Err(error) = thread::Builder::new().spawn(work) {
            agent.channel.reply(id, Err(error));
        }
    }
}

impl Agent {
    fn handle(
        self: &Arc<Self>,
        id: u64,
        request: AgentRequest,
        data: &[u8],
    ) -> io::Result<Vec<u8>> {
        match request {
            AgentRequest::Spawn(program) => {
                let pid = self.processes.spawn(id, &program, &self.channel)?;
                return Ok(serde_json::to_vec(&pid)?);
            }
            AgentRequest::Threads(selection) => {
                return Ok(serde_json::to_vec(&threads::list(&selection)?)?);
            }
            AgentRequest::Read(path) => return read(&path),
            AgentRequest::Drain(path) => return drain(&path),
            AgentRequest::Append(path) => {
                File::options().append(true).open(path)?.write_all(data)?
            }
            AgentRequest::Input(process) => self.processes.write_stdin(process, data)?,
            AgentRequest::Signal(process, signal) => self.processes.signal(process, signal)?,
            AgentRequest::Write(path) => fs::write(path, data)?,
            AgentRequest::Set(path) => self.undo.write_until_exit(path, data)?,
            AgentRequest::Defer(command) => self.undo.defer(command),
            AgentRequest::FollowLog => kernel_log::follow(self.channel.clone())?,
            AgentRequest::Heartbeat => self.note_heartbeat()?,
            AgentRequest::Refresh(date) => refresh::refresh(date, data)?,
        }
        Ok(Vec::new())
    }

    fn note_heartbeat(self: &Arc<Self>) -> io::Result<()> {
        self.missed_heartbeats.store(0, Ordering::Relaxed);
        if !self.is_watching.swap(true, Ordering::Relaxed) {
            let agent = Arc::clone(self);
            thread::Builder::new().spawn(move || agent.exit_when_heartbeats_stop())?;
        }
        Ok(())
    }

    /// Counts intervals and reads no clock, so that a pause of this machine is not taken for the
    /// lab's silence.
    fn exit_when_heartbeats_stop(&self) {
        while self.missed_heartbeats.fetch_add(1, Ordering::Relaxed) < MAX_MISSED_HEARTBEATS {
            thread::sleep(HEARTBEAT_INTERVAL);
        }
        // There is nobody to tell of a failure.
        let _ = self.restore_peer();
        process::exit(1);
    }

    fn restore_peer(&self) -> io::Result<()> {
        let _restoring = self.restoring.lock();
        let killed = self.processes.kill_all();
        self.undo.run().and(killed)
    }
}

/// Reads one byte more than a reply holds, so that a longer file is refused instead of truncated.
fn read(path: &str) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    let mut file = File::open(path)?.take(MAX_PART as u64 + 1);
    file.read_to_end(&mut content)?;
    Ok(content)
}

/// Reads what is ready, up to a reply's limit. No read is split, so a trace comes in whole lines.
fn drain(path: &str) -> io::Result<Vec<u8>> {
    let mut file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    let (mut content, mut chunk) = (Vec::new(), [0; 64 << 10]);
    while content.len() + chunk.len() <= MAX_PART {
        match file.read(&mut chunk) {
            Ok(0) => break,
            Ok(len) => content.extend_from_slice(&chunk[..len]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(content)
}

/// Sets a limit. If that fails, raises the soft limit to the hard one, as any user may.
fn raise_limit(resource: Resource, limit: u64) {
    if setrlimit(resource, limit, limit).is_err()
        && let Ok((_, hard)) = getrlimit(resource)
    {
        let _ = setrlimit(resource, hard, hard);
    }
}
