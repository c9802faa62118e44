//! The scenario of a trial: the user's scenario, edited so that its steps go on under faults, and
//! with a schedule of faults added.
//!
//! The user's checks describe a link without faults, so most are left out. If the scenario can run
//! twice on the same guests, the steps end with a *second round*: all of them again, with no fault.

mod expectations;
mod faults;
mod finding;
mod steps;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rockfall_format::document::{
    ConditionTable, Document, List, Located, PeerTable, StepTable, elements, fault, list, literal,
    literals, template,
};
use rockfall_format::{Scenario, Source, StepAction, Verdict};
use rockfall_report::record::Record;
use rockfall_scenario::runner::Place;

use crate::schedule::{FaultAction, FaultSchedule, Harm, Raise, ScheduledFault, in_one_unit};
use crate::{Hunt, HuntError};
use expectations::Expectation;
pub(crate) use expectations::ExpectationKind;
use faults::StepList;
use steps::StepRewriter;
pub(crate) use steps::{Participants, awaited_process};

/// The parameter that says how long a program may take to end.
const TIMEOUT_PARAM: &str = "hunt-patience";
/// The parameter that holds the `${here}` of the user's file, in a file that is written elsewhere.
const HOME_PARAM: &str = "hunt-home";
/// Many programs give up after a minute. So a program gets this long beyond the baseline's time and
/// the faults' delay, before it "does not end".
const LONGEST_WAIT_UNDER_EXEC: Duration = Duration::from_secs(70);
const SHORTEST_LAST_WAIT: Duration = Duration::from_secs(10);
/// NFS waits one minute, and then two more. It may begin to wait just before the faults are healed.
const LAST_WAIT_ON_A_KERNEL: Duration = Duration::from_secs(200);
/// The pause before the second round. Linux may notice a carrier a second late, and an ARP request
/// that is under way fails after three.
const PAUSE_BEFORE_SECOND_ROUND: &str = "4s";
const SECOND_ROUND_MARK: &str = "hunt-again";
/// Follows the name of each command of the second round.
const AGAIN: &str = "-again";

/// The parts of a trial's scenario that are the same for every schedule.
pub(crate) struct TrialTemplate {
    pub(crate) source: Source,
    /// The user's parameters, services, `[peer]` and rules.
    base: Document,
    /// What replaces each of the user's steps, and last the waits for the programs to end.
    steps: Vec<Vec<StepTable>>,
    /// Empty unless the scenario can run twice on the same guests.
    second_round: Vec<StepTable>,
    /// The user's symptoms, if the scenario is expected to be healthy.
    symptoms: List<ConditionTable>,
    expectations: Vec<Expectation>,
    /// The timeout of a wait for a program to end, before the schedule's delay is added.
    timeout: Duration,
    /// The "last wait": the extra time that a program gets to end, after all faults are healed.
    last_wait: Duration,
    /// Whether every trial has the last wait, since some program has been seen to need it.
    always_waits: AtomicBool,
    /// A `repeat` may restart a process, so the last wait is then added to the timeout as well.
    has_repeat: bool,
    participants: Participants,
    /// The description of each of the user's steps.
    step_texts: Vec<String>,
    /// The index of the first step after the set-up.
    first_step: usize,
}

/// The scenario of one trial, and what its supervisor and its judge must know about it.
#[derive(Default)]
pub(crate) struct TrialPlan {
    pub(crate) document: Document,
    pub(crate) schedule: FaultSchedule,
    pub(crate) participants: Participants,
    /// One for each `[[expect]]`, in order.
    pub(crate) expectations: Vec<ExpectationKind>,
    /// How many of the steps are the set-up.
    pub(crate) setup_steps: usize,
    /// The index of the step that begins the second round, if there is one.
    pub(crate) second_round: Option<usize>,
    /// The timeout of a wait for a program to end, before any fault's delay is added.
    pub(crate) timeout: Duration,
    /// The indices of the steps that give every program the last wait, if the trial has them.
    pub(crate) last_waits: Option<Range<usize>>,
}

impl TrialPlan {
    pub(crate) fn step_count(&self) -> usize {
        elements(&self.document.step).len()
    }
}

