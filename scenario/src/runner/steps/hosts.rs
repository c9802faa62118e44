//! The steps that wait for a host: for an event to happen on it, or for it to boot again.

use std::time::Duration;

use rockfall_clock::duration;
use rockfall_fault::{HostEventRequest, Side};
use rockfall_format::PeerCommand;

use super::{StepResult, StepRunner};
use crate::runner::Abort;
use crate::runner::host_events::EVENT_TIMEOUT;
use crate::runner::testbed::FaultChange;

impl StepRunner<'_, '_> {
    /// Changes the rules, and waits for the host events that the change begins or undoes.
    pub(super) fn change_rules(&mut self, change: FaultChange, timeout: Duration) -> StepResult {
        let before = self.testbed.unfinished_host_events();
        // A short delay may be over before the events are read again.
        let is_delayed = matches!(change, FaultChange::Add(rule) if rule.is_delayed());
        self.change(change)?;
        self.wait_for_events(timeout, |request| !is_delayed && !before.contains(request))?;
        Ok(None)
    }

    /// Waits for the host events in progress that `is_chosen` accepts.
    pub(super) fn wait_for_events(
        &mut self,
        timeout: Duration,
        is_chosen: impl Fn(&HostEventRequest) -> bool,
    ) -> Result<(), Abort> {
        let mut chosen = self.testbed.unfinished_host_events();
        chosen.retain(is_chosen);
        if chosen.is_empty() {
            return Ok(());
        }
        self.poll(timeout, |runner| {
            let unfinished = runner.testbed.unfinished_host_events();
            chosen.retain(|request| unfinished.contains(request));
            chosen.is_empty().then_some(())
        })?;
        chosen.first().map_or(Ok(()), |request| {
            let (event, timeout) = (request.event, duration::show(timeout));
            let goal = if request.undo {
                "been undone"
            } else {
                "happened"
            };
            Err(Abort::step(format!(
                "after {timeout}, the event {event} has not {goal}"
            )))
        })
    }

    /// Waits for a host that is off to come back, if it is about to.
    pub(super) fn wait_for_host(&mut self, side: Side) -> Result<(), Abort> {
        if self.evidence.is_off(side) {
            // Use the previous poll's answer: the host may return just after the evidence was read.
            let mut will_return = true;
            self.poll(EVENT_TIMEOUT, |runner| {
                let was_returning = std::mem::replace(&mut will_return, runner.will_return(side));
                (!runner.evidence.is_off(side) || !was_returning).then_some(())
            })?;
        }
        match self.evidence.is_off(side) {
            false => Ok(()),
            true => Err(Abort::step(format!(
                "{} has crashed, and has not come back; give the rule a `for`, or remove it",
                side.peer_name()
            ))),
        }
    }

    fn will_return(&self, side: Side) -> bool {
        self.peers.is_busy(side) || self.testbed.has_timed_event(side)
    }

    pub(super) fn start(&mut self, command: &PeerCommand) -> Result<(), Abort> {
        self.wait_for_host(command.side)?;
        self.peers.start(command, self.evidence)
    }
}
