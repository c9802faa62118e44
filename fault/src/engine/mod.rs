//! The rules in force, and the calls by which their owner drives and changes them.

mod act;
mod edit;
mod forge;
mod gate;
mod history;
mod installed;
mod kept;
mod links;
mod outbox;
mod refusal;

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use rockfall_clock::Instant;

use self::act::Stage;
use self::installed::{Installed, RuleId};
use self::outbox::Timer;
use crate::rule::behaviour::{Behaviour, Condition, LinkFault};
use crate::rule::error::nearest;
use crate::{
    Ability, Config, Counters, Direction, Effect, Event, FaultError, Injected, LinkState, Role,
    Rule, RuleName, RuleStatus, Side, Verdict,
};

/// A change to a link that is made directly, with no rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkCommand {
    /// Take the carrier away.
    Down,
    /// Give it back, whoever took it.
    Up,
    /// Stop taking frames.
    Stall,
    /// Take frames again, whoever stalled or paused the link.
    Resume,
}

impl fmt::Display for LinkCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "down",
            Self::Up => "up",
            Self::Stall => "stall",
            Self::Resume => "resume",
        })
    }
}

/// The fault layer: every frame passes through it, in both directions.
///
/// After each call that takes `now`, deliver the frame if its verdict allows, then drain
/// [`poll_injected`](Self::poll_injected) and [`poll_effect`](Self::poll_effect), in that order.
#[derive(Debug)]
pub struct Faults {
    config: Config,
    rules: Vec<Installed>,
    stage: Stage,
    added: u64,
    /// The latest rules that were removed without ever having fired.
    removed_unfired: VecDeque<RuleName>,
    now: Instant,
}

impl Faults {
    /// A layer with no rules, which passes everything.
    pub fn new(config: Config) -> Self {
        Self {
            rules: Vec::new(),
            stage: Stage::new(&config),
            added: 0,
            removed_unfired: VecDeque::new(),
            now: Instant::ZERO,
            config,
        }
    }

    /// Says whether the owner can do what the rule needs, without adding it.
    pub fn check(&self, rule: &Rule) -> Result<(), FaultError> {
        match &rule.behaviour {
            Behaviour::Link(fault) => self.check_link(fault, rule),
            Behaviour::Reboot(_) => self.require(Ability::Reboot, rule),
            Behaviour::Fail => Err(FaultError::NoVerbs(rule.to_string())),
            _ => Ok(()),
        }
    }

    /// Puts a rule in force after the others, and returns its name. An unnamed rule that repeats
    /// another's text gets `-2`, `-3` and so on.
    pub fn add(&mut self, now: Instant, rule: Rule) -> Result<RuleName, FaultError> {
        self.check(&rule)?;
        if self.rules.len() >= self.config.limits.rules {
            return Err(FaultError::TooManyRules(self.rules.len()));
        }
        let name = self.free_name(&rule)?;
        self.added += 1;
        let mut rule = Installed::new(RuleId(self.added), name.clone(), rule, now, &self.config);
        if rule.rule.filter.is_none() {
            rule.start_clock(&mut self.stage.outbox);
        }
        self.rules.push(rule);
        self.handle_timeout(now);
        Ok(name)
    }

    /// Takes a rule away. Frames that it keeps are delivered, and its link fault ends.
    pub fn remove(&mut self, now: Instant, name: &str) -> Result<(), FaultError> {
        let rule = self.rules.remove(self.find(name)?);
        self.now = now;
        self.retire(rule);
        Ok(())
    }

    /// Like [`remove`](Self::remove), but the rule stays in the list, spent, with its counts.
    pub fn release(&mut self, now: Instant, name: &str) -> Result<(), FaultError> {
        let index = self.find(name)?;
        let rule = &mut self.rules[index];
        if !rule.rule.behaviour.can_keep() {
            return Err(FaultError::NothingToRelease(name.to_owned()));
        }
        self.now = now;
        self.stage.finish(rule);
        Ok(())
    }

    /// Removes every rule, and restores the links.
    pub fn clear(&mut self, now: Instant) {
        self.now = now;
        self.stage.links.lift(|_| true, &mut self.stage.outbox);
        for rule in std::mem::take(&mut self.rules) {
            self.retire(rule);
        }
    }

    /// Changes a link until further notice.
    pub fn link(
        &mut self,
        now: Instant,
        command: LinkCommand,
        side: Side,
    ) -> Result<(), FaultError> {
        self.link_for(now, command, side, None)
    }

    /// Changes a link, and changes it back after `length` if that is given.
    pub fn link_for(
        &mut self,
        now: Instant,
        command: LinkCommand,
        side: Side,
        length: Option<Duration>,
    ) -> Result<(), FaultError> {
        let (condition, name) = match command {
            LinkCommand::Down => (Condition::Down, "link-down"),
            LinkCommand::Stall => (Condition::Stalled, "stall"),
            _ if length.is_some() => return Err(FaultError::EndHasNoLength),
            LinkCommand::Up | LinkCommand::Resume => return self.restore(command, side),
        };
        let fault = LinkFault::once(condition, side, length);
        self.check_link(&fault, &format_args!("link {command}"))?;
        if !self.config.count_only {
            let Stage { links, outbox, .. } = &mut self.stage;
            links.cast(now, (None, &RuleName::new(name)), fault, outbox);
        }
        Ok(())
    }

    /// Makes the device forget everything, in silence.
    pub fn reboot(&mut self, now: Instant, same_qpns: bool) -> Result<(), FaultError> {
        self.require(Ability::Reboot, &"reboot")?;
        self.now = now;
        if !self.config.count_only {
            (self.stage.outbox.effects).push_back(Effect::Reboot { same_qpns });
        }
        Ok(())
    }

