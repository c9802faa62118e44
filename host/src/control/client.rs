//! The client of the control socket.

use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::directory;
use super::protocol::{ControlRefusal, ControlRequest, Greeting, PROTOCOL, read_line, write_line};
use crate::sys::dial::dial;

/// The environment variable in which `exec` gives its programs their device's control socket.
pub const SOCKET_VARIABLE: &str = "ROCKFALL_SOCKET";

/// The longest reply. It is far more than `stats` needs for the most rules that can be in force.
const MAX_REPLY_BYTES: usize = 64 << 20;
const NO_ANSWER: &str = "it does not answer";

/// Why a client got no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// No instance is listening. One may still be starting, so a caller may try again.
    #[error("no rockfall is listening {place} {}; start `serve`, `connect`, `proxy` or `exec` as this user, or check --socket", .path.display())]
    NotRunning {
        /// `at` a socket, or `in` a folder.
        place: &'static str,
        /// Where it was looked for.
        path: PathBuf,
    },
    /// More than one instance is running.
    #[error("several instances are running; choose one with --socket: {}", list(.0))]
    Several(Vec<PathBuf>),
    /// The instance refused the request.
    #[error(transparent)]
    Refused(#[from] ControlRefusal),
    /// The connection failed, or the reply could not be read.
    #[error("{0}")]
    Broken(String),
}

fn list(paths: &[PathBuf]) -> String {
    Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ")
}

/// A connection to a running instance.
pub struct ControlClient {
    path: PathBuf,
    stream: BufReader<UnixStream>,
}

impl ControlClient {
    /// Connects to `path`, or else to [`SOCKET_VARIABLE`]'s socket, or else to this user's only
    /// instance. `timeout` limits connecting, the greeting and each write, but no wait for a reply.
    pub fn connect(
        path: Option<&Path>,
        timeout: Duration,
    ) -> Result<(Self, Greeting), ClientError> {
        let path = path.map_or_else(default_socket, |path| Ok(path.to_owned()))?;
        let stream = match dial(&path, timeout) {
            Ok(stream) => BufReader::new(stream),
            Err(cause) if is_absent(&cause) => {
                return Err(ClientError::NotRunning { place: "at", path });
            }
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                return Err(broken(&path, NO_ANSWER));
            }
            Err(cause) => return Err(broken(&path, cause)),
        };
        let mut client = Self { path, stream };
        client.set_timeout(Some(timeout))?;
        let greeting: Value = client.read_result()?;
        client.set_timeout(None)?;
        // In a greeting of another protocol version, only this key is certain to exist.
        if let Some(theirs) = greeting["protocol"].as_u64()
            && theirs != u64::from(PROTOCOL)
        {
            let cause = format!(
                "it speaks protocol {theirs}, and rockfall {} speaks only protocol {PROTOCOL}; \
                 use the rockfall that started it",
                env!("CARGO_PKG_VERSION")
            );
            return Err(broken(&client.path, cause));
        }
        let greeting = serde_json::from_value(greeting).map_err(|_| client.wrong_protocol())?;
        Ok((client, greeting))
    }

    /// Sends a request, and waits for its result with no time limit.
    pub fn request<T: DeserializeOwned>(
        &mut self,
        request: &ControlRequest,
    ) -> Result<T, ClientError> {
        let sent = write_line(self.stream.get_ref(), request);
        // Read even if the write failed: a server sends its reason before it disconnects.
        self.read_result().map_err(|error| match (sent, error) {
            (Err(cause), ClientError::Broken(_)) => broken(&self.path, cause),
            (_, error) => error,
        })
    }

    /// The next line, which after [`ControlRequest::Events`] is an event. `None` once the instance ends.
    pub fn next_line(&mut self) -> Result<Option<Value>, ClientError> {
        let line =
            read_line(&mut self.stream, MAX_REPLY_BYTES).map_err(|cause| match cause.kind() {
                io::ErrorKind::WouldBlock => broken(&self.path, NO_ANSWER),
                io::ErrorKind::ConnectionReset => broken(&self.path, "it has ended"),
                _ => broken(&self.path, cause),
            })?;
        let value = line.map(|line| serde_json::from_slice(&line)).transpose();
        value.map_err(|_| self.wrong_protocol())
    }

    fn read_result<T: DeserializeOwned>(&mut self) -> Result<T, ClientError> {
        let line = self
            .next_line()?
            .ok_or_else(|| broken(&self.path, "it has ended"))?;
        if line.get("ok") == Some(&Value::Bool(false)) {
            return Err(serde_json::from_value::<ControlRefusal>(line)
                .map_err(|_| self.wrong_protocol())?
                .into());
        }
        serde_json::from_value(line).map_err(|_| self.wrong_protocol())
    }

    fn set_timeout(&self, timeout: Option<Duration>) -> Result<(), ClientError> {
        self.stream
            .get_ref()
            .set_read_timeout(timeout)
            .map_err(|cause| broken(&self.path, cause))
    }

    fn wrong_protocol(&self) -> ClientError {
        broken(
            &self.path,
            "what it says is not rockfall's control protocol",
        )
    }
}

/// The socket that [`SOCKET_VARIABLE`] names.
pub fn inherited_socket() -> Option<PathBuf> {
    let path = std::env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty());
    path.map(PathBuf::from)
}

fn default_socket() -> Result<PathBuf, ClientError> {
    if let Some(path) = inherited_socket() {
        return Ok(path);
    }
    let mut sockets =
        directory::live_sockets().map_err(|error| ClientError::Broken(error.to_string()))?;
    match sockets.len() {
        0 => Err(ClientError::NotRunning {
            place: "in",
            path: directory::folder(),
        }),
        1 => Ok(sockets.remove(0)),
        _ => Err(ClientError::Several(sockets)),
    }
}

fn is_absent(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
    )
}

fn broken(path: &Path, cause: impl std::fmt::Display) -> ClientError {
    ClientError::Broken(format!("cannot talk to {}: {cause}", path.display()))
}
