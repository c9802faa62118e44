//! `rockfall inspect`: finds out what kind of file it was given, and explains it.

use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use rockfall_inspect::capture::{self, CaptureError, Summary};
use rockfall_inspect::input::{self, InputKind};
use rockfall_inspect::kernel_log;
use rockfall_report::record::Record;
use rockfall_report::{self as report, Packets, terminal};

use super::text::{note, print, print_json, print_result, printable};
use super::{Failure, Status, scenarios};

#[derive(Args)]
pub(super) struct InspectArguments {
    /// A pcap or pcapng file, a kernel log, or a run folder. It may be gzipped, or - for standard input
    file: PathBuf,
    /// Also write a report to open in a browser, as one file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Draft a scenario from it, in this new file
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

impl InspectArguments {
    pub(super) fn run(self) -> Result<Status, Failure> {
        let path = &self.file;
        if path.is_dir() {
            return self.inspect_run();
        }
        let packets = match input::open(path).map_err(|cause| unreadable(path, cause))? {
            (InputKind::Text, content) => return self.inspect_log(content),
            (InputKind::Capture, content) => match self.read_capture(content) {
                Err(cause @ CaptureError::OtherFormat(_)) => self.read_converted(cause),
                read => read.map_err(|cause| unreadable(path, cause)),
            },
            (InputKind::Other(kind), _) => self.read_converted(format!(
                "it is {kind}, and not a capture (pcap, pcapng) or a kernel log"
            )),
        };
        self.inspect_capture(&packets?)
    }

    /// Reads a capture. The packets are kept only if an HTML page was requested.
    fn read_capture(&self, content: impl Read) -> Result<Packets, CaptureError> {
        match self.html {
            None => capture::analyse(content).map(Packets::of_summary),
            Some(_) => Packets::of_capture(content),
        }
    }

    /// Reads a file of another format through `editcap`, or else fails with `cause`.
    fn read_converted(&self, cause: impl Display) -> Result<Packets, Failure> {
        capture::read_converted(&self.file, |it| self.read_capture(it), |it| &mut it.summary)
            .ok_or_else(|| unreadable(&self.file, cause))
    }

    fn inspect_capture(&self, packets: &Packets) -> Result<Status, Failure> {
        self.write_page(|name| report::capture_page(name, packets))?;
        let summary = &packets.summary;
        let json = report::capture_json(summary);
        print_result(self.json, &json, || printable(&summary.to_string()))?;
        print_warnings(summary);
        let why_none = "nothing in the capture was lost, repeated or refused";
        self.write_draft(|| capture::draft(summary), why_none)?;
        Ok(match summary.violations.is_empty() {
            true => Status::AsExpected,
            false => Status::NotAsExpected,
        })
    }

    fn inspect_run(&self) -> Result<Status, Failure> {
        let record = &Record::read(&self.file).map_err(Failure::bad_input)?;
        let packets = &Packets::of_run(record, &self.file.join("capture.pcapng"));
        let json = report::run_json(record, &packets.summary);
        print_result(self.json, &json, || terminal::whole_run(record, packets))?;
        print_warnings(&packets.summary);
        self.write_page(|_| report::run_page(record, packets, &self.file))?;
        let why_none = "nothing in the run's capture was lost, repeated or refused";
        self.write_draft(|| capture::draft(&packets.summary), why_none)?;
        Ok(scenarios::status([record]))
    }

    fn inspect_log(&self, content: impl Read) -> Result<Status, Failure> {
        let (log, read_result) = kernel_log::read_pasted(content);
        let signatures = rockfall_scenario::bundled_signatures();
        match self.json {
            true => print_json(&report::log_json(&log, &signatures))?,
            false => print(&report::log_text(&log, &signatures))?,
        }
        if let Err(cause) = read_result {
            note(format_args!(
                "warning: the file was read only up to this error: {cause}"
            ));
        }
        self.write_page(|name| report::log_page(name, &log, &signatures))?;
        let why_none = "the log has no stack to take a symptom from";
        self.write_draft(
            || rockfall_scenario::draft(&log.findings, &signatures),
            why_none,
        )?;
        Ok(Status::AsExpected)
    }

    /// Writes the page, if one was asked for. `page` is given the name of the inspected file.
    fn write_page(&self, page: impl FnOnce(&str) -> String) -> Result<(), Failure> {
        let Some(path) = &self.html else {
            return Ok(());
        };
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        report::write_page(path, &page(&name)).map_err(|cause| unwritable(path, cause))?;
        note(format_args!("wrote {}", path.display()));
        Ok(())
    }

    /// Writes the draft scenario, if one was asked for. `why_none` is the error if there is none.
    fn write_draft(
        &self,
        draft: impl FnOnce() -> Option<String>,
        why_none: &str,
    ) -> Result<(), Failure> {
        let Some(path) = &self.scenario else {
            return Ok(());
        };
        let text = draft()
            .ok_or_else(|| Failure::cannot_run(format!("no scenario was drafted: {why_none}")))?;
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => {
                unwritable(path, "it exists; remove it, or give another name")
            }
            _ => unwritable(path, cause),
        })?;
        note(format_args!(
            "drafted {}; see what it marks GUESS",
            path.display()
        ));
        Ok(())
    }
}

fn print_warnings(summary: &Summary) {
    for warning in &summary.warnings {
        note(format_args!("warning: {warning}"));
    }
}

fn unreadable(path: &Path, cause: impl Display) -> Failure {
    Failure::bad_input(format!("cannot read {}: {cause}", path.display()))
}

fn unwritable(path: &Path, cause: impl Display) -> Failure {
    Failure::bad_input(format!("cannot write {}: {cause}", path.display()))
}
