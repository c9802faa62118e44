//! How exactly a millisecond is kept: by a `delay` rule, and by a bare `ppoll`.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rockfall_device::{FrameFate, ObservedFrame, Observer};
use rockfall_host::DriverOptions;

use super::device::JobDevice;
use super::{JobLoad, Length, source};
use crate::Result;

const DELAY: Duration = Duration::from_millis(1);
const RULE: &str = "delay rc.send dir=out by=1ms round=1";

/// Measures how long the rule holds each frame, by the machine's clock and not the device's.
struct Stopwatch {
    taken: Option<Instant>,
    stays: mpsc::Sender<Duration>,
}

impl Observer for Stopwatch {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        match observed.fate {
            FrameFate::Taken(_) => self.taken = Some(Instant::now()),
            FrameFate::Injected(_) => {
                _ = (self.taken.take()).map(|at| self.stays.send(at.elapsed()))
            }
            FrameFate::Passed | FrameFate::Altered(_) => {}
        }
    }
}

pub(super) fn of_rule(peer: SocketAddr, mut port: JobDevice, length: Length) -> Result<f64> {
    let (stays, timed) = mpsc::channel();
    let options = DriverOptions {
        observer: Some(Box::new(Stopwatch { taken: None, stays })),
        ..DriverOptions::default()
    };
    port.rules.push(RULE.parse()?);
    source::run(JobLoad::Ping, peer, &port, length, options)?;
    worst_error(timed.try_iter())
}

pub(super) fn of_ppoll(length: Length) -> Result<f64> {
    nix::sys::prctl::set_timerslack(1)?;
    let (mut sleeps, end) = (Vec::new(), Instant::now() + length.measured());
    while let start = Instant::now()
        && start < end
    {
        nix::poll::ppoll(&mut [], Some(DELAY.into()), None)?;
        sleeps.push(start.elapsed());
    }
    worst_error(sleeps.into_iter())
}

/// The 99th percentile of how far these are from the delay, early or late, in microseconds.
fn worst_error(waits: impl Iterator<Item = Duration>) -> Result<f64> {
    let mut errors: Vec<_> = waits.map(|wait| wait.abs_diff(DELAY)).collect();
    errors.sort();
    let error = errors.get(errors.len() * 99 / 100);
    Ok(error.ok_or("nothing was timed")?.as_secs_f64() * 1e6)
}
