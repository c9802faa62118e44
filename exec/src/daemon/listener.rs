//! A socket at which further clients connect to a running daemon.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{dup2_stdout, geteuid};
use rockfall_host::HostError;

use super::refuse;

pub(super) struct ClientListener {
    pub(super) socket: UnixListener,
    path: PathBuf,
    /// Whether its clients are `exec`s that were started inside a job on this device.
    pub(super) is_for_nested: bool,
}

impl ClientListener {
    /// The listener of a shared device, which the first client passes as our standard output.
    pub(super) fn inherited() -> Option<Self> {
        let socket = UnixListener::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
        let path = socket.local_addr().ok()?.as_pathname()?.to_owned();
        dup2_stdout(File::create("/dev/null").ok()?).ok()?;
        Some(Self {
            socket,
            path,
            is_for_nested: false,
        })
    }

    pub(super) fn for_nested(path: &Path) -> Result<Self, HostError> {
        // A socket at this path was left by an earlier process with our pid.
        let _ = fs::remove_file(path);
        let socket = UnixListener::bind(path)
            .map_err(|cause| HostError::cannot(format!("listen on {}", path.display()), cause))?;
        Ok(Self {
            socket,
            path: path.to_owned(),
            is_for_nested: true,
        })
    }

    pub(super) fn accept(&self) -> Option<UnixStream> {
        let (stream, _) = self.socket.accept().ok()?;
        let peer = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        if peer.uid() != geteuid().as_raw() {
            refuse(&stream, "this device is another user's");
            return None;
        }
        Some(stream)
    }
}

impl Drop for ClientListener {
    fn drop(&mut self) {
        // If the file stays, the next daemon replaces it.
        let _ = fs::remove_file(&self.path);
    }
}
