//! From a [`Document`] to a [`Scenario`]: putting the values in, and checking every name.

mod app;
mod bug;
mod condition;
mod hosts;
mod process;
mod resolver;
mod rule;
mod scope;
mod step;

use std::collections::BTreeMap;

use rockfall_fault::Ports;

use crate::as_run::as_run;
use crate::document::{Document, FilePosition, Optional, elements};
use crate::quotas::Quota;
use crate::{
    AppDescription, AppSpec, BuiltIns, CheckKind, PeerNeeds, Result, Scenario, ScenarioCheck,
    ScenarioError, Settings, Source, Verdict,
};
use resolver::{Resolver, each, is_word, optional};
pub use rule::parse_rule;
use scope::Scope;

/// The names and values that only the device, the apps and the lab know.
pub struct Vocabulary {
    /// The services and clients.
    pub apps: Vec<AppDescription>,
    /// The counters of rockfall's device.
    pub counters: Vec<&'static str>,
    /// Checks the values of an app's options. The error says what is wrong.
    pub check_app: fn(&AppSpec) -> Result<(), String>,
    /// Reads the size of a guest's memory, in MiB.
    pub parse_memory: fn(&str) -> Result<u32, String>,
}

/// All that binding needs, besides the scenario.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    /// What the command line changes.
    pub settings: &'a Settings,
    /// The addresses and folders of the place where the scenario will run.
    pub built_ins: &'a BuiltIns,
    /// The names that the scenario may use.
    pub vocabulary: &'a Vocabulary,
}

impl Source {
    /// Binds this text as a scenario. Only the first call parses the text.
    pub fn bind(&self, environment: Environment) -> Result<Scenario> {
        let document = self.document()?;
        let mut scenario = self.bind_edited(document, environment)?;
        scenario.as_run = as_run(self, environment.settings, &scenario)?;
        Ok(scenario)
    }

    /// The scenario in an edited copy of this source's document. Its `as_run` is empty.
    pub fn bind_edited(&self, document: &Document, environment: Environment) -> Result<Scenario> {
        let mut resolver = Resolver::new(environment.built_ins.values(self.folder()));
        let scenario = params(&resolver, self, document, environment.settings).and_then(|params| {
            resolver.values.0.extend(params.clone());
            let binder = Binder {
                setups: self.setups(),
                resolve: &resolver,
                settings: environment.settings,
                vocabulary: environment.vocabulary,
                scope: Scope::default(),
                repeat_quota: Quota::new(100_000, "steps run by `repeat`"),
            };
            binder.scenario(self.name(), document, params)
        });
        scenario.map_err(|error| self.show_in_text(error))
    }
}

/// `--set` overrides the defaults. In a control run, `[control]` overrides both.
fn params(
    resolve: &Resolver,
    source: &Source,
    document: &Document,
    settings: &Settings,
) -> Result<BTreeMap<String, String>> {
    let mut params = BTreeMap::new();
    for (name, default) in document.params.iter().flatten() {
        if !is_word(name, "-_") || ["shared", "here"].contains(&name.as_str()) {
            let error =
                (default.position).key_error(format!("a parameter cannot be named `{name}`"));
            return Err(error.help("use letters, digits, `-` and `_`, and no built-in name"));
        }
        let used = resolve.used.get();
        params.insert(name.clone(), resolve.text(default)?);
        // The run does not need the built-in names in a default that is overridden.
        if settings.params.iter().any(|(key, _)| key == name) {
            resolve.used.set(used);
        }
    }
    for (name, value) in &settings.params {
        if !params.contains_key(name) {
            let error = ScenarioError::unknown("parameter", name, params.keys());
            return Err(error.in_scenario(source.name()));
        }
        params.insert(name.clone(), value.clone());
    }
    for (name, template) in document.control.iter().flatten() {
        let value = resolve.text(template)?;
        match params.get_mut(name) {
            Some(param) if settings.control => *param = value,
            Some(_) => {}
            None => return Err(template.position.unknown_key("parameter", params.keys())),
        }
    }
    Ok(params)
}

/// Binds the parts of a document, in an order in which each name is declared before its use.
struct Binder<'a> {
    setups: &'a [Source],
    resolve: &'a Resolver,
    settings: &'a Settings,
    vocabulary: &'a Vocabulary,
    scope: Scope,
    /// Limits the steps that `repeat` runs, since each one is stored in the run's record.
    repeat_quota: Quota,
}

