//! rxe's rings, in the memory that a context shares with its program.
//!
//! The program can write all of a ring. So its size and our own index are kept here, the program's
//! index is masked, and an element is copied out before anything looks at it.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, fchmod, fstat};
use nix::unistd::{SysconfVar, Whence, ftruncate, lseek, sysconf};
use parking_lot::Mutex;
use rockfall_abi::rxe::{mminfo, rxe_queue_buf};
use rockfall_fault::Nic;
use rustc_hash::FxHashMap;

use crate::protocol::{MARK, NIC_BITS, STREAM_OFFSET};

/// The room for one context's rings, unless `ulimit -f` allows less. Only the pages that are used
/// take memory, and only the chunks that are used take addresses.
const ARENA_BYTES: u64 = 16 << 30;
/// Chunks double in size up to this, unless one ring needs more.
const CHUNK_BYTES: usize = 16 << 20;

/// If the program could shrink the file, the device would get SIGBUS on its mapping.
const SEALS: SealFlag = SealFlag::F_SEAL_SHRINK
    .union(SealFlag::F_SEAL_GROW)
    .union(SealFlag::F_SEAL_SEAL);

const PRODUCER: usize = offset_of!(rxe_queue_buf, producer_index);
const CONSUMER: usize = offset_of!(rxe_queue_buf, consumer_index);

/// Creates the file that a program gets for `uverbsN`. The file position is the largest offset, so
/// every `write` fails before `ulimit -f` can raise a signal, and the shim then handles the write.
/// `ioctl` fails too, which makes libibverbs use `write`.
pub(crate) fn create_file(nic: Nic) -> Result<OwnedFd, Errno> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = memfd_create("rockfall-uverbs", flags)?;
    let size = ARENA_BYTES.min(getrlimit(Resource::RLIMIT_FSIZE)?.0);
    ftruncate(&file, (size - size % page_size() as u64) as i64)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SEALS))?;
    lseek(&file, i64::MAX, Whence::SeekSet)?;
    fchmod(&file, Mode::from_bits_truncate(MARK | nic.index() as u32))?;
    Ok(file)
}

/// The NIC that is encoded in the mode of a [`create_file`] file. The program can change that mode.
pub(crate) fn nic_of(file: &OwnedFd) -> Option<Nic> {
    Nic::all().nth((fstat(file).ok()?.st_mode & NIC_BITS) as usize)
}

pub(crate) fn page_size() -> usize {
    (sysconf(SysconfVar::PAGE_SIZE).ok().flatten()).map_or(4096, |size| size as usize)
}

pub(crate) struct Arena {
    file: OwnedFd,
    size: usize,
    /// Holds the handle of the context's stream, for the shim to read. No ring is placed here.
    first_page: MmapRaw,
    space: Mutex<ArenaSpace>,
}

/// A part of the file that is mapped here.
struct ArenaChunk {
    map: MmapRaw,
    offset: usize,
}

/// A ring's offset in the file, and the chunk that contains the ring.
type RingPlace = (usize, Arc<ArenaChunk>);

#[derive(Default)]
struct ArenaSpace {
    used: usize,
    last_chunk: Option<Arc<ArenaChunk>>,
    /// Free places, by length. Rings have only a few different lengths.
    free: FxHashMap<usize, Vec<RingPlace>>,
    is_abandoned: bool,
}

fn map(file: &OwnedFd, offset: usize, length: usize) -> Result<MmapRaw, Errno> {
    let mut options = MmapOptions::new();
    options.offset(offset as u64).len(length);
    options.map_raw(file.as_raw_fd()).or(Err(Errno::ENOMEM))
}

