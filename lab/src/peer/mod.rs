//! A machine that runs the agent: a guest, a remote machine or this machine.

mod command;
mod connection;
mod console;
mod count;
mod coverage;
mod events;
mod gids;
mod health;
mod network;
mod port;
mod process;
mod trace;
mod wakeups;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rockfall_agent::protocol::{AgentRequest, Selection, Task};

pub use command::Command;
pub(crate) use connection::{AgentConnection, LogSource};
pub use console::Console;
pub(crate) use console::printable;
pub use count::{CallCount, Counting};
pub use coverage::{CoverageTrace, FunctionCoverage};
pub use events::event_abilities;
pub(crate) use network::GuestNetwork;
pub use port::PeerPort;
pub use process::{Output, Process};
pub use trace::{FunctionTrace, TracedCall, TracedCalls};
pub use wakeups::{Waker, Wakeups, Woken};

use crate::{BuildIdentity, LabError, Result};

const MODPROBE_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs processes on a guest, a remote machine or this one. A clone does not keep the peer alive.
#[derive(Clone)]
pub struct Peer {
    connection: AgentConnection,
    build: BuildIdentity,
    /// Never empty.
    ports: Vec<PeerPort>,
    /// `None` unless the peer is a guest.
    network: Option<Arc<GuestNetwork>>,
    /// QEMU's monitor. `None` unless the peer is a guest that no debugger can stop.
    nmi_monitor: Option<PathBuf>,
    has_kernel: bool,
    /// Variables for every process that it starts.
    environment: Vec<(&'static str, String)>,
}

impl Peer {
    pub(crate) fn new(connection: AgentConnection, build: BuildIdentity, port: PeerPort) -> Self {
        Self {
            connection,
            build,
            ports: vec![port],
            network: None,
            nmi_monitor: None,
            has_kernel: true,
            environment: Vec::new(),
        }
    }

    pub(crate) fn of_guest(
        connection: AgentConnection,
        build: BuildIdentity,
        network: GuestNetwork,
        nmi_monitor: Option<PathBuf>,
    ) -> Self {
        Self {
            connection,
            build,
            ports: network.ports.iter().map(PeerPort::from).collect(),
            network: Some(Arc::new(network)),
            nmi_monitor,
            has_kernel: true,
            environment: Vec::new(),
        }
    }

    pub(crate) fn without_kernel(mut self, environment: Vec<(&'static str, String)>) -> Self {
        (self.has_kernel, self.environment) = (false, environment);
        self
    }

    /// False for a [`crate::Local`] peer, whose kernel is not under test and must not be changed.
    pub fn has_kernel(&self) -> bool {
        self.has_kernel
    }

    /// A handle to the same peer, with another timeout for each reply from the agent. Processes
    /// started through the handle inherit the timeout. The default is two minutes.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let connection = self.connection.with_timeout(timeout);
        Self {
            connection,
            ..self.clone()
        }
    }

    /// The kernel that the peer runs.
    pub fn build(&self) -> &BuildIdentity {
        &self.build
    }

    /// The peer's first RDMA port.
    pub fn port(&self) -> &PeerPort {
        &self.ports[0]
    }

    /// The peer's RDMA ports, in the order of its NICs. A bond has one port.
    pub fn ports(&self) -> &[PeerPort] {
        &self.ports
    }

    /// The kernel's log. It stays readable after the peer has died.
    pub fn console(&self) -> &Console {
        self.connection.console()
    }

    /// False once the guest has stopped (a panic stops it) or the channel has closed. When this
    /// turns false, the console is complete.
    pub fn is_alive(&self) -> bool {
        self.connection.is_open()
    }

    /// Starts a process: a shell line, a list of arguments or a [`Command`]. `rockfall` on its
    /// `PATH` is the agent's binary. Dropping the handle does not kill the process.
    pub fn spawn(&self, command: impl Into<Command>) -> Result<Process> {
        let variables = self.environment.iter();
        let command = variables.fold(command.into(), |it: Command, (name, value)| {
            it.env(name, value)
        });
        Process::spawn(&self.connection, command)
    }

