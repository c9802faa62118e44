//! Exit statuses, and the errors that end a command.

use std::fmt::Display;
use std::process::ExitCode;

use super::text::note;

/// How a command ended. Scripts rely on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    AsExpected,
    NotAsExpected,
    BadInput,
    /// Could not tell, or could not run here.
    CannotTell,
    /// A status that another convention fixes, such as a child's or `git bisect`'s.
    Other(u8),
}

impl Status {
    pub(super) fn code(self) -> ExitCode {
        ExitCode::from(match self {
            Self::AsExpected => 0,
            Self::NotAsExpected => 1,
            Self::BadInput => 2,
            Self::CannotTell => 3,
            Self::Other(code) => code,
        })
    }
}

/// An error that ends a command. Its message names the cause and the remedy.
#[derive(Debug)]
pub(super) struct Failure {
    status: Status,
    message: String,
}

impl Failure {
    pub(super) fn new(status: Status, cause: impl Display) -> Self {
        let message = cause.to_string();
        Self { status, message }
    }

    pub(super) fn bad_input(cause: impl Display) -> Self {
        Self::new(Status::BadInput, cause)
    }

    pub(super) fn cannot_run(cause: impl Display) -> Self {
        Self::new(Status::CannotTell, cause)
    }

    pub(super) fn with_status(self, status: Status) -> Self {
        Self { status, ..self }
    }

    pub(super) fn report(self) -> ExitCode {
        // A message that quotes a scenario or a rule begins with `error: ` already.
        let message = self.message.trim_start_matches("error: ");
        note(format_args!("error: {message}"));
        self.status.code()
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}
