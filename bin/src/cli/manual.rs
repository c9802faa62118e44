//! Shell completions and man pages, both made from the command line's own definition.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::text::print;
use super::{CommandLine, Failure, Status};

pub(super) fn completions(shell: Shell) -> Result<Status, Failure> {
    // Write to a buffer: the generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_commands(), "rockfall", &mut script);
    print(&String::from_utf8_lossy(&script))?;
    Ok(Status::AsExpected)
}

pub(super) fn man_pages(folder: &Path) -> Result<Status, Failure> {
    let failed =
        |cause| Failure::cannot_run(format!("cannot write in {}: {cause}", folder.display()));
    clap_mangen::generate_to(public_commands(), folder).map_err(failed)?;
    Ok(Status::AsExpected)
}

/// The command line without its hidden commands, which clap_complete would offer too.
fn public_commands() -> clap::Command {
    let all = CommandLine::command();
    let public = all.get_subcommands().filter(|it| !it.is_hide_set());
    clap::Command::new("rockfall")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .subcommands(public.cloned())
}
