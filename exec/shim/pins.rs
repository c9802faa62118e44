//! Preserves registered pages for their regions, as pinning would, by moving them to another
//! address before the program unmaps them. The device knows which pages are registered.

use core::ffi::c_long;
use core::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use crate::device;
use crate::memory::{disable_heap_trim, raw_syscall};
use crate::protocol::*;
use crate::sys::*;

/// A bit for each 4 KiB that has ever been registered, indexed by page number modulo the size of
/// the table. With it, most unmappings need no request to the device.
static PAGE_BITS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; _];

/// The process that has registered memory, or 0. A child inherits no registration.
static REGISTERING_PID: AtomicI32 = AtomicI32::new(0);

/// The words of [`PAGE_BITS`] that a range falls in, each with the mask of the range's bits.
fn bits(start: u64, length: u64) -> impl Iterator<Item = (&'static AtomicU64, u64)> {
    let (first, last) = (
        start >> 12,
        start.saturating_add(length.saturating_sub(1)) >> 12,
    );
    let words = (first / 64..=last / 64).take(PAGE_BITS.len() + 1);
    words.map(move |word| {
        let (low, high) = (first.saturating_sub(word * 64), (last - word * 64).min(63));
        let bits = (u64::MAX << low) & (u64::MAX >> (63 - high));
        (&PAGE_BITS[word as usize % PAGE_BITS.len()], bits)
    })
}

pub(crate) fn watch(start: u64, length: u64) {
    bits(start, length).for_each(|(word, bits)| _ = word.fetch_or(bits, Relaxed));
    if REGISTERING_PID.swap(getpid(), Relaxed) == 0 {
        disable_heap_trim();
    }
}

pub(crate) fn is_watching() -> bool {
    REGISTERING_PID.load(Relaxed) != 0
}

/// Whether the range is page-aligned and not empty, and may hold pages this process registered.
pub(crate) fn may_be_pinned(start: u64, length: u64) -> bool {
    is_watching()
        && start.is_multiple_of(page_size())
        && (1..1 << 62).contains(&length)
        && bits(start, length).any(|(word, bits)| word.load(Relaxed) & bits != 0)
        && REGISTERING_PID.load(Relaxed) == getpid()
}

pub(crate) fn page_size() -> u64 {
    getpagesize() as u64
}

pub(crate) fn whole_pages(length: u64) -> u64 {
    length.wrapping_add(page_size() - 1) & !(page_size() - 1)
}

/// Moves the range's registered pages aside, and leaves empty ones in their place. `find` is
/// `FIND_UNMAPPED`, `FIND_DISCARDED` or `FIND_DETACHED`.
pub(crate) fn move_aside(find: u32, start: u64, length: u64) {
    if !may_be_pinned(start, length) {
        return;
    }
    let before = errno();
    while let Some((from, length)) = device::request_pages(find, [start, whole_pages(length), 0]) {
        // Without a destination the pages are lost, and their region fails from now on.
        let to = reserve(None, length).unwrap_or(NOWHERE);
        let flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
        let pages = [from, length, to];
        device::request_pages(BEGIN_MOVE, pages);
        if to != NOWHERE {
            // SAFETY: the program is about to give the pages up, and the destination is ours. If
            // they cannot be moved, as huge pages cannot, it stays a mapping that nothing can use.
            unsafe { raw_syscall(SYS_MREMAP, [from, length, length, flags, to, 0]) };
            watch(to, length);
        }
        if !device::request_succeeds(END_STALE_MOVE, pages) {
            break;
        }
    }
    set_errno(before);
}

/// Tells the device of a new mapping, which no older region may reach.
pub(crate) fn note_mapping(start: u64, length: u64) {
    if may_be_pinned(start, length) {
        let before = errno();
        device::request_succeeds(MAPPED, [start, whole_pages(length), 0]);
        set_errno(before);
    }
}

/// Faults pages in, as pinning does, and returns whether their protections allowed that.
pub(crate) fn fault_in(start: u64, length: u64, is_written: bool) -> bool {
    let advice = match is_written {
        true => MADV_POPULATE_WRITE,
        false => MADV_POPULATE_READ,
    };
    // SAFETY: neither advice changes a byte.
    unsafe { raw_syscall(SYS_MADVISE, [start, length, advice, 0, 0, 0]) == 0 }
}

/// An address that no process can map: the destination of pages that are lost.
const NOWHERE: u64 = 1 << 63;

/// Reserves addresses with a mapping beyond the end of an empty file, which even `/proc/self/mem`
/// cannot access.
pub(crate) fn reserve(at: Option<u64>, length: u64) -> Option<u64> {
    let (name, flags) = (
        c"rockfall-stale".as_ptr() as u64,
        at.map_or(0, |_| MAP_FIXED),
    );
    // SAFETY: the name is a C string, and the caller may map over an address that it gives.
    unsafe {
        let file = raw_syscall(SYS_MEMFD_CREATE, [name, MFD_CLOEXEC, 0, 0, 0, 0]);
        let arguments = [
            at.unwrap_or(0),
            length,
            0,
            MAP_PRIVATE | flags,
            file as u64,
            0,
        ];
        let address: c_long = raw_syscall(SYS_MMAP, arguments);
        raw_syscall(SYS_CLOSE, [file as u64, 0, 0, 0, 0, 0]);
        (address != -1).then_some(address as u64)
    }
}

/// Unmaps what [`reserve`] made, or the pages that have since moved there.
pub(crate) fn release(start: u64, length: u64) {
    // SAFETY: the program never knew of the mapping.
    unsafe { raw_syscall(SYS_MUNMAP, [start, length, 0, 0, 0, 0]) };
}
