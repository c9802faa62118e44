//! Sends a program's commands to the device.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU32, Ordering, fence};

use crate::connection::{NO_COMMAND, Result, call, exchange, header_for};
use crate::pins;
use crate::protocol::*;
use crate::sys::*;

/// The only ucma command that can block.
const GET_EVENT: u32 = 12;

/// Counts stream doorbells (`src/uverbs/streams.rs`). One in `DOORBELLS_PER_ANSWER` awaits a reply.
static DOORBELLS: AtomicU32 = AtomicU32::new(0);

/// `WRITE_UVERBS` or `WRITE_UCMA`, if `stat` describes an open `uverbsN` or `rdma_cm`.
pub(crate) fn write_operation(stat: &KernelStat) -> Option<u32> {
    match stat.mode ^ MARK {
        kind if kind & !NIC_BITS == S_IFREG && stat.links == 0 => Some(WRITE_UVERBS),
        S_IFIFO => Some(WRITE_UCMA),
        _ => None,
    }
}

fn send_span(operation: u32, pages: PageSpan) -> Option<ReplyHeader> {
    let command = IoVec(pages.as_ptr().cast(), size_of::<PageSpan>());
    let (reply, _) = call(&header_for(operation, 0), command, None).ok()?;
    (reply.outcome != FAILED).then_some(reply)
}

/// Sends a request about pages. Returns the reply's start and length, unless it failed or is empty.
pub(crate) fn request_pages(operation: u32, pages: PageSpan) -> Option<(u64, u64)> {
    let reply = send_span(operation, pages)?;
    (reply.length != 0).then_some((reply.value, reply.length))
}

/// Sends a request about pages, and returns whether it succeeded.
pub(crate) fn request_succeeds(operation: u32, pages: PageSpan) -> bool {
    send_span(operation, pages).is_some()
}

pub(crate) fn refresh_counters() {
    request_succeeds(READ_COUNTERS, [0; 3]);
}

pub(crate) fn open(operation: u32, nic: u8, flags: c_int) -> Result<c_int> {
    match call(&header_for(operation, nic.into()), NO_COMMAND, None) {
        Ok((_, Some(fd))) => {
            // SAFETY: the descriptor is ours, and both calls take an integer.
            unsafe {
                fcntl(fd, F_SETFD, c_int::from(flags & O_CLOEXEC != 0));
                fcntl(fd, F_SETFL, flags & O_NONBLOCK);
            }
            Ok(fd)
        }
        Ok((reply, None)) => Err(reply.value as c_int),
        Err(EIO) => Err(ENODEV),
        Err(errno) => Err(errno),
    }
}

/// # Safety
/// The command's response buffer is the program's to write.
pub(crate) unsafe fn write(
    request: &RequestHeader,
    command: *const c_void,
    len: usize,
) -> Result<()> {
    if len > MAX_COMMAND {
        return Err(EINVAL);
    }
    // SAFETY: the caller gives that many bytes.
    if unsafe { is_stream_doorbell(request, command, len) }
        && !(DOORBELLS.fetch_add(1, Ordering::Relaxed)).is_multiple_of(DOORBELLS_PER_ANSWER)
    {
        let wake = RequestHeader {
            operation: WAKE,
            ..*request
        };
        return exchange(&wake, NO_COMMAND, None, |_| Ok(()));
    }
    // SAFETY: it takes no argument.
    let is_blocking = || unsafe { fcntl(request.fd, F_GETFL) } & O_NONBLOCK == 0;
    let may_block = request.operation == WRITE_UCMA && is_blocking();
    // SAFETY: the caller guarantees this function's own conditions.
    match unsafe { perform(request, command, len) } {
        // The kernel holds a file for the length of a call. So a thread that waits for an event
        // goes on waiting if another closes the channel.
        Err(EBADF | EINVAL) if may_block && !is_open(request) => {
            // SAFETY: the device has been sent the command, so it can be read.
            let number = (len >= 4).then(|| unsafe { command.cast::<u32>().read_unaligned() });
            if number == Some(GET_EVENT) {
                pause();
            }
            Err(EBADF)
        }
        result => result,
    }
}

fn is_open(request: &RequestHeader) -> bool {
    stat_of(request.fd).is_some_and(|stat| stat.inode == request.inode)
}

/// # Safety
/// As for [`write`].
unsafe fn perform(request: &RequestHeader, command: *const c_void, len: usize) -> Result<()> {
    let (mut request, mut passed_fd) = (*request, None);
    if request.operation == WRITE_UVERBS {
        request.operation = WRITE_OR_PROBE;
    }
    loop {
        let (reply, fd) = call(&request, IoVec(command, len), passed_fd)?;
        match (reply.outcome, fd) {
            (DONE, None) => {
                if reply.length != 0 {
                    pins::watch(reply.value, reply.length);
                }
                return Ok(());
            }
            (RELEASE, _) => {
                let unused = core::iter::successors(Some((reply.value, reply.length)), |_| {
                    request_pages(COLLECT, [0; 3])
                });
                unused.for_each(|(start, length)| pins::release(start, length));
                return Ok(());
            }
            (DONE, Some(fd)) => {
                // SAFETY: the device has just written the rest of the response there.
                unsafe { (reply.value as *mut c_int).write_unaligned(fd) };
                return Ok(());
            }
            (WAIT, _) if is_open(&request) => wait_for_event(request.fd)?,
            (WAIT, _) => return Err(EBADF),
            (NEED_FD, _) => passed_fd = Some(reply.value as c_int),
            (PROBE_READING | PROBE_WRITING, _) => {
                let is_written = reply.outcome == PROBE_WRITING;
                request.operation = match pins::fault_in(reply.value, reply.length, is_written) {
                    true => WRITE_PROBED,
                    false => WRITE_UVERBS,
                };
            }
            (FAILED, _) => return Err(reply.value as c_int),
            _ => return Err(EIO),
        }
    }
}

/// Whether a command is a doorbell that needs no answer.
///
/// # Safety
/// If the context has a stream, the command can be read.
unsafe fn is_stream_doorbell(request: &RequestHeader, command: *const c_void, len: usize) -> bool {
    const POST_SEND: u32 = 28;
    /// A command's header, and `ib_uverbs_post_send`.
    type Doorbell = [u32; 8];
    if request.operation != WRITE_UVERBS || len != size_of::<Doorbell>() {
        return false;
    }
    // If the device ends the stream after this read, it must already see the request in the ring.
    fence(Ordering::SeqCst);
    let mut stream = 0_u32;
    // SAFETY: there is room for the word, which stays 0 if the read fails.
    unsafe {
        pread(
            request.fd,
            (&raw mut stream).cast(),
            4,
            STREAM_OFFSET as i64,
        )
    };
    // SAFETY: the length is a doorbell's, and any bytes will do.
    let words = (stream != 0).then(|| unsafe { command.cast::<Doorbell>().read_unaligned() });
    matches!(words, Some([POST_SEND, _, _, _, qp, 0, _, _]) if qp == stream)
}

/// Waits with `read`, which blocks, fails, restarts and is cancelled just as the kernel's own wait
/// would.
fn wait_for_event(fd: c_int) -> Result<()> {
    let mut token = 0_u8;
    // SAFETY: there is room for the byte.
    match unsafe { read(fd, (&raw mut token).cast(), 1) } {
        1 => Ok(()),
        0 => Err(EIO),
        _ => Err(errno()),
    }
}
