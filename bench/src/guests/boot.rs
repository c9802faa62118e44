//! How soon a guest is ready: resumed from a saved boot, against a cold boot.

use std::time::{Duration, Instant};

use rockfall_lab::{Accel, Guest, GuestOptions, Link};

use crate::{BenchRow, BenchTarget, Result, Setup};

/// A boot is not saved while another lab saves one, or if the machine's load has upset its clocks.
const MAX_SAVE_ATTEMPTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) fn measure(setup: &Setup) -> Result<Vec<BenchRow>> {
    let folder = rockfall_host::private_folder()?;
    let mut saved = super::guest_options(setup, Link::Relayed(folder.path().join("link")))?;
    // Only TCG guests can be saved.
    saved.accel = Accel::Tcg;
    let mut cold = saved.clone();
    (saved.cold_boot, cold.cold_boot) = (false, true);
    let labels = ["second boot of an emulated guest", "a cold boot"];
    let round = || Ok([time_resume(&saved)?, boot(&cold)?.0]);
    setup.compare("s", labels, BenchTarget::RatioAtMost(1.0 / 3.0), round)
}

fn time_resume(options: &GuestOptions) -> Result<f64> {
    for _ in 0..=MAX_SAVE_ATTEMPTS {
        if let (seconds, true) = boot(options)? {
            return Ok(seconds);
        }
    }
    Err("no boot was saved; the cache must be writable, and its disk have 2 GiB free".into())
}

/// The seconds until the agent answers, and whether the guest was resumed.
fn boot(options: &GuestOptions) -> Result<(f64, bool)> {
    let start = Instant::now();
    let guest = Guest::boot(options, &mut drop)?;
    let seconds = start.elapsed().as_secs_f64();
    guest.wait_for_port(true, TIMEOUT)?;
    Ok((seconds, guest.is_resumed()))
}
