//! An existing machine as a peer, reached through a command such as `ssh host`.
//!
//! The lab runs that command with `sh` appended, and sends everything over its standard input: a
//! script, the rockfall binary, and then the agent's protocol. No file is left on the machine.

use std::io::{self, Write};
use std::net::IpAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use rockfall_agent::protocol::{AgentRequest, GREETING};

use crate::error::IoContext;
use crate::guest::rockfall_binary;
use crate::peer::{AgentConnection, LogSource, printable};
use crate::{BuildIdentity, Console, LabError, LabProgress, Peer, PeerPort, Result};

/// The line that the script prints once it runs. The binary is sent only after this line, since the
/// shell reads ahead and would consume it.
const SEND_NOW: &str = "rockfall: send the agent";
/// How long the agent may take to undo its changes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the shell may take to exit after the channel has closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);

/// How to reach a remote machine. Start from [`RemoteOptions::new`] and change the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RemoteOptions {
    /// A command prefix, such as `ssh root@host`, that runs its arguments as root on the machine.
    pub shell: String,
    /// The address of the machine's RDMA port.
    pub address: IpAddr,
    /// Its RDMA device, if several have that address.
    pub device: Option<String>,
    /// The `rockfall` binary, if it is not the running executable.
    pub rockfall: Option<PathBuf>,
    /// The timeout for logging in, and again for copying rockfall. The default is three minutes.
    pub timeout: Duration,
}

impl RemoteOptions {
    /// Options for the machine that `shell` reaches, using the RDMA port that has `address`.
    pub fn new(shell: impl Into<String>, address: IpAddr) -> Self {
        Self {
            shell: shell.into(),
            address,
            device: None,
            rockfall: None,
            timeout: Duration::from_secs(180),
        }
    }
}

/// A remote machine that runs the agent. When this is dropped or the connection fails, the agent
/// kills its processes, undoes its changes, and is deleted.
pub struct RemoteMachine {
    peer: Peer,
    session: RemoteShell,
}

impl RemoteMachine {
    /// Copies the agent to the machine, finds the port, and starts following the kernel's log.
    pub fn connect(options: &RemoteOptions, progress: &mut dyn FnMut(LabProgress)) -> Result<Self> {
        let session = RemoteShell::open(options, progress)?;
        let connection = &session.connection;
        connection.start_heartbeats();
        connection.call(AgentRequest::FollowLog, &[], "following /dev/kmsg")?;
        let kernel = |name| connection.read(&format!("/proc/sys/kernel/{name}"));
        let build = BuildIdentity {
            name: "remote".into(),
            release: printable(kernel("osrelease")?.trim()),
            version: printable(kernel("version")?.trim()),
        };
        let port = PeerPort::find(
            connection,
            options.address,
            options.device.as_deref(),
            QUERY_TIMEOUT,
        )?;
        let peer = Peer::new(connection.clone(), build, port);
        Ok(Self { peer, session })
    }

    /// Stops the agent and disconnects. The error lists the changes that could not be undone.
    pub fn close(mut self) -> Result<()> {
        self.session.close()
    }
}

impl Deref for RemoteMachine {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.peer
    }
}

/// The user's shell command, and the connection to the agent through it.
struct RemoteShell {
    shell: Child,
    stderr: Console,
    connection: AgentConnection,
}

impl RemoteShell {
    fn open(options: &RemoteOptions, progress: &mut dyn FnMut(LabProgress)) -> Result<Self> {
        let rockfall = rockfall_binary(options.rockfall.as_deref())?;
        let binary = fs::read(&rockfall).context("read", &rockfall)?;
        let (mut shell, mut input, output) = start_shell(&options.shell).context("run", "sh")?;
        let stderr = Console::follow(shell.stderr.take());
        // If the command has already failed, the wait below reports that with its stderr.
        let _ = input.write_all(script(binary.len()).as_bytes());
        let connection = AgentConnection::open(output, input, LogSource::Agent);
        let mut session = Self {
            shell,
            stderr,
            connection,
        };
        let connection = &session.connection;
        let started = connection
            .wait_for_line(SEND_NOW, options.timeout)
            .and_then(|()| {
                progress(LabProgress::Copying);
                connection.send_raw(binary);
                connection.wait_for_line(GREETING, options.timeout)
            });
        match started {
            Ok(()) => Ok(session),
            Err(error) => Err(session.failure(options, &error)),
        }
    }

