//! The pipes through which programs wait for events.
//!
//! The device keeps only the write end. So epoll reports when the last process has closed the read
//! end.

use std::collections::VecDeque;
use std::fs::OpenOptions;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;
use nix::unistd::{pipe2, write};

/// The most events that may wait in one channel. Later ones are lost.
pub(crate) const MAX_EVENTS: usize = 65_536;

/// Identifies a file that a program has open, whatever its descriptor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inode(pub(crate) u64);

impl Inode {
    pub(crate) fn of(fd: impl AsFd) -> Result<Self, Errno> {
        fstat(fd).map(|stat| Self(stat.st_ino))
    }
}

pub(crate) struct Pipe {
    writer: OwnedFd,
    pub(crate) inode: Inode,
}

impl Pipe {
    /// A pipe, and its end for the program.
    pub(crate) fn new() -> Result<(Self, OwnedFd), Errno> {
        let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
        fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let inode = Inode::of(&writer)?;
        Ok((Self { writer, inode }, reader))
    }

    /// Writes a few bytes atomically, and returns whether there was room.
    pub(crate) fn send(&self, bytes: &[u8]) -> bool {
        write(&self.writer, bytes).is_ok()
    }

    #[allow(unsafe_code)]
    pub(crate) fn unread_bytes(&self) -> usize {
        let mut len: libc::c_int = 0;
        // SAFETY: FIONREAD writes one integer.
        unsafe { libc::ioctl(self.writer.as_raw_fd(), libc::FIONREAD, &raw mut len) };
        len as usize
    }

    /// Discards the unread bytes and returns their number, or `None` if `/proc` cannot reopen it.
    pub(crate) fn take_back(&self) -> Option<usize> {
        let len = self.unread_bytes();
        if len == 0 {
            return Some(0);
        }
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let path = format!("/proc/self/fd/{}", self.writer.as_raw_fd());
        // One read, so that the program cannot take an event from the middle.
        let taken = options.open(path).ok()?.read(&mut vec![0; len]);
        Some(taken.unwrap_or(0))
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.writer.as_fd()
    }
}

/// A completion channel or a context's asynchronous events, which the program reads by itself.
pub(crate) struct EventPipe {
    pipe: Pipe,
    /// The length in bytes of each event on this pipe.
    pub(crate) size: usize,
    /// Every event that may be unread, oldest first. Each begins with its object's user handle.
    events: VecDeque<[u8; 16]>,
    /// How many of `events` have been written to the pipe.
    written: usize,
}

impl EventPipe {
    pub(crate) fn new(pipe: Pipe, size: usize) -> Self {
        Self {
            pipe,
            size,
            events: VecDeque::new(),
            written: 0,
        }
    }

    /// Adds an event, and says whether there was room.
    pub(crate) fn push(&mut self, event: &[u8]) -> bool {
        /// Read events are forgotten in batches, because counting the unread bytes costs a system
        /// call.
        const BATCH: usize = 64;
        if self.written >= BATCH {
            self.keep_last(self.pipe.unread_bytes());
        }
        let has_room = self.events.len() < MAX_EVENTS;
        if has_room {
            let padded = std::array::from_fn(|i| event.get(i).copied().unwrap_or(0));
            self.events.push_back(padded);
            self.flush();
        }
        has_room
    }

    /// Writes the events that found the pipe full.
    pub(crate) fn flush(&mut self) {
        let waiting = self.events.range(self.written..);
        self.written += (waiting.take_while(|event| self.pipe.send(&event[..self.size]))).count();
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.written < self.events.len()
    }

    /// Removes an object's unread events, and returns their number. When libibverbs destroys an
    /// object, it waits until the program has acknowledged all of the object's other events.
    pub(crate) fn withdraw(&mut self, user_handle: u64) -> u32 {
        let is_its = |event: &[u8; 16]| event.starts_with(&user_handle.to_ne_bytes());
        self.keep_last(self.pipe.unread_bytes());
        let taken = (self.events.iter().any(is_its)).then(|| self.pipe.take_back());
        let Some(taken) = taken.flatten() else {
            return 0;
        };
        self.keep_last(taken);
        self.written = 0;
        let before = self.events.len();
        self.events.retain(|event| !is_its(event));
        self.flush();
        (before - self.events.len()) as u32
    }

    /// Forgets the events that were written to the pipe, except those in its last `bytes`.
    fn keep_last(&mut self, bytes: usize) {
        let read = self.written.saturating_sub(bytes.div_ceil(self.size));
        self.events.drain(..read);
        self.written -= read;
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    fn next(reader: &mut File) -> u64 {
        let mut event = [0; 8];
        reader.read_exact(&mut event).unwrap();
        u64::from_ne_bytes(event)
    }

    fn channel(handles: impl IntoIterator<Item = u64>) -> (EventPipe, File) {
        let (pipe, reader) = Pipe::new().unwrap();
        let mut events = EventPipe::new(pipe, 8);
        for handle in handles {
            assert!(events.push(&handle.to_ne_bytes()));
        }
        (events, reader.into())
    }

    #[test]
    fn only_an_objects_unread_events_are_withdrawn() {
        let (mut events, mut reader) = channel([1, 2, 1, 3, 1]);
        assert_eq!(next(&mut reader), 1);
        assert_eq!(events.withdraw(1), 2);
        assert_eq!([next(&mut reader), next(&mut reader)], [2, 3]);
        assert_eq!((events.withdraw(2), events.pipe.unread_bytes()), (0, 0));
    }

    #[test]
    fn events_wait_in_order_for_a_full_pipe_up_to_a_limit() {
        let (mut events, mut reader) = channel(0..MAX_EVENTS as u64);
        assert!(!events.push(&[0; 8]));
        for handle in 0..MAX_EVENTS as u64 {
            if handle % 512 == 0 {
                events.flush();
            }
            assert_eq!(next(&mut reader), handle);
        }
        assert!(!events.has_backlog());
    }
}
