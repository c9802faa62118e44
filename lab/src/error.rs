//! The lab's errors. Each message names the cause and, where there is one, the remedy.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The lab's result.
pub type Result<T> = std::result::Result<T, LabError>;

/// Why the lab could not do something.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum LabError {
    /// The caller's options are invalid. This is the only usage error.
    #[error("{0}")]
    BadInput(String),
    /// This machine lacks a program.
    #[error("{program} is not installed; install it (Debian and Ubuntu: `apt install {package}`)")]
    MissingProgram {
        /// The program.
        program: &'static str,
        /// The Debian package that has it.
        package: &'static str,
    },
    /// The kernel could not be found, fetched or unpacked.
    #[error("cannot get kernel {kernel}: {reason}")]
    NoKernel {
        /// The kernel, as the user named it.
        kernel: String,
        /// The cause and the remedy.
        reason: String,
    },
    /// The kernel lacks a feature or a module. A scenario that needs it is skipped.
    #[error("kernel {kernel} lacks {feature}; {remedy}")]
    KernelLacks {
        /// The kernel's release.
        kernel: String,
        /// The missing feature or module, in words.
        feature: String,
        /// How to get it.
        remedy: String,
    },
    /// The disk that holds this path is full, or its quota is used up.
    #[error(
        "the disk that holds {} is full; free some space, or move the kernel cache with \
         ROCKFALL_CACHE and temporary files with TMPDIR",
        .0.display()
    )]
    DiskFull(PathBuf),
    /// A wait timed out.
    #[error("waited {after:.0?} for {what}{console}")]
    Timeout {
        /// What the lab was waiting for.
        what: String,
        /// The timeout.
        after: Duration,
        /// The end of the console, under a heading.
        console: String,
    },
    /// The peer stopped, or the channel to it closed.
    #[error("the peer went away while we waited for {what}{console}")]
    Gone {
        /// What we were waiting for.
        what: String,
        /// The end of the console, under a heading.
        console: String,
    },
    /// The user asked to stop.
    #[error("interrupted")]
    Interrupted,
    /// `/dev/kvm` opens, but KVM cannot run a guest. The text gives the details.
    #[error("KVM does not run guests here; give --accel tcg\n{0}")]
    Kvm(String),
    /// The guest did not come up, or the remote machine could not be reached.
    #[error("{0}")]
    Start(String),
    /// An operation failed on a peer that is still running.
    #[error("on the peer, {0}")]
    Failed(String),
    /// A file or process operation failed on the machine that runs the lab.
    #[error("cannot {action} {}: {source}", path.display())]
    Io {
        /// The operation, as a verb.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
}

impl LabError {
    pub(crate) fn no_kernel(kernel: impl Display, reason: impl Display) -> Self {
        Self::NoKernel {
            kernel: kernel.to_string(),
            reason: reason.to_string(),
        }
    }
}

/// The same as `Display`, so that an `unwrap` shows the console line by line.
impl std::fmt::Debug for LabError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self}")
    }
}

/// Adds the operation and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| {
            let path = path.as_ref().to_owned();
            match source.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    LabError::DiskFull(path)
                }
                _ => LabError::Io {
                    action,
                    path,
                    source,
                },
            }
        })
    }
}
