//! Where a device runs, on a link or in a simulator, behind one way to call it and to wait for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::Node;
use rockfall_host::{Driver, Handle};

use super::error::Lift;
use super::simulator::World;
use super::{Error, ErrorKind, Result};

pub(super) enum Place {
    Link {
        handle: Handle,
        /// Gone once the device is closed.
        driver: Mutex<Option<Driver>>,
    },
    Simulated {
        world: Arc<Mutex<World>>,
        index: usize,
    },
}

/// Nothing of the caller's runs under these locks, and handles must be able to drop in a panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Place {
    pub(super) fn call<T>(&self, work: impl FnOnce(&mut Node, Instant) -> T) -> T {
        match self {
            Self::Link { handle, .. } => handle.call(work),
            Self::Simulated { world, index } => lock(world).call(*index, work),
        }
    }

    /// Tries `look` whenever something has happened, until it gives a value.
    pub(super) fn wait<T>(
        &self,
        what: &str,
        timeout: Duration,
        look: impl FnMut(&mut Node, Instant) -> Option<T>,
    ) -> Result<T> {
        let found = match self {
            Self::Link { handle, .. } => handle.wait(timeout, look).lift()?,
            Self::Simulated { world, index } => lock(world).wait(*index, timeout, look)?,
        };
        found
            .ok_or_else(|| Error::new(ErrorKind::TimedOut, format!("no {what} within {timeout:?}")))
    }

    /// Returns once what earlier calls did to the link is in force.
    pub(super) fn settle(&self) -> Result<()> {
        match self {
            Self::Link { handle, .. } => handle.settle().lift(),
            Self::Simulated { world, .. } => {
                lock(world).advance(Duration::ZERO);
                Ok(())
            }
        }
    }

    pub(super) fn close(&self) -> Result<()> {
        match self {
            Self::Link { driver, .. } => lock(driver).take().map_or(Ok(()), Driver::stop).lift(),
            Self::Simulated { world, index } => lock(world).close(*index),
        }
    }
}
