//! The messages between a client, which is one `rockfall exec`, and the daemon. Each is a line of JSON.
//!
//! The client sends its capture's descriptor, if it has one, and a [`Hello`]. The daemon answers
//! with a [`HelloReply`]. When the program has ended, the client shuts down its side of the stream,
//! and the daemon sends a [`JobReport`]. So a client that is killed ends its job in the same way.
//!
//! Paths are `OsString`s, because serde refuses a `PathBuf` that is not UTF-8.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rockfall_fault::{Nic, Rule, Side};
use rockfall_host::control::{NamedCounts, RuleReport};
use rockfall_host::{CarrierSpec, LinkSpec, PortSpec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::StaleUses;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The longest message. A request comes from a command line of at most a few megabytes, and JSON
/// makes each byte several.
const MAX_LINE: u64 = 32 << 20;

/// All that a client sends to begin its job.
pub(crate) struct NewJob {
    pub(crate) hello: Hello,
    pub(crate) capture: Option<File>,
}

/// A client's first message. The daemon refuses it unless both have the same version.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) version: String,
    pub(crate) request: JobRequest,
    /// The folder of the job in which the client itself runs.
    pub(crate) enclosing_job: Option<OsString>,
}

/// What one `rockfall exec` asks for.
#[derive(Serialize, Deserialize)]
pub struct JobRequest {
    /// Which other jobs use the same device.
    pub sharing: Sharing,
    /// The options that the device must have, whether this job starts it or joins it.
    pub device: DeviceSpec,
    /// The node that the job's programs are on.
    pub node: Option<Side>,
    /// The rules for the job's programs.
    #[serde(with = "rule_lines")]
    pub rules: Vec<Rule>,
    /// The seed of the rules, and of the device if this job starts it.
    pub seed: u64,
    /// How long a connection request goes unanswered before it fails, if not Linux's 74 s.
    pub cm_timeout: Option<Duration>,
    /// The file to which the job's packets are captured.
    pub capture: Option<OsString>,
    /// The path of one more control socket for the device, which lasts as long as the job.
    pub control_socket: Option<OsString>,
}

/// Which jobs share a device.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    /// Those with the same first address. With no address, the job joins the device of the job
    /// that it runs in, or else the device `local`.
    ByAddress,
    /// Those that give this name.
    ByName(String),
    /// Only the jobs that are started within this job.
    Private,
}

/// The options that describe a device.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeviceSpec {
    /// The link to real peers. With none, the device has the machine's addresses.
    pub link: Option<LinkSpec>,
    /// The port's options.
    pub port: PortSpec,
    /// How to reach the peer's carrier.
    pub carrier: CarrierSpec,
    /// The highest-numbered NIC of each node, which `--nics` sets.
    pub last_nic: Option<Nic>,
}

impl JobRequest {
    /// The name by which jobs find the device. A private device has none.
    pub(crate) fn device_name(&self) -> Option<String> {
        match (&self.sharing, self.device.port.addresses.first()) {
            (Sharing::Private, _) => None,
            (Sharing::ByName(name), _) => Some(name.clone()),
            (Sharing::ByAddress, Some(address)) => Some(address.addr().to_string()),
            (Sharing::ByAddress, None) => Some("local".into()),
        }
    }
}

/// The paths and addresses of an admitted job, or the reason for its refusal. Every version must be
/// able to read a refusal, so its form never changes.
pub(crate) type HelloReply = Result<JobPaths, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct JobPaths {
    pub(crate) folder: OsString,
    /// The device's control socket.
    pub(crate) socket: OsString,
    /// The main address of each of the job's NICs.
    pub(crate) addresses: Vec<IpAddr>,
}

/// What happened during a job. `exec --json` prints it.
#[derive(Serialize, Deserialize)]
pub struct JobReport {
    /// The seed that was asked for.
    pub seed: u64,
    /// The final counts of the job's rules.
    pub rules: Vec<RuleReport>,
    /// The names of the rules that never fired.
    pub never_fired: Vec<String>,
    /// The counters of the whole device.
    pub counters: NamedCounts,
    /// The frames that the whole device lost while the job ran.
    pub lost: LostFrames,
    /// The regions that were used after their memory had been unmapped.
    pub stale_registrations: StaleUses,
    /// Why the last host event that failed did not happen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_failure: Option<String>,
    /// Whether this was the last job, so that the device has ended with it.
    pub last: bool,
    /// What went wrong with the device or the capture.
    pub failure: Option<String>,
}

/// Frames that were lost although no rule asked for that, by reason.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LostFrames {
    /// The link could not parse the frame.
    pub malformed: u64,
    /// The job's rules already held as many bytes as they may.
    pub memory_limit: u64,
    /// The link had no peer.
    pub no_peer: u64,
    /// A queue was full.
    pub overload: u64,
    /// The frame was larger than the link's MTU.
    pub too_big: u64,
}

/// Serializes each rule as its line.
mod rule_lines {
    use rockfall_fault::Rule;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(rules: &[Rule], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(rules.iter().map(Rule::to_string))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Rule>, D::Error> {
        let parse = |line: &String| line.parse().map_err(de::Error::custom);
        Vec::deserialize(from)?.iter().map(parse).collect()
    }
}

/// Sends one message. A failure is ignored: the other side has gone, and the next read shows that.
pub(crate) fn send(mut stream: &UnixStream, message: &impl Serialize) {
    if let Ok(line) = serde_json::to_string(message) {
        let _ = stream.write_all((line + "\n").as_bytes());
    }
}

/// Reads one message. If `more_follow`, no byte beyond the line is read, so that `poll` reports
/// the next message.
pub(crate) fn receive<T: DeserializeOwned>(stream: &UnixStream, more_follow: bool) -> Option<T> {
    let (mut line, buffer) = (String::new(), if more_follow { 1 } else { 8192 });
    let mut reader = BufReader::with_capacity(buffer, stream.take(MAX_LINE));
    reader.read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}
