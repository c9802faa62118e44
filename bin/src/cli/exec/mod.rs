//! `exec`: runs a stock program on a device, and prints the job's report.

mod arguments;

use std::io::{ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;

use rockfall_exec::{DaemonClient, JobReport, LostFrames, ProgramEnd, StaleUses};

pub(super) use self::arguments::ExecArguments;
use super::live::output;
use super::signals::Interrupts;
use super::text::{json_line, note};
use super::{Failure, Status};

/// The status for rockfall's own failures, as in `env` and `timeout`. Other statuses are the program's.
pub(super) const OWN_FAILURE: Status = Status::Other(125);

pub(super) fn own_failure(failure: Failure) -> Failure {
    failure.with_status(OWN_FAILURE)
}

pub(super) fn run_daemon() -> Result<Status, Failure> {
    let interrupts = Interrupts::catch()?;
    rockfall_exec::run_daemon(|driver| interrupts.on_first(move || driver.request_stop()))
        .map_err(Failure::cannot_run)?;
    Ok(Status::AsExpected)
}

pub(super) fn run_signal_observer() -> Result<Status, Failure> {
    rockfall_exec::run_signal_observer().map_err(Failure::cannot_run)?;
    Ok(Status::AsExpected)
}

pub(super) fn run(arguments: &ExecArguments) -> Result<Status, Failure> {
    let request = arguments.request()?;
    for rule in &request.rules {
        for text in rule.notes() {
            note(format_args!("note: {}: {text}", rule.name()));
        }
    }
    let (program, program_arguments) = (&arguments.program[0], &arguments.program[1..]);
    rockfall_exec::check_program(program).map_err(Failure::bad_input)?;
    if let Err(missing) = rockfall_exec::check_provider() {
        note(format_args!("warning: {missing}"));
    }
    let client = DaemonClient::begin_job(request).map_err(Failure::cannot_run)?;
    // As in a shell: 128 + N after signal N, 127 if not found, 126 if it cannot be run.
    let status = client.run(program, program_arguments).map(|end| match end {
        ProgramEnd::Ended(status) => {
            (status.code()).unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
        }
        ProgramEnd::NotStarted(cause) => {
            note(format_args!(
                "error: cannot run {}: {cause}",
                program.display()
            ));
            match cause.kind() {
                ErrorKind::NotFound => 127,
                _ => 126,
            }
        }
    });
    let report = client.end_job().map_err(Failure::cannot_run)?;
    let status = status.map_err(Failure::cannot_run)?;
    print_report(&report, arguments);
    if let Some(failure) = report.failure {
        return Err(Failure::cannot_run(failure));
    }
    let lacks_hits = arguments.faults.require_hits && !report.never_fired.is_empty();
    Ok(match status {
        0 if lacks_hits => Status::NotAsExpected,
        status => Status::Other(status),
    })
}

/// Standard output is the program's, so all of this goes to standard error.
fn print_report(report: &JobReport, arguments: &ExecArguments) {
    if !report.rules.is_empty() && !arguments.faults.json {
        output::rule_table(&report.rules).into_iter().for_each(note);
        note(format_args!("seed {}", report.seed));
    }
    warn_of_losses(report.lost);
    warn_of_stale_registrations(&report.stale_registrations);
    if let Some(failure) = &report.event_failure {
        note(format_args!("warning: {failure}"));
    }
    output::note_never_fired(&report.never_fired, arguments.faults.require_hits);
    if arguments.faults.json
        && let Ok(json) = json_line(report)
    {
        // A failure to write to standard error cannot be reported.
        let _ = std::io::stderr().write_all(json.as_bytes());
    }
}

fn warn_of_losses(lost: LostFrames) {
    for (count, reason) in [
        (lost.overload, "to overload"),
        (lost.too_big, "as too big for its link"),
        (lost.no_peer, "with no peer on its link"),
        (lost.malformed, "as malformed"),
        (lost.memory_limit, "to the rules' memory limit"),
    ] {
        if count > 0 {
            note(format_args!(
                "warning: the device lost {count} frames {reason}, which no rule asked for"
            ));
        }
    }
}

fn warn_of_stale_registrations(uses: &StaleUses) {
    for region in &uses.regions {
        let (pid, address, length) = (region.pid, region.address, region.length);
        note(format_args!(
            "warning: a stale registration was used: process {pid} had unmapped or freed some of the {length} bytes at {address:#x}, and their keys still reach the old pages"
        ));
    }
    if let more @ 1.. = uses.count - uses.regions.len() as u64 {
        note(format_args!(
            "warning: {more} more stale registrations were used"
        ));
    }
}
