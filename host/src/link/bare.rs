//! The socket of a `raw:` link with nothing on top, for a benchmark to use as its baseline.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{self, MsgFlags};

use super::offload::Head;
use crate::error::Result;
use crate::sys::datagrams;

/// A packet socket that sends and receives offloaded runs without cutting them into segments.
pub struct BareSocket(OwnedFd);

impl BareSocket {
    /// Opens the socket on an interface that is up.
    pub fn open(interface: &str) -> Result<Self> {
        super::raw::socket_on(&super::interface(interface)?).map(Self)
    }

    /// Offers the kernel a UDP frame to cut into payloads of `segment_size` bytes. If the queue is
    /// full, the frame is lost.
    pub fn send_run(&self, frame: &[u8], segment_size: u16) -> io::Result<()> {
        let head = Head::of_frame(frame, segment_size.into()).ok_or(io::ErrorKind::InvalidInput)?;
        let parts = [head.bytes(), head.payload_of(frame)].map(IoSlice::new);
        match datagrams::send_gathered(&self.0, [&parts[..]]) {
            Ok(_) | Err(Errno::EAGAIN | Errno::ENOBUFS) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Waits for a frame or a run, and gives its length with the kernel's offload header.
    pub fn receive(&self, buffer: &mut [u8], timeout: Duration) -> io::Result<usize> {
        loop {
            match socket::recv(self.0.as_raw_fd(), buffer, MsgFlags::empty()) {
                Err(Errno::EAGAIN) => {}
                result => return Ok(result?),
            }
            let readable = PollFd::new(self.0.as_fd(), PollFlags::POLLIN);
            if ppoll(&mut [readable], Some(timeout.into()), None)? == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}
