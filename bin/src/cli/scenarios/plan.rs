//! Turns the arguments into the list of runs. Bad arguments are refused here, before any run.

use std::io::IsTerminal;

use rockfall_format::{Scenario, Settings, Source, parse_rule};
use rockfall_host::{CarrierSpec, LinkSpec};
use rockfall_scenario::library;
use rockfall_scenario::runner::{Guests, Machine, Place, runs_under_exec};

use super::Failure;
use super::arguments::{On, RemoteArgs, RunArguments};
use super::progress::ProgressPrinter;
use super::text::printable;
use crate::cli::lab::LabArgs;

/// One scenario in one place: a cell of the table of verdicts, run `--repeat` times.
pub(super) struct TableCell {
    pub(super) source: Source,
    pub(super) settings: Settings,
    /// The seed of its first run.
    pub(super) seed: u64,
    pub(super) title: String,
    pub(super) place: Place,
    /// The scenario as the user named it.
    pub(super) row: String,
    /// The place as the user named it: a kernel, a link, `exec` or `sim`.
    pub(super) column: String,
}

pub(super) fn plan(
    arguments: &RunArguments,
    printer: &mut ProgressPrinter,
) -> Result<Vec<TableCell>, Failure> {
    let scenarios = read_scenarios(arguments)?;
    let needs_guests = scenarios
        .iter()
        .any(|(source, settings, scenario)| scenario.peers > 0 && !prefers_exec(source, settings));
    check_flags_apply(arguments, needs_guests)?;
    let simulator = [("sim".to_owned(), Place::Simulator)];
    let exec = [("exec".to_owned(), Place::Exec)];
    let peer_places = match &arguments.on {
        Some(On::Link(link)) => vec![(
            link.to_string(),
            Place::Machine(remote_machine(link, &arguments.remote)?),
        )],
        Some(On::Sim) => simulator.to_vec(),
        Some(On::Exec) => exec.to_vec(),
        None if !needs_guests => Vec::new(),
        Some(On::Vm) | None => guests(&arguments.lab, printer)?,
    };
    let mut cells = Vec::new();
    for ((source, settings, scenario), named) in scenarios.into_iter().zip(&arguments.scenarios) {
        if matches!(arguments.on, Some(On::Link(_))) && !arguments.remote.yes && scenario.peers == 1
        {
            confirm_risk(&scenario)?;
        }
        let places = match arguments.on {
            None if scenario.peers == 0 => &simulator[..],
            None if prefers_exec(&source, &settings) => &exec,
            _ => &peer_places,
        };
        cells.extend(places.iter().cloned().map(|(column, place)| TableCell {
            source: source.clone(),
            settings: settings.clone(),
            seed: scenario.seed,
            title: scenario.title.clone(),
            place,
            row: named.display().to_string(),
            column,
        }));
    }
    Ok(cells)
}

/// Whether the scenario runs under `exec` with its faults. The control run uses the same place.
fn prefers_exec(source: &Source, settings: &Settings) -> bool {
    let with_faults = Settings {
        control: false,
        ..settings.clone()
    };
    rockfall_scenario::read(source, &with_faults).is_ok_and(|scenario| runs_under_exec(&scenario))
}

/// Each `--set` goes to the scenarios that have the parameter. If none has it, that is an error.
fn read_scenarios(arguments: &RunArguments) -> Result<Vec<(Source, Settings, Scenario)>, Failure> {
    let faults = arguments.fault.iter().map(|line| parse_rule(line));
    let common = Settings {
        seed: arguments.seed,
        faults: faults
            .collect::<Result<_, _>>()
            .map_err(Failure::bad_input)?,
        control: arguments.no_faults,
        ..Settings::default()
    };
    let mut sources = Vec::new();
    for name in &arguments.scenarios {
        let source = library::find(name).map_err(Failure::bad_input)?;
        let scenario = rockfall_scenario::read(&source, &common).map_err(Failure::bad_input)?;
        sources.push((source, scenario.params));
    }
    let is_unknown = |key: &String| sources.iter().all(|(_, known)| !known.contains_key(key));
    let read = sources.iter().map(|(source, known)| {
        let params = arguments
            .set
            .iter()
            .filter(|(key, _)| known.contains_key(key) || is_unknown(key));
        let settings = Settings {
            params: params.cloned().collect(),
            ..common.clone()
        };
        let scenario = rockfall_scenario::read(source, &settings).map_err(Failure::bad_input)?;
        Ok((source.clone(), settings, scenario))
    });
    read.collect()
}

