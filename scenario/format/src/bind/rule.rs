//! Binding the `[[fault]]` tables.

use rockfall_fault::{FaultLimits, Rule, RuleError};

use super::Binder;
use super::scope::WorksOnly;
use crate::document::{List, Located, MUST_FIRE_KEY, Pairs, RULE_KEY, elements};
use crate::{Result, ScenarioError, keys};

/// Reads a rule from the command line.
pub fn parse_rule(line: &str) -> Result<Rule> {
    line.parse().map_err(|error: RuleError| {
        let located = ScenarioError::new(&error).at(error.span());
        located.within(None, line)
    })
}

impl Binder<'_> {
    /// The file's rules, and then those of `--fault`.
    pub(super) fn faults(&mut self, tables: &List<Pairs>) -> Result<Vec<Rule>> {
        let mut rules = Vec::new();
        for table in elements(tables) {
            let rule = self.rule(table)?;
            self.declare(&rule).map_err(|it| it.at(table.span()))?;
            self.note_hosts_of(&rule, table);
            let must_fire = table.value.get(MUST_FIRE_KEY);
            if must_fire.map_or(Ok(false), |it| self.resolve.flag(it))? {
                self.scope.must_fire.push(rule.name().to_owned());
            }
            rules.push(rule);
        }
        for rule in &self.settings.faults {
            self.declare(rule)?;
            self.scope.must_fire.push(rule.name().to_owned());
            rules.push(rule.clone());
        }
        Ok(rules)
    }

    /// Notes the hosts and NICs that a rule names, and that a host event needs a kernel.
    pub(super) fn note_hosts_of<T>(&mut self, rule: &Rule, written: &Located<T>) {
        for name in rule.named_ports() {
            self.scope.refer_to(name, written);
        }
        if rule.host_event().is_some() {
            self.scope.restrict(WorksOnly::OnKernel, written);
        }
    }

    fn declare(&mut self, rule: &Rule) -> Result<()> {
        let (name, max) = (rule.name(), FaultLimits::default().rules);
        if self.scope.rules.len() == max {
            let message = format!("at most {max} rules can be in force");
            return Err(ScenarioError::new(message));
        }
        if !self.scope.rules.insert(name.to_owned()) {
            let error = ScenarioError::new(format!("two rules are named `{name}`"));
            return Err(error.help("give one another `name`"));
        }
        Ok(())
    }

    /// A `[[fault]]` has either a whole rule on one line, or each part of a rule as a key.
    fn rule(&self, table: &Located<Pairs>) -> Result<Rule> {
        if let Some(line) = table.value.get(RULE_KEY) {
            let others = table
                .value
                .iter()
                .filter(|(key, _)| ![RULE_KEY, MUST_FIRE_KEY].contains(&key.as_str()));
            let written = Vec::from_iter(others.map(|(_, it)| &*it.position));
            keys::allow_only(RULE_KEY, MUST_FIRE_KEY, &written).map_err(|error| {
                error.help("write it inside the rule, as in `rule = \"drop cm.req name=lost\"`")
            })?;
            return self.resolve.rule(line);
        }
        let mut pairs = Vec::new();
        for (key, value) in table.value.iter().filter(|(key, _)| *key != MUST_FIRE_KEY) {
            pairs.push((key.as_str(), self.resolve.text(value)?));
        }
        Rule::from_pairs(pairs).map_err(|error| match table.value.get(error.key()) {
            Some(value) if error.in_value() => value.error(&error),
            Some(value) => value.position.key_error(&error),
            None => table.error(&error),
        })
    }
}
