//! The `qemu:` link: we listen, and QEMU's `-netdev stream` connects. Frames have a length prefix.
//!
//! One guest is served at a time; when it goes, the next may connect. This is the only link that
//! can stall, since a stream that is not read pushes back on the guest's NIC.

use std::io::{self, ErrorKind, Read};
use std::ops::{ControlFlow, Range};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{self, MsgFlags};

use super::{Deliver, FrameLink, LinkLosses};
use crate::error::Result;
use crate::sys::listener::SocketListener;

const PREFIX_LEN: usize = 4;
/// The size of QEMU's own buffer. A greater length means that the stream is not QEMU's.
const MAX_FRAME_LEN: usize = 68 << 10;
const READ_BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Qemu {
    listener: SocketListener,
    guest: Option<QemuStream>,
    stalled: bool,
    losses: LinkLosses,
}

struct QemuStream {
    stream: UnixStream,
    inbound: Vec<u8>,
    /// The part of `inbound` that has been read and not delivered.
    unread: Range<usize>,
    /// The frames of the last `send`, until the socket has taken them all.
    outbound: Vec<u8>,
    /// How many bytes of `outbound` the socket has taken.
    written: usize,
}

impl Qemu {
    pub(super) fn listen(path: &Path) -> Result<Self> {
        Ok(Self {
            listener: SocketListener::bind(path)?,
            guest: None,
            stalled: false,
            losses: LinkLosses::default(),
        })
    }

    fn accept(&mut self) -> io::Result<()> {
        let stream = match self.listener.socket.accept() {
            Ok((stream, _)) => stream,
            Err(cause) if is_transient(&cause) => return Ok(()),
            Err(cause) => return Err(cause),
        };
        stream.set_nonblocking(true)?;
        self.guest = Some(QemuStream {
            stream,
            inbound: vec![0; READ_BUFFER_BYTES],
            unread: 0..0,
            outbound: Vec::new(),
            written: 0,
        });
        Ok(())
    }

    /// Closes the stream, and counts as lost what was on its way in either direction.
    fn disconnect(&mut self) {
        let Some(mut guest) = self.guest.take() else {
            return;
        };
        self.losses.no_peer += guest.discard_unwritten();
        match guest.next_frame_len() {
            Ok(_) => self.losses.no_peer += u64::from(!guest.unread.is_empty()),
            Err(_) => self.losses.malformed += 1,
        }
    }
}

fn is_transient(cause: &io::Error) -> bool {
    use ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
    matches!(cause.kind(), WouldBlock | Interrupted | ConnectionAborted)
}

impl QemuStream {
    /// The length of the next frame, if all of it has been read.
    fn next_frame_len(&self) -> io::Result<Option<usize>> {
        let Some((prefix, rest)) = self.inbound[self.unread.clone()].split_first_chunk() else {
            return Ok(None);
        };
        match u32::from_be_bytes(*prefix) as usize {
            len if len > MAX_FRAME_LEN => Err(ErrorKind::InvalidData.into()),
            len => Ok((len <= rest.len()).then_some(len)),
        }
    }

