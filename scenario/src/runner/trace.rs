//! The calls of one kernel function, timed for a while or counted to the end.

use std::time::Duration;

use rockfall_lab::{Counting, LabError, Peer};
use rockfall_report::record;

use super::Abort;

pub(super) struct Trace {
    record: record::RecordedTrace,
    probe: Probe,
}

enum Probe {
    Timed(rockfall_lab::FunctionTrace),
    Counting(Counting),
}

impl Trace {
    /// Traces the first of the functions that the kernel has. The keys of `record.under` are the
    /// callers to look for.
    pub(super) fn start(
        peer: &Peer,
        mut record: record::RecordedTrace,
        functions: &[String],
        timed: bool,
    ) -> Result<Self, Abort> {
        let mut lacks = Vec::new();
        for function in functions {
            let probe = match timed {
                true => peer.trace(&[function]).map(Probe::Timed),
                false => (peer.count_calls(function, record.under.keys().cloned().collect()))
                    .map(Probe::Counting),
            };
            match probe {
                Err(error @ LabError::KernelLacks { .. }) => lacks.push(error.to_string()),
                probe => {
                    record.function.clone_from(function);
                    return Ok(Self {
                        record,
                        probe: probe?,
                    });
                }
            }
        }
        lacks.dedup();
        Err(Abort::Unfit(lacks.join("; and ")))
    }

    pub(super) fn end(self) -> Result<record::RecordedTrace, Abort> {
        let Self { mut record, probe } = self;
        match probe {
            Probe::Timed(trace) => {
                let calls = trace.finish()?;
                let percentile = |percent| {
                    calls
                        .percentile(&record.function, percent)
                        .as_ref()
                        .map(Duration::as_secs_f64)
                };
                [record.median, record.p90, record.max] = [50, 90, 100].map(percentile);
                // `lost` counts ftrace events, and each call has two: an entry and an exit.
                record.calls = calls.calls.len() as u64 + calls.lost / 2;
            }
            Probe::Counting(counting) => {
                let count = counting.finish()?;
                (record.calls, record.under) = (count.calls, count.under.into_iter().collect());
            }
        }
        Ok(record)
    }
}
