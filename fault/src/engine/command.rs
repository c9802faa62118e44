//! The link and reboot commands, and the checks of the owner's ports and abilities.

use std::fmt;
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_wire::keywords;
use serde::{Deserialize, Serialize};

use super::Faults;
use super::act::RuleContext;
use crate::rule::behaviour::{LinkCondition, LinkFault, LinkTarget};
use crate::{Ability, Effect, FaultError, Nic, PortName, RuleName, Side};

keywords! {
    /// A change to a link that is made directly, with no rule.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum LinkCommand {
        /// Take the carrier away.
        Down = "down",
        /// Restore the carrier, whichever rule or command took it away.
        Up = "up",
        /// Stop taking frames.
        Stall = "stall",
        /// Take frames again, whichever rule or command stalled or paused the link.
        Resume = "resume",
    }
}

impl Faults {
    /// Changes the link of a NIC, or of all of a host's. A `length` limits `Down` and `Stall`.
    pub fn link(
        &mut self,
        now: Instant,
        command: LinkCommand,
        (side, nic): (Side, Option<Nic>),
        length: Option<Duration>,
    ) -> Result<(), FaultError> {
        let (port, what) = (PortName(Some(side), nic), format!("link {command}"));
        self.check_port(port, &what)?;
        let (condition, name) = match command {
            LinkCommand::Down => (LinkCondition::Down, "link-down"),
            LinkCommand::Stall => (LinkCondition::Stalled, "stall"),
            _ if length.is_some() => return Err(FaultError::EndHasNoLength),
            LinkCommand::Up | LinkCommand::Resume => return self.restore(command, port),
        };
        let target = LinkTarget {
            side,
            nic,
            is_both: false,
        };
        let fault = LinkFault::once(condition, target, length);
        self.check_link(&fault, &what)?;
        if !self.config.count_only {
            let RuleContext { links, outputs, .. } = &mut self.context;
            links.start_link_fault(now, (None, &RuleName::new(name)), fault, outputs);
        }
        Ok(())
    }

    /// Makes the device forget every QP and connection, without telling any peer.
    pub fn reboot(&mut self, now: Instant, same_qpns: bool) -> Result<(), FaultError> {
        self.require(Ability::Reboot, &"reboot")?;
        self.now = now;
        if !self.config.count_only {
            (self.context.outputs.effects).push_back(Effect::Reboot { same_qpns });
        }
        Ok(())
    }

    fn restore(&mut self, command: LinkCommand, port: PortName) -> Result<(), FaultError> {
        let undoes = |condition| match condition {
            LinkCondition::Down => command == LinkCommand::Up,
            LinkCondition::Stalled | LinkCondition::Paused(_) => command == LinkCommand::Resume,
            LinkCondition::Silent => false,
        };
        let RuleContext { links, outputs, .. } = &mut self.context;
        links.end_faults(
            |active| port.ports().contains(active.port) && undoes(active.fault.condition),
            outputs,
        );
        Ok(())
    }

    pub(super) fn check_link(
        &self,
        fault: &LinkFault,
        what: &dyn fmt::Display,
    ) -> Result<(), FaultError> {
        let existing_ports = |name: PortName| name.ports().within(self.ports()).iter();
        let mut ports = fault.target.names().flat_map(existing_ports);
        ports.try_for_each(|port| match fault.condition {
            LinkCondition::Down => self.require(Ability::Carrier(port), what),
            LinkCondition::Stalled => self.require(Ability::Stall(port), what),
            LinkCondition::Paused(_) => self.require(Ability::Pause(port), what),
            LinkCondition::Silent => self.require(Ability::Reboot, what),
        })
    }

    /// Refuses a host or NIC that does not exist. `what` is the rule or command, for the error.
    pub fn check_port(&self, name: PortName, what: &dyn fmt::Display) -> Result<(), FaultError> {
        let exists = |name: PortName| !name.ports().within(self.ports()).is_empty();
        let last = self.ports().iter().last().map(|port| port.side());
        let why = match name {
            _ if exists(name) => return Ok(()),
            PortName(Some(Side::B), _) if last == Some(Side::A) => {
                "only a proxy, or a run with more hosts, has a side b; leave it out".into()
            }
            PortName(Some(side), _) if !exists(PortName(Some(side), None)) => {
                format!(
                    "there is no side {side}; the last is {}. A run has a side for each host",
                    last.unwrap_or_default()
                )
            }
            PortName(side, nic) => {
                let host = side.map_or("no host has a".into(), |it| format!("side {it} has no"));
                format!(
                    "{host} NIC {}; `nics` gives a host more",
                    nic.unwrap_or_default()
                )
            }
        };
        Err(FaultError::NoSuchPort(what.to_string(), why))
    }

    pub(super) fn require(
        &self,
        ability: Ability,
        what: &dyn fmt::Display,
    ) -> Result<(), FaultError> {
        (self.config.abilities.check(ability)).map_err(|reason| FaultError::Unable {
            what: what.to_string(),
            ability,
            reason: reason.to_owned(),
        })
    }
}