    fn read(&mut self) -> io::Result<()> {
        self.inbound.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match self.stream.read(&mut self.inbound[self.unread.end..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => self.unread.end += len,
            Err(cause) if is_transient(&cause) => {}
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    fn receive(&mut self, deliver: Deliver) -> io::Result<()> {
        if self.next_frame_len()?.is_none() {
            self.read()?;
        }
        while let Some(len) = self.next_frame_len()? {
            let frame = self.unread.start + PREFIX_LEN..self.unread.start + PREFIX_LEN + len;
            self.unread.start = frame.end;
            if deliver(&mut self.inbound[frame]).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Reads a closed stream to its end, and returns how many whole frames were not delivered.
    fn discard_unread(&mut self) -> u64 {
        let mut count = 0;
        let mut discard = |_: &mut [u8]| {
            count += 1;
            ControlFlow::Continue(())
        };
        while self.receive(&mut discard).is_ok() {}
        count
    }

    /// Empties `outbound`, and returns how many frames the socket had not taken whole.
    fn discard_unwritten(&mut self) -> u64 {
        let (mut end, mut count) = (0, 0);
        while let Some(prefix) = self.outbound[end..].first_chunk() {
            end += PREFIX_LEN + u32::from_be_bytes(*prefix) as usize;
            count += u64::from(end > self.written);
        }
        self.outbound.clear();
        self.written = 0;
        count
    }

    /// Writes what the socket takes, and returns how many frames were lost to a closed stream.
    fn write(&mut self) -> u64 {
        if self.outbound.is_empty() {
            return 0;
        }
        let rest = &self.outbound[self.written..];
        match socket::send(self.stream.as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL) {
            Ok(len) if len < rest.len() => self.written += len,
            Ok(_) => {
                self.outbound.clear();
                self.written = 0;
            }
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(_) => return self.discard_unwritten(),
        }
        0
    }
}

impl FrameLink for Qemu {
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
        let has_more = |guest: &QemuStream| !matches!(guest.next_frame_len(), Ok(None));
        !self.stalled && self.guest.as_ref().is_some_and(has_more)
    }

    fn receive(&mut self, ready: PollFlags, deliver: Deliver) -> io::Result<()> {
        let Some(guest) = &mut self.guest else {
            return self.accept();
        };
        let has_gone = match self.stalled {
            false => guest.receive(deliver).is_err(),
            true if ready.contains(PollFlags::POLLHUP) => {
                self.losses.no_peer += guest.discard_unread();
                true
            }
            true => false,
        };
        if has_gone {
            self.disconnect();
        }
        Ok(())
    }

    /// Keeps a guest that has closed its end, so that `receive` can read its last frames.
    fn send(&mut self, frames: &[&[u8]]) -> io::Result<usize> {
        self.flush()?;
        let Some(guest) = &mut self.guest else {
            self.losses.no_peer += frames.len() as u64;
            return Ok(frames.len());
        };
        if !guest.outbound.is_empty() {
            return Ok(0);
        }
        for frame in frames {
            guest.outbound.extend((frame.len() as u32).to_be_bytes());
            guest.outbound.extend_from_slice(frame);
        }
        self.flush().map(|()| frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.losses.no_peer += self.guest.as_mut().map_or(0, QemuStream::write);
        Ok(())
    }

    fn losses(&self) -> LinkLosses {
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
    use std::net::Shutdown;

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
        let mut collect_frame = |frame: &mut [u8]| {
            frames.push(frame.to_vec());
            ControlFlow::Continue(())
        };
        link.receive(PollFlags::POLLIN, &mut collect_frame).unwrap();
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
    fn what_a_stalled_guest_leaves_behind_is_counted() {
        let (mut link, mut peer, _folder) = connected();
        let stop = &mut |_: &mut [u8]| ControlFlow::Break(());
        peer.write_all(b"\0\0\0\x01a\0\0\0\x01b").unwrap();
        link.receive(PollFlags::POLLIN, stop).unwrap();
        link.set_stalled(true);
        peer.write_all(b"\0\0\0\x01c\0\0\0\x04ha").unwrap();
        drop(peer);
        link.receive(PollFlags::POLLHUP, &mut |_| panic!("delivered"))
            .unwrap();
        assert!(!link.is_connected());
        assert_eq!((link.losses().no_peer, link.losses().malformed), (3, 0));
    }

    #[test]
    fn a_failed_write_does_not_cost_a_guests_last_frames() {
        let (mut link, mut peer, _folder) = connected();
        peer.write_all(b"\0\0\0\x04last").unwrap();
        drop(peer);
        assert_eq!(link.send(&[b"too", b"late"]).unwrap(), 2);
        assert_eq!(receive(&mut link), [b"last"]);
        assert!(receive(&mut link).is_empty() && !link.is_connected());
        assert_eq!(link.losses().no_peer, 2);
    }

    #[test]
    fn frames_that_the_socket_never_took_are_counted() {
        let (mut link, mut peer, _folder) = connected();
        let frame = [7; 9000];
        assert_eq!(link.send(&[&frame[..]; 128]).unwrap(), 128);
        peer.shutdown(Shutdown::Both).unwrap();
        let arrived = peer.read_to_end(&mut Vec::new()).unwrap() / (PREFIX_LEN + frame.len());
        assert!(receive(&mut link).is_empty() && !link.is_connected());
        assert_eq!(link.losses().no_peer, 128 - arrived as u64);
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
