//! The four ways to move Ethernet frames to and from a peer.
//!
//! A link never blocks, keeps frames in order, and counts each frame that it loses. Its caller sees
//! only single, complete frames. Segmentation offload stays inside the link. There, a "run" is one
//! large frame that stands for several segments.

mod bare;
mod cable;
mod drivers;
mod offload;
mod qemu;
mod raw;
mod spec;
mod tap;
mod udp;

use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::poll::PollFlags;

pub use bare::BareSocket;
pub use cable::{Cable, LinkOptions};
pub use spec::LinkSpec;
pub(crate) use tap::TapCarrier;

use crate::error::{HostError, Result};
use crate::stats::LinkLosses;
use crate::sys::interface::Interface;
use crate::sys::options;

/// How many frames a link is offered at once.
const MAX_FRAMES_PER_SEND: usize = 128;

/// Takes a received frame. `Break` asks a link that can stall to keep back the frames behind it.
pub(crate) type Deliver<'a> = &'a mut dyn FnMut(&mut [u8]) -> ControlFlow<()>;

/// An error from any of these calls is fatal for the link.
pub(crate) trait FrameLink: Send + Sync {
    /// What to wait for before calling `receive`, or `send` again.
    fn interest(&self) -> (BorrowedFd<'_>, PollFlags);

    /// Whether `receive` has frames to give although its descriptor may have none.
    fn has_buffered_frames(&self) -> bool {
        false
    }

    /// Delivers a bounded number of the frames that are waiting. `ready` holds the events that
    /// `ppoll` reported.
    fn receive(&mut self, ready: PollFlags, deliver: Deliver) -> io::Result<()>;

    /// Takes some frames from the front, and returns how many: 0 if the link is full. Each frame
    /// taken is sent, or is counted as lost.
    fn send(&mut self, frames: &[&[u8]]) -> io::Result<usize>;

    /// Continues writing the frames that `send` took but could not finish.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn losses(&self) -> LinkLosses;

    /// False while a `qemu:` link has no guest.
    fn is_connected(&self) -> bool {
        true
    }

    /// Stops or resumes taking frames. Rules that stall are refused on a link that cannot stall.
    fn set_stalled(&mut self, _stalled: bool) {}

    /// Whether RoCE has come from the peer in offloaded runs.
    fn receives_runs(&self) -> bool {
        false
    }

    /// Allows or forbids merging frames into runs. The kernel may give those frames UDP checksums.
    fn set_merging(&mut self, _merges: bool) {}
}

impl LinkLosses {
    /// Converts a `sendmmsg` result for [`FrameLink::send`]. A failed frame is counted as lost.
    fn count_send_result(&mut self, sent: Result<usize, Errno>) -> io::Result<usize> {
        let reason = match sent {
            Ok(count) => return Ok(count),
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(0),
            Err(Errno::ENXIO) => return Err(interface_gone()),
            Err(Errno::ENOBUFS | Errno::ENOMEM) => &mut self.overload,
            Err(Errno::EMSGSIZE) => &mut self.too_big,
            Err(Errno::EINVAL) => &mut self.malformed,
            Err(_) => &mut self.no_peer,
        };
        *reason += 1;
        Ok(1)
    }

    fn with_overflows_of(self, socket: impl AsFd) -> Self {
        let overload = self.overload + u64::from(options::overflows(socket).unwrap_or(0));
        Self { overload, ..self }
    }
}

fn interface_gone() -> io::Error {
    io::Error::other("the interface was deleted")
}

pub(crate) fn interface(name: &str) -> Result<Interface> {
    Interface::named(name)?.ok_or_else(|| {
        let names = Interface::names().join(", ");
        HostError::System(format!(
            "there is no interface {name}; this network namespace has {names}"
        ))
    })
}
