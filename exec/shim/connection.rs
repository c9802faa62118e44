//! The connections to the device's socket, over which requests and replies pass.

use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::memory::raw_syscall;
use crate::pins::page_size;
use crate::protocol::*;
use crate::sys::{self, *};
use crate::{hooks, netlink, paths};

pub(crate) type Result<T> = core::result::Result<T, c_int>;

/// Idle connections: the pid in the high 32 bits, the descriptor in the low, and 0 for none. A
/// thread takes one for the length of a command, and opens another if there is none.
static IDLE: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

/// Identifies this address space: the process id in the high bits, and the time of its first
/// connection in the low bits.
static IDENTITY: AtomicU64 = AtomicU64::new(0);

/// A request that is about no descriptor. Some operations take an `argument` in the field `inode`.
pub(crate) fn header_for(operation: u32, argument: u64) -> RequestHeader {
    RequestHeader {
        operation,
        fd: -1,
        inode: argument,
    }
}

pub(crate) const NO_COMMAND: IoVec = IoVec(core::ptr::null(), 0);

/// Sends a request with `passed_fd`. Waits for the reply, which may carry a descriptor too.
pub(crate) fn call(
    request: &RequestHeader,
    command: IoVec,
    passed_fd: Option<c_int>,
) -> Result<(ReplyHeader, Option<c_int>)> {
    exchange(request, command, passed_fd, DeviceConnection::receive)
}

/// Sends a request, and lets `read_reply` read any reply. The thread cannot be cancelled meanwhile.
pub(crate) fn exchange<T>(
    request: &RequestHeader,
    command: IoVec,
    passed_fd: Option<c_int>,
    read_reply: impl FnOnce(&DeviceConnection) -> Result<T>,
) -> Result<T> {
    let mut cancel_state = 0;
    // SAFETY: it writes one integer.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut cancel_state) };
    let result = DeviceConnection::take().and_then(|connection| {
        connection.send(request, command, passed_fd.as_slice())?;
        let answer = read_reply(&connection)?;
        connection.put_back();
        Ok(answer)
    });
    // SAFETY: it writes one integer.
    unsafe { pthread_setcancelstate(cancel_state, &raw mut cancel_state) };
    result
}

struct Fd(c_int);

impl Fd {
    fn new(fd: c_int) -> Result<Self> {
        if fd < 0 { Err(errno()) } else { Ok(Self(fd)) }
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { close(self.0) };
    }
}

pub(crate) struct DeviceConnection {
    socket: Fd,
    process: u64,
    /// Whether the device was given the calling thread's `maps`, which stops working when the
    /// thread ends. Such a connection is not reused.
    is_thread_bound: bool,
}

impl DeviceConnection {
    fn take() -> Result<Self> {
        let process = getpid() as u64;
        for slot in &IDLE {
            let idle = slot.swap(0, Ordering::Acquire);
            // The program may have closed the socket, and reused its number.
            let is_ours = |stat: KernelStat| stat.mode == S_IFSOCK | MARK;
            if idle == 0 || !stat_of(idle as c_int).is_some_and(is_ours) {
                continue;
            }
            // An inherited connection belongs to the parent's memory, so it is closed here.
            let socket = Fd(idle as c_int);
            if idle >> 32 == process {
                return Ok(Self {
                    socket,
                    process,
                    is_thread_bound: false,
                });
            }
        }
        Self::open(process)
    }

