//! The processes that the agent starts.
//!
//! Each process is a session leader, so a signal to its group also reaches a shell's children. Its
//! exit is reported after all its output, even if its children still hold the pipes open.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, setsid};
use parking_lot::Mutex;

use super::channel::Channel;
use super::protocol::{AgentMessage, Exit, PeerProgram, Selection, Task};
use super::threads;

/// A pipe's default capacity.
const CHUNK_BYTES: usize = 64 << 10;
/// Enough chunks to empty the largest pipe. The limit keeps a child that writes continuously from
/// delaying the report of its parent's exit.
const DRAIN_ROUNDS: usize = 64;
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Processes(Arc<Mutex<BTreeMap<u64, Arc<ProcessGroup>>>>);

struct ProcessGroup {
    group: Pid,
    input: Mutex<Option<File>>,
}

struct OutputPipe {
    file: File,
    message: AgentMessage,
}

impl Processes {
    pub(super) fn spawn(
        &self,
        id: u64,
        program: &PeerProgram,
        channel: &Channel,
    ) -> io::Result<u32> {
        let (exit_reader, exit_writer) = io::pipe()?;
        let (mut child, input, outputs) = start(id, program)?;
        let pid = child.id();
        let group = Pid::from_raw(pid as i32);
        let entry = ProcessGroup {
            group,
            input: Mutex::new(Some(input)),
        };
        self.0.lock().insert(id, Arc::new(entry));

        let waiter = thread::Builder::new().spawn(move || {
            let status = child.wait();
            drop(exit_writer);
            status
        })?;
        let (table, channel) = (Arc::clone(&self.0), channel.clone());
        thread::Builder::new().spawn(move || {
            let mut outputs = outputs;
            while forward(
                &mut outputs,
                Some(&exit_reader),
                PollTimeout::NONE,
                &channel,
            ) {}
            for _ in 0..DRAIN_ROUNDS {
                if !forward(&mut outputs, None, PollTimeout::ZERO, &channel) {
                    break;
                }
            }
            if let Ok(Ok(status)) = waiter.join() {
                let killed = || Exit::Signal(status.signal().unwrap_or_default());
                let exit = status.code().map_or_else(killed, Exit::Code);
                if has_live_children(group) {
                    channel.send(&AgentMessage::LeftChildren(id), &[]);
                }
                channel.send(&AgentMessage::Exited(id, exit), &[]);
            }
            while !outputs.is_empty() && forward(&mut outputs, None, PollTimeout::NONE, &channel) {}
            // Keep the entry until the group is empty, so that children which have redirected their
            // output can still be signalled.
            while killpg(group, None).is_ok() {
                thread::sleep(GROUP_POLL_INTERVAL);
            }
            table.lock().remove(&id);
            channel.send(&AgentMessage::Closed(id), &[]);
        })?;
        Ok(pid)
    }

    /// Empty `data` closes the input.
    pub(super) fn write_stdin(&self, id: u64, data: &[u8]) -> io::Result<()> {
        let entry = self.0.lock().get(&id).cloned();
        let mut input = entry.as_ref().map(|entry| entry.input.lock());
        match input.as_deref_mut() {
            Some(input) if data.is_empty() => *input = None,
            Some(Some(file)) => file.write_all(data)?,
            None if data.is_empty() => {}
            _ => return Err(io::ErrorKind::BrokenPipe.into()),
        }
        Ok(())
    }

    /// Signalling a process that has exited is not an error: the caller cannot avoid that race.
    pub(super) fn signal(&self, id: u64, signal: i32) -> io::Result<()> {
        let signal = Signal::try_from(signal)?;
        match self.0.lock().get(&id).map(|it| killpg(it.group, signal)) {
            None | Some(Ok(()) | Err(Errno::ESRCH)) => Ok(()),
            Some(Err(error)) => Err(error.into()),
        }
    }

    /// Kills every process group and waits up to `KILL_TIMEOUT` for them all, since a process may
    /// hold a module or a mount that an undo step removes.
    pub(super) fn kill_all(&self) -> io::Result<()> {
        let groups: Vec<_> = self.0.lock().values().map(|it| it.group).collect();
        let mut survivors: Vec<_> = (groups.into_iter())
            .filter(|&group| killpg(group, Signal::SIGKILL).is_ok())
            .collect();
        let start = Instant::now();
        while !survivors.is_empty() && start.elapsed() < KILL_TIMEOUT {
            thread::sleep(POLL_INTERVAL);
            survivors.retain(|&group| killpg(group, None).is_ok());
        }
        match survivors.first() {
            Some(group) => Err(io::Error::other(format!(
                "process group {group} is still there {KILL_TIMEOUT:?} after SIGKILL"
            ))),
            None => Ok(()),
        }
    }
}

