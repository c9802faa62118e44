//! The calls of one kernel function, timed for a while or counted to the end.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use rockfall_fault::Side;
use rockfall_format::{Claim, Scenario, TraceClaim};
use rockfall_lab::{Counting, LabError, Peer};
use rockfall_report::record;

use super::Abort;
use super::evidence::Evidence;

/// The traces of a run, by name.
#[derive(Default)]
pub(super) struct Traces {
    running: BTreeMap<String, (Side, Trace)>,
    /// The counting traces that a crash has ended, with their counts. They resume after the boot.
    interrupted: Vec<(Side, record::RecordedTrace)>,
}

impl Traces {
    /// Does nothing if a trace of that name is running.
    pub(super) fn start(
        &mut self,
        scenario: &Scenario,
        mut record: record::RecordedTrace,
        (side, peer): (Side, &Peer),
        functions: &[String],
        is_timed: bool,
    ) -> Result<(), Abort> {
        let callers = scenario.claims.iter().filter_map(|claim| match claim {
            Claim::Trace(of, TraceClaim::Calls { under, .. }) if *of == record.name => {
                under.clone()
            }
            _ => None,
        });
        record.under = callers.map(|caller| (caller, 0)).collect();
        if let Entry::Vacant(entry) = self.running.entry(record.name.clone()) {
            entry.insert((side, Trace::start(peer, record, functions, is_timed)?));
        }
        Ok(())
    }

    /// Ends a trace, unless a crash of its host has already done so, and gives its result.
    pub(super) fn end(
        &mut self,
        name: &str,
        evidence: &mut Evidence,
    ) -> Result<record::RecordedTrace, Abort> {
        if let Some((side, trace)) = self.running.remove(name) {
            let is_counting = matches!(trace.probe, Probe::Counting(_));
            let record = trace.end()?;
            (self.interrupted).extend(is_counting.then(|| (side, record.clone())));
            evidence.traces.insert(name.to_owned(), record);
        }
        Ok(evidence.traces.get(name).cloned().unwrap_or_default())
    }

    pub(super) fn end_on(&mut self, side: Side, evidence: &mut Evidence) -> Result<(), Abort> {
        let names = Vec::from_iter(self.names_on(side).cloned());
        (names.iter()).try_for_each(|name| self.end(name, evidence).map(drop))
    }

    pub(super) fn resume_on(&mut self, side: Side, peer: &Peer) -> Result<(), Abort> {
        for (_, record) in self.interrupted.extract_if(.., |(at, _)| *at == side) {
            let (name, functions) = (record.name.clone(), [record.function.clone()]);
            (self.running).insert(name, (side, Trace::start(peer, record, &functions, false)?));
        }
        Ok(())
    }

    /// Fails if a guest that has stopped itself had a trace, whose counts are then lost.
    pub(super) fn check_none_on(&self, side: Side) -> Result<(), Abort> {
        self.names_on(side).next().map_or(Ok(()), |name| {
            Err(Abort::step(format!(
                "the trace {name} was lost when its guest stopped itself; use `raise event=reboot`"
            )))
        })
    }

    fn names_on(&self, side: Side) -> impl Iterator<Item = &String> {
        let on_host = self.running.iter().filter(move |(_, (at, _))| *at == side);
        on_host.map(|(name, _)| name)
    }
}

struct Trace {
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
    fn start(
        peer: &Peer,
        mut record: record::RecordedTrace,
        functions: &[String],
        timed: bool,
    ) -> Result<Self, Abort> {
        let mut errors = Vec::new();
        for function in functions {
            let probe = match timed {
                true => peer.trace(&[function]).map(Probe::Timed),
                false => (peer.count_calls(function, record.under.keys().cloned().collect()))
                    .map(Probe::Counting),
            };
            match probe {
                Err(error @ LabError::KernelLacks { .. }) => errors.push(error.to_string()),
                probe => {
                    record.function.clone_from(function);
                    return Ok(Self {
                        record,
                        probe: probe?,
                    });
                }
            }
        }
        errors.dedup();
        Err(Abort::Unfit(errors.join("; and ")))
    }

    fn end(self) -> Result<record::RecordedTrace, Abort> {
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
                record.calls += count.calls;
                for (caller, calls) in count.under {
                    *record.under.entry(caller).or_default() += calls;
                }
            }
        }
        Ok(record)
    }
}
