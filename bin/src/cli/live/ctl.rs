//! `ctl`: one request to a running instance.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use rockfall_clock::duration;
use rockfall_fault::{LinkCommand, Nic, Side};
use rockfall_host::TimedEvent;
use rockfall_host::control::{
    Added, ClientError, ControlClient, ControlRequest, RefusalKind, RuleList, Stats,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::options::{one_of, parse_rule};
use super::output;
use super::{Failure, Status};
use crate::cli::text::note;

/// How long a listening instance may take to send its greeting.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// How often `wait` looks for an instance that has not started yet.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub(in crate::cli) struct CtlArguments {
    /// The instance's control socket [default: $ROCKFALL_SOCKET, which `exec` sets, or else that of the only one running]
    #[arg(long, value_name = "PATH", global = true)]
    socket: Option<PathBuf>,
    /// Print the instance's reply, which is JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: CtlCommand,
}

#[derive(Clone, Subcommand)]
enum CtlCommand {
    /// Append a rule, and print its name.
    Add {
        /// The rule, quoted or not: drop rc.ack chance=5%
        #[arg(value_name = "RULE", required = true)]
        words: Vec<String>,
    },
    /// Remove a rule.
    Remove { name: String },
    /// Release the frames and the link fault that a rule holds.
    Release { name: String },
    /// Show the rules in force, with their counts.
    List,
    /// Remove every rule, and restore the links.
    Clear,
    /// Show every counter.
    Stats,
    /// Print what happens, until the instance ends.
    Events,
    /// Take a link's carrier away, stall it, or undo either.
    Link {
        #[arg(value_parser = one_of(LinkCommand::NAMED))]
        action: LinkCommand,
        /// Which host, or which of a proxy's links
        #[arg(long, value_parser = one_of(Side::NAMED), default_value_t = Side::A)]
        side: Side,
        /// Which NIC, where 1 is rxe0 [default: all of the host's]
        #[arg(long, value_parser = one_of(Nic::NAMED))]
        nic: Option<Nic>,
        /// Undo `down` or `stall` after this long, such as 5s
        #[arg(long = "for", value_name = "D", value_parser = duration::parse)]
        length: Option<Duration>,
    },
    /// Wait for an instance to be ready, or for a rule to fire.
    Wait {
        /// `ready`, or the name of a rule
        #[arg(value_name = "ready|NAME")]
        name: String,
        /// How many times the rule must have fired since it was added [default: 1]
        #[arg(long, value_name = "N")]
        hits: Option<u64>,
        /// Exit 1 after this long
        #[arg(long, value_name = "D", default_value = "60s", value_parser = duration::parse)]
        timeout: Duration,
    },
}

impl CtlArguments {
    pub(in crate::cli) fn run(self) -> Result<Status, Failure> {
        let no_output = |_: Value| Vec::new();
        let rule_table = |list: RuleList| output::rule_table(&list.rules);
        let summary = |stats: Stats| output::summary(&stats);
        match self.command.clone() {
            CtlCommand::Add { words } => self.add(words.join(" ")),
            CtlCommand::Remove { name } => {
                self.request_and_print(ControlRequest::Remove { name }, warn_of_unfired)
            }
            CtlCommand::Release { name } => {
                self.request_and_print(ControlRequest::Release { name }, no_output)
            }
            CtlCommand::List => self.request_and_print(ControlRequest::List {}, rule_table),
            CtlCommand::Clear => self.request_and_print(ControlRequest::Clear {}, warn_of_unfired),
            CtlCommand::Stats => self.request_and_print(ControlRequest::Stats {}, summary),
            CtlCommand::Events => self.events(),
            CtlCommand::Link {
                action,
                side,
                nic,
                length,
            } => {
                let request = ControlRequest::Link {
                    action,
                    side,
                    nic,
                    length,
                };
                self.request_and_print(request, no_output)
            }
            CtlCommand::Wait {
                name,
                hits,
                timeout,
            } => match (name.as_str(), hits) {
                ("ready", Some(_)) => Err(Failure::bad_input(
                    "`wait ready` waits for no rule; leave --hits out",
                )),
                ("ready", None) => self.wait_ready(timeout),
                _ => {
                    let request = ControlRequest::Wait {
                        name,
                        hits,
                        timeout: Some(timeout),
                    };
                    self.request_and_print(request, no_output)
                }
            },
        }?;
        Ok(Status::AsExpected)
    }

    fn connect(&self) -> Result<ControlClient, Failure> {
        let connected = ControlClient::connect(self.socket.as_deref(), GREETING_TIMEOUT);
        connected.map(|(client, _)| client).map_err(client_failure)
    }

    fn request_and_print<T: DeserializeOwned>(
        &self,
        request: ControlRequest,
        text: impl FnOnce(T) -> Vec<String>,
    ) -> Result<(), Failure> {
        let reply: Value = self.connect()?.request(&request).map_err(client_failure)?;
        let unreadable_reply =
            |cause| Failure::cannot_run(format!("cannot read the reply: {cause}"));
        let result = T::deserialize(&reply).map_err(unreadable_reply)?;
        output::report(self.json, &reply, || text(result)).map(drop)
    }

    fn add(&self, rule: String) -> Result<(), Failure> {
        // The instance would refuse a bad rule too, but its error would not point at the mistake.
        parse_rule(&rule)?;
        self.request_and_print(ControlRequest::Add { rule }, |added: Added| {
            for text in added.notes {
                note(format_args!("note: {text}"));
            }
            vec![added.name]
        })
    }

    fn events(&self) -> Result<(), Failure> {
        let mut client = self.connect()?;
        client
            .request::<Value>(&ControlRequest::Events {})
            .map_err(client_failure)?;
        note("listening for events");
        while let Some(line) = client.next_line().map_err(client_failure)? {
            // A newer instance may send kinds of event that we do not know. Print those as JSON.
            let event = serde_json::from_value::<TimedEvent>(line.clone());
            let text = event.map_or_else(|_| line.to_string(), |it| output::event_line(&it));
            if !output::report(self.json, &line, || vec![text])? {
                break;
            }
        }
        Ok(())
    }

    fn wait_ready(&self, timeout: Duration) -> Result<(), Failure> {
        let started = Instant::now();
        loop {
            let time_left = timeout.saturating_sub(started.elapsed());
            match ControlClient::connect(self.socket.as_deref(), time_left.max(POLL_INTERVAL)) {
                Ok((_, greeting)) => {
                    return output::report(self.json, &greeting, Vec::new).map(drop);
                }
                Err(error) if started.elapsed() >= timeout => {
                    return Err(Failure::new(Status::NotAsExpected, error));
                }
                Err(ClientError::NotRunning { .. }) => std::thread::sleep(POLL_INTERVAL),
                Err(error) => return Err(client_failure(error)),
            }
        }
    }
}

/// Warns of removed rules that never fired, lest the user think that the peer survived them.
fn warn_of_unfired(list: RuleList) -> Vec<String> {
    for rule in list.rules.iter().filter(|rule| rule.hits == 0) {
        note(format_args!("warning: rule {} never fired", rule.name));
    }
    Vec::new()
}

fn client_failure(error: ClientError) -> Failure {
    let status = match &error {
        ClientError::Refused(refusal) => match refusal.kind {
            RefusalKind::BadRequest | RefusalKind::Refused => Status::BadInput,
            RefusalKind::Unmet => Status::NotAsExpected,
            RefusalKind::Failed => Status::CannotTell,
        },
        ClientError::Several(_) => Status::BadInput,
        _ => Status::CannotTell,
    };
    Failure::new(status, error)
}
