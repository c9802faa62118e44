//! `prove`: runs each known bug on a build that has it, on one that does not, and as a control.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{iter, thread};

use clap::{Args, value_parser};
use crossbeam::queue::SegQueue;
use rockfall_format::Settings;
use rockfall_lab::Accel;
use rockfall_report::record::Record;
use rockfall_report::{Proof, proof_table, terminal};
use rockfall_scenario::library::{self, LIBRARY};
use rockfall_scenario::runner::Folder;

use super::cell::{TableCell, TableRow};
use super::progress::ProgressPrinter;
use super::run::{label_and_subfolder, status};
use super::text::{note, print_result};
use super::{Failure, Status};
use crate::cli::lab::{KernelChoice, LabArgs};
use crate::cli::signals::Interrupts;

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 if every run is as expected, 1 if not, 2 bad usage or input, 3 could not tell or could not run here."
)]
pub(in crate::cli) struct ProveArguments {
    /// Scenarios that have a `[bug]` table [default: every bundled one that names an unaffected build]
    #[arg(value_name = "NAME|FILE")]
    scenarios: Vec<PathBuf>,
    /// Run N times on each of the two builds
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    repeat: u32,
    /// Make N runs at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    jobs: u8,
    /// How to run the guests' CPUs: auto (the default), kvm or tcg
    #[arg(long, value_name = "HOW")]
    accel: Option<Accel>,
    /// A new or empty folder for the evidence [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the runs of each scenario as JSON
    #[arg(long)]
    json: bool,
}

/// The runs of one scenario in one cell, and their place in the result.
struct Trial {
    row: TableRow,
    cell: TableCell,
    rounds: u32,
    /// The index of the scenario's proof.
    proof: usize,
    runs_in: fn(&mut Proof) -> &mut Vec<Record>,
}

pub(in crate::cli) fn prove(arguments: &ProveArguments) -> Result<Status, Failure> {
    let rows = rows(arguments)?;
    let mut proofs = Vec::from_iter(rows.iter().map(|_| Proof::default()));
    let trials = trials(rows, arguments)?;
    let folder = match &arguments.out {
        Some(path) => Folder::claim(path),
        None => Folder::fresh("prove"),
    }?;
    let interrupted = Interrupts::flag()?;
    for (trial, record) in run_all(&trials, arguments.jobs, &folder, &interrupted)? {
        (trial.runs_in)(&mut proofs[trial.proof]).push(record);
    }
    print_result(arguments.json, &proofs, || proof_table(&proofs))?;
    note(format_args!("evidence: {}", folder.path().display()));
    match interrupted.load(Ordering::Relaxed) {
        true => Err(Failure::cannot_run("interrupted before every run was done")),
        false => Ok(status(proofs.iter().flat_map(Proof::records))),
    }
}

fn rows(arguments: &ProveArguments) -> Result<Vec<TableRow>, Failure> {
    let read = |name: &PathBuf| {
        let source = library::find(name).map_err(Failure::bad_input)?;
        TableRow::read(name.display().to_string(), source, Settings::default())
    };
    if arguments.scenarios.is_empty() {
        let bundled = LIBRARY.iter().map(|it| read(&it.name.into()));
        let mut rows = bundled.collect::<Result<Vec<_>, _>>()?;
        rows.retain(|row| {
            row.scenario
                .bug
                .as_ref()
                .is_some_and(|it| !it.unaffected.is_empty())
        });
        return Ok(rows);
    }
    let rows = arguments.scenarios.iter().map(read);
    rows.map(|row| row.and_then(|row| row.require_bug().map(|()| row)))
        .collect()
}

/// Fetches the kernels.
fn trials(rows: Vec<TableRow>, arguments: &ProveArguments) -> Result<Vec<Trial>, Failure> {
    let lab = LabArgs {
        accel: arguments.accel,
        ..LabArgs::default()
    };
    let (mut printer, mut trials) = (ProgressPrinter::new(), Vec::new());
    for (proof, row) in rows.into_iter().enumerate() {
        let mut add = |choice, control, runs_in| {
            let settings = Settings {
                control,
                ..Settings::default()
            };
            let row = TableRow::read(row.name.clone(), row.source.clone(), settings)?;
            let mut cell = row.cell_on(&choice, &lab, &mut printer)?;
            if control {
                cell.column = "control".into();
            }
            trials.push(Trial {
                row,
                cell,
                rounds: if control { 1 } else { arguments.repeat },
                proof,
                runs_in,
            });
            Ok::<_, Failure>(())
        };
        add(KernelChoice::Affected, false, |it| &mut it.affected)?;
        add(KernelChoice::Fixed, false, |it| &mut it.fixed)?;
        add(KernelChoice::Affected, true, |it| &mut it.control)?;
    }
    Ok(trials)
}

fn run_all<'a>(
    trials: &'a [Trial],
    jobs: u8,
    folder: &Folder,
    interrupted: &AtomicBool,
) -> Result<Vec<(&'a Trial, Record)>, Failure> {
    let rounds = |trial: &'a Trial| (0..trial.rounds).map(move |round| (trial, round));
    let queue = SegQueue::new();
    trials.iter().flat_map(rounds).for_each(|it| queue.push(it));
    let run = |(trial, round): (&'a Trial, u32)| {
        let Trial { row, cell, .. } = trial;
        let (label, subfolder) = label_and_subfolder(row, cell, round, trial.rounds);
        let record = row.run(
            cell,
            round,
            &folder.within(&subfolder)?,
            interrupted,
            &mut |_| {},
        )?;
        let verdict = console::strip_ansi_codes(&terminal::verdict(&record)).into_owned();
        note(format_args!(
            "{label}, {}: {}",
            cell.column,
            verdict.trim_end()
        ));
        Ok((trial, record))
    };
    let work = || {
        let runs = iter::from_fn(|| queue.pop());
        let runs = runs.take_while(|_| !interrupted.load(Ordering::Relaxed));
        runs.map(run).collect::<Result<Vec<_>, Failure>>()
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..jobs).map(|_| scope.spawn(work)));
        let mut records = Vec::new();
        for worker in workers {
            records.extend(
                worker
                    .join()
                    .unwrap_or_else(|it| std::panic::resume_unwind(it))?,
            );
        }
        Ok(records)
    })
}
