//! Why a verb was refused. A refused verb changes nothing.

use rockfall_wire::keywords;

use crate::{QpState, QpType};

pub(crate) type Result<T, E = VerbsError> = std::result::Result<T, E>;

keywords! {
    /// A kind of verbs object.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Object {
        /// A protection domain.
        Pd = "protection domain",
        /// A memory region.
        Mr = "memory region",
        /// A memory window.
        Mw = "memory window",
        /// A completion queue.
        Cq = "completion queue",
        /// A shared receive queue.
        Srq = "shared receive queue",
        /// A queue pair.
        Qp = "queue pair",
    }
}

/// A refused verb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerbsError {
    /// The handle is not valid.
    #[error("no such {0}: it was destroyed, or belongs to another device")]
    NoSuch(Object),
    /// Another object depends on this one.
    #[error("the {object} is still in use: {remedy} first")]
    Busy {
        /// What was to be destroyed.
        object: Object,
        /// What must happen before it can be.
        remedy: &'static str,
    },
    /// One of the [`Limits`](crate::Limits) on the number of objects is reached.
    #[error("the device's limit {name} = {limit} is reached: release some, or raise it")]
    Exhausted {
        /// The limit's name.
        name: &'static str,
        /// Its value.
        limit: u32,
    },
    /// A number is outside what the device, or the object, allows.
    #[error("{name} is {value}, and must be from {min} to {max}")]
    OutOfRange {
        /// What the number is.
        name: &'static str,
        /// The number given.
        value: u64,
        /// The least allowed.
        min: u64,
        /// The most allowed.
        max: u64,
    },
    /// A work queue has no free entry.
    #[error("the queue is full at {0} work requests: wait for completions, or create it larger")]
    QueueFull(u32),
    /// The QP state machine has no such transition.
    #[error("a queue pair cannot go from {from} to {to}: the order is RESET, INIT, RTR, RTS")]
    Transition {
        /// The present state.
        from: QpState,
        /// The state asked for.
        to: QpState,
    },
    /// A state change lacks an attribute.
    #[error("moving this queue pair to {to} needs the attribute {name}")]
    MissingAttribute {
        /// The attribute.
        name: &'static str,
        /// The state asked for.
        to: QpState,
    },
    /// A state change has an attribute that it cannot set.
    #[error("{name} cannot be set while moving this queue pair to {to}: leave it out")]
    UnexpectedAttribute {
        /// The attribute.
        name: &'static str,
        /// The state asked for.
        to: QpState,
    },
    /// Work was posted too early.
    #[error("the queue pair is in {state}: move it to {needed} before posting this")]
    NotReady {
        /// The present state.
        state: QpState,
        /// The first state that takes such work.
        needed: QpState,
    },
    /// The QP's service type lacks the operation.
    #[error("{qp_type} has no {operation}: use a queue pair of another type")]
    Unsupported {
        /// What was asked for.
        operation: &'static str,
        /// The QP's type.
        qp_type: QpType,
    },
    /// The arguments contradict one another, as the text explains.
    #[error("{0}")]
    Invalid(&'static str),
    /// The memory behind a region could not be reached.
    #[error(transparent)]
    Memory(#[from] crate::MemoryFault),
}

/// Refuses a `value` outside `min..=max`.
pub(crate) fn check_range(
    name: &'static str,
    value: impl Into<u64>,
    min: u32,
    max: impl Into<u64>,
) -> Result<()> {
    let (value, min, max) = (value.into(), min.into(), max.into());
    if (min..=max).contains(&value) {
        return Ok(());
    }
    Err(VerbsError::OutOfRange {
        name,
        value,
        min,
        max,
    })
}

/// Refuses one more object if `used` objects have reached the limit.
pub(crate) fn check_room(name: &'static str, used: usize, limit: u32) -> Result<()> {
    if used < limit as usize {
        Ok(())
    } else {
        Err(VerbsError::Exhausted { name, limit })
    }
}

/// Fails with [`VerbsError::Invalid`] and `reason`, unless `holds`.
pub(crate) fn require(holds: bool, reason: &'static str) -> Result<()> {
    holds.then_some(()).ok_or(VerbsError::Invalid(reason))
}
