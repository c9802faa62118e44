//! End-to-end and interop tests of rockfall.

#![forbid(unsafe_code)]

pub mod command;
pub mod control_client;
pub mod device;
pub mod guest;
pub mod interop;
pub mod netns;
pub mod output;
pub mod rig;
pub mod tshark;
pub mod verbs_peer;
pub mod work_dir;
