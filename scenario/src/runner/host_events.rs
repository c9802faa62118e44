//! Performs the host events of `raise` rules in guests, and boots a guest that has reset itself.
//!
//! Each guest does one thing at a time, on a thread of its own, so the steps and the sampling go on
//! while a kernel is slow or hangs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rockfall_fault::{HostEvent, HostEventId, HostEventKind, HostEventRequest};
use rockfall_format::Scenario;
use rockfall_lab::Guest;

use super::Abort;
use super::host::Host;
use super::prepare::prepare;

/// Longer than the kernel's own timeouts: 50 s in rxe, and 98 s in the CM.
pub(super) const EVENT_TIMEOUT: Duration = Duration::from_secs(180);

/// The error says why an event did not happen, or was not undone.
pub(super) type EventResult = Result<(), String>;

/// Something to do in one guest.
#[derive(Clone, Copy)]
pub(super) struct GuestWork {
    /// The request to answer. `None` for the boot after a guest's own reset.
    pub(super) id: Option<HostEventId>,
    pub(super) event: HostEvent,
    pub(super) undo: bool,
}

impl GuestWork {
    /// Whether this stops the guest, or with `undo` boots it.
    pub(super) fn is_power(&self) -> bool {
        matches!(
            self.event.kind,
            HostEventKind::Crash | HostEventKind::Reboot
        )
    }
}

impl From<HostEventRequest> for GuestWork {
    fn from(request: HostEventRequest) -> Self {
        Self {
            id: Some(request.id),
            event: request.event,
            undo: request.undo,
        }
    }
}

/// The work of one guest. The first in the queue is the one in progress.
#[derive(Default)]
pub(super) struct WorkQueue {
    waiting: VecDeque<GuestWork>,
    thread: Option<JoinHandle<Result<Option<Guest>, Abort>>>,
    /// Stops a boot when the run ends.
    is_dropped: Arc<AtomicBool>,
}

impl WorkQueue {
    pub(super) fn push(&mut self, work: GuestWork) {
        self.waiting.push_back(work);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Starts the next work if none is in progress, and returns the work that has ended. If that
    /// work is to stop the guest, the caller must do so.
    pub(super) fn poll(
        &mut self,
        scenario: &Scenario,
        host: &mut Host,
    ) -> Option<(GuestWork, EventResult)> {
        let work = *self.waiting.front()?;
        let result = match self.thread.take_if(|it| it.is_finished()) {
            Some(thread) => match thread.join().unwrap_or(Err(Abort::PeerGone)) {
                Ok(Some(guest)) => host.power_on(scenario, guest),
                result => result.map(drop),
            },
            None if self.thread.is_some() => return None,
            None => match (work.is_power(), work.undo, host.is_on()) {
                (true, true, false) | (false, _, true) => {
                    self.start(work, scenario, host);
                    return None;
                }
                (false, false, false) => Err(Abort::step("the host is off")),
                // A guest boots in its first state, so nothing is left to undo in one that is off.
                _ => Ok(()),
            },
        };
        self.waiting.pop_front();
        Some((work, result.map_err(|abort| abort.to_string())))
    }

    fn start(&mut self, work: GuestWork, scenario: &Scenario, host: &Host) {
        let needs = scenario.hosts[host.side.index()].clone();
        let (peer, is_dropped) = (host.peer.clone(), self.is_dropped.clone());
        let boot = host.options.clone().filter(|_| work.is_power());
        self.thread = Some(thread::spawn(move || {
            let Some(options) = boot else {
                peer.raise(&work.event, work.undo, EVENT_TIMEOUT)?;
                return Ok(None);
            };
            let guest = Guest::boot_unless(&is_dropped, &options, &mut |_| {})?;
            // The rules are in force, so a neighbour may not answer.
            prepare(&needs, &guest, &[])?;
            Ok(Some(guest))
        }));
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        // No QEMU may outlive the run. Any other thread ends when its guest is killed.
        if self.waiting.front().is_some_and(GuestWork::is_power) {
            self.thread.take().map(JoinHandle::join);
        }
    }
}
