//! Waits for descriptors. It busy-polls first if the last wait was short, and otherwise sleeps.
//!
//! A wake-up takes longer than answering a packet, so busy-polling is faster while a peer answers
//! at once. One long wait ends the polling, so a slow peer or an idle device costs no CPU.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, ppoll};

/// The longest busy poll. A wait that ends within this time counts as short.
const MAX_BUSY_POLL: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Poller {
    last_wait_was_short: bool,
}

impl Poller {
    /// Returns when a descriptor is ready, a signal has come, or the time has run out.
    pub(super) fn wait(
        &mut self,
        fds: &mut [PollFd],
        timeout: Option<Duration>,
    ) -> nix::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return wait_until_ready(fds, timeout).map(drop);
        }
        let start = Instant::now();
        let busy_poll_time = timeout.map_or(MAX_BUSY_POLL, |timeout| timeout.min(MAX_BUSY_POLL));
        while self.last_wait_was_short && start.elapsed() < busy_poll_time {
            if wait_until_ready(fds, Some(Duration::ZERO))? {
                return Ok(());
            }
            // The peer may be waiting for this very core.
            std::thread::yield_now();
        }
        let time_left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
        self.last_wait_was_short =
            wait_until_ready(fds, time_left)? && start.elapsed() < MAX_BUSY_POLL;
        Ok(())
    }
}

/// Returns `false` if the time ran out or a signal came.
fn wait_until_ready(fds: &mut [PollFd], timeout: Option<Duration>) -> nix::Result<bool> {
    match ppoll(fds, timeout.map(Into::into), None) {
        Err(Errno::EINTR) => Ok(false),
        result => Ok(result? > 0),
    }
}
