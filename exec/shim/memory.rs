//! Hooks for the C library's functions that unmap or discard pages. Each hook first lets [`pins`]
//! preserve the registered pages. glibc's allocator makes its system calls directly, so `free` and
//! `realloc` are hooked too.

use core::ffi::{c_int, c_long};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::hooks::{Pointer, fail};
use crate::pins::{self, may_be_pinned, move_aside, whole_pages};
use crate::protocol::*;
use crate::sys::*;
use crate::{device, sys};

static SYSCALL: Next = Next::new("syscall\0");
static FREE: Next = Next::new("free\0");

/// Whether the program's allocator is glibc's, and the program has registered memory.
static GUARDS_MALLOC: AtomicBool = AtomicBool::new(false);

pub(crate) fn find_functions() {
    SYSCALL.address();
    FREE.address();
}

/// Makes a system call without entering any of the shim's hooks.
///
/// # Safety
/// The arguments are valid for that system call.
pub(crate) unsafe fn raw_syscall(number: c_long, [a, b, c, d, e, f]: [u64; 6]) -> c_long {
    call_next!(SYSCALL, (number: c_long, a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> isize)
        as c_long
}

/// Wraps `mmap`. glibc unmaps some pages with no hook, such as the stack of a thread. The new
/// mapping may be where such pages were registered, so the device is told of it.
fn map(start: u64, length: u64, flags: u64, call: impl FnOnce() -> isize) -> isize {
    if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED {
        move_aside(FIND_UNMAPPED, start, length);
        return call();
    }
    let address = call();
    pins::note_mapping(address as u64, length);
    address
}

fn before_munmap(start: u64, length: u64) {
    move_aside(FIND_UNMAPPED, start, length);
}

fn before_madvise(start: u64, length: u64, advice: u64) {
    if let MADV_DONTNEED | MADV_DONTNEED_LOCKED = advice as c_int {
        move_aside(FIND_DISCARDED, start, length);
    }
}

/// Only the device knows the segment's length, so this passes a length that no segment exceeds.
fn before_shmdt(start: u64) {
    move_aside(FIND_DETACHED, start, 1 << 40);
}

fn before_brk(end: u64) {
    if pins::is_watching() {
        // SAFETY: with an address of 0 it only asks.
        let now = unsafe { raw_syscall(SYS_BRK, [0; 6]) } as u64;
        let [from, to] = [end, now].map(whole_pages);
        before_munmap(from, to.saturating_sub(from) * u64::from(end != 0));
    }
}

fn before_sbrk(change: u64) {
    if (change as i64) < 0 {
        // SAFETY: as above.
        before_brk((unsafe { raw_syscall(SYS_BRK, [0; 6]) } as u64).wrapping_add(change));
    }
}

/// Registered pages stay in their regions when they move. The device must know the destination
/// before the move, so the shim chooses it.
fn remap([from, old, new, flags, to]: [u64; 5], call: impl Fn(u64, u64) -> isize) -> isize {
    let (old, new, is_fixed) = (
        whole_pages(old),
        whole_pages(new),
        flags & MREMAP_FIXED != 0,
    );
    if is_fixed {
        before_munmap(to, new);
    }
    if new == 0 || !may_be_pinned(from, old) {
        return call(flags, to);
    }
    before_munmap(from.wrapping_add(new), old.saturating_sub(new));
    if flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) == 0 {
        let in_place = call(flags & !MREMAP_MAYMOVE, 0);
        if in_place != -1 || flags & MREMAP_MAYMOVE == 0 {
            return in_place;
        }
    }
    let overlaps = is_fixed && to < from.saturating_add(old) && from < to.saturating_add(new);
    let reserved = (!overlaps).then(|| pins::reserve(is_fixed.then_some(to), new));
    let Some(to) = reserved.flatten() else {
        return call(flags, to);
    };
    let pages = [from, old.min(new), to];
    device::request_pages(BEGIN_MOVE, pages);
    let (result, cause) = (call(flags | MREMAP_FIXED, to), errno());
    if result == -1 {
        device::request_pages(CANCEL_MOVE, pages);
        pins::release(to, new);
    } else {
        pins::watch(to, old.min(new));
        device::request_pages(END_MOVE, pages);
    }
    set_errno(cause);
    result
}

macro_rules! run_first {
    (($before:ident($($argument:ident),*)), $next:expr) => {{
        $before($($argument as u64),*);
        $next
    }};
}

macro_rules! map {
    (($start:ident, $len:ident, $flags:ident), $next:expr) => {
        map($start as u64, $len as u64, $flags as u64, || $next)
    };
}

