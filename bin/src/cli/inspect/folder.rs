//! `rockfall inspect` on a run folder.

use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::Path;

use rockfall_inspect::capture::{self, Summary};
use rockfall_inspect::record::{self, Record};
use rockfall_inspect::report::{self, Packets, Timeline};
use serde::Serialize;

use super::{Arguments, Failure, Status, html, note, unreadable};
use crate::cli::scenarios::{details, status, verdict};
use crate::cli::text::{print, print_json, printable};

#[derive(Serialize)]
struct Report<'a> {
    kind: &'static str,
    #[serde(flatten)]
    record: &'a Record,
    capture: &'a Summary,
}

pub(super) fn inspect(arguments: &Arguments) -> Result<Status, Failure> {
    let folder = &arguments.file;
    let record = &read_record(folder)?;
    let packets = &Packets::of_run(record, &folder.join("capture.pcapng"));
    let capture = &packets.summary;
    match arguments.json {
        true => print_json(&Report {
            kind: "run",
            record,
            capture,
        })?,
        false => print(&in_words(record, packets))?,
    }
    for warning in &capture.warnings {
        note(format_args!("warning: {warning}"));
    }
    html::write(arguments, |_| report::run_page(record, packets, folder))?;
    let why_none = "nothing in the run's capture was lost, repeated or refused";
    arguments.write_draft(|| capture::draft(capture), why_none)?;
    Ok(status(std::slice::from_ref(record)))
}

fn read_record(folder: &Path) -> Result<Record, Failure> {
    let path = &folder.join("result.json");
    let file = File::open(path).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => unreadable(folder, why_no_run(folder)),
        _ => unreadable(path, cause),
    })?;
    let record: Record = serde_json::from_reader(BufReader::new(file))
        .map_err(|cause| unreadable(path, format!("it is not the record of a run: {cause}")))?;
    match record.version {
        record::VERSION => Ok(record),
        0 => Err(unreadable(path, "it is not the record of a run")),
        other => Err(unreadable(
            path,
            format!("its version is {other}, so it needs a newer rockfall"),
        )),
    }
}

fn why_no_run(folder: &Path) -> String {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let runs = entries.map(|entry| entry.path());
    match runs.filter(|path| path.join("result.json").exists()).min() {
        Some(run) => format!(
            "its runs are in subfolders; name one, such as {}",
            run.display()
        ),
        None => "it has no result.json, so it is no run folder; name a file in it".to_owned(),
    }
}

fn in_words(record: &Record, packets: &Packets) -> String {
    let Record {
        scenario, title, ..
    } = record;
    let mut story = format!(
        "{scenario}: {title}\n{}",
        Timeline::new(packets, Some(record))
    );
    story += &details(record);
    if !record.replay.is_empty() {
        story += &format!("\nreplay: {}\n", record.replay);
    }
    printable(&story) + &verdict(record)
}