impl Arena {
    /// Takes a file from [`create_file`], which the program may have changed since.
    pub(crate) fn new(file: OwnedFd) -> Result<Arc<Self>, Errno> {
        let seals = SealFlag::from_bits_truncate(fcntl(&file, FcntlArg::F_GET_SEALS)?);
        let (size, page) = (fstat(&file)?.st_size as u64, page_size());
        if !seals.contains(SEALS) || !(page as u64..=ARENA_BYTES).contains(&size) {
            return Err(Errno::EINVAL);
        }
        let space = ArenaSpace {
            used: page,
            ..ArenaSpace::default()
        };
        Ok(Arc::new(Self {
            first_page: map(&file, 0, page)?,
            file,
            size: size as usize,
            space: Mutex::new(space),
        }))
    }

    /// Tells the shim which QP's doorbells need no reply. The fence orders this before our next
    /// read of any ring.
    pub(crate) fn publish_stream(&self, handle: u32) {
        let word = self.first_page.as_mut_ptr().wrapping_add(STREAM_OFFSET);
        // SAFETY: it is an aligned word of the first page, where no ring is placed.
        unsafe { AtomicU32::from_ptr(word.cast()) }.store(handle, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// From now on a dropped ring keeps its contents, because the program may still be reading it.
    pub(crate) fn abandon(&self) {
        self.space.lock().is_abandoned = true;
    }

    /// An empty ring with room for at least `capacity` elements of `element` bytes.
    pub(crate) fn ring(self: &Arc<Self>, capacity: u32, element: usize) -> Result<Ring, Errno> {
        // One slot stays empty, to distinguish a full ring from an empty one.
        let slots = (capacity + 1).next_power_of_two();
        let element = element.next_power_of_two();
        let length = size_of::<rxe_queue_buf>() + slots as usize * element;
        let length = length.next_multiple_of(page_size());
        let (offset, chunk) = self.allocate(length)?;
        let ring = Ring {
            offset,
            chunk,
            arena: self.clone(),
            length,
            element,
            mask: slots - 1,
            index: 0,
        };
        ring.store(offset_of!(rxe_queue_buf, log2_elem_size), element.ilog2());
        ring.store(offset_of!(rxe_queue_buf, index_mask), ring.mask);
        ring.store(PRODUCER, 0);
        ring.store(CONSUMER, 0);
        Ok(ring)
    }

    fn allocate(&self, length: usize) -> Result<RingPlace, Errno> {
        let mut space = self.space.lock();
        if let Some(place) = space.free.get_mut(&length).and_then(Vec::pop) {
            return Ok(place);
        }
        let (offset, remaining) = (space.used, self.size - space.used);
        if length > remaining {
            return Err(Errno::ENOMEM);
        }
        let has_room = |chunk: &Arc<ArenaChunk>| offset + length <= chunk.offset + chunk.map.len();
        let chunk = match space.last_chunk.clone().filter(has_room) {
            Some(chunk) => chunk,
            None => {
                let map = map(
                    &self.file,
                    offset,
                    offset.min(CHUNK_BYTES).clamp(length, remaining),
                )?;
                Arc::new(ArenaChunk { map, offset })
            }
        };
        (space.used, space.last_chunk) = (offset + length, Some(chunk.clone()));
        Ok((offset, chunk))
    }
}

/// One ring. The device either fills it, for a CQ, or empties it, for a send or receive queue.
pub(crate) struct Ring {
    arena: Arc<Arena>,
    chunk: Arc<ArenaChunk>,
    offset: usize,
    length: usize,
    element: usize,
    mask: u32,
    /// The slot that we fill or take next.
    index: u32,
}

impl Ring {
    pub(crate) fn capacity(&self) -> u32 {
        self.mask
    }

    /// The offset and the size with which the program maps the ring.
    pub(crate) fn place(&self) -> mminfo {
        mminfo {
            offset: self.offset as u64,
            size: self.length as u32,
            pad: 0,
        }
    }

    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    /// How many elements the program has posted and we have not taken.
    pub(crate) fn posted(&self) -> u32 {
        self.load(PRODUCER).wrapping_sub(self.index) & self.mask
    }

    /// Copies out as much of the next element as fits. Its slot is ours until it is released.
    pub(crate) fn take<'a>(&mut self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        if self.posted() == 0 {
            return None;
        }
        let element = self.peek(0, buffer);
        self.index = (self.index + 1) & self.mask;
        Some(element)
    }

