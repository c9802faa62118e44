//! How other threads work on a running engine, and wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::Node;

use super::shared::{DriverState, SharedDriver};
use crate::engine::Engine;
use crate::error::Result;
use crate::event::{DriverEvent, Subscription};
use crate::stats::LinkStatus;

/// Gives any thread access to a driver's engine.
///
/// A closure runs on the caller's thread with the engine locked. No frame moves meanwhile, so keep
/// it short, and do not use a handle inside it.
pub struct DriverHandle<E: Engine = Node> {
    shared: Arc<SharedDriver<E>>,
    /// The count of changes when `wait_for_change` last returned.
    seen: AtomicU64,
}

impl<E: Engine> DriverHandle<E> {
    pub(super) fn new(shared: Arc<SharedDriver<E>>) -> Self {
        Self {
            shared,
            seen: AtomicU64::new(0),
        }
    }

    /// The engine's time.
    pub fn now(&self) -> Instant {
        self.shared.now()
    }

    /// The time of day at the engine's [`Instant::ZERO`], as its capture has it: since 1970.
    pub fn epoch(&self) -> Duration {
        let since = self.shared.epoch.duration_since(std::time::UNIX_EPOCH);
        since.unwrap_or_default()
    }

    /// Works on the engine. After the driver has stopped, it is still there to be read.
    pub fn call<T>(&self, work: impl FnOnce(&mut E, Instant) -> T) -> T {
        let mut state = self.shared.state.lock();
        let result = work(&mut state.engine, self.now());
        state.ask_for_turn();
        drop(state);
        self.shared.wake();
        result
    }

    /// Tries `look` now and whenever something has happened, until it gives a value.
    /// `None` means that the time ran out.
    pub fn wait<T>(
        &self,
        timeout: Duration,
        mut look: impl FnMut(&mut E, Instant) -> Option<T>,
    ) -> Result<Option<T>> {
        self.wait_on_state(timeout, |state| {
            let found = look(&mut state.engine, self.now());
            self.shared.wake();
            found
        })
    }

    /// Waits until a frame has moved, a timer has fired or a link has changed since this last
    /// returned on this handle, or until the time runs out.
    pub fn wait_for_change(&self, timeout: Duration) -> Result<()> {
        let is_new = |changes| self.seen.swap(changes, Ordering::Relaxed) != changes;
        self.wait_on_state(timeout, |state| is_new(state.changes).then_some(()))?;
        self.check()
    }

    /// Waits until what earlier calls did to the links is in force.
    pub fn settle(&self) -> Result<()> {
        let turn = self.shared.state.lock().ask_for_turn();
        self.shared.wake();
        let mut goal = None;
        let settled = self.wait_on_state(Duration::MAX, |state| {
            // Wait only for the changes requested so far. A link that keeps flapping always has
            // more pending.
            if goal.is_none() && state.turns >= turn {
                goal = Some(state.carriers_asked.clone());
            }
            let is_met =
                (goal.as_ref()?.iter().zip(&state.carriers_made)).all(|(goal, made)| made >= goal);
            (is_met && state.failure.is_none()).then_some(())
        });
        settled.map(drop)
    }

    fn wait_on_state<T>(
        &self,
        timeout: Duration,
        mut look: impl FnMut(&mut DriverState<E>) -> Option<T>,
    ) -> Result<Option<T>> {
        let deadline = self.now() + timeout;
        let mut state = self.shared.state.lock();
        loop {
            if let Some(found) = look(&mut state) {
                return Ok(Some(found));
            }
            state.check()?;
            let left = deadline - self.now();
            if left.is_zero() {
                return Ok(None);
            }
            self.shared.changed.wait_for(&mut state, left);
        }
    }

    /// Subscribes to the events for which `wants` returns true. `wants` runs on the driver's
    /// thread.
    pub fn subscribe(&self, wants: impl Fn(&DriverEvent) -> bool + Send + 'static) -> Subscription {
        self.shared
            .state
            .lock()
            .subscribers
            .subscribe(Box::new(wants))
    }

    /// The state and the counters of each link, side a first.
    pub fn traffic(&self) -> Vec<LinkStatus> {
        let cables = self.shared.cables.read();
        self.shared.state.lock().links(&cables)
    }

    /// Takes the carriers that are down away again. Call it after a guest has resumed a saved boot,
    /// which brings back the carriers that it had when it was saved.
    pub fn renew_carriers(&self) -> Result<()> {
        self.shared.state.lock().renews_carriers = true;
        self.settle()
    }

    /// Closes the capture and drops the observer, before another frame moves. The engine goes on.
    pub fn stop_observing(&self) {
        self.shared.state.lock().observing = false;
        self.shared.wake();
    }

    /// Whether the driver is running. If not, the error says why.
    pub fn check(&self) -> Result<()> {
        self.shared.state.lock().check()
    }

    /// Asks the driver to stop, and returns at once.
    pub fn request_stop(&self) {
        self.shared.state.lock().stopping = true;
        self.shared.wake();
    }
}

impl<E: Engine> Clone for DriverHandle<E> {
    fn clone(&self) -> Self {
        Self::new(self.shared.clone())
    }
}
