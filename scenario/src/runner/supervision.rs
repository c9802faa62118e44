//! Lets the caller of a run end its waits and steps early, as a hunt does once it has its answer.

use std::time::Duration;

use rockfall_format::Claim;
use rockfall_lab::Peer;
use rockfall_report::record::Record;

use super::KeptGuests;

/// Is asked before each step, and twice a second during a step that waits.
pub type Supervisor<'a> = &'a dyn Fn(Checkpoint) -> Decision;

/// What a caller may add to a run that is one of many.
#[derive(Default)]
pub struct Supervision<'a> {
    /// Without one, every step runs as it is written.
    pub supervisor: Option<Supervisor<'a>>,
    /// If given, the run takes its guests from here, or boots them if there are none. It leaves
    /// them here, if they are all still running.
    pub guests: Option<&'a mut Option<KeptGuests>>,
    /// Is called with each guest that the run boots before its first step.
    pub on_boot: Option<&'a mut dyn FnMut(&Peer)>,
}

/// How far a run has come.
#[derive(Clone, Copy)]
pub struct Checkpoint<'a> {
    /// What has been seen so far. It has the steps that have ended, and no verdict.
    pub record: &'a Record,
    /// The claims that a `wait` is waiting for, or those of an `[[expect]]` whose leak is still there.
    pub awaited: &'a [Claim],
    /// How long the step has waited.
    pub waited: Duration,
    /// For how much of that time, up to now, there was no frame, no outage and no host event.
    pub quiet: Duration,
    /// The step's timeout. The supervisor is asked once more when that has passed.
    pub timeout: Duration,
}

/// How a run goes on from a [`Checkpoint`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// As it is written.
    GoOn,
    /// The wait times out now.
    EndWait,
    /// The steps are over, as if no more were written. During a step, this means `GoOn`.
    SkipRest,
    /// The step fails, because this process does not end. The probes then wait for the process.
    GiveUpOn(String),
    /// The run ends, without the probes.
    EndRun,
}
