//! Changes a carrier with the user's own shell commands, such as those for a switch port.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use crossbeam::channel;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::error::{HostError, Result};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `script` with `sh` and waits for it. After [`TIMEOUT`], kills its process group.
pub(super) fn run(script: &str) -> Result<()> {
    let failed = |cause: String| HostError::System(format!("the link command {script:?} {cause}"));
    let mut child = Command::new("sh")
        .args(["-c", script])
        .stdin(Stdio::null())
        // Standard output is for results.
        .stdout(std::io::stderr())
        // Ctrl-C must not cut short the command that puts the link back.
        .process_group(0)
        .spawn()
        .map_err(|cause| failed(format!("did not start: {cause}")))?;
    let group = Pid::from_raw(child.id() as i32);
    let (finished, timer) = channel::bounded::<()>(0);
    let (status, timed_out) = std::thread::scope(|scope| {
        let watchdog = scope.spawn(move || {
            let is_late = timer
                .recv_timeout(TIMEOUT)
                .is_err_and(|why| why.is_timeout());
            is_late && killpg(group, Signal::SIGKILL).is_ok()
        });
        let status = child.wait();
        drop(finished);
        (status, watchdog.join().unwrap_or(false))
    });
    match status {
        _ if timed_out => Err(failed(format!("did not finish in {TIMEOUT:?}"))),
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(failed(format!("failed ({status})"))),
        Err(cause) => Err(failed(format!("was lost: {cause}"))),
    }
}
