//! From the evidence to the verdict and the record.
//!
//! `healthy` is the strongest thing a run can say, so every doubt leads to another verdict.

use std::time::Duration;

use rockfall_inspect::kernel_log::FindingKind;
use rockfall_inspect::record::{self, CheckKind, Record, Verdict};
use rockfall_lab::{Exit, Task};

use super::Halt;
use super::evidence::{Evidence, Hang, MOST_MOMENTS, Process, Reported, describes, seconds};
use super::judge::Judge;
use super::words;
use crate::file::Scenario;
use crate::file::condition::Claim;

/// A slow guest can sleep for seconds over a page of a program, and that is no hang.
const SHORTEST_STRAY_HANG: Duration = Duration::from_secs(10);

/// Fills in what was seen, and the verdict. `halt` is why the story stopped early, if it did.
pub(super) fn conclude(
    record: &mut Record,
    scenario: &Scenario,
    evidence: &Evidence,
    halt: Option<Halt>,
) {
    record.checks = checks(scenario, evidence, record.no_faults);
    record.rules = evidence.rules.clone();
    record.capture_origin = (evidence.epoch + evidence.origin.at).as_secs_f64();
    record.outages = evidence.chronicle.outages.clone();
    record.messages = evidence.chronicle.messages.clone();
    record.processes = evidence
        .processes
        .iter()
        .map(|(name, it)| process(name, it, scenario, evidence))
        .collect();
    record.apps = evidence.apps.values().cloned().collect();
    record.findings = evidence
        .findings
        .iter()
        .map(|it| finding(it, scenario, evidence))
        .collect();
    record.blocked_tasks = evidence.blocked_tasks.iter().map(task).collect();
    record.traces = evidence.traces.values().cloned().collect();
    record.traces.sort_by(|a, b| a.at.total_cmp(&b.at));
    record.counters = evidence.counters.clone();
    record.counters.retain(|_, value| *value > 0);
    record.stall = evidence.stall.clone().unwrap_or_default();
    (record.verdict, record.reason) = decide(record, scenario, evidence, halt);
}

fn decide(
    record: &Record,
    scenario: &Scenario,
    evidence: &Evidence,
    halt: Option<Halt>,
) -> (Verdict, String) {
    if let Some(Halt::Unfit(why)) = halt {
        return (Verdict::Skipped, why);
    }
    if let Some(finding) = record.findings.iter().find(|finding| !finding.described) {
        return reported(finding);
    }
    if evidence.stall.is_some()
        && !bug_claims(scenario).any(|claim| matches!(claim, Claim::Stalled(true)))
    {
        return (
            Verdict::Failed,
            "the simulator stalled: work is outstanding and nothing is pending".into(),
        );
    }
    let crashed = evidence
        .findings
        .iter()
        .any(|it| matches!(it.finding.kind, FindingKind::Oops | FindingKind::Panic));
    match halt {
        // A crash that the scenario describes is part of the story, and ends it.
        Some(Halt::PeerGone | Halt::Step(_)) if crashed => {}
        Some(halt) => return (Verdict::Inconclusive, halt.to_string()),
        None => {}
    }
    weigh_checks(record, evidence)
}

/// The verdict of a story that was played to its end.
fn weigh_checks(record: &Record, evidence: &Evidence) -> (Verdict, String) {
    if evidence.overflowed {
        return (
            Verdict::Inconclusive,
            format!(
                "a condition matched over {MOST_MOMENTS} times, which is more than is kept; narrow it"
            ),
        );
    }
    let of_kind = |kind| record.checks.iter().filter(move |check| check.kind == kind);
    let broken = |kind| {
        of_kind(kind)
            .find(|check| !check.holds)
            .map(|check| format!("line {}: {}; saw: {}", check.line, check.wanted, check.seen))
    };
    if let Some(check) = broken(CheckKind::Require) {
        return (
            Verdict::Inconclusive,
            format!("the trigger did not happen: {check}"),
        );
    }
    if let Some(check) = broken(CheckKind::Expect) {
        return (
            Verdict::Failed,
            format!("an expectation is broken: {check}"),
        );
    }
    let seen = of_kind(CheckKind::Symptom).any(|check| check.holds);
    match (seen, broken(CheckKind::Symptom), record.findings.first()) {
        (true, None, _) => (Verdict::Reproduced, "every symptom was seen".into()),
        (true, Some(check), _) => (
            Verdict::Inconclusive,
            format!("only some symptoms were seen; this was not: {check}"),
        ),
        (false, _, Some(finding)) => reported(finding),
        (false, symptom, None) => match doubt(record, evidence) {
            Some(doubt) => (Verdict::Inconclusive, doubt),
            None if symptom.is_some() => (Verdict::Healthy, "no symptom was seen".into()),
            None => (Verdict::Healthy, "every check holds".into()),
        },
    }
}

fn reported(finding: &record::Finding) -> (Verdict, String) {
    (
        Verdict::Failed,
        format!("the kernel reported: {}", finding.title),
    )
}

