//! The rules in force, and the calls by which their owner drives them.

mod act;
mod command;
mod edit;
mod forge;
mod gate;
mod held;
mod history;
mod host_events;
mod installed;
mod links;
mod outputs;
mod programs;
mod refusal;
mod rule_index;
mod rule_list;

use std::collections::VecDeque;
use std::sync::Arc;

use rockfall_clock::Instant;

use self::act::RuleContext;
pub use self::command::LinkCommand;
pub use self::host_events::{HostEventId, HostEventRequest};
use self::installed::{InstalledRule, RuleId};
use self::outputs::Timer;
pub use self::programs::{DelayedCall, Owner, RuleScope, Viewpoint};
use crate::{
    Effect, FaultConfig, FaultCounters, FaultEvent, FrameVerdict, Hop, HopEnd, Injected, LinkState,
    PortId, Ports, RuleName,
};

/// The fault layer: every frame passes through it, in both directions.
///
/// After each call that takes `now`, deliver the frame if its verdict allows, then drain
/// [`poll_injected`](Self::poll_injected) and [`poll_effect`](Self::poll_effect), in that order.
#[derive(Debug)]
pub struct Faults {
    config: FaultConfig,
    rules: Vec<InstalledRule>,
    context: RuleContext,
    last_id: u64,
    /// The last `limits.rules` rules that were removed without ever having fired.
    removed_unfired: VecDeque<RuleName>,
    viewpoint: Option<Arc<dyn Viewpoint>>,
    now: Instant,
}

impl Faults {
    /// A layer with no rules, which passes everything.
    pub fn new(config: FaultConfig) -> Self {
        Self {
            rules: Vec::new(),
            context: RuleContext::new(&config),
            last_id: 0,
            removed_unfired: VecDeque::new(),
            viewpoint: None,
            now: Instant::ZERO,
            config,
        }
    }

    /// Takes one whole Ethernet frame through the rules, which may change it in place.
    pub fn handle_frame(
        &mut self,
        now: Instant,
        hop: impl Into<Hop>,
        frame: &mut [u8],
    ) -> FrameVerdict {
        self.now = now;
        (self.context).handle_frame(now, &mut self.rules, hop.into(), frame)
    }

    /// Fires the timers that are due.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.now = now;
        let context = &mut self.context;
        while let Some(timer) = context.outputs.timers.expire(now) {
            match timer {
                Timer::Toggle(id) => context.links.toggle(now, id, &mut context.outputs),
                Timer::RenewPause(id) => context.links.renew_pause(now, id, &mut context.outputs),
                Timer::Undo(id) => context.host_events.undo(id),
                Timer::Tick(id) => {
                    if let Some(rule) = by_id(&mut self.rules, id) {
                        context.tick(now, rule);
                    }
                }
                Timer::Release(id, frame) => {
                    if let Some(rule) = by_id(&mut self.rules, id) {
                        rule.held.release(frame, &mut context.outputs);
                    }
                }
            }
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.context.outputs.timers.next_deadline()
    }

    /// The next frame that a rule wrote or released. Skips and drops any frame whose sender or
    /// receiver is [cut off](Self::is_cut_off), or that a host event stops.
    #[inline]
    pub fn poll_injected(&mut self) -> Option<Injected> {
        let RuleContext {
            links,
            outputs,
            packet_stops,
            ..
        } = &mut self.context;
        loop {
            let next = outputs.pop_frame()?;
            if links.blocker(&[next.hop.from, next.hop.to]).is_none()
                && !packet_stops.stops_frame(&next.frame)
            {
                return Some(next);
            }
            outputs.counters.link_dropped += 1;
        }
    }

    /// The next effect that the owner must perform.
    #[inline]
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.context.outputs.effects.pop_front()
    }

    /// The next event. Only the latest 4,096 are kept.
    pub fn poll_event(&mut self) -> Option<FaultEvent> {
        self.context.outputs.events.pop_front()
    }

    /// Totals over all rules.
    pub fn counters(&self) -> FaultCounters {
        self.context.outputs.counters
    }

    /// The faults that are active on one link.
    #[inline]
    pub fn link_state(&self, port: PortId) -> LinkState {
        self.context.links.state(port)
    }

    /// Whether no frame may reach this end, because it has no carrier or is rebooting.
    pub fn is_cut_off(&self, end: HopEnd) -> bool {
        self.context.links.blocker(&[end]).is_some()
    }

    /// The NICs that exist.
    #[inline]
    pub fn ports(&self) -> Ports {
        self.config.abilities.ports()
    }
}

fn by_id(rules: &mut [InstalledRule], id: RuleId) -> Option<&mut InstalledRule> {
    let index = rules.binary_search_by_key(&id, |rule| rule.id).ok()?;
    rules.get_mut(index)
}
