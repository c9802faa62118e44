//! The names that earlier lines have declared, and the hosts that the lines need.

use std::collections::{BTreeMap, BTreeSet};

use rockfall_fault::{PortName, Ports, Side};

use crate::document::{FilePosition, Located};
use crate::{Claim, CountedEvent, Result, ScenarioError};

#[derive(Default)]
pub(super) struct Scope {
    pub(super) processes: BTreeSet<String>,
    /// Each service or client, with the names of its counts.
    pub(super) apps: BTreeMap<String, &'static [&'static str]>,
    pub(super) rules: BTreeSet<String>,
    pub(super) must_fire: Vec<String>,
    pub(super) marks: BTreeSet<String>,
    /// Each trace, and whether it times the calls.
    pub(super) traces: BTreeMap<String, bool>,
    pub(super) events: Vec<CountedEvent>,
    pub(super) claims: Vec<Claim>,
    /// Whether a step runs a command, which takes the scenario out of the simulator.
    pub(super) has_commands: bool,
    /// The highest-numbered host that a command, a service, a client or a table is for.
    pub(super) last_host: Side,
    /// The hosts and NICs that other lines refer to. Which exist is known only after the last step.
    references: Vec<(PortName, Box<FilePosition>)>,
    /// The first line that works only in the simulator, and the first that needs a kernel.
    restrictions: [Option<ScenarioError>; 2],
}

/// Where a line of a scenario works.
#[derive(Clone, Copy)]
pub(super) enum WorksOnly {
    InSimulator,
    OnKernel,
}

impl Scope {
    /// Notes that the key of `value` works only in the simulator, or only on a kernel.
    pub(super) fn restrict<T>(&mut self, works: WorksOnly, value: &Located<T>) {
        let why = match works {
            WorksOnly::InSimulator => {
                "works only in the simulator, but a step runs a command on a real peer"
            }
            WorksOnly::OnKernel => "needs a real kernel, but no step has a `peer` command",
        };
        let position = &value.position;
        self.restrictions[works as usize]
            .get_or_insert_with(|| position.key_error(format!("this `{}` {why}", position.key)));
    }

    /// Makes a host exist, and so every host before it.
    pub(super) fn add_host(&mut self, side: Side) {
        self.last_host = self.last_host.max(side);
    }

    /// Notes that `value` refers to a host or a NIC, which must exist.
    pub(super) fn refer_to<T>(&mut self, name: PortName, value: &Located<T>) {
        self.references.push((name, value.position.clone()));
    }

    /// Fails if a line cannot work where the scenario runs, or with the NICs that exist.
    pub(super) fn check_restrictions(&mut self, ports: Ports) -> Result<()> {
        let refused = match self.has_commands {
            true => WorksOnly::InSimulator,
            false => WorksOnly::OnKernel,
        };
        self.restrictions[refused as usize]
            .take()
            .map_or(Ok(()), Err)?;
        let is_missing = |it: &&(PortName, _)| it.0.ports().within(ports).is_empty();
        let Some((PortName(side, nic), position)) = self.references.iter().find(is_missing) else {
            return Ok(());
        };
        let (key, host) = (&position.key, side.unwrap_or_default().peer_name());
        Err(match nic {
            Some(nic) if side.is_none_or(|side| side <= self.last_host) => position
                .error(format!(
                    "this `{key}` needs NIC {nic}, which {host} does not have"
                ))
                .help(format!("put `nics = {nic}` under [{host}]")),
            _ => position.key_error(format!(
                "this `{key}` needs another host, but no step has a `{host}` command"
            )),
        })
    }
}
