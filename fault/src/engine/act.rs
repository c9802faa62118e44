//! Takes a frame or a clock tick through the rules, and performs the action of the rule that fires.

use std::net::IpAddr;

use rockfall_clock::Instant;
use rockfall_wire::Syndrome;
use rustc_hash::FxHashMap;

use super::held::OrderKey;
use super::history::History;
use super::host_events::HostEvents;
use super::installed::InstalledRule;
use super::links::Links;
use super::outputs::Outputs;
use super::programs::PacketStops;
use super::refusal::{self, RefusedRequests};
use super::rule_index::RuleIndex;
use super::{by_id, edit, forge};
use crate::flow::{ConnectionId, FlowPosition};
use crate::kind::FrameKind;
use crate::recent::Recent;
use crate::rule::behaviour::{Behaviour, LinkCondition, LinkFault, LinkTarget, Reboot};
use crate::{
    Effect, FaultConfig, FlowTracker, FrameVerdict, Hop, HopEnd, Injected, PortId, RuleName,
    TrackedFrame,
};

/// What becomes of the frame that fired a rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Disposition {
    Delivered,
    Held,
    Dropped,
}

impl Disposition {
    fn of(behaviour: &Behaviour) -> Self {
        use Behaviour::*;
        match behaviour {
            Raise(raise) if raise.holds => Self::Held,
            Duplicate { .. } | Replay { .. } | Cnp | Raise(_) | Edit(_) | AtVerbs(_) => {
                Self::Delivered
            }
            Delay { .. } | Reorder { .. } | Hold | Throttle(_) => Self::Held,
            Drop | Link(_) | Reboot(_) | Reject { .. } | Mra { .. } | Disconnect | Nak(_) => {
                Self::Dropped
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct RuleContext {
    pub(super) links: Links,
    pub(super) outputs: Outputs,
    pub(super) host_events: HostEvents,
    /// See [`Faults::set_port_addresses`](super::Faults::set_port_addresses).
    pub(super) port_addresses: FxHashMap<IpAddr, PortId>,
    pub(super) packet_stops: PacketStops,
    /// Rebuilt whenever a rule is added or removed.
    pub(super) rule_index: RuleIndex,
    pub(super) tracker: FlowTracker,
    refusals: RefusedRequests,
    /// Recent requests without AckReq. A forged NAK must wait until the packet before the refused
    /// one is acknowledged, so the rule may send that earlier packet again with AckReq.
    without_ack_req: History,
    /// Connections that a `disconnect` rule ended. Their DREPs must not reach the other end.
    disconnected: Recent<ConnectionId, RuleName>,
    count_only: bool,
}

impl RuleContext {
    pub(super) fn new(config: &FaultConfig) -> Self {
        Self {
            links: Links::new(config.abilities.ports()),
            outputs: Outputs::new(config.limits.held_bytes),
            host_events: HostEvents::default(),
            port_addresses: FxHashMap::default(),
            packet_stops: PacketStops::default(),
            rule_index: RuleIndex::new(&[]),
            tracker: FlowTracker::with_limit(config.limits.flows),
            refusals: RefusedRequests::new(config.limits.flows),
            without_ack_req: History::default(),
            disconnected: Recent::new(config.limits.flows),
            count_only: config.count_only,
        }
    }

    pub(super) fn handle_frame(
        &mut self,
        now: Instant,
        rules: &mut [InstalledRule],
        hop: Hop,
        frame: &mut [u8],
    ) -> FrameVerdict {
        self.tracker.age(now);
        // This repeats `FlowTracker::observe`, which would copy its large result for every frame.
        let mut seen = TrackedFrame::new(hop, frame, FlowPosition::default());
        if !self.port_addresses.is_empty()
            && let Some((from, to)) = seen.addresses
        {
            let end =
                |ip| (self.port_addresses.get(&ip)).map_or(HopEnd::Device, |&it| HopEnd::Port(it));
            (seen.hop.from, seen.hop.to) = (end(from), end(to));
        }
        seen.place = self.tracker.place(&seen);
        if let Some(name) = self.intercept(&seen) {
            return FrameVerdict::Taken(name);
        }
        if let Some(rule) = (self.host_events.holder(&seen)).and_then(|id| by_id(rules, id)) {
            rule.hold(&seen, None, &mut self.outputs);
            return FrameVerdict::Taken(rule.name.clone());
        }
        let mut edited_by: Option<RuleName> = None;
        let (mut candidates, mut next) = (self.rule_index.candidates(&seen), 0);
        while let Some(index) = candidates.first_from(next)
            && let Some(rule) = rules.get_mut(index)
        {
            next = index + 1;
            if !self.fires(now, rule, &seen) {
                continue;
            }
            if let Behaviour::Edit(edit) = &rule.rule.behaviour {
                let (hop, kind, place) = (seen.hop, seen.kind, seen.place);
                edit::apply(edit, kind, frame, &mut rule.random);
                seen = TrackedFrame::new(hop, frame, place);
                candidates = self.rule_index.candidates(&seen);
                self.outputs.counters.altered += u64::from(edited_by.is_none());
                edited_by = Some(rule.name.after(edited_by));
                continue;
            }
            self.act(now, rule, &seen);
            match Disposition::of(&rule.rule.behaviour) {
                Disposition::Delivered => break,
                Disposition::Held => {}
                Disposition::Dropped => self.outputs.counters.dropped += 1,
            }
            return FrameVerdict::Taken(rule.name.after(edited_by));
        }
        self.record_delivery(now, rules, &seen);
        edited_by.map_or(FrameVerdict::Pass, FrameVerdict::Altered)
    }

    /// If an earlier firing drops this frame, returns the rule's name. The causes: a link is down,
    /// a host event stops the packet, this DREP answers a forged DREQ, or a request was refused.
    fn intercept(&mut self, seen: &TrackedFrame<'_>) -> Option<RuleName> {
        let blocker = self.links.blocker(&[seen.hop.from, seen.hop.to]);
        if let Some(name) = blocker.or_else(|| self.packet_stops.cause(seen.packet()?)) {
            self.outputs.counters.link_dropped += 1;
            return Some(name.clone());
        }
        let name = match seen.kind {
            FrameKind::CmDrep => {
                let id = seen.place.connection?;
                let is_forged_tid = seen.mad()?.tid() == forge::disconnect_tid(id);
                self.disconnected
                    .peek(&id)
                    .filter(|_| is_forged_tid)?
                    .clone()
            }
            _ => self
                .refusals
                .intercept(seen, &self.tracker, &mut self.outputs)?,
        };
        self.outputs.counters.dropped += 1;
        Some(name)
    }

    /// Shows a frame that is being delivered to the rules that may need it later.
    fn record_delivery(
        &mut self,
        now: Instant,
        rules: &mut [InstalledRule],
        seen: &TrackedFrame<'_>,
    ) {
        if self.count_only {
            return;
        }
        for index in self.rule_index.sees_delivered.below(rules.len()) {
            let rule = &mut rules[index];
            match rule.rule.behaviour {
                Behaviour::Reorder { .. } => rule.held.overtake(seen, &mut self.outputs),
                Behaviour::Replay { .. } if rule.selects(seen) && !rule.is_spent(now) => {
                    rule.history.record(seen);
                }
                _ => {}
            }
        }
        let mut refusers = self.rule_index.refusers_after(seen).below(rules.len());
        if refusers.any(|index| !rules[index].is_spent(now)) && refusal::gets_no_ack(seen) {
            self.without_ack_req.record(seen);
        }
    }

    fn fires(&mut self, now: Instant, rule: &mut InstalledRule, seen: &TrackedFrame<'_>) -> bool {
        if !rule.selects(seen) {
            return false;
        }
        rule.matches += 1;
        !self.count_only
            && rule.is_armed(now)
            && self.can_act(rule, seen)
            && rule.offer(seen.place.connection, &mut self.outputs)
    }

    /// Whether the action can apply to this frame. If not, the frame does not use up the rule's
    /// `count`.
    fn can_act(&self, rule: &InstalledRule, seen: &TrackedFrame<'_>) -> bool {
        match &rule.rule.behaviour {
            Behaviour::Reorder { .. } => !rule.held.is_waiting(seen),
            Behaviour::Edit(edit) => edit::fits(edit, seen),
            Behaviour::Link(_) => !self.links.has_fault_of(rule.id),
            Behaviour::Raise(_) => !self.host_events.is_busy(rule.id),
            Behaviour::Disconnect => (seen.place.connection)
                .and_then(|id| self.tracker.connections.get(id)?.open_ends())
                .is_some(),
            Behaviour::Nak(syndrome) => refusal::fits(*syndrome, seen, &self.tracker) == Some(true),
            Behaviour::Cnp => seen.place.sender.is_some(),
            Behaviour::Replay { .. } => rule.history.before(seen).next().is_some(),
            _ => true,
        }
    }

    fn act(&mut self, now: Instant, rule: &mut InstalledRule, seen: &TrackedFrame<'_>) {
        let outputs = &mut self.outputs;
        match rule.rule.behaviour {
            Behaviour::Drop | Behaviour::Edit(_) | Behaviour::AtVerbs(_) => {}
            Behaviour::Delay { by, jitter } => {
                let until = now + rule.draw_delay(by, jitter);
                rule.hold(seen, Some(until), outputs);
            }
            Behaviour::Duplicate { copies, by } => rule.duplicate(now, seen, copies, by, outputs),
            Behaviour::Reorder { behind, within } => {
                if let Some(id) = rule.hold(seen, Some(now + within), outputs) {
                    rule.held.wait_behind(OrderKey::of(seen), id, behind);
                }
            }
            Behaviour::Hold => _ = rule.hold(seen, None, outputs),
            Behaviour::Throttle(rate) => rule.throttle(now, seen, rate, outputs),
            Behaviour::Replay { last } => rule.replay(seen, last, outputs),
            Behaviour::Link(fault) => self.start_link_fault(now, rule, fault),
            Behaviour::Reboot(reboot) => self.reboot(now, rule, reboot),
            Behaviour::Raise(raise) => {
                let held_flow = raise.holds.then(|| OrderKey::of(seen));
                if raise.holds {
                    rule.hold(seen, None, outputs);
                }
                self.host_events.begin(rule, raise, rule.owner, held_flow);
            }
            Behaviour::Reject { reason } => self.reject(rule, seen, reason),
            Behaviour::Mra { service_timeout } => {
                self.reply(rule, seen, forge::mra(seen, service_timeout));
            }
            Behaviour::Disconnect => self.disconnect(rule, seen.place.connection),
            Behaviour::Nak(syndrome) => self.refuse(rule, seen, syndrome),
            Behaviour::Cnp => self.reply(rule, seen, forge::cnp(seen)),
        }
    }

    /// Handles the timer of a rule that has no MATCH: fires the rule if its schedule allows and its
    /// action can apply, and then sets the next tick.
    pub(super) fn tick(&mut self, now: Instant, rule: &mut InstalledRule) {
        use Behaviour::*;
        rule.matches += 1;
        let (can_act, open) = match rule.rule.behaviour {
            Disconnect => {
                let open = self.tracker.connections.open();
                (!open.is_empty(), open)
            }
            Raise(_) => (!self.host_events.is_busy(rule.id), Vec::new()),
            _ => (!self.links.has_fault_of(rule.id), Vec::new()),
        };
        if can_act && !self.count_only && rule.offer(None, &mut self.outputs) {
            match rule.rule.behaviour {
                Link(fault) => self.start_link_fault(now, rule, fault),
                Reboot(reboot) => self.reboot(now, rule, reboot),
                Raise(raise) => self.host_events.begin(rule, raise, rule.owner, None),
                Disconnect => self.disconnect(rule, open),
                // These actions need a MATCH, so their rules have no ticks.
                Drop | Hold | Cnp | Throttle(_) | Edit(_) | Nak(_) | AtVerbs(_) => {}
                Delay { .. } | Duplicate { .. } | Reorder { .. } | Replay { .. } => {}
                Reject { .. } | Mra { .. } => {}
            }
        }
        rule.schedule_next_tick(now, &mut self.outputs);
    }

    /// Ends a rule's link faults and host events, releases its frames, and stops it permanently.
    pub(super) fn finish(&mut self, rule: &mut InstalledRule) {
        (self.links).end_faults(|active| active.rule == Some(rule.id), &mut self.outputs);
        self.host_events.end_rule(rule.id, &mut self.outputs);
        self.refusals.forget(&rule.name);
        rule.finish(&mut self.outputs);
    }

    fn write(&mut self, rule: &InstalledRule, hop: Hop, frame: Vec<u8>) {
        let rule = rule.name.clone();
        self.outputs.write(Injected { hop, rule, frame });
    }

    fn reply(&mut self, rule: &InstalledRule, seen: &TrackedFrame<'_>, frame: Option<Vec<u8>>) {
        if let Some(frame) = frame {
            self.write(rule, seen.hop.reverse(), frame);
        }
    }

    fn reject(&mut self, rule: &InstalledRule, seen: &TrackedFrame<'_>, reason: u16) {
        let connections = &mut self.tracker.connections;
        let closed_id = seen
            .place
            .connection
            .filter(|_| seen.kind == FrameKind::CmRep);
        let guid = closed_id.and_then(|id| Some(connections.get(id)?.active?.guid));
        if let Some(id) = closed_id {
            connections.close(id);
        }
        self.reply(rule, seen, forge::reject(seen, reason, guid));
    }

    fn disconnect(&mut self, rule: &InstalledRule, ids: impl IntoIterator<Item = ConnectionId>) {
        for id in ids {
            let requests =
                (self.tracker.connections.get(id)).and_then(|it| forge::disconnect(id, it));
            for (hop, frame) in requests.into_iter().flatten() {
                self.write(rule, hop, frame);
            }
            self.tracker.connections.close(id);
            self.disconnected.insert(id, rule.name.clone());
        }
    }

    fn refuse(&mut self, rule: &InstalledRule, seen: &TrackedFrame<'_>, syndrome: Syndrome) {
        let name = rule.name.clone();
        let waits = (self.refusals).refuse(name, syndrome, seen, &self.tracker, &mut self.outputs);
        if waits == Some(true)
            && let Some(ack_request) = refusal::ack_request(seen, &self.without_ack_req)
        {
            self.write(rule, seen.hop, ack_request);
        }
    }

    fn start_link_fault(&mut self, now: Instant, rule: &InstalledRule, fault: LinkFault) {
        (self.links).start_link_fault(now, (Some(rule.id), &rule.name), fault, &mut self.outputs);
    }

    fn reboot(
        &mut self,
        now: Instant,
        rule: &InstalledRule,
        Reboot { same_qpns, silence }: Reboot,
    ) {
        self.outputs.effects.push_back(Effect::Reboot { same_qpns });
        if silence.is_some() {
            self.start_link_fault(
                now,
                rule,
                LinkFault::once(LinkCondition::Silent, LinkTarget::default(), silence),
            );
        }
    }
}
