//! What a hunt learns from the baseline: the run of the user's scenario with no faults added.

use std::time::Duration;

use rockfall_fault::{Action, HostEventKind, Nic, Rule, Side};
use rockfall_format::{Scenario, ScenarioStep, Source, StepAction};
use rockfall_report::record::{Record, Verdict};
use rockfall_scenario::runner::{Folder, Place};

use crate::HuntError;
use crate::draw::{ProcessWait, Targets, TrialPlace};
use crate::schedule::Harm;
use crate::template::awaited_process;
use crate::traffic_profile::{FrameCount, TrafficProfile};

pub(crate) fn check_passes(baseline: &Record) -> Result<(), HuntError> {
    let (scenario, verdict, reason) = (&baseline.scenario, baseline.verdict, &baseline.reason);
    let has_trouble = !baseline.stall.is_empty()
        || !baseline.findings.is_empty()
        || baseline.processes.iter().any(|it| it.hang.is_some());
    let why = match verdict {
        Verdict::Skipped => {
            return Err(HuntError::CannotRun(format!(
                "{scenario} is skipped: {reason}"
            )));
        }
        _ if has_trouble => "shows a hang or a kernel finding already".into(),
        _ if verdict != baseline.expected => format!("is {verdict}: {reason}"),
        _ => return Ok(()),
    };
    Err(HuntError::CannotRun(format!(
        "a hunt needs a scenario that passes, and {scenario} {why} (evidence: {})",
        baseline.folder
    )))
}

pub(crate) fn targets(
    place: &Place,
    source: &Source,
    scenario: &Scenario,
    baseline: &Record,
    folder: &Folder,
) -> Result<Targets, HuntError> {
    let has_roce = |counts: &[FrameCount]| {
        (counts.iter()).any(|it| it.matches_any(&["rc", "uc", "ud", "cm", "rmpp"]))
    };
    let mut first_step = end_of_setup(source, scenario)?;
    let setup_frames = baseline.steps.get(first_step).filter(|_| first_step > 0);
    let work = setup_frames.map_or(0, |it| it.after_frame)..u64::MAX;
    let mut traffic_profile = TrafficProfile::of(folder, place, work)?;
    if !has_roce(&traffic_profile.traffic) {
        (first_step, traffic_profile) = (0, TrafficProfile::of(folder, place, 0..u64::MAX)?);
    }
    if !has_roce(&traffic_profile.traffic) {
        return Err(HuntError::CannotRun(format!(
            "{} sends no RoCE packet, so there is nothing to disturb",
            scenario.name
        )));
    }
    let place = match place {
        Place::Simulator => TrialPlace::Simulator,
        Place::Exec => TrialPlace::Exec,
        Place::Guests(_) | Place::Machine(_) => TrialPlace::Guests,
    };
    Ok(targets_of(
        place,
        scenario,
        baseline,
        first_step,
        traffic_profile,
    ))
}

pub(crate) fn targets_of(
    place: TrialPlace,
    scenario: &Scenario,
    baseline: &Record,
    first_step: usize,
    traffic_profile: TrafficProfile,
) -> Targets {
    let steps = baseline.steps.iter().take(scenario.steps.len());
    Targets {
        place,
        traffic_profile,
        steps: steps
            .map(|it| Duration::from_secs_f64(it.seconds))
            .collect(),
        first_step,
        process_waits: process_waits(scenario, baseline, first_step),
        hosts: scenario.hosts.len(),
        port_keys: port_keys(scenario),
        host_events: host_events(place, scenario),
        verbs: Vec::new(),
        prefix: unused_name_prefix(scenario),
        can_reboot: scenario.peers < 2 && place != TrialPlace::Exec,
    }
}

/// The index of the step that `setup_until` names, or else of the first step that is not from
/// `setup`.
fn end_of_setup(source: &Source, scenario: &Scenario) -> Result<usize, HuntError> {
    let mark = source.document()?.setup_until.as_ref().map(|it| &it.value);
    let own = |step: &ScenarioStep| {
        step.setup.is_none() && (mark.is_none() || step.mark.as_ref() == mark)
    };
    Ok(scenario.steps.iter().position(own).unwrap_or(0))
}

/// The steps that wait for a process to end by itself, with traffic meanwhile.
fn process_waits(scenario: &Scenario, baseline: &Record, first_step: usize) -> Vec<ProcessWait> {
    let wait = |(step, it): (usize, &ScenarioStep)| {
        let StepAction::Wait { claims, .. } = &it.action else {
            return None;
        };
        let process = claims.iter().find_map(awaited_process)?.to_owned();
        let is_signalled = |it: &StepAction| matches!(it, StepAction::Kill { process: name, .. } if *name == process);
        let [this, next] = [step, step + 1].map(|index| baseline.steps.get(index));
        let frames = next?.after_frame.saturating_sub(this?.after_frame);
        (frames > 0 && !scenario.actions().any(is_signalled)).then_some(ProcessWait {
            step,
            process,
            frames,
        })
    };
    let steps = scenario.steps.iter().enumerate().skip(first_step);
    steps.filter_map(wait).collect()
}

fn port_keys(scenario: &Scenario) -> Vec<String> {
    let mut keys = Vec::new();
    for (side, needs) in Side::all().zip(&scenario.hosts) {
        let host = match scenario.hosts.len() {
            1 => String::new(),
            _ => format!(" side={side}"),
        };
        let nics = Nic::all().take(needs.nic_count());
        let nics = nics.filter(|_| needs.nic_count() > 1 && !needs.bond);
        keys.extend(
            nics.map(|nic| format!("{host} nic={nic}"))
                .chain([host.clone()]),
        );
    }
    keys
}

fn host_events(place: TrialPlace, scenario: &Scenario) -> Vec<HostEventKind> {
    use HostEventKind::*;
    let mut events = match place {
        TrialPlace::Simulator => return Vec::new(),
        TrialPlace::Exec => vec![QpFatal, CqError, PortError, DeviceFatal, BondFailover],
        TrialPlace::Guests => vec![DeviceRemoval, InterfaceDown, MtuChange],
    };
    events.extend([
        DeviceRemoval,
        InterfaceDown,
        MtuChange,
        AddressRemoval,
        GidChange,
    ]);
    // The crash of the only host leaves nothing to judge.
    events.extend((scenario.hosts.len() > 1).then_some(Reboot));
    events.extend((scenario.hosts.iter().all(|it| it.bond)).then_some(BondFailover));
    events
}

/// A prefix that none of the scenario's rules has. The scenario may have come from an earlier hunt.
fn unused_name_prefix(scenario: &Scenario) -> String {
    let mut prefix = "hunt-".to_owned();
    while scenario
        .rules()
        .any(|rule| rule.name().starts_with(&prefix))
    {
        prefix += "again-";
    }
    prefix
}

/// The harm of the scenario's own link faults, host events and reboots. Faults change the timing, so
/// one of those may come at the worst moment.
pub(crate) fn own_harm(scenario: &Scenario) -> Harm {
    let mut rules = scenario.rules();
    let is_outage = |it: &Rule| {
        matches!(
            it.action(),
            Action::Reboot | Action::Raise | Action::LinkDown
        )
    };
    let cuts_link =
        |action: &StepAction| matches!(action, StepAction::Link(..) | StepAction::Reboot { .. });
    match scenario.actions().any(cuts_link) || rules.any(is_outage) {
        true => Harm::SILENT,
        false => Harm::default(),
    }
}
