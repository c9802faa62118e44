//! `hunt`: its arguments, and what it prints when it ends.

mod printer;

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, value_parser};
use console::style;
use rockfall_format::{Scenario, Settings};
use rockfall_hunt::{Hunt, HuntError, Shard};
use rockfall_inspect::capture::counted;
use rockfall_report::hunt::{self, HuntFinding, HuntReport, KnownFinding};
use rockfall_scenario::library;
use rockfall_scenario::runner::{Folder, Place, runs_under_exec};

use super::arguments::{On, key_and_value};
use super::progress::ProgressPrinter;
use super::text::{note, print_result, printable};
use super::{Failure, Status, plan};
use crate::cli::lab::LabArgs;
use crate::cli::signals::Interrupts;
use printer::HuntPrinter;

const MOST_SEEDS: u64 = 1_000_000_000_000;

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 nothing found, 1 something found, 2 bad usage or input, 3 could not tell or could not run here."
)]
pub(in crate::cli) struct HuntArguments {
    /// A scenario that passes: a bundled one (see `rockfall list`), or a file
    #[arg(value_name = "NAME|FILE", required_unless_present = "sum")]
    scenario: Option<PathBuf>,
    /// Where to hunt [default: where `run` would run it]
    #[arg(long, value_name = "sim|exec|vm")]
    on: Option<On>,
    /// Try the seeds from 1 to N [default: no limit with --for, 10000 in the simulator, else 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MOST_SEEDS))]
    seeds: Option<u64>,
    /// End after this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", value_parser = rockfall_clock::duration::parse)]
    time_limit: Option<Duration>,
    /// Try only the Ith of every N seeds
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    shard: Shard,
    /// Give a parameter another value
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
    /// Go on after a failure, and group those that are alike
    #[arg(long)]
    keep_going: bool,
    /// Treat a failure that a bundled scenario describes as new: shrink it, and stop at it
    #[arg(long)]
    known_is_new: bool,
    /// Do not avoid the kinds of fault that have made earlier trials fail
    #[arg(long)]
    blind: bool,
    /// Run this many trials at once [default: as many as the CPUs and the memory allow]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// A new or empty folder, or that of a hunt to resume [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Try nothing, and add up the hunts in these folders, which are the shards of one
    #[arg(long, value_name = "DIR", num_args = 1.., conflicts_with_all = ["scenario", "on", "seeds", "time_limit", "shard", "set", "keep_going", "known_is_new", "blind", "jobs", "out"])]
    sum: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    lab: LabArgs,
}

pub(in crate::cli) fn hunt(arguments: &HuntArguments) -> Result<Status, Failure> {
    let Some(name) = &arguments.scenario else {
        return sum(arguments);
    };
    let source = library::find(name).map_err(Failure::bad_input)?;
    let settings = Settings {
        params: arguments.set.clone(),
        ..Settings::default()
    };
    let scenario = rockfall_scenario::read(&source, &settings).map_err(Failure::bad_input)?;
    let mut printer = ProgressPrinter::new();
    let place = choose_place(arguments, &scenario, &mut printer)?;
    let folder = match &arguments.out {
        Some(path) => path.clone(),
        None => (Folder::fresh(&format!("hunt-{}", scenario.name))?.path()).to_owned(),
    };
    let default_seeds = match (arguments.time_limit, scenario.peers) {
        (Some(_), _) => MOST_SEEDS,
        (None, 0) => 10_000,
        (None, _) => 100,
    };
    let hunt = Hunt {
        source: &source,
        settings: &settings,
        place: &place,
        seeds: arguments.seeds.unwrap_or(default_seeds),
        shard: arguments.shard,
        time_limit: arguments.time_limit,
        jobs: arguments.jobs.and_then(|it| NonZeroUsize::new(it.into())),
        known_is_new: arguments.known_is_new,
        blind: arguments.blind,
        keep_going: arguments.keep_going,
        folder: &folder,
        interrupted: &*Interrupts::flag()?,
    };
    printer.line(&format!("hunting in {}: {}", scenario.name, scenario.title));
    let mut hunt_printer = HuntPrinter::new(printer, arguments.time_limit);
    let report = hunt.run(&mut |progress| hunt_printer.show(progress));
    drop(hunt_printer);
    let report = report?;
    print_result(arguments.json, &report, || {
        let text = summary(&report, &folder, &|file| place.command_for(file));
        let folder = printable(&folder.display().to_string());
        match report.seeds.saturating_sub(report.tried) {
            _ if report.out_of_time => format!("{text}; the time is up\nevidence: {folder}\n"),
            0 => format!("{text}\nevidence: {folder}\n"),
            _ if arguments.seeds.is_none() && arguments.time_limit.is_some() => {
                format!("{text}; go on with --out {folder}\n")
            }
            untried => format!("{text}; {untried} more to try, with --out {folder}\n"),
        }
    })?;
    Ok(status(&report))
}

