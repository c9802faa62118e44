//! The connections to the device's socket, over which requests and replies pass.

use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicU64, Ordering};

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
        let request = header_for(INTRODUCE, identity(process));
        (connection.send(&request, NO_COMMAND, &[memory.0, map.0])).map(|()| connection)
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
        // SAFETY: every pointer is to a local of the length given.
        let len =
            restart(|| unsafe { netlink::recvmsg(self.socket.0, &mut message, MSG_CMSG_CLOEXEC) });
        match len {
            Ok(_) if message.flags & MSG_CTRUNC != 0 => Err(EMFILE),
            Ok(len) if len == size_of::<ReplyHeader>() => {
                Ok((reply, (message.control_len > 0).then_some(rights.fds[0])))
            }
            _ => Err(EIO),
        }
    }
}

/// The value of [`IDENTITY`]. It changes after `fork` and after `exec`.
fn identity(process: u64) -> u64 {
    const TIME_BITS: u32 = 40;
    let mut time = [0; 2];
    // SAFETY: there is room for a `timespec`.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &raw mut time) };
    let new = process << TIME_BITS | (time[0] << 30 | time[1]) & ((1 << TIME_BITS) - 1);
    let renew = |known: u64| (known >> TIME_BITS != process).then_some(new);
    let before = IDENTITY.fetch_update(Ordering::Relaxed, Ordering::Relaxed, renew);
    before.map_or_else(|known| known, |_| new)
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
