//! Opens a capture file. It never overwrites a file of another kind, or a capture in progress.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

/// The first four bytes of a pcapng file, and of a pcap file with either kind of timestamp.
const MAGIC_NUMBERS: [u32; 3] = [0x0a0d_0d0a, 0xa1b2_c3d4, 0xa1b2_3c4d];

/// Opens the file, empties it, and locks it against other captures.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    let metadata = file.metadata()?;
    // Many captures may share a device such as `/dev/null`. A file system with no locks passes.
    if !metadata.file_type().is_char_device()
        && matches!(file.try_lock(), Err(TryLockError::WouldBlock))
    {
        return Err(io::Error::other(
            "another rockfall is writing it; give each its own file",
        ));
    }
    if metadata.is_file() && metadata.len() > 0 {
        if !is_capture(path)? {
            return Err(io::Error::other(
                "it exists and is not a capture; remove it, or choose another name",
            ));
        }
        file.set_len(0)?;
    }
    Ok(file)
}

fn is_capture(path: &Path) -> io::Result<bool> {
    let mut first_bytes = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut first_bytes)?;
    let known_magics = MAGIC_NUMBERS.map(|magic| [magic.to_le_bytes(), magic.to_be_bytes()]);
    Ok(known_magics
        .as_flattened()
        .iter()
        .any(|magic| first_bytes == magic))
}
