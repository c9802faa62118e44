//! Starts a program on a device, and detaches the daemon from the terminal.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, io};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{getpid, getppid, setsid};

use crate::folder::{self, SHIM};

/// The lowest number for the connection that a program inherits. Shell scripts use lower numbers.
const INHERITED_FD: i32 = 100;

/// The variables that put a program on the device of the job that has this folder.
pub fn environment(folder: &Path) -> [(&'static str, OsString); 2] {
    let prepend = |name, ours: &[u8]| {
        let inherited = env::var_os(name).unwrap_or_default();
        // In a nested `exec` the outer shim is removed: two shims would each claim the other's
        // descriptors.
        let others = (inherited.as_bytes().split(|&byte| byte == b':'))
            .filter(|other| !other.is_empty() && !other.ends_with(SHIM.as_bytes()));
        let all = Vec::from_iter([ours].into_iter().chain(others));
        (name, OsString::from_vec(all.join(&b':')))
    };
    [
        prepend("LD_PRELOAD", folder.join(SHIM).as_os_str().as_bytes()),
        // The shim sets this default too, but a program's own `__asan_default_options` hides the
        // shim's.
        prepend("ASAN_OPTIONS", b"verify_asan_link_order=0"),
    ]
}

/// The folder of the job that this process is in, if it is in one.
pub(crate) fn enclosing_job() -> Option<PathBuf> {
    let preloaded = env::var_os("LD_PRELOAD")?;
    let shim = env::split_paths(&preloaded).find(|library| library.ends_with(SHIM))?;
    shim.parent().map(Path::to_owned)
}

/// Starts a program with the folder's [`environment`] and with these signals blocked. The program
/// is killed if the calling thread ends. It inherits a connection to the device, so that the job
/// stays on the device while any of its background processes holds that connection.
pub(crate) fn spawn(mut command: Command, folder: &Path, blocked: SigSet) -> io::Result<Child> {
    let connection = folder::connect(folder)?;
    let inherited = fcntl(&connection, FcntlArg::F_DUPFD(INHERITED_FD));
    // SAFETY: the descriptor is new. Under a very low `ulimit -n` the call fails, and no connection
    // is inherited.
    let _inherited = inherited.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
    command.envs(environment(folder));
    let parent = getpid();
    // SAFETY: these are bare system calls, which are safe after `fork`.
    unsafe {
        command.pre_exec(move || {
            set_pdeathsig(Signal::SIGKILL)?;
            // If the parent died before that call, the signal would never come.
            if getppid() != parent {
                return Err(Errno::ESRCH.into());
            }
            Ok(blocked.thread_set_mask()?)
        });
    }
    command.spawn()
}

/// Makes a command start in a new session, with only its three standard descriptors, and with the
/// highest possible limit on open files.
pub(crate) fn detach(command: &mut Command) -> &mut Command {
    let prepare = || {
        setsid()?;
        // SAFETY: no handler is installed. With the signal ignored, a write beyond `ulimit -f`
        // fails with an error that can be reported.
        unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn)? };
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // SAFETY: both calls only set a flag on descriptors.
        unsafe {
            let flag = libc::CLOSE_RANGE_CLOEXEC;
            if libc::syscall(libc::SYS_close_range, 3, u32::MAX, flag) != 0 {
                for fd in 3..soft.min(4096) as i32 {
                    libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
        }
        // If the hard limit is above what the kernel allows, the soft limit stays.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        Ok(())
    };
    // SAFETY: these are bare system calls, which are safe after `fork`.
    unsafe { command.pre_exec(prepare) }
}
