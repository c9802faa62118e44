//! Reads the record from a run folder.

use std::cmp::Ordering;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Record, VERSION, Verdict};

const RESULT_FILE: &str = "result.json";

/// Why a folder gives no record.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct UnreadableRecord {
    path: PathBuf,
    cause: String,
}

/// The only key that every version of the record has.
#[derive(Deserialize)]
struct VersionKey {
    version: u64,
}

impl Record {
    /// Reads a run folder's `result.json`. The version is checked first, so that a newer record is
    /// not reported as a damaged one.
    pub fn read(folder: &Path) -> Result<Record, UnreadableRecord> {
        let VersionKey { version } = read_result(folder)?;
        let (path, supported) = (&folder.join(RESULT_FILE), VERSION);
        let not_a_record = || unreadable(path, "it is not the record of a run");
        match version.cmp(&supported.into()) {
            Ordering::Equal => {
                // Every key has a default, so another program's file would parse as a record.
                let record: Record = read_result(folder)?;
                let is_from_rockfall =
                    matches!(record.expected, Verdict::Reproduced | Verdict::Healthy);
                is_from_rockfall.then_some(record).ok_or_else(not_a_record)
            }
            Ordering::Less => Err(not_a_record()),
            Ordering::Greater => Err(unreadable(
                path,
                format!(
                    "it is in version {version}, and rockfall {} reads only version {supported}; \
                 it needs a newer rockfall",
                    env!("CARGO_PKG_VERSION")
                ),
            )),
        }
    }
}

fn read_result<T: DeserializeOwned>(folder: &Path) -> Result<T, UnreadableRecord> {
    let path = &folder.join(RESULT_FILE);
    let file = File::open(path).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => unreadable(folder, why_no_result_file(folder)),
        _ => unreadable(path, cause),
    })?;
    serde_json::from_reader(BufReader::new(file))
        .map_err(|cause| unreadable(path, format!("it is not the record of a run: {cause}")))
}

fn why_no_result_file(folder: &Path) -> String {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let runs = entries.map(|entry| entry.path());
    match runs.filter(|path| path.join(RESULT_FILE).exists()).min() {
        Some(run) => format!(
            "its runs are in subfolders; name one, such as {}",
            run.display()
        ),
        None => "it has no result.json, so it is no run folder; name a file in it".to_owned(),
    }
}

fn unreadable(path: &Path, cause: impl Display) -> UnreadableRecord {
    UnreadableRecord {
        path: path.to_owned(),
        cause: cause.to_string(),
    }
}
