//! The parts of the C library that the shim uses. The shim is built without the `libc` crate.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::sync::atomic::{AtomicPtr, Ordering};

pub(crate) const ENOENT: c_int = 2;
pub(crate) const EINTR: c_int = 4;
pub(crate) const EIO: c_int = 5;
pub(crate) const EBADF: c_int = 9;
pub(crate) const EAGAIN: c_int = 11;
pub(crate) const EFAULT: c_int = 14;
pub(crate) const ENODEV: c_int = 19;
pub(crate) const EINVAL: c_int = 22;
pub(crate) const EMFILE: c_int = 24;
pub(crate) const ENOSYS: c_int = 38;

pub(crate) const O_RDWR: c_int = 2;
pub(crate) const O_NONBLOCK: c_int = 0o4000;
pub(crate) const O_CLOEXEC: c_int = 0o2_000_000;
pub(crate) const F_SETFD: c_int = 2;
pub(crate) const F_GETFL: c_int = 3;
pub(crate) const F_SETFL: c_int = 4;

pub(crate) const S_IFIFO: u32 = 0o010_000;
pub(crate) const S_IFCHR: u32 = 0o020_000;
pub(crate) const S_IFREG: u32 = 0o100_000;
pub(crate) const S_IFSOCK: u32 = 0o140_000;

pub(crate) const AF_UNIX: c_int = 1;
pub(crate) const AF_NETLINK: c_int = 16;
pub(crate) const NETLINK_RDMA: c_int = 20;
pub(crate) const SOCK_SEQPACKET: c_int = 5;
pub(crate) const SOL_SOCKET: c_int = 1;
pub(crate) const SCM_RIGHTS: c_int = 1;
pub(crate) const MSG_CTRUNC: c_int = 8;
pub(crate) const MSG_DONTWAIT: c_int = 0x40;
pub(crate) const MSG_NOSIGNAL: c_int = 0x4000;
pub(crate) const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
pub(crate) const PTHREAD_CANCEL_DISABLE: c_int = 1;

const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;

pub(crate) const PROT_READ_WRITE: u64 = 3;
pub(crate) const MAP_PRIVATE: u64 = 2;
pub(crate) const MAP_FIXED: u64 = 0x10;
pub(crate) const MAP_ANONYMOUS: u64 = 0x20;
pub(crate) const MAP_FIXED_NOREPLACE: u64 = 0x10_0000;
pub(crate) const MREMAP_MAYMOVE: u64 = 1;
pub(crate) const MREMAP_FIXED: u64 = 2;
pub(crate) const MREMAP_DONTUNMAP: u64 = 4;
pub(crate) const MADV_DONTNEED: c_int = 4;
pub(crate) const MADV_DONTFORK: u64 = 10;
pub(crate) const MADV_POPULATE_READ: u64 = 22;
pub(crate) const MADV_POPULATE_WRITE: u64 = 23;
pub(crate) const MADV_DONTNEED_LOCKED: c_int = 24;
pub(crate) const MFD_CLOEXEC: u64 = 1;
pub(crate) const CLOCK_MONOTONIC: c_int = 1;

/// A system call's number, on x86-64 or on the architectures that have the generic ones.
const fn syscall_number(x86_64: c_long, generic: c_long) -> c_long {
    if cfg!(target_arch = "x86_64") {
        x86_64
    } else {
        generic
    }
}

const SYS_FSTAT: c_long = syscall_number(5, 80);
pub(crate) const SYS_CLOSE: c_long = syscall_number(3, 57);
pub(crate) const SYS_MMAP: c_long = syscall_number(9, 222);
pub(crate) const SYS_MUNMAP: c_long = syscall_number(11, 215);
pub(crate) const SYS_BRK: c_long = syscall_number(12, 214);
pub(crate) const SYS_MREMAP: c_long = syscall_number(25, 216);
pub(crate) const SYS_MADVISE: c_long = syscall_number(28, 233);
pub(crate) const SYS_SHMDT: c_long = syscall_number(67, 197);
pub(crate) const SYS_MEMFD_CREATE: c_long = syscall_number(319, 279);

/// `struct stat` on x86-64.
#[cfg(target_arch = "x86_64")]
#[repr(C)]
#[derive(Default)]
pub(crate) struct KernelStat {
    _device: u64,
    pub(crate) inode: u64,
    pub(crate) links: u64,
    pub(crate) mode: u32,
    _owners: [u32; 3],
    pub(crate) rdev: u64,
    _rest: [u64; 12],
}

/// `struct stat` on the 64-bit architectures that have the generic one, such as arm64.
#[cfg(not(target_arch = "x86_64"))]
#[repr(C)]
#[derive(Default)]
pub(crate) struct KernelStat {
    _device: u64,
    pub(crate) inode: u64,
    pub(crate) mode: u32,
    pub(crate) links: u32,
    _owners: [u32; 2],
    pub(crate) rdev: u64,
    _rest: [u64; 11],
}

