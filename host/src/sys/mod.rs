//! Safe forms of the system calls that the crate needs. All its `unsafe` is in these modules.

pub(crate) mod address;
#[allow(unsafe_code)]
pub(crate) mod datagrams;
pub(crate) mod dial;
#[allow(unsafe_code)]
pub(crate) mod ethtool;
pub(crate) mod interface;
pub(crate) mod listener;
mod netlink;
#[allow(unsafe_code)]
pub(crate) mod options;
pub(crate) mod temporary;

use std::thread::{Builder, JoinHandle};

use crate::error::{HostError, Result};

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let thread = Builder::new().name(name.to_owned()).spawn(work);
    thread.map_err(|cause| HostError::cannot(format_args!("start the {name} thread"), cause))
}
