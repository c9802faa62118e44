//! The private folder in which each running instance is found, as `PID.sock`.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, geteuid};

use crate::error::{HostError, Result};
use crate::sys::listener::is_abandoned;

pub(super) fn folder() -> PathBuf {
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    // `su` and `sudo -E` leave the variable pointing at another user's folder.
    let is_ours =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|folder| folder.uid() == geteuid().as_raw());
    match runtime.filter(|path| path.is_absolute()).filter(is_ours) {
        Some(runtime) => runtime.join("rockfall"),
        None => PathBuf::from(format!("/tmp/rockfall-{}", geteuid())),
    }
}

/// Fails unless only this user can enter the folder. In `/tmp`, another user could have made it.
fn check_private(folder: &Path) -> Result<()> {
    let cause = match fs::symlink_metadata(folder) {
        Ok(it) if it.is_dir() && it.uid() == geteuid().as_raw() && it.mode() & 0o077 == 0 => {
            return Ok(());
        }
        Ok(_) => {
            "it is not a folder that only you can use; remove it, or set XDG_RUNTIME_DIR".to_owned()
        }
        Err(cause) => format!("{cause}; set XDG_RUNTIME_DIR to a folder of yours"),
    };
    Err(HostError::cannot(
        format_args!("use {}", folder.display()),
        cause,
    ))
}

fn pid_sockets(folder: &Path) -> Vec<(Pid, PathBuf)> {
    let entry = |path: PathBuf| {
        let pid = path
            .file_name()?
            .to_str()?
            .strip_suffix(".sock")?
            .parse()
            .ok()?;
        (pid > 0).then(|| (Pid::from_raw(pid), path))
    };
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> = listing.filter_map(|file| entry(file.path())).collect();
    entries.sort();
    entries
}

/// The folder for this user's sockets, which nobody else can enter. It is made if need be.
pub fn runtime_folder() -> Result<PathBuf> {
    let folder = folder();
    if let Err(cause) = DirBuilder::new().mode(0o700).create(&folder)
        && cause.kind() != ErrorKind::AlreadyExists
    {
        let action = format!("create {}", folder.display());
        return Err(HostError::cannot(
            action,
            format_args!("{cause}; set XDG_RUNTIME_DIR to a folder of yours"),
        ));
    }
    check_private(&folder).map(|()| folder)
}

/// The socket on which an `exec`'s device takes nested jobs, beside its control socket.
pub fn job_socket(control: &Path) -> PathBuf {
    control.with_extension("jobs")
}

/// The path for this process's socket. Creates the folder, and removes dead processes' sockets.
pub(super) fn own_path() -> Result<PathBuf> {
    let folder = runtime_folder()?;
    for (pid, path) in pid_sockets(&folder) {
        // Both tests are needed. A live process may be between `bind` and `listen`, and a process
        // in another pid namespace looks dead.
        let is_dead = pid == Pid::this() || kill(pid, None) == Err(Errno::ESRCH);
        if is_dead && is_abandoned(&path) {
            // Another instance may be removing the same files.
            let _ = fs::remove_file(job_socket(&path)).and(fs::remove_file(path));
        }
    }
    Ok(folder.join(format!("{}.sock", Pid::this())))
}

/// The sockets of this user's running instances.
pub(super) fn live_sockets() -> Result<Vec<PathBuf>> {
    let folder = folder();
    if !folder.exists() {
        return Ok(Vec::new());
    }
    check_private(&folder)?;
    let paths = pid_sockets(&folder)
        .into_iter()
        .map(|(_, path)| fs::read_link(&path).unwrap_or(path));
    let mut sockets: Vec<_> = paths.filter(|path| !is_abandoned(path)).collect();
    // A killed instance's symlink may lead to the socket of a newer instance.
    sockets.sort();
    sockets.dedup();
    Ok(sockets)
}

/// A symlink from this process's `PID.sock` to a socket at a path that the user chose.
pub(super) struct SocketSymlink(PathBuf);

impl SocketSymlink {
    pub(super) fn to(socket: &Path) -> Result<Self> {
        let path = own_path()?;
        let link = std::path::absolute(socket).and_then(|socket| symlink(socket, &path));
        link.map_err(|cause| HostError::cannot(format_args!("create {}", path.display()), cause))?;
        Ok(Self(path))
    }
}

impl Drop for SocketSymlink {
    fn drop(&mut self) {
        // If this fails, a later instance removes the symlink.
        let _ = fs::remove_file(&self.0);
    }
}