// An address is an `isize` here, because these functions return -1 when they fail.
hooks! {
    [mmap, mmap64] (start: usize, len: usize, rights: c_int, flags: c_int, fd: c_int, offset: i64) -> isize = map(start, len, flags);
    [munmap] (start: usize, len: usize) -> c_int = run_first(before_munmap(start, len));
    [madvise] (start: usize, len: usize, advice: c_int) -> c_int = run_first(before_madvise(start, len, advice));
    [shmdt] (start: usize) -> c_int = run_first(before_shmdt(start));
    [brk] (end: usize) -> c_int = run_first(before_brk(end));
    [sbrk] (change: isize) -> isize = run_first(before_sbrk(change));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(from: u64, old: u64, new: u64, flags: c_int, to: u64) -> isize {
    static NEXT: Next = Next::new("mremap\0");
    remap([from, old, new, flags as u64, to], |flags, to| {
        let flags = flags as c_int;
        call_next!(NEXT, (from: u64, old: u64, new: u64, flags: c_int, to: u64) -> isize)
    })
}

/// Libraries that hook memory calls themselves, such as UCX and Open MPI, make the real call
/// through `syscall`.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
) -> c_long {
    // SAFETY: it is the caller's call.
    let call = || unsafe { raw_syscall(number, [a, b, c, d, e, f]) };
    match number {
        SYS_MMAP => return map(a, b, d, || call() as isize) as c_long,
        SYS_MUNMAP => before_munmap(a, b),
        SYS_MADVISE => before_madvise(a, b, c),
        SYS_SHMDT => before_shmdt(a),
        SYS_BRK => before_brk(a),
        SYS_MREMAP => {
            // SAFETY: it is the caller's call, with a destination that is free.
            let call = |flags, to| unsafe { raw_syscall(number, [a, b, c, flags, to, 0]) } as isize;
            return remap([a, b, c, d, e], call) as c_long;
        }
        _ => {}
    }
    call()
}

/// Stops glibc from trimming its heap, which no hook would see, and starts to guard `free`.
pub(crate) fn disable_heap_trim() {
    const M_TRIM_THRESHOLD: c_int = -1;

    if library_of(FREE.address()) == library_of(sys::gnu_get_libc_version as Pointer) {
        GUARDS_MALLOC.store(true, Relaxed);
        mallopt(M_TRIM_THRESHOLD, -1);
    }
}

/// A malloc chunk that glibc has given its own mapping, and that may have registered pages.
struct MallocChunk {
    /// The two words before the program's bytes: the chunk's offset in its mapping, and its size.
    header: [u64; 2],
    start: u64,
    length: u64,
}

impl MallocChunk {
    /// # Safety
    /// `block` is null, or from the program's allocator.
    unsafe fn pinned(block: Pointer) -> Option<Self> {
        const IS_MMAPPED: u64 = 2;
        if !GUARDS_MALLOC.load(Relaxed) || block.is_null() {
            return None;
        }
        let header = block.cast::<[u64; 2]>().wrapping_sub(1);
        // SAFETY: glibc keeps its header there.
        let [offset, size] = unsafe { header.read() };
        let (start, length) = (
            (header as u64).wrapping_sub(offset),
            (size & !7).wrapping_add(offset),
        );
        (size & IS_MMAPPED != 0 && may_be_pinned(start, length)).then_some(Self {
            header: [offset, size],
            start,
            length,
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: Pointer) {
    /// Set while `dlsym` looks up the next `free`. A block that `dlsym` frees meanwhile is leaked.
    static IS_LOOKING: AtomicBool = AtomicBool::new(false);
    if !FREE.is_known() {
        if IS_LOOKING.swap(true, Relaxed) {
            return;
        }
        FREE.address();
    }
    // SAFETY: the caller gives a block of its allocator's.
    if let Some(chunk) = unsafe { MallocChunk::pinned(block) } {
        before_munmap(chunk.start, chunk.length);
        // SAFETY: the page is still mapped, though it may now be empty.
        unsafe { block.cast::<[u64; 2]>().sub(1).write(chunk.header) };
    }
    // SAFETY: the signature is the C library's, and every C library has the function.
    unsafe { core::mem::transmute::<Pointer, unsafe extern "C" fn(Pointer)>(FREE.address())(block) }
}

/// For a chunk with registered pages, glibc would resize the mapping with no hook. So a growing
/// block is copied, and a shrinking block keeps its size.
#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: Pointer, size: usize) -> Pointer {
    static NEXT: Next = Next::new("realloc\0");
    // SAFETY: the caller gives a block of its allocator's.
    let Some(chunk) = (unsafe { MallocChunk::pinned(block) }) else {
        return call_next!(NEXT, (block: Pointer, size: usize) -> Pointer);
    };
    let room = (chunk.start + chunk.length - block as u64) as usize;
    if (1..=room).contains(&size) {
        return block;
    }
    // SAFETY: both blocks have the bytes that are copied.
    unsafe {
        let larger = if size == 0 {
            core::ptr::null_mut()
        } else {
            malloc(size)
        };
        if !larger.is_null() {
            larger.copy_from_nonoverlapping(block, room);
        }
        if !larger.is_null() || size == 0 {
            free(block);
        }
        larger
    }
}

/// `malloc_trim` would unmap free pages that may be registered.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_trim(spare: usize) -> c_int {
    static NEXT: Next = Next::new("malloc_trim\0");
    match GUARDS_MALLOC.load(Relaxed) {
        true => 0,
        false => call_next!(NEXT, (spare: usize) -> c_int),
    }
}
