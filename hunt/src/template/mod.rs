//! The scenario of a trial: the user's scenario, edited so that its steps go on under faults, and
//! with a schedule of faults added.
//!
//! The user's checks describe a link without faults, so most are left out.

mod steps;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rockfall_format::document::{
    ConditionTable, Document, List, Located, StepTable, elements, fault, list, literal, template,
};
use rockfall_format::{Scenario, Settings, Source, StepAction, Verdict};
use rockfall_report::record::Record;

use crate::HuntError;
use crate::failure::{FailureKind, TrialFailure};
use crate::schedule::{FaultSchedule, ScheduledFault, in_one_unit};
pub(crate) use steps::Participants;
use steps::StepRewriter;

/// The parameter that says how long a program may take to end.
const TIMEOUT_PARAM: &str = "hunt-patience";
/// The parameter that holds the `${here}` of the user's file, in a file that is written elsewhere.
const HOME_PARAM: &str = "hunt-home";
/// How much longer a program gets to end, with no fault in force, before it "does not end". Many
/// programs give up after a minute. NFS waits one minute, and then two more.
const LAST_WAIT_UNDER_EXEC: Duration = Duration::from_secs(70);
const LAST_WAIT_ON_A_KERNEL: Duration = Duration::from_secs(200);
/// The counts of an app that retransmissions must not change.
const DATA_COUNTS: [&str; 3] = ["messages", "bytes", "pings"];

/// The parts of a trial's scenario that are the same for every schedule.
pub(crate) struct TrialTemplate {
    pub(crate) source: Source,
    /// The user's parameters, services, `[peer]` and rules.
    base: Document,
    /// What replaces each of the user's steps, and last the waits for the programs to end.
    steps: Vec<Vec<StepTable>>,
    /// The user's symptoms, if the scenario is expected to be healthy.
    symptoms: List<ConditionTable>,
    /// What the user expects of the data.
    expectations: List<ConditionTable>,
    /// The timeout of a wait for a program to end, before the schedule's delay is added.
    timeout: Duration,
    /// The "last wait": the extra time that a program gets to end, after all faults are healed.
    last_wait: Duration,
    /// Whether every trial has the last wait, since some program has been seen to need it.
    always_waits: AtomicBool,
    /// A `repeat` may restart a process, so the last wait is then added to the timeout as well.
    has_repeat: bool,
    pub(crate) participants: Participants,
    /// The description of each of the user's steps.
    step_texts: Vec<String>,
}

impl TrialTemplate {
    /// `scenario` is `source` bound with `settings`, and `baseline` is the record of its run.
    pub(crate) fn new(
        source: &Source,
        settings: &Settings,
        scenario: &Scenario,
        baseline: &Record,
    ) -> Result<Self, HuntError> {
        let user = source.document()?.clone();
        let checks = |checks| {
            let checks = elements::<ConditionTable>(checks)
                .iter()
                .map(|it| &it.value);
            checks.filter(|check| !scenario.is_control_only(&check.only))
        };
        let symptoms = checks(&user.symptom).filter(|_| scenario.verdict == Verdict::Healthy);
        let mut base = Document {
            params: user.params,
            control: user.control,
            services: user.services,
            peer: user.peer,
            peer2: user.peer2,
            peer3: user.peer3,
            peer4: user.peer4,
            peer5: user.peer5,
            peer6: user.peer6,
            peer7: user.peer7,
            peer8: user.peer8,
            fault: user.fault,
            ..Document::titled("A trial of a hunt")
        };
        for (name, value) in &settings.params {
            base.set_param(name, value);
        }
        (settings.faults.iter()).for_each(|rule| base.add_required_fault(rule));
        let (steps, participants) = StepRewriter::rewrite(scenario, &user.step, baseline);
        let baseline_seconds = baseline.steps.iter().map(|step| step.seconds).sum();
        let slack_seconds = if scenario.peers == 0 { 600 } else { 10 };
        Ok(Self {
            source: source.clone(),
            base,
            steps,
            symptoms: list(symptoms.cloned()),
            expectations: list(checks(&user.expect).filter_map(data_expectation)),
            timeout: steps::with_margin(baseline_seconds, 3.0, slack_seconds),
            last_wait: match baseline.kernel {
                Some(_) => LAST_WAIT_ON_A_KERNEL,
                None => LAST_WAIT_UNDER_EXEC,
            },
            always_waits: AtomicBool::new(false),
            has_repeat: (scenario.steps.iter())
                .any(|it| matches!(it.action, StepAction::Repeat(..))),
            participants,
            step_texts: baseline.steps.iter().map(|it| it.text.clone()).collect(),
        })
    }

