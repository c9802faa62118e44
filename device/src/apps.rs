//! The apps of one device. The cost of an event or a timer must not grow with their number.

use std::collections::{BTreeSet, VecDeque};

use rockfall_clock::Instant;
use rockfall_transport::{Cq, Event};
use rockfall_wire::CommId;
use rustc_hash::FxHashMap;

use crate::{
    App, AppError, AppId, AppOutcome, AppStatus, Device, DeviceEvent, Interest, WrongData,
};

/// How many owners are remembered beyond twice the number of the device's objects.
const SPARE_OWNERS: usize = 256;

#[derive(Default)]
pub(crate) struct Apps {
    /// Indexed by [`AppId`]. An app that has ended keeps its slot.
    slots: Vec<AppSlot>,
    /// The app that took the last event of each connection or CQ.
    owners: FxHashMap<EventSource, AppId>,
    /// The slot at which the search for an unknown owner begins. Apps that were started together get
    /// their first events in order.
    last_new_owner: usize,
    deadlines: BTreeSet<(Instant, AppId)>,
    /// The apps whose status may have changed since they were last polled.
    changed: Vec<AppId>,
    unreported_ends: VecDeque<AppId>,
}

struct AppSlot {
    app: Box<dyn App>,
    outcome: AppOutcome,
    /// Its entry in `deadlines`.
    deadline: Option<Instant>,
    /// Whether it is in `changed`.
    has_changed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum EventSource {
    Connection(CommId),
    Cq(Cq),
}

impl EventSource {
    fn of(event: &DeviceEvent) -> Option<Self> {
        match event {
            DeviceEvent::Cm(event) => event.id().map(Self::Connection),
            DeviceEvent::Verbs(Event::Completion(cq)) => Some(Self::Cq(*cq)),
            _ => None,
        }
    }
}

impl Apps {
    pub(crate) fn start(
        &mut self,
        now: Instant,
        device: &mut Device,
        mut app: Box<dyn App>,
    ) -> Result<AppId, AppError> {
        app.start(now, device)
            .inspect_err(|_| app.stop(now, device))?;
        self.slots.push(AppSlot {
            app,
            outcome: AppOutcome::Running,
            deadline: None,
            has_changed: false,
        });
        let id = AppId(self.slots.len() - 1);
        self.after_call(id, now, device, Ok(()));
        Ok(id)
    }

    pub(crate) fn offer(
        &mut self,
        now: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> Interest {
        let source = EventSource::of(event);
        let owner = source.and_then(|it| self.owners.get(&it).copied());
        if owner.is_some_and(|id| self.offer_to(id, now, device, event)) {
            return Interest::Mine;
        }
        let (first, count) = (self.last_new_owner, self.slots.len());
        let mut others = (first..count).chain(0..first).map(AppId);
        let Some(id) =
            others.find(|&id| Some(id) != owner && self.offer_to(id, now, device, event))
        else {
            return Interest::NotMine;
        };
        self.last_new_owner = id.0;
        // No event says that a connection or a CQ is destroyed. So the table is cleared when most of
        // it must be out of date, and is learned again.
        if self.owners.len() >= 2 * device.live_objects() + SPARE_OWNERS {
            self.owners.clear();
        }
        self.owners.extend(source.map(|source| (source, id)));
        Interest::Mine
    }

    /// Returns whether the app has taken the event.
    fn offer_to(
        &mut self,
        id: AppId,
        now: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> bool {
        let slot = &mut self.slots[id.0];
        if !slot.is_running() {
            return false;
        }
        let (result, is_for_all) = (
            slot.app.handle_event(now, device, event),
            event.is_about_the_port(),
        );
        let is_taken = matches!(result, Ok(Interest::Mine));
        if is_taken || is_for_all || result.is_err() {
            self.after_call(id, now, device, result.map(drop));
        }
        is_taken && !is_for_all
    }

    /// Calls each app whose deadline has passed, in the order in which they were started.
    pub(crate) fn handle_timeout(&mut self, now: Instant, device: &mut Device) {
        let due = self.deadlines.iter().take_while(|(at, _)| *at <= now);
        let mut due = Vec::from_iter(due.map(|&(_, id)| id));
        due.sort();
        for id in due {
            let result = self.slots[id.0].app.handle_timeout(now, device);
            self.after_call(id, now, device, result);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(at, _)| at)
    }

    /// Ends the app if it has finished or failed, and records its new deadline.
    fn after_call(
        &mut self,
        id: AppId,
        now: Instant,
        device: &mut Device,
        result: Result<(), AppError>,
    ) {
        let slot = &mut self.slots[id.0];
        slot.outcome = match result {
            Err(error) if error.is::<WrongData>() => AppOutcome::GotWrongData(error.to_string()),
            Err(error) => AppOutcome::Failed(error.to_string()),
            Ok(()) if slot.app.is_finished() => AppOutcome::Ok,
            Ok(()) => AppOutcome::Running,
        };
        if !slot.is_running() {
            slot.app.stop(now, device);
            self.unreported_ends.push_back(id);
        }
        let deadline = slot
            .is_running()
            .then(|| slot.app.next_deadline())
            .flatten();
        if let Some(old) = std::mem::replace(&mut slot.deadline, deadline) {
            self.deadlines.remove(&(old, id));
        }
        self.deadlines.extend(deadline.map(|at| (at, id)));
        if !std::mem::replace(&mut slot.has_changed, true) {
            self.changed.push(id);
        }
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &dyn App> {
        let running = self.slots.iter().filter(|slot| slot.is_running());
        running.map(|slot| slot.app.as_ref())
    }

    pub(crate) fn status(&self, id: AppId) -> AppStatus {
        let status = |slot: &AppSlot| AppStatus {
            outcome: slot.outcome.clone(),
            counts: slot.app.counts(),
        };
        self.slots.get(id.0).map(status).unwrap_or_default()
    }

    pub(crate) fn poll_changed(&mut self) -> Option<AppId> {
        (self.changed.pop()).inspect(|id| self.slots[id.0].has_changed = false)
    }

    pub(crate) fn poll_ended(&mut self) -> Option<AppId> {
        self.unreported_ends.pop_front()
    }
}

impl AppSlot {
    fn is_running(&self) -> bool {
        matches!(self.outcome, AppOutcome::Running)
    }
}

#[cfg(test)]
mod tests {
    use rockfall_cm::GsiEvent;

    use super::*;
    use crate::DeviceConfig;

    struct TakesAll;

    impl App for TakesAll {
        fn start(&mut self, _: Instant, _: &mut Device) -> Result<(), AppError> {
            Ok(())
        }

        fn handle_event(
            &mut self,
            _: Instant,
            _: &mut Device,
            _: &DeviceEvent,
        ) -> Result<Interest, AppError> {
            Ok(Interest::Mine)
        }
    }

    #[test]
    fn the_owners_of_past_connections_do_not_pile_up() {
        let config = DeviceConfig::new("192.0.2.1/24".parse().unwrap());
        let (mut device, mut apps) = (Device::new(config).unwrap(), Apps::default());
        (apps.start(Instant::ZERO, &mut device, Box::new(TakesAll))).unwrap();
        for id in (1..10_000).map(CommId) {
            let event = DeviceEvent::Cm(GsiEvent::Established { id });
            apps.offer(Instant::ZERO, &mut device, &event);
            assert!((1..=SPARE_OWNERS).contains(&apps.owners.len()));
        }
    }
}