    fn open(process: u64) -> Result<Self> {
        let mut address = UnixAddress {
            family: AF_UNIX as u16,
            path: [0; 108],
        };
        paths::beside_the_shim(SOCKET.as_bytes(), &mut address.path).ok_or(ENOENT)?;
        // SAFETY: it takes no pointer.
        let socket = Fd::new(unsafe { netlink::socket(AF_UNIX, SOCK_SEQPACKET | O_CLOEXEC, 0) })?;
        // SAFETY: the length is the address's.
        let connect = || unsafe { sys::connect(socket.0, &address, size_of_val(&address) as u32) };
        restart(|| connect() as isize).or(Err(EIO))?;
        fchmod(socket.0, MARK);
        let ([memory, map], is_thread_bound) = open_own_memory()?;
        let connection = Self {
            socket,
            process,
            is_thread_bound,
        };
        let (identity, is_new) = identity(process);
        let marker = is_new.then(|| map_marker(identity)).flatten();
        let command = (marker.as_ref()).map_or(NO_COMMAND, |address| {
            IoVec(core::ptr::from_ref(address).cast(), size_of_val(address))
        });
        let request = header_for(INTRODUCE, identity);
        (connection.send(&request, command, &[memory.0, map.0])).map(|()| connection)
    }

    fn put_back(self) {
        let idle = self.process << 32 | self.socket.0 as u64;
        let (success, failure) = (Ordering::Release, Ordering::Relaxed);
        let keep = |slot: &AtomicU64| slot.compare_exchange(0, idle, success, failure).is_ok();
        if !self.is_thread_bound && IDLE.iter().any(keep) {
            core::mem::forget(self);
        }
    }

    fn send(&self, request: &RequestHeader, command: IoVec, fds: &[c_int]) -> Result<()> {
        let header = IoVec((&raw const *request).cast(), size_of::<RequestHeader>());
        let parts = [header, command];
        let mut rights = RightsMessage {
            level: SOL_SOCKET,
            kind: SCM_RIGHTS,
            ..RightsMessage::default()
        };
        let slots = rights.fds.iter_mut().zip(fds);
        let count = slots.map(|(slot, &fd)| *slot = fd).count();
        rights.len = core::mem::offset_of!(RightsMessage, fds) + count * size_of::<c_int>();
        let len = if count == 0 { 0 } else { rights.len };
        let message = message(&parts, &mut rights, len);
        // SAFETY: the kernel checks the program's pointer, and the others are to locals.
        match restart(|| unsafe { sendmsg(self.socket.0, &message, MSG_NOSIGNAL) }) {
            Ok(_) => Ok(()),
            Err(errno @ (EFAULT | EBADF)) => Err(errno),
            Err(_) => Err(EIO),
        }
    }

    fn receive(&self) -> Result<(ReplyHeader, Option<c_int>)> {
        let mut reply = ReplyHeader {
            outcome: FAILED,
            value: 0,
            length: 0,
        };
        let mut rights = RightsMessage::default();
        let parts = [IoVec((&raw mut reply).cast(), size_of::<ReplyHeader>())];
        let mut message = message(&parts, &mut rights, size_of::<RightsMessage>());
        let mut receive = |flags| {
            // SAFETY: every pointer is to a local of the length given.
            restart(|| unsafe {
                netlink::recvmsg(self.socket.0, &mut message, MSG_CMSG_CLOEXEC | flags)
            })
        };
        let polled = poll_briefly(|| Some(receive(MSG_DONTWAIT)).filter(|it| *it != Err(EAGAIN)));
        let len = polled.unwrap_or_else(|| receive(0));
        match len {
            Ok(_) if message.flags & MSG_CTRUNC != 0 => Err(EMFILE),
            Ok(len) if len == size_of::<ReplyHeader>() => {
                Ok((reply, (message.control_len > 0).then_some(rights.fds[0])))
            }
            _ => Err(EIO),
        }
    }
}

/// Polls for a reply, since to sleep and be woken takes longer than most commands do. That helps
/// only while the device has another CPU, so after two misses in a row, it is seldom tried.
fn poll_briefly<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    const LONGEST_POLL_NANOS: u64 = 30_000;
    const CALLS_PER_RETRY: u32 = 64;
    static MISSES: AtomicU32 = AtomicU32::new(0);
    let misses = MISSES.fetch_add(1, Ordering::Relaxed);
    if misses >= 2 && !misses.is_multiple_of(CALLS_PER_RETRY) {
        return None;
    }
    let end = monotonic_nanos() + LONGEST_POLL_NANOS;
    while monotonic_nanos() < end {
        if let Some(reply) = poll() {
            MISSES.store(0, Ordering::Relaxed);
            return Some(reply);
        }
    }
    None
}

