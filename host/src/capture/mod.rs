//! The pcapng capture: every frame, with its direction and the rule that touched it.
//!
//! The file's bytes depend only on the frames, so a simulated run's capture is the same each time.
//! A thread writes the file, so a slow disk delays no packet until the queue is full. Then the
//! caller waits, and no frame is left out.

mod file;
mod spool;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::{DataLink, Endianness};
use rockfall_device::{ObservedFrame, Observer};
use rockfall_fault::Direction;

use self::spool::Spool;
use crate::error::{HostError, Result};

const CHUNK_BYTES: usize = 256 << 10;
/// The direction bits of `epb_flags`.
const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

/// A capture file that is being written. Dropping it writes the rest, but hides a failure.
pub struct Capture {
    path: PathBuf,
    blocks: PcapNgWriter<Vec<u8>>,
    /// The Unix time of the run's [`Instant::ZERO`](rockfall_clock::Instant::ZERO).
    epoch: Duration,
    /// `None` once the file is closed, or a write has failed.
    spool: Option<Spool>,
    failure: Option<HostError>,
}

impl Capture {
    /// Creates the file, or replaces an old capture. Times count from 1970 until `set_epoch`.
    pub fn create(path: &Path) -> Result<Self> {
        Self::resume(Self::begin(path)?, path)
    }

    /// Opens the file, locks it, and writes its first blocks. A FIFO makes this wait for a reader.
    pub fn begin(path: &Path) -> Result<File> {
        let begin = || {
            let mut file = file::open(path)?;
            file.write_all(opening_blocks()?.get_ref()).map(|()| file)
        };
        begin().map_err(|cause| write_error(path, cause))
    }

    /// Continues a file from [`begin`](Self::begin), which another process may have called.
    pub fn resume(file: File, path: &Path) -> Result<Self> {
        let mut blocks = opening_blocks().map_err(|cause| write_error(path, cause))?;
        blocks.get_mut().clear();
        Ok(Self {
            path: path.to_owned(),
            blocks,
            epoch: Duration::ZERO,
            spool: Some(Spool::start(file)?),
            failure: None,
        })
    }

    /// Makes the capture fail if the reader of a pipe falls 32 MiB behind, or reads nothing for 10
    /// s at the end. Without this, a slow reader blocks the caller.
    pub fn never_wait_for_a_reader(&mut self) {
        if let Some(spool) = &mut self.spool {
            spool.may_wait &= spool.is_regular_file;
        }
    }

    /// Sets the time of day that [`Instant::ZERO`](rockfall_clock::Instant::ZERO) stands for.
    pub fn set_epoch(&mut self, epoch: SystemTime) {
        self.epoch = epoch
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
    }

    /// Whether [`flush`](Self::flush) has anything to do.
    pub fn has_unwritten(&self) -> bool {
        !self.blocks.get_ref().is_empty()
    }

    /// Hands what has been recorded to the writing thread.
    pub fn flush(&mut self) {
        let chunk = std::mem::take(self.blocks.get_mut());
        if let Some(Err(cause)) = self.spool.as_ref().map(|spool| spool.send(chunk)) {
            self.close();
            self.failure.get_or_insert(write_error(&self.path, cause));
        }
    }

    /// Fails with the first error seen so far. A write's error is seen only by a later flush.
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Writes the rest, and returns an error if the file is incomplete.
    pub fn finish(mut self) -> Result<()> {
        self.flush();
        self.close();
        self.check()
    }

    fn close(&mut self) {
        if let Some(Err(cause)) = self.spool.take().map(Spool::finish) {
            self.failure.get_or_insert(write_error(&self.path, cause));
        }
    }
}

impl Observer for Capture {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        let frame = observed.frame;
        let flags = if observed.hop.direction == Direction::In {
            INBOUND
        } else {
            OUTBOUND
        };
        let comments = observed.rule.map(|(name, touch)| [name, touch.name()]);
        let comment =
            |text| EnhancedPacketOption::Common(CommonOption::Comment(Cow::Borrowed(text)));
        let mut options = vec![EnhancedPacketOption::Flags(flags)];
        options.extend(comments.into_iter().flatten().map(comment));
        let block = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: self.epoch + observed.time.since_start(),
            original_len: frame.len() as u32,
            data: Cow::Borrowed(frame),
            options,
        };
        if let Err(cause) = self.blocks.write_pcapng_block(block) {
            self.failure
                .get_or_insert(write_error(&self.path, io::Error::other(cause)));
        }
        if self.blocks.get_ref().len() >= CHUNK_BYTES {
            self.flush();
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.flush();
        self.close();
    }
}

fn opening_blocks() -> io::Result<PcapNgWriter<Vec<u8>>> {
    let interface = InterfaceDescriptionBlock {
        linktype: DataLink::ETHERNET,
        snaplen: 0,
        options: vec![InterfaceDescriptionOption::IfTsResol(
            InterfaceTsResolution::NANO,
        )],
    };
    let mut blocks =
        PcapNgWriter::with_endianness(Vec::new(), Endianness::Little).map_err(io::Error::other)?;
    blocks
        .write_pcapng_block(interface)
        .map_err(io::Error::other)?;
    Ok(blocks)
}

fn write_error(path: &Path, cause: io::Error) -> HostError {
    let action = format!("write the capture {}", path.display());
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => HostError::cannot(
            action,
            "the disk is full; free some space, or capture to another disk",
        ),
        _ => HostError::cannot(action, cause),
    }
}
