//! The `qemu:` link: we listen, QEMU's `-netdev stream` connects, and each frame follows its length.
//!
//! One guest is served at a time; when it goes, the next may connect. This is the only link that
//! can stall, since a stream that is not read pushes back on the guest's NIC.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{self, MsgFlags};

use super::{Deliver, Link, Losses};
use crate::error::Result;
use crate::sys::listener::Listener;

const PREFIX: usize = 4;
/// The size of QEMU's own buffer. A greater length means that the stream is not QEMU's.
const MAX_FRAME: usize = 68 << 10;
const READ_BUFFER: usize = 256 << 10;

pub(super) struct Qemu {
    listener: Listener,
    guest: Option<Guest>,
    stalled: bool,
    losses: Losses,
}

struct Guest {
    stream: UnixStream,
    inbound: Vec<u8>,
    /// The part of `inbound` that has been read and not delivered.
    unread: std::ops::Range<usize>,
    /// What the socket has not yet taken of the last `send`.
    outbound: Vec<u8>,
}

impl Qemu {
    pub(super) fn listen(path: &Path) -> Result<Self> {
        Ok(Self {
            listener: Listener::bind(path)?,
            guest: None,
            stalled: false,
            losses: Losses::default(),
        })
    }

    fn accept(&mut self) -> io::Result<()> {
        let stream = match self.listener.socket.accept() {
            Ok((stream, _)) => stream,
            Err(cause) if is_passing(&cause) => return Ok(()),
            Err(cause) => return Err(cause),
        };
        stream.set_nonblocking(true)?;
        self.guest = Some(Guest {
            stream,
            inbound: vec![0; READ_BUFFER],
            unread: 0..0,
            outbound: Vec::new(),
        });
        Ok(())
    }
}

fn is_passing(cause: &io::Error) -> bool {
    use ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
    matches!(cause.kind(), WouldBlock | Interrupted | ConnectionAborted)
}

impl Guest {
    /// The length of the next frame, if all of it has been read.
    fn next_len(&self) -> io::Result<Option<usize>> {
        let Some((prefix, rest)) = self.inbound[self.unread.clone()].split_first_chunk() else {
            return Ok(None);
        };
        match u32::from_be_bytes(*prefix) as usize {
            len if len > MAX_FRAME => Err(ErrorKind::InvalidData.into()),
            len => Ok((len <= rest.len()).then_some(len)),
        }
    }

    fn read(&mut self) -> io::Result<()> {
        self.inbound.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match self.stream.read(&mut self.inbound[self.unread.end..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => self.unread.end += len,
            Err(cause) if is_passing(&cause) => {}
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    fn receive(&mut self, deliver: Deliver) -> io::Result<()> {
        if self.next_len()?.is_none() {
            self.read()?;
        }
        while let Some(len) = self.next_len()? {
            let frame = self.unread.start + PREFIX..self.unread.start + PREFIX + len;
            self.unread.start = frame.end;
            if deliver(&mut self.inbound[frame]).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Errno> {
        if self.outbound.is_empty() {
            return Ok(());
        }
        match socket::send(
            self.stream.as_raw_fd(),
            &self.outbound,
            MsgFlags::MSG_NOSIGNAL,
        ) {
            Ok(len) => drop(self.outbound.drain(..len)),
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    fn send(&mut self, frames: &[&[u8]]) -> Result<usize, Errno> {
        self.flush()?;
        if !self.outbound.is_empty() {
            return Ok(0);
        }
        for frame in frames {
            self.outbound.extend((frame.len() as u32).to_be_bytes());
            self.outbound.extend_from_slice(frame);
        }
        self.flush().map(|()| frames.len())
    }
}

impl Link for Qemu {
    fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        let Some(guest) = &self.guest else {
            return (self.listener.socket.as_fd(), PollFlags::POLLIN);
        };
        let mut events = PollFlags::empty();
        events.set(PollFlags::POLLIN, !self.stalled);
        events.set(PollFlags::POLLOUT, !guest.outbound.is_empty());
        (guest.stream.as_fd(), events)
    }

    fn has_buffered_frames(&self) -> bool {
        let has_more = |guest: &Guest| !matches!(guest.next_len(), Ok(None));
        !self.stalled && self.guest.as_ref().is_some_and(has_more)
    }

    fn receive(&mut self, ready: PollFlags, deliver: Deliver) -> io::Result<()> {
        let Some(guest) = &mut self.guest else {
            return self.accept();
        };
        if self.stalled {
            if ready.intersects(PollFlags::POLLHUP | PollFlags::POLLERR) {
                self.guest = None;
            }
        } else if let Err(cause) = guest.receive(deliver) {
            self.losses.malformed += u64::from(cause.kind() == ErrorKind::InvalidData);
            self.guest = None;
        }
        Ok(())
    }

    fn send(&mut self, frames: &[&[u8]]) -> io::Result<usize> {
        match self.guest.as_mut().map(|guest| guest.send(frames)) {
            Some(Ok(taken)) => return Ok(taken),
            Some(Err(_)) => self.guest = None,
            None => {}
        }
        self.losses.no_peer += frames.len() as u64;
        Ok(frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send(&[]).map(drop)
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn is_connected(&self) -> bool {
        self.guest.is_some()
    }

    fn set_stalled(&mut self, stalled: bool) {
        self.stalled = stalled;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::ops::ControlFlow;

    use super::*;

    fn connected() -> (Qemu, UnixStream, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("link");
        let mut link = Qemu::listen(&path).unwrap();
        let peer = UnixStream::connect(&path).unwrap();
        assert!(receive(&mut link).is_empty() && link.is_connected());
        (link, peer, folder)
    }

    fn receive(link: &mut Qemu) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        let mut keep = |frame: &mut [u8]| {
            frames.push(frame.to_vec());
            ControlFlow::Continue(())
        };
        link.receive(PollFlags::POLLIN, &mut keep).unwrap();
        frames
    }

    #[test]
    fn frames_are_whole_wherever_the_stream_is_cut() {
        let (mut link, mut peer, _folder) = connected();
        let stream = b"\0\0\0\x03one\0\0\0\0\0\0\0\x05three";
        for cut in 1..stream.len() {
            let mut frames = Vec::new();
            for part in [&stream[..cut], &stream[cut..]] {
                peer.write_all(part).unwrap();
                frames.extend(receive(&mut link));
            }
            assert_eq!(frames, [&b"one"[..], b"", b"three"]);
        }
    }

    #[test]
    fn a_stall_keeps_the_frames_behind_the_one_that_began_it() {
        let (mut link, mut peer, _folder) = connected();
        peer.write_all(b"\0\0\0\x01a\0\0\0\x01b").unwrap();
        link.receive(PollFlags::POLLIN, &mut |_| ControlFlow::Break(()))
            .unwrap();
        link.set_stalled(true);
        assert!(receive(&mut link).is_empty() && !link.has_buffered_frames());
        link.set_stalled(false);
        assert!(link.has_buffered_frames());
        assert_eq!(receive(&mut link), [b"b"]);
    }

    #[test]
    fn a_stream_of_something_else_is_closed_and_counted() {
        let (mut link, mut peer, _folder) = connected();
        peer.write_all(b"{\"QMP\": {}}").unwrap();
        assert!(receive(&mut link).is_empty() && !link.is_connected());
        assert_eq!(link.send(&[b"lost"]).unwrap(), 1);
        assert_eq!((link.losses().malformed, link.losses().no_peer), (1, 1));
    }
}
