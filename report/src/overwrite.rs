//! A report may replace only an earlier report, so that a mistyped name destroys no capture or scenario.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::html::GENERATOR_TAG;

/// A page names its generator within this many bytes.
const PAGE_HEAD_BYTES: u64 = 256;
/// JUnit XML has its first `<testsuite` within this many bytes.
const JUNIT_HEAD_BYTES: u64 = 4096;

/// Writes an HTML page, unless that would replace a file that is not empty and not our report.
pub fn write_page(path: &Path, page: &str) -> io::Result<()> {
    let head = read_head(path, PAGE_HEAD_BYTES)?;
    match head.is_empty() || head.contains(GENERATOR_TAG) {
        true => fs::write(path, page),
        false => Err(io::Error::other(
            "it exists and is not a report, so name another file",
        )),
    }
}

/// Refuses a file that holds anything but JUnit XML. For a file that cannot be read, the later
/// write gives the error.
pub fn check_junit_file(path: &Path) -> io::Result<()> {
    let head = read_head(path, JUNIT_HEAD_BYTES).unwrap_or_default();
    let is_xml = head.trim_start_matches('\u{feff}').starts_with('<');
    match head.trim().is_empty() || (is_xml && head.contains("<testsuite")) {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "{} holds something other than JUnit XML; give --junit another name, or remove the file",
            path.display()
        ))),
    }
}

/// The start of a regular file. For any other path it is empty.
fn read_head(path: &Path, length: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if path.is_file() {
        File::open(path)?.take(length).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
