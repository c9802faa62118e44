//! Workloads that stock programs lack, on libibverbs, librdmacm and the kernel's own interfaces.

pub mod peer;
pub mod rdma;

use std::process::ExitCode;

/// The workload commands.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the verbs, rdma_cm and umad calls that JSON lines on standard input ask for
    VerbsPeer(peer::VerbsPeer),
}

impl Command {
    /// Runs the command to its end.
    pub fn run(self) -> ExitCode {
        let result = match self {
            Self::VerbsPeer(peer) => peer.run(),
        };
        match result {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {error}");
                ExitCode::FAILURE
            }
        }
    }
}
