//! Kills the programs of a job whose node crashes.
//!
//! A process is the job's only if it has loaded the shim from that job's folder, whose name is
//! unique. It is killed through a pidfd that is opened before that check, so a reused pid is safe.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;

use crate::folder::SHIM;

/// The most scans of `/proc`. A process can fork during a scan, so one that kills any is repeated.
const MOST_PASSES: usize = 8;

/// Sends SIGKILL to every process that has loaded the job's shim, in at most [`MOST_PASSES`] scans.
pub(crate) fn kill_all(folder: &Path) -> Result<(), Errno> {
    let mut killed = BTreeSet::new();
    for _ in 0..MOST_PASSES {
        let entries = fs::read_dir("/proc").or(Err(Errno::ENOENT))?.flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let new = kill_among(folder, pids.filter(|pid| !killed.contains(pid)))?;
        if new.is_empty() {
            break;
        }
        killed.extend(new);
    }
    Ok(())
}

/// Kills those of these processes that are the job's, and returns them.
pub(crate) fn kill_among(
    folder: &Path,
    pids: impl IntoIterator<Item = u32>,
) -> Result<Vec<u32>, Errno> {
    let shim = Path::new(folder.file_name().ok_or(Errno::ENOENT)?).join(SHIM);
    let mut killed = Vec::new();
    for pid in pids.into_iter().filter(|&pid| pid > 0) {
        // SAFETY: the call takes only integers.
        let process = match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }) {
            // SAFETY: the descriptor is new.
            Ok(fd) => unsafe { OwnedFd::from_raw_fd(fd as i32) },
            // The process has ended.
            Err(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT) => continue,
            Err(errno) => return Err(errno),
        };
        if has_loaded(pid, &shim) {
            let (fd, info) = (process.as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
            // SAFETY: the only pointer may be null. The call fails if the process has ended.
            unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, libc::SIGKILL, info, 0) };
            killed.push(pid);
        }
    }
    Ok(killed)
}

/// Only a mapping of code counts, so that a tool which merely reads the file is spared.
fn has_loaded(pid: u32, library: &Path) -> bool {
    let is_its_code = |line: Vec<u8>| {
        line.ends_with(library.as_os_str().as_bytes())
            && line.split(|&byte| byte == b' ').nth(1) == Some(b"r-xp")
    };
    File::open(format!("/proc/{pid}/maps")).is_ok_and(|maps| {
        let lines = BufReader::new(maps).split(b'\n');
        lines.map_while(Result::ok).any(is_its_code)
    })
}
