//! `rockfall bench`: runs the benchmarks that were asked for, and says which met their targets.

mod table;

use rockfall_bench::{BENCHES, Bench, BenchJob, BenchRow, Setup};
use rockfall_lab::{Accel, KernelSpec};
use serde::Serialize;

use super::text::{note, print, print_result};
use super::{Failure, Status};

const DEFAULT_ROUNDS: u16 = 5;

#[derive(clap::Args)]
pub(super) struct BenchArguments {
    /// The benchmarks to run; by default all
    #[arg(value_name = "NAME", value_parser = BENCHES.map(|(name, _)| name))]
    names: Vec<String>,
    /// How many samples each figure is the median of [default: 5, or 1 with --quick]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: Option<u16>,
    /// Only check that they run: the loads are tiny, and no target is judged
    #[arg(long)]
    quick: bool,
    /// The guests' kernel, as for `run`
    #[arg(long, value_name = "KERNEL")]
    kernel: Option<KernelSpec>,
    /// How to run the guests' CPUs: auto (the default), kvm or tcg
    #[arg(long, value_name = "HOW")]
    accel: Option<Accel>,
    /// Print the results as JSON, with every sample
    #[arg(long)]
    json: bool,
}

/// The result of one benchmark.
#[derive(Serialize)]
struct BenchOutcome {
    name: &'static str,
    rows: Vec<BenchRow>,
    error: Option<String>,
}

impl BenchArguments {
    pub(super) fn run(self) -> Result<Status, Failure> {
        let no_program_file =
            |cause| Failure::cannot_run(format!("cannot find this program's file: {cause}"));
        let rounds = self
            .rounds
            .unwrap_or(if self.quick { 1 } else { DEFAULT_ROUNDS });
        let setup = Setup {
            rounds: rounds.into(),
            quick: self.quick,
            program: std::env::current_exe().map_err(no_program_file)?,
            kernel: self.kernel.unwrap_or_default(),
            accel: self.accel.unwrap_or_default(),
        };
        if cfg!(debug_assertions) && !self.quick {
            note("warning: this is a debug build, which is many times slower than a release");
        }
        let outcomes: Vec<_> = BENCHES
            .into_iter()
            .filter(|(name, _)| self.names.is_empty() || self.names.iter().any(|it| it == name))
            .map(|(name, bench)| measure(name, bench, &setup))
            .collect();
        print_result(self.json, &outcomes, || {
            table::render(&outcomes, self.quick)
        })?;
        let mut rows = outcomes.iter().flat_map(|outcome| &outcome.rows);
        Ok(if outcomes.iter().any(|it| it.error.is_some()) {
            Status::CannotTell
        } else if self.quick || rows.all(|row| row.met) {
            Status::AsExpected
        } else {
            Status::NotAsExpected
        })
    }
}

pub(super) fn run_job(job: BenchJob) -> Result<Status, Failure> {
    // If printing fails, the parent process has gone, and the job ends by itself.
    let result = job.run(&mut |line| _ = print(&format!("{line}\n")));
    result
        .map(|()| Status::AsExpected)
        .map_err(Failure::cannot_run)
}

fn measure(name: &'static str, bench: Bench, setup: &Setup) -> BenchOutcome {
    note(format_args!("measuring {name}"));
    let (rows, error) = match bench(setup) {
        Ok(rows) => (rows, None),
        Err(error) => {
            note(format_args!("error: {name}: {error}"));
            (Vec::new(), Some(error.to_string()))
        }
    };
    BenchOutcome { name, rows, error }
}
