//! Programs that run inside a device, such as a service. Like the device, they do no I/O.

use rockfall_clock::Instant;

use crate::{Device, DeviceEvent};

/// Why an app cannot start or go on.
pub type AppError = Box<dyn std::error::Error + Send + Sync>;

/// Names an app within its [`Node`](crate::Node).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppId(pub(crate) usize);

/// Whether an app is running, has finished or has failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AppOutcome {
    /// The app is running. A service never ends by itself.
    #[default]
    Running,
    /// The app finished its work.
    Ok,
    /// The app failed, for this reason.
    Failed(String),
    /// The app failed with a [`WrongData`] error, which has this text.
    GotWrongData(String),
}

/// The error of an app that received other data than was sent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongData(pub String);

/// An app's outcome, and what it has counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AppStatus {
    /// Whether the app has ended, and how.
    pub outcome: AppOutcome,
    /// The app's counters, by name.
    pub counts: Vec<(&'static str, u64)>,
}

/// A user of the verbs and the CM that is driven by the device's events.
///
/// An error from any call ends the app, with the error in its [`AppOutcome`]. An app that has ended
/// is not called again, except for its counts.
pub trait App: Send {
    /// Starts to listen or to connect. Called once.
    fn start(&mut self, now: Instant, device: &mut Device) -> Result<(), AppError>;

    /// Handles an event. It is offered to the apps in turn, until one returns [`Interest::Mine`].
    /// An event about the whole port goes to every app.
    fn handle_event(
        &mut self,
        _now: Instant,
        _device: &mut Device,
        _event: &DeviceEvent,
    ) -> Result<Interest, AppError> {
        Ok(Interest::NotMine)
    }

    /// When [`App::handle_timeout`] is next due.
    fn next_deadline(&self) -> Option<Instant> {
        None
    }

    /// Called when [`App::next_deadline`] has passed.
    fn handle_timeout(&mut self, _now: Instant, _device: &mut Device) -> Result<(), AppError> {
        Ok(())
    }

    /// Whether the app has finished its work.
    fn is_finished(&self) -> bool {
        false
    }

    /// Releases the app's resources. Called once, when it has finished or any call has failed.
    fn stop(&mut self, _now: Instant, _device: &mut Device) {}

    /// The app's counters, by name.
    fn counts(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// What the app must receive before it can finish, in words.
    fn waiting_for(&self) -> Option<String> {
        None
    }
}

/// Whether an event concerned one of the app's own objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// The event is this app's. No other app needs it.
    Mine,
    /// The event is not this app's.
    NotMine,
}

/// The apps of one device. `slots` is indexed by [`AppId`], and keeps the apps that have ended.
#[derive(Default)]
pub(crate) struct Apps {
    slots: Vec<AppSlot>,
    unreported_ends: Vec<AppId>,
}

struct AppSlot {
    app: Box<dyn App>,
    outcome: AppOutcome,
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
        let outcome = AppOutcome::Running;
        self.slots.push(AppSlot { app, outcome });
        let id = AppId(self.slots.len() - 1);
        self.call(id, now, device, |_, _| Ok(()));
        Ok(id)
    }

    pub(crate) fn offer(
        &mut self,
        now: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> Interest {
        for id in (0..self.slots.len()).map(AppId) {
            let interest = self.call(id, now, device, |app, device| {
                app.handle_event(now, device, event)
            });
            if interest == Some(Interest::Mine) && !event.is_about_the_port() {
                return Interest::Mine;
            }
        }
        Interest::NotMine
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant, device: &mut Device) {
        for id in (0..self.slots.len()).map(AppId) {
            let deadline = self.slots[id.0].app.next_deadline();
            if deadline.is_some_and(|deadline| deadline <= now) {
                self.call(id, now, device, |app, device| {
                    app.handle_timeout(now, device)
                });
            }
        }
    }

    /// Calls an app if it is running, and ends it if it then has finished or failed.
    fn call<T>(
        &mut self,
        id: AppId,
        now: Instant,
        device: &mut Device,
        call: impl FnOnce(&mut dyn App, &mut Device) -> Result<T, AppError>,
    ) -> Option<T> {
        let AppSlot { app, outcome } = &mut self.slots[id.0];
        if *outcome != AppOutcome::Running {
            return None;
        }
        let result = call(app.as_mut(), device);
        *outcome = match &result {
            Err(error) if error.is::<WrongData>() => AppOutcome::GotWrongData(error.to_string()),
            Err(error) => AppOutcome::Failed(error.to_string()),
            Ok(_) if app.is_finished() => AppOutcome::Ok,
            Ok(_) => return result.ok(),
        };
        app.stop(now, device);
        self.unreported_ends.push(id);
        result.ok()
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &dyn App> {
        let running = self
            .slots
            .iter()
            .filter(|slot| slot.outcome == AppOutcome::Running);
        running.map(|slot| slot.app.as_ref())
    }

    pub(crate) fn status(&self, id: AppId) -> AppStatus {
        let status = |slot: &AppSlot| AppStatus {
            outcome: slot.outcome.clone(),
            counts: slot.app.counts(),
        };
        self.slots.get(id.0).map(status).unwrap_or_default()
    }

    pub(crate) fn poll_ended(&mut self) -> Option<AppId> {
        (!self.unreported_ends.is_empty()).then(|| self.unreported_ends.remove(0))
    }
}
