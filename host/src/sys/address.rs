//! Detects that this machine has lost an address. A socket bound to that address gets no error.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{self, MsgFlags};

use super::netlink::{self, MESSAGE_HEADER_LEN};
use crate::error::{HostError, Result};

/// The size of `ifaddrmsg`.
const ADDRESS_HEADER_LEN: usize = 8;

/// A descriptor that is readable when the socket is, or when any address has changed.
pub(crate) struct AddressWatch {
    address: IpAddr,
    announcements: OwnedFd,
    epoll: Epoll,
}

impl AddressWatch {
    pub(crate) fn new(address: IpAddr, socket: impl AsFd) -> Result<Self> {
        let announcements = netlink::open(match address {
            IpAddr::V4(_) => libc::RTMGRP_IPV4_IFADDR as u32,
            IpAddr::V6(_) => libc::RTMGRP_IPV6_IFADDR as u32,
        })?;
        let make_epoll = || -> nix::Result<_> {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            for fd in [socket.as_fd(), announcements.as_fd()] {
                epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            }
            Ok(epoll)
        };
        Ok(Self {
            epoll: make_epoll()
                .map_err(|cause| HostError::cannot(format_args!("watch {address}"), cause))?,
            address,
            announcements,
        })
    }

    /// Reads what has been announced, and fails if the address was removed.
    ///
    /// A lookup could still find the address: the kernel announces a removal before it is done.
    pub(crate) fn check(&self) -> io::Result<()> {
        let (fd, mut message) = (self.announcements.as_raw_fd(), [0; 256]);
        loop {
            match socket::recv(fd, &mut message, MsgFlags::MSG_DONTWAIT) {
                Ok(len) if removed_address(&message[..len]) == Some(self.address) => {
                    let why = format!("the address {} was removed from this machine", self.address);
                    return Err(io::Error::other(why));
                }
                Ok(_) | Err(Errno::ENOBUFS) => {}
                Err(_) => return Ok(()),
            }
        }
    }
}

impl AsFd for AddressWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

fn removed_address(message: &[u8]) -> Option<IpAddr> {
    netlink::message_type(message).filter(|&kind| kind == libc::RTM_DELADDR)?;
    let attributes = message.get(MESSAGE_HEADER_LEN + ADDRESS_HEADER_LEN..)?;
    let find = |wanted| netlink::attributes(attributes).find(|&(kind, _)| kind == wanted);
    // On a point-to-point link, `IFA_ADDRESS` is the far end's.
    let (_, bytes) = find(libc::IFA_LOCAL).or_else(|| find(libc::IFA_ADDRESS))?;
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}
