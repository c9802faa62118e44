//! Stores the device's events as they happen, so that none is lost while the program is busy.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use rockfall_clock::Instant;
use rockfall_device::cm::{self, CommId, Request};
use rockfall_device::verbs::Pd;
use rockfall_device::{App, AppError, Device, DeviceEvent, Interest};

use super::backend::lock;
use super::{Error, ErrorKind};

/// Unread events, and what a reboot resets. Lock this only while the node is locked.
pub(super) struct EventStore {
    /// The one protection domain.
    pub(super) pd: Pd,
    /// How many times the device has rebooted. A handle from before a reboot is invalid.
    pub(super) reboots: u64,
    /// The requests that nobody has taken, by port.
    pub(super) listeners: BTreeMap<u16, VecDeque<Request>>,
    pub(super) connections: BTreeMap<CommId, ConnectionEvents>,
}

/// What has happened to a connection so far.
#[derive(Default)]
pub(super) struct ConnectionEvents {
    pub(super) established: bool,
    /// Why the connection ended, as the error that `wait_established` returns.
    pub(super) end: Option<Error>,
    pub(super) private_data: Vec<u8>,
}

pub(super) struct EventRecorder(pub(super) Arc<Mutex<EventStore>>);

impl EventStore {
    pub(super) fn new(pd: Pd) -> Self {
        Self {
            pd,
            reboots: 0,
            listeners: BTreeMap::new(),
            connections: BTreeMap::new(),
        }
    }

    fn record(&mut self, event: &cm::GsiEvent) {
        if let cm::GsiEvent::Request(request) = event
            && let Some(queue) = request
                .service
                .port()
                .and_then(|it| self.listeners.get_mut(&it))
        {
            queue.push_back(request.clone());
        } else if let Some(events) = event.id().and_then(|id| self.connections.get_mut(&id)) {
            events.record_event(event);
        } else if let cm::GsiEvent::Rejected { id, .. } = event {
            for queue in self.listeners.values_mut() {
                queue.retain(|request| request.id != *id);
            }
        }
    }

    fn reset_after_reboot(&mut self, device: &mut Device) -> Result<(), AppError> {
        self.reboots += 1;
        self.pd = device.verbs().alloc_pd()?;
        self.connections.clear();
        for (&port, requests) in &mut self.listeners {
            requests.clear();
            device.listen(port)?;
        }
        Ok(())
    }
}

impl ConnectionEvents {
    fn record_event(&mut self, event: &cm::GsiEvent) {
        let mut end = |kind| _ = self.end.get_or_insert(Error::new(kind, event));
        match event {
            cm::GsiEvent::Reply(reply) => self.private_data.clone_from(&reply.peer.private_data),
            cm::GsiEvent::Established { .. } => self.established = true,
            cm::GsiEvent::Rejected {
                reason,
                private_data,
                ..
            } => {
                end(ErrorKind::Rejected(reason.0));
                self.private_data.clone_from(private_data);
            }
            cm::GsiEvent::Unreachable { .. } => end(ErrorKind::Unreachable),
            cm::GsiEvent::Disconnected { .. } => end(ErrorKind::Disconnected),
            _ => {}
        }
    }
}

impl App for EventRecorder {
    fn start(&mut self, _: Instant, _: &mut Device) -> Result<(), AppError> {
        Ok(())
    }

    fn handle_event(
        &mut self,
        _: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> Result<Interest, AppError> {
        match event {
            DeviceEvent::Cm(event) => lock(&self.0).record(event),
            DeviceEvent::Rebooted => lock(&self.0).reset_after_reboot(device)?,
            _ => {}
        }
        Ok(Interest::Mine)
    }
}
