//! The active link faults, and the rule or command that started each.
//!
//! Each rule or command holds its own fault on a link. A link is down while any fault holds it down.
//! The owner hears only of changes to the link's state, so overlapping faults cannot undo one another.

use rockfall_clock::{Instant, TimerId};

use super::forge::{self, LONGEST_PAUSE};
use super::installed::RuleId;
use super::outputs::{Outputs, Timer};
use crate::rule::behaviour::{LinkCondition, LinkFault};
use crate::{Effect, Hop, HopEnd, Injected, LinkState, PortId, Ports, RuleName};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct LinkFaultId(u64);

#[derive(Debug)]
pub(super) struct ActiveLinkFault {
    id: LinkFaultId,
    name: RuleName,
    /// `None` if a command started it.
    pub(super) rule: Option<RuleId>,
    pub(super) port: PortId,
    pub(super) fault: LinkFault,
    /// False between two cycles of a flap.
    is_on: bool,
    cycles: u64,
    toggle: Option<TimerId>,
    renewal: Option<TimerId>,
}

impl ActiveLinkFault {
    fn begin(&mut self, now: Instant, outputs: &mut Outputs) {
        self.is_on = true;
        self.cycles += 1;
        let end = self.fault.length.map(|length| now + length);
        self.toggle = end.map(|end| outputs.timers.insert(end, Timer::Toggle(self.id)));
        self.renew_pause(now, outputs);
    }

    fn renew_pause(&mut self, now: Instant, outputs: &mut Outputs) {
        if let LinkCondition::Paused(pause) = self.fault.condition {
            self.send(forge::pause(pause, LONGEST_PAUSE), outputs);
            let due = now + forge::pause_interval(pause);
            self.renewal = Some(outputs.timers.insert(due, Timer::RenewPause(self.id)));
        }
    }

    fn end(&mut self, outputs: &mut Outputs) {
        for timer in [self.toggle.take(), self.renewal.take()]
            .into_iter()
            .flatten()
        {
            outputs.timers.cancel(timer);
        }
        if let LinkCondition::Paused(pause) = self.fault.condition {
            self.send(forge::pause(pause, 0), outputs);
        }
        self.is_on = false;
    }

    /// Switches the fault on or off. Returns false if it has ended permanently.
    fn toggle(&mut self, now: Instant, outputs: &mut Outputs) -> bool {
        if !self.is_on {
            self.begin(now, outputs);
            return true;
        }
        self.end(outputs);
        let repeat = (self.fault.repeat).filter(|it| it.cycles.is_none_or(|n| self.cycles < n));
        self.toggle = repeat.map(|it| outputs.timers.insert(now + it.gap, Timer::Toggle(self.id)));
        repeat.is_some()
    }

    fn send(&self, frame: Vec<u8>, outputs: &mut Outputs) {
        outputs.write(Injected {
            hop: Hop::new(HopEnd::Device, HopEnd::Port(self.port)),
            rule: self.name.clone(),
            frame,
        });
    }
}

#[derive(Debug, Default)]
pub(super) struct Links {
    ports: Ports,
    link_faults: Vec<ActiveLinkFault>,
    last_id: u64,
    states: [LinkState; PortId::COUNT],
    /// Each NIC with no carrier, and the device while it reboots, with the name of the cause.
    cut_off: Vec<(HopEnd, RuleName)>,
}

impl Links {
    pub(super) fn new(ports: Ports) -> Self {
        Self {
            ports,
            ..Self::default()
        }
    }

    pub(super) fn state(&self, port: PortId) -> LinkState {
        self.states[port.index()]
    }

    /// The rule or command that has cut off one of these ends, if any has.
    #[inline]
    pub(super) fn blocker(&self, ends: &[HopEnd]) -> Option<&RuleName> {
        let blocked = self.cut_off.iter().find(|(end, _)| ends.contains(end));
        blocked.map(|(_, name)| name)
    }

    pub(super) fn has_fault_of(&self, rule: RuleId) -> bool {
        self.link_faults
            .iter()
            .any(|active| active.rule == Some(rule))
    }

    /// Starts a fault on each target port, replacing an equal one of the same rule or of a command.
    pub(super) fn start_link_fault(
        &mut self,
        now: Instant,
        (rule, name): (Option<RuleId>, &RuleName),
        fault: LinkFault,
        outputs: &mut Outputs,
    ) {
        let ports = self.ports;
        for port in (fault.target.names()).flat_map(|name| name.ports().within(ports).iter()) {
            let same = (rule, port, fault.condition);
            self.remove(
                |old| (old.rule, old.port, old.fault.condition) == same,
                outputs,
            );
            self.last_id += 1;
            let mut active = ActiveLinkFault {
                id: LinkFaultId(self.last_id),
                name: name.clone(),
                rule,
                port,
                fault,
                is_on: false,
                cycles: 0,
                toggle: None,
                renewal: None,
            };
            active.begin(now, outputs);
            self.link_faults.push(active);
        }
        self.update_states(outputs);
    }

    /// Ends the selected faults, including any further cycles of a flap.
    pub(super) fn end_faults(
        &mut self,
        should_end: impl Fn(&ActiveLinkFault) -> bool,
        outputs: &mut Outputs,
    ) {
        self.remove(should_end, outputs);
        self.update_states(outputs);
    }

    fn remove(&mut self, should_end: impl Fn(&ActiveLinkFault) -> bool, outputs: &mut Outputs) {
        for mut active in self.link_faults.extract_if(.., |active| should_end(active)) {
            active.end(outputs);
        }
    }

    pub(super) fn toggle(&mut self, now: Instant, id: LinkFaultId, outputs: &mut Outputs) {
        (self.link_faults).retain_mut(|active| active.id != id || active.toggle(now, outputs));
        self.update_states(outputs);
    }

    pub(super) fn renew_pause(&mut self, now: Instant, id: LinkFaultId, outputs: &mut Outputs) {
        if let Some(active) = self.link_faults.iter_mut().find(|active| active.id == id) {
            active.renew_pause(now, outputs);
        }
    }

    fn update_states(&mut self, outputs: &mut Outputs) {
        let mut states = [LinkState::default(); PortId::COUNT];
        self.cut_off.clear();
        for active in self.link_faults.iter().filter(|active| active.is_on) {
            let state = &mut states[active.port.index()];
            let mut cut_off = |end| self.cut_off.push((end, active.name.clone()));
            match active.fault.condition {
                LinkCondition::Down => {
                    state.down = true;
                    cut_off(HopEnd::Port(active.port));
                }
                LinkCondition::Stalled => state.stalled = true,
                LinkCondition::Paused(_) => state.paused = true,
                LinkCondition::Silent => cut_off(HopEnd::Device),
            }
        }
        for port in self.ports.iter() {
            let (old, new) = (self.state(port), states[port.index()]);
            outputs.effects.extend(match (old.down, new.down) {
                (false, true) => Some(Effect::CarrierDown(port)),
                (true, false) => Some(Effect::CarrierUp(port)),
                _ => None,
            });
            outputs.effects.extend(match (old.stalled, new.stalled) {
                (false, true) => Some(Effect::Stall(port)),
                (true, false) => Some(Effect::Resume(port)),
                _ => None,
            });
        }
        self.states = states;
    }
}
