//! The rows of the sequence diagram, and their short form for a terminal.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use rockfall_fault::RuleEffect;

use super::arrow_group::ArrowGroup;
use super::events::{DiagramColumn, TimelineEvent, Tone};
use super::packets::{Arrow, Burst, Packets};
use super::words::{clipped, counted};
use crate::record::{Record, peer_name};

/// The most violations in the diagram. The section on the capture lists the others.
const MAX_VIOLATIONS: usize = 20;
/// The most lines for a terminal. If there are more, each mixed burst becomes one line. If there
/// are still more, the middle is left out.
const MAX_LINES: usize = 60;
const MAX_LINE_CHARS: usize = 160;

/// Packets and events on one time axis. It displays as a few lines of text.
pub struct Timeline<'a> {
    pub(super) rows: Vec<TimelineRow<'a>>,
    pub(super) packets: &'a Packets,
    pub(super) run: Option<&'a Record>,
}

pub(super) enum TimelineRow<'a> {
    Event(Cow<'a, TimelineEvent>),
    /// The caption of a burst whose arrows do not show the order of its frames.
    Mixed(&'a Burst),
    ArrowGroup(ArrowGroup<'a>),
}

impl<'a> TimelineRow<'a> {
    fn of_burst(burst: &'a Burst) -> impl Iterator<Item = Self> {
        let caption = burst.is_mixed().then_some(Self::Mixed(burst));
        let groups = ArrowGroup::of_burst(burst).into_iter();
        caption.into_iter().chain(groups.map(Self::ArrowGroup))
    }

    pub(super) fn at(&self) -> f64 {
        match self {
            Self::Event(event) => event.at,
            Self::Mixed(burst) => burst.at,
            Self::ArrowGroup(group) => group.first().at,
        }
    }
}

impl<'a> Timeline<'a> {
    /// The timeline of a capture, and of the run that it was read for, if any.
    pub fn new(packets: &'a Packets, run: Option<&'a Record>) -> Self {
        let (mut rows, mut events) = (Vec::new(), packets.events.iter());
        for interval in &packets.intervals {
            rows.extend(interval.iter().flat_map(TimelineRow::of_burst));
            rows.extend(
                events
                    .next()
                    .map(|event| TimelineRow::Event(Cow::Borrowed(event))),
            );
        }
        for quote in &packets.quotes {
            let is_later = |row: &TimelineRow| match row {
                TimelineRow::Event(event) if event.tone == Tone::Quote => false,
                row => row.at() >= quote.at,
            };
            let place = rows.iter().position(is_later).unwrap_or(rows.len());
            rows.insert(place, TimelineRow::Event(Cow::Borrowed(quote)));
        }
        let violations = packets.summary.violations.iter();
        for violation in violations.take(MAX_VIOLATIONS).rev() {
            let has_begun = |row: &TimelineRow| match row {
                TimelineRow::ArrowGroup(group) => group.first().frame <= violation.frame,
                _ => false,
            };
            let place = rows.iter().rposition(has_begun).map_or(0, |it| it + 1);
            let at = (violation.time + packets.first_frame_at).max(0.0);
            let event = TimelineEvent::of_violation(violation, at);
            rows.insert(place, TimelineRow::Event(Cow::Owned(event)));
        }
        Self { rows, packets, run }
    }

    /// Whether there are more than two lifelines. Then a peer's notes have no column of their own.
    pub(super) fn is_fabric(&self) -> bool {
        self.packets.lifelines.len() > 2
    }

    /// A lifeline's name, or "others" for an end that is no single host of the diagram.
    pub(super) fn lifeline_name(&self, lifeline: Option<usize>) -> &str {
        lifeline.map_or("others", |index| &self.packets.lifelines[index].name)
    }

    /// Formats a time. With a guest it has three decimals, as events are seen milliseconds late.
    pub(super) fn time(&self, at: f64) -> String {
        let has_guest = self.run.is_some_and(|run| run.kernel.is_some());
        format!("{at:.*}", if has_guest { 3 } else { 6 })
    }

    /// What a rule did to the arrow's frames, and the rule's name.
    pub(super) fn effect(&self, arrow: &Arrow) -> Option<(RuleEffect, &'a str)> {
        let (index, touch) = arrow.label.rule?;
        let name = self.packets.rules[index].as_str();
        // If several rules acted on a frame, the last one decided what happened to it.
        let last = name.rsplit(", ").next().unwrap_or(name);
        let mut rules = self.run.iter().flat_map(|run| &run.rules);
        let rule = rules.find(|rule| rule.name == last);
        let action = rule.map_or(last, |rule| rule.rule.split(' ').next().unwrap_or_default());
        Some((RuleEffect::of(touch, action), name))
    }

    fn lines(&self, is_brief: bool) -> Vec<(f64, String)> {
        let line = |row: &TimelineRow| match row {
            TimelineRow::Event(event) if event.tone != Tone::Quote => Some(self.event_line(event)),
            TimelineRow::Mixed(burst) if is_brief => Some(self.burst_line(burst)),
            TimelineRow::ArrowGroup(it) if !(is_brief && it.is_mixed) => Some(self.group_line(it)),
            _ => None,
        };
        let rows = self.rows.iter();
        rows.filter_map(|row| Some((row.at(), line(row)?)))
            .collect()
    }

    fn burst_line(&self, burst: &Burst) -> String {
        let line = format!("  {}", burst.in_words());
        if !self.is_fabric() {
            return line;
        }
        let ends = burst
            .arrows
            .iter()
            .flat_map(|it| it.label.route.lifelines());
        let names = BTreeSet::from_iter(ends)
            .into_iter()
            .map(|it| self.lifeline_name(it));
        format!("{line} among {}", Vec::from_iter(names).join(", "))
    }

    fn group_line(&self, group: &ArrowGroup) -> String {
        let (route, aside) = (group.first().label.route, group.aside());
        let ([from, to], (tail, head)) = (
            route.lifelines().map(|it| self.lifeline_name(it)),
            route.tail_and_head(),
        );
        let (left, arrow_text, right) = match head < tail {
            true => (to, "<-", from),
            false => (from, "->", to),
        };
        let mut line = format!("  {left} {arrow_text} {right}  {}", group.title());
        line.extend((!aside.is_empty()).then(|| format!(" ({aside})")));
        for (words, rule) in group.effects(|arrow| self.effect(arrow)) {
            line += &format!(", {words} {rule}");
        }
        line
    }

    fn event_line(&self, event: &TimelineEvent) -> String {
        let TimelineEvent { subject, text, .. } = event;
        let line = match event.place {
            DiagramColumn::Step(_) | DiagramColumn::Across => format!("{subject}: {text}"),
            DiagramColumn::Peer(peer) if self.run.is_some_and(|run| run.hosts.len() > 1) => {
                format!("  on {}, {subject} {text}", peer_name(peer))
            }
            DiagramColumn::Wire(_) | DiagramColumn::Peer(_) => format!("  {subject} {text}"),
        };
        match event.aside.as_str() {
            "" => line,
            aside => format!("{line} ({aside})"),
        }
    }
}

impl Display for Timeline<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (full, brief) = (false, true);
        let mut lines = self.lines(full);
        if lines.len() > MAX_LINES {
            lines = self.lines(brief);
        }
        if lines.len() > MAX_LINES {
            let middle = MAX_LINES / 2..lines.len() - MAX_LINES / 2;
            let left_out = counted(middle.len() as u64, "line");
            let note = (lines[middle.start].0, format!("... {left_out} left out"));
            lines.splice(middle, [note]);
        }
        lines.iter().try_for_each(|(at, line)| {
            let line = clipped(&line.replace('\n', " "), MAX_LINE_CHARS);
            writeln!(f, "{:>10} s  {line}", self.time(*at))
        })
    }
}