#[repr(C)]
pub(crate) struct UnixAddress {
    pub(crate) family: u16,
    pub(crate) path: [u8; 108],
}

#[repr(C)]
pub(crate) struct IoVec(pub(crate) *const c_void, pub(crate) usize);

#[repr(C)]
pub(crate) struct MsgHdr {
    pub(crate) name: usize,
    pub(crate) name_len: u32,
    pub(crate) parts: *const IoVec,
    pub(crate) part_count: usize,
    pub(crate) control: *mut RightsMessage,
    pub(crate) control_len: usize,
    pub(crate) flags: c_int,
}

/// A `cmsghdr` with room for four descriptors.
#[repr(C)]
#[derive(Default)]
pub(crate) struct RightsMessage {
    pub(crate) len: usize,
    pub(crate) level: c_int,
    pub(crate) kind: c_int,
    pub(crate) fds: [c_int; 4],
}

#[repr(C)]
pub(crate) struct DlInfo {
    pub(crate) path: *const c_char,
    pub(crate) rest: [usize; 3],
}

#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "c")]
unsafe extern "C" {
    #[cfg(panic = "abort")]
    pub(crate) safe fn abort() -> !;
    pub(crate) safe fn pause() -> c_int;
    pub(crate) safe fn getpid() -> c_int;
    pub(crate) safe fn fchmod(fd: c_int, mode: u32) -> c_int;
    safe fn __errno_location() -> *mut c_int;
    pub(crate) fn close(fd: c_int) -> c_int;
    pub(crate) fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    pub(crate) fn read(fd: c_int, into: *mut c_void, len: usize) -> isize;
    pub(crate) fn pread(fd: c_int, into: *mut c_void, len: usize, offset: i64) -> isize;
    pub(crate) fn connect(fd: c_int, to: *const UnixAddress, len: u32) -> c_int;
    pub(crate) fn sendmsg(fd: c_int, message: *const MsgHdr, flags: c_int) -> isize;
    pub(crate) fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    pub(crate) fn dladdr(address: *const c_void, library: *mut DlInfo) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub(crate) fn clock_gettime(clock: c_int, time: *mut [u64; 2]) -> c_int;
    pub(crate) fn malloc(size: usize) -> *mut c_void;
    pub(crate) safe fn mallopt(option: c_int, value: c_int) -> c_int;
    pub(crate) safe fn getpagesize() -> c_int;
    pub(crate) safe fn gnu_get_libc_version() -> *const c_char;
}

/// The path of the library that holds an address, or null.
pub(crate) fn library_of(address: *const c_void) -> *const c_char {
    let mut library = DlInfo {
        path: core::ptr::null(),
        rest: [0; 3],
    };
    // SAFETY: `library` is a `Dl_info`.
    unsafe { dladdr(address, &raw mut library) };
    library.path
}

pub(crate) fn errno() -> c_int {
    // SAFETY: it points to this thread's errno.
    unsafe { *__errno_location() }
}

pub(crate) fn set_errno(errno: c_int) {
    // SAFETY: it points to this thread's errno.
    unsafe { *__errno_location() = errno }
}

/// `fstat`, without the shim's own hook.
pub(crate) fn stat_of(fd: c_int) -> Option<KernelStat> {
    let mut stat = KernelStat::default();
    let arguments = [fd as u64, &raw mut stat as u64, 0, 0, 0, 0];
    // SAFETY: `KernelStat` is as large as the kernel's.
    (unsafe { crate::memory::raw_syscall(SYS_FSTAT, arguments) } == 0).then_some(stat)
}

/// The C library's definition of a hooked function, as `RTLD_NEXT` finds it. It is looked up once.
pub(crate) struct Next(&'static CStr, AtomicPtr<c_void>);

impl Next {
    /// `name` ends with a NUL.
    pub(crate) const fn new(name: &'static str) -> Self {
        match CStr::from_bytes_with_nul(name.as_bytes()) {
            Ok(name) => Self(name, AtomicPtr::new(core::ptr::null_mut())),
            Err(_) => panic!("the name must end with a NUL"),
        }
    }

    pub(crate) fn is_known(&self) -> bool {
        !self.1.load(Ordering::Relaxed).is_null()
    }

    /// The overridden function's address, or null if no later library defines it.
    pub(crate) fn address(&self) -> *mut c_void {
        let mut address = self.1.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: the name is a C string.
            address = unsafe { dlsym(RTLD_NEXT, self.0.as_ptr()) };
            self.1.store(address, Ordering::Relaxed);
        }
        address
    }
}