    /// Runs a process with empty input, and waits for any exit status. A timeout does not kill it.
    pub fn output(&self, command: impl Into<Command>, timeout: Duration) -> Result<Output> {
        self.spawn(command)?.finish(timeout)
    }

    /// Like [`Peer::output`], but any status other than 0 is an error that shows the output.
    pub fn run(&self, command: impl Into<Command>, timeout: Duration) -> Result<Output> {
        let command = command.into();
        let name = command.to_string();
        let output = self.output(command, timeout)?;
        if output.exit.success() {
            return Ok(output);
        }
        Err(LabError::Failed(format!("`{name}` ended with {output}")))
    }

    /// A file's text. A file over 16 MiB is an error. This is much quicker than running `cat`.
    pub fn read(&self, path: &str) -> Result<String> {
        self.connection.read(path)
    }

    /// Creates or replaces a file, with up to 16 MiB. Unlike [`Peer::set`], this is not undone.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let what = format!("writing {path}");
        (self.call(AgentRequest::Write(path.into()), content.as_ref(), &what)).map(drop)
    }

    /// Changes a setting, given as a sysctl name or an absolute path, until the agent exits.
    pub fn set(&self, setting: &str, value: &str) -> Result<()> {
        let path = match setting.starts_with('/') {
            true => setting.to_owned(),
            false => format!("/proc/sys/{}", setting.replace('.', "/")),
        };
        let what = format!("setting {setting} to {value}");
        (self.call(AgentRequest::Set(path), value.as_bytes(), &what)).map(drop)
    }

    /// Registers a shell line that the agent runs on exit, even after a disconnect. The lines run
    /// in reverse order.
    pub fn defer(&self, line: &str) -> Result<()> {
        let what = format!("deferring `{line}`");
        (self.call(AgentRequest::Defer(line.into()), &[], &what)).map(drop)
    }

    /// Loads a module if it is not loaded yet. On exit, the agent unloads what this call loaded.
    pub fn load_module(&self, module: &str) -> Result<()> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if module.is_empty() || module.starts_with('-') || !module.chars().all(is_name) {
            return Err(LabError::BadInput(format!(
                "{module:?} is not a module's name"
            )));
        }
        let before = self.loaded_modules()?;
        if before.contains(&module.replace('-', "_")) {
            return Ok(());
        }
        let modprobe = self.output(["modprobe", module], MODPROBE_TIMEOUT)?;
        if !modprobe.exit.success() {
            let remedy = format!("modprobe ended with {modprobe}");
            return Err(self.lacks_error(&format!("the module {module}"), &remedy));
        }
        // `modprobe -r` would also remove unused dependencies that were loaded before this call.
        let loaded = self.loaded_modules()?.into_iter().rev();
        loaded
            .filter(|name| !before.contains(name) && name.chars().all(is_name))
            .try_for_each(|name| {
                self.defer(&format!("[ ! -d /sys/module/{name} ] || rmmod {name}"))
            })
    }

    /// The names of the loaded modules, newest first.
    fn loaded_modules(&self) -> Result<Vec<String>> {
        let list = match self.read("/proc/modules") {
            Err(LabError::Failed(_)) => String::new(),
            list => list?,
        };
        Ok(module_names(&list))
    }

    /// Every thread that is [blocked](Task::is_blocked), including kernel threads, with its stack.
    pub fn blocked_tasks(&self) -> Result<Vec<Task>> {
        self.tasks(Selection {
            blocked: true,
            ..Selection::default()
        })
    }

    /// The selected threads, with their stacks.
    pub fn tasks(&self, selection: Selection) -> Result<Vec<Task>> {
        process::tasks(&self.connection, selection)
    }

    fn lacks_error(&self, feature: &str, remedy: &str) -> LabError {
        LabError::KernelLacks {
            kernel: self.build.release.clone(),
            feature: feature.into(),
            remedy: remedy.into(),
        }
    }

    fn call(&self, request: AgentRequest, data: &[u8], what: &str) -> Result<Vec<u8>> {
        self.connection.call(request, data, what)
    }
}

/// The names in the text of `/proc/modules`.
fn module_names(list: &str) -> Vec<String> {
    let names = list.lines().filter_map(|line| line.split(' ').next());
    names.map(str::to_owned).collect()
}
