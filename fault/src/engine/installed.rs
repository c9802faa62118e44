//! A rule in force: its counts, its timer, and the frames that it holds.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rockfall_clock::{Instant, TimerId};

use super::gate::{Gate, Purpose, random_stream};
use super::held::{HeldFrameId, HeldFrames};
use super::history::History;
use super::outputs::{Outputs, Timer};
use crate::flow::ConnectionId;
use crate::rule::matcher::DirKey;
use crate::rule::value::Rate;
use crate::{
    Direction, FaultConfig, FaultEvent, Hop, Injected, Owner, Role, Rule, RuleName, RuleStatus,
    TrackedFrame, Viewpoint,
};

/// The FCS, the preamble and the inter-frame gap of every Ethernet frame.
const LINE_OVERHEAD_BYTES: u64 = 24;

/// Rises with each rule added, so the rules in force are sorted by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RuleId(pub(super) u64);

#[derive(Debug)]
pub(super) struct InstalledRule {
    pub(super) id: RuleId,
    pub(super) name: RuleName,
    pub(super) rule: Rule,
    pub(super) matches: u64,
    pub(super) hits: u64,
    pub(super) held: HeldFrames,
    pub(super) history: History,
    pub(super) random: ChaCha8Rng,
    /// The programs that the rule is confined to. `None` means all.
    pub(super) owner: Option<Owner>,
    pub(super) viewpoint: Option<Arc<dyn Viewpoint>>,
    /// `Out` if a device's rule forges a reply and has no `dir`: a device answers only its peer.
    ignored_dir: Option<Direction>,
    added_at: Instant,
    gate: Gate,
    tick: Option<(TimerId, Instant)>,
    pub(super) is_finished: bool,
    overflow: u64,
    /// For `throttle`: when the line is next free, in each direction.
    line_free_at: [Instant; 2],
}

impl InstalledRule {
    pub(super) fn new(
        id: RuleId,
        name: RuleName,
        rule: Rule,
        now: Instant,
        seed: u64,
        config: &FaultConfig,
    ) -> Self {
        let stream = |purpose| random_stream(seed, &name, purpose);
        let answers_only_the_peer = config.role == Role::Device
            && rule.action().writes_a_reply()
            && (rule.filter.as_ref()).is_some_and(|filter| filter.dir == DirKey::Unstated);
        Self {
            id,
            matches: 0,
            hits: 0,
            held: HeldFrames::new(id, name.clone()),
            history: History::default(),
            random: stream(Purpose::Acting),
            ignored_dir: answers_only_the_peer.then_some(Direction::Out),
            owner: None,
            viewpoint: None,
            added_at: now,
            gate: Gate::new(stream(Purpose::Firing), config.limits.flows),
            tick: None,
            is_finished: false,
            overflow: 0,
            line_free_at: [now; 2],
            name,
            rule,
        }
    }

