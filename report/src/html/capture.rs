//! A capture's summary in HTML: as a page of its own, or as a section of a run's page.

use maud::{Markup, html};

use rockfall_clock::duration;

use super::{Section, banner, collapsed_text, page, sequence};
use crate::words::{counted, number};
use crate::{Packets, Timeline};
use rockfall_inspect::capture::Summary;

/// The HTML page on a capture. `name` is its file's name, for the title.
pub fn capture_page(name: &str, packets: &Packets) -> String {
    let summary = &packets.summary;
    let tone = match (summary.violations.is_empty(), summary.checked_packets) {
        (false, _) => "bad",
        (true, 0) => "unsure",
        (true, _) => "good",
    };
    let lead =
        html! { (banner(tone, &summary.conclusion(), &totals(summary))) (warnings(summary)) };
    let timeline = sequence::timeline(&Timeline::new(packets, None));
    let sections = [
        Section::new("timeline", "Timeline", timeline),
        Section::new("capture", "Connections", html! { pre { (summary) } }),
    ];
    page("capture", name, &lead, &sections)
}

pub(super) fn run_section(summary: &Summary) -> Markup {
    html! {
        @if summary.frames > 0 {
            p { (totals(summary)) " " b { (summary.conclusion()) "." } }
            (collapsed_text("Each kind of connection, and how it ended", &summary.to_string()))
        }
        (warnings(summary))
    }
}

fn totals(summary: &Summary) -> String {
    let connections = summary.connections.len() as u64 + summary.connections_omitted;
    let left_out = String::from_iter(summary.left_out().map(|line| format!(" {line}.")));
    format!(
        "{} in {}: {}, {} with a wrong ICRC, {}.{left_out}",
        counted(summary.frames, "frame"),
        duration::show_seconds(summary.seconds),
        counted(summary.roce_packets, "RoCE packet"),
        number(summary.bad_icrc),
        counted(connections, "connection"),
    )
}

fn warnings(summary: &Summary) -> Markup {
    html! { @for warning in &summary.warnings { p.hint { "Warning: " (warning) "." } } }
}
