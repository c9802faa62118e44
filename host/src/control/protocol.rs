//! The lines that cross the control socket. They are a stable interface: see `docs/control.md`.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use rockfall_fault::{FaultError, LinkCommand, Nic, Side};
use serde::{Deserialize, Serialize};

use crate::error::HostError;

/// The version of the protocol. It changes only if an existing client would break.
pub const PROTOCOL: u32 = 1;

/// The first line from the server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// The server's [`PROTOCOL`].
    pub protocol: u32,
    /// The version of rockfall.
    pub rockfall: String,
    /// The command that is running, such as `serve`.
    pub command: String,
    /// Its process id.
    pub pid: u32,
}

/// A line from a client. An unknown key is refused, so that a misspelt one cannot pass unnoticed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum ControlRequest {
    /// Appends a rule.
    Add {
        /// The rule, as a line.
        rule: String,
    },
    /// Removes a rule.
    Remove {
        /// Its name.
        name: String,
    },
    /// Releases the frames and the link fault that a rule holds.
    Release {
        /// Its name.
        name: String,
    },
    /// Asks for the rules in force.
    List {},
    /// Removes every rule and restores the links.
    Clear {},
    /// Asks for every counter.
    Stats {},
    /// Turns the connection into a stream of events.
    Events {},
    /// Changes a link.
    Link {
        /// The change.
        action: LinkCommand,
        /// The host.
        #[serde(default)]
        side: Side,
        /// The NIC. By default, every NIC of the host.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        nic: Option<Nic>,
        /// How long the change lasts. By default, until another request undoes it.
        #[serde(default, rename = "for", with = "duration_text")]
        length: Option<Duration>,
    },
    /// Waits for a rule to have fired.
    Wait {
        /// Its name.
        name: String,
        /// How many times since it was added; by default once.
        hits: Option<u64>,
        /// When to give up; by default never.
        #[serde(default, with = "duration_text")]
        timeout: Option<Duration>,
    },
}

/// Why a request was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ControlRefusal {
    /// The kind, for a program to match on.
    #[serde(rename = "error")]
    pub kind: RefusalKind,
    /// For a person: the cause and the remedy.
    pub message: String,
}

/// The kinds of [`ControlRefusal`]. A client reads a kind that it does not know as `Failed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RefusalKind {
    /// The line is not a request.
    BadRequest,
    /// The request cannot apply, and nothing was changed.
    Refused,
    /// A wait ran out of time, or its rule will never fire again.
    Unmet,
    /// rockfall could not do it, or has stopped.
    #[serde(other)]
    Failed,
}

impl RefusalKind {
    pub(super) fn because(self, message: impl ToString) -> ControlRefusal {
        ControlRefusal {
            kind: self,
            message: message.to_string(),
        }
    }
}

impl From<FaultError> for ControlRefusal {
    fn from(error: FaultError) -> Self {
        RefusalKind::Refused.because(error)
    }
}

impl From<HostError> for ControlRefusal {
    fn from(error: HostError) -> Self {
        RefusalKind::Failed.because(error)
    }
}

/// The answer to a request: `ok`, beside the keys of the result or of the refusal.
#[derive(Serialize)]
pub(super) struct ControlReply<T> {
    pub(super) ok: bool,
    #[serde(flatten)]
    pub(super) body: T,
}

pub(crate) fn write_line(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

/// The next line, or `None` at the end. A line longer than `limit` is [`io::ErrorKind::InvalidData`].
pub(crate) fn read_line(stream: &mut impl BufRead, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    match stream.take(limit as u64 + 1).read_until(b'\n', &mut line)? {
        0 => Ok(None),
        len if len > limit => Err(io::ErrorKind::InvalidData.into()),
        _ => Ok(Some(line)),
    }
}

/// A duration with its unit, as in a rule: `"1.5s"`.
mod duration_text {
    use std::time::Duration;

    use rockfall_clock::duration;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(
        duration: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        duration.map(duration::write).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        let parse = |text: String| {
            let wrong = |_| {
                D::Error::custom(format!(
                    "{text:?} is not a time with a unit, such as \"500ms\""
                ))
            };
            duration::parse(&text).map_err(wrong)
        };
        Option::deserialize(from)?.map(parse).transpose()
    }
}
