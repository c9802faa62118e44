//! The top of a run's page: the verdict, what was expected, and the checks behind it.

use maud::{Markup, html};

use super::banner;
use crate::record::{CheckKind, Record, RecordedCheck, Verdict};
use crate::words::seen;

pub(super) fn lead(record: &Record) -> Markup {
    html! {
        (verdict(record))
        @if let Some(about) = &record.about { p.about { (about) } }
        @if !record.checks.is_empty() {
            table #checks {
                tr { th { "Check" } th { "Looked for" } th { "Found" } th { "What was there" } }
                @for it in &record.checks { (check(it)) }
            }
        }
        @if let Some(recovery) = &record.recovery {
            table #recovery {
                tr { th { "Sound" } th { "After the last step" } }
                @for (is_good, text) in recovery.results() {
                    tr {
                        td.word { @if is_good { span.key.good { "yes" } } @else { span.key.bad { "no" } } }
                        td { (text) }
                    }
                }
            }
        }
        @if !record.stall.is_empty() {
            p { "The simulator stalled. Nothing is pending that could finish this work:" }
            pre { (record.stall.join("\n")) }
        }
        @for app in &record.apps {
            @if let Some(error) = &app.error { p { b { (app.name) } " failed: " (error) } }
        }
    }
}

/// The banner's colour shows the peer's health, and not whether the verdict was expected: a
/// reproduced bug is always red.
fn verdict(record: &Record) -> Markup {
    let (tone, word, meaning) = match record.verdict {
        Verdict::Reproduced => ("bad", "Reproduced", "The bug showed"),
        Verdict::Healthy => ("good", "Healthy", "Nothing went wrong"),
        Verdict::Failed => (
            "bad",
            "Failed",
            "Something went wrong that the scenario is not about",
        ),
        Verdict::Inconclusive => (
            "unsure",
            "Inconclusive",
            "This run says nothing about the bug",
        ),
        Verdict::Skipped => ("unsure", "Skipped", "The scenario cannot run here"),
    };
    let place = record.whereabouts();
    let expectation = match record.verdict == record.expected {
        true => "as expected".to_owned(),
        false => format!("but {} was expected", record.expected),
    };
    let control = match record.no_faults {
        true => " This is the control: the same steps, with no faults.",
        false => "",
    };
    let text = format!("{meaning}: {}.{control}", record.reason);
    banner(tone, &format!("{word}{place}, {expectation}"), &text)
}

fn check(check: &RecordedCheck) -> Markup {
    let (kind, tone) = match (check.kind, check.holds) {
        (CheckKind::Require, holds) => ("Trigger", if holds { "good" } else { "bad" }),
        (CheckKind::Expect, holds) => ("Must hold", if holds { "good" } else { "bad" }),
        (CheckKind::Symptom, holds) => ("Symptom", if holds { "bad" } else { "good" }),
        (CheckKind::Note, _) => ("Note", "plain"),
    };
    html! {
        tr {
            td.word title={ "line " (check.line) " of the scenario" } { (kind) }
            td { (check.wanted) }
            td.word { span.key.(tone) { @if check.holds { "yes" } @else { "no" } } }
            td { (seen(&check.seen)) }
        }
    }
}
