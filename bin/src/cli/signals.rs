//! Turns SIGINT, SIGTERM and SIGHUP into an orderly stop. Another, after 2 s, ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::Failure;

/// A repeat within this time is ignored: `timeout` signals both its child and the group.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_secs(2);

/// Signals that are caught, and queued until [`on_first`](Self::on_first) is called.
pub(super) struct Interrupts(Signals);

impl Interrupts {
    pub(super) fn catch() -> Result<Self, Failure> {
        let signals = [SIGINT, SIGTERM]
            .into_iter()
            .chain((!ignores_sighup()).then_some(SIGHUP));
        let caught = Signals::new(signals).map(Self);
        caught.map_err(|cause| Failure::cannot_run(format!("cannot catch signals: {cause}")))
    }

    /// Catches the signals, and returns a flag that the first signal sets.
    pub(super) fn flag() -> Result<Arc<AtomicBool>, Failure> {
        let interrupted = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&interrupted);
        Self::catch()?.on_first(move || flag.store(true, Ordering::Relaxed));
        Ok(interrupted)
    }

    pub(super) fn on_first(mut self, stop: impl FnOnce() + Send + 'static) {
        std::thread::spawn(move || {
            let mut signals = self.0.forever();
            signals.next();
            stop();
            let first = Instant::now();
            signals
                .find(|_| first.elapsed() > DUPLICATE_SIGNAL_WINDOW)
                .map(emulate_default_handler)
        });
    }
}

/// True under `nohup`.
fn ignores_sighup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}
