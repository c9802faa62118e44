//! `run`: running each scenario in each place, and printing a summary.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rockfall_format::Settings;
use rockfall_report::record::{Record, Verdict};
use rockfall_report::{TableEntry, table, terminal};
use rockfall_scenario::runner::{Folder, FolderError, Place, Run, RunError};

use super::arguments::RunArguments;
use super::plan::{TableCell, plan};
use super::progress::ProgressPrinter;
use super::text::{print, print_json, printable};
use super::{Failure, Status};
use crate::cli::signals::Interrupts;

/// Tells `git bisect run` to skip this commit.
pub(in crate::cli) const BISECT_SKIP: Status = Status::Other(125);

pub(in crate::cli) fn run(arguments: &RunArguments) -> Result<Status, Failure> {
    let records = run_all(arguments);
    match arguments.bisect {
        // After a failure, any other status would have git blame a commit that was not tested.
        true => records
            .map(|records| bisect_status(&records))
            .map_err(|failure| failure.with_status(BISECT_SKIP)),
        false => records.map(|records| status(&records)),
    }
}

pub(in crate::cli) fn status(records: &[Record]) -> Status {
    let is_expected = |record: &Record| record.verdict == record.expected;
    let is_unclear =
        |record: &Record| matches!(record.verdict, Verdict::Inconclusive | Verdict::Skipped);
    if records.iter().all(is_expected) {
        Status::AsExpected
    } else if records.iter().all(|it| is_expected(it) || is_unclear(it)) {
        Status::CannotTell
    } else {
        Status::NotAsExpected
    }
}

fn bisect_status(records: &[Record]) -> Status {
    let verdicts = Vec::from_iter(records.iter().map(|record| record.verdict));
    if verdicts.contains(&Verdict::Reproduced) {
        Status::NotAsExpected
    } else if verdicts.iter().all(|&it| it == Verdict::Healthy) {
        Status::AsExpected
    } else {
        BISECT_SKIP
    }
}

fn run_all(arguments: &RunArguments) -> Result<Vec<Record>, Failure> {
    let mut printer = ProgressPrinter::new();
    if let Some(path) = &arguments.junit {
        rockfall_report::check_junit_file(path).map_err(Failure::bad_input)?;
    }
    let cells = plan(arguments, &mut printer)?;
    let is_single = cells.len() == 1 && arguments.repeat == 1;
    printer.shows_timeline = is_single;
    let name = cells[0].source.name();
    let folder = match &arguments.out {
        Some(path) => Folder::claim(path),
        None if cells.iter().all(|cell| cell.source.name() == name) => Folder::fresh(name),
        None => Folder::fresh("several"),
    };
    let mut series = RunSeries {
        arguments,
        is_single,
        folder: folder?,
        interrupted: Interrupts::flag()?,
        printer,
        entries: Vec::new(),
    };
    write_junit(arguments, &[])?;
    let result = cells.iter().try_for_each(|cell| series.repeat(cell));
    series.printer.clear_spinner();
    series.print_summary()?;
    result?;
    Ok(series.entries.into_iter().map(|it| it.record).collect())
}

/// The runs of one command.
struct RunSeries<'a> {
    arguments: &'a RunArguments,
    is_single: bool,
    folder: Folder,
    interrupted: Arc<AtomicBool>,
    printer: ProgressPrinter,
    entries: Vec<TableEntry>,
}

impl RunSeries<'_> {
    fn repeat(&mut self, cell: &TableCell) -> Result<(), Failure> {
        for round in 0..self.arguments.repeat {
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(Failure::cannot_run("interrupted before every run was done"));
            }
            let record = self.run(cell, round)?;
            let verdict = record.verdict;
            self.entries.push(TableEntry {
                row: cell.row.clone(),
                column: cell.column.clone(),
                record,
            });
            if verdict == Verdict::Skipped
                || (self.arguments.bisect && verdict == Verdict::Reproduced)
            {
                break;
            }
        }
        Ok(())
    }

    fn run(&mut self, cell: &TableCell, round: u32) -> Result<Record, Failure> {
        let (label, subfolder) = label_and_subfolder(cell, round, self.arguments.repeat);
        let control = if cell.settings.control {
            " (the control)"
        } else {
            ""
        };
        let TableCell { title, column, .. } = cell;
        if self.is_single {
            self.printer.line(&format!("{label}{control}: {title}"));
        } else if !matches!(cell.place, Place::Simulator) {
            self.printer.line(&format!("{label}{control}, on {column}"));
        }
        let subfolder = (!self.is_single)
            .then(|| self.folder.within(&subfolder))
            .transpose()?;
        let run = Run {
            source: &cell.source,
            settings: &Settings {
                seed: Some(cell.seed.wrapping_add(round.into())),
                ..cell.settings.clone()
            },
            place: &cell.place,
            expected: self.arguments.expect,
            folder: subfolder.as_ref().unwrap_or(&self.folder),
            interrupted: &self.interrupted,
        };
        let record = run.run(&mut |progress| self.printer.show(progress))?.record;
        self.printer.clear_spinner();
        if !self.is_single && !self.arguments.json {
            print(&format!(
                "{}: {}",
                printable(&label),
                terminal::verdict(&record)
            ))?;
        }
        Ok(record)
    }

    fn print_summary(&self) -> Result<(), Failure> {
        write_junit(self.arguments, &self.entries)?;
        let mut evidence = format!("evidence: {}\n", self.folder.path().display());
        if self.is_single {
            evidence += &format!("report:   {}\n", self.folder.report().display());
        }
        let evidence = printable(&evidence);
        match (&self.entries[..], self.is_single, self.arguments.json) {
            ([], ..) => Ok(()),
            ([only], true, true) => print_json(&only.record),
            ([only], true, false) => print(&format!(
                "{}\n{}{evidence}",
                terminal::details(&only.record),
                terminal::verdict(&only.record)
            )),
            (all, _, true) => {
                print_json(&all.iter().map(|entry| &entry.record).collect::<Vec<_>>())
            }
            (all, _, false) => print(&format!("\n{}\n{evidence}", table(all))),
        }
    }
}

/// The label of a run in the output, and the name of its subfolder.
fn label_and_subfolder(cell: &TableCell, round: u32, repeat: u32) -> (String, String) {
    let (name, place, number) = (cell.source.name(), &cell.column, round + 1);
    let short_place = place
        .rsplit('/')
        .find(|part| !part.is_empty())
        .unwrap_or_default();
    let digits = repeat.to_string().len();
    match repeat {
        1 => (name.to_owned(), format!("{name}-{short_place}")),
        _ => (
            format!("{name}, run {number} of {repeat}"),
            format!("{name}-{short_place}-{number:0digits$}"),
        ),
    }
}

/// Writes the `--junit` file, if any. Also called before the runs, to find a bad path early.
fn write_junit(arguments: &RunArguments, entries: &[TableEntry]) -> Result<(), Failure> {
    let Some(path) = &arguments.junit else {
        return Ok(());
    };
    let written = std::fs::write(path, rockfall_report::junit(entries));
    written
        .map_err(|error| Failure::cannot_run(format!("cannot write {}: {error}", path.display())))
}

impl From<FolderError> for Failure {
    fn from(error: FolderError) -> Self {
        match error {
            FolderError::Taken(_) => Self::bad_input(error),
            FolderError::Unwritable(_) => Self::cannot_run(error),
        }
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Scenario(mistake) => Self::bad_input(mistake),
            RunError::Folder(error) => error.into(),
        }
    }
}
