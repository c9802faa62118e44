//! Asks the run's supervisor, if it has one, whether to go on.

use std::time::Duration;

use rockfall_format::Claim;

use super::StepRunner;
use crate::runner::{Abort, Checkpoint, Decision, recording};

/// How often the supervisor is asked during a wait.
pub(super) const CONSULTING_INTERVAL: Duration = Duration::from_millis(500);

/// The times of a [`Checkpoint`]. Both are zero before a step.
#[derive(Clone, Copy, Default)]
pub(super) struct WaitSoFar {
    pub(super) waited: Duration,
    pub(super) quiet: Duration,
}

impl StepRunner<'_, '_> {
    /// A decision that ends the steps early is returned as an error.
    pub(super) fn consult(
        &mut self,
        awaited: &[Claim],
        WaitSoFar { waited, quiet }: WaitSoFar,
        timeout: Duration,
    ) -> Result<Decision, Abort> {
        let Some(supervisor) = self.supervisor else {
            return Ok(Decision::GoOn);
        };
        recording::fill(self.record, self.scenario, self.evidence);
        match supervisor(Checkpoint {
            record: self.record,
            awaited,
            waited,
            quiet,
            timeout,
        }) {
            Decision::EndRun => Err(Abort::Answered),
            Decision::GiveUpOn(name) => {
                let abort = Abort::step(format!("{name} has not ended"));
                self.peers.given_up = Some(name);
                Err(abort)
            }
            other => Ok(other),
        }
    }

    /// The process that the supervisor gave up on, if it is still running.
    pub(super) fn given_up_and_running(&self) -> Option<String> {
        let name = self.peers.given_up.as_ref()?;
        let process = self.evidence.processes.get(name)?;
        process.ended.is_none().then(|| name.clone())
    }
}
