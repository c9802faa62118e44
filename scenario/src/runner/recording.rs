//! Writing the evidence into the record, in the terms that `result.json` promises.

use std::time::Duration;

use rockfall_format::{Claim, Scenario};
use rockfall_lab::{Exit, Task, Waker};
use rockfall_report::record::{self, Record};

use super::blocked::{Hang, LongestHang, STUCK_AFTER, Wait};
use super::evidence::{Evidence, PeerFinding, ProcessEvidence, describes, seconds};
use super::judge::{Judge, applies};
use super::words;

/// If the waker was not traced, a wait that ends within this time of a signal counts as killed.
const SIGNAL_DELAY: Duration = Duration::from_secs(2);
/// The status of `timeout` when it has killed its command.
const TIMED_OUT: i32 = 124;

pub(super) fn fill(record: &mut Record, scenario: &Scenario, evidence: &Evidence) {
    record.checks = checks(scenario, evidence, record.no_faults);
    record.rules = evidence.rules.clone();
    let idle = (record.rules.iter()).filter(|rule| rule.hits == 0 && !record.no_faults);
    record.never_fired = idle.map(|rule| rule.name.clone()).collect();
    record.unasked_loss = evidence.lost.overload + evidence.lost.rule_memory;
    record.capture_origin = (evidence.epoch + evidence.origin.at).as_secs_f64();
    record.outages = evidence.event_log.outages.clone();
    record.host_events = evidence.event_log.host_events.clone();
    record.messages = evidence.event_log.messages.clone();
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
    record.hangs = task_hangs(scenario, evidence);
    record.blocked_tasks = evidence.blocked_tasks.iter().map(task).collect();
    record.traces = evidence.traces.values().cloned().collect();
    record.traces.sort_by(|a, b| a.at.total_cmp(&b.at));
    record.counters = evidence.counters.clone();
    record.counters.retain(|_, value| *value > 0);
    record.stall = evidence.stall.clone().unwrap_or_default();
}

fn checks(scenario: &Scenario, evidence: &Evidence, control: bool) -> Vec<record::RecordedCheck> {
    let judge = Judge::new(scenario, evidence);
    let judged = scenario.checks.iter().filter_map(|check| {
        let claims = check
            .claims
            .iter()
            .filter(|claim| applies(claim, control && check.kind.is_demand()));
        let claims: Vec<Claim> = claims.cloned().collect();
        let judgement = judge.all(&claims)?;
        Some(record::RecordedCheck {
            kind: check.kind,
            line: check.line,
            wanted: check
                .say
                .clone()
                .unwrap_or_else(|| words::claims(&claims, &scenario.events)),
            seen: judgement.seen,
            holds: judgement.holds,
        })
    });
    judged.collect()
}

/// The claims of the symptoms and notes, which together describe the bug.
pub(super) fn bug_claims(scenario: &Scenario) -> impl Iterator<Item = &Claim> {
    let checks = scenario
        .checks
        .iter()
        .filter(|check| !check.kind.is_demand());
    checks.flat_map(|check| &check.claims)
}

pub(super) fn finding(
    reported: &PeerFinding,
    scenario: &Scenario,
    evidence: &Evidence,
) -> record::RecordedFinding {
    let PeerFinding {
        peer,
        moment,
        finding,
        ..
    } = reported;
    let is_about_it = |claim: &Claim| matches!(claim, Claim::Happens(id, _) if describes(&scenario.events[*id], *peer, finding));
    record::RecordedFinding {
        kind: finding.kind.to_string(),
        title: finding.title.clone(),
        frames: finding.frames.clone(),
        workqueue: finding.workqueue.clone(),
        peer: peer + 1,
        at: evidence.seconds(moment.at),
        described: bug_claims(scenario).any(is_about_it),
        count: finding.count,
    }
}

fn process(
    name: &str,
    process: &ProcessEvidence,
    scenario: &Scenario,
    evidence: &Evidence,
) -> record::RecordedProcess {
    let (exit, signal) = match process.ended {
        Some((_, Exit::Code(code))) => (Some(code), None),
        Some((_, Exit::Signal(signal))) => (None, Some(signal)),
        None => (None, None),
    };
    record::RecordedProcess {
        name: name.to_owned(),
        peer: process.peer + 1,
        started_at: evidence.seconds(process.started),
        ended_at: process.ended.map(|(at, _)| evidence.seconds(at)),
        exit,
        signal,
        output: process.last_lines.iter().cloned().collect(),
        threads: process.threads.iter().map(task).collect(),
        hang: process_hang(name, process, scenario)
            .map(|(functions, (wait, whole))| hang(functions, wait, whole, evidence)),
    }
}

