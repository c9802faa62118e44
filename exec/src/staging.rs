//! Copies a message to or from a program's memory in a few system calls, and not in one for each
//! packet.
//!
//! One buffer holds either bytes that were read ahead, or the start of a received message that is
//! not yet stored. The adapter calls [`Staging::flush`] after each burst of packets, before it
//! delivers any completion. So bytes that were read ahead are never older than their request, and
//! no byte is stored in a receive buffer after its completion.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rockfall_device::verbs::{Memory, MemoryFault};

use crate::job::{StaleRegion, StaleUses};
use crate::process::{Pin, VerbsProcess};

/// A QP sends at most this many packets before the next QP sends. A longer read would be wasted.
const PACKETS_AHEAD: u64 = 16;
const MOST_UNSTORED: usize = 64 << 10;

/// The one staging buffer of a device. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Staging(Arc<Mutex<StagingBuffer>>);

#[derive(Default)]
struct StagingBuffer {
    /// It never shrinks, so it need not be zeroed before a read.
    bytes: Vec<u8>,
    held: Option<StagedBytes>,
}

struct StagedBytes {
    kind: StagedKind,
    range: Arc<RegionRange>,
    offset: u64,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StagedKind {
    /// `used` bytes have been handed out. Each is used only once, in order: a second read of a byte
    /// must see the program's memory again.
    ReadAhead {
        used: usize,
    },
    Unstored,
}

/// A region's place in its process.
struct RegionRange {
    process: Arc<VerbsProcess>,
    start: u64,
    length: u64,
    pin: Pin,
    /// The job's record, to which the region is added when its stale pages are first used.
    stale_uses: Arc<Mutex<StaleUses>>,
    was_stale: AtomicBool,
    /// Whether buffered bytes could not be stored. Their message must fail. It is not known which
    /// message that is, so all later writes fail.
    has_lost_bytes: AtomicBool,
}

/// A region as the transport accesses it, through the shared staging buffer.
pub(crate) struct StagedRegion {
    range: Arc<RegionRange>,
    staging: Staging,
}

impl Staging {
    /// Pins `length` bytes from `start` as a region. The range must not wrap.
    pub(crate) fn region(
        &self,
        process: Arc<VerbsProcess>,
        start: u64,
        length: u64,
        stale_uses: Arc<Mutex<StaleUses>>,
    ) -> StagedRegion {
        let pin = process.pins.lock().add(start..start + length);
        let range = RegionRange {
            process,
            pin,
            stale_uses,
            was_stale: false.into(),
            start,
            length,
            has_lost_bytes: false.into(),
        };
        StagedRegion {
            range: range.into(),
            staging: self.clone(),
        }
    }

    /// Stores what is unstored, and forgets what was read ahead.
    pub(crate) fn flush(&self) {
        self.0.lock().flush();
    }
}

impl StagingBuffer {
    fn flush(&mut self) {
        if let Some(held) = self
            .held
            .take()
            .filter(|held| held.kind == StagedKind::Unstored)
            && (held.range.write(held.offset, &self.bytes[..held.len])).is_err()
        {
            held.range.has_lost_bytes.store(true, Ordering::Relaxed);
        }
    }

    fn holding(&mut self, range: &Arc<RegionRange>) -> Option<&mut StagedBytes> {
        (self.held.as_mut()).filter(|held| Arc::ptr_eq(&held.range, range))
    }

    fn hold(&mut self, kind: StagedKind, range: &Arc<RegionRange>, offset: u64, len: usize) {
        self.held = Some(StagedBytes {
            kind,
            range: range.clone(),
            offset,
            len,
        });
    }

    fn room(&mut self, len: usize) -> &mut [u8] {
        self.bytes.resize(len.max(self.bytes.len()), 0);
        &mut self.bytes[..len]
    }

