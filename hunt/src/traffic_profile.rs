//! What kinds of frame a run had, so that faults are aimed at traffic that exists.

use std::collections::BTreeSet;
use std::fs::File;

use rockfall_fault::{Direction, FlowTracker, Matcher, Touch};
use rockfall_inspect::capture::read_frames;
use rockfall_scenario::runner::{Folder, Place};

use crate::HuntError;

/// The kinds of frame, each written as the match of a rule. No frame fits two of them.
const PATTERNS: [&str; 24] = [
    "arp",
    "ndp",
    "uc",
    "ud",
    "rmpp.data",
    "rmpp.ack",
    "rmpp.stop",
    "rmpp.abort",
    "cm.req",
    "cm.mra",
    "cm.rej",
    "cm.rep",
    "cm.rtu",
    "cm.dreq",
    "cm.drep",
    "cm.sidr-req",
    "cm.sidr-rep",
    "rc.send",
    "rc.write",
    "rc.read",
    "rc.atomic",
    "rc.read-response",
    "rc.ack",
    "rc.rnr",
];

/// The frames of one kind that went one way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameCount {
    pub(crate) pattern: &'static str,
    pub(crate) direction: Direction,
    pub(crate) frames: u64,
}

#[derive(Debug)]
pub(crate) struct TrafficProfile {
    pub(crate) traffic: Vec<FrameCount>,
    /// How many connections had an RTU that no rule dropped.
    pub(crate) connections: usize,
}

impl TrafficProfile {
    pub(crate) fn of(run: &Folder, place: &Place) -> Result<Self, HuntError> {
        let capture = &run.capture();
        let matchers = PATTERNS.map(|it| it.parse::<Matcher>().expect("the pattern is valid"));
        let mut counts = PATTERNS.map(|pattern| {
            [Direction::In, Direction::Out].map(|direction| FrameCount {
                pattern,
                direction,
                frames: 0,
            })
        });
        let (mut tracker, mut connections) = (FlowTracker::default(), BTreeSet::new());
        let cannot_read = |why: &dyn std::fmt::Display| {
            HuntError::CannotRun(format!("cannot read {}: {why}", capture.display()))
        };
        let file = File::open(capture).map_err(|error| cannot_read(&error))?;
        let read = read_frames(file, |record| {
            let direction = place.direction(record);
            let frame = tracker.observe(direction, record.frame);
            let Some(kind) = matchers.iter().position(|it| it.matches(&frame)) else {
                return;
            };
            counts[kind][usize::from(direction == Direction::Out)].frames += 1;
            if PATTERNS[kind] == "cm.rtu" && !matches!(record.rule, Some((_, Touch::Taken))) {
                connections.insert(frame.connection());
            }
        });
        read.map_err(|error| cannot_read(&error))?;
        let traffic = counts.into_iter().flatten();
        Ok(Self {
            traffic: traffic.filter(|traffic| traffic.frames > 0).collect(),
            connections: connections.len(),
        })
    }

    /// Whether the run had frames whose pattern begins with one of the prefixes.
    pub(crate) fn has_any(&self, prefixes: &[&str]) -> bool {
        self.traffic
            .iter()
            .any(|traffic| traffic.matches_any(prefixes))
    }
}

impl FrameCount {
    /// Whether the pattern begins with one of the prefixes.
    pub(crate) fn matches_any(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|it| self.pattern.starts_with(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_parses_as_a_matcher() {
        for pattern in PATTERNS {
            pattern.parse::<Matcher>().unwrap();
        }
    }
}
