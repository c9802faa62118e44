//! `list`, `show` and `check`.

use std::path::{Path, PathBuf};

use rockfall_clock::duration;
use rockfall_format::{Scenario, ScenarioError, Settings};
use rockfall_scenario::library::{self, Bundled, LIBRARY};
use rockfall_scenario::runner::runs_under_exec;
use serde_json::json;

use super::text::{columns, print, print_json, printable};
use super::{Failure, Status};

pub(in crate::cli) fn list(json: bool) -> Result<Status, Failure> {
    let read = |bundled: &Bundled| {
        Ok((
            bundled.category,
            rockfall_scenario::read(&bundled.source(), &Settings::default())?,
        ))
    };
    let scenarios: Result<Vec<_>, ScenarioError> = LIBRARY.iter().map(read).collect();
    let scenarios = scenarios.map_err(Failure::cannot_run)?;
    if json {
        print_descriptions(&scenarios)?;
        return Ok(Status::AsExpected);
    }
    let mut rows = vec![
        ["NAME", "ON", "TAKES", "FIDELITY", "WHAT IT SHOWS"]
            .map(String::from)
            .to_vec(),
    ];
    for category in scenarios.chunk_by(|(a, _), (b, _)| a == b) {
        if rows.len() > 1 {
            rows.push(Vec::new());
        }
        rows.extend(category.iter().map(|(_, scenario)| row(scenario)));
    }
    print(&columns(&rows))?;
    Ok(Status::AsExpected)
}

fn row(scenario: &Scenario) -> Vec<String> {
    let takes = scenario.takes.map(duration::write);
    let on = match (place(scenario), scenario.peers) {
        ("vm", guests @ 2..) => format!("{guests} vms"),
        (place, _) => place.to_owned(),
    };
    let cells = [
        &scenario.name,
        &on,
        takes.as_deref().unwrap_or("-"),
        scenario.fidelity.unwrap_or("-"),
        &scenario.title,
    ];
    cells.map(String::from).to_vec()
}

fn place(scenario: &Scenario) -> &'static str {
    match scenario.peers {
        0 => "sim",
        _ if runs_under_exec(scenario) => "exec",
        _ => "vm",
    }
}

fn print_descriptions<T>(scenarios: &[(T, Scenario)]) -> Result<(), Failure> {
    print_json(&Vec::from_iter(scenarios.iter().map(|it| describe(&it.1))))
}

fn describe(scenario: &Scenario) -> serde_json::Value {
    json!({
        "name": scenario.name,
        "title": scenario.title,
        "about": scenario.about,
        "on": place(scenario),
        "guests": scenario.peers,
        "seconds": scenario.takes.map(|takes| takes.as_secs_f64()),
        "fidelity": scenario.fidelity,
        "risk": scenario.risk,
        "verdict": scenario.verdict,
        "params": scenario.params,
    })
}

pub(in crate::cli) fn show(name: &str) -> Result<Status, Failure> {
    print(library::bundled(name).map_err(Failure::bad_input)?.text())?;
    Ok(Status::AsExpected)
}

pub(in crate::cli) fn check(files: &[PathBuf], json: bool) -> Result<Status, Failure> {
    let (mut sound, mut mistakes) = (Vec::new(), Vec::new());
    for file in files {
        match read_both_ways(file) {
            Ok(scenario) => sound.push((file, scenario)),
            Err(mistake) => mistakes.push(mistake.to_string()),
        }
    }
    if json {
        print_descriptions(&sound)?;
    } else {
        let line = |(file, scenario): &(&PathBuf, Scenario)| {
            format!(
                "{}: no mistakes; runs on {}, and expects {}\n",
                file.display(),
                place(scenario),
                scenario.verdict
            )
        };
        print(&printable(&sound.iter().map(line).collect::<String>()))?;
    }
    match mistakes.is_empty() {
        true => Ok(Status::AsExpected),
        false => Err(Failure::bad_input(mistakes.join("\n\n"))),
    }
}

/// The control has parameters of its own, and so can have mistakes of its own.
fn read_both_ways(file: &Path) -> Result<Scenario, ScenarioError> {
    let source = library::find(file)?;
    let scenario = rockfall_scenario::read(&source, &Settings::default())?;
    let control = Settings {
        control: true,
        ..Settings::default()
    };
    rockfall_scenario::read(&source, &control)?;
    Ok(scenario)
}
