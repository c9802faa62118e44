//! The commands that manage kernels and guests.

mod args;
mod kernels;
mod partner;
mod shell;
mod terminal;

use clap::Subcommand;

pub(super) use args::LabArgs;

use super::text::note;
use super::{Failure, Status};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List kernels, or get a prompt in a guest.
    #[command(subcommand)]
    Lab(Lab),
}

#[derive(Subcommand)]
pub(super) enum Lab {
    /// List the kernels in the cache, and those that can be fetched.
    Kernels(kernels::Arguments),
    /// Get a prompt, or run a command, in a guest whose RDMA peer is rockfall.
    Shell(shell::Arguments),
}

impl Command {
    pub(super) fn run(self) -> Result<Status, Failure> {
        match self {
            Self::Lab(Lab::Kernels(kernels)) => kernels.run(),
            Self::Lab(Lab::Shell(shell)) => shell.run(),
        }
    }
}
