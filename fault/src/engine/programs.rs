//! Rules for the programs on a device: whose packets a rule covers, and faults at their verbs.

use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::Arc;

use rockfall_clock::Instant;
use rockfall_wire::{Packet, Path, Qpn};

use super::Faults;
use super::act::RuleContext;
use super::installed::{InstalledRule, RuleId};
use crate::rule::behaviour::Behaviour;
use crate::{Direction, FaultError, HostEventKind, PortId, Rule, RuleName, VerbCall, VerbFault};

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

/// Names a group of programs on a device, such as a job of `exec`. This is not the rules' owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(pub u64);

/// The programs that a rule is confined to.
#[derive(Debug, Clone)]
pub struct RuleScope {
    /// Whose verbs it covers.
    pub owner: Owner,
    /// Whose packets it covers.
    pub viewpoint: Arc<dyn Viewpoint>,
    /// The rule's seed, used instead of [`FaultConfig::seed`](crate::FaultConfig::seed).
    pub seed: u64,
}

/// A call that a `delay` rule holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DelayedCall {
    rule: RuleId,
    /// When the call continues, unless its rule ends earlier.
    pub until: Instant,
}

/// Each host event that stops packets: its name, and the viewpoint that selects the packets.
#[derive(Debug, Default)]
pub(super) struct PacketStops(Vec<(RuleName, Arc<dyn Viewpoint>)>);

impl PacketStops {
    #[inline]
    pub(super) fn cause(&self, packet: &Packet<'_>) -> Option<&RuleName> {
        let stops =
            |it: &dyn Viewpoint| it.sees(packet, Direction::In) || it.sees(packet, Direction::Out);
        let found = self.0.iter().find(|(_, viewpoint)| stops(&**viewpoint));
        found.map(|(name, _)| name)
    }

    pub(super) fn stops_frame(&self, frame: &[u8]) -> bool {
        !self.0.is_empty() && Packet::parse(frame).is_ok_and(|it| self.cause(&it).is_some())
    }
}

impl InstalledRule {
    fn matches_call(&self, owner: Owner, call: &VerbCall, is_work_request: bool) -> bool {
        let is_for_work = matches!(
            self.rule.behaviour,
            Behaviour::AtVerbs(VerbFault::Complete(_))
        );
        (self.rule.verb.as_ref()).is_some_and(|filter| filter.matches(call))
            && is_for_work == is_work_request
            && (self.owner.is_none_or(|only| only == owner)
                || self.viewpoint.as_ref().is_some_and(|it| it.includes(owner)))
    }
}

impl Faults {
    /// For an owner that performs host events on its own device: drops every packet that one of
    /// these viewpoints sees, as on a link that is down. Replaces the previous list.
    pub fn stop_packets(&mut self, stops: Vec<(HostEventKind, Arc<dyn Viewpoint>)>) {
        let named = |(kind, viewpoint): (HostEventKind, _)| (RuleName::new(kind.name()), viewpoint);
        self.context.packet_stops = PacketStops(stops.into_iter().map(named).collect());
    }

    /// Decides the direction of packets for the rules that are added from now on with no scope.
    pub fn set_viewpoint(&mut self, viewpoint: Arc<dyn Viewpoint>) {
        self.viewpoint = Some(viewpoint);
    }

    /// For one device that stands for several hosts and NICs: maps IP addresses to ports, from
    /// which each frame's sender and receiver are then found. Any other address is the device's.
    pub fn set_port_addresses(&mut self, addresses: impl IntoIterator<Item = (IpAddr, PortId)>) {
        self.context.port_addresses = addresses.into_iter().collect();
    }

    /// Like [`add`](Self::add), but confined to `scope`. Refuses actions on the whole device.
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

    /// Tests a verbs call against the rules. If a `raise` fires, its event comes from
    /// [`poll_host_event`](Self::poll_host_event), and must happen before the call continues.
    pub fn handle_call(
        &mut self,
        now: Instant,
        owner: Owner,
        call: impl Into<VerbCall>,
    ) -> Option<VerbFault> {
        self.fire_at_verb(now, owner, &call.into(), false)
    }

    /// Whether [`handle_call`](Self::handle_call) would find a rule that matches this call.
    pub fn matches_call(&self, owner: Owner, call: &VerbCall) -> bool {
        (self.rules.iter()).any(|rule| rule.matches_call(owner, call, false))
    }

    /// Tests a work request against the `complete` rules. Returns the `ibv_wc_status` to impose.
    pub fn handle_work(
        &mut self,
        now: Instant,
        owner: Owner,
        request: impl Into<VerbCall>,
    ) -> Option<u8> {
        match self.fire_at_verb(now, owner, &request.into(), true)? {
            VerbFault::Complete(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the call must still wait. It goes on early if its rule is removed or released.
    pub fn is_delayed(&self, now: Instant, call: DelayedCall) -> bool {
        let holds = |rule: &InstalledRule| rule.id == call.rule && !rule.is_finished;
        now < call.until && self.rules.iter().any(holds)
    }

    fn fire_at_verb(
        &mut self,
        now: Instant,
        owner: Owner,
        call: &VerbCall,
        is_work_request: bool,
    ) -> Option<VerbFault> {
        self.now = now;
        let RuleContext {
            host_events,
            outputs,
            ..
        } = &mut self.context;
        let fired = self.rules.iter_mut().find_map(|rule| {
            if !rule.matches_call(owner, call, is_work_request) {
                return None;
            }
            rule.matches += 1;
            let may_fire =
                !self.config.count_only && rule.is_armed(now) && !host_events.is_busy(rule.id);
            (may_fire && rule.offer(None, outputs)).then_some(rule)
        })?;
        match fired.rule.behaviour {
            Behaviour::AtVerbs(fault) => return Some(fault),
            Behaviour::Delay { by, jitter } => {
                let (rule, until) = (fired.id, now + fired.draw_delay(by, jitter));
                return Some(VerbFault::Delay(DelayedCall { rule, until }));
            }
            // An event of the RDMA device is for the caller alone, unless the rule names the host.
            Behaviour::Raise(raise)
                if raise.event.side.is_none() && raise.event.kind.is_of_rdma_device() =>
            {
                host_events.begin(fired, raise, Some(owner), None);
            }
            Behaviour::Raise(mut raise) => {
                raise.event.side = Some(call.side);
                host_events.begin(fired, raise, fired.owner, None);
            }
            _ => {}
        }
        None
    }
}
