//! Embeds the text files of a run's folder, so that the report is complete without the folder.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use maud::Markup;

use super::collapsed_text;
use crate::words::counted;

/// For a file over twice this long, this many bytes of its start and of its end are shown.
const EXCERPT_BYTES: u64 = 48 << 10;

/// The file's text or an excerpt, collapsed under its name. A missing file gives no markup.
pub(super) fn file(folder: &Path, name: &str, about: &str) -> Markup {
    let text = match excerpt(&folder.join(name)) {
        Ok(text) => text,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => String::new(),
        Err(cause) => format!("[it cannot be read: {cause}]"),
    };
    collapsed_text(&format!("{name}: {about}"), &text)
}

fn excerpt(path: &Path) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let left_out = file.metadata()?.len().saturating_sub(2 * EXCERPT_BYTES);
    (&mut file).take(EXCERPT_BYTES).read_to_end(&mut bytes)?;
    if left_out > 0 {
        bytes.extend(format!("\n[{} left out]\n", counted(left_out, "byte")).bytes());
        file.seek(SeekFrom::Start(EXCERPT_BYTES + left_out))?;
    }
    file.take(EXCERPT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}
