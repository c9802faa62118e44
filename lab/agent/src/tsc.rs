//! The rate of this machine's time stamp counter, which QEMU also gives an emulated CPU.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough for an error of only a few parts per million.
const MEASUREMENT_TIME: Duration = Duration::from_millis(20);
const READING_ATTEMPTS: usize = 64;

/// The counter's rate in kHz, if this machine has a TSC. Preemption does not affect the result.
pub fn khz() -> Option<u64> {
    let (start, first) = reading()?;
    thread::sleep(MEASUREMENT_TIME);
    let (end, last) = reading()?;
    let rate = u128::from(last.checked_sub(first)?) * 1_000_000 / (end - start).as_nanos();
    rate.try_into().ok()
}

/// The clock and the TSC at one moment: of many attempts, the one that took the fewest ticks.
fn reading() -> Option<(Instant, u64)> {
    let tries = (0..READING_ATTEMPTS).filter_map(|_| {
        let (before, time, after) = (read_tsc()?, Instant::now(), read_tsc()?);
        Some((after.checked_sub(before)?, time, before.midpoint(after)))
    });
    tries.min().map(|(_, time, count)| (time, count))
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn read_tsc() -> Option<u64> {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    Some(unsafe { std::arch::x86_64::_rdtsc() })
}

#[cfg(not(target_arch = "x86_64"))]
fn read_tsc() -> Option<u64> {
    None
}
