//! Runs the program, and forwards the signals that `exec` receives to it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitStatus};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp};
use rockfall_fault::Nic;
use rockfall_host::HostError;
use rockfall_host::control::SOCKET_VARIABLE;

use crate::signal_observer::SignalObserver;
use crate::{DaemonClient, launch};

/// The prefix of `ROCKFALL_IP1` and so on, which give a program the address of each NIC.
const ADDRESS_VARIABLE: &str = "ROCKFALL_IP";

const CAUGHT: [Signal; 7] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// How a job's program ended.
pub enum ProgramEnd {
    /// The program exited, or a signal ended it.
    Ended(ExitStatus),
    /// The program could not be started.
    NotStarted(io::Error),
}

impl DaemonClient {
    /// Runs a program on the device, and waits for its end. The signals that are forwarded stay
    /// blocked in the calling thread afterwards.
    pub fn run(&self, program: &OsStr, arguments: &[OsString]) -> Result<ProgramEnd, HostError> {
        let failed = |cause: io::Error| HostError::cannot("wait for the program", cause);
        let caught = SigSet::from_iter(CAUGHT);
        let mask_before =
            (caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)).map_err(|e| failed(e.into()))?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env(SOCKET_VARIABLE, &self.paths.socket);
        for nic in Nic::all() {
            let name = format!("{ADDRESS_VARIABLE}{nic}");
            match self.paths.addresses.get(nic.index()) {
                Some(address) => command.env(name, address.to_string()),
                None => command.env_remove(name),
            };
        }
        let child = match launch::spawn(command, self.paths.folder.as_ref(), mask_before) {
            Ok(child) => child,
            Err(cause) => return Ok(ProgramEnd::NotStarted(cause)),
        };
        // The observer starts after the program, so it never holds a signal that the program
        // missed. With no observer, every signal is forwarded.
        let observer = SignalObserver::start().ok();
        let status = wait_and_forward(child, &caught, self, observer);
        status.map(ProgramEnd::Ended).map_err(failed)
    }
}

fn wait_and_forward(
    mut child: Child,
    caught: &SigSet,
    client: &DaemonClient,
    mut observer: Option<SignalObserver>,
) -> io::Result<ExitStatus> {
    let signals = SignalFd::with_flags(caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let pid = Pid::from_raw(child.id() as i32);
    let mut watched = vec![signals.as_fd(), client.stream.as_fd()];
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let mut fds = Vec::from_iter(watched.iter().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)));
        match poll(&mut fds, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        // The daemon has ended. Send SIGTERM, since a program that polls a CQ would never notice.
        if fds.get(1).is_some_and(|device| device.any() == Some(true)) {
            watched.pop();
            kill(pid, SIGTERM)?;
        }
        while let Some(caught) = signals.read_signal()? {
            let signal = Signal::try_from(caught.ssi_signo as i32)?;
            if signal != SIGCHLD && !already_got(pid, signal, &mut observer) {
                kill(pid, signal)?;
            }
        }
    }
}

/// Whether the signal was sent to a process group that includes the program, as Ctrl-C is.
fn already_got(program: Pid, signal: Signal, observer: &mut Option<SignalObserver>) -> bool {
    let answer = observer.as_mut().map(|it| it.group_received(signal));
    // After a timeout the observer is dropped: its late answer would be read as the next answer.
    observer.take_if(|_| matches!(answer, Some(Err(_))));
    matches!(answer, Some(Ok(true))) && getpgid(Some(program)) == Ok(getpgrp())
}