fn monotonic_nanos() -> u64 {
    let mut time = [0; 2];
    // SAFETY: there is room for a `timespec`.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &raw mut time) };
    time[0] * 1_000_000_000 + time[1]
}

/// The value of [`IDENTITY`], and whether this call chose it. It changes after `fork` and `exec`.
fn identity(process: u64) -> (u64, bool) {
    const TIME_BITS: u32 = 40;
    let new = process << TIME_BITS | monotonic_nanos() & ((1 << TIME_BITS) - 1);
    let renew = |known: u64| (known >> TIME_BITS != process).then_some(new);
    let before = IDENTITY.fetch_update(Ordering::Relaxed, Ordering::Relaxed, renew);
    before.map_or_else(|known| (known, false), |_| (new, true))
}

/// Maps the page by which the device recognises this address space (`src/process/direct.rs`). Its
/// address is far from those that Linux and the loader choose, and `random` picks one of 2^29.
fn map_marker(random: u64) -> Option<u64> {
    let (address, length) = (1 << 45 | (random << 16 & ((1 << 45) - 1)), page_size());
    let flags = MAP_PRIVATE | MAP_ANONYMOUS;
    // SAFETY: without `MAP_FIXED` no mapping is replaced, and the other calls are about the new one.
    unsafe {
        let mapped = raw_syscall(SYS_MMAP, [address, length, PROT_READ_WRITE, flags, !0, 0]) as u64;
        let is_usable = mapped == address
            && raw_syscall(SYS_MADVISE, [address, length, MADV_DONTFORK, 0, 0, 0]) == 0;
        if !is_usable && mapped != !0 {
            raw_syscall(SYS_MUNMAP, [mapped, length, 0, 0, 0, 0]);
        }
        is_usable.then_some(address)
    }
}

/// Opens this process's `mem` and `maps`, and returns whether they are those of the calling thread.
/// With these descriptors the device needs no right to trace the process, and cannot reach a later
/// process that has the same pid.
fn open_own_memory() -> Result<([Fd; 2], bool)> {
    const ADVICE: &str = "rockfall: this process cannot open its /proc/self/mem, so the device cannot \
        reach its memory; mount /proc, and do not change user or clear the dumpable flag\n";
    // SAFETY: the path is a C string.
    let open =
        |path: &CStr, flags| Fd::new(unsafe { hooks::open(path.as_ptr(), flags | O_CLOEXEC, 0) });
    let has_text = |map: &Fd| {
        let mut byte = 0_u8;
        // SAFETY: there is room for the byte.
        unsafe { pread(map.0, (&raw mut byte).cast(), 1, 0) == 1 }
    };
    // Once `main` has called `pthread_exit`, only the threads have memory.
    let map = open(c"/proc/self/maps", 0).ok().filter(has_text);
    let is_thread_bound = map.is_none();
    let map = map.map_or_else(|| open(c"/proc/thread-self/maps", 0), Ok);
    let memory = open(c"/proc/thread-self/mem", O_RDWR);
    if memory.as_ref().is_err_and(|&errno| errno != EMFILE) {
        // SAFETY: the length is the text's.
        unsafe { hooks::write(2, ADVICE.as_ptr().cast(), ADVICE.len()) };
    }
    Ok(([memory?, map?], is_thread_bound))
}

fn message(parts: &[IoVec], control: *mut RightsMessage, control_len: usize) -> MsgHdr {
    MsgHdr {
        name: 0,
        name_len: 0,
        parts: parts.as_ptr(),
        part_count: parts.len(),
        control,
        control_len,
        flags: 0,
    }
}

fn restart(mut call: impl FnMut() -> isize) -> Result<usize> {
    loop {
        match usize::try_from(call()) {
            Ok(len) => return Ok(len),
            Err(_) if errno() == EINTR => {}
            Err(_) => return Err(errno()),
        }
    }
}
