//! A RoCEv2 device in userspace that misbehaves on request.

#![forbid(unsafe_code)]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
