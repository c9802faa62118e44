//! What a hunt learns from the baseline: the run of the user's scenario with no faults added.

use std::time::Duration;

use rockfall_fault::{Action, Rule, Side};
use rockfall_format::{Scenario, StepAction};
use rockfall_report::record::{Record, Verdict};
use rockfall_scenario::runner::{Folder, Place};

use crate::HuntError;
use crate::draw::Targets;
use crate::schedule::Harm;
use crate::traffic_profile::TrafficProfile;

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
        _ if verdict != baseline.expected => format!("is {verdict}: {reason}"),
        _ if has_trouble => "shows a hang or a kernel finding already".into(),
        _ => return Ok(()),
    };
    Err(HuntError::CannotRun(format!(
        "a hunt needs a scenario that passes, and {scenario} {why} (evidence: {})",
        baseline.folder
    )))
}

pub(crate) fn targets(
    place: &Place,
    scenario: &Scenario,
    baseline: &Record,
    folder: &Folder,
) -> Result<Targets, HuntError> {
    let traffic_profile = TrafficProfile::of(folder, place)?;
    if !traffic_profile.has_any(&["rc", "uc", "ud", "cm", "rmpp"]) {
        return Err(HuntError::CannotRun(format!(
            "{} sends no RoCE packet, so there is nothing to disturb",
            scenario.name
        )));
    }
    let steps = baseline.steps.iter().take(scenario.steps.len());
    Ok(Targets {
        traffic_profile,
        steps: steps
            .map(|it| Duration::from_secs_f64(it.seconds))
            .collect(),
        link_actions: link_actions(place, scenario),
        prefix: unused_name_prefix(scenario),
        can_reboot: scenario.peers < 2 && !matches!(place, Place::Exec),
        has_kernel: matches!(place, Place::Guests(_)),
        is_simulated: matches!(place, Place::Simulator),
    })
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

/// The actions that interrupt a link in this place, each with its `side` key. `pause` is left out:
/// rxe ignores a pause, and the simulator treats a pause as a stall.
fn link_actions(place: &Place, scenario: &Scenario) -> Vec<(&'static str, String)> {
    let actions: &[_] = match place {
        Place::Simulator | Place::Guests(_) => &["link-down", "stall"],
        Place::Exec => &["link-down"],
        Place::Machine(_) => &[],
    };
    let sides = Side::all().take(scenario.hosts.len());
    let keys = Vec::from_iter(sides.map(|side| match scenario.hosts.len() {
        1 => String::new(),
        _ => format!(" side={side}"),
    }));
    let on_each_side = |&action| keys.iter().map(move |key| (action, key.clone()));
    actions.iter().flat_map(on_each_side).collect()
}
