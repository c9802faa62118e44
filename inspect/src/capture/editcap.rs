//! Reads captures of other formats through Wireshark's `editcap`.

use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use super::{CaptureError, Summary};

/// Converts `file` to pcapng for `read`. `summary_of` finds the summary in the result, to add any
/// warning. `None` if `file` is a pipe, or if `editcap` is missing or finds no usable frames.
pub fn read_converted<T>(
    file: &Path,
    read: impl Fn(ChildStdout) -> Result<T, CaptureError>,
    summary_of: fn(&mut T) -> &mut Summary,
) -> Option<T> {
    // A pipe cannot be read a second time.
    let is_file = file != Path::new("-") && file.is_file();
    let path = std::path::absolute(file).ok().filter(|_| is_file)?;
    let convert = |options: &[&str], is_usable: fn(&Summary) -> bool| {
        let mut editcap = Command::new("editcap");
        editcap.args(["-F", "pcapng"]).args(options);
        editcap.arg(&path).arg("-").stdin(Stdio::null());
        editcap.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut editcap = editcap.spawn().ok()?;
        let content = read(editcap.stdout.take()?);
        let ended = editcap.wait_with_output().ok()?;
        let mut content = content.ok()?;
        let summary = summary_of(&mut content);
        // editcap exits with 0 even when it reports that a file is cut short.
        let stderr = String::from_utf8_lossy(&ended.stderr);
        if !ended.status.success() || !stderr.is_empty() {
            let stderr = Vec::from_iter(stderr.split_whitespace()).join(" ");
            let stderr = stderr.replace(char::is_control, "\u{fffd}");
            let warning = format!("editcap may not have converted all of the file: {stderr}");
            summary.warnings.push(warning);
        }
        is_usable(summary).then_some(content)
    };
    // Some formats give each frame a link type, and those convert only if one is chosen for all.
    convert(&[], |it| it.frames > 0).or_else(|| convert(&["-T", "ether"], |it| it.roce_packets > 0))
}