    /// Gives every later trial the last wait. Returns whether trials had it already.
    pub(crate) fn wait_in_every_trial(&self) -> bool {
        self.always_waits.swap(true, Ordering::Relaxed)
    }

    pub(crate) fn trial(&self, seed: u64, schedule: &FaultSchedule) -> Document {
        Document {
            symptom: self.symptoms.clone(),
            expect: self.expectations.clone(),
            ..self.document_without_checks(seed, schedule, None)
        }
    }

    /// A scenario that has `failure` as its symptom.
    pub(crate) fn finding(
        &self,
        seed: u64,
        schedule: &FaultSchedule,
        failure: &TrialFailure,
    ) -> Document {
        let name = self.source.name();
        let mut document = Document {
            title: literal(failure.what.lines().next().unwrap_or_default()),
            about: literal(&format!("Found by a hunt in {name}, with seed {seed}.")),
            risk: match failure.kind {
                FailureKind::Kernel => literal("crash"),
                FailureKind::Hang if !self.participants.processes.is_empty() => literal("hang"),
                _ => None,
            },
            symptom: list(failure.symptom.clone()),
            note: list(failure.note.clone()),
            ..self.document_without_checks(seed, schedule, failure.needs_last_wait.as_ref())
        };
        match (failure.kind, &failure.symptom) {
            (FailureKind::Symptom, _) => document.symptom = self.symptoms.clone(),
            (FailureKind::WrongData, None) => document.expect = self.expectations.clone(),
            _ => {}
        }
        document
    }

    /// The document as a file, which a run keeps in its folder and which can be run from there.
    pub(crate) fn as_file(&self, document: &Document) -> Source {
        let text = document.to_toml_away_from(self.source.folder(), HOME_PARAM);
        self.source.with_text(text)
    }

    /// A schedule's rules, each with the step that it comes before.
    pub(crate) fn describe(&self, schedule: &FaultSchedule) -> Vec<String> {
        let describe = |fault: &ScheduledFault| match fault.step {
            0 => fault.rule.clone(),
            step => format!("{}, before \"{}\"", fault.rule, self.step_texts[step]),
        };
        schedule.faults.iter().map(describe).collect()
    }

    /// The participant `still_running` gets the last wait, even if the others do not.
    fn document_without_checks(
        &self,
        seed: u64,
        schedule: &FaultSchedule,
        still_running: Option<&String>,
    ) -> Document {
        let Participants {
            processes, clients, ..
        } = &self.participants;
        let awaited = match self.always_waits.load(Ordering::Relaxed) {
            true => Vec::from_iter(processes.iter().chain(clients)),
            false => Vec::from_iter(still_running),
        };
        let mut timeout = self.timeout + schedule.harm().delay;
        if self.has_repeat && !awaited.is_empty() {
            timeout += self.last_wait;
        }
        let rules_before = |step| {
            let faults = schedule.faults.iter().filter(move |it| it.step == step);
            faults.map(|fault| format!("{} name={}", fault.rule, fault.name))
        };
        let add_step = |rule: String| StepTable {
            add: literal(&rule),
            ..StepTable::default()
        };
        let mut steps = Vec::new();
        for (index, replacement) in self.steps.iter().enumerate() {
            steps.extend(rules_before(index).filter(|_| index > 0).map(add_step));
            steps.extend_from_slice(replacement);
        }
        steps.extend(self.participants.last_waits(&awaited, self.last_wait));
        let first_rules = rules_before(0).map(|rule| Located::from(fault(&rule)));
        let own_rules = elements(&self.base.fault).iter().cloned();
        let mut document = Document {
            seed: template(seed),
            fault: list(own_rules.chain(first_rules)),
            step: list(steps),
            ..self.base.clone()
        };
        document.set_param(
            TIMEOUT_PARAM,
            &in_one_unit(Duration::from_secs(timeout.as_secs())),
        );
        document
    }
}

/// What an `[[expect]]` says of data, without what it says of times, packets and outcomes.
fn data_expectation(check: &ConditionTable) -> Option<ConditionTable> {
    let copy = check.clone();
    if let Some(mut counts) = copy.counts {
        counts.retain(|name, _| DATA_COUNTS.contains(&name.as_str()));
        return (!counts.is_empty()).then(|| ConditionTable {
            client: copy.client,
            service: copy.service,
            counts: Some(counts),
            ..ConditionTable::default()
        });
    }
    let about_output = ConditionTable {
        say: copy.say,
        process: copy.process,
        output: copy.output,
        count: copy.count,
        exit: copy.exit,
        ..ConditionTable::default()
    };
    (check.output.is_some() && about_output == *check).then_some(about_output)
}
