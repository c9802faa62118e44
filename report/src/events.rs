//! The events of a run other than its packets, as text and in order of time.

use rockfall_clock::duration;
use rockfall_inspect::capture::Violation;
use rockfall_inspect::distinct;
use rockfall_wire::keywords;

use super::words::{counted, seen};
use crate::record::{
    Outage, OutageKind, Record, RecordedFinding, RecordedHang, RecordedHostEvent, RecordedMessage,
    RecordedProcess, RecordedStep,
};

/// If a run has more events, half this many are shown from its start, and half from its end.
const MAX_EVENTS: usize = 300;
/// A step, or a pending host event, has its duration shown only if it lasted this long.
const MIN_SECONDS_SHOWN: f64 = 0.1;

/// The time in microseconds, and then a frame's number. The number orders events in the simulator,
/// where many have the same time.
pub(super) type EventOrder = (u64, u64);

#[derive(Clone, Debug)]
pub(super) struct TimelineEvent {
    pub(super) at: f64,
    after_frame: u64,
    pub(super) place: DiagramColumn,
    pub(super) tone: Tone,
    /// Who or what the event is about.
    pub(super) subject: String,
    pub(super) text: String,
    /// Secondary detail, which is shown less prominently.
    pub(super) aside: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DiagramColumn {
    /// Across the diagram, for the step with this number, from 1.
    Step(usize),
    /// The whole width of the diagram.
    Across,
    /// Between the lifelines. Holds the peer, from 1, if the event is about its link or its host.
    Wire(Option<usize>),
    /// Beside the lifeline of the peer with this number, from 1.
    Peer(usize),
}

keywords! {
    /// Each tone has its class in the style sheet.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Tone {
        Plain = "plain",
        /// The text is a line that a program or a kernel wrote.
        Quote = "quote",
        Fault = "fault",
        Bad = "bad",
        Good = "good",
    }
}

impl TimelineEvent {
    fn new(
        at: f64,
        place: DiagramColumn,
        tone: Tone,
        subject: &str,
        text: impl Into<String>,
    ) -> Self {
        Self {
            at,
            after_frame: u64::MAX,
            place,
            tone,
            subject: subject.to_owned(),
            text: text.into(),
            aside: String::new(),
        }
    }

    fn aside(self, aside: Option<String>) -> Self {
        let aside = aside.unwrap_or_default();
        Self { aside, ..self }
    }

    pub(super) fn sort_key(&self) -> EventOrder {
        ((self.at * 1e6).round() as u64, self.after_frame)
    }

    pub(super) fn of_violation(violation: &Violation, at: f64) -> Self {
        let text = violation.to_string();
        Self::new(
            at,
            DiagramColumn::Wire(None),
            Tone::Bad,
            "Protocol violation:",
            text,
        )
    }
}

pub(super) fn run_events(record: &Record) -> Vec<TimelineEvent> {
    let mut events: Vec<TimelineEvent> = (1..).zip(&record.steps).map(step_event).collect();
    events.extend(
        record
            .outages
            .iter()
            .flat_map(|it| outage_events(record, it)),
    );
    events.extend((record.host_events.iter()).flat_map(|it| events_of_host_event(record, it)));
    events.extend(record.messages.iter().map(message_event));
    let findings = distinct(&record.findings, |it| (it.peer, &it.kind, &it.frames));
    events.extend(findings.into_iter().map(finding_event));
    events.extend(record.processes.iter().flat_map(process_events));
    events.extend((record.hangs.iter()).flat_map(|it| hang_events(it.peer, &it.task.name, it)));
    if let Some(last) = record.steps.last() {
        let at = last.at + last.seconds;
        let text = "the last step is over";
        events.push(TimelineEvent::new(
            at,
            DiagramColumn::Across,
            Tone::Plain,
            "End",
            text,
        ));
    }
    events.sort_by_key(TimelineEvent::sort_key);
    if events.len() > MAX_EVENTS {
        let middle = MAX_EVENTS / 2..events.len() - MAX_EVENTS / 2;
        let text = format!(
            "{}; result.json has them",
            counted(middle.len() as u64, "event")
        );
        let at = events[middle.start].at;
        let note = TimelineEvent::new(at, DiagramColumn::Across, Tone::Plain, "Left out", text);
        events.splice(middle, [note]);
    }
    events
}

fn step_event((number, step): (usize, &RecordedStep)) -> TimelineEvent {
    let took = (step.seconds >= MIN_SECONDS_SHOWN)
        .then(|| format!("took {}", duration::show_seconds(step.seconds)));
    // A count of 1 adds nothing to the step's text.
    let seen = step.seen.as_deref().filter(|seen| *seen != "1").map(seen);
    let aside = Vec::from_iter(took.into_iter().chain(seen)).join("; ");
    let tone = if step.ok { Tone::Plain } else { Tone::Bad };
    let (place, subject) = (DiagramColumn::Step(number), format!("Step {number}"));
    TimelineEvent {
        after_frame: step.after_frame,
        aside,
        ..TimelineEvent::new(step.at, place, tone, &subject, &step.text)
    }
}

