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
    /// That app is then the first to be offered later events of the same connection or CQ. An event
    /// about the whole port goes to every app.
    fn handle_event(
        &mut self,
        _now: Instant,
        _device: &mut Device,
        _event: &DeviceEvent,
    ) -> Result<Interest, AppError> {
        Ok(Interest::NotMine)
    }

    /// When [`App::handle_timeout`] is next due. It is read after the app has started, taken an
    /// event or handled a timeout.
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