    /// Takes one whole Ethernet frame through the rules, which may change it in place.
    pub fn handle_frame(
        &mut self,
        now: Instant,
        direction: Direction,
        frame: &mut [u8],
    ) -> Verdict {
        self.now = now;
        (self.stage).handle_frame(now, &mut self.rules, direction, frame)
    }

    /// Does all that is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.now = now;
        let stage = &mut self.stage;
        while let Some(timer) = stage.outbox.timers.expire(now) {
            match timer {
                Timer::Turn(spell) => stage.links.turn(now, spell, &mut stage.outbox),
                Timer::Refresh(spell) => stage.links.refresh(now, spell, &mut stage.outbox),
                Timer::Tick(id) => {
                    if let Some(rule) = by_id(&mut self.rules, id) {
                        stage.tick(now, rule);
                    }
                }
                Timer::Release(id, ticket) => {
                    if let Some(rule) = by_id(&mut self.rules, id) {
                        rule.kept.release(ticket, &mut stage.outbox);
                    }
                }
            }
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.stage.outbox.timers.next_deadline()
    }

    /// The next frame that a rule wrote or let go. While a carrier is away, these are lost too.
    pub fn poll_injected(&mut self) -> Option<Injected> {
        let Stage { links, outbox, .. } = &mut self.stage;
        while links.blocker().is_some() && outbox.pop_frame().is_some() {
            outbox.counters.link_dropped += 1;
        }
        outbox.pop_frame()
    }

    /// The next thing for the owner to do.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.stage.outbox.effects.pop_front()
    }

    /// The next thing that happened. Only the latest 4,096 wait to be polled.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.stage.outbox.events.pop_front()
    }

    /// The rules in force, in order.
    pub fn rules(&self) -> impl Iterator<Item = RuleStatus<'_>> {
        self.rules.iter().map(|rule| rule.status(self.now))
    }

    /// The rule in force that has this name.
    pub fn rule(&self, name: &str) -> Result<RuleStatus<'_>, FaultError> {
        Ok(self.rules[self.find(name)?].status(self.now))
    }

    /// The names of the rules that never fired, removed ones included.
    pub fn never_fired(&self) -> impl Iterator<Item = &str> {
        let in_force = self.rules.iter().filter(|rule| rule.hits == 0);
        (self
            .removed_unfired
            .iter()
            .chain(in_force.map(|rule| &rule.name)))
        .map(RuleName::as_str)
    }

    /// Totals over all rules.
    pub fn counters(&self) -> Counters {
        self.stage.outbox.counters
    }

    /// What is wrong with one side's link.
    pub fn link_state(&self, side: Side) -> LinkState {
        self.stage.links.state(side)
    }

    fn restore(&mut self, command: LinkCommand, side: Side) -> Result<(), FaultError> {
        let undoes = |condition| match condition {
            Condition::Down => command == LinkCommand::Up,
            Condition::Stalled | Condition::Paused(_) => command == LinkCommand::Resume,
            Condition::Silent => false,
        };
        let Stage { links, outbox, .. } = &mut self.stage;
        links.lift(
            |spell| spell.side == side && undoes(spell.fault.condition),
            outbox,
        );
        Ok(())
    }

    fn retire(&mut self, mut rule: Installed) {
        self.stage.finish(&mut rule);
        if rule.hits == 0 {
            if self.removed_unfired.len() >= self.config.limits.rules {
                self.removed_unfired.pop_front();
            }
            self.removed_unfired.push_back(rule.name);
        }
    }

    fn check_link(&self, fault: &LinkFault, what: &dyn fmt::Display) -> Result<(), FaultError> {
        fault
            .sides
            .iter()
            .try_for_each(|&side| match fault.condition {
                _ if side == Side::B && self.config.role == Role::Device => {
                    Err(FaultError::NoSideB(what.to_string()))
                }
                Condition::Down => self.require(Ability::Carrier(side), what),
                Condition::Stalled => self.require(Ability::Stall(side), what),
                Condition::Paused(_) => self.require(Ability::Pause(side), what),
                Condition::Silent => self.require(Ability::Reboot, what),
            })
    }

    fn require(&self, ability: Ability, what: &dyn fmt::Display) -> Result<(), FaultError> {
        (self.config.abilities.check(ability)).map_err(|reason| FaultError::Unable {
            what: what.to_string(),
            ability,
            reason: reason.to_owned(),
        })
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.rules.iter().position(|rule| *rule.name == *name)
    }

    fn find(&self, name: &str) -> Result<usize, FaultError> {
        self.position(name).ok_or_else(|| {
            let names: Vec<_> = self.rules.iter().map(|rule| rule.name.as_str()).collect();
            let remedy = match nearest(name, names.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None if names.is_empty() => "no rule is in force".to_owned(),
                None => format!("the rules in force are: {}", names.join(", ")),
            };
            let name = name.to_owned();
            FaultError::NoSuchRule { name, remedy }
        })
    }

    fn free_name(&self, rule: &Rule) -> Result<RuleName, FaultError> {
        let mut name = rule.name().to_owned();
        let mut copy = 1;
        while self.position(&name).is_some() {
            if rule.is_named {
                return Err(FaultError::NameTaken(name));
            }
            copy += 1;
            name = format!("{}-{copy}", rule.name());
        }
        Ok(RuleName::new(&name))
    }
}

fn by_id(rules: &mut [Installed], id: RuleId) -> Option<&mut Installed> {
    let index = rules.binary_search_by_key(&id, |rule| rule.id).ok()?;
    rules.get_mut(index)
}