    pub(super) fn status(&self, now: Instant) -> RuleStatus<'_> {
        RuleStatus {
            name: &self.name,
            rule: &self.rule,
            matches: self.matches,
            hits: self.hits,
            held: self.held.len() as u64,
            overflow: self.overflow,
            spent: self.is_spent(now),
        }
    }

    pub(super) fn selects(&self, seen: &TrackedFrame<'_>) -> bool {
        let Some((viewpoint, packet)) = self.viewpoint.as_ref().zip(seen.packet()) else {
            return self.owner.is_none() && self.passes_filter(seen);
        };
        [Direction::In, Direction::Out]
            .into_iter()
            .any(|direction| {
                let hop = Hop {
                    direction,
                    ..seen.hop
                };
                self.passes_filter(&TrackedFrame { hop, ..*seen })
                    && viewpoint.sees(packet, direction)
            })
    }

    fn passes_filter(&self, seen: &TrackedFrame<'_>) -> bool {
        self.ignored_dir != Some(seen.hop.direction)
            && (self.rule.filter.as_ref()).is_some_and(|filter| filter.matches(seen))
    }

    pub(super) fn is_spent(&self, now: Instant) -> bool {
        let schedule = &self.rule.schedule;
        self.is_finished
            || self.gate.is_spent(schedule)
            || schedule
                .until
                .is_some_and(|until| now >= self.added_at + until)
    }

    pub(super) fn is_armed(&self, now: Instant) -> bool {
        now >= self.added_at + self.rule.schedule.after && !self.is_spent(now)
    }

    /// Counts a match that the action can apply to, and returns whether the rule fires.
    pub(super) fn offer(
        &mut self,
        connection: Option<ConnectionId>,
        outputs: &mut Outputs,
    ) -> bool {
        let fires = self.gate.admit(&self.rule.schedule, connection);
        // A host event counts only once it has happened.
        if fires && self.rule.host_event().is_none() {
            self.count_hit(outputs);
        }
        fires
    }

    pub(super) fn count_hit(&mut self, outputs: &mut Outputs) {
        self.hits += 1;
        outputs.report(FaultEvent::Fired {
            rule: self.name.clone(),
            hits: self.hits,
        });
    }

    /// Sets the first tick of a rule that fires by the clock.
    pub(super) fn start_clock(&mut self, outputs: &mut Outputs) {
        self.tick_at(self.added_at + self.rule.schedule.after, outputs);
    }

    /// Sets the next tick one period after the last tick or, if that time has passed, one period
    /// after `now`. A rule that has no more ticks is marked as finished.
    pub(super) fn schedule_next_tick(&mut self, now: Instant, outputs: &mut Outputs) {
        let due = self.tick.take().map_or(now, |(_, due)| due);
        let next = self.rule.schedule.period.map(|period| match due + period {
            next if next > now => next,
            _ => now + period,
        });
        match next.filter(|&next| !self.is_spent(next)) {
            Some(next) => self.tick_at(next, outputs),
            None => self.is_finished = true,
        }
    }

    fn tick_at(&mut self, due: Instant, outputs: &mut Outputs) {
        self.tick = Some((outputs.timers.insert(due, Timer::Tick(self.id)), due));
    }

    /// Releases every held frame. The rule never fires again.
    pub(super) fn finish(&mut self, outputs: &mut Outputs) {
        self.is_finished = true;
        self.history = History::default();
        self.held.release_all(outputs);
        if let Some((timer, _)) = self.tick.take() {
            outputs.timers.cancel(timer);
        }
    }

    pub(super) fn hold(
        &mut self,
        seen: &TrackedFrame<'_>,
        until: Option<Instant>,
        outputs: &mut Outputs,
    ) -> Option<HeldFrameId> {
        let id = self.held.hold(seen, until, outputs);
        if id.is_none() {
            self.count_overflow(outputs);
        }
        id
    }

    fn count_overflow(&mut self, outputs: &mut Outputs) {
        self.overflow += 1;
        if self.overflow == 1 {
            let rule = self.name.clone();
            outputs.report(FaultEvent::Overflow { rule });
        }
    }

    /// A random time, uniform from `by - jitter` to `by + jitter`.
    pub(super) fn draw_delay(&mut self, by: Duration, jitter: Duration) -> Duration {
        by - jitter + (jitter * 2).mul_f64(self.random.random())
    }

    pub(super) fn duplicate(
        &mut self,
        now: Instant,
        seen: &TrackedFrame<'_>,
        copies: usize,
        by: Duration,
        outputs: &mut Outputs,
    ) {
        for _ in 0..copies {
            if by.is_zero() {
                self.send_copy(seen.hop, seen.frame.to_vec(), outputs);
            } else if self.hold(seen, Some(now + by), outputs).is_some() {
                outputs.counters.written += 1;
            }
        }
    }

    pub(super) fn replay(&mut self, seen: &TrackedFrame<'_>, last: usize, outputs: &mut Outputs) {
        let earlier: Vec<_> = self
            .history
            .before(seen)
            .take(last)
            .map(Vec::from)
            .collect();
        for frame in earlier.into_iter().rev() {
            self.send_copy(seen.hop, frame, outputs);
        }
    }

    /// Holds a frame until its last bit would have crossed a line of that rate.
    pub(super) fn throttle(
        &mut self,
        now: Instant,
        seen: &TrackedFrame<'_>,
        rate: Rate,
        outputs: &mut Outputs,
    ) {
        let line = seen.hop.direction as usize;
        let bits = (seen.frame.len() as u64 + LINE_OVERHEAD_BYTES) * 8;
        let departure = self.line_free_at[line].max(now) + rate.time_for(bits);
        if self.hold(seen, Some(departure), outputs).is_some() {
            self.line_free_at[line] = departure;
        }
    }

    /// Sends a copy of a frame at once, unless that would exceed the memory limit.
    fn send_copy(&mut self, hop: Hop, frame: Vec<u8>, outputs: &mut Outputs) {
        if outputs.reserve(&frame) {
            outputs.counters.written += 1;
            let rule = self.name.clone();
            outputs.push_reserved(Injected { hop, rule, frame });
        } else {
            self.count_overflow(outputs);
        }
    }
}