/// Why a hang may have been there and not been recognised.
fn doubt(record: &Record, evidence: &Evidence) -> Option<String> {
    record.processes.iter().find_map(|process| {
        let name = &process.name;
        match &process.hang {
            Some(hang) if hang.functions.is_empty() => Some(format!(
                "{name} was stuck, but not where the scenario looks; \
                 this kernel may have renamed or inlined that function"
            )),
            _ if evidence.processes[name].went_unseen => {
                Some(format!("the stack of {name} could not always be read"))
            }
            _ => None,
        }
    })
}

/// Whether a wait, a requirement or an expectation can ask this. In the control no rule fires.
pub(super) fn applies(claim: &Claim, control: bool) -> bool {
    !(control && matches!(claim, Claim::Hits(..)))
}

fn checks(scenario: &Scenario, evidence: &Evidence, control: bool) -> Vec<record::Check> {
    let judge = Judge {
        evidence,
        happenings: &scenario.happenings,
    };
    let judged = scenario.checks.iter().filter_map(|check| {
        let is_demand = matches!(check.kind, CheckKind::Require | CheckKind::Expect);
        let claims = check
            .claims
            .iter()
            .filter(|claim| applies(claim, control && is_demand));
        let claims: Vec<Claim> = claims.cloned().collect();
        let judgement = judge.all(&claims)?;
        Some(record::Check {
            kind: check.kind,
            line: check.line,
            wanted: check
                .say
                .clone()
                .unwrap_or_else(|| words::claims(&claims, &scenario.happenings)),
            seen: judgement.seen,
            holds: judgement.holds,
        })
    });
    judged.collect()
}

/// The claims of the symptoms and notes: all that is said of the bug.
fn bug_claims(scenario: &Scenario) -> impl Iterator<Item = &Claim> {
    let checks = scenario
        .checks
        .iter()
        .filter(|check| matches!(check.kind, CheckKind::Symptom | CheckKind::Note));
    checks.flat_map(|check| &check.claims)
}

fn finding(reported: &Reported, scenario: &Scenario, evidence: &Evidence) -> record::Finding {
    let Reported {
        peer,
        moment,
        finding,
    } = reported;
    let is_about_it = |claim: &Claim| matches!(claim, Claim::Happens(id, _) if describes(&scenario.happenings[*id], finding));
    record::Finding {
        kind: finding.kind.to_string(),
        title: finding.title.clone(),
        frames: finding.frames.clone(),
        workqueue: finding.workqueue.clone(),
        peer: peer + 1,
        at: evidence.seconds(moment.at),
        described: bug_claims(scenario).any(is_about_it),
    }
}

fn process(
    name: &str,
    process: &Process,
    scenario: &Scenario,
    evidence: &Evidence,
) -> record::Process {
    let (exit, signal) = match process.ended {
        Some((_, Exit::Code(code))) => (Some(code), None),
        Some((_, Exit::Signal(signal))) => (None, Some(signal)),
        None => (None, None),
    };
    record::Process {
        name: name.to_owned(),
        peer: process.peer + 1,
        started_at: evidence.seconds(process.started),
        ended_at: process.ended.map(|(at, _)| evidence.seconds(at)),
        exit,
        signal,
        output: process.last_lines.iter().cloned().collect(),
        threads: process.threads.iter().map(task).collect(),
        hang: hang(name, process, scenario).map(|(functions, hang)| record::Hang {
            functions: functions.to_vec(),
            at: evidence.seconds(hang.since),
            seconds: seconds(hang.length()),
            task: task(&hang.task),
            recovered_at: hang.left.map(|left| evidence.seconds(left)),
        }),
    }
}

/// Its longest hang that a condition describes, with the functions; or else a long one elsewhere.
fn hang<'a>(
    name: &str,
    process: &'a Process,
    scenario: &'a Scenario,
) -> Option<(&'a [String], &'a Hang)> {
    let wanted = || scenario.blocked_claims().filter(|(of, ..)| *of == name);
    let described = wanted().filter_map(|(_, functions, at_least)| {
        let hang = process.hangs.get(functions)?.longest()?;
        (hang.length() >= at_least).then_some((functions, hang))
    });
    let described = described.max_by_key(|(functions, hang)| (hang.length(), functions.len()));
    described.or_else(|| {
        let long = wanted()
            .map(|(.., at_least)| at_least)
            .fold(SHORTEST_STRAY_HANG, Duration::max);
        let hang = process
            .stuck
            .longest()
            .filter(|hang| hang.length() >= long)?;
        Some((&[][..], hang))
    })
}

fn task(task: &Task) -> record::Task {
    // Each line starts with `[<0>]`, where old kernels had the address.
    let frame = |line: &str| {
        line.split_once(">] ")
            .map_or(line, |(_, frame)| frame)
            .to_owned()
    };
    record::Task {
        pid: task.tid,
        name: task.name.clone(),
        state: task.state.to_string(),
        frames: task.stack.lines().map(frame).collect(),
    }
}
