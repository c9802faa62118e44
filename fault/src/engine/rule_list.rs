//! Adding, finding and removing rules. A change that is refused changes nothing.

use rockfall_clock::Instant;

use super::Faults;
use super::installed::{InstalledRule, RuleId};
use super::rule_index::RuleIndex;
use crate::rule::behaviour::Behaviour;
use crate::rule::error::nearest;
use crate::rule::host_event::Raise;
use crate::{Ability, FaultError, Rule, RuleName, RuleScope, RuleStatus};

impl Faults {
    /// Checks that the rule's ports exist and that the owner has the abilities that it needs.
    pub fn check(&self, rule: &Rule) -> Result<(), FaultError> {
        if rule.verb.is_some() && self.config.abilities.check(Ability::Verbs).is_err() {
            return Err(FaultError::NoVerbs(rule.to_string()));
        }
        (rule.named_ports().into_iter()).try_for_each(|name| self.check_port(name, rule))?;
        match &rule.behaviour {
            Behaviour::Link(fault) => self.check_link(fault, rule),
            Behaviour::Reboot(_) => self.require(Ability::Reboot, rule),
            Behaviour::Raise(Raise { event, .. }) => {
                let side = event.side.unwrap_or_default();
                self.require(Ability::Raise(event.kind, side), rule)
            }
            _ => Ok(()),
        }
    }

    /// Puts a rule in force after the others, and returns its name. An unnamed rule that repeats
    /// another's text gets `-2`, `-3` and so on.
    pub fn add(&mut self, now: Instant, rule: Rule) -> Result<RuleName, FaultError> {
        self.install(now, rule, None)
    }

    pub(super) fn install(
        &mut self,
        now: Instant,
        rule: Rule,
        scope: Option<RuleScope>,
    ) -> Result<RuleName, FaultError> {
        self.check(&rule)?;
        if self.rules.len() >= self.config.limits.rules {
            return Err(FaultError::TooManyRules(self.rules.len()));
        }
        let name = self.unique_name(&rule)?;
        self.last_id += 1;
        let seed = scope.as_ref().map_or(self.config.seed, |scope| scope.seed);
        let mut rule = InstalledRule::new(
            RuleId(self.last_id),
            name.clone(),
            rule,
            now,
            seed,
            &self.config,
        );
        rule.owner = scope.as_ref().map(|scope| scope.owner);
        rule.viewpoint = scope
            .map(|scope| scope.viewpoint)
            .or(self.viewpoint.clone());
        if rule.rule.filter.is_none() && rule.rule.verb.is_none() {
            rule.start_clock(&mut self.context.outputs);
        }
        self.rules.push(rule);
        self.context.rule_index = RuleIndex::new(&self.rules);
        self.handle_timeout(now);
        Ok(name)
    }

    /// Removes a rule. The frames that it holds are delivered, and its link fault or host
    /// event is undone.
    pub fn remove(&mut self, now: Instant, name: &str) -> Result<(), FaultError> {
        let rule = self.rules.remove(self.find(name)?);
        self.now = now;
        self.retire(rule);
        Ok(())
    }

    /// Like [`remove`](Self::remove), but the rule stays listed. Refused if it can hold nothing.
    pub fn release(&mut self, now: Instant, name: &str) -> Result<(), FaultError> {
        let index = self.find(name)?;
        let rule = &mut self.rules[index];
        if !rule.rule.behaviour.can_hold() {
            return Err(FaultError::NothingToRelease(name.to_owned()));
        }
        self.now = now;
        self.context.finish(rule);
        Ok(())
    }

    /// Removes every rule, and restores the links and the hosts.
    pub fn clear(&mut self, now: Instant) {
        self.now = now;
        self.context
            .links
            .end_faults(|_| true, &mut self.context.outputs);
        for rule in std::mem::take(&mut self.rules) {
            self.retire(rule);
        }
    }

    /// The rules in force, in order.
    pub fn rules(&self) -> impl Iterator<Item = RuleStatus<'_>> {
        self.rules.iter().map(|rule| self.status(rule))
    }

    /// The rule in force that has this name.
    pub fn rule(&self, name: &str) -> Result<RuleStatus<'_>, FaultError> {
        Ok(self.status(&self.rules[self.find(name)?]))
    }

    fn status<'a>(&self, rule: &'a InstalledRule) -> RuleStatus<'a> {
        let mut status = rule.status(self.now);
        status.spent &= !self.context.host_events.is_starting(rule.id);
        status
    }

    /// The names of the rules that never fired, including the last `limits.rules` removed ones.
    pub fn never_fired(&self) -> impl Iterator<Item = &str> {
        let in_force = self.rules.iter().filter(|rule| rule.hits == 0);
        let removed = self.removed_unfired.iter();
        removed
            .chain(in_force.map(|rule| &rule.name))
            .map(|name| &**name)
    }

    fn retire(&mut self, mut rule: InstalledRule) {
        self.context.rule_index = RuleIndex::new(&self.rules);
        self.context.finish(&mut rule);
        if rule.hits == 0 {
            if self.removed_unfired.len() >= self.config.limits.rules {
                self.removed_unfired.pop_front();
            }
            self.removed_unfired.push_back(rule.name);
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.rules.iter().position(|rule| *rule.name == *name)
    }

    fn find(&self, name: &str) -> Result<usize, FaultError> {
        self.position(name).ok_or_else(|| {
            let names: Vec<_> = self.rules.iter().map(|rule| &*rule.name).collect();
            let remedy = match nearest(name, names.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None if names.is_empty() => "no rule is in force".to_owned(),
                None => format!("the rules in force are: {}", names.join(", ")),
            };
            let name = name.to_owned();
            FaultError::NoSuchRule { name, remedy }
        })
    }

    fn unique_name(&self, rule: &Rule) -> Result<RuleName, FaultError> {
        let mut name = rule.name().to_owned();
        let mut suffix = 1;
        while self.position(&name).is_some() {
            if rule.is_named {
                return Err(FaultError::NameTaken(name));
            }
            suffix += 1;
            name = format!("{}-{suffix}", rule.name());
        }
        Ok(RuleName::new(&name))
    }
}
