//! Benchmarks of work that must stay fast at a large scale. They use no link and no guest.
//!
//! They count CPU time, which other work on the machine disturbs less than it does the clock.

pub(crate) mod capture;
pub(crate) mod clients;
pub(crate) mod connections;
mod pair;
pub(crate) mod seeds;
pub(crate) mod tracker;

use std::process::Command;
use std::time::Duration;

use nix::time::ClockId;

use crate::Result;

/// Gives the work's result, and the seconds that all this process's threads spent on it.
fn with_cpu_seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let cpu_time = || ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from);
    let (before, result) = (cpu_time()?, work()?);
    Ok((result, (cpu_time()? - before).as_secs_f64()))
}

fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

/// Runs a command that must succeed.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = (command.output()).map_err(|cause| format!("cannot run {program}: {cause}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let failure = format!("{program} ended with {}: {}", output.status, errors.trim());
    ensure(output.status.success(), &failure)?;
    Ok(String::from_utf8(output.stdout)?)
}
