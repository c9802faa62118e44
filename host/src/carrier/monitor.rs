//! A client of QEMU's machine protocol, QMP.

use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::control::{read_line, write_line};
use crate::sys::dial::dial;

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: usize = 1 << 20;

/// A connection to a QEMU's monitor. Every command fails from 30 s after it was opened.
pub struct Monitor {
    stream: BufReader<UnixStream>,
    deadline: Instant,
}

impl Monitor {
    /// Connects to QEMU's QMP socket.
    pub fn open(path: &Path) -> io::Result<Self> {
        let stream = dial(path, TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let (stream, deadline) = (BufReader::new(stream), Instant::now() + TIMEOUT);
        let mut session = Self { stream, deadline };
        while session.read()?.get("QMP").is_none() {}
        session.execute("qmp_capabilities", json!({}))?;
        Ok(session)
    }

    fn read(&mut self) -> io::Result<Value> {
        if Instant::now() > self.deadline {
            return Err(ErrorKind::TimedOut.into());
        }
        let not_qmp =
            || io::Error::other("it does not speak QMP; use QEMU's `-qmp`, not `-monitor`");
        match read_line(&mut self.stream, MAX_LINE_BYTES) {
            Ok(Some(line)) => serde_json::from_slice(&line).map_err(|_| not_qmp()),
            Ok(None) => Err(io::Error::other("QEMU closed the connection")),
            Err(cause) if cause.kind() == ErrorKind::InvalidData => Err(not_qmp()),
            Err(cause) => Err(cause),
        }
    }

    /// Runs a command and returns its result. Events that QEMU sends meanwhile are discarded.
    pub fn execute(&mut self, command: &str, arguments: Value) -> io::Result<Value> {
        let request = json!({"execute": command, "arguments": arguments});
        write_line(self.stream.get_mut(), &request)?;
        loop {
            let message = self.read()?;
            if let Some(value) = message.get("return") {
                return Ok(value.clone());
            }
            if let Some(error) = message.get("error") {
                return Err(io::Error::other(format!(
                    "QEMU refused {command}: {}",
                    error["desc"]
                )));
            }
        }
    }
}
