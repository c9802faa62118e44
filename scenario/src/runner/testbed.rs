//! The testbed is rockfall's own side of a run: its clock, rules and apps, simulated or on real links.

use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_fault::{
    Abilities, FaultConfig, FaultError, Faults, HostEventId, HostEventRequest, LinkCommand, Nic,
    Role, Rule, Side,
};
use rockfall_format::{AppSpec, Scenario, StepAction};
use rockfall_inspect::capture::Violation;

use super::Abort;
use super::evidence::Evidence;

pub(super) trait Testbed {
    /// The time since the device started.
    fn now(&self) -> Duration;

    /// Lets time pass until something may have changed, but not beyond `deadline`.
    fn advance(&mut self, deadline: Duration);

    /// Brings the evidence about rules, apps and packets up to date.
    fn observe(&mut self, evidence: &mut Evidence) -> Result<(), Abort>;

    /// Copies the counters into the evidence. This is apart from `observe` because it is slow.
    fn read_counters(&mut self, evidence: &mut Evidence);

    /// Keeps all later frames out of the capture and the conditions, and returns the protocol
    /// violations in the frames so far.
    fn stop_observing(&mut self) -> Vec<Violation>;

    /// The work that cannot finish, since no frame or timer remains. Only the simulator can tell.
    fn stuck_work(&self) -> Option<Vec<String>> {
        None
    }

    /// The host events that rules have asked for since the last call.
    fn take_host_events(&mut self) -> Vec<HostEventRequest> {
        Vec::new()
    }

    fn finish_host_event(&mut self, _: HostEventId, _: Result<(), String>) -> Result<(), Abort> {
        Ok(())
    }

    /// The host events that are being done or undone.
    fn unfinished_host_events(&self) -> Vec<HostEventRequest> {
        Vec::new()
    }

    /// Whether a host has an event that is in progress, or that its `for` will undo.
    fn has_timed_event(&self, _: Side) -> bool {
        false
    }

    fn start(&mut self, app: &AppSpec) -> Result<(), Abort>;

    /// Returns once the change is in force.
    fn change(&mut self, change: FaultChange, evidence: &mut Evidence) -> Result<(), Abort>;
}

/// What a step can do to the faults.
#[derive(Clone, Copy)]
pub(super) enum FaultChange<'a> {
    Add(&'a Rule),
    Remove(&'a str),
    Release(&'a str),
    Clear,
    Link(LinkCommand, Side, Option<Nic>),
    Reboot { same_qpns: bool },
}

impl FaultChange<'_> {
    /// Makes the change, and notes it in the evidence, with the counts of the rules it removes.
    pub(super) fn apply(
        self,
        faults: &mut Faults,
        now: Instant,
        evidence: &mut Evidence,
    ) -> Result<(), Abort> {
        evidence.note_rules(faults);
        self.apply_to(faults, now).map_err(Abort::step)?;
        evidence.save_removed_rules(faults);
        evidence.had_outage |= matches!(
            self,
            Self::Link(LinkCommand::Down | LinkCommand::Stall, ..) | Self::Reboot { .. }
        );
        evidence.note_links(now.since_start(), faults);
        Ok(())
    }

    fn apply_to(self, faults: &mut Faults, now: Instant) -> Result<(), FaultError> {
        match self {
            Self::Add(rule) => faults.add(now, rule.clone()).map(drop),
            Self::Remove(name) => faults.remove(now, name),
            Self::Release(name) => faults.release(now, name),
            Self::Link(command, side, nic) => faults.link(now, command, (side, nic), None),
            Self::Reboot { same_qpns } => faults.reboot(now, same_qpns),
            Self::Clear => {
                faults.clear(now);
                Ok(())
            }
        }
    }
}

/// The fault layer for a run. It fails if the scenario has a fault that these links cannot do.
pub(super) fn faults_for(
    scenario: &Scenario,
    abilities: Abilities,
    no_faults: bool,
) -> Result<Faults, Abort> {
    let role = if scenario.hosts.len() > 1 {
        Role::Proxy
    } else {
        Role::Device
    };
    let config = FaultConfig {
        seed: scenario.seed,
        abilities,
        role,
        count_only: no_faults,
        ..FaultConfig::default()
    };
    let steps = scenario.actions().filter_map(|action| match action {
        StepAction::Add(rule) => Some(FaultChange::Add(rule)),
        &StepAction::Link(command, side, nic) if !no_faults => {
            Some(FaultChange::Link(command, side, nic))
        }
        &StepAction::Reboot { same_qpns } if !no_faults => Some(FaultChange::Reboot { same_qpns }),
        _ => None,
    });
    for change in scenario.faults.iter().map(FaultChange::Add).chain(steps) {
        let tried = change.apply_to(&mut Faults::new(config.clone()), Instant::ZERO);
        tried.map_err(|error| Abort::Unfit(error.to_string()))?;
    }
    Ok(Faults::new(config))
}
