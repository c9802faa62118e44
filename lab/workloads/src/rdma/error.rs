//! Why a call failed, and the conversion of the C libraries' return values to errors.

use std::ffi::c_int;
use std::fmt::Display;
use std::io;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

/// The result of a call.
pub type Result<T, E = CallError> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum CallError {
    /// The library or the kernel refused.
    #[error("{call}: {}", Errno::from_raw(*errno))]
    Refused {
        /// The C function.
        call: String,
        /// Its error number.
        errno: i32,
    },
    /// Any failure that has no error number, such as a bad handle, a timeout or a lost answer.
    #[error("{0}")]
    Other(String),
}

impl CallError {
    /// The error number, if the library or the kernel refused.
    pub fn errno(&self) -> Option<Errno> {
        match self {
            Self::Refused { errno, .. } => Some(Errno::from_raw(*errno)),
            Self::Other(_) => None,
        }
    }

    pub(crate) fn call(call: &str, errno: Errno) -> Self {
        Self::Refused {
            call: call.to_owned(),
            errno: errno as i32,
        }
    }

    pub(crate) fn io(call: &str, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => Self::call(call, Errno::from_raw(errno)),
            None => Self::other(format!("{call}: {error}")),
        }
    }

    /// An error that did not come from the library or the kernel.
    pub fn other(message: impl Display) -> Self {
        Self::Other(message.to_string())
    }
}

/// For an entry of `ibv_context_ops`, which is null if the provider lacks that verb.
pub(super) fn require_verb<F>(call: &str, function: Option<F>) -> Result<F> {
    function.ok_or_else(|| CallError::call(call, Errno::EOPNOTSUPP))
}

/// For a call that returns an object, or null with `errno` set.
pub(super) fn check_created<T>(call: &str, object: *mut T) -> Result<*mut T> {
    match object.is_null() {
        true => Err(CallError::call(call, Errno::last())),
        false => Ok(object),
    }
}

/// Calls a function of a C library, and gives its name and its status to [`check_status`].
macro_rules! checked {
    ($session:ident.$library:ident.$function:ident($($argument:expr),* $(,)?)) => {
        super::error::check_status(stringify!($function), $session.$library.$function($($argument),*))
    };
}
pub(super) use checked;

/// For a call that returns 0, an error number of either sign, or -1 with `errno` set.
pub(super) fn check_status(call: &str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(CallError::call(call, Errno::last())),
        errno => Err(CallError::call(call, Errno::from_raw(errno.abs()))),
    }
}
