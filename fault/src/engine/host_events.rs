//! The host events that `raise` rules have begun, until each has happened and been undone.
//!
//! The owner performs an event, which can take seconds in a guest, and then reports the result. To
//! undo an event is to restore the host's original state. So the owner keeps no history, and an
//! event is undone only when no other rule has the same event in force.

use std::collections::VecDeque;

use rockfall_clock::{Instant, TimerId};

use super::held::OrderKey;
use super::installed::{InstalledRule, RuleId};
use super::outputs::{Outputs, Timer};
use super::{Faults, by_id};
use crate::rule::host_event::Raise;
use crate::{FaultEvent, HostEvent, Owner, RuleName, Side, TrackedFrame};

/// The most events that are remembered for undoing. Beyond that, the oldest are never undone.
const MOST_IN_FORCE: usize = 4096;

/// Names a [`HostEventRequest`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostEventId(u64);

/// Work for the owner of the rules, which must answer with [`Faults::finish_host_event`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostEventRequest {
    /// The id to pass to [`Faults::finish_host_event`].
    pub id: HostEventId,
    /// The event to perform or undo.
    pub event: HostEvent,
    /// Whether to undo the event.
    pub undo: bool,
    /// The programs that the event is for. `None` means all.
    pub owner: Option<Owner>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Starting,
    /// Still starting, but its rule has ended. The event is undone as soon as it has happened.
    Cancelled,
    InForce(Option<TimerId>),
    Undoing,
}

#[derive(Debug)]
struct RaisedEvent {
    id: HostEventId,
    rule: RuleId,
    name: RuleName,
    raise: Raise,
    owner: Option<Owner>,
    stage: Stage,
    /// The flow whose packets wait for the event.
    held_flow: Option<OrderKey>,
}

impl RaisedEvent {
    fn request(&self) -> HostEventRequest {
        HostEventRequest {
            id: self.id,
            event: self.raise.event,
            undo: self.stage == Stage::Undoing,
            owner: self.owner,
        }
    }

    fn is_same(&self, event: HostEvent, owner: Option<Owner>) -> bool {
        (self.raise.event, self.owner) == (event, owner)
    }
}

#[derive(Debug, Default)]
pub(super) struct HostEvents {
    raised: Vec<RaisedEvent>,
    requests: VecDeque<HostEventRequest>,
    last_id: u64,
    /// How many entries of `raised` hold a flow. While it is 0, a frame needs no search.
    held_flows: usize,
}

impl HostEvents {
    pub(super) fn is_starting(&self, rule: RuleId) -> bool {
        (self.raised.iter()).any(|it| it.rule == rule && it.stage == Stage::Starting)
    }

    /// Whether the rule cannot fire again yet: its event is starting, within its `for`, or being
    /// undone.
    pub(super) fn is_busy(&self, rule: RuleId) -> bool {
        (self.raised.iter()).any(|it| it.rule == rule && it.stage != Stage::InForce(None))
    }

    /// The rule whose event this frame must wait for.
    #[inline]
    pub(super) fn holder(&self, seen: &TrackedFrame<'_>) -> Option<RuleId> {
        let flow = (self.held_flows > 0).then(|| OrderKey::of(seen))?;
        let holder = self.raised.iter().find(|it| it.held_flow == Some(flow));
        holder.map(|it| it.rule)
    }

    pub(super) fn begin(
        &mut self,
        rule: &InstalledRule,
        raise: Raise,
        owner: Option<Owner>,
        held_flow: Option<OrderKey>,
    ) {
        (self.raised).retain(|it| it.rule != rule.id || !it.is_same(raise.event, owner));
        if self.raised.len() >= MOST_IN_FORCE
            && let Some(oldest) =
                (self.raised.iter()).position(|it| it.stage == Stage::InForce(None))
        {
            self.raised.remove(oldest);
        }
        self.last_id += 1;
        self.held_flows += usize::from(held_flow.is_some());
        let raised = RaisedEvent {
            id: HostEventId(self.last_id),
            rule: rule.id,
            name: rule.name.clone(),
            raise,
            owner,
            stage: Stage::Starting,
            held_flow,
        };
        self.requests.push_back(raised.request());
        self.raised.push(raised);
    }