/// Whether a session leader that has exited left children that are still running.
fn has_live_children(leader: Pid) -> bool {
    let selection = Selection {
        sessions: vec![leader.as_raw().unsigned_abs()],
        ..Selection::default()
    };
    let is_live = |thread: &Task| thread.state != 'Z' && !thread.activity.dying;
    killpg(leader, None).is_ok() && threads::list(&selection).is_ok_and(|it| it.iter().any(is_live))
}

/// Starts the program, and returns it with its input and its outputs.
fn start(id: u64, program: &PeerProgram) -> io::Result<(Child, File, Vec<OutputPipe>)> {
    let mut command = command(program)?;
    let output = |fd: OwnedFd, message| OutputPipe {
        file: fd.into(),
        message,
    };
    if let Some(size) = program.terminal {
        let master = attach_terminal(&mut command, size)?;
        let outputs = vec![output(master.try_clone()?, AgentMessage::Stdout(id))];
        return Ok((command.spawn()?, master.into(), outputs));
    }
    let ((stdin, input), (out, stdout), (err, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?;
    let outputs = vec![
        output(out.into(), AgentMessage::Stdout(id)),
        output(err.into(), AgentMessage::Stderr(id)),
    ];
    Ok((child, OwnedFd::from(input).into(), outputs))
}

#[allow(unsafe_code)]
fn command(program: &PeerProgram) -> io::Result<Command> {
    let (name, arguments) = program
        .argv
        .split_first()
        .ok_or_else(|| io::Error::other("the command is empty"))?;
    let mut command = Command::new(name);
    command.args(arguments);
    command.env("PATH", search_path()?).envs(&program.env);
    let has_controlling_tty = program.terminal.is_some() && !program.no_hangup;
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    // `TIOCSCTTY` takes an integer, so no memory is involved.
    unsafe {
        command.pre_exec(move || {
            setsid()?;
            if has_controlling_tty {
                Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0))?;
            }
            Ok(())
        });
    }
    Ok(command)
}

/// `PATH` with the agent's folder first, so that `rockfall` in a command means this binary.
fn search_path() -> io::Result<OsString> {
    let argv0 = env::args_os().next().unwrap_or_default();
    let agent_dir = Path::new(&argv0).parent().filter(|dir| dir.is_absolute());
    let inherited = env::var_os("PATH").unwrap_or_default();
    let folders = (agent_dir.map(Path::to_owned).into_iter())
        .chain(env::split_paths(&inherited))
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    env::join_paths(folders).map_err(io::Error::other)
}

fn attach_terminal(command: &mut Command, (rows, columns): (u16, u16)) -> io::Result<OwnedFd> {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let pty = openpty(&size, None)?;
    for fd in [&pty.master, &pty.slave] {
        fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    let slave = || pty.slave.try_clone().map(Stdio::from);
    command.stdin(slave()?).stdout(slave()?).stderr(slave()?);
    Ok(pty.master)
}

/// Sends a chunk from each readable output, and removes the outputs that are at EOF. Returns false
/// once `exit_reader` closes or the timeout expires.
fn forward(
    outputs: &mut Vec<OutputPipe>,
    exit_reader: Option<&io::PipeReader>,
    timeout: PollTimeout,
    channel: &Channel,
) -> bool {
    let files = outputs.iter().map(|output| output.file.as_fd());
    let mut fds: Vec<_> = (files.chain(exit_reader.map(AsFd::as_fd)))
        .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
        .collect();
    match poll(&mut fds, timeout) {
        Err(Errno::EINTR) => return true,
        Ok(0) | Err(_) => return false,
        Ok(_) => {}
    }
    let ready: Vec<bool> = fds.iter().map(|fd| fd.any() != Some(false)).collect();
    let mut ready = ready.into_iter();
    let mut chunk = [0; CHUNK_BYTES];
    outputs.retain_mut(|output| {
        if ready.next() != Some(true) {
            return true;
        }
        // A pty master gives EIO instead of EOF.
        let len = output.file.read(&mut chunk).unwrap_or(0);
        if len > 0 {
            channel.send(&output.message, &chunk[..len]);
        }
        len > 0
    });
    ready.next() != Some(true)
}
