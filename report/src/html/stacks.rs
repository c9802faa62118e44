//! Kernel stacks: those of a run, and the page on a kernel log.

use maud::{Markup, html};

use rockfall_clock::duration;
use rockfall_inspect::distinct;
use rockfall_inspect::kernel_log::{self, Signature, symbol_is};

use super::{Section, banner, page};
use crate::record::{Record, RecordedFinding, RecordedHang, RecordedTask, Verdict};
use crate::words::counted;

/// The most distinct stacks that one list shows.
const MAX_STACKS: usize = 20;
const HOW_TO_READ: &str =
    "A stack reads from the top: each function was called by the one below it.";

pub(super) fn run_section(record: &Record) -> Markup {
    let mut findings = distinct(&record.findings, |it| (it.peer, &it.kind, &it.frames));
    // A finding that no check describes comes first, because it decides the verdict.
    findings.sort_by_key(|(finding, _)| finding.described);
    let tasks = distinct(&record.blocked_tasks, |task| &task.frames);
    let is_unexplained = record.verdict != Verdict::Healthy
        && findings.is_empty()
        && record.hangs.is_empty()
        && record.processes.iter().all(|it| it.hang.is_none());
    let recovery = record.recovery.iter();
    let stuck = recovery.clone().flat_map(|it| &it.stuck);
    let stuck = distinct(stuck, |it| &it.task.frames);
    let stacks = html! {
        @for process in &record.processes {
            @if let Some(it) = &process.hang { (hang_markup(&process.name, it)) }
        }
        @for it in &record.hangs { (hang_markup(&it.task.name, it)) }
        (first_stacks(&findings, finding))
        (first_stacks(&stuck, |it, _| hang_markup(&format!("After the last step, {}", it.task.name), it)))
        @for it in recovery.flat_map(|it| &it.findings).take(MAX_STACKS) { (finding(it, 1)) }
        @for process in record.processes.iter().filter(|it| !it.threads.is_empty()) {
            details open[is_unexplained] {
                summary { "The threads of " (process.name) ", which was still running at the end" }
                (first_stacks(&distinct(&process.threads, |task| &task.frames), task))
            }
        }
        @if !tasks.is_empty() {
            details {
                summary { "Every task that was in state D (" (record.blocked_tasks.len()) ")" }
                (first_stacks(&tasks, task))
            }
        }
    };
    html! { @if !stacks.0.is_empty() { p.hint { (HOW_TO_READ) } (stacks) } }
}

fn first_stacks<T>(items: &[(&T, u64)], show: impl Fn(&T, u64) -> Markup) -> Markup {
    html! {
        @for (item, count) in items.iter().take(MAX_STACKS) { (show(item, *count)) }
        @if items.len() > MAX_STACKS {
            p.hint { "Not shown: " (counted((items.len() - MAX_STACKS) as u64, "other stack")) "." }
        }
    }
}

fn hang_markup(who: &str, hang: &RecordedHang) -> Markup {
    let RecordedTask {
        pid,
        name,
        state,
        frames,
    } = &hang.task;
    html! {
        h3 { (who) (hang.whereabouts()) " was blocked for " (duration::show_seconds(hang.seconds)) }
        p {
            "Its thread " code { (name) } " (" (pid) ") was in state " (state) (hang.kind_of_sleep())
            ", from " (duration::show_seconds(hang.at)) " on. " (hang.ending())
        }
        (stack(None, frames, &hang.functions))
        @if hang.waits.len() > 1 {
            details {
                summary { "Each of its " (hang.waits.len()) " waits" }
                @for wait in hang.waits.iter().rev().take(MAX_STACKS).rev() {
                    p { "From " (duration::show_seconds(wait.at)) ", for " (duration::show_seconds(wait.seconds)) ":" }
                    (stack(None, &wait.frames, &hang.functions))
                }
            }
        }
    }
}

fn finding(finding: &RecordedFinding, count: u64) -> Markup {
    html! {
        h3 { (finding.reporter()) " reported: " (finding.kind) }
        p {
            code { (finding.title) } " at " (duration::show_seconds(finding.at)) (repeat_count_text(count - 1 + finding.count)) "."
            @if !finding.described { " The scenario does not describe this." }
        }
        (stack(finding.workqueue.as_deref(), &finding.frames, &[]))
    }
}

fn task(task: &RecordedTask, count: u64) -> Markup {
    html! {
        p {
            code { (task.name) } " (" (task.pid) "), in state " (task.state)
            @if count > 1 { ", and " (counted(count - 1, "other task")) " with this stack" }
        }
        (stack(None, &task.frames, &[]))
    }
}

fn repeat_count_text(count: u64) -> Markup {
    html! { @if count > 1 { ", and " (counted(count - 1, "more time")) } }
}

fn stack(workqueue: Option<&str>, frames: &[String], marked: &[String]) -> Markup {
    let is_marked = |frame: &str| {
        let symbol = frame.split('+').next().unwrap_or(frame);
        marked.iter().any(|function| symbol_is(symbol, function))
    };
    html! {
        @if !frames.is_empty() {
            pre.stack {
                @if let Some(work) = workqueue { i { "Workqueue: " (work) } "\n" }
                @for frame in frames {
                    @if is_marked(frame) { mark { (frame) } } @else { (frame) }
                    "\n"
                }
            }
        }
    }
}

/// The HTML page on a kernel log. `name` is its file's name, for the title.
pub fn log_page(name: &str, log: &kernel_log::PastedLog, signatures: &[Signature]) -> String {
    let best = |finding| Signature::best(signatures, finding);
    let mut findings = Vec::from_iter(log.findings.iter().map(|it| (it, it.count)));
    findings.sort_by_cached_key(|(finding, _)| best(finding).is_none());
    let headline = counted(findings.len() as u64, "finding");
    let lead = match findings.first().map(|(finding, _)| best(finding)) {
        None => banner(
            "good",
            "No finding",
            "The log has no kernel report and no stack of a busy task.",
        ),
        Some(None) => banner("bad", &headline, "No bundled scenario recreates this."),
        Some(Some(it)) => banner(
            "bad",
            &headline,
            &format!("Try: rockfall run {}", it.scenario),
        ),
    };
    let body = html! {
        @if !findings.is_empty() {
            p.hint { (HOW_TO_READ) }
            (first_stacks(&findings, |finding, count| log_finding(finding, count, signatures)))
        }
        @for omission in log.omissions() { p.hint { (omission) } }
    };
    let sections = [Section::new("stacks", "Findings", body)];
    page("kernel log", name, &lead, &sections)
}

fn log_finding(finding: &kernel_log::Finding, count: u64, signatures: &[Signature]) -> Markup {
    let matching = Signature::matching(signatures, finding);
    let marked = matching.iter().flat_map(|it| it.functions_in(finding));
    let marked = Vec::from_iter(marked.map(str::to_owned));
    html! {
        h3 { (finding.kind) }
        p { code { (finding.title) } " on line " (finding.line) (repeat_count_text(count)) "." }
        (stack(finding.workqueue.as_deref(), &finding.shown_frames(), &marked))
        @for signature in matching {
            p {
                "Try " code { "rockfall run " (signature.scenario) }
                ". The match rests on " (signature.grounds(finding)) "."
                @if let Some(fidelity) = signature.fidelity_in_words(finding) { " " (fidelity) }
            }
        }
    }
}
