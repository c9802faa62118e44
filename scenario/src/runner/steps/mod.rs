//! Running the steps of a scenario, wherever it runs.
//!
//! The evidence is brought up to date before each step, so what came before a step's mark is never
//! counted as after it.

mod aftermath;
mod cut_short;
mod hosts;
mod ports;
mod recovery;
mod supervised;
mod wait;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rockfall_clock::duration;
use rockfall_fault::Side;
use rockfall_format::{
    BuiltIns, Claim, DEFAULT_TIMEOUT, ProcessClaim, Scenario, ScenarioStep, StepAction,
};
use rockfall_lab::Signal;
use rockfall_report::record::{self, CheckKind, Record};

use super::evidence::{Evidence, seconds};
use super::judge::show_exit;
use super::peers::Peers;
use super::testbed::{FaultChange, Testbed};
use super::{Abort, Decision, Progress, Supervisor, verdict, words};

/// A step's result. The text, if any, is what the record says that the step saw.
type StepResult = Result<Option<String>, Abort>;

/// Whether to probe, after the last step, that the peers have recovered.
#[derive(Clone, Copy)]
pub(super) enum Probes<'a> {
    /// With the addresses of the place.
    Run(&'a BuiltIns),
    Skip,
}

pub(super) struct StepRunner<'a, 's> {
    pub(super) scenario: &'s Scenario,
    pub(super) no_faults: bool,
    pub(super) testbed: &'a mut dyn Testbed,
    pub(super) peers: &'a mut Peers<'s>,
    pub(super) evidence: &'a mut Evidence,
    pub(super) record: &'a mut Record,
    pub(super) interrupted: &'a AtomicBool,
    pub(super) supervisor: Option<Supervisor<'a>>,
    pub(super) progress: &'a mut dyn FnMut(Progress),
}

impl StepRunner<'_, '_> {
    /// Runs the steps, and writes the verdict and its evidence into the record.
    pub(super) fn run_and_judge(mut self, probes: Probes) {
        let abort = self.run_steps().err();
        let violations = self.testbed.stop_observing();
        let can_probe = !matches!(
            abort,
            Some(Abort::Interrupted | Abort::Unfit(_) | Abort::Answered)
        );
        verdict::conclude(self.record, self.scenario, self.evidence, abort);
        self.record_snapshot();
        if can_probe && let Probes::Run(addresses) = probes {
            self.prompt();
            let recovery = self.probe_recovery(addresses);
            verdict::add_recovery(self.record, recovery);
            self.record_snapshot();
        }
        verdict::add_violations(self.record, violations);
    }

    /// Runs the steps, and then gathers the final evidence, even if a step failed.
    fn run_steps(&mut self) -> Result<(), Abort> {
        let outcome = self
            .before_first_step()
            .and_then(|()| self.steps(&self.scenario.steps))
            .and_then(|()| self.after_last_step())
            .and_then(|()| self.measure_leaks());
        if matches!(outcome, Err(Abort::Step(_))) {
            self.peers.note_blocked_tasks(self.evidence);
        }
        let gathered = match outcome {
            Err(Abort::Interrupted) => Ok(()),
            _ => self.peers.finish(self.evidence),
        };
        let observed = self.observe();
        self.testbed.read_counters(self.evidence);
        self.note_cut_short();
        outcome.and(observed).and(gathered)
    }

    fn before_first_step(&mut self) -> Result<(), Abort> {
        self.observe()?;
        for service in &self.scenario.services {
            self.testbed.start(service)?;
        }
        self.peers.take_baselines(None)?;
        self.evidence.origin = self.evidence.moment(self.testbed.now());
        for rule in &self.scenario.faults {
            self.change(FaultChange::Add(rule))?;
            (self.progress)(match self.no_faults {
                true => Progress::IdleRule(rule),
                false => Progress::Rule(rule),
            });
        }
        Ok(())
    }

