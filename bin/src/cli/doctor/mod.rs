//! `doctor`: what works on this machine, and how to get the rest.

mod probes;

use clap::Args;
use serde::Serialize;

use super::text::{columns, print_result};
use super::{Failure, Status};

#[derive(Args)]
#[command(after_help = "It boots no guest and sends no packet. It exits 0 whatever it finds.")]
pub(super) struct DoctorArguments {
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct DoctorReport {
    rockfall: &'static str,
    checks: Vec<DoctorCheck>,
}

#[derive(Serialize)]
struct DoctorCheck {
    name: &'static str,
    needed_for: &'static str,
    works: bool,
    /// What the probe found, if the check works.
    found: Option<String>,
    /// If the check fails, each cause with its remedy.
    problems: Vec<String>,
}

impl DoctorArguments {
    pub(super) fn run(self) -> Result<Status, Failure> {
        let checks = probes::ALL_PROBES.iter().map(|&(name, needed_for, probe)| {
            let outcome = probe();
            DoctorCheck {
                name,
                needed_for,
                works: outcome.is_ok(),
                found: outcome.clone().ok(),
                problems: outcome.err().unwrap_or_default(),
            }
        });
        let report = DoctorReport {
            rockfall: env!("CARGO_PKG_VERSION"),
            checks: checks.collect(),
        };
        print_result(self.json, &report, || table_and_remedies(&report.checks))?;
        Ok(Status::AsExpected)
    }
}

fn table_and_remedies(checks: &[DoctorCheck]) -> String {
    let rows = checks.iter().map(|check| {
        let works = if check.works { "yes" } else { "NO" };
        let found = check.found.as_deref().unwrap_or_default();
        [check.name, works, check.needed_for, found]
    });
    let heading = ["CHECK", "WORKS", "NEEDED FOR", "FOUND"];
    let rows = [heading].into_iter().chain(rows);
    let table = columns(&Vec::from_iter(
        rows.map(|row| row.map(String::from).to_vec()),
    ));
    let remedies = Vec::from_iter(checks.iter().flat_map(|check| {
        let lines = check.problems.iter().flat_map(|problem| problem.lines());
        lines.map(|line| vec![format!("{}:", check.name), line.to_owned()])
    }));
    match remedies.is_empty() {
        true => table,
        false => format!("{table}\n{}", columns(&remedies)),
    }
}