/// The longest hang, if it lasted `at_least` or long enough to count as stuck.
fn notable(longest: Option<&LongestHang>, at_least: Duration) -> Option<&(Wait, Hang)> {
    (longest?.get()).filter(|(wait, _)| wait.length() >= at_least.min(STUCK_AFTER))
}

/// The process's longest hang in the functions of a condition, or else a long hang elsewhere.
fn process_hang<'a>(
    name: &str,
    process: &'a ProcessEvidence,
    scenario: &'a Scenario,
) -> Option<(&'a [String], &'a (Wait, Hang))> {
    let wanted = || scenario.blocked_claims().filter(|(of, ..)| *of == name);
    let described = wanted().filter_map(|(_, functions, at_least)| {
        Some((functions, notable(process.hangs.get(functions), at_least)?))
    });
    let described = described.max_by_key(|(functions, it)| (it.0.length(), functions.len()));
    described.or_else(|| Some((&[][..], stray_hang(name, process, scenario)?)))
}

/// A hang of a process that is long enough for its conditions, wherever it was.
pub(super) fn stray_hang<'a>(
    name: &str,
    process: &'a ProcessEvidence,
    scenario: &Scenario,
) -> Option<&'a (Wait, Hang)> {
    let wanted = scenario.blocked_claims().filter(|(of, ..)| *of == name);
    let long = (wanted.map(|(.., at_least)| at_least)).fold(STUCK_AFTER, Duration::max);
    process
        .stuck
        .get()
        .filter(|(wait, _)| wait.length() >= long)
}

fn task_hangs(scenario: &Scenario, evidence: &Evidence) -> Vec<record::RecordedHang> {
    let mut hangs: Vec<record::RecordedHang> = Vec::new();
    for claim in scenario.task_claims() {
        if let Some((wait, whole)) = notable(evidence.task_hangs.get(&claim.id), claim.at_least) {
            let new = hang(&claim.functions, wait, whole, evidence);
            if hangs
                .iter()
                .all(|it| (it.task.pid, it.at) != (new.task.pid, new.at))
            {
                hangs.push(new);
            }
        }
    }
    hangs
}

/// `wait` is the part of `whole` that was spent in the functions.
pub(super) fn hang(
    functions: &[String],
    wait: &Wait,
    whole: &Hang,
    evidence: &Evidence,
) -> record::RecordedHang {
    let process = evidence
        .processes
        .values()
        .find(|it| it.owns(whole.peer, &whole.last.task));
    // The end of a process is noticed sooner than its next sample is taken.
    let ended = process
        .filter(|it| !it.left_children)
        .and_then(|it| it.ended);
    let left = whole.left.into_iter().chain(ended.map(|(at, _)| at)).min();
    let is_killed = match whole.last.waker {
        Some(waker) => waker == Waker::Signal,
        None => (left.zip(process)).is_some_and(|(left, it)| ended_near_signal(whole, left, it)),
    };
    let left = left.map(|left| evidence.seconds(left));
    let each = whole.waits().map(|wait| record::RecordedWait {
        at: evidence.seconds(wait.since),
        seconds: seconds(wait.length()),
        frames: task(&wait.task).frames,
    });
    record::RecordedHang {
        peer: whole.peer + 1,
        functions: functions.to_vec(),
        at: evidence.seconds(wait.since),
        seconds: seconds(wait.length()),
        task: task(&wait.task),
        recovered_at: left.filter(|_| !is_killed),
        killed_at: left.filter(|_| is_killed),
        killable: wait.is_killable(),
        waits: each.collect(),
    }
}

fn ended_near_signal(hang: &Hang, left: Duration, process: &ProcessEvidence) -> bool {
    let is_near =
        |at: Duration| at + SIGNAL_DELAY >= hang.last.last_seen && at <= left + SIGNAL_DELAY;
    let died = process.ended.is_some_and(|(at, exit)| {
        is_near(at) && matches!(exit, Exit::Signal(_) | Exit::Code(TIMED_OUT | 129..=192))
    });
    let is_near_signal = (process.signalled).map_or(died, |at| is_near(at) && at <= left);
    is_near_signal && !hang.last.outlived_kill
}

fn task(task: &Task) -> record::RecordedTask {
    // Each line starts with `[<0>]`, where old kernels had the address.
    let frame = |line: &str| {
        line.split_once(">] ")
            .map_or(line, |(_, frame)| frame)
            .to_owned()
    };
    record::RecordedTask {
        pid: task.tid,
        name: task.name.clone(),
        state: task.state.to_string(),
        frames: task.stack.lines().map(frame).collect(),
    }
}
