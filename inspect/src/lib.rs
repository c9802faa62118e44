//! Evidence of a rockfall run: its record and what the kernel logged.

#![forbid(unsafe_code)]

pub mod kernel_log;
pub mod record;
