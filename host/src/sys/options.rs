//! Socket options and ioctls that `nix` has no safe call for.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::c_int;
use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};

/// Room for the bursts of a peer that has no congestion control.
const SOCKET_BUFFER_BYTES: usize = 8 << 20;

fn set<T>(socket: BorrowedFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (pointer, len) = (std::ptr::from_ref(value), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads `len` bytes at `pointer`, which is a live `T`.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer.cast(), len) };
    Ok(Errno::result(result).map(drop)?)
}

pub(crate) fn set_int(
    socket: impl AsFd,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    set(socket.as_fd(), level, name, &value)
}

/// Asks for large buffers. Without CAP_NET_ADMIN, `rmem_max` and `wmem_max` silently cap them.
pub(crate) fn grow_buffers(socket: &impl AsFd) -> io::Result<()> {
    setsockopt(socket, sockopt::RcvBufForce, &SOCKET_BUFFER_BYTES)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &SOCKET_BUFFER_BYTES))?;
    setsockopt(socket, sockopt::SndBufForce, &SOCKET_BUFFER_BYTES)
        .or_else(|_| setsockopt(socket, sockopt::SndBuf, &SOCKET_BUFFER_BYTES))?;
    Ok(())
}

/// How many packets the kernel has dropped because this socket's queue was full.
pub(crate) fn overflows(socket: impl AsFd) -> io::Result<u32> {
    let mut info = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&info) as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    let pointer = info.as_mut_ptr().cast();
    // SAFETY: the kernel writes at most `len` bytes, the size of `info`, where any bits are valid.
    let result =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, pointer, &mut len) };
    Errno::result(result)?;
    Ok(info[libc::SK_MEMINFO_DROPS as usize])
}

/// An `AF_PACKET` socket that receives nothing until it is bound.
pub(crate) fn packet_socket() -> io::Result<OwnedFd> {
    let kind = libc::SOCK_RAW | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: `socket` takes no pointer.
    let fd = Errno::result(unsafe { libc::socket(libc::AF_PACKET, kind, 0) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Receives every frame of an interface. The kernel ends promiscuous mode when the socket closes.
pub(crate) fn bind_promiscuous(socket: impl AsFd, index: u32) -> io::Result<()> {
    let membership = libc::packet_mreq {
        mr_ifindex: index as c_int,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    set(
        socket.as_fd(),
        libc::SOL_PACKET,
        libc::PACKET_ADD_MEMBERSHIP,
        &membership,
    )?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let (pointer, len) = (&raw const address, size_of_val(&address) as libc::socklen_t);
    // SAFETY: the kernel only reads `len` bytes at `pointer`, which is a live `sockaddr_ll`.
    let result = unsafe { libc::bind(socket.as_fd().as_raw_fd(), pointer.cast(), len) };
    Ok(Errno::result(result).map(drop)?)
}

pub(crate) fn set_tap_carrier(tap: impl AsFd, up: bool) -> io::Result<()> {
    let value = c_int::from(up);
    // SAFETY: `TUNSETCARRIER` reads one `int`, and `value` is one.
    let result = unsafe {
        libc::ioctl(
            tap.as_fd().as_raw_fd(),
            libc::TUNSETCARRIER,
            &raw const value,
        )
    };
    Ok(Errno::result(result).map(drop)?)
}

/// Has the kernel finish checksums and cut runs before it hands the TAP's frames over.
pub(crate) fn clear_tap_offloads(tap: impl AsFd) -> io::Result<()> {
    let (fd, offloads) = (tap.as_fd().as_raw_fd(), 0 as libc::c_ulong);
    // SAFETY: the argument of `TUNSETOFFLOAD` is the flags themselves, not a pointer.
    let result = unsafe { libc::ioctl(fd, libc::TUNSETOFFLOAD, offloads) };
    Ok(Errno::result(result).map(drop)?)
}

/// Takes over the descriptor of a TAP, for which `tun-tap` has only raw accessors.
pub(crate) fn own_tap(tap: tun_tap::Iface) -> OwnedFd {
    let fd = std::os::fd::IntoRawFd::into_raw_fd(tap);
    // SAFETY: `into_raw_fd` gave up the only ownership of an open descriptor.
    unsafe { OwnedFd::from_raw_fd(fd) }
}