fn outage_events(record: &Record, outage: &Outage) -> impl Iterator<Item = TimelineEvent> {
    let place = DiagramColumn::Wire(Some(outage.peer));
    let subject = &match record.nic_name(outage.peer, Some(outage.nic)).as_str() {
        _ if record.has_one_link() => "The link".to_owned(),
        "peer" => "The peer's link".to_owned(),
        name => format!("The link of {name}"),
    };
    let (start_text, end_text) = match outage.state {
        OutageKind::Down => ("is down: no frame passes", "is up again"),
        OutageKind::Stalled => ("is stalled: frames back up in the peer", "flows again"),
        OutageKind::Paused => ("is paused by pause frames", "is no longer paused"),
    };
    let end = outage.ended_at.map(|at| {
        let after = format!("after {}", duration::show_seconds(at - outage.at));
        TimelineEvent::new(at, place, Tone::Good, subject, end_text).aside(Some(after))
    });
    let start = TimelineEvent::new(outage.at, place, Tone::Fault, subject, start_text);
    [start].into_iter().chain(end)
}

fn events_of_host_event(record: &Record, event: &RecordedHostEvent) -> Vec<TimelineEvent> {
    let host = record.nic_name(event.peer, event.nic());
    let (place, subject) = (
        DiagramColumn::Wire(Some(event.peer)),
        format!("{} on {host}", event.event),
    );
    let new = |at, tone, text: &str| TimelineEvent::new(at, place, tone, &subject, text);
    let Some(happened_at) = event.happened_at else {
        return vec![new(event.at, Tone::Bad, &event.outcome())];
    };
    let after = |length| Some(format!("after {}", duration::show_seconds(length)));
    let (pending, happened) = (
        happened_at - event.at,
        new(happened_at, Tone::Fault, "has happened"),
    );
    let mut events = match pending {
        ..MIN_SECONDS_SHOWN => vec![happened],
        _ => vec![
            new(event.at, Tone::Fault, "is pending"),
            happened.aside(after(pending)),
        ],
    };
    let undone = |at| new(at, Tone::Good, "is undone").aside(after(at - happened_at));
    events.extend(event.undone_at.map(undone));
    // The record does not say when the attempt to undo was made.
    let not_undone = |why| {
        new(
            happened_at,
            Tone::Bad,
            &format!("could not be undone later: {why}"),
        )
    };
    events.extend(event.failure.as_ref().map(not_undone));
    events
}

fn message_event(message: &RecordedMessage) -> TimelineEvent {
    let (place, more) = (DiagramColumn::Peer(message.peer), message.more);
    let subject = message.process.as_deref().unwrap_or("kernel");
    let aside = (more > 0).then(|| match message.last_at - message.at {
        ..0.001 => format!("and {}", counted(more, "more line")),
        length => format!(
            "and {} over {}",
            counted(more, "more line"),
            duration::show_seconds(length)
        ),
    });
    TimelineEvent::new(message.at, place, Tone::Quote, subject, &message.text).aside(aside)
}

fn finding_event((finding, count): (&RecordedFinding, u64)) -> TimelineEvent {
    let place = DiagramColumn::Peer(finding.peer);
    let count = count - 1 + finding.count;
    let aside = (count > 1).then(|| format!("and {} like it", counted(count - 1, "later report")));
    TimelineEvent::new(finding.at, place, Tone::Bad, "kernel:", &finding.title).aside(aside)
}

fn process_events(process: &RecordedProcess) -> Vec<TimelineEvent> {
    let RecordedProcess { name, peer, .. } = process;
    let hang = process
        .hang
        .iter()
        .flat_map(|it| hang_events(*peer, name, it));
    let end = |at| {
        TimelineEvent::new(
            at,
            DiagramColumn::Peer(*peer),
            Tone::Plain,
            name,
            ending(process),
        )
    };
    hang.chain(process.ended_at.map(end)).collect()
}

fn hang_events(peer: usize, subject: &str, hang: &RecordedHang) -> Vec<TimelineEvent> {
    let event = |at, tone, text: &str| {
        TimelineEvent::new(at, DiagramColumn::Peer(peer), tone, subject, text)
    };
    let text = match hang.functions.first() {
        Some(function) => format!("blocks in {function}"),
        None => "blocks in the kernel".to_owned(),
    };
    let aside = format!("for {}", duration::show_seconds(hang.seconds));
    let mut events = vec![event(hang.at, Tone::Bad, &text).aside(Some(aside))];
    let moved = hang.waits.iter().find(|it| it.at > hang.at + hang.seconds);
    events.extend(moved.map(|wait| event(wait.at, Tone::Bad, "moves to another wait")));
    events.extend((hang.recovered_at).map(|at| event(at, Tone::Good, "is free again")));
    events.extend((hang.killed_at).map(|at| event(at, Tone::Fault, "is killed in its wait")));
    events
}

/// Completes a sentence that starts with the process's name.
pub(super) fn ending(process: &RecordedProcess) -> String {
    match (process.exit, process.signal) {
        (Some(status), _) => format!("exited with status {status}"),
        (_, Some(signal)) => format!("was ended by signal {signal}"),
        _ => "was still running at the end".to_owned(),
    }
}
