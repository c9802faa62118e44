//! Safe forms of the system calls that the links need. All of the crate's `unsafe` is below here.

#[allow(unsafe_code)]
pub(crate) mod datagrams;
pub(crate) mod interface;
pub(crate) mod listener;
#[allow(unsafe_code)]
pub(crate) mod options;
