//! The result of one run, for people: the evidence that matters, the checks, and last the verdict.

use console::{Color, style};
use rockfall_clock::duration::show_seconds;
use rockfall_inspect::distinct;
use rockfall_inspect::kernel_log::FindingKind;

use crate::record::{Record, RecordedFinding, RecordedHang, RecordedProcess, Verdict};
use crate::text::{columns, printable};
use crate::words::counted;
use crate::{Packets, Timeline};

/// The outer frames of a stack are the same in every hang. `result.json` has all frames.
const FRAMES_SHOWN: usize = 16;
const LINES_SHOWN: usize = 8;
const FINDINGS_SHOWN: usize = 3;
const HOST_EVENTS_SHOWN: usize = 10;
const STUCK_SHOWN: usize = 4;
const WAITS_SHOWN: usize = 8;
const FRAMES_SHOWN_PER_WAIT: usize = 3;

/// All about a run: its title, its timeline, the [`details`], the replay command and the [`verdict`].
pub fn whole_run(record: &Record, packets: &Packets) -> String {
    let Record {
        scenario, title, ..
    } = record;
    let mut text = format!(
        "{scenario}: {title}\n{}",
        Timeline::new(packets, Some(record))
    );
    text += &details(record);
    if !record.replay.is_empty() {
        text += &format!("\nreplay: {}\n", record.replay);
    }
    printable(&text) + &verdict(record)
}

/// The evidence and the checks, as paragraphs.
pub fn details(record: &Record) -> String {
    let process_hang_text =
        |it: &RecordedProcess| Some(hang_text(record, &it.name, it.hang.as_ref()?));
    let mut parts = Vec::from_iter(record.processes.iter().filter_map(process_hang_text));
    parts.extend(
        record
            .hangs
            .iter()
            .map(|it| hang_text(record, "A task", it)),
    );
    parts.extend(findings(record));
    parts.extend(recovery_stacks(record));
    if !record.stall.is_empty() {
        parts.push(format!(
            "The simulator stalled. Nothing is pending, and this is outstanding:\n{}",
            indent(&record.stall)
        ));
    }
    if matches!(record.verdict, Verdict::Inconclusive | Verdict::Failed) {
        parts.extend(record.processes.iter().filter_map(last_output));
        parts.extend(
            record
                .apps
                .iter()
                .filter_map(|app| Some(format!("{} failed: {}\n", app.name, app.error.as_ref()?))),
        );
    }
    parts.extend([host_events(record), traces(record), checks(record)]);
    parts.retain(|part| !part.is_empty());
    let paragraphs = parts.iter().map(|part| format!("\n{part}"));
    printable(&String::from_iter(paragraphs))
}

/// The verdict, where it was reached, and why.
pub fn verdict(record: &Record) -> String {
    let colour = match record.verdict {
        verdict if verdict == record.expected => Color::Green,
        Verdict::Inconclusive | Verdict::Skipped => Color::Yellow,
        _ => Color::Red,
    };
    let place = record.whereabouts();
    let expectation_note = if colour == Color::Red {
        format!(" (expected {})", record.expected)
    } else {
        String::new()
    };
    let (reason, unfired_rules) = (&record.reason, record.idle_rules());
    let rest = printable(&format!(
        "{place}{expectation_note}: {reason}{unfired_rules}"
    ));
    format!("{}{rest}\n", style(record.verdict).bold().fg(colour))
}

pub(crate) fn hang_text(record: &Record, who: &str, hang: &RecordedHang) -> String {
    let frames = Vec::from_iter(hang.task.frames.iter().map(|it| record.with_source(it)));
    let mut text = format!(
        "{who} ({}){} was stuck for {}, in state {}{}:\n{}",
        hang.task.name,
        hang.whereabouts(),
        show_seconds(hang.seconds),
        hang.task.state,
        hang.kind_of_sleep(),
        stack_text(&frames)
    );
    if hang.waits.len() > 1 {
        let latest = &hang.waits[hang.waits.len().saturating_sub(WAITS_SHOWN)..];
        text += "Its waits:\n";
        for wait in latest {
            let frames = wait.frames.iter().take(FRAMES_SHOWN_PER_WAIT);
            let functions = Vec::from_iter(frames.filter_map(|it| it.split('+').next()));
            let (at, length) = (wait.at, show_seconds(wait.seconds));
            text += &format!(
                "    from {at:.1} s, for {length}: {}\n",
                functions.join(" < ")
            );
        }
    }
    text + &hang.ending() + "\n"
}

/// The first few distinct hangs that the probes found, and the first few findings meanwhile.
fn recovery_stacks(record: &Record) -> Vec<String> {
    let Some(recovery) = &record.recovery else {
        return Vec::new();
    };
    let stuck = distinct(&recovery.stuck, |it| &it.task.frames);
    let stuck = stuck.iter().take(STUCK_SHOWN);
    let stuck = stuck.map(|(it, _)| hang_text(record, "After the last step, a task", it));
    let findings = recovery.findings.iter().take(FINDINGS_SHOWN).map(finding);
    stuck.chain(findings).collect()
}

