//! The one error of the library.

use std::fmt::{self, Display};

use rockfall_device::{ConfigError, cm, verbs};
use rockfall_fault::{FaultError, RuleError};

/// The result of a call of this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Its text names the cause. A work request that fails is no error: it has a
/// [`Completion`](crate::Completion) with a status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call is invalid, or a limit is reached. Nothing was changed.
    Refused,
    /// A system call failed, or the device is closed.
    System,
    /// What was waited for did not come in time.
    TimedOut,
    /// The simulator has work outstanding, and nothing pending that could finish it.
    Stalled,
    /// The peer sent a REJ with this reason.
    Rejected(u16),
    /// The peer never answered the handshake.
    Unreachable,
    /// The connection ended before it was established.
    Disconnected,
    /// A `reboot` rule made the device forget this object.
    Rebooted,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    pub(super) fn refused(message: impl Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub(super) fn rebooted() -> Self {
        Self::new(
            ErrorKind::Rebooted,
            "the device has rebooted, and forgotten this object",
        )
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<RuleError> for Error {
    fn from(error: RuleError) -> Self {
        Self::refused(error)
    }
}

/// Converts the errors of the crates beneath, without making them part of the API as `From` would.
pub(super) trait MapError<T> {
    fn map_error(self) -> Result<T>;
}

macro_rules! map_to_refused {
    ($($error:ty),*) => {$(
        impl<T> MapError<T> for Result<T, $error> {
            fn map_error(self) -> Result<T> {
                self.map_err(Error::refused)
            }
        }
    )*};
}

map_to_refused!(
    verbs::VerbsError,
    cm::GsiError,
    rockfall_device::DeviceError,
    ConfigError,
    FaultError
);

impl<T> MapError<T> for Result<T, rockfall_host::HostError> {
    fn map_error(self) -> Result<T> {
        self.map_err(|error| match error {
            rockfall_host::HostError::Refused(_) => Error::refused(error),
            _ => Error::new(ErrorKind::System, error),
        })
    }
}
