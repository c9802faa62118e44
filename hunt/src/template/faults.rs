//! Puts a schedule's faults among the steps of a trial.

use rockfall_fault::Side;
use rockfall_format::document::{ConditionTable, StepTable, literal, template};

use super::TIMEOUT_PARAM;
use super::steps::{Participants, giving_up_after, kill_timeout};
use crate::schedule::{FaultAction, FaultSchedule, ScheduledFault, Teardown};

/// No stock program and no bundled scenario uses this rdma_cm port.
const FLOOD_PORT: u16 = 4794;
/// A stall reaches a kernel only when the link's buffers are full, and a sender that is killed at
/// once may not have filled them. This is half of the shortest stall.
const TIME_TO_FILL_BUFFERS: &str = "500ms";

/// The steps of a trial, as they are put together.
pub(super) struct StepList {
    pub(super) steps: Vec<StepTable>,
    pub(super) participants: Participants,
    /// The floods that have been started and not killed.
    floods: Vec<String>,
    /// The processes that a teardown did not wait for.
    left_running: Vec<String>,
    has_stall: bool,
}

impl StepList {
    pub(super) fn new(participants: Participants, schedule: &FaultSchedule) -> Self {
        Self {
            steps: Vec::new(),
            participants,
            floods: Vec::new(),
            left_running: Vec::new(),
            has_stall: schedule.kinds().contains("stall"),
        }
    }

    /// Adds the faults that come before a step, and then what replaces the step.
    pub(super) fn add<'a>(
        &mut self,
        faults: impl Iterator<Item = &'a ScheduledFault> + Clone,
        replacement: &[StepTable],
    ) {
        let mut replacement = replacement.to_vec();
        for fault in faults.clone() {
            match fault.action {
                FaultAction::Rule(_) | FaultAction::Raise(_) => {
                    self.add_rule(&fault.action.to_string(), &fault.name)
                }
                FaultAction::Flood { side, connects } => {
                    self.start_flood(&fault.name, side, connects)
                }
                FaultAction::Teardown(_) => {}
            }
        }
        for fault in faults {
            if let FaultAction::Teardown(teardown) = &fault.action {
                self.begin_teardown(fault, teardown);
                if !teardown.kills {
                    self.left_running.push(teardown.process.clone());
                    // The wait's mark may be needed, so the step stays, and gives up at once.
                    (replacement.iter_mut()).for_each(|it| it.timeout = template("1ms"));
                }
            }
        }
        if replacement.first().is_some_and(|it| it.kill.is_some()) {
            self.let_stall_take_effect();
        }
        self.steps.extend(replacement);
    }

    /// Ends what the faults have left running.
    pub(super) fn finish(&mut self) {
        for name in std::mem::take(&mut self.left_running) {
            let wait = (self.participants).wait_for_end(&name, format!("${{{TIMEOUT_PARAM}}}"));
            self.steps.push(wait);
        }
        self.kill_floods();
    }

    fn add_rule(&mut self, rule: &str, name: &str) {
        self.steps.push(StepTable {
            add: literal(&format!("{rule} name={name}")),
            ..StepTable::default()
        });
    }

    fn start_flood(&mut self, name: &str, side: Side, connects: u32) {
        let rule = format!("mra cm.req service-port={FLOOD_PORT} service-timeout=code:28");
        self.add_rule(&rule, name);
        let mut start = StepTable {
            start: literal(name),
            ..StepTable::default()
        };
        *start.command_for(side) = template(format!(
            "exec rockfall guest connect-storm ${{rockfall.ip}} --port {FLOOD_PORT} --count {connects}"
        ));
        let started = StepTable::waiting_for(ConditionTable {
            process: literal(name),
            output: literal("^started"),
            ..ConditionTable::default()
        });
        self.steps
            .extend([start, giving_up_after("1m".into(), started)]);
        self.floods.push(name.to_owned());
    }

    fn begin_teardown(&mut self, fault: &ScheduledFault, teardown: &Teardown) {
        let trigger = match &teardown.follows {
            Some(rule) => ConditionTable {
                fault: literal(rule),
                hits: template(1),
                ..ConditionTable::default()
            },
            None => ConditionTable {
                packets: literal("roce"),
                count: template(teardown.packets),
                since: literal(&fault.name),
                ..ConditionTable::default()
            },
        };
        let wait = StepTable {
            say: literal(&fault.action.to_string()),
            mark: literal(&fault.name),
            r#while: literal(&teardown.process),
            ..StepTable::waiting_for(trigger)
        };
        self.steps.push(giving_up_after("20s".into(), wait));
        if teardown.follows.is_some() {
            self.let_stall_take_effect();
        }
        if teardown.kills {
            self.kill(&teardown.process);
        }
        self.kill_floods();
    }

    fn let_stall_take_effect(&mut self) {
        self.steps.extend(self.has_stall.then(|| StepTable {
            say: literal("let a stall fill the link's buffers"),
            sleep: template(TIME_TO_FILL_BUFFERS),
            ..StepTable::default()
        }));
    }

    fn kill_floods(&mut self) {
        for name in std::mem::take(&mut self.floods) {
            self.kill(&name);
        }
    }

    fn kill(&mut self, name: &str) {
        self.participants.processes.insert(name.to_owned());
        self.participants.killed.insert(name.to_owned());
        let kill = StepTable {
            kill: literal(name),
            optional: template(true),
            ..StepTable::default()
        };
        let wait = self.participants.wait_for_end(name, kill_timeout(0.0));
        self.steps.extend([kill, wait]);
    }
}
