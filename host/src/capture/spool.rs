//! The thread that writes a capture's file, and the bytes that wait for it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::error::Result;

const MAX_QUEUED_BYTES: usize = 32 << 20;
/// How long one write may take at the end, if the caller must not wait for the reader.
const READER_TIMEOUT: Duration = Duration::from_secs(10);
/// A pipe's capacity. Writing in steps of this size lets us see a slow reader's progress.
const PIPE_BYTES: usize = 64 << 10;

pub(super) struct Spool {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    pub(super) is_regular_file: bool,
    /// Whether a full queue blocks the caller. If not, the capture fails.
    pub(super) may_wait: bool,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Vec<u8>>,
    bytes: usize,
    is_closed: bool,
    /// Set when the thread has ended, or when the caller has stopped waiting for it.
    outcome: Option<io::Result<()>>,
}

fn slow_reader_error() -> io::Error {
    io::Error::other("its reader does not keep up; capture to a file, or give --private")
}

impl Spool {
    pub(super) fn start(file: File) -> Result<Self> {
        let is_regular_file = file.metadata().is_ok_and(|it| it.is_file());
        let write_size = if is_regular_file {
            MAX_QUEUED_BYTES
        } else {
            PIPE_BYTES
        };
        let shared = Arc::<(Mutex<Queue>, Condvar)>::default();
        let for_thread = shared.clone();
        crate::sys::spawn("capture", move || {
            let outcome = write_chunks(&file, write_size, &for_thread);
            // A child between `fork` and `exec` would keep the lock after the file is closed.
            let _ = file.unlock();
            drop(file);
            for_thread.0.lock().outcome.get_or_insert(outcome);
            for_thread.1.notify_all();
        })?;
        Ok(Self {
            shared,
            is_regular_file,
            may_wait: true,
        })
    }

    /// Queues `chunk`. An error here is a placeholder: [`finish`](Self::finish) gives the cause.
    pub(super) fn send(&self, chunk: Vec<u8>) -> io::Result<()> {
        let (mut queue, changed) = (self.shared.0.lock(), &self.shared.1);
        while queue.outcome.is_none() && queue.bytes >= MAX_QUEUED_BYTES {
            match self.may_wait {
                true => changed.wait(&mut queue),
                false => queue.outcome = Some(Err(slow_reader_error())),
            }
        }
        if queue.outcome.is_some() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        queue.bytes += chunk.len();
        queue.chunks.push_back(chunk);
        changed.notify_all();
        Ok(())
    }

    /// Waits until the file is written and closed, or a write times out while `may_wait` is false.
    pub(super) fn finish(self) -> io::Result<()> {
        let (mut queue, changed) = (self.shared.0.lock(), &self.shared.1);
        queue.is_closed = true;
        changed.notify_all();
        while queue.outcome.is_none() {
            if changed.wait_for(&mut queue, READER_TIMEOUT).timed_out() && !self.may_wait {
                queue.outcome = Some(Err(slow_reader_error()));
            }
        }
        queue.chunks.clear();
        queue.outcome.take().unwrap_or(Ok(()))
    }
}

fn write_chunks(
    mut file: &File,
    write_size: usize,
    (queue, changed): &(Mutex<Queue>, Condvar),
) -> io::Result<()> {
    loop {
        let mut guard = queue.lock();
        changed.wait_while(&mut guard, |it| it.chunks.is_empty() && !it.is_closed);
        let Some(chunk) = guard.chunks.pop_front() else {
            return Ok(());
        };
        drop(guard);
        for part in chunk.chunks(write_size) {
            file.write_all(part)?;
            queue.lock().bytes -= part.len();
            changed.notify_all();
        }
    }
}