    fn failure(&mut self, options: &RemoteOptions, error: &LabError) -> LabError {
        let how = match error {
            LabError::Timeout { after, .. } => format!("did not answer in {after:.0?}"),
            _ => "ended".to_owned(),
        };
        self.shut_down(Duration::from_secs(1));
        LabError::Start(format!(
            "`{} sh` {how} before rockfall ran on the peer; --peer-shell must run the command \
             that follows it there, as root, and pass its input and output through\n{}",
            options.shell,
            self.stderr.last_lines()
        ))
    }

    fn close(&mut self) -> Result<()> {
        let advice = match self.connection.is_open() {
            true => "",
            false => {
                ": the connection was lost. Unless the peer has crashed, it restores them itself"
            }
        };
        if self.shut_down(CLOSE_TIMEOUT) {
            return Ok(());
        }
        let stderr = self.stderr.last_lines();
        Err(LabError::Failed(format!(
            "some settings may not have been put back{advice}\n{stderr}"
        )))
    }

    /// Closes the connection, and kills the shell at the timeout. Returns whether it exited with 0.
    fn shut_down(&mut self, timeout: Duration) -> bool {
        const POLL_INTERVAL: Duration = Duration::from_millis(20);
        // An agent that has stopped answering will not report its exit.
        let timeout = match self.connection.is_open() {
            true => timeout,
            false => timeout.min(EXIT_TIMEOUT),
        };
        self.connection.close();
        // Poll for the exit instead of waiting for EOF: ssh's control master keeps the output open.
        for _ in 0..timeout.div_duration_f32(POLL_INTERVAL) as u32 {
            if !matches!(self.shell.try_wait(), Ok(None)) {
                break;
            }
            thread::sleep(POLL_INTERVAL);
        }
        let _ = self.shell.kill();
        let succeeded = self.shell.wait().is_ok_and(|status| status.success());
        if !succeeded {
            self.stderr.wait_until_closed(Duration::from_secs(1));
        }
        succeeded
    }
}

impl Drop for RemoteShell {
    fn drop(&mut self) {
        self.shut_down(CLOSE_TIMEOUT);
    }
}

fn start_shell(line: &str) -> io::Result<(Child, io::PipeWriter, io::PipeReader)> {
    let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{} sh", line.trim_end()));
    tracing::info!(?command, "starting the peer's shell");
    let shell = command
        .stdin(stdin)
        .stdout(stdout)
        .stderr(Stdio::piped())
        .spawn()?;
    Ok((shell, input, output))
}

/// The script is one compound command, so that the shell reads all of it before running any.
fn script(binary_len: usize) -> String {
    let arch = env::consts::ARCH;
    format!(
        r#"{{
[ "$(id -u)" = 0 ] || {{ echo "the shell is not root's; try adding sudo" >&2; exit 1; }}
[ "$(uname -m)" = {arch} ] || {{ echo "the peer is $(uname -m), and rockfall is {arch}" >&2; exit 1; }}
folder=$(mktemp -d -t rockfall-XXXXXX) || exit
trap 'rm -rf "$folder"' EXIT
trap : HUP INT TERM
printf '\n%s\n' '{SEND_NOW}'
head -c {binary_len} >"$folder/rockfall" && chmod 700 "$folder/rockfall" && "$folder/rockfall" guest agent
exit
}}
"#
    )
}
