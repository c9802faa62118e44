//! Observes a run's frames as they pass. It checks that both ends keep the protocol, and picks out
//! the packets that the conditions ask about.
//!
//! The conditions see what crosses a peer's link: all that the peer sent, whatever a rule then did
//! with it, and all that the peer was sent. So a delayed packet counts once, and so does an injected
//! one. Between two peers, that link is the sender's if the condition names it, and otherwise the one
//! of the earlier letter.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rockfall_device::{ObservedFrame, Observer};
use rockfall_fault::{Direction, FlowTracker, Hop, Touch, TrackedFrame};
use rockfall_format::{CountedEvent, EventId, EventKind};
use rockfall_inspect::capture::{Analysis, CapturedFrame, Violation};

use super::evidence::{Evidence, MOST_MOMENTS};

/// Clones share what was seen, so that one can be the driver's observer and another the runner's.
#[derive(Clone)]
pub(super) struct PacketLog(Arc<Mutex<PacketLogState>>);

/// Returns the direction and the two ends that conditions match a frame by.
pub(super) type FrameHop = fn(&ObservedFrame<'_>) -> Hop;

struct PacketLogState {
    on_link: PacketConditions,
    /// The conditions that name the sender. They see each frame as it was sent.
    as_sent: PacketConditions,
    hop: FrameHop,
    analysis: Analysis,
    frames: u64,
    matched: Vec<MatchedFrame>,
}

/// Conditions that see the same frames, with the tracker of those frames.
struct PacketConditions(Vec<(EventId, EventKind)>, FlowTracker);

struct MatchedFrame {
    frame: u64,
    at: Duration,
    id: EventId,
}

impl PacketLog {
    pub(super) fn new(events: &[CountedEvent], hop: FrameHop) -> Self {
        let conditions = |names_sender| {
            let belongs = |(_, what): &(_, EventKind)| matches!(what, EventKind::Packet { matcher, .. } if matcher.names_the_sender() == names_sender);
            let all = events.iter().map(|event| event.what.clone()).enumerate();
            PacketConditions(all.filter(belongs).collect(), FlowTracker::default())
        };
        Self(Arc::new(Mutex::new(PacketLogState {
            on_link: conditions(false),
            as_sent: conditions(true),
            hop,
            analysis: Analysis::default(),
            frames: 0,
            matched: Vec::new(),
        })))
    }

    /// Moves the matched frames and the frame count into the evidence.
    pub(super) fn move_into(&self, evidence: &mut Evidence) {
        let mut state = self.state();
        let matched = std::mem::take(&mut state.matched);
        evidence.frames = state.frames;
        drop(state);
        evidence.overflowed |= matched.len() >= MOST_MOMENTS;
        for of_one_frame in matched.chunk_by(|a, b| a.frame == b.frame) {
            let moment = evidence.moment(of_one_frame[0].at);
            of_one_frame
                .iter()
                .for_each(|matched| evidence.note(matched.id, moment));
        }
    }

    /// Ends the check of the protocol. Call it after the last frame.
    pub(super) fn take_violations(&self) -> Vec<Violation> {
        let analysis = std::mem::take(&mut self.state().analysis);
        analysis.finish(Vec::new()).violations
    }

    fn state(&self) -> MutexGuard<'_, PacketLogState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for PacketLog {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        let state = &mut *self.state();
        state.frames += 1;
        let (frame, at) = (state.frames, observed.time.since_start());
        state.analysis.see(&CapturedFrame {
            number: frame,
            time: at,
            frame: observed.frame,
            captured: observed.frame.len(),
            direction: Some(observed.hop.direction),
            rule: observed.rule,
        });
        let hop = (state.hop)(observed);
        let was_sent = !matches!(observed.rule, Some((_, Touch::Injected)));
        let is_on_link = match hop.direction {
            Direction::In => was_sent,
            Direction::Out => !matches!(observed.rule, Some((_, Touch::Taken))),
        };
        for (conditions, sees_it) in [
            (&mut state.on_link, is_on_link),
            (&mut state.as_sent, was_sent),
        ] {
            let PacketConditions(events, tracker) = conditions;
            if sees_it && !events.is_empty() && state.matched.len() < MOST_MOMENTS {
                let tracked = tracker.observe(hop, observed.frame);
                let matching = events.iter().filter(|(_, what)| describes(what, &tracked));
                (state.matched).extend(matching.map(|&(id, _)| MatchedFrame { frame, at, id }));
            }
        }
    }
}

fn describes(what: &EventKind, frame: &TrackedFrame<'_>) -> bool {
    let EventKind::Packet { matcher, fields } = what else {
        return false;
    };
    matcher.matches(frame)
        && fields.iter().all(|(field, bounds)| {
            field
                .read(frame)
                .is_some_and(|value| bounds.contains(value))
        })
}
