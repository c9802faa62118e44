//! Writing to standard output and standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

pub(super) use rockfall_report::text::{columns, one_line, printable};

use super::Failure;

/// Writes to standard output. A reader that has gone, as `head` does, is no failure.
pub(super) fn print(text: &str) -> Result<(), Failure> {
    print_unless_closed(text).map(drop)
}

/// Like [`print()`], but false if the reader has gone.
pub(super) fn print_unless_closed(text: &str) -> Result<bool, Failure> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::cannot_run(format!(
            "cannot write to standard output: {error}"
        ))),
    }
}

pub(super) fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    print(&json_line(value)?)
}

/// Prints `value` if `--json` was given, and else `text`.
pub(super) fn print_result(
    json: bool,
    value: &impl serde::Serialize,
    text: impl FnOnce() -> String,
) -> Result<(), Failure> {
    print(&if json { json_line(value)? } else { text() })
}

/// Formats a result as one line of JSON, for `--json` in every command.
pub(super) fn json_line(value: &impl serde::Serialize) -> Result<String, Failure> {
    Ok(serde_json::to_string(value).map_err(Failure::cannot_run)? + "\n")
}

/// Prints a line on standard error: progress, a warning or an error.
pub(super) fn note(text: impl Display) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "{}", printable(&text.to_string()));
}
