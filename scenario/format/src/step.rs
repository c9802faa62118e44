//! The steps of a scenario, once bound.

#![expect(
    missing_docs,
    reason = "the names are those of the keys in docs/scenarios.md"
)]

use std::time::Duration;

use nix::sys::signal::Signal;
use rockfall_fault::{LinkCommand, Nic, Rule, Side};

use crate::{AppSpec, Claim};

/// A step's default `timeout`, and the length of the `watch` that a run may add at its end.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct ScenarioStep {
    pub line: usize,
    /// The file that `line` is in, if the step is from a set-up.
    pub setup: Option<String>,
    pub say: Option<String>,
    pub mark: Option<String>,
    pub timeout: Duration,
    pub action: StepAction,
}

impl ScenarioStep {
    /// Where the step is written, for a message.
    pub fn place(&self) -> String {
        match &self.setup {
            Some(file) => format!("line {} of {file}", self.line),
            None => format!("line {}", self.line),
        }
    }
}

#[derive(Debug)]
pub enum StepAction {
    /// Runs a command to its end.
    Run(PeerCommand),
    Start(PeerCommand),
    StartApp(AppSpec),
    Wait {
        claims: Vec<Claim>,
        optional: bool,
        /// The process of `while`, whose end also ends the wait.
        during: Option<String>,
    },
    Watch(Duration),
    Sleep(Duration),
    Kill {
        process: String,
        signal: Signal,
        /// Whether the process may have ended already.
        optional: bool,
    },
    /// Changes a link. With no NIC, it changes every link of the host.
    Link(LinkCommand, Side, Option<Nic>),
    Reboot {
        same_qpns: bool,
    },
    Add(Box<Rule>),
    Remove(String),
    Release(String),
    Clear,
    Trace {
        name: String,
        /// The first of these that the kernel has is traced.
        functions: Vec<String>,
        length: Option<Duration>,
        at: Side,
    },
    Repeat(u32, Vec<ScenarioStep>),
}

/// A command for a peer's shell.
#[derive(Debug)]
pub struct PeerCommand {
    /// The name of its process.
    pub name: String,
    /// The host that runs it.
    pub side: Side,
    pub script: String,
    /// The command with its values put in, for people.
    pub shown: String,
}
