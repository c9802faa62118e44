//! Passes descriptors over Unix sockets, and waits for a descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, ControlMessage, MsgFlags, RecvMsg};
use zerocopy::{FromBytes, IntoBytes};

/// A `cmsghdr` with room for all that a shim sends. The kernel closes any descriptors beyond it.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes)]
struct ReceivedRights {
    len: usize,
    level: libc::c_int,
    kind: libc::c_int,
    fds: [RawFd; 4],
}

/// Receives a message without blocking. Fails if some of its descriptors were lost, as when we can
/// open no more. nix would then hide those that did open, so the control message is read here.
#[allow(unsafe_code)]
pub(super) fn receive_with_fds(
    socket: impl AsFd,
    parts: &mut [IoSliceMut<'_>],
) -> Result<(usize, Vec<OwnedFd>), Errno> {
    let mut rights = ReceivedRights::default();
    let control = Some(rights.as_mut_bytes());
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let RecvMsg { bytes, flags, .. } =
        socket::recvmsg::<()>(socket.as_fd().as_raw_fd(), parts, control, flags)?;
    let count = match (rights.level, rights.kind) {
        (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
            (rights.len - offset_of!(ReceivedRights, fds)) / size_of::<RawFd>()
        }
        _ => 0,
    };
    let fds = rights.fds.into_iter().take(count);
    // SAFETY: the kernel has just opened them for us.
    let fds = Vec::from_iter(fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
    match flags.contains(MsgFlags::MSG_CTRUNC) {
        true => Err(Errno::EMFILE),
        false => Ok((bytes, fds)),
    }
}

pub(super) fn send_with_fd(
    socket: impl AsFd,
    bytes: &[u8],
    fd: Option<BorrowedFd<'_>>,
) -> Result<(), Errno> {
    let fds = fd.map(|fd| [fd.as_raw_fd()]);
    let rights = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    let (socket, parts) = (socket.as_fd().as_raw_fd(), [IoSlice::new(bytes)]);
    socket::sendmsg::<()>(socket, &parts, rights.as_slice(), flags, None).map(drop)
}

/// Sends one byte on a Unix socket, with or without a descriptor. It does not block.
pub(crate) fn send_descriptor(socket: impl AsFd, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
    Ok(send_with_fd(socket, b" ", fd)?)
}

/// Receives what [`send_descriptor`] has sent. It does not block.
pub(crate) fn receive_descriptor(socket: impl AsFd) -> io::Result<Option<OwnedFd>> {
    let (_, fds) = receive_with_fds(socket, &mut [IoSliceMut::new(&mut [0])])?;
    Ok(fds.into_iter().next())
}

/// Waits until a descriptor is readable. Returns 0 after the timeout.
pub(crate) fn wait_readable(fd: impl AsFd, timeout: impl Into<PollTimeout>) -> nix::Result<i32> {
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], timeout)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::{UnixDatagram, UnixStream};
    use std::time::Duration;

    use super::*;

    #[test]
    fn no_descriptor_stays_open_even_if_its_message_is_cut_short() {
        for (sent, expected) in [(0, Ok(0)), (1, Ok(1)), (4, Ok(4)), (5, Err(Errno::EMFILE))] {
            let (shim, device) = UnixDatagram::pair().unwrap();
            let (mut watcher, passed) = UnixStream::pair().unwrap();
            let fds = vec![passed.as_raw_fd(); sent];
            let (parts, rights) = ([IoSlice::new(b".")], [ControlMessage::ScmRights(&fds)]);
            socket::sendmsg::<()>(shim.as_raw_fd(), &parts, &rights, MsgFlags::empty(), None)
                .unwrap();
            drop(passed);

            let received = receive_with_fds(&device, &mut [IoSliceMut::new(&mut [0])]);
            assert_eq!(received.map(|(_, fds)| fds.len()), expected);
            let timeout = Duration::from_secs(30);
            watcher.set_read_timeout(Some(timeout)).unwrap();
            assert_eq!(watcher.read(&mut [0]).ok(), Some(0), "{sent}");
        }
    }
}