/// One finding of each kind, up to `FINDINGS_SHOWN`. A finding that no check describes comes first,
/// because it decides the verdict.
fn findings(record: &Record) -> Vec<String> {
    let mut kinds = distinct(&record.findings, |it| (&it.kind, it.described));
    kinds.sort_by_key(|(it, _)| it.described);
    // The kernel's reports of a blocked task add nothing to the stack of a hang.
    let has_hang = record.processes.iter().any(|it| it.hang.is_some());
    let blocked_task_kinds =
        [FindingKind::HungTask, FindingKind::CmDestroyIdWaitTimeout].map(FindingKind::name);
    kinds.retain(|(it, _)| !(has_hang && it.described && blocked_task_kinds.contains(&&*it.kind)));
    let shown = kinds.into_iter().take(FINDINGS_SHOWN);
    shown.map(|(it, _)| finding(it)).collect()
}

fn finding(finding: &RecordedFinding) -> String {
    let who = finding.reporter();
    let workqueue = finding
        .workqueue
        .as_ref()
        .map(|work| format!("    Workqueue: {work}\n"))
        .unwrap_or_default();
    format!(
        "{who} reported, at {:.1} s: {}\n{workqueue}{}",
        finding.at,
        finding.title,
        stack_text(&finding.frames)
    )
}

fn last_output(process: &RecordedProcess) -> Option<String> {
    let lines = &process.output[process.output.len().saturating_sub(LINES_SHOWN)..];
    (!lines.is_empty()).then(|| format!("The last that {} wrote:\n{}", process.name, indent(lines)))
}

/// An event that failed or never finished comes first, because it decides the verdict.
fn host_events(record: &Record) -> String {
    let mut events = Vec::from_iter(&record.host_events);
    events.sort_by_key(|it| it.happened_at.is_some() && it.failure.is_none());
    let rows = events.iter().take(HOST_EVENTS_SHOWN).map(|it| {
        let host = record.nic_name(it.peer, it.nic());
        let what = format!("{} on {host}", it.event);
        vec![format!("at {:.1} s", it.at), what, it.outcome()]
    });
    let text = columns(&Vec::from_iter(rows));
    match events.len().saturating_sub(HOST_EVENTS_SHOWN) as u64 {
        0 => text,
        more => format!("{text}and {}\n", counted(more, "more host event")),
    }
}

fn traces(record: &Record) -> String {
    let heading = ["TRACE", "FUNCTION", "CALLS", "MEDIAN", "P90", "MAX"]
        .map(String::from)
        .to_vec();
    let timed = record.traces.iter().filter(|trace| trace.median.is_some());
    let rows = timed.map(|trace| {
        let times = [trace.median, trace.p90, trace.max]
            .into_iter()
            .flatten()
            .map(show_seconds);
        [
            trace.name.clone(),
            trace.function.clone(),
            trace.calls.to_string(),
        ]
        .into_iter()
        .chain(times)
        .collect()
    });
    let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
    if rows.len() > 1 {
        columns(&rows)
    } else {
        String::new()
    }
}

/// The checks, and each rule that never fired: a fault that did not happen must not look like a
/// pass.
fn checks(record: &Record) -> String {
    // The steps that did not run might have met a demand.
    let stopped_early = record.steps.last().is_some_and(|step| !step.ok);
    let rows = record.checks.iter().map(|check| {
        let answer = match (check.kind.is_demand(), check.holds) {
            (true, true) => "holds",
            (true, false) if stopped_early => "not met",
            (true, false) => "BROKEN",
            (false, true) => "seen",
            (false, false) => "not seen",
        };
        vec![
            check.kind.to_string(),
            answer.to_owned(),
            format!("{} ({})", check.wanted, check.seen),
        ]
    });
    let unfired_rules = record
        .rules
        .iter()
        .filter(|rule| rule.hits == 0 && !record.no_faults);
    let unfired_rules = unfired_rules.map(|rule| {
        vec![
            "rule".into(),
            "never fired".into(),
            format!("{} ({} matches)", rule.rule, rule.matches),
        ]
    });
    let probes = record.recovery.iter().flat_map(|it| it.results());
    let probes = probes.map(|(is_good, text)| {
        let answer = if is_good { "holds" } else { "BROKEN" };
        vec!["probe".into(), answer.into(), text]
    });
    columns(&rows.chain(unfired_rules).chain(probes).collect::<Vec<_>>())
}

fn stack_text(frames: &[String]) -> String {
    let more = (frames.len() > FRAMES_SHOWN).then_some("    ...\n");
    indent(&frames[..frames.len().min(FRAMES_SHOWN)]) + more.unwrap_or_default()
}

fn indent(lines: &[String]) -> String {
    lines.iter().map(|line| format!("    {line}\n")).collect()
}
