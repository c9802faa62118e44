//! The rows of the sequence diagram, and their short form for a terminal.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use rockfall_fault::Touch;

use super::events::{Event, Place, Tone};
use super::packets::{Arrow, Burst, Packets};
use super::words::{clipped, counted, number, span};
use crate::record::Record;

/// The capture's section has the rest.
const MOST_VIOLATIONS: usize = 20;
/// Of more lines, a terminal gets the first half and the last half.
const MOST_LINES: usize = 60;
const LONGEST_LINE: usize = 160;

/// Packets and events on one time axis. It displays as a few lines of text.
pub struct Timeline<'a> {
    pub(super) rows: Vec<Row<'a>>,
    pub(super) packets: &'a Packets,
    pub(super) run: Option<&'a Record>,
}

pub(super) enum Row<'a> {
    Event(Cow<'a, Event>),
    Burst(&'a Burst),
}

impl<'a> Timeline<'a> {
    /// The timeline of a capture, and of the run that it was read for, if any.
    pub fn new(packets: &'a Packets, run: Option<&'a Record>) -> Self {
        let (mut rows, mut events) = (Vec::new(), packets.events.iter());
        for stretch in &packets.stretches {
            rows.extend(stretch.iter().map(Row::Burst));
            rows.extend(events.next().map(|event| Row::Event(Cow::Borrowed(event))));
        }
        for violation in packets
            .summary
            .violations
            .iter()
            .take(MOST_VIOLATIONS)
            .rev()
        {
            let has_begun = |row: &Row| matches!(row, Row::Burst(burst) if burst.arrows[0].frame <= violation.frame);
            let place = rows.iter().rposition(has_begun).map_or(0, |it| it + 1);
            let at = (violation.time + packets.first_frame_at).max(0.0);
            let event = Event::of_violation(violation, at);
            rows.insert(place, Row::Event(Cow::Owned(event)));
        }
        Self { rows, packets, run }
    }

    /// What the left end and the right end are called.
    pub(super) fn names(&self) -> [String; 2] {
        match (self.run, self.packets.ends) {
            (Some(run), _) if run.peers == 2 => ["peer", "peer2"].map(String::from),
            (Some(_), _) => ["peer", "rockfall"].map(String::from),
            (None, ends) => ends.map_or_else(Default::default, |it| it.map(|ip| ip.to_string())),
        }
    }

    /// A guest's events are noticed some milliseconds late, so more digits would mislead.
    pub(super) fn time(&self, at: f64) -> String {
        let has_guest = self.run.is_some_and(|run| run.kernel.is_some());
        format!("{at:.*}", if has_guest { 3 } else { 6 })
    }

    /// What a rule did to the arrow's frames, and the rule's name.
    pub(super) fn fate(&self, arrow: &Arrow) -> Option<(&'static str, &'a str)> {
        let (index, touch) = arrow.label.rule?;
        let name = self.packets.rules[index].as_str();
        // Of several rules, the last decided.
        let last = name.rsplit(", ").next().unwrap_or(name);
        let mut rules = self.run.iter().flat_map(|run| &run.rules);
        let rule = rules.find(|rule| rule.name == last);
        let action = rule.map_or(last, |rule| rule.rule.split(' ').next().unwrap_or_default());
        let verb = match (touch, action) {
            (Touch::Altered, _) => "changed by",
            (Touch::Taken, "drop") => "dropped by",
            (Touch::Taken, "link-down" | "flap" | "reboot") => "lost to",
            (Touch::Taken, "reject" | "mra" | "rnr" | "nak") => "answered by",
            (Touch::Taken, "delay" | "reorder" | "hold" | "throttle") => "held by",
            (Touch::Taken, _) => "taken by",
            (Touch::Injected, "delay" | "reorder" | "hold" | "throttle") => "let go by",
            (Touch::Injected, "duplicate" | "replay") => "copied by",
            (Touch::Injected, _) => "written by",
        };
        Some((verb, name))
    }

    fn lines(&self, row: &Row) -> Vec<(f64, String)> {
        match row {
            Row::Event(event) if event.tone == Tone::Quote => Vec::new(),
            Row::Event(event) => vec![(event.at, event_line(event))],
            Row::Burst(burst) => {
                let arrows = burst.arrows.iter();
                arrows.map(|it| (it.at, self.arrow_line(it))).collect()
            }
        }
    }

    fn arrow_line(&self, arrow: &Arrow) -> String {
        let ([left, right], aside) = (self.names(), arrow.aside());
        let way = if arrow.label.is_leftward { "<-" } else { "->" };
        let mut line = format!("  {left} {way} {right}  {}", arrow.title());
        line.extend((!aside.is_empty()).then(|| format!(" ({aside})")));
        line.extend((self.fate(arrow)).map(|(verb, rule)| format!(", {verb} {rule}")));
        line
    }
}

fn event_line(event: &Event) -> String {
    let Event { subject, text, .. } = event;
    let line = match event.place {
        Place::Step(_) | Place::Across => format!("{subject}: {text}"),
        Place::Link | Place::Peer(_) => format!("  {subject} {text}"),
    };
    match event.aside.as_str() {
        "" => line,
        aside => format!("{line} ({aside})"),
    }
}

impl Arrow {
    /// `WRITE again ×3`.
    pub(super) fn title(&self) -> String {
        let again = if self.label.is_again { " again" } else { "" };
        match self.count {
            1 => self.label.kind.name() + again,
            count => format!("{}{again} ×{}", self.label.kind.name(), number(count)),
        }
    }

    pub(super) fn aside(&self) -> String {
        let hosts = (self.label.hosts).map(|(from, to)| format!("{from} to {to}"));
        let extent = match (self.count, self.last_at - self.at) {
            (1, _) => self.psn.map(|psn| format!("PSN {psn}")),
            (_, length) => (length > 0.0).then(|| format!("in {}", span(length))),
        };
        let parts = [self.label.kind.reason(), hosts, extent];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}

impl Display for Timeline<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.rows.iter().flat_map(|row| self.lines(row)).collect();
        if lines.len() > MOST_LINES {
            let middle = MOST_LINES / 2..lines.len() - MOST_LINES / 2;
            let left_out = counted(middle.len() as u64, "line");
            let note = (lines[middle.start].0, format!("... {left_out} left out"));
            lines.splice(middle, [note]);
        }
        lines.iter().try_for_each(|(at, line)| {
            let line = clipped(&line.replace('\n', " "), LONGEST_LINE);
            writeln!(f, "{:>10} s  {line}", self.time(*at))
        })
    }
}
