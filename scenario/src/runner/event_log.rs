//! The peers' messages, the links' outages and the host events, for the report's timeline.

use rockfall_fault::{Faults, HostEvent, PortId};
use rockfall_report::record::{Outage, OutageKind, RecordedHostEvent, RecordedMessage};

const MOST_OUTAGES: usize = 1000;
const MOST_HOST_EVENTS: usize = 1000;
const MOST_MESSAGES: usize = 1000;
/// The most different messages of one process or kernel in one step. Others are only counted.
const MOST_SHAPES: usize = 8;
const LONGEST_MESSAGE: usize = 300;

#[derive(Debug, Default)]
pub(super) struct EventLog {
    pub(super) outages: Vec<Outage>,
    /// The indices in `outages` of those that have not ended.
    ongoing: Vec<usize>,
    pub(super) host_events: Vec<RecordedHostEvent>,
    pub(super) messages: Vec<RecordedMessage>,
    /// The index of the current step's first message. Before the first step, nothing is kept.
    step_start: Option<usize>,
}

impl EventLog {
    pub(super) fn begin_step(&mut self) {
        self.step_start = Some(self.messages.len());
    }

    pub(super) fn note_links(&mut self, at: f64, faults: &Faults) {
        for port in faults.ports().iter() {
            let state = faults.link_state(port);
            self.note_link(at, port, OutageKind::Down, state.down);
            self.note_link(at, port, OutageKind::Stalled, state.stalled);
            self.note_link(at, port, OutageKind::Paused, state.paused);
        }
    }

    /// Whether an outage or a host event is still in force.
    pub(super) fn has_open_fault(&self) -> bool {
        let is_open = |it: &RecordedHostEvent| it.undone_at.is_none() && it.failure.is_none();
        !self.ongoing.is_empty() || self.host_events.iter().any(is_open)
    }

    pub(super) fn begin_host_event(&mut self, at: f64, event: HostEvent) {
        if self.host_events.len() < MOST_HOST_EVENTS {
            self.host_events.push(recorded(at, event));
        }
    }

    /// Records an event's result, and its beginning too if that was not recorded before.
    pub(super) fn end_host_event(
        &mut self,
        at: f64,
        event: HostEvent,
        undo: bool,
        failure: Option<String>,
    ) {
        let new = recorded(at, event);
        let is_open = |it: &RecordedHostEvent| {
            (it.peer, it.nic, &it.event) == (new.peer, new.nic, &new.event)
                && (it.happened_at.is_some(), it.undone_at, &it.failure) == (undo, None, &None)
        };
        if !undo && !self.host_events.iter().any(is_open) {
            self.begin_host_event(at, event);
        }
        let open = self.host_events.iter_mut().filter(|it| is_open(it));
        // One undo ends every open event of the same kind on the same NIC.
        for record in open.take(if undo { usize::MAX } else { 1 }) {
            match (&failure, undo) {
                (Some(_), _) => record.failure.clone_from(&failure),
                (None, false) => record.happened_at = Some(at),
                (None, true) => record.undone_at = Some(at),
            }
        }
    }

    fn note_link(&mut self, at: f64, port: PortId, state: OutageKind, is_active: bool) {
        let (peer, nic) = (port.side().index() + 1, port.nic());
        let is_same = |&index: &usize| {
            let outage = &self.outages[index];
            (outage.peer, outage.nic, outage.state) == (peer, nic, state)
        };
        match (self.ongoing.iter().position(is_same), is_active) {
            (Some(index), false) => self.outages[self.ongoing.remove(index)].ended_at = Some(at),
            (None, true) if self.outages.len() < MOST_OUTAGES => {
                self.ongoing.push(self.outages.len());
                self.outages.push(Outage {
                    peer,
                    nic,
                    state,
                    at,
                    ended_at: None,
                });
            }
            _ => {}
        }
    }

    /// Records a line of a process or, with no `process`, of the kernel. `peer` counts from 0.
    pub(super) fn note_line(&mut self, at: f64, peer: usize, process: Option<&str>, line: &str) {
        let Some(start) = self.step_start.filter(|_| !line.trim().is_empty()) else {
            return;
        };
        let (peer, text) = (peer + 1, format!("{:.LONGEST_MESSAGE$}", line.trim()));
        let is_full = self.messages.len() == MOST_MESSAGES;
        let mut earlier: Vec<&mut RecordedMessage> = self.messages[start..]
            .iter_mut()
            .filter(|it| (it.peer, it.process.as_deref()) == (peer, process))
            .collect();
        let alike = earlier
            .iter()
            .position(|it| shape(&it.text).eq(shape(&text)));
        match alike.or((earlier.len() == MOST_SHAPES).then_some(MOST_SHAPES - 1)) {
            Some(index) => {
                earlier[index].more += 1;
                earlier[index].last_at = at;
            }
            None if is_full => {}
            None => self.messages.push(RecordedMessage {
                peer,
                process: process.map(str::to_owned),
                at,
                text,
                more: 0,
                last_at: at,
            }),
        }
    }
}

fn recorded(at: f64, event: HostEvent) -> RecordedHostEvent {
    RecordedHostEvent {
        peer: event.side.unwrap_or_default().index() + 1,
        nic: event.nic.map(|nic| nic.index() + 1),
        event: event.kind.to_string(),
        at,
        ..RecordedHostEvent::default()
    }
}

/// A line's words, without those that contain a digit, such as counts and addresses.
fn shape(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(event_log: &EventLog) -> Vec<(&str, u64)> {
        let messages = event_log.messages.iter();
        messages.map(|it| (it.text.as_str(), it.more)).collect()
    }

    #[test]
    fn lines_that_differ_in_numbers_are_one_message_within_a_step() {
        let mut event_log = EventLog::default();
        event_log.note_line(0.0, 0, None, "booting");
        event_log.begin_step();
        for line in ["lost 1", "back after 7ms", "lost 2", "back after 0x9f", ""] {
            event_log.note_line(1.0, 0, None, line);
        }
        event_log.note_line(2.0, 0, Some("app"), "lost 3");
        event_log.begin_step();
        event_log.note_line(3.0, 0, None, "lost 4");
        assert_eq!(
            kept(&event_log),
            [
                ("lost 1", 1),
                ("back after 7ms", 1),
                ("lost 3", 0),
                ("lost 4", 0)
            ]
        );
    }

    #[test]
    fn a_flood_of_unlike_lines_is_only_counted() {
        let mut event_log = EventLog::default();
        event_log.begin_step();
        for length in 1..=100 {
            event_log.note_line(1.0, 0, Some("app"), &"x".repeat(length));
        }
        assert_eq!(kept(&event_log).len(), MOST_SHAPES);
        assert_eq!(kept(&event_log).last(), Some(&("xxxxxxxx", 92)));
    }
}
