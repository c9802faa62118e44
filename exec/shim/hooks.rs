//! The C library's functions that the shim replaces. Each keeps the contract of the C function of
//! its name.
//!
//! `open` and its variants are declared with a fixed `mode` argument. The 64-bit ABIs of Linux pass
//! that just as they pass a variadic argument.

use core::ffi::{c_char, c_int, c_uint, c_void};

use crate::protocol::*;
use crate::sys::*;
use crate::{device, paths};

type CPath = *const c_char;
pub(crate) type Pointer = *mut c_void;

/// What a function returns when it fails.
pub(crate) trait FailureValue {
    const FAILURE: Self;
}

impl FailureValue for c_int {
    const FAILURE: Self = -1;
}

impl FailureValue for isize {
    const FAILURE: Self = -1;
}

impl FailureValue for Pointer {
    const FAILURE: Self = core::ptr::null_mut();
}

pub(crate) fn fail<T: FailureValue>(errno: c_int) -> T {
    set_errno(errno);
    T::FAILURE
}

/// Calls the function that a hook overrides, usually libc's. Fails with `ENOSYS` if there is none.
macro_rules! call_next {
    ($next:expr, ($($argument:ident: $type:ty),*) -> $result:ty) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        // SAFETY: the signature is the C library's, and the caller keeps that function's contract.
        unsafe {
            match core::mem::transmute::<Pointer, Option<Function>>($next.address()) {
                Some(function) => function($($argument),*),
                None => fail(ENOSYS),
            }
        }
    }};
}

/// Defines hooks. `= how(..)` names the macro that wraps the call of the overridden function.
macro_rules! hooks {
    ($([$($name:ident),+] $arguments:tt -> $result:ty = $how:ident $with:tt;)*) => {
        $($(hooks!(@one $name $arguments -> $result = $how $with);)+)*
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) -> $result:ty = $how:ident $with:tt) => {
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
            $how!($with, call_next!(NEXT, ($($argument: $type),*) -> $result))
        }
    };
}

macro_rules! redirect {
    (($path:ident), $next:expr) => {{
        let mut buffer = [0; _];
        // SAFETY: the caller gives a C string.
        let $path = unsafe { paths::redirect($path, &mut buffer) };
        $next
    }};
}

macro_rules! open {
    (($path:ident, $flags:ident), $next:expr) => {{
        // SAFETY: the caller gives a C string.
        let name = unsafe { paths::bytes($path) }.strip_prefix(b"/dev/infiniband/");
        let (operation, nic) = match name {
            Some([stem @ .., digit @ b'0'..=b'3']) if stem == b"uverbs" => {
                (OPEN_UVERBS, digit - b'0')
            }
            Some(b"rdma_cm") => (OPEN_UCMA, 0),
            _ => return redirect!(($path), $next),
        };
        device::open(operation, nic, $flags).unwrap_or_else(fail)
    }};
}

/// libibverbs and librdmacm accept a descriptor only if it is the character device that sysfs
/// names.
macro_rules! report_as_char_device {
    (($stat:ident), $next:expr) => {{
        let result = $next;
        // SAFETY: the call has just filled it in.
        let filled = (result == 0).then(|| unsafe { &*$stat });
        if let Some(operation) = filled.and_then(device::write_operation) {
            // SAFETY: the call has just filled it in.
            let stat = unsafe { &mut *$stat };
            let (major, minor) = match operation {
                WRITE_UVERBS => (UVERBS_DEVICE.0, UVERBS_DEVICE.1 + (stat.mode & NIC_BITS)),
                _ => UCMA_DEVICE,
            };
            (stat.mode, stat.rdev) = (S_IFCHR | 0o666, (major << 8 | minor).into());
        }
        result
    }};
}