/// A flag that would be ignored is refused, or the user might believe that another kernel was tested.
fn check_flags_apply(arguments: &RunArguments, needs_guests: bool) -> Result<(), Failure> {
    let on_link = matches!(arguments.on, Some(On::Link(_)));
    let boots_guests =
        matches!(arguments.on, Some(On::Vm)) || (arguments.on.is_none() && needs_guests);
    let default_but_yes = RemoteArgs {
        yes: arguments.remote.yes,
        ..RemoteArgs::default()
    };
    if !on_link && arguments.remote != default_but_yes {
        return Err(Failure::bad_input(
            "--ip, --peer-* and --link-*-cmd describe a peer that is not ours; name the link to it, such as --on raw:eth1",
        ));
    }
    match boots_guests {
        true => Ok(()),
        false => refuse_lab_flags(&arguments.lab),
    }
}

/// Refuses the flags for guests, in a command that boots none.
pub(super) fn refuse_lab_flags(lab: &LabArgs) -> Result<(), Failure> {
    let flags = [
        ("--kernel", !lab.kernels.is_empty()),
        ("--modules", lab.modules.is_some()),
        ("--append", lab.append.is_some()),
        ("--cpus", lab.cpus.is_some()),
        ("--memory", lab.memory.is_some()),
        ("--accel", lab.accel.is_some()),
        ("--gdb", lab.gdb),
    ];
    match flags.iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(Failure::bad_input(format!(
            "{flag} is for guests, and this command boots none"
        ))),
        None => Ok(()),
    }
}

pub(super) fn guests(
    lab: &LabArgs,
    printer: &mut ProgressPrinter,
) -> Result<Vec<(String, Place)>, Failure> {
    let place = |spec: &rockfall_lab::KernelSpec| {
        let kernel = match lab.obtain(spec, &mut |step| printer.show_preparing(&step.to_string())) {
            Err(lacks @ rockfall_lab::LabError::KernelLacks { .. }) => Err(lacks.to_string()),
            obtained => Ok(obtained?),
        };
        let guests = Guests {
            kernel,
            modules: lab.modules.clone(),
            cpus: lab.cpus,
            memory_mib: lab.memory,
            append: lab.append.clone(),
            accel: lab.accel.unwrap_or_default(),
            gdb: lab.gdb,
        };
        Ok((spec.to_string(), Place::Guests(guests)))
    };
    lab.kernel_specs().iter().map(place).collect()
}

fn remote_machine(link: &LinkSpec, remote: &RemoteArgs) -> Result<Machine, Failure> {
    let (Some(address), Some(peer), Some(shell)) =
        (remote.ip, remote.peer_ip, remote.peer_shell.clone())
    else {
        return Err(Failure::bad_input(format!(
            "--on {link} needs --ip ADDR/LEN, --peer-ip ADDR and --peer-shell CMD"
        )));
    };
    if !address.contains(&peer) || address.addr() == peer {
        return Err(Failure::bad_input(format!(
            "--peer-ip must be another address in the network of --ip, {}",
            address.trunc()
        )));
    }
    let carrier = match (remote.link_down_cmd.clone(), remote.link_up_cmd.clone()) {
        (Some(down), Some(up)) => CarrierSpec::Commands { down, up },
        _ => CarrierSpec::Own,
    };
    Ok(Machine {
        link: link.clone(),
        carrier,
        rockfall_ip: address,
        peer_ip: peer,
        shell,
        device: remote.peer_device.clone(),
    })
}

fn confirm_risk(scenario: &Scenario) -> Result<(), Failure> {
    let Some(risk) = scenario.risk else {
        return Ok(());
    };
    let warning = printable(&format!(
        "{} may {risk} the peer, and rockfall will not reboot it",
        scenario.name
    ));
    if std::io::stdin().is_terminal() {
        eprint!("{warning}. Go on? [y/N] ");
        let mut answer = String::new();
        // An answer that cannot be read is a no.
        let _ = std::io::stdin().read_line(&mut answer);
        if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            return Ok(());
        }
    }
    Err(Failure::bad_input(format!(
        "{warning}; nothing was run. Give --yes to accept that"
    )))
}
