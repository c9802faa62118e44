//! The rule model, and the three ways to write a rule.
//!
//! A line, a table and the builder all become [`RuleKeys`] and pass through one parser, so each accepts
//! and refuses the same rules. A [`Rule`] that exists is valid, and its text parses back to it.

mod action;
pub(crate) mod behaviour;
mod builder;
pub(crate) mod coded;
pub(crate) mod error;
pub(crate) mod host_event;
mod hosts;
mod keys;
pub(crate) mod matcher;
mod pattern;
mod private_data;
pub(crate) mod schedule;
#[cfg(test)]
mod tests;
pub(crate) mod value;
mod verb;
mod verb_filter;

use std::fmt;
use std::str::FromStr;

pub use self::action::Action;
use self::behaviour::Behaviour;
pub use self::builder::RuleBuilder;
pub use self::error::RuleError;
pub use self::host_event::{HostEvent, HostEventKind};
pub use self::hosts::PortName;
use self::keys::{ACTION, MATCH, RuleKeys};
pub use self::matcher::Matcher;
use self::matcher::{Filter, narrow};
pub use self::pattern::Match;
use self::schedule::Schedule;
pub use self::verb::{ImposedCmEvent, Verb, VerbFault};
use self::verb_filter::VerbFilter;
pub use self::verb_filter::{VerbCall, WorkOpcode, WorkOpcodes};
use crate::kind::Kinds;

/// One way to misbehave: `ACTION [MATCH] [key=value]...`
///
/// ```
/// # use rockfall_fault::{Action, Match, Rule};
/// let line: Rule = "drop cm.rep count=2".parse()?;
/// let table = Rule::from_pairs([("action", "drop"), ("count", "2"), ("match", "cm.rep")])?;
/// let built = Rule::builder(Action::Drop).matching(Match::CmRep).count(2).build()?;
/// assert_eq!(line, table);
/// assert_eq!(line, built);
/// assert_eq!(line.name(), "drop-cm.rep-count=2");
/// # Ok::<(), rockfall_fault::RuleError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    text: String,
    name: String,
    notes: Vec<String>,
    action: Action,
    pub(crate) is_named: bool,
    pub(crate) behaviour: Behaviour,
    /// `None` if no frame triggers the rule.
    pub(crate) filter: Option<Filter>,
    /// `None` if no verbs call or work request triggers the rule.
    pub(crate) verb: Option<VerbFilter>,
    pub(crate) schedule: Schedule,
}

// A probability is never NaN, so equality is reflexive.
impl Eq for Rule {}

impl Rule {
    /// A builder for a rule with this action.
    pub fn builder(action: Action) -> RuleBuilder {
        RuleBuilder::new(action)
    }

    /// Reads a rule from the keys of a table: `action`, `match`, and those that a line has.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, RuleError> {
        Self::from_keys(RuleKeys::from_pairs(pairs)?)
    }

    /// The `name` key, or else the rule's text with `-` for each space.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the rule does.
    pub fn action(&self) -> Action {
        self.action
    }

    /// Notes for the rule's author: the code that each duration was rounded to.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The hosts and NICs that the rule names, as its target or in its narrowing keys.
    #[doc(hidden)]
    pub fn named_ports(&self) -> Vec<PortName> {
        let mut named = (self.filter.as_ref()).map_or_else(Vec::new, Filter::named_ports);
        named.extend(self.verb.as_ref().map(VerbFilter::port_name));
        match &self.behaviour {
            Behaviour::Link(fault) => named.extend(fault.target.names()),
            Behaviour::Raise(raise) => named.push(PortName(raise.event.side, raise.event.nic)),
            _ => {}
        }
        named
    }

    /// Whether the rule has an `after` other than zero.
    #[doc(hidden)]
    pub fn is_delayed(&self) -> bool {
        !self.schedule.after.is_zero()
    }

    /// The event of a `raise` rule.
    #[doc(hidden)]
    pub fn host_event(&self) -> Option<HostEvent> {
        match &self.behaviour {
            Behaviour::Raise(raise) => Some(raise.event),
            _ => None,
        }
    }

    fn from_keys(mut keys: RuleKeys) -> Result<Self, RuleError> {
        let action = keys.require(ACTION, "drop", Action::parse)?;
        hosts::refuse_node(&keys)?;
        let (matched, verb) = match verb::is_at_the_verbs(&keys, action) {
            true => (None, Some(verb::take_verb(&mut keys, action)?)),
            false => (take_match(&mut keys, action)?, None),
        };
        let mut kinds = matched.unwrap_or(Kinds::NONE);
        let mut notes = Vec::new();
        let behaviour = Behaviour::take(action, &mut keys, &mut kinds, &mut notes)?;
        let raised = match &behaviour {
            Behaviour::Raise(raise) => Some(raise.event),
            _ => None,
        };
        let verb = (verb.map(|verb| VerbFilter::take(&mut keys, verb, raised))).transpose()?;
        let filter = (matched.map(|_| Filter::take(&mut keys, kinds))).transpose()?;
        let schedule = if filter.is_some() || verb.is_some() {
            Schedule::take_for_matches(&mut keys, action)?
        } else {
            Schedule::take_for_clock(&mut keys, action)?
        };
        if schedule.per_connection {
            let kinds = filter.as_ref().map_or(Kinds::NONE, |filter| filter.kinds);
            narrow(kinds, Kinds::DATA.with(Kinds::CM), "per=connection")
                .map_err(|problem| keys.blame_value("per", problem))?;
        }
        let name = keys.take("name", value::name)?;
        let text = keys.finish(&format!("`{action}`"))?;
        Ok(Self {
            is_named: name.is_some(),
            name: name.unwrap_or_else(|| text.replace(' ', "-")),
            text,
            notes,
            action,
            behaviour,
            filter,
            verb,
            schedule,
        })
    }
}

/// The frames that trigger the rule, if any do.
fn take_match(keys: &mut RuleKeys, action: Action) -> Result<Option<Kinds>, RuleError> {
    let kinds = keys.take(MATCH, |text| {
        narrow(pattern::kinds(text)?, action.applies_to(), action.name())
    })?;
    Ok(kinds.or(action.default_match()))
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(line: &str) -> Result<Self, RuleError> {
        Self::from_keys(RuleKeys::from_line(line, &[ACTION, MATCH])?)
    }
}

/// The rule as a line, with its keys in a fixed order.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
