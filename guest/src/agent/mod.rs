//! The agent commands.

use std::process::ExitCode;

/// The agent commands.
#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    /// Runs the command to its end.
    pub fn run(self) -> ExitCode {
        match self {}
    }
}
