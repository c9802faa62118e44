//! The agent's sending side, which many threads share.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;

use super::protocol::{self, AgentMessage, GREETING};

#[derive(Clone)]
pub(super) struct Channel(Arc<Mutex<File>>);

impl Channel {
    /// Writes the greeting. Bypasses Rust's stdout, whose line buffer would split binary messages.
    pub(super) fn open() -> io::Result<Self> {
        let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        output.write_all(format!("\n{GREETING}\n").as_bytes())?;
        Ok(Self(Arc::new(Mutex::new(output))))
    }

    pub(super) fn send(&self, header: &AgentMessage, data: &[u8]) {
        if let Ok(message) = protocol::encode(header, data) {
            // If the lab has disconnected, the request loop sees EOF and ends the agent.
            let _ = self.0.lock().write_all(&message);
        }
    }

    pub(super) fn reply(&self, id: u64, outcome: io::Result<Vec<u8>>) {
        let send_error = |reason| self.send(&AgentMessage::Reply(id, Err(reason)), &[]);
        match outcome {
            Ok(data) if data.len() > protocol::MAX_PART => {
                send_error(format!("the answer is over {} bytes", protocol::MAX_PART));
            }
            Ok(data) => self.send(&AgentMessage::Reply(id, Ok(())), &data),
            Err(error) => send_error(error.to_string()),
        }
    }
}
