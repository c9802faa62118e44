//! Binding the steps.

use nix::sys::signal::Signal;
use rockfall_fault::{LinkCommand, PortName, Rule, Side};

use super::Binder;
use super::hosts::kernel_at;
use super::resolver::{one_or_more, optional};
use super::scope::WorksOnly;
use crate::document::{List, Located, StepTable, Template, elements};
use crate::{DEFAULT_TIMEOUT, PeerCommand, Result, ScenarioStep, StepAction, keys};

const SIGNALS: [(&str, Signal); 9] = [
    ("HUP", Signal::SIGHUP),
    ("INT", Signal::SIGINT),
    ("QUIT", Signal::SIGQUIT),
    ("KILL", Signal::SIGKILL),
    ("USR1", Signal::SIGUSR1),
    ("USR2", Signal::SIGUSR2),
    ("TERM", Signal::SIGTERM),
    ("CONT", Signal::SIGCONT),
    ("STOP", Signal::SIGSTOP),
];

impl Binder<'_> {
    /// Binds all the steps, and drops those whose `only` excludes this run.
    pub(super) fn steps(&mut self, tables: &List<StepTable>) -> Result<Vec<ScenarioStep>> {
        let (resolve, mut steps) = (self.resolve, Vec::new());
        for table in elements(tables) {
            let mark = optional(&table.value.mark, |it| resolve.name(it))?;
            self.scope.marks.extend(mark.clone());
            let step = ScenarioStep {
                action: self.action(table)?,
                line: table.position.line,
                setup: table.position.setup_among(self.setups),
                say: optional(&table.value.say, |it| resolve.text(it))?,
                timeout: optional(&table.value.timeout, |it| resolve.quantity(it))?
                    .unwrap_or(DEFAULT_TIMEOUT),
                mark,
            };
            steps.extend(self.is_in_this_run(&table.value.only)?.then_some(step));
        }
        Ok(steps)
    }

    fn action(&mut self, table: &Located<StepTable>) -> Result<StepAction> {
        let (resolve, step) = (self.resolve, &table.value);
        Ok(
            if let Some(app) = step.client.as_ref().or(step.service.as_ref()) {
                StepAction::StartApp(self.app(app, Some(step))?)
            } else if let Some((side, command)) = step.command() {
                self.command(side, command, step)?
            } else if let Some(condition) = &step.wait {
                StepAction::Wait {
                    claims: self.condition_of_wait(condition)?,
                    optional: resolve.is_set(&step.optional)?,
                    during: optional(&step.r#while, |it| self.process_name(it))?,
                }
            } else if let Some(length) = &step.watch {
                StepAction::Watch(resolve.quantity(length)?)
            } else if let Some(length) = &step.sleep {
                StepAction::Sleep(resolve.quantity(length)?)
            } else if let Some(process) = &step.kill {
                StepAction::Kill {
                    process: self.process_name(process)?,
                    signal: optional(&step.signal, |it| resolve.choice(it, &SIGNALS))?
                        .unwrap_or(Signal::SIGKILL),
                    optional: resolve.is_set(&step.optional)?,
                }
            } else if let Some(command) = &step.link {
                let command = resolve.choice(command, LinkCommand::NAMED)?;
                let side = optional(&step.side, |written| {
                    let side = resolve.choice(written, Side::NAMED)?;
                    self.scope.refer_to(PortName(Some(side), None), written);
                    Ok(side)
                })?;
                let side = side.unwrap_or_default();
                StepAction::Link(command, side, self.nic(&step.nic, &[Some(side)])?)
            } else if let Some(flag) = &step.reboot {
                resolve.choice(flag, &[("true", ())])?;
                let choices = [("same", true), ("new", false)];
                let same_qpns = optional(&step.qpns, |it| resolve.choice(it, &choices))?;
                StepAction::Reboot {
                    same_qpns: same_qpns.unwrap_or(true),
                }
            } else if let Some(written) = &step.add {
                let rule: Rule = resolve.rule(written)?;
                self.note_hosts_of(&rule, written);
                self.scope.rules.insert(rule.name().to_owned());
                StepAction::Add(Box::new(rule))
            } else if let Some(rule) = &step.remove {
                StepAction::Remove(resolve.one_of(rule, "fault", &self.scope.rules)?)
            } else if let Some(rule) = &step.release {
                StepAction::Release(resolve.one_of(rule, "fault", &self.scope.rules)?)
            } else if let Some(flag) = &step.clear {
                resolve.choice(flag, &[("true", ())])?;
                StepAction::Clear
            } else if let Some(name) = &step.trace {
                self.trace(name, table)?
            } else if let Some(times) = &step.repeat {
                self.repeat(times, table)?
            } else {
                let message = "this step does nothing";
                return Err(keys::no_main_key(&table.position, message, keys::ACTIONS));
            },
        )
    }

    pub(super) fn process_name(&self, name: &Template) -> Result<String> {
        self.resolve.one_of(name, "process", &self.scope.processes)
    }

    fn command(&mut self, side: Side, written: &Template, step: &StepTable) -> Result<StepAction> {
        let resolve = self.resolve;
        self.scope.has_commands = true;
        self.scope.add_host(side);
        let name = optional(&step.start, |it| resolve.name(it))?;
        self.scope.processes.extend(name.clone());
        let command = PeerCommand {
            name: name.unwrap_or_else(|| written.position.process_name()),
            side,
            script: resolve.script(written)?,
            shown: resolve.text(written)?.trim().to_owned(),
        };
        Ok(match step.start {
            Some(_) => StepAction::Start(command),
            None => StepAction::Run(command),
        })
    }

    fn trace(&mut self, name: &Template, table: &Located<StepTable>) -> Result<StepAction> {
        self.scope.restrict(WorksOnly::OnKernel, name);
        let (resolve, step) = (self.resolve, &table.value);
        let name = resolve.name(name)?;
        let length = optional(&step.r#for, |it| resolve.quantity(it))?;
        self.scope.traces.insert(name.clone(), length.is_some());
        let functions =
            (table.position).require_key(&step.function, "function", "\"wait_for_response\"")?;
        Ok(StepAction::Trace {
            name,
            functions: one_or_more(functions, |it| resolve.function(it))?,
            length,
            at: kernel_at(resolve, &mut self.scope, &step.at)?.unwrap_or_default(),
        })
    }

    fn repeat(&mut self, written: &Template, table: &Located<StepTable>) -> Result<StepAction> {
        let inner = &table.value.steps;
        table
            .position
            .require_key(inner, "steps", "[{ sleep = \"1s\" }]")?;
        let times = self.resolve.number_within(written, 1, u32::MAX)?;
        let steps = self.steps(inner)?;
        let total = times as usize * steps.len().max(1);
        self.repeat_quota.spend(total, &written.position)?;
        Ok(StepAction::Repeat(times, steps))
    }
}
