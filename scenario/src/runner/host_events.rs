//! Performs the host events of `raise` rules in guests, and boots a guest that has reset itself.
//!
//! Each guest does one thing at a time, on a thread of its own, so the steps and the sampling go on
//! while a kernel is slow or hangs. An event stays in force across a boot, and while an overlapping
//! one is undone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rockfall_fault::{HostEvent, HostEventId, HostEventRequest, Nic};
use rockfall_format::{PeerNeeds, Scenario};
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
        self.event.kind.stops_the_host()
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

/// The work of one guest. The first entry of `pending` is in progress.
#[derive(Default)]
pub(super) struct WorkQueue {
    pending: VecDeque<GuestWork>,
    in_force: Vec<HostEvent>,
    thread: Option<JoinHandle<Result<Option<Guest>, Abort>>>,
    /// Set when the run ends.
    cancel_boot: Arc<AtomicBool>,
}

impl WorkQueue {
    /// A crash jumps the queue, since the event in progress may hang. That is redone at the boot.
    pub(super) fn push(&mut self, work: GuestWork) {
        if work.is_power() && !work.undo && !self.pending.iter().any(GuestWork::is_power) {
            self.thread = None;
            self.pending.push_front(work);
        } else {
            self.pending.push_back(work);
        }
    }

    /// Notes that the guest has stopped itself. If it has reset itself, it boots again.
    pub(super) fn note_self_stop(&mut self, event: HostEvent, boots_again: bool) {
        if !self.pending.front().is_some_and(GuestWork::is_power) {
            self.thread = None;
        }
        self.in_force.push(event);
        if boots_again {
            (self.pending).push_back(GuestWork {
                id: None,
                event,
                undo: true,
            });
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Starts the next work if none is in progress, and returns the work that has ended. If that
    /// work is to stop the guest, the caller must do so.
    pub(super) fn poll(
        &mut self,
        scenario: &Scenario,
        host: &mut Host,
    ) -> Option<(GuestWork, EventResult)> {
        let work = *self.pending.front()?;
        let result = match self.thread.take_if(|it| it.is_finished()) {
            Some(thread) => match thread.join().unwrap_or(Err(Abort::PeerGone)) {
                Ok(Some(guest)) => host.power_on(scenario, guest),
                result => result.map(drop),
            },
            None if self.thread.is_some() => return None,
            None if self.start(work, &scenario.hosts[host.side.index()], host) => return None,
            None => Ok(()),
        };
        self.pending.pop_front();
        if result.is_err() {
            self.in_force.retain(|event| *event != work.event);
        }
        Some((work, result.map_err(|abort| abort.to_string())))
    }

    /// Starts a thread for the work. Returns false if nothing has to be done in the guest.
    fn start(&mut self, work: GuestWork, needs: &PeerNeeds, host: &Host) -> bool {
        self.in_force.retain(|event| *event != work.event);
        self.in_force.extend((!work.undo).then_some(work.event));
        let must_be_off = self.in_force.iter().any(|it| it.kind.stops_the_host());
        let boot = host
            .options
            .clone()
            .filter(|_| work.is_power() && !host.is_on());
        let changes = match (&boot, work.undo) {
            _ if must_be_off => return false,
            (Some(_), _) => Vec::from_iter(self.in_force.iter().map(|&event| (event, false))),
            (None, _) if work.is_power() || !host.is_on() => return false,
            (None, false) => vec![(work.event, false)],
            (None, true) => changes_to_undo(work.event, &self.in_force, needs),
        };
        let (needs, cancel_boot) = (needs.clone(), self.cancel_boot.clone());
        let mut peer = host.peer.clone();
        self.thread = Some(thread::spawn(move || {
            let boot = boot.map(|options| Guest::boot_unless(&cancel_boot, &options, &mut |_| {}));
            let guest = boot.transpose()?;
            if let Some(guest) = &guest {
                // The rules are in force, so a neighbour may not answer.
                prepare(&needs, guest, &[])?;
                peer = (**guest).clone();
            }
            for (event, undo) in changes {
                peer.raise(&event, undo, EVENT_TIMEOUT)?;
            }
            Ok(guest)
        }));
        true
    }
}

/// The events to do or, with `true`, to undo, so that `event` ends and the `others` stay in force.
fn changes_to_undo(
    event: HostEvent,
    others: &[HostEvent],
    needs: &PeerNeeds,
) -> Vec<(HostEvent, bool)> {
    // Under a bond, an event with no NIC is for the bond itself.
    let nics = match event.nic {
        None if !needs.bond => Vec::from_iter(Nic::all().take(needs.nic_count()).map(Some)),
        nic => vec![nic],
    };
    let change = |nic| {
        let covers = |it: &&HostEvent| {
            it.kind == event.kind && (it.nic == nic || (it.nic.is_none() && !needs.bond))
        };
        match others.iter().rfind(covers) {
            Some(other) if other.mtu == event.mtu => None,
            Some(&other) => Some((HostEvent { nic, ..other }, false)),
            None => Some((HostEvent { nic, ..event }, true)),
        }
    };
    nics.into_iter().filter_map(change).collect()
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        self.cancel_boot.store(true, Ordering::Relaxed);
        // No QEMU may outlive the run. Any other thread ends when its guest is killed.
        if self.pending.front().is_some_and(GuestWork::is_power) {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

#[cfg(test)]
mod tests {
    use rockfall_fault::Rule;

    use super::*;

    #[test]
    fn to_undo_an_event_leaves_those_that_overlap_it() {
        let event = |keys| {
            format!("raise event={keys}")
                .parse::<Rule>()
                .unwrap()
                .host_event()
                .unwrap()
        };
        let needs = PeerNeeds {
            nics: Some(2),
            ..PeerNeeds::default()
        };
        for (ends, stays, changes) in [
            (
                "interface-down",
                "interface-down nic=2",
                vec![("interface-down nic=1", true)],
            ),
            ("interface-down nic=2", "interface-down side=a", vec![]),
            (
                "gid-change nic=2",
                "interface-down",
                vec![("gid-change nic=2", true)],
            ),
            (
                "mtu-change mtu=1280 nic=1",
                "mtu-change mtu=1400",
                vec![("mtu-change mtu=1400 nic=1", false)],
            ),
        ] {
            let changes =
                Vec::from_iter(changes.into_iter().map(|(keys, undo)| (event(keys), undo)));
            assert_eq!(
                changes_to_undo(event(ends), &[event(stays)], &needs),
                changes
            );
        }
    }
}