    fn take_read(&mut self, range: &Arc<RegionRange>, offset: u64, len: usize) -> Option<&[u8]> {
        let held = self.holding(range)?;
        let StagedKind::ReadAhead { used } = &mut held.kind else {
            return None;
        };
        if held.offset + *used as u64 != offset || *used + len > held.len {
            return None;
        }
        let start = std::mem::replace(used, *used + len);
        Some(&self.bytes[start..][..len])
    }

    /// The number of unstored bytes, if they end at `offset` and there is room for `len` more.
    fn unstored_before(
        &mut self,
        range: &Arc<RegionRange>,
        offset: u64,
        len: usize,
    ) -> Option<usize> {
        let held = self
            .holding(range)
            .filter(|held| held.kind == StagedKind::Unstored)?;
        let extends = held.offset + held.len as u64 == offset && held.len + len <= MOST_UNSTORED;
        extends.then_some(held.len)
    }

    fn add_unstored(&mut self, range: &Arc<RegionRange>, offset: u64, from: &[u8]) {
        let before = self.unstored_before(range, offset, from.len());
        let before = before.unwrap_or_else(|| {
            self.flush();
            0
        });
        let len = before + from.len();
        self.room(len)[before..].copy_from_slice(from);
        self.hold(StagedKind::Unstored, range, offset - before as u64, len);
    }
}

impl Drop for RegionRange {
    fn drop(&mut self) {
        self.process.pins.lock().remove(self.pin);
    }
}

impl RegionRange {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), MemoryFault> {
        self.access(offset, into.len(), |address, part| {
            self.process.read(address, &mut into[part])
        })
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        self.check_no_loss()?;
        self.access(offset, from.len(), |address, part| {
            self.process.write(address, &from[part])
        })
    }

    fn access(
        &self,
        offset: u64,
        len: usize,
        copy: impl FnMut(u64, std::ops::Range<usize>) -> nix::Result<()>,
    ) -> Result<(), MemoryFault> {
        let is_stale = (self.process.access(self.pin, offset, len, copy)).or(Err(MemoryFault))?;
        if is_stale && !self.was_stale.swap(true, Ordering::Relaxed) {
            self.stale_uses.lock().add(StaleRegion {
                pid: self.process.id,
                address: self.start,
                length: self.length,
            });
        }
        Ok(())
    }

    fn check_no_loss(&self) -> Result<(), MemoryFault> {
        match self.has_lost_bytes.load(Ordering::Relaxed) {
            true => Err(MemoryFault),
            false => Ok(()),
        }
    }
}

impl Memory for StagedRegion {
    fn size(&self) -> u64 {
        self.range.length
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), MemoryFault> {
        self.staging.flush();
        self.range.read(offset, into)
    }

    fn read_part(&self, offset: u64, into: &mut [u8], rest: u64) -> Result<(), MemoryFault> {
        let (mut buffer, len) = (self.staging.0.lock(), into.len());
        if let Some(bytes) = buffer.take_read(&self.range, offset, len) {
            into.copy_from_slice(bytes);
            return Ok(());
        }
        buffer.flush();
        let total = len + rest.min((PACKETS_AHEAD - 1) * len as u64) as usize;
        // If the read ahead fails, the fault may belong to a later packet.
        if total == len || self.range.read(offset, buffer.room(total)).is_err() {
            return self.range.read(offset, into);
        }
        buffer.hold(
            StagedKind::ReadAhead { used: len },
            &self.range,
            offset,
            total,
        );
        into.copy_from_slice(&buffer.bytes[..len]);
        Ok(())
    }

    fn write(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        let mut buffer = self.staging.0.lock();
        if (buffer.unstored_before(&self.range, offset, from.len())).is_none() {
            buffer.flush();
            return self.range.write(offset, from);
        }
        buffer.add_unstored(&self.range, offset, from);
        buffer.flush();
        self.range.check_no_loss()
    }

    fn write_part(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        (self.staging.0.lock()).add_unstored(&self.range, offset, from);
        self.range.check_no_loss()
    }

