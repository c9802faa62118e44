//! The commands that manage kernels and guests.

use clap::Subcommand;

use super::{Failure, Status};

#[derive(Subcommand)]
pub(super) enum Command {}

impl Command {
    pub(super) fn run(self) -> Result<Status, Failure> {
        match self {}
    }
}
