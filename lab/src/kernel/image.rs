//! The header of a `bzImage`, as the x86 boot protocol lays it out.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use crate::error::IoContext;
use crate::tools::{self, Tool};
use crate::{LabError, Result};

// The offsets of the header's fields in the file.
const SETUP_SECTORS_AT: usize = 0x1f1;
const SYSTEM_PARAGRAPHS_AT: usize = 0x1f4;
const MAGIC_AT: usize = 0x202;
const VERSION_POINTER_AT: usize = 0x20e;
const PAYLOAD_OFFSET_AT: usize = 0x248;
const PAYLOAD_LENGTH_AT: usize = 0x24c;
const SECTOR_BYTES: usize = 512;
/// The real-mode setup code, which holds the version string, is shorter than this.
const MAX_SETUP_BYTES: u64 = 1 << 17;

/// The fields of the header that the lab uses.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ImageHeader {
    /// As `uname -r`.
    pub(super) release: String,
    /// As `uname -v`.
    pub(super) version: String,
    /// Where the compressed `vmlinux` is in the file.
    payload: Range<usize>,
    /// The minimum length of a complete file.
    length: usize,
}

impl ImageHeader {
    /// The error is the `reason` for an [`LabError::NoKernel`].
    pub(super) fn read(image: &Path) -> std::result::Result<Self, String> {
        let name = image.display();
        let mut setup = Vec::new();
        let unreadable = |error| format!("cannot read {name}: {error}");
        let file = File::open(image).map_err(unreadable)?;
        let length = file.metadata().map_err(unreadable)?.len();
        (file.take(MAX_SETUP_BYTES).read_to_end(&mut setup)).map_err(unreadable)?;
        match Self::parse(&setup) {
            None => Err(format!(
                "{name} is not an x86 bzImage; a build leaves one in arch/x86/boot"
            )),
            Some(header) if length < header.length as u64 => {
                Err(format!("{name} is cut short; copy or build it again"))
            }
            Some(header) => Ok(header),
        }
    }

    fn parse(setup: &[u8]) -> Option<Self> {
        let number = |at: usize, len: usize| {
            let bytes = setup.get(at..at + len)?.iter().rev();
            Some(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
        };
        setup.get(MAGIC_AT..)?.strip_prefix(b"HdrS")?;
        let text = setup.get(SECTOR_BYTES + number(VERSION_POINTER_AT, 2)?..)?;
        let text = str::from_utf8(text.split(|&byte| byte == 0).next()?).ok()?;
        let (release, rest) = text.split_once(' ')?;
        // The release becomes a folder's name.
        if text.contains(char::is_control) || release.contains('/') || release.starts_with('.') {
            return None;
        }
        let system_start = (number(SETUP_SECTORS_AT, 1)? + 1) * SECTOR_BYTES;
        let payload = system_start + number(PAYLOAD_OFFSET_AT, 4)?;
        Some(Self {
            release: release.to_owned(),
            version: rest[rest.find('#').unwrap_or(0)..].to_owned(),
            payload: payload..payload + number(PAYLOAD_LENGTH_AT, 4)?,
            length: system_start + number(SYSTEM_PARAGRAPHS_AT, 4)?.saturating_sub(1) * 16,
        })
    }

    /// Writes the uncompressed kernel, if its decompressor is installed. Decompressing in the guest
    /// takes a third of an emulated boot.
    pub(super) fn extract(&self, image: &Path, vmlinux: &Path) -> Result<()> {
        let bytes = fs::read(image).context("read", image)?;
        let payload = bytes.get(self.payload.clone()).unwrap_or_default();
        let Some(Ok(mut command)) = Tool::decompressor(payload).map(Tool::command) else {
            return Ok(());
        };
        // The uncompressed size follows the stream. Only in gzip is it part of the format.
        let is_gzip = payload[0] == 0x1f;
        let trailer_len = if is_gzip { 0 } else { 4 };
        let packed = vmlinux.with_extension("packed");
        fs::write(&packed, &payload[..payload.len() - trailer_len]).context("write", &packed)?;
        command.arg("-dc");
        command.stdin(File::open(&packed).context("read", &packed)?);
        command.stdout(File::create(vmlinux).context("write", vmlinux)?);
        tools::run(&mut command, vmlinux, |stderr| {
            LabError::no_kernel(&self.release, format!("its image is damaged:{stderr}"))
        })?;
        fs::remove_file(&packed).context("remove", &packed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup(version: &str) -> Vec<u8> {
        let mut setup = vec![0; 0x400];
        setup[MAGIC_AT..][..4].copy_from_slice(b"HdrS");
        setup[VERSION_POINTER_AT + 1] = 2;
        setup.extend(version.bytes().chain([0]));
        setup
    }

    #[test]
    fn the_version_is_as_uname_gives_it() {
        let header = ImageHeader::parse(&setup("6.1.0-rc1+ (me@box) #7 SMP today")).unwrap();
        assert_eq!(header.release, "6.1.0-rc1+");
        assert_eq!(header.version, "#7 SMP today");
    }

    #[test]
    fn a_truncated_header_or_an_unsafe_version_string_is_refused() {
        let intact = setup("6.1.0 (me@box) #7");
        assert!((0..0x405).all(|len| ImageHeader::parse(&intact[..len]).is_none()));
        assert_eq!(ImageHeader::parse(&setup("../../etc #1")), None);
        assert_eq!(ImageHeader::parse(&setup("6.1 #1\x1b[2J")), None);
    }
}