impl TrialTemplate {
    /// `scenario` is the hunt's, and `baseline` is the record of its run. On a kernel, the template
    /// has a second round and a check for leaks until they are removed.
    pub(crate) fn new(
        hunt: &Hunt,
        scenario: &Scenario,
        baseline: &Record,
        first_step: usize,
    ) -> Result<Self, HuntError> {
        let user = hunt.source.document()?.clone();
        let checks = |checks| {
            let checks = elements::<ConditionTable>(checks)
                .iter()
                .map(|it| &it.value);
            checks.filter(|check| !scenario.is_control_only(&check.only))
        };
        let symptoms = checks(&user.symptom).filter(|_| scenario.verdict == Verdict::Healthy);
        let mut expectations =
            Vec::from_iter(checks(&user.expect).filter_map(expectations::under_faults));
        let (steps, mut participants) =
            StepRewriter::rewrite(scenario, &user.step, baseline, first_step, "");
        let mut second_round = Vec::new();
        if baseline.kernel.is_some() {
            let (again, more) = StepRewriter::rewrite(scenario, &user.step, baseline, 0, AGAIN);
            second_round = again.concat();
            second_round.iter_mut().for_each(ignore_first_round);
            participants.processes.extend(more.processes);
            participants.commands.extend(more.commands);
            if expectations
                .iter()
                .all(|(kind, _)| *kind != ExpectationKind::NoLeak)
            {
                expectations.push(expectations::no_rdma_leak());
            }
        }
        let baseline_seconds = baseline.steps.iter().map(|step| step.seconds).sum();
        let slack_seconds = if scenario.peers == 0 { 600 } else { 10 };
        let timeout = steps::with_margin(baseline_seconds, 3.0, slack_seconds);
        let longest_wait = steps::with_margin(baseline_seconds, 1.0, 0) + LONGEST_WAIT_UNDER_EXEC;
        Ok(Self {
            source: hunt.source.clone(),
            symptoms: list(symptoms.cloned()),
            base: base_document(hunt, &user),
            steps,
            second_round,
            expectations,
            timeout,
            last_wait: match baseline.kernel {
                Some(_) => LAST_WAIT_ON_A_KERNEL,
                None => longest_wait.saturating_sub(timeout).max(SHORTEST_LAST_WAIT),
            },
            always_waits: AtomicBool::new(false),
            has_repeat: (scenario.steps.iter())
                .any(|it| matches!(it.action, StepAction::Repeat(..))),
            participants,
            step_texts: baseline.steps.iter().map(|it| it.text.clone()).collect(),
            first_step,
        })
    }

    pub(crate) fn has_second_round(&self) -> bool {
        !self.second_round.is_empty()
    }

    pub(crate) fn remove_second_round(&mut self) {
        self.second_round.clear();
    }

    /// Removes the check for leaks that the user did not write.
    pub(crate) fn remove_added_leak_check(&mut self) {
        self.expectations
            .retain(|it| *it != expectations::no_rdma_leak());
    }

    /// Gives every later trial the last wait.
    pub(crate) fn wait_in_every_trial(&self) {
        self.always_waits.store(true, Ordering::Relaxed);
    }

    pub(crate) fn waits_in_every_trial(&self) -> bool {
        self.always_waits.load(Ordering::Relaxed)
    }

