//! Rules on a device that programs use: whose packets a rule covers, and faults at their verbs.

use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::Arc;

use rockfall_clock::Instant;
use rockfall_wire::{Packet, Path, Qpn};

use super::Faults;
use super::act::RuleContext;
use super::installed::InstalledRule;
use crate::rule::behaviour::Behaviour;
use crate::{Action, Direction, FaultError, PortId, Rule, RuleName, Verb, VerbFault};

/// Gives a packet's direction as some programs on the device see it. A packet between two programs
/// meets the rules once: it is outbound for the sender, and inbound for the receiver.
pub trait Viewpoint: Debug + Send + Sync {
    /// Whether the packet travels in `direction`, as seen from here.
    fn sees(&self, packet: &Packet<'_>, direction: Direction) -> bool;

    /// Whether a rule with this viewpoint also covers the verbs calls of that owner.
    fn includes(&self, _: Owner) -> bool {
        false
    }
}

/// Names a group of programs on a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(pub u64);

/// The programs that a rule is confined to.
#[derive(Debug, Clone)]
pub struct RuleScope {
    /// Whose verbs it covers.
    pub owner: Owner,
    /// Whose packets it covers.
    pub viewpoint: Arc<dyn Viewpoint>,
    /// Takes the place of [`Config::seed`](crate::FaultConfig::seed).
    pub seed: u64,
}

impl Faults {
    /// Decides the direction of packets for the rules that are added from now on with no scope.
    pub fn set_viewpoint(&mut self, viewpoint: Arc<dyn Viewpoint>) {
        self.viewpoint = Some(viewpoint);
    }

    /// For one device that stands for several hosts and NICs: finds the ends of each frame's hop by
    /// its addresses from now on. Any other address is the device's own.
    pub fn set_port_addresses(&mut self, addresses: impl IntoIterator<Item = (IpAddr, PortId)>) {
        self.context.port_addresses = addresses.into_iter().collect();
    }

    /// Like [`add`](Self::add), for a rule that must leave other programs alone.
    pub fn add_within(
        &mut self,
        now: Instant,
        rule: Rule,
        scope: RuleScope,
    ) -> Result<RuleName, FaultError> {
        match rule.behaviour {
            Behaviour::Link(_) | Behaviour::Reboot(_) => Err(FaultError::Shared(rule.to_string())),
            Behaviour::Disconnect if rule.filter.is_none() => {
                Err(FaultError::Shared(rule.to_string()))
            }
            _ => self.install(now, rule, Some(scope)),
        }
    }

    /// Records that a QP was reset. Its later packets, in both directions, belong to new flows,
    /// even at the same PSNs.
    pub fn end_flows(&mut self, path: &Path, qpn: Qpn, peer: Qpn) {
        self.context.tracker.end(path, qpn, peer);
    }

    /// Shows a call to the `fail` and `raise` rules. The event of a `raise` comes from
    /// [`poll_host_event`](Self::poll_host_event), and must happen before the call goes on.
    pub fn handle_call(&mut self, now: Instant, owner: Owner, verb: Verb) -> Option<VerbFault> {
        self.offer(now, owner, verb, |action| action != Action::Complete)
    }

    /// Shows one work request to the `complete` rules, and returns the status that it must have.
    pub fn handle_work(&mut self, now: Instant, owner: Owner, verb: Verb) -> Option<u8> {
        match self.offer(now, owner, verb, |action| action == Action::Complete)? {
            VerbFault::Complete(status) => Some(status),
            VerbFault::Fail(_) => None,
        }
    }

    fn offer(
        &mut self,
        now: Instant,
        owner: Owner,
        verb: Verb,
        applies: impl Fn(Action) -> bool,
    ) -> Option<VerbFault> {
        self.now = now;
        let RuleContext {
            host_events,
            outputs,
            ..
        } = &mut self.context;
        let fired = self.rules.iter_mut().find_map(|rule| {
            let covers = |rule: &InstalledRule| {
                rule.owner.is_none_or(|only| only == owner)
                    || rule.viewpoint.as_ref().is_some_and(|it| it.includes(owner))
            };
            if rule.rule.verb != Some(verb) || !applies(rule.rule.action()) || !covers(rule) {
                return None;
            }
            rule.matches += 1;
            let may_fire =
                !self.config.count_only && rule.is_armed(now) && !host_events.is_busy(rule.id);
            (may_fire && rule.offer(None, outputs)).then_some(rule)
        })?;
        match fired.rule.behaviour {
            Behaviour::AtVerbs(fault) => return Some(fault),
            Behaviour::Raise(raise) => host_events.begin(fired, raise, Some(owner), None),
            _ => {}
        }
        None
    }
}