    /// A hang or a stall takes time to show, so add a `watch` if one is a symptom and none was run.
    fn after_last_step(&mut self) -> Result<(), Abort> {
        let needs_watch = |claim: &Claim| {
            matches!(
                claim,
                Claim::Process(_, ProcessClaim::Blocked { .. })
                    | Claim::Task(_)
                    | Claim::Stalled(_)
            )
        };
        let unwatched =
            self.scenario.checks.iter().find(|check| {
                check.kind == CheckKind::Symptom && check.claims.iter().any(needs_watch)
            });
        let has_watch = self
            .scenario
            .actions()
            .any(|action| matches!(action, StepAction::Watch(_)));
        if let Some(check) = unwatched.filter(|_| !has_watch) {
            let action = StepAction::Watch(DEFAULT_TIMEOUT);
            self.steps(&[ScenarioStep {
                line: check.line,
                setup: None,
                say: None,
                mark: None,
                timeout: DEFAULT_TIMEOUT,
                action,
            }])?;
        }
        Ok(())
    }

    fn steps(&mut self, steps: &[ScenarioStep]) -> Result<(), Abort> {
        for step in steps {
            if self.consult(&[], Default::default(), step.timeout)? == Decision::SkipRest {
                break;
            }
            self.step_with_record(step)?;
        }
        Ok(())
    }

    fn step_with_record(&mut self, step: &ScenarioStep) -> Result<(), Abort> {
        let text = words::step(step, self.scenario);
        (self.progress)(Progress::Began(&text));
        let (began, after_frame) = (self.testbed.now(), self.evidence.frames);
        self.evidence.event_log.begin_step();
        let ran = self.step(step);
        let seen = match &ran {
            Ok(seen) => seen.clone(),
            Err(abort) => Some(abort.to_string()),
        };
        let ended = record::RecordedStep {
            line: step.line,
            setup: step.setup.clone(),
            at: self.evidence.seconds(began),
            after_frame,
            seconds: seconds(self.testbed.now() - began),
            text: text.clone(),
            command: match &step.action {
                StepAction::Run(command) | StepAction::Start(command) => {
                    Some(command.shown.clone())
                }
                _ => None,
            },
            seen,
            ok: ran.is_ok(),
        };
        (self.progress)(Progress::Ended(&ended));
        tracing::debug!(step = ?ended, "a step ended");
        self.record.steps.push(ended);
        ran.map(drop)
            .map_err(|abort| abort.within(&format!("{}: {text}", step.place())))
    }

    fn step(&mut self, step: &ScenarioStep) -> StepResult {
        self.observe()?;
        self.prompt_if_reproduced();
        if let Some(mark) = &step.mark {
            self.peers.take_baselines(Some(mark))?;
            let moment = self.evidence.moment(self.testbed.now());
            self.evidence.marks.insert(mark.clone(), moment);
        }
        let only_waits = matches!(
            step.action,
            StepAction::Wait { .. } | StepAction::Watch(_) | StepAction::Sleep(_)
        );
        if self.evidence.expired_watch.is_some() && !only_waits {
            self.note_cut_short();
        }
        match &step.action {
            StepAction::Run(command) => self.run(command, step.timeout),
            StepAction::Start(command) => self.start(command).map(|()| None),
            StepAction::StartApp(app) => self.testbed.start(app).map(|()| None),
            StepAction::Wait {
                claims,
                optional,
                during,
            } => self.wait(claims, during.as_deref(), *optional, step.timeout),
            StepAction::Watch(length) => self.watch(*length),
            StepAction::Sleep(length) => self.sleep(*length),
            StepAction::Kill {
                process,
                signal,
                optional,
            } => self.kill(process, *signal, *optional),
            StepAction::Link(..) | StepAction::Reboot { .. } if self.no_faults => {
                Ok(Some("not in the control".into()))
            }
            &StepAction::Link(command, side, nic) => self.link(command, side, nic, step.timeout),
            StepAction::Reboot { same_qpns } => self.change(FaultChange::Reboot {
                same_qpns: *same_qpns,
            }),
            StepAction::Add(rule) => {
                self.change_rules(FaultChange::Add(rule), step.timeout)?;
                Ok(self.no_faults.then(|| "never fires in the control".into()))
            }
            StepAction::Remove(name) => self.change_rules(FaultChange::Remove(name), step.timeout),
            StepAction::Release(name) => {
                self.change_rules(FaultChange::Release(name), step.timeout)
            }
            StepAction::Clear => self.change_rules(FaultChange::Clear, step.timeout),
            StepAction::Trace {
                name,
                functions,
                length,
                at,
            } => self.trace(name, functions, *at, *length),
            StepAction::Repeat(times, steps) => self.repeat(*times, steps),
        }
    }

