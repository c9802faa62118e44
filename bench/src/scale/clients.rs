//! Whether the simulator's cost for a client grows with the number of clients. Each client has a
//! name, a step that starts it, and a step that waits for it.

use std::sync::atomic::AtomicBool;

use rockfall_format::{Settings, Source};
use rockfall_report::record::Verdict;
use rockfall_scenario::runner;

use super::{ensure, with_cpu_seconds};
use crate::{BenchRow, BenchTarget, Result, Setup};

pub(crate) fn measure(setup: &Setup) -> Result<Vec<BenchRow>> {
    let [many, few] = setup.full_or_quick([600, 150], [8, 2]);
    let labels = [
        &format!("simulator's CPU for each of {many} clients"),
        &*format!("with {few}"),
    ];
    let round = || Ok([micros_per_client(many)?, micros_per_client(few)?]);
    setup.compare("us", labels, BenchTarget::RatioAtMost(1.3), round)
}

/// The time includes reading the scenario.
fn micros_per_client(clients: u32) -> Result<f64> {
    let head = "format = 1\ntitle = 'Many clients'\nverdict = 'healthy'\nservices = ['accept']\n";
    let start = |n| format!("[[step]]\nstart = 'c{n}'\nclient = 'traffic'\nat = 'peer'\n");
    let wait = |n| format!("[[step]]\nwait = {{ client = 'c{n}', outcome = 'ok' }}\n");
    let steps = String::from_iter((0..clients).map(start).chain((0..clients).map(wait)));
    let symptom = "[[symptom]]\npackets = 'cm.rej'\n";
    let source = Source::from_text("clients", &[head, &steps, symptom].concat());
    let (record, seconds) = with_cpu_seconds(|| {
        let scenario = rockfall_scenario::read(&source, &Settings::default())?;
        Ok(runner::simulate(&scenario, &AtomicBool::new(false)))
    })?;
    ensure(record.verdict == Verdict::Healthy, &record.reason)?;
    Ok(seconds * 1e6 / f64::from(clients))
}
