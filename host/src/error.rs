//! What can go wrong between rockfall and the operating system.

use std::fmt::Display;

/// A failure of this crate. Each message names the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    /// The request is invalid, and nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// The operation failed on this machine: a missing permission, a full disk, a dead monitor.
    #[error("{0}")]
    System(String),
    /// The driver thread has ended. [`Driver::stop`](crate::Driver::stop) tells why.
    #[error("rockfall has stopped")]
    Stopped,
}

impl HostError {
    /// A [`System`](Self::System) error that reads `cannot {action}: {cause}`.
    pub fn cannot(action: impl Display, cause: impl Display) -> Self {
        Self::System(format!("cannot {action}: {cause}"))
    }
}

pub(crate) type Result<T, E = HostError> = std::result::Result<T, E>;
