//! This machine as a peer. Its programs run as the user, on a rockfall device, not a kernel one.

use std::ffi::OsString;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::process::{Child, Command};
use std::time::Duration;

use rockfall_agent::protocol::GREETING;
use tempfile::TempDir;

use crate::error::IoContext;
use crate::guest::rockfall_binary;
use crate::peer::{AgentConnection, LogSource};
use crate::{BuildIdentity, LabError, Peer, PeerPort, Result};

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// An agent on this machine. When this is dropped, the agent kills the processes that it started.
pub struct Local {
    peer: Peer,
    connection: AgentConnection,
    agent: Child,
    /// Holds the `rockfall` symlink that commands find on their `PATH`.
    _folder: TempDir,
}

impl Local {
    /// Starts the agent. `environment` must give its processes an RDMA device that has `port`. The
    /// agent itself is not on that device, so a crash of the device's host spares it.
    pub fn start(
        environment: impl IntoIterator<Item = (&'static str, OsString)>,
        port: PeerPort,
    ) -> Result<Self> {
        let rockfall = rockfall_binary(None)?;
        let as_text = |(name, value): (_, OsString)| match value.into_string() {
            Ok(value) => Ok((name, value)),
            Err(value) => Err(LabError::BadInput(format!(
                "{name} would be {value:?}, which is not UTF-8"
            ))),
        };
        let environment = environment
            .into_iter()
            .map(as_text)
            .collect::<Result<_>>()?;
        let start = || -> io::Result<_> {
            // The folder is first on the commands' PATH, so other users must not write to it.
            let folder = rockfall_host::private_folder()?;
            let name = folder.path().join("rockfall");
            symlink(&rockfall, &name)?;
            let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
            let mut command = Command::new(name);
            command.args(["guest", "agent"]);
            let agent = command.stdin(stdin).stdout(stdout).spawn()?;
            Ok((
                folder,
                agent,
                AgentConnection::open(output, input, LogSource::Agent),
            ))
        };
        let (_folder, agent, connection) = start().context("run", &rockfall)?;
        let build = BuildIdentity {
            name: "local".into(),
            release: String::new(),
            version: String::new(),
        };
        let local = Self {
            peer: Peer::new(connection.clone(), build, port).without_kernel(environment),
            connection,
            agent,
            _folder,
        };
        local.connection.wait_for_line(GREETING, START_TIMEOUT)?;
        Ok(local)
    }
}

impl Deref for Local {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.peer
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.connection.close();
        // `wait` fails only if the agent has been reaped already.
        let _ = self.agent.wait();
    }
}
