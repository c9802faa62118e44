//! A job's folder: the shim, its socket, and the files that replace sysfs and `/dev`.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::Pid;
use rockfall_host::HostError;
use tempfile::TempDir;

use crate::nic::JobNic;
use crate::protocol::SOCKET;

pub(crate) const SHIM: &str = "librockfall.so";
const SHIM_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

/// The ABI versions of ucma and of rxe's provider, which sysfs and netlink both give.
pub(crate) const UCMA_ABI: u64 = 4;
pub(crate) const RXE_ABI: u64 = 2;
const PREFIX: &str = "exec-";
const REMEDY: &str = "set XDG_RUNTIME_DIR to another folder of yours";

/// The names in `hw_counters`, which are rxe's.
pub(crate) const COUNTERS: [&str; 15] = [
    "sent_pkts",
    "rcvd_pkts",
    "duplicate_request",
    "out_of_seq_request",
    "rcvd_rnr_err",
    "send_rnr_err",
    "rcvd_seq_err",
    "ack_deferred",
    "retry_exceeded_err",
    "retry_rnr_exceeded_err",
    "completer_retry_err",
    "send_err",
    "link_downed",
    "rdma_sends",
    "rdma_recvs",
];

/// The folder is removed when this is dropped.
pub(crate) struct JobFolder(TempDir);

impl JobFolder {
    /// Makes a folder in the user's runtime folder, and returns it with its listening socket.
    pub(crate) fn create(nics: &[JobNic]) -> Result<(Self, OwnedFd), HostError> {
        let parent = rockfall_host::control::runtime_folder()?;
        let unusable = |why: &dyn std::fmt::Display| {
            let parent = parent.display();
            HostError::System(format!("cannot use {parent}: {why}; {REMEDY}"))
        };
        check_can_preload(&parent).map_err(|why| unusable(&why))?;
        remove_abandoned(&parent);
        let create = || -> io::Result<_> {
            let prefix = format!("{PREFIX}{}-", Pid::this());
            let folder = Self(rockfall_host::private_folder_in(&parent, &prefix)?);
            folder.put(SHIM, SHIM_BYTES)?;
            folder.add_module_files(nics)?;
            nics.iter().try_for_each(|nic| folder.add_device(nic))?;
            let listener = listen(folder.path())?;
            Ok((folder, listener))
        };
        create().map_err(|cause| unusable(&cause))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    fn add_module_files(&self, nics: &[JobNic]) -> io::Result<()> {
        self.put("sys/class/infiniband_verbs/abi_version", "6\n")?;
        self.put(
            "sys/class/misc/rdma_cm/abi_version",
            format!("{UCMA_ABI}\n"),
        )?;
        let nodes = self.path().join("dev/infiniband");
        fs::create_dir_all(&nodes)?;
        // The shim handles `open`. A program that only calls `stat` must find a character device.
        for nic in nics {
            symlink("/dev/null", nodes.join(format!("uverbs{}", nic.index())))?;
        }
        symlink("/dev/null", nodes.join("rdma_cm"))
    }

    pub(crate) fn put(&self, name: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.path().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, content)
    }
}

fn check_can_preload(folder: &Path) -> Result<(), &'static str> {
    /// The bytes that the names of a job's folder and its socket add to the path.
    const SUFFIX_LEN: usize = 28;
    let name = folder.as_os_str().as_bytes();
    if name.iter().any(|byte| b" :$".contains(byte)) {
        Err("LD_PRELOAD cannot name a path with a space, a colon or a dollar sign")
    } else if name.len() + SUFFIX_LEN >= 108 {
        Err("its path is too long for the sockets in it")
    } else if statvfs(folder).is_ok_and(|disk| disk.flags().contains(FsFlags::ST_NOEXEC)) {
        Err("it is mounted noexec, so no program could load the shim from it")
    } else {
        Ok(())
    }
}

/// Removes the job folders whose creating process is dead, and whose socket has no listener.
fn remove_abandoned(parent: &Path) {
    let creator_pid = |path: &Path| {
        let name = path.file_name()?.to_str()?.strip_prefix(PREFIX)?;
        let pid = name.split_once('-')?.0.parse().ok();
        pid.filter(|&pid| pid > 0).map(Pid::from_raw)
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        // A process that is dead here may be alive in a container that shares the folder.
        let is_dead = creator_pid(&path).is_some_and(|pid| kill(pid, None) == Err(Errno::ESRCH));
        if is_dead && matches!(connect(&path), Err(Errno::ECONNREFUSED | Errno::ENOENT)) {
            // Another device may be removing the same folder.
            let _ = fs::remove_dir_all(path);
        }
    }
}

fn new_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)
}

fn listen(folder: &Path) -> nix::Result<OwnedFd> {
    let socket = new_socket()?;
    socket::bind(socket.as_raw_fd(), &UnixAddr::new(&folder.join(SOCKET))?)?;
    socket::listen(&socket, Backlog::MAXCONN).map(|()| socket)
}

pub(crate) fn connect(folder: &Path) -> nix::Result<OwnedFd> {
    let socket = new_socket()?;
    socket::connect(socket.as_raw_fd(), &UnixAddr::new(&folder.join(SOCKET))?).map(|()| socket)
}
