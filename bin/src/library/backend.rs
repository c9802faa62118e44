//! Where a device runs: on a link or in a simulator. Calls and waits work the same on both.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::Node;
use rockfall_host::{Driver, DriverHandle};

use super::error::MapError;
use super::simulator::SimState;
use super::{Error, ErrorKind, Result};

pub(super) enum Backend {
    Link {
        handle: DriverHandle,
        /// `None` once the device is closed.
        driver: Mutex<Option<Driver>>,
    },
    Simulated {
        state: Arc<Mutex<SimState>>,
        index: usize,
    },
}

/// Ignores poisoning: no user code runs under these locks, and handles must drop during a panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Backend {
    pub(super) fn call<T>(&self, work: impl FnOnce(&mut Node, Instant) -> T) -> T {
        match self {
            Self::Link { handle, .. } => handle.call(work),
            Self::Simulated { state, index } => lock(state).call(*index, work),
        }
    }

    /// Tries `probe` now and after each change, until it gives a value. A timeout names `what`.
    pub(super) fn wait<T>(
        &self,
        what: &str,
        timeout: Duration,
        probe: impl FnMut(&mut Node, Instant) -> Option<T>,
    ) -> Result<T> {
        let found = match self {
            Self::Link { handle, .. } => handle.wait(timeout, probe).map_error()?,
            Self::Simulated { state, index } => lock(state).wait(*index, timeout, probe)?,
        };
        found
            .ok_or_else(|| Error::new(ErrorKind::TimedOut, format!("no {what} within {timeout:?}")))
    }

    /// Waits, with no time limit, for those that earlier calls requested. No virtual time passes.
    pub(super) fn wait_for_link_changes(&self) -> Result<()> {
        match self {
            Self::Link { handle, .. } => handle.settle().map_error(),
            Self::Simulated { state, .. } => {
                lock(state).advance(Duration::ZERO);
                Ok(())
            }
        }
    }

    pub(super) fn close(&self) -> Result<()> {
        match self {
            Self::Link { driver, .. } => {
                lock(driver).take().map_or(Ok(()), Driver::stop).map_error()
            }
            Self::Simulated { state, index } => lock(state).close(*index),
        }
    }
}
