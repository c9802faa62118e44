//! The thread that changes a carrier, since a monitor or a switch may take seconds to answer.

use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam::channel::{self, Receiver, Sender};

use super::Carrier;
use crate::error::{HostError, Result};

/// How many changes may wait. One more fails the driver, as to skip it would alter the fault.
const QUEUED_CHANGES: usize = 64;

/// Makes the changes to one carrier in order, and gives the carrier back when it finishes.
pub(crate) struct CarrierWorker {
    changes: Sender<bool>,
    pending_changes: Receiver<bool>,
    thread: JoinHandle<Result<()>>,
}

impl CarrierWorker {
    /// `on_done` is called after each change, with `true` for up, and the result.
    pub(crate) fn start(
        carrier: Arc<Carrier>,
        on_done: impl Fn(bool, Result<()>) + Send + 'static,
    ) -> Result<Self> {
        let (changes, pending_changes) = channel::bounded(QUEUED_CHANGES);
        let queue = pending_changes.clone();
        let work = move || {
            let mut may_be_down = false;
            for up in queue {
                let result = if up {
                    carrier.restore()
                } else {
                    carrier.set(false)
                };
                // A command that failed may have done half of its work.
                may_be_down = !up || result.is_err();
                on_done(up, result);
            }
            if may_be_down {
                carrier.restore()
            } else {
                Ok(())
            }
        };
        let thread = crate::sys::spawn("carrier", work)?;
        Ok(Self {
            changes,
            pending_changes,
            thread,
        })
    }

    pub(crate) fn request(&self, up: bool) -> Result<()> {
        self.changes.try_send(up).map_err(|_| {
            HostError::System(format!(
                "the carrier is {QUEUED_CHANGES} changes behind the rules; let it flap more slowly"
            ))
        })
    }

    /// Abandons the changes that have not begun, and gives the carrier back.
    pub(crate) fn finish(self) -> Result<()> {
        self.pending_changes.try_iter().for_each(drop);
        drop(self.changes);
        self.thread.join().unwrap_or(Err(HostError::Stopped))
    }
}
