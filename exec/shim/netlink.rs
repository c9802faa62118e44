//! RDMA netlink. The program gets a Unix socket that leads to the device, and these hooks give it
//! the addresses of a netlink socket. Sending needs no hook: a connected socket ignores the address.

use core::ffi::c_int;

use crate::device;
use crate::hooks::{Pointer, fail};
use crate::protocol::{NETLINK_MARK, OPEN_NETLINK};
use crate::sys::*;

/// `struct sockaddr_nl`.
#[repr(C)]
struct SockaddrNl {
    family: u16,
    padding: u16,
    port: u32,
    groups: u32,
}

fn is_netlink(fd: c_int) -> bool {
    let before = errno();
    let stat = stat_of(fd);
    set_errno(before);
    stat.is_some_and(|stat| stat.mode == S_IFSOCK | NETLINK_MARK)
}

/// # Safety
/// `address` has `room` bytes, and `len` can be written.
unsafe fn write_address(port: u32, address: Pointer, room: u32, len: *mut u32) {
    let ours = SockaddrNl {
        family: AF_NETLINK as u16,
        padding: 0,
        port,
        groups: 0,
    };
    let count = size_of::<SockaddrNl>().min(room as usize);
    // SAFETY: the caller guarantees this function's own conditions.
    unsafe {
        (address.cast::<u8>()).copy_from_nonoverlapping((&raw const ours).cast(), count);
        *len = size_of::<SockaddrNl>() as u32;
    }
}

macro_rules! open {
    (($family:ident, $kind:ident, $protocol:ident), $next:expr) => {
        match ($family, $protocol) {
            (AF_NETLINK, NETLINK_RDMA) => device::open(OPEN_NETLINK, 0, $kind).unwrap_or_else(fail),
            _ => $next,
        }
    };
}

/// A Unix socket refuses netlink's addresses and options. This turns that failure into success.
macro_rules! ignore_netlink_failure {
    (($fd:ident), $next:expr) => {
        match $next {
            -1 if is_netlink($fd) => 0,
            result => result,
        }
    };
}

/// Fills in a netlink address, the sender's or the socket's own, where the Unix socket has none.
macro_rules! name {
    (($fd:ident, $address:expr, $len:expr, $port:expr), $next:expr) => {{
        let (address, len): (Pointer, *mut u32) = ($address, $len);
        // SAFETY: with an address, the caller gives its length.
        let read_len = || (!address.is_null() && !len.is_null()).then(|| unsafe { *len });
        let room = read_len();
        let result = $next;
        let is_unnamed = read_len().is_some_and(|len| len as usize <= size_of::<u16>());
        if let Some(room) =
            room.filter(|&room| result >= 0 && room > 0 && is_unnamed && is_netlink($fd))
        {
            // SAFETY: the caller gives that much room.
            unsafe { write_address($port, address, room, len) };
        }
        result
    }};
}

macro_rules! name_message {
    (($fd:ident, $message:ident), $next:expr) => {
        // SAFETY: the caller gives a message.
        match unsafe { $message.as_mut() }.map(|it| (it.name as Pointer, &raw mut it.name_len)) {
            Some((address, len)) => name!(($fd, address, len, KERNEL), $next),
            None => $next,
        }
    };
}

/// The kernel's netlink port id, from which replies come.
const KERNEL: u32 = 0;

hooks! {
    [socket] (family: c_int, kind: c_int, protocol: c_int) -> c_int = open(family, kind, protocol);
    [bind] (fd: c_int, address: Pointer, len: u32) -> c_int = ignore_netlink_failure(fd);
    [setsockopt] (fd: c_int, level: c_int, name: c_int, value: Pointer, len: u32) -> c_int = ignore_netlink_failure(fd);
    [getsockname] (fd: c_int, address: Pointer, len: *mut u32) -> c_int = name(fd, address, len, getpid() as u32);
    [recvfrom] (fd: c_int, into: Pointer, size: usize, flags: c_int, address: Pointer, len: *mut u32) -> isize = name(fd, address, len, KERNEL);
    [recvmsg] (fd: c_int, message: *mut MsgHdr, flags: c_int) -> isize = name_message(fd, message);
}
