//! Distinguishes a signal that was sent to `exec` alone from one that was sent to its process group.
//!
//! The program is in that group too, and must not get the signal twice. A signal does not say
//! whether it was sent to a group. So an observer process stays in the group with the signals
//! blocked, and `exec` asks whether the same signal is pending there.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::server::wait_readable;

/// The subcommand with which this program's executable must call [`run_signal_observer`].
pub const OBSERVER_COMMAND: &str = "observe-signals";
/// The observer's process name. A `pkill` that is meant for rockfall must not match it.
const NAME: &std::ffi::CStr = c"signal-observer";
/// How long the observer waits for a signal. A sender such as `pkill` signals processes one by one.
const DELIVERY_DELAY_MILLIS: u8 = 10;
/// An observer that takes longer to answer is assumed to be stopped.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct SignalObserver {
    process: Child,
    stream: UnixStream,
}

impl SignalObserver {
    /// The caller must have blocked the signals, so that the observer inherits that mask.
    pub(crate) fn start() -> io::Result<Self> {
        let (stream, theirs) = UnixStream::pair()?;
        stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(&*NAME.to_string_lossy()).arg(OBSERVER_COMMAND);
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = command.env_remove("LD_PRELOAD").spawn()?;
        Ok(Self { process, stream })
    }

    /// Whether the process group has received this signal since the last call for it.
    pub(crate) fn group_received(&mut self, signal: Signal) -> io::Result<bool> {
        let mut answer = [0];
        self.stream.write_all(&[signal as u8])?;
        self.stream.read_exact(&mut answer).map(|()| answer == [1])
    }
}

impl Drop for SignalObserver {
    fn drop(&mut self) {
        // Either call fails only if the process has been reaped.
        let _ = self.process.kill().and(self.process.wait());
    }
}

/// Runs the observer process, until the `exec` that is on standard input has gone.
pub fn run_signal_observer() -> io::Result<()> {
    prctl::set_name(NAME)?;
    let mut stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut number = [0];
    while stream.read(&mut number)? == 1 {
        let asked_about = SigSet::from(Signal::try_from(i32::from(number[0]))?);
        let pending = SignalFd::with_flags(&asked_about, SfdFlags::SFD_NONBLOCK)?;
        wait_readable(&pending, DELIVERY_DELAY_MILLIS)?;
        stream.write_all(&[pending.read_signal()?.is_some().into()])?;
    }
    Ok(())
}