    pub(crate) fn trial(&self, seed: u64, schedule: FaultSchedule) -> TrialPlan {
        let harm = schedule.harm();
        let is_from_start = |it: &ScheduledFault| match &it.action {
            FaultAction::Raise(Raise { trigger: None, .. }) => false,
            action => it.step == 0 && action.is_rule(),
        };
        let mut steps = StepList::new(self.participants.clone(), &schedule);
        for (index, replacement) in self.steps.iter().enumerate() {
            let faults =
                (schedule.faults.iter()).filter(|it| it.step == index && !is_from_start(it));
            steps.add(faults, replacement);
        }
        steps.finish();
        let StepList {
            mut steps,
            participants,
            ..
        } = steps;
        let mut timeout = self.timeout;
        let last_waits = self.waits_in_every_trial().then(|| {
            let (first, all) = (steps.len(), Vec::from_iter(of_first_round(&participants)));
            steps.extend(participants.last_waits(&all, self.last_wait));
            timeout += self.last_wait * u32::from(self.has_repeat);
            first..steps.len()
        });
        // A host that has booted again has no baseline for a leak.
        let expectations = (self.expectations.iter())
            .filter(|(kind, _)| !(*kind == ExpectationKind::NoLeak && harm.stops_host));
        let checks_leaks = expectations
            .clone()
            .any(|it| it.0 == ExpectationKind::NoLeak);
        steps.extend((checks_leaks || self.has_second_round()).then(steps::heal));
        let second_round = self.has_second_round().then_some(steps.len());
        steps.extend(second_round.map(|_| StepTable {
            say: literal("run the steps again, with no fault"),
            mark: literal(SECOND_ROUND_MARK),
            sleep: template(PAUSE_BEFORE_SECOND_ROUND),
            ..StepTable::default()
        }));
        steps.extend_from_slice(&self.second_round);
        let first_rules = schedule.faults.iter().filter(|it| is_from_start(it));
        let first_rules =
            first_rules.map(|it| Located::from(fault(&format!("{} name={}", it.action, it.name))));
        let own_rules = elements(&self.base.fault).iter().cloned();
        let mut document = Document {
            seed: template(seed),
            fault: list(own_rules.chain(first_rules)),
            step: list(steps),
            symptom: self.symptoms.clone(),
            expect: list(expectations.clone().map(|(_, check)| check.clone())),
            ..self.base.clone()
        };
        set_timeout(&mut document, timeout, harm);
        TrialPlan {
            document,
            schedule,
            participants,
            expectations: expectations.map(|(kind, _)| *kind).collect(),
            setup_steps: self.first_step,
            second_round,
            timeout,
            last_waits,
        }
    }

    /// The document as a file, which a run keeps in its folder and which can be run from there.
    pub(crate) fn as_file(&self, document: &Document) -> Source {
        let text = document.to_toml_away_from(self.source.folder(), HOME_PARAM);
        self.source.with_text(text)
    }

    /// A schedule's faults, each with the step that it comes before.
    pub(crate) fn describe(&self, schedule: &FaultSchedule) -> Vec<String> {
        let describe = |ScheduledFault { action, step, .. }: &ScheduledFault| match action.is_rule()
            && *step != self.first_step
        {
            true => format!("{action}, before \"{}\"", self.step_texts[*step]),
            false => action.to_string(),
        };
        schedule.faults.iter().map(describe).collect()
    }
}

/// The user's document without its steps and checks, and with what the command line changes.
fn base_document(hunt: &Hunt, user: &Document) -> Document {
    let user = user.clone();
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
    for (name, value) in &hunt.settings.params {
        base.set_param(name, value);
    }
    (hunt.settings.faults.iter()).for_each(|rule| base.add_required_fault(rule));
    if let Place::Guests(guests) = hunt.place {
        let peer = &mut base
            .peer
            .get_or_insert_with(|| PeerTable::default().into())
            .value;
        let own = elements(&peer.detectors).to_vec();
        let names = guests.detectors.iter().map(|it| it.name());
        let added = literals(names.filter(|name| own.iter().all(|it| it.value != *name)));
        peer.detectors = list(own.iter().chain(elements(&added)).cloned());
    }
    base
}

/// Makes a step of the second round wait for new events, and not count those of the first.
fn ignore_first_round(step: &mut StepTable) {
    if let Some(wait) = step.wait.as_deref_mut().map(|it| &mut it.value) {
        let events = [
            &wait.output,
            &wait.cm_event,
            &wait.completion,
            &wait.packets,
            &wait.log,
        ];
        if events.iter().any(|it| it.is_some()) && wait.since.is_none() {
            wait.since = literal(SECOND_ROUND_MARK);
        }
    }
    let inner = step.steps.iter_mut().flat_map(|it| &mut it.value);
    inner.for_each(|it| ignore_first_round(&mut it.value));
}

fn of_first_round(participants: &Participants) -> impl Iterator<Item = &String> {
    let processes = participants
        .processes
        .iter()
        .filter(|it| !it.ends_with(AGAIN));
    processes.chain(&participants.clients)
}

fn set_timeout(document: &mut Document, timeout: Duration, harm: Harm) {
    let seconds = (timeout + harm.delay).as_secs();
    document.set_param(TIMEOUT_PARAM, &in_one_unit(Duration::from_secs(seconds)));
}
