//! Access to a program's memory, through the `/proc/self` descriptors that its shim sends.

mod direct;
mod mappings;
mod pins;

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use parking_lot::Mutex;

use self::direct::DirectAccess;
use self::mappings::VmaReader;
pub(crate) use self::pins::{MoveOutcome, Pin};
use self::pins::{PageRun, Pins};

/// The largest region that the shim probes. A probe faults its pages in, so a larger region is
/// checked against the list of mappings.
const MOST_PROBED: u64 = 4 << 20;

pub(crate) struct VerbsProcess {
    pub(crate) id: u32,
    memory: File,
    direct: DirectAccess,
    map: Mutex<File>,
    pub(crate) pins: Mutex<Pins>,
}

/// What a program is about to do to a range of its pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unmapping {
    Unmap,
    /// `MADV_DONTNEED`, which discards the pages of private mappings only.
    Discard,
}

/// A read of a file outside procfs might block the device.
fn is_in_proc(fd: &OwnedFd) -> bool {
    fstatfs(fd).is_ok_and(|it| it.filesystem_type() == PROC_SUPER_MAGIC)
}

impl VerbsProcess {
    pub(crate) fn new(id: u32, memory: OwnedFd, map: OwnedFd) -> Option<Self> {
        (is_in_proc(&memory) && is_in_proc(&map)).then(|| Self {
            id,
            memory: memory.into(),
            direct: DirectAccess::new(id),
            map: Mutex::new(map.into()),
            pins: Mutex::default(),
        })
    }

    #[cfg(test)]
    pub(crate) fn ourselves() -> Self {
        let memory = File::options()
            .read(true)
            .write(true)
            .open("/proc/self/mem");
        let map = File::open("/proc/self/maps");
        let id = std::process::id();
        Self::new(id, memory.unwrap().into(), map.unwrap().into()).unwrap()
    }

    /// Takes a newer descriptor of `maps`. A descriptor of a thread's `maps` stops working when
    /// that thread ends.
    pub(crate) fn renew_map(&self, map: OwnedFd) {
        if is_in_proc(&map) {
            *self.map.lock() = map.into();
        }
    }

    /// See [`DirectAccess`].
    pub(crate) fn set_marker(&self, address: u64) {
        self.direct.set_marker(address);
    }

    pub(crate) fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Errno> {
        if self.direct.read(address, into) {
            return Ok(());
        }
        (self.memory.read_exact_at(into, address)).or(Err(Errno::EFAULT))
    }

    pub(crate) fn write(&self, address: u64, from: &[u8]) -> Result<(), Errno> {
        if self.direct.write(address, from) {
            return Ok(());
        }
        match self.memory.write_all_at(from, address) {
            // An exiting process loses its memory before its QPs are destroyed. With pinned pages
            // this write would succeed.
            Err(cause) if cause.kind() == ErrorKind::WriteZero => Ok(()),
            written => written.or(Err(Errno::EFAULT)),
        }
    }

    /// Whether the process can read all of the range, and write it if it must. This is the only
    /// check of protections: like a NIC, `/proc/self/mem` ignores them.
    pub(crate) fn check(&self, start: u64, length: u64, is_written: bool) -> Result<(), Errno> {
        let end = start.checked_add(length).ok_or(Errno::EINVAL)?;
        let map = self.map.lock();
        let is_covered = VmaReader::new(&map).cover(start..end, is_written);
        is_covered.then_some(()).ok_or(Errno::EFAULT)
    }

    /// The pages of a small range, if [`Self::check`] would be slow for lack of `PROCMAP_QUERY`.
    pub(crate) fn pages_to_probe(&self, start: u64, length: u64) -> Option<Range<u64>> {
        let pages = start - start % crate::ring::page_size() as u64..start.checked_add(length)?;
        (length <= MOST_PROBED && !VmaReader::new(&self.map.lock()).can_query()).then_some(pages)
    }

    /// The end of the mapping that holds an address.
    pub(crate) fn end_of_mapping(&self, address: u64) -> Option<u64> {
        let mapping = VmaReader::new(&self.map.lock()).next_from(address)?;
        (mapping.range.contains(&address)).then_some(mapping.range.end)
    }

    /// The first run of registered pages that this unmapping would remove, within one mapping, as
    /// `mremap` requires. If an `Unmap` finds none, the range is recorded as unmapped.
    pub(crate) fn first_pinned(&self, range: Range<u64>, how: Unmapping) -> Option<Range<u64>> {
        let (map, mut pins) = (self.map.lock(), self.pins.lock());
        let (mut mappings, mut from) = (VmaReader::new(&map), range.start);
        while let Some(pinned) = pins.first_run(from..range.end) {
            let Some(mapping) = mappings.next_from(pinned.start) else {
                break;
            };
            let found = pinned.start.max(mapping.range.start)..pinned.end.min(mapping.range.end);
            let survives = mapping.is_shared && how == Unmapping::Discard;
            if !found.is_empty() && !survives {
                return Some(found);
            }
            from = found.end;
        }
        if how == Unmapping::Unmap {
            pins.forget(range);
        }
        None
    }

    /// Calls `copy` for each contiguous piece of `len` bytes of a region, with the piece's address
    /// and its range among those bytes. Returns whether any piece was stale.
    pub(crate) fn access(
        &self,
        pin: Pin,
        offset: u64,
        len: usize,
        mut copy: impl FnMut(u64, Range<usize>) -> Result<(), Errno>,
    ) -> Result<bool, Errno> {
        let (pins, mut done, mut was_stale) = (self.pins.lock(), 0, false);
        while done < len {
            let run: PageRun = pins
                .locate(pin, offset + done as u64)
                .ok_or(Errno::EFAULT)?;
            let part = done..done + run.length.min((len - done) as u64) as usize;
            (done, was_stale) = (part.end, was_stale || run.is_stale);
            match run.destination {
                None => copy(run.address, part)?,
                // The pages may move at any moment. Once they have, only the destination counts.
                Some(destination) if copy(destination, part.clone()).is_err() => {
                    let before = copy(run.address, part.clone());
                    copy(destination, part).or(before)?;
                }
                Some(_) => {}
            }
        }
        Ok(was_stale)
    }
}