fn sum(arguments: &HuntArguments) -> Result<Status, Failure> {
    plan::refuse_lab_flags(&arguments.lab)?;
    let (report, missing) = hunt::sum(&arguments.sum).map_err(Failure::bad_input)?;
    if !missing.is_empty() {
        note(format!(
            "warning: no folder holds shard {}",
            missing.join(", ")
        ));
    }
    print_result(arguments.json, &report, || {
        let text = summary(&report, Path::new(""), &|file| file.display().to_string());
        format!(
            "{text}, from {}\n",
            counted(arguments.sum.len() as u64, "shard")
        )
    })?;
    Ok(match status(&report) {
        Status::AsExpected if !missing.is_empty() => Status::CannotTell,
        status => status,
    })
}

fn choose_place(
    arguments: &HuntArguments,
    scenario: &Scenario,
    printer: &mut ProgressPrinter,
) -> Result<Place, Failure> {
    let lab = &arguments.lab;
    let place = match (&arguments.on, scenario.peers) {
        (Some(On::Link(_)), _) => {
            return Err(Failure::bad_input(
                "a hunt leaves its peers hung, and starts each trial on a fresh one, so it takes no link; use --on vm",
            ));
        }
        (Some(On::Sim), _) | (None, 0) => Place::Simulator,
        (Some(On::Exec), _) => Place::Exec,
        (None, _) if runs_under_exec(scenario) => Place::Exec,
        (Some(On::Vm) | None, _) if lab.kernels.len() > 1 || lab.gdb => {
            return Err(Failure::bad_input(
                "a hunt takes one --kernel and no --gdb; give those to `run`, with the scenario that it finds",
            ));
        }
        (Some(On::Vm) | None, _) => {
            return super::cell::guests(lab, &lab.only_kernel("a hunt")?, printer)
                .map(Place::Guests);
        }
    };
    plan::refuse_lab_flags(lab).map(|()| place)
}

fn status(report: &HuntReport) -> Status {
    match (report.has_failures(), report.is_conclusive()) {
        (true, _) => Status::NotAsExpected,
        (false, false) => Status::CannotTell,
        (false, true) => Status::AsExpected,
    }
}

/// The findings, and then the headline with no line end. `replay` says how to run a scenario file.
fn summary(report: &HuntReport, folder: &Path, replay: &dyn Fn(&Path) -> String) -> String {
    let findings =
        (report.findings.iter()).map(|it| finding_text(it, &replay(&folder.join(&it.scenario))));
    let known = report.known.iter().map(|it| known_text(it, folder));
    let mut text = String::from_iter(findings.chain(known));
    for unclear in &report.unclear {
        let line = format!("seed {} says nothing: {}", unclear.seed, unclear.why);
        let _ = writeln!(text, "{}", printable(&line));
    }
    let headline = style(report.headline()).bold();
    match report.has_failures() {
        true => text + &headline.red().to_string(),
        false => text + &headline.green().to_string(),
    }
}

fn seeds_line(seeds: &[u64], count: u64) -> String {
    const SHOWN: usize = 5;
    let seeds = Vec::from_iter(seeds.iter().take(SHOWN).map(u64::to_string)).join(", ");
    match count.saturating_sub(SHOWN as u64) {
        0 => format!("  seeds   {seeds}\n"),
        more => format!("  seeds   {seeds} and {more} more\n"),
    }
}

fn finding_text(finding: &HuntFinding, replay: &str) -> String {
    let mut text = format!(
        ": {}\n{}",
        finding.what,
        seeds_line(&finding.seeds, finding.count)
    );
    for rule in &finding.rules {
        let _ = writeln!(text, "  rule    {rule}");
    }
    if finding.rules.is_empty() {
        text += "  rule    none is needed: the scenario does this by itself, with that seed\n";
    }
    let _ = writeln!(
        text,
        "  replay  {replay}\n          {}",
        finding.replay_text()
    );
    if !finding.replays {
        text += "          as-found/ has the trial that failed. Try --repeat.\n";
    }
    format!("{}{}\n", style(finding.kind).red().bold(), printable(&text))
}

fn known_text(known: &KnownFinding, folder: &Path) -> String {
    let (seeds, first) = (
        seeds_line(&known.seeds, known.count),
        folder.join(&known.evidence),
    );
    let text = format!(
        ": {}: {}\n{seeds}  first   {}\n",
        known.name,
        known.what,
        first.display()
    );
    format!("{}{}\n", style("known").yellow().bold(), printable(&text))
}

impl From<HuntError> for Failure {
    fn from(error: HuntError) -> Self {
        match error {
            HuntError::Folder(error) => error.into(),
            HuntError::Scenario(_) | HuntError::FolderTaken { .. } => Self::bad_input(error),
            HuntError::CannotRun(_) => Self::cannot_run(error),
        }
    }
}