impl Binder<'_> {
    fn scenario(
        mut self,
        name: &str,
        document: &Document,
        params: BTreeMap<String, String>,
    ) -> Result<Scenario> {
        let (resolve, top) = (self.resolve, FilePosition::default());
        let title =
            resolve.text(top.require_key(&document.title, "title", "\"What it shows\"")?)?;
        let services = each(&document.services, |it| self.app(it, None))?;
        let faults = self.faults(&document.fault)?;
        let steps = self.steps(&document.step)?;
        if elements(&document.step).is_empty() {
            let error = top.error("this scenario has no steps");
            return Err(error.help("add a `[[step]]`"));
        }
        let checks = self.checks(document)?;
        let hosts = self.hosts(document)?;
        let bug = optional(&document.bug, |it| self.bug(it))?;
        (self.scope).check_restrictions(Ports::of_hosts(hosts.iter().map(PeerNeeds::nic_count)))?;
        let exec = optional(&document.peer, |it| resolve.is_set(&it.value.exec))?;
        let seed = optional(&document.seed, |it| resolve.quantity(it))?;
        let fidelities = ["same-stack", "related", "conditions-only"].map(|word| (word, word));
        let risks = ["hang", "crash"].map(|word| (word, word));
        Ok(Scenario {
            name: name.to_owned(),
            title,
            about: optional(&document.about, |it| resolve.text(it))?,
            verdict: self.verdict(document)?,
            takes: optional(&document.takes, |it| resolve.quantity(it))?,
            fidelity: optional(&document.fidelity, |it| resolve.choice(it, &fidelities))?,
            risk: optional(&document.risk, |it| resolve.choice(it, &risks))?,
            recovery_timeout: optional(&document.recovery_timeout, |it| resolve.quantity(it))?,
            bug,
            as_run: String::new(),
            seed: self.settings.seed.or(seed).unwrap_or(0),
            params,
            peers: if self.scope.has_commands {
                hosts.len()
            } else {
                0
            },
            may_exec: exec.unwrap_or(false),
            hosts,
            services,
            faults,
            must_fire: self.scope.must_fire,
            faults_may_idle: self.settings.baseline,
            steps,
            checks,
            events: self.scope.events,
            reads_counters: (self.scope.claims.iter())
                .any(|it| matches!(it, crate::Claim::Counter(..))),
            claims: self.scope.claims,
            uses: resolve.used.get(),
        })
    }

    fn verdict(&self, document: &Document) -> Result<Verdict> {
        use Verdict::{Healthy, Reproduced};
        let has_symptom = !elements(&document.symptom).is_empty();
        let no_symptom = |position: &FilePosition| {
            (position.error("there is nothing to reproduce")).help("add a `[[symptom]]`")
        };
        if let Some(bug) = document.bug.as_ref().filter(|_| !has_symptom) {
            return Err(no_symptom(&bug.position));
        }
        let Some(stated) = &document.verdict else {
            return Ok(if has_symptom { Reproduced } else { Healthy });
        };
        let choices = [("reproduced", Reproduced), ("healthy", Healthy)];
        match self.resolve.choice(stated, &choices)? {
            Reproduced if !has_symptom => Err(no_symptom(&stated.position)),
            verdict => Ok(verdict),
        }
    }

    fn checks(&mut self, document: &Document) -> Result<Vec<ScenarioCheck>> {
        let mut checks = Vec::new();
        for (kind, tables) in [
            (CheckKind::Require, &document.require),
            (CheckKind::Symptom, &document.symptom),
            (CheckKind::Expect, &document.expect),
            (CheckKind::Note, &document.note),
        ] {
            for table in elements(tables) {
                let check = ScenarioCheck {
                    kind,
                    line: table.position.line,
                    claims: self.condition_of_check(table)?,
                    say: optional(&table.value.say, |it| self.resolve.text(it))?,
                };
                checks.extend(self.is_in_this_run(&table.value.only)?.then_some(check));
            }
        }
        Ok(checks)
    }

    /// Whether a step or a check with this `only` is part of the run.
    fn is_in_this_run(&self, only: &Optional) -> Result<bool> {
        let choices = [("faults", false), ("control", true)];
        let only = optional(only, |it| self.resolve.choice(it, &choices))?;
        Ok(only.is_none_or(|control| control == self.settings.control))
    }
}