    /// Copies out the element `ahead` slots after the next one, truncated to fit `buffer`.
    pub(crate) fn peek<'a>(&self, ahead: u32, buffer: &'a mut [u8]) -> &'a [u8] {
        let (slot, len) = (
            self.slot(self.index + ahead),
            buffer.len().min(self.element),
        );
        // SAFETY: the slot is within the mapping. If the program writes it meanwhile, the copy holds
        // some mixture of bytes, and any bytes will do.
        unsafe { slot.copy_to_nonoverlapping(buffer.as_mut_ptr(), len) };
        &buffer[..len]
    }

    /// Skips every posted element.
    pub(crate) fn skip(&mut self) {
        self.index = self.load(PRODUCER) & self.mask;
    }

    /// Gives the program back the slots before `index`.
    pub(crate) fn release(&self, index: u32) {
        self.store(CONSUMER, index);
    }

    /// Adds an element, and says whether there was room.
    pub(crate) fn push(&mut self, element: &[u8]) -> bool {
        if self.unread() == self.mask {
            return false;
        }
        let len = element.len().min(self.element);
        // SAFETY: the slot is within the mapping, and nothing of ours refers to it.
        unsafe { (self.slot(self.index)).copy_from_nonoverlapping(element.as_ptr(), len) };
        self.index = (self.index + 1) & self.mask;
        self.store(PRODUCER, self.index);
        true
    }

    /// Moves a ring that we fill to one of another size.
    pub(crate) fn resize_filled(&mut self, capacity: u32) -> Result<(), Errno> {
        let count = self.unread();
        *self = self.copy(self.index.wrapping_sub(count) & self.mask, count, capacity)?;
        self.index = count;
        Ok(())
    }

    /// Moves a ring that the program fills to one of another size.
    pub(crate) fn resize_posted(&mut self, capacity: u32) -> Result<(), Errno> {
        *self = self.copy(self.index, self.posted(), capacity)?;
        Ok(())
    }

    /// A new ring with copies of `count` elements of this ring, from the slot `from` on.
    fn copy(&self, from: u32, count: u32, capacity: u32) -> Result<Self, Errno> {
        if count > capacity {
            return Err(Errno::EINVAL);
        }
        let new = self.arena.ring(capacity, self.element)?;
        for index in 0..count {
            let (from, to) = (self.slot(from + index), new.slot(index));
            // SAFETY: both slots are within the mapping, in different rings.
            unsafe { from.copy_to_nonoverlapping(to, self.element) };
        }
        new.store(PRODUCER, count);
        Ok(new)
    }

    /// How many elements we have added and the program has not taken.
    pub(crate) fn unread(&self) -> u32 {
        self.index.wrapping_sub(self.load(CONSUMER)) & self.mask
    }

    fn slot(&self, index: u32) -> *mut u8 {
        self.at(size_of::<rxe_queue_buf>() + (index & self.mask) as usize * self.element)
    }

    fn at(&self, offset: usize) -> *mut u8 {
        (self.chunk.map.as_mut_ptr()).wrapping_add(self.offset - self.chunk.offset + offset)
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: it is an aligned field of the header, which is mapped while the ring lives.
        unsafe { AtomicU32::from_ptr(self.at(offset).cast()) }
    }

    fn load(&self, offset: usize) -> u32 {
        self.word(offset).load(Ordering::Acquire)
    }

    fn store(&self, offset: usize, value: u32) {
        self.word(offset).store(value, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let mut space = self.arena.space.lock();
        if space.is_abandoned {
            return;
        }
        let (map, start) = (&self.chunk.map, self.offset - self.chunk.offset);
        // SAFETY: nothing of ours refers to the pages. If they stay, they only take memory.
        let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::Remove, start, self.length) };
        let place = (self.offset, self.chunk.clone());
        space.free.entry(self.length).or_default().push(place);
    }
}