    /// The last aligned word is stored last, and atomically, by a system call of its own.
    fn write_tail(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        let end = self.range.start + offset + from.len() as u64;
        let in_last_word = (end.wrapping_sub(1) % 8 + 1) as usize;
        let (body, word) = from.split_at(from.len().saturating_sub(in_last_word));
        self.write(offset, body)?;
        self.write(offset + body.len() as u64, word)
    }
}

#[cfg(test)]
mod tests {
    use memmap2::MmapMut;

    use super::*;

    const PAGE: usize = 4096;

    fn region_of(staging: &Staging, memory: &MmapMut) -> StagedRegion {
        let process = Arc::new(VerbsProcess::ourselves());
        let (start, length) = (memory.as_ptr() as u64, memory.len() as u64);
        staging.region(process, start, length, Arc::default())
    }

    fn byte_at(region: &StagedRegion, offset: u64, rest: u64) -> u8 {
        let mut byte = [0];
        region.read_part(offset, &mut byte, rest).unwrap();
        byte[0]
    }

    #[test]
    fn what_was_read_ahead_lasts_until_a_write_or_the_end_of_the_burst() {
        let (staging, mut memory) = (Staging::default(), MmapMut::map_anon(PAGE).unwrap());
        let (region, mut alias) = (region_of(&staging, &memory), region_of(&staging, &memory));
        assert_eq!(byte_at(&region, 0, 1), 0);
        memory.fill(1);
        assert_eq!([byte_at(&region, 1, 0), byte_at(&region, 2, 9)], [0, 1]);
        memory.fill(2);
        staging.flush();
        assert_eq!(byte_at(&region, 3, 8), 2);
        alias.write_part(4, &[3]).unwrap();
        assert_eq!(byte_at(&region, 4, 7), 3);
    }

    #[test]
    fn a_second_read_of_a_byte_sees_its_new_value() {
        let (staging, mut memory) = (Staging::default(), MmapMut::map_anon(PAGE).unwrap());
        let region = region_of(&staging, &memory);
        assert_eq!([byte_at(&region, 0, 1), byte_at(&region, 1, 0)], [0, 0]);
        memory.fill(1);
        assert_eq!(byte_at(&region, 0, 0), 1);
    }

    #[test]
    fn parts_are_stored_in_order_by_the_end_of_their_message_or_of_the_burst() {
        let (staging, memory) = (Staging::default(), MmapMut::map_anon(40 * PAGE).unwrap());
        let (mut region, mut alias) = (region_of(&staging, &memory), region_of(&staging, &memory));
        let message: Vec<_> = (0..40 * PAGE).map(|at| (at % 251) as u8).collect();
        let (parts, end) = message.split_at(39 * PAGE);
        for (index, part) in parts.chunks(PAGE).enumerate() {
            region.write_part((index * PAGE) as u64, part).unwrap();
        }
        region.write_tail(parts.len() as u64, end).unwrap();
        assert!(memory[..] == message);

        region.write_part(0, b"lost").unwrap();
        alias.write(0, b"m").unwrap();
        region.write_part(4, b"ly").unwrap();
        staging.flush();
        assert_eq!(&memory[..6], b"mostly");
    }

    #[test]
    fn a_part_that_cannot_be_stored_fails_the_end_of_its_message() {
        let (staging, memory) = (Staging::default(), MmapMut::map_anon(PAGE).unwrap());
        // No process has its first page, so this region begins with a hole.
        let mapped = memory.as_ptr() as u64;
        let mut region = staging.region(
            VerbsProcess::ourselves().into(),
            0,
            mapped + PAGE as u64,
            Arc::default(),
        );
        assert_eq!(region.write(0, b"whole"), Err(MemoryFault));
        assert_eq!(region.write(mapped, b"whole"), Ok(()));
        assert_eq!(region.write_part(0, b"part"), Ok(()));
        staging.flush();
        assert_eq!(region.write(mapped, b"end"), Err(MemoryFault));
    }
}
