//! The commands that manage kernels and guests.

mod args;
mod kernels;
mod partner;
mod shell;
mod terminal;

use std::fmt::Display;
use std::io::{self, Write};

use clap::Subcommand;

pub(super) use args::LabArgs;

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

/// A line of progress.
fn note(text: impl Display) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{text}");
}
