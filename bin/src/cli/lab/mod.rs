//! The commands that manage kernels and guests.

mod args;

use clap::Subcommand;

pub(super) use args::LabArgs;

use super::{Failure, Status};

#[derive(Subcommand)]
pub(super) enum Command {}

impl Command {
    pub(super) fn run(self) -> Result<Status, Failure> {
        match self {}
    }
}
