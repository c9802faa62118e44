//! Decodes captures with tshark, as an independent check of rockfall's packets.

use std::path::Path;
use std::process::Command;

use crate::command::finish;

/// The named fields of each frame that passes the display filter. An absent field is empty.
#[track_caller]
pub fn fields<const N: usize>(capture: &Path, filter: &str, names: [&str; N]) -> Vec<[String; N]> {
    let mut tshark = Command::new("tshark");
    // -n disables name resolution.
    tshark.args(["-n", "-T", "fields", "-Y", filter, "-r"]);
    tshark.arg(capture);
    tshark.args(names.iter().flat_map(|name| ["-e", name]));
    let output = finish(&mut tshark).exited(0);
    let row = |line: &str| {
        let values: Vec<_> = line.split('\t').map(String::from).collect();
        values.try_into().unwrap()
    };
    output.stdout.lines().map(row).collect()
}

/// How many frames pass the display filter.
#[track_caller]
pub fn count(capture: &Path, filter: &str) -> usize {
    fields(capture, filter, ["frame.number"]).len()
}

/// Parses a numeric field, which tshark prints in decimal or in hexadecimal.
#[track_caller]
pub fn number(field: &str) -> u64 {
    let parsed = match field.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => field.parse(),
    };
    parsed.unwrap_or_else(|_| panic!("{field:?} is not a number"))
}
