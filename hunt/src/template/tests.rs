use std::path::Path;

use rockfall_fault::{Direction, HostEventKind};
use rockfall_format::Settings;
use rockfall_report::record::KernelBuild;
use rockfall_scenario::library::LIBRARY;
use serde_json::{from_value, json};

use super::*;
use crate::baseline::targets_of;
use crate::draw::TrialPlace;
use crate::schedule::Teardown;
use crate::traffic_profile::{FrameCount, TrafficProfile};

/// The record of a run in which each step took a second and had ten frames, and every process ended.
fn baseline_of(scenario: &Scenario) -> Record {
    let step = |index: usize| json!({ "line": 1, "at": index, "after_frame": index * 10, "seconds": 1, "text": "a step", "ok": true });
    let process = |action: &StepAction| match action {
        StepAction::Start(it) => Some(
            json!({ "name": it.name, "started_at": 0, "ended_at": 1, "exit": 0, "output": [] }),
        ),
        _ => None,
    };
    Record {
        steps: from_value((0..scenario.steps.len()).map(step).collect()).unwrap(),
        processes: from_value(scenario.actions().filter_map(process).collect()).unwrap(),
        kernel: Some(KernelBuild::default()),
        ..Record::default()
    }
}

fn traffic_profile() -> TrafficProfile {
    let counts = ["cm.req", "cm.rep", "cm.rtu", "rc.send"].map(|pattern| FrameCount {
        pattern,
        direction: Direction::In,
        frames: 3,
    });
    TrafficProfile {
        traffic: counts.into(),
        ..TrafficProfile::default()
    }
}

/// One trial that cannot be read would end a whole hunt.
#[test]
fn every_trial_of_every_workload_is_a_valid_scenario() {
    for workload in LIBRARY.iter().filter(|it| it.category == "workloads") {
        let (source, settings) = (workload.source(), Settings::default());
        let scenario = rockfall_scenario::read(&source, &settings).unwrap();
        let hunt = Hunt {
            source: &source,
            settings: &settings,
            place: &Place::Exec,
            seeds: 1,
            shard: "1/1".parse().unwrap(),
            time_limit: None,
            jobs: None,
            known_is_new: false,
            blind: false,
            keep_going: false,
            folder: Path::new(""),
            interrupted: &AtomicBool::new(false),
        };
        let baseline = baseline_of(&scenario);
        let template = TrialTemplate::new(&hunt, &scenario, &baseline, 0).unwrap();
        for place in [TrialPlace::Guests, TrialPlace::Exec] {
            let targets = targets_of(place, &scenario, &baseline, 0, traffic_profile());
            assert!(targets.host_events.contains(&HostEventKind::MtuChange));
            for schedule in (1..=150).map(|seed| targets.draw(seed)) {
                let mut simpler = schedule.simpler(0);
                let (shrunk, single) = (simpler.pop().unwrap(), simpler.pop().unwrap());
                let single = simpler.into_iter().nth(1).unwrap_or(single);
                for plan in [schedule, shrunk, single].map(|it| template.trial(1, it)) {
                    if let Err(error) = rockfall_scenario::read_edited(&source, &plan.document) {
                        panic!("{}: {:?}: {error}", workload.name, plan.schedule);
                    }
                }
            }
        }
    }
}

#[test]
fn a_stall_gets_time_to_take_effect_before_a_kill() {
    let fault = |name: &str, action| ScheduledFault {
        name: name.into(),
        action,
        step: 0,
        harm: Harm::default(),
    };
    let teardown = FaultAction::Teardown(Teardown {
        process: "app".into(),
        kills: true,
        follows: Some("first".into()),
        packets: 1,
    });
    let own_kill = [StepTable {
        kill: literal("app"),
        ..StepTable::default()
    }];
    for (rule, pauses) in [("stall after=1ms", true), ("link-down after=1ms", false)] {
        let rule = fault("first", FaultAction::Rule(rule.into()));
        let with_teardown = vec![rule.clone(), fault("second", teardown.clone())];
        for (faults, replacement) in [(vec![rule], &own_kill[..]), (with_teardown, &[])] {
            let schedule = FaultSchedule::of(faults);
            let mut list = StepList::new(Participants::default(), &schedule);
            list.add(schedule.faults.iter(), replacement);
            let kill = list.steps.iter().position(|it| it.kill.is_some()).unwrap();
            assert_eq!(list.steps[kill - 1].sleep.is_some(), pauses, "{schedule:?}");
        }
    }
}
