//! Measures the timing error of a 1 ms `delay` rule and, as its baseline, of a 1 ms `ppoll`.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rockfall_device::{ObservedFrame, Observer};
use rockfall_fault::Touch;
use rockfall_host::DriverOptions;

use super::{JobDuration, JobLoad, SourceJob};
use crate::Result;

const DELAY: Duration = Duration::from_millis(1);
const RULE: &str = "delay rc.send dir=out by=1ms round=1";
const TIMER_SLACK_NANOS: std::ffi::c_ulong = 1;

/// Measures how long the rule holds each frame, by the machine's clock and not the device's.
struct Stopwatch {
    taken_at: Option<Instant>,
    hold_time_sender: mpsc::Sender<Duration>,
}

impl Observer for Stopwatch {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        match observed.rule {
            Some((_, Touch::Taken)) => self.taken_at = Some(Instant::now()),
            Some((_, Touch::Injected)) => {
                _ = (self.taken_at.take()).map(|at| self.hold_time_sender.send(at.elapsed()))
            }
            None | Some((_, Touch::Altered)) => {}
        }
    }
}

pub(super) fn rule_delay_error_micros(mut source: SourceJob) -> Result<f64> {
    let (hold_time_sender, hold_times) = mpsc::channel();
    let options = DriverOptions {
        observer: Some(Box::new(Stopwatch {
            taken_at: None,
            hold_time_sender,
        })),
        ..DriverOptions::default()
    };
    source.device.rules.push(RULE.parse()?);
    source.run(JobLoad::Ping, options)?;
    p99_error_micros(hold_times.try_iter())
}

pub(super) fn ppoll_error_micros(duration: JobDuration) -> Result<f64> {
    nix::sys::prctl::set_timerslack(TIMER_SLACK_NANOS)?;
    let (mut sleeps, end) = (Vec::new(), Instant::now() + duration.measured());
    while let start = Instant::now()
        && start < end
    {
        nix::poll::ppoll(&mut [], Some(DELAY.into()), None)?;
        sleeps.push(start.elapsed());
    }
    p99_error_micros(sleeps.into_iter())
}

/// The 99th percentile of how far `waits` are from [`DELAY`], early or late, in microseconds.
fn p99_error_micros(waits: impl Iterator<Item = Duration>) -> Result<f64> {
    let mut errors: Vec<_> = waits.map(|wait| wait.abs_diff(DELAY)).collect();
    errors.sort();
    let error = errors.get(errors.len() * 99 / 100);
    Ok(error.ok_or("nothing was timed")?.as_secs_f64() * 1e6)
}
