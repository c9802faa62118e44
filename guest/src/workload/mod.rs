//! The workload commands.

use std::process::ExitCode;

/// The workload commands.
#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    /// Runs the command to its end.
    pub fn run(self) -> ExitCode {
        match self {}
    }
}
