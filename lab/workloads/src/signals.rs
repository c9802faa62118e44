//! The signals by which a scenario tells a workload to go on (SIGUSR1) or to end (SIGTERM, SIGINT).

use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::rdma::{CallError, Result};

/// The longest that a workload waits for anything else before it checks for a signal.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The signals that have arrived. They never interrupt a call, so a blocked call stays blocked.
pub(super) struct ScenarioSignals {
    signals: SignalFd,
    got_go_signal: bool,
    got_end_signal: bool,
}

impl ScenarioSignals {
    pub(super) fn listen() -> Result<Self> {
        let set = SigSet::from_iter([Signal::SIGUSR1, Signal::SIGTERM, Signal::SIGINT]);
        let signals = set
            .thread_block()
            .and_then(|()| SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK))
            .map_err(|errno| CallError::call("signalfd", errno))?;
        Ok(Self {
            signals,
            got_go_signal: false,
            got_end_signal: false,
        })
    }

    pub(super) fn was_told_to_end(&mut self) -> bool {
        while let Ok(Some(signal)) = self.signals.read_signal() {
            match signal.ssi_signo == Signal::SIGUSR1 as u32 {
                true => self.got_go_signal = true,
                false => self.got_end_signal = true,
            }
        }
        self.got_end_signal
    }

    /// Waits for any of the signals, and returns whether SIGUSR1 has arrived.
    pub(super) fn wait_to_go(&mut self) -> bool {
        while !self.was_told_to_end() && !self.got_go_signal {
            std::thread::sleep(POLL_INTERVAL);
        }
        self.got_go_signal
    }
}
