//! An `AF_RDS` socket on the InfiniBand transport.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, SockaddrStorage};

use crate::rdma::{CallError, Result, wait_until_readable};

const SOL_RDS: c_int = 276;
const SO_RDS_TRANSPORT: c_int = 8;
const RDS_TRANS_IB: c_int = 0;
const RDS_INFO_COUNTERS: c_int = 10_000;
/// `rds_info_counter`: a name padded with zeros, then a value.
const COUNTER_SIZE: usize = 40;
const MAX_COUNTERS: usize = 256;

pub(super) struct RdsSocket {
    fd: OwnedFd,
    peer: SockaddrStorage,
}

impl RdsSocket {
    pub(super) fn bind(local: SocketAddr, peer: SocketAddr) -> Result<Self> {
        let no_module = |call, errno| {
            CallError::other(format!("{}; load rds_rdma", CallError::call(call, errno)))
        };
        // SAFETY: the descriptor is new, and the option is one integer.
        let fd = unsafe {
            let fd = Errno::result(libc::socket(libc::AF_RDS, libc::SOCK_SEQPACKET, 0));
            let fd = OwnedFd::from_raw_fd(fd.map_err(|errno| no_module("socket", errno))?);
            let transport = RDS_TRANS_IB;
            let (value, size) = ((&raw const transport).cast(), size_of::<c_int>() as _);
            let status = libc::setsockopt(fd.as_raw_fd(), SOL_RDS, SO_RDS_TRANSPORT, value, size);
            Errno::result(status).map_err(|errno| no_module("choose the transport", errno))?;
            fd
        };
        socket::bind(fd.as_raw_fd(), &SockaddrStorage::from(local))
            .map_err(|errno| CallError::call(&format!("bind to {local}"), errno))?;
        let peer = peer.into();
        Ok(Self { fd, peer })
    }

    /// Returns whether the socket had room for the message.
    pub(super) fn send(&self, message: &[u8]) -> Result<bool> {
        let fd = self.fd.as_raw_fd();
        match socket::sendto(fd, message, &self.peer, MsgFlags::MSG_DONTWAIT) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::ENOBUFS) => Ok(false),
            Err(errno) => Err(CallError::call("sendto", errno)),
        }
    }

    /// The next message's length, if one comes in time.
    pub(super) fn receive(&self, buffer: &mut [u8], timeout: Duration) -> Result<Option<usize>> {
        wait_until_readable(self.fd.as_raw_fd(), timeout)?;
        match socket::recv(self.fd.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
            Ok(length) => Ok(Some(length)),
            Err(Errno::EAGAIN) => Ok(None),
            Err(errno) => Err(CallError::call("recv", errno)),
        }
    }

    /// How many times this kernel has shut down any RDS connection or attempt, not only ours.
    pub(super) fn resets(&self) -> Result<u64> {
        let mut counters = [[0u8; COUNTER_SIZE]; MAX_COUNTERS];
        let mut size = size_of_val(&counters) as libc::socklen_t;
        let (fd, buffer) = (self.fd.as_raw_fd(), counters.as_mut_ptr().cast());
        // SAFETY: the buffer is as long as `size` says.
        let status = unsafe { libc::getsockopt(fd, SOL_RDS, RDS_INFO_COUNTERS, buffer, &mut size) };
        Errno::result(status).map_err(|errno| CallError::call("read RDS's counters", errno))?;
        let counter = counters
            .iter()
            .find(|entry| entry.starts_with(b"conn_reset\0"));
        let value = counter.and_then(|entry| entry.last_chunk().copied().map(u64::from_ne_bytes));
        value.ok_or_else(|| CallError::other("RDS has no conn_reset counter"))
    }
}
