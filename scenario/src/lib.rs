//! Scenario files, services, the simulator and the runner of rockfall.

#![forbid(unsafe_code)]

pub mod file;
pub mod runner;
pub mod services;
pub mod sim;
