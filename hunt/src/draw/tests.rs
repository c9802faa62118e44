use std::collections::BTreeSet;

use rockfall_fault::Rule;
use rockfall_report::record::{Record, RecordedRule};

use super::*;
use crate::guidance::Guidance;
use crate::traffic_profile::PrivateByte;

/// A baseline that connects in its set-up, and then sends and reads.
fn targets(place: TrialPlace) -> Targets {
    let counts = |patterns: &[&'static str]| {
        Vec::from_iter(patterns.iter().map(|pattern| FrameCount {
            pattern,
            direction: Direction::In,
            frames: 3,
        }))
    };
    let counting = VerbCount::counting_rules("hunt-").faults;
    let counted = counting.into_iter().map(|it| RecordedRule {
        name: it.name,
        rule: String::new(),
        matches: 2 * u64::from(place == TrialPlace::Exec),
        hits: 0,
    });
    let record = Record {
        rules: counted.collect(),
        ..Record::default()
    };
    Targets {
        place,
        traffic_profile: TrafficProfile {
            setup: counts(&["arp", "cm.req", "cm.rep", "cm.rtu"]),
            traffic: counts(&["ud", "rc.send", "rc.read-response"]),
            private_bytes: vec![PrivateByte {
                pattern: "cm.rep",
                offset: 8,
                value: 4,
            }],
            ..TrafficProfile::default()
        },
        steps: vec![Duration::ZERO, Duration::from_secs(3), Duration::ZERO],
        first_step: 1,
        process_waits: vec![ProcessWait {
            step: 1,
            process: "io".into(),
            frames: 9,
        }],
        hosts: 2,
        port_keys: vec![" side=a".into(), " side=b nic=2".into()],
        host_events: match place {
            TrialPlace::Simulator => Vec::new(),
            _ => vec![HostEventKind::MtuChange, HostEventKind::DeviceRemoval],
        },
        verbs: VerbCount::of(&record, "hunt-"),
        prefix: "hunt-".into(),
        can_reboot: true,
    }
}

/// The faults of many seeds.
fn drawn(place: TrialPlace) -> Vec<ScheduledFault> {
    let targets = targets(place);
    (1..=2000)
        .flat_map(|seed| targets.draw(seed).faults)
        .collect()
}

fn rules(place: TrialPlace) -> impl Iterator<Item = String> {
    let actions = drawn(place).into_iter().map(|it| it.action);
    actions
        .filter(FaultAction::is_rule)
        .map(|it| it.to_string())
}

#[test]
fn every_rule_parses_and_a_reject_hits_only_the_first_try() {
    let places = [TrialPlace::Simulator, TrialPlace::Exec, TrialPlace::Guests];
    for rule in places.into_iter().flat_map(rules) {
        assert!(rule.parse::<Rule>().is_ok(), "{rule}");
        assert!(
            !rule.starts_with("reject") || rule.contains("round=1"),
            "{rule}"
        );
    }
}

#[test]
fn each_place_gets_the_faults_that_work_there() {
    let special = [
        "complete",
        "fail",
        "flood",
        "raise mtu-change",
        "set",
        "stall",
    ];
    for (place, expected) in [
        (TrialPlace::Simulator, &["set", "stall"][..]),
        (
            TrialPlace::Exec,
            &["complete", "fail", "raise mtu-change", "set"],
        ),
        (
            TrialPlace::Guests,
            &["flood", "raise mtu-change", "set", "stall"],
        ),
    ] {
        let kinds = BTreeSet::from_iter(drawn(place).iter().map(|it| it.action.kind()));
        let kinds = special.into_iter().filter(|it| kinds.contains(*it));
        assert_eq!(Vec::from_iter(kinds), expected);
    }
}

#[test]
fn on_a_kernel_no_fault_is_in_the_setup_or_aimed_by_the_clock() {
    assert!(drawn(TrialPlace::Guests).iter().all(|it| it.step >= 1));
    for rule in rules(TrialPlace::Guests) {
        let after = rule.split(' ').find_map(|it| it.strip_prefix("after="));
        assert!(matches!(after, None | Some("0s" | "1ms")), "{rule}");
    }
}

#[test]
fn a_handshake_that_only_the_setup_had_is_aimed_at() {
    let older = "set cm.rep dir=in private-data=03 offset=8";
    assert!(rules(TrialPlace::Guests).any(|it| it == older));
}

#[test]
fn no_gid_is_changed_in_a_trial_that_removes_a_device() {
    let targets = Targets {
        host_events: vec![HostEventKind::GidChange, HostEventKind::DeviceRemoval],
        ..targets(TrialPlace::Guests)
    };
    let events = BTreeSet::from_iter((1..=500).map(|seed| {
        let kinds = targets.draw(seed).kinds();
        ["raise gid-change", "raise device-removal"].map(|it| kinds.contains(it))
    }));
    assert_eq!(
        events,
        [[false, false], [false, true], [true, false]].into()
    );
}

#[test]
fn a_host_event_is_first_shrunk_to_its_shortest_form_before_the_work() {
    let is_long_removal = |it: &ScheduledFault| {
        let text = it.action.to_string();
        text.contains("rc.") && text.ends_with("event=device-removal side=a for=65s")
    };
    let faults = drawn(TrialPlace::Guests).into_iter();
    let simpler = FaultSchedule::of(faults.filter(is_long_removal).take(1)).simpler(2);
    let faults = simpler.iter().flat_map(|it| &it.faults);
    let simplest = ("raise event=device-removal side=a for=1s".to_owned(), 2);
    assert!(simpler[0].faults.is_empty());
    assert!(
        faults
            .map(|it| (it.action.to_string(), it.step))
            .eq([simplest])
    );
}

#[test]
fn a_kind_of_fault_that_always_fails_is_drawn_much_less_often() {
    let (targets, mut guidance) = (targets(TrialPlace::Guests), Guidance::default());
    let floods = |guidance: &Guidance| {
        let schedules = (1..=300).map(|seed| guidance.schedule(seed, &targets));
        schedules.filter(|it| it.kinds().contains("flood")).count()
    };
    let before = floods(&guidance);
    let flood = drawn(TrialPlace::Guests)
        .into_iter()
        .find(|it| it.action.kind() == "flood");
    (0..9).for_each(|_| guidance.note_trial(&FaultSchedule::of(flood.clone()), true));
    let after = floods(&guidance);
    assert!(
        0 < after && after < before / 4,
        "{before}, and then {after}"
    );
}
