//! What a capture holds: a page of its own, or a section of a run's.

use maud::{Markup, html};

use super::{Section, banner, folded, page, sequence};
use crate::capture::Summary;
use crate::report::words::{counted, number, span};
use crate::report::{Packets, Timeline};

/// The report on the capture in the file of that name.
pub fn capture_page(name: &str, packets: &Packets) -> String {
    let summary = &packets.summary;
    let tone = if summary.violations.is_empty() {
        "good"
    } else {
        "bad"
    };
    let lead = html! { (banner(tone, &violations(summary), &totals(summary))) (warnings(summary)) };
    let timeline = sequence::timeline(&Timeline::new(packets, None));
    let sections = [
        Section::new("timeline", "Timeline", timeline),
        Section::new("capture", "Connections", html! { pre { (summary) } }),
    ];
    page("capture", name, &lead, &sections)
}

pub(super) fn of_run(summary: &Summary) -> Markup {
    html! {
        @if summary.frames > 0 {
            p { (totals(summary)) " " b { (violations(summary)) "." } }
            (folded("Each kind of connection, and how it ended", &summary.to_string()))
        }
        (warnings(summary))
    }
}

fn violations(summary: &Summary) -> String {
    match summary.violations.len() as u64 + summary.violations_omitted {
        0 => "No protocol violation".to_owned(),
        count => counted(count, "protocol violation"),
    }
}

fn totals(summary: &Summary) -> String {
    let connections = summary.connections.len() as u64 + summary.connections_omitted;
    format!(
        "{} in {}: {}, {} with a wrong ICRC, {}.",
        counted(summary.frames, "frame"),
        span(summary.seconds),
        counted(summary.roce_packets, "RoCE packet"),
        number(summary.bad_icrc),
        counted(connections, "connection"),
    )
}

fn warnings(summary: &Summary) -> Markup {
    html! { @for warning in &summary.warnings { p.hint { "Warning: " (warning) "." } } }
}
