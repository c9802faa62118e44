//! rtnetlink's socket, and the parts that all its messages have.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{self, AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType};

use crate::error::{HostError, Result};

pub(super) const MESSAGE_HEADER_LEN: usize = 16;
pub(super) const NO_GROUPS: u32 = 0;

/// Opens a socket that also receives the announcements of the multicast `groups`.
pub(super) fn open(groups: u32) -> Result<OwnedFd> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
    let open = || -> nix::Result<_> {
        let socket = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
        socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups)).map(|()| socket)
    };
    open().map_err(|cause| HostError::cannot("open a netlink socket", cause))
}

pub(super) fn message_type(message: &[u8]) -> Option<u16> {
    field(message, 4).map(u16::from_ne_bytes)
}

pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

pub(super) fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let len = usize::from(u16::from_ne_bytes(field(rest, 0)?));
        let kind = u16::from_ne_bytes(field(rest, 2)?) & libc::NLA_TYPE_MASK as u16;
        let value = rest.get(4..len)?;
        rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, value))
    })
}