hooks! {
    [open, open64] (path: CPath, flags: c_int, mode: c_uint) -> c_int = open(path, flags);
    [__open_2, __open64_2] (path: CPath, flags: c_int) -> c_int = open(path, flags);
    [openat, openat64] (at: c_int, path: CPath, flags: c_int, mode: c_uint) -> c_int = open(path, flags);
    [__openat_2, __openat64_2] (at: c_int, path: CPath, flags: c_int) -> c_int = open(path, flags);

    [fstat, fstat64] (fd: c_int, stat: *mut KernelStat) -> c_int = report_as_char_device(stat);
    [__fxstat, __fxstat64] (version: c_int, fd: c_int, stat: *mut KernelStat) -> c_int = report_as_char_device(stat);

    [fopen, fopen64] (path: CPath, mode: CPath) -> Pointer = redirect(path);
    [opendir, canonicalize_file_name] (path: CPath) -> Pointer = redirect(path);
    [scandir, scandir64] (path: CPath, list: Pointer, filter: Pointer, order: Pointer) -> c_int = redirect(path);
    [glob, glob64] (path: CPath, flags: c_int, on_error: Pointer, found: Pointer) -> c_int = redirect(path);
    [chdir] (path: CPath) -> c_int = redirect(path);
    [access, eaccess, euidaccess] (path: CPath, mode: c_int) -> c_int = redirect(path);
    [faccessat] (at: c_int, path: CPath, mode: c_int, flags: c_int) -> c_int = redirect(path);
    [stat, stat64, lstat, lstat64] (path: CPath, stat: Pointer) -> c_int = redirect(path);
    [__xstat, __xstat64, __lxstat, __lxstat64] (version: c_int, path: CPath, stat: Pointer) -> c_int = redirect(path);
    [fstatat, fstatat64] (at: c_int, path: CPath, stat: Pointer, flags: c_int) -> c_int = redirect(path);
    [__fxstatat, __fxstatat64] (version: c_int, at: c_int, path: CPath, stat: Pointer, flags: c_int) -> c_int = redirect(path);
    [statx] (at: c_int, path: CPath, flags: c_int, mask: c_uint, stat: Pointer) -> c_int = redirect(path);
    [getxattr, lgetxattr] (path: CPath, name: CPath, value: Pointer, len: usize) -> isize = redirect(path);
    [readlink] (path: CPath, target: Pointer, len: usize) -> isize = redirect(path);
    [readlinkat] (at: c_int, path: CPath, target: Pointer, len: usize) -> isize = redirect(path);
    [__realpath_chk] (path: CPath, resolved: Pointer, len: usize) -> Pointer = redirect(path);
}

/// Before glibc 2.36, `dlsym` finds an old `realpath` that refuses a null buffer.
#[unsafe(no_mangle)]
unsafe extern "C" fn realpath(path: CPath, resolved: Pointer) -> Pointer {
    const PATH_MAX: usize = 4096;
    // SAFETY: the caller keeps the contract, under which a buffer has that length.
    unsafe { __realpath_chk(path, resolved, PATH_MAX) }
}

static WRITE: Next = Next::new("write\0");

/// Looks up `write`, `syscall` and `free` at load time. Their first call may be in a signal
/// handler, where `dlsym` is not safe.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn find_functions() {
        WRITE.address();
        crate::memory::find_functions();
    }
    find_functions
};

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn write(fd: c_int, bytes: *const c_void, len: usize) -> isize {
    let before = errno();
    let written = call_next!(WRITE, (fd: c_int, bytes: *const c_void, len: usize) -> isize);
    let refusal = errno();
    if written >= 0 || !matches!(refusal, EINVAL | EBADF | EFAULT) {
        return written;
    }
    let request = stat_of(fd).and_then(|stat| {
        Some(RequestHeader {
            operation: device::write_operation(&stat)?,
            fd,
            inode: stat.inode,
        })
    });
    // SAFETY: a program that writes a command to the device offers its response buffer.
    match request.map(|request| unsafe { device::write(&request, bytes, len) }) {
        Some(Ok(())) => {
            set_errno(before);
            len as isize
        }
        Some(Err(errno)) => fail(errno),
        None => fail(refusal),
    }
}

/// AddressSanitizer would otherwise refuse to start behind a preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> CPath {
    c"verify_asan_link_order=0".as_ptr()
}
