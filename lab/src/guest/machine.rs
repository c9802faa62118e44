//! A running QEMU, which is killed when the lab exits.
//!
//! QEMU is the child of `rockfall guest tether`, which kills it when the lab's end of a pipe
//! closes. Both are in a separate process group, so that after Ctrl-C the lab can still collect
//! evidence.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::scratch::Scratch;
use crate::error::IoContext;
use crate::tools::QEMU;
use crate::{Accel, Console, LabError, Result};

/// How often `accept` checks whether QEMU has exited.
const POLL_INTERVAL_MS: u16 = 50;
/// How long to wait for the rest of QEMU's standard error after it exits.
const STDERR_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct QemuProcess {
    tether: Child,
    accel: Accel,
    /// What the guest has printed on its serial port, which is QEMU's standard output.
    pub(super) console: Console,
    pub(super) stderr: Console,
    pub(super) scratch: Scratch,
}

impl QemuProcess {
    pub(super) fn start(
        rockfall: &Path,
        netns: Option<&Path>,
        arguments: Vec<OsString>,
        accel: Accel,
        scratch: Scratch,
    ) -> Result<Self> {
        let mut command = Command::new(rockfall);
        command
            .args(["guest", "tether", "--scratch"])
            .arg(scratch.path());
        if let Some(netns) = netns {
            command.arg("--netns").arg(netns);
        }
        command.arg(QEMU.find()?).args(arguments).process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        tracing::info!(?command, "starting QEMU");
        let mut tether = command.spawn().context("run", rockfall)?;
        Ok(Self {
            console: Console::follow(tether.stdout.take()),
            stderr: Console::follow(tether.stderr.take()),
            tether,
            accel,
            scratch,
        })
    }

    /// Waits for QEMU to connect.
    pub(super) fn accept(&self, listener: &UnixListener, timeout: Duration) -> Result<UnixStream> {
        let start = Instant::now();
        while start.elapsed() < timeout {
            let mut waiting = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            if poll(&mut waiting, POLL_INTERVAL_MS) == Ok(1) {
                let (stream, _) = listener
                    .accept()
                    .context("accept in", self.scratch.path())?;
                return Ok(stream);
            }
            if self.console.is_closed() {
                return Err(self.early_exit_error());
            }
        }
        Err(self.console.timeout_error("QEMU to start", timeout))
    }

    /// The error for a QEMU that ended before its guest was ready.
    pub(super) fn early_exit_error(&self) -> LabError {
        self.stderr.wait_until_closed(STDERR_TIMEOUT);
        let mut message = match self.console.is_empty() {
            true => "QEMU ended before the guest printed anything".to_owned(),
            false => format!("the guest stopped while booting{}", self.console.excerpt()),
        };
        if !self.stderr.is_empty() {
            message += &format!("\nQEMU said:\n{}", self.stderr.last_lines());
        }
        if self
            .stderr
            .text()
            .contains("Parameter 'type' does not accept value 'stream'")
        {
            message += "\nthe lab needs QEMU 7.2 or later";
        }
        // If the guest printed anything, KVM works. A retry without KVM would hide the failure.
        match self.accel == Accel::Kvm && self.console.is_empty() {
            true => LabError::Kvm(message),
            false => LabError::Start(message),
        }
    }
}

impl Drop for QemuProcess {
    fn drop(&mut self) {
        // `wait` closes the tether's standard input first, which makes the tether kill QEMU.
        let _ = self.tether.wait();
    }
}
