//! Redirects the RDMA paths of sysfs and `/dev` to the job's folder, which also holds the shim.

use core::ffi::{CStr, c_char};

use crate::sys::library_of;

const PREFIXES: [&[u8]; 3] = [
    b"/sys/class/infiniband",
    b"/sys/class/misc/rdma_cm",
    b"/dev/infiniband",
];

const COUNTERS: &[u8] = b"hw_counters";

/// Room for a redirected path. It is short, because hooks also run on small stacks.
pub(crate) type PathBuffer = [u8; 512];

/// The bytes of a path. They are empty for a null pointer.
///
/// # Safety
/// `path` is null, or a C string that outlives the result.
pub(crate) unsafe fn bytes<'a>(path: *const c_char) -> &'a [u8] {
    match path.is_null() {
        true => &[],
        // SAFETY: the caller guarantees this function's own conditions.
        false => unsafe { CStr::from_ptr(path) }.to_bytes(),
    }
}

/// The job's copy of an RDMA path, or else `path`. For `hw_counters`, refreshes the files first.
///
/// # Safety
/// `path` is null or a C string.
pub(crate) unsafe fn redirect(path: *const c_char, buffer: &mut PathBuffer) -> *const c_char {
    // SAFETY: the caller guarantees this function's own conditions.
    let bytes = unsafe { bytes(path) };
    let is_ours = PREFIXES.iter().any(|prefix| bytes.starts_with(prefix));
    if is_ours && bytes.windows(COUNTERS.len()).any(|part| part == COUNTERS) {
        crate::device::refresh_counters();
    }
    match is_ours && beside_the_shim(&bytes[1..], buffer).is_some() {
        true => buffer.as_ptr().cast(),
        false => path,
    }
}

/// Writes the path of `name` in the shim's folder as a C string. Returns `None` if it does not fit.
pub(crate) fn beside_the_shim(name: &[u8], buffer: &mut [u8]) -> Option<()> {
    // SAFETY: the loader keeps the string.
    let own = unsafe { bytes(library_of(beside_the_shim as *const _)) };
    let folder = own.get(..=own.iter().rposition(|&byte| byte == b'/')?)?;
    let mut room = buffer.iter_mut();
    for &byte in folder.iter().chain(name).chain(&[0]) {
        *room.next()? = byte;
    }
    Some(())
}