    /// Undoes the events of a rule that has ended.
    pub(super) fn end_rule(&mut self, rule: RuleId, outputs: &mut Outputs) {
        let mut in_force = Vec::new();
        for raised in self.raised.iter_mut().filter(|it| it.rule == rule) {
            self.held_flows -= usize::from(raised.held_flow.take().is_some());
            match raised.stage {
                Stage::Starting => raised.stage = Stage::Cancelled,
                Stage::InForce(timer) => {
                    timer.map(|timer| outputs.timers.cancel(timer));
                    in_force.push(raised.id);
                }
                Stage::Cancelled | Stage::Undoing => {}
            }
        }
        in_force.into_iter().for_each(|id| self.undo(id));
    }

    pub(super) fn undo(&mut self, id: HostEventId) {
        let Some(mut raised) = self.take(id) else {
            return;
        };
        let is_same_in_force = |other: &RaisedEvent| {
            other.stage != Stage::Undoing && other.is_same(raised.raise.event, raised.owner)
        };
        if !self.raised.iter().any(is_same_in_force) {
            raised.stage = Stage::Undoing;
            self.requests.push_back(raised.request());
            self.raised.push(raised);
        }
    }

    fn take(&mut self, id: HostEventId) -> Option<RaisedEvent> {
        let index = self.raised.iter().position(|it| it.id == id)?;
        Some(self.raised.remove(index))
    }

    /// Records an event that has happened. Undoes it at once if it is cancelled or its `for` is 0.
    fn mark_in_force(&mut self, now: Instant, mut raised: RaisedEvent, outputs: &mut Outputs) {
        let (id, is_cancelled) = (raised.id, raised.stage == Stage::Cancelled);
        let end = raised
            .raise
            .length
            .filter(|it| !is_cancelled && !it.is_zero());
        let undo_now = is_cancelled || raised.raise.length.is_some_and(|it| it.is_zero());
        raised.stage =
            Stage::InForce(end.map(|it| outputs.timers.insert(now + it, Timer::Undo(id))));
        self.raised.push(raised);
        if undo_now {
            self.undo(id);
        }
    }
}

impl Faults {
    /// The next host event to perform or undo. One host's requests must be done in this order.
    pub fn poll_host_event(&mut self) -> Option<HostEventRequest> {
        self.context.host_events.requests.pop_front()
    }

    /// The requests that the owner has not answered yet, whether it has polled them or not.
    pub fn unfinished_host_events(&self) -> impl Iterator<Item = HostEventRequest> {
        let raised = self.context.host_events.raised.iter();
        let unfinished = raised.filter(|it| !matches!(it.stage, Stage::InForce(_)));
        unfinished.map(RaisedEvent::request)
    }

    /// Whether a host has an event that is in progress, or that its `for` will undo.
    pub fn has_timed_event(&self, side: Side) -> bool {
        let mut raised = self.context.host_events.raised.iter();
        raised.any(|it| {
            it.raise.event.side.unwrap_or_default() == side && it.stage != Stage::InForce(None)
        })
    }

    /// Reports the result of a request. Only an event that has happened counts as a hit of its
    /// rule. Whatever the result, the packets that waited for the event are released.
    pub fn finish_host_event(&mut self, now: Instant, id: HostEventId, result: Result<(), String>) {
        self.now = now;
        let (events, outputs) = (&mut self.context.host_events, &mut self.context.outputs);
        let Some(mut raised) = events.take(id) else {
            return;
        };
        events.held_flows -= usize::from(raised.held_flow.take().is_some());
        let undo = raised.stage == Stage::Undoing;
        let has_happened = result.is_ok() && !undo;
        if let Some(rule) = by_id(&mut self.rules, raised.rule) {
            rule.held.release_all(outputs);
            if has_happened {
                rule.count_hit(outputs);
            }
        }
        outputs.report(FaultEvent::Host {
            rule: raised.name.clone(),
            what: raised.raise.event,
            undo,
            failure: result.err(),
        });
        if has_happened && raised.raise.event.kind.can_be_undone() {
            events.mark_in_force(now, raised, outputs);
        }
    }
}
