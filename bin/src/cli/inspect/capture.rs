//! `rockfall inspect` on a capture.

use std::io::Read;

use rockfall_inspect::capture::{self, Summary};
use rockfall_inspect::report::{self, Packets};
use serde::Serialize;

use super::{Arguments, Failure, Status, html, note, unreadable};
use crate::cli::text::{print, print_json, printable};

#[derive(Serialize)]
struct Report<'a> {
    kind: &'static str,
    #[serde(flatten)]
    summary: &'a Summary,
}

pub(super) fn inspect(arguments: &Arguments, content: impl Read) -> Result<Status, Failure> {
    let unreadable = |cause| unreadable(&arguments.file, cause);
    if arguments.html.is_none() {
        return tell(arguments, &capture::analyse(content).map_err(unreadable)?);
    }
    let packets = Packets::of_capture(content).map_err(unreadable)?;
    html::write(arguments, |name| report::capture_page(name, &packets))?;
    tell(arguments, &packets.summary)
}

fn tell(arguments: &Arguments, summary: &Summary) -> Result<Status, Failure> {
    match arguments.json {
        true => print_json(&Report {
            kind: "capture",
            summary,
        })?,
        false => print(&printable(&summary.to_string()))?,
    }
    for warning in &summary.warnings {
        note(format_args!("warning: {warning}"));
    }
    let why_none = "nothing in the capture was lost, repeated or refused";
    arguments.write_draft(|| capture::draft(summary), why_none)?;
    Ok(match summary.violations.is_empty() {
        true => Status::AsExpected,
        false => Status::NotAsExpected,
    })
}
