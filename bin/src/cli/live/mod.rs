//! The commands that hold a link open, and the one that controls them.

mod ctl;
mod endpoint;
pub(super) mod options;
pub(super) mod output;
pub(super) mod port;
mod proxy;
mod session;

pub(super) use ctl::CtlArguments;
pub(super) use endpoint::{Connect, Serve};
pub(super) use proxy::ProxyArguments;
use rockfall_host::HostError;

use super::{Failure, Status};

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        match error {
            HostError::Refused(_) => Self::bad_input(error),
            _ => Self::cannot_run(error),
        }
    }
}
