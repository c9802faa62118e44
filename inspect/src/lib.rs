//! Evidence of a rockfall run: its record, its capture and what the kernel logged.

#![forbid(unsafe_code)]

pub mod capture;
pub mod input;
pub mod kernel_log;
pub mod record;
pub mod report;
