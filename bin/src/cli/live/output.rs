//! Reports and events, as text for a person.

use std::fmt::Display;

use rockfall_fault::Nic;
use rockfall_host::control::{AppReport, RuleReport, Stats};
use rockfall_host::{LinkStatus, TimedEvent};
use serde::Serialize;

use super::Failure;
use crate::cli::text::{json_line, note, one_line, print_unless_closed};

/// Prints a result, as a line of JSON or as text. Returns `false` if the reader has gone.
pub(super) fn report(
    json: bool,
    value: &impl Serialize,
    text: impl FnOnce() -> Vec<String>,
) -> Result<bool, Failure> {
    print_unless_closed(&match json {
        true => json_line(value)?,
        false => text().iter().map(|line| one_line(line) + "\n").collect(),
    })
}

pub(super) fn event_line(timed_event: &TimedEvent) -> String {
    format!("{:11.6}  {}", timed_event.time, timed_event.event)
}

/// The apps, the links and the rules, and then the counters that are not zero.
pub(super) fn summary(stats: &Stats) -> Vec<String> {
    let mut lines: Vec<_> = stats.apps.iter().map(app_line).collect();
    lines.extend(stats.links.iter().map(link_line));
    if !stats.rules.is_empty() {
        lines.push(String::new());
        lines.extend(rule_table(&stats.rules));
    }
    let counters = stats.counters.iter().filter(|&(_, &count)| count > 0);
    let counters = Vec::from_iter(counters.map(|(name, count)| format!("{count:>9}  {name}")));
    if !counters.is_empty() {
        lines.push(String::new());
        lines.extend(counters);
    }
    lines
}

fn app_line(app: &AppReport) -> String {
    let counts = Vec::from_iter(app.counts.iter().map(|(name, n)| format!("{name}={n}")));
    format!("{}: {}", app.name, counts.join(" "))
}

fn link_line(link: &LinkStatus) -> String {
    let (side, name, traffic) = (&link.side, &link.link, link.traffic);
    let mut parts = vec![format!(
        "{} frames in, {} out",
        traffic.frames_in, traffic.frames_out
    )];
    let lost = traffic.lost;
    let losses = [
        (lost.overload, "to overload"),
        (lost.too_big, "as too big"),
        (lost.no_peer, "with no peer"),
        (lost.malformed, "as malformed"),
    ];
    for (count, why) in losses {
        parts.extend((count > 0).then(|| format!("{count} lost {why}")));
    }
    let states = [
        (link.state.down, "down"),
        (link.state.stalled, "stalled"),
        (link.state.paused, "paused"),
        (!link.connected, "no guest"),
    ];
    for (is_in_state, state) in states {
        parts.extend(is_in_state.then(|| state.to_owned()));
    }
    let nic = (link.nic != Nic::FIRST).then(|| format!(", NIC {}", link.nic));
    let nic = nic.unwrap_or_default();
    format!("link {side}{nic} ({name}): {}", parts.join(", "))
}

pub(in crate::cli) fn rule_table(rules: &[RuleReport]) -> Vec<String> {
    let widths = rules.iter().map(|rule| rule.name.len());
    let width = widths.fold("NAME".len(), usize::max);
    let row = |[hits, matches, held, name, rule]: [&dyn Display; 5]| {
        format!("{hits:>9} {matches:>9} {held:>6}  {name:width$}  {rule}")
    };
    let rows = rules.iter().map(|rule| {
        let text = format!("{}{}", rule.rule, if rule.spent { "  (spent)" } else { "" });
        row([&rule.hits, &rule.matches, &rule.held, &rule.name, &text])
    });
    [row([&"HITS", &"MATCHES", &"HELD", &"NAME", &"RULE"])]
        .into_iter()
        .chain(rows)
        .collect()
}

/// Names the rules that never fired, lest the user think that the peer survived them.
pub(in crate::cli) fn note_never_fired(names: &[String], require_hits: bool) {
    let level = if require_hits { "error" } else { "warning" };
    for name in names {
        note(format_args!("{level}: rule {name} never fired"));
    }
}
