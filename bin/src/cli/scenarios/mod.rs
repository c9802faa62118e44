//! The commands that play and print scenarios.

use clap::Subcommand;

use super::{Failure, Status};

#[derive(Subcommand)]
pub(super) enum Command {}

impl Command {
    pub(super) fn run(self) -> Result<Status, Failure> {
        match self {}
    }
}