    fn change(&mut self, change: FaultChange) -> StepResult {
        // The change may end the hang that the snapshot is to show.
        self.peers.finish_snapshot();
        self.testbed.change(change, self.evidence).map(|()| None)
    }

    fn observe(&mut self) -> Result<(), Abort> {
        self.evidence.now = self.testbed.now();
        let seen = (self.peers.observe(self.evidence)).and_then(|()| self.perform_host_events());
        for reported in self.evidence.findings.iter().filter(|it| !it.is_announced) {
            (self.progress)(Progress::Finding(
                self.evidence.seconds(reported.moment.at),
                &reported.finding.title,
            ));
        }
        (self.evidence.findings.iter_mut()).for_each(|it| it.is_announced = true);
        let from_testbed = self.testbed.observe(self.evidence);
        if self.scenario.reads_counters {
            self.testbed.read_counters(self.evidence);
        }
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(Abort::Interrupted);
        }
        seen.and(from_testbed)
    }

    fn perform_host_events(&mut self) -> Result<(), Abort> {
        if self.peers.are_guests() {
            let requests = self.testbed.take_host_events();
            for (id, result) in self.peers.drive_events(requests, self.evidence)? {
                self.testbed.finish_host_event(id, result)?;
            }
        }
        Ok(())
    }

    fn kill(&mut self, name: &str, signal: Signal, optional: bool) -> StepResult {
        let Some(process) = self.evidence.processes.get_mut(name) else {
            return Err(Abort::step("it was never started"));
        };
        if let Some((_, exit)) = process.ended.filter(|_| process.is_over) {
            let seen = format!("it had ended already: {}", show_exit(exit));
            return match optional {
                true => Ok(Some(seen)),
                false => Err(Abort::Step(seen)),
            };
        }
        process.signalled = Some(self.evidence.now);
        self.peers.signal(name, signal).map(|()| None)
    }

    fn trace(
        &mut self,
        name: &str,
        functions: &[String],
        at: Side,
        length: Option<Duration>,
    ) -> StepResult {
        self.wait_for_host(at)?;
        let record = record::RecordedTrace {
            name: name.to_owned(),
            at: self.evidence.seconds(self.evidence.now),
            ..record::RecordedTrace::default()
        };
        let peer = self.peers.hosts()[at.index()].peer.clone();
        (self.peers.traces).start(
            self.scenario,
            record,
            (at, &peer),
            functions,
            length.is_some(),
        )?;
        let Some(length) = length else {
            return Ok(None);
        };
        self.sleep(length)?;
        let trace = self.peers.traces.end(name, self.evidence)?;
        let times = [
            ("median", trace.median),
            ("p90", trace.p90),
            ("max", trace.max),
        ];
        let times = times
            .into_iter()
            .filter_map(|(name, time)| Some(format!(", {name} {}", duration::show_seconds(time?))));
        Ok(Some(format!(
            "{} calls{}",
            trace.calls,
            times.collect::<String>()
        )))
    }

    /// The rounds are one step of the record: fifty of them would bury the other steps.
    fn repeat(&mut self, times: u32, steps: &[ScenarioStep]) -> StepResult {
        for round in 1..=times {
            for step in steps {
                let text = format!(
                    "round {round} of {times}: {}",
                    words::step(step, self.scenario)
                );
                (self.progress)(Progress::Began(&text));
                self.step(step)
                    .map_err(|abort| abort.within(&format!("{}: {text}", step.place())))?;
            }
        }
        Ok(None)
    }
}
