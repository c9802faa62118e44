//! The slow steps, announced as they begin.

use std::fmt;

use crate::Accel;

/// A step that is starting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Another process is fetching this kernel.
    WaitingForCache(String),
    /// Reading the package lists of this Debian suite.
    ReadingIndex(&'static str),
    /// Downloading this package.
    Downloading(String),
    /// Unpacking this package.
    Unpacking(String),
    /// Booting this kernel release.
    Booting(String, Accel),
    /// KVM opened and did not run the guest, which is booted again without it.
    KvmFailed,
    /// Copying rockfall to the remote machine.
    Copying,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WaitingForCache(name) => write!(f, "waiting for another rockfall to get {name}"),
            Self::ReadingIndex(suite) => write!(f, "reading Debian's package lists for {suite}"),
            Self::Downloading(package) => write!(f, "downloading {package}"),
            Self::Unpacking(package) => write!(f, "unpacking {package}"),
            Self::Booting(release, accel) => write!(f, "booting Linux {release} ({accel})"),
            Self::KvmFailed => write!(f, "KVM does not run guests here; emulating the CPU"),
            Self::Copying => write!(f, "copying rockfall to the peer"),
        }
    }
}
