//! Carries frames between a guest and whichever rockfall is listening at the moment.
//!
//! QEMU connects once, so by itself a guest could not outlast one `rockfall serve`. Frames cross
//! whole, and a listener that stops reading stops the guest, as it would on a direct link.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// Nothing tells a client that a socket has gained a listener.
const REDIAL: Duration = Duration::from_millis(20);
const MAX_FRAME: usize = 1 << 17;

pub(super) struct Relay(Arc<Shared>);

struct Shared {
    guest: UnixStream,
    path: PathBuf,
    far_end: Mutex<FarEnd>,
}

enum FarEnd {
    Absent,
    Connected(Arc<UnixStream>),
    Stopped,
}

impl Relay {
    pub(super) fn start(guest: UnixStream, path: PathBuf) -> Self {
        let shared = Arc::new(Shared {
            guest,
            path,
            far_end: Mutex::new(FarEnd::Absent),
        });
        for direction in [Shared::carry_out, Shared::carry_in] {
            let shared = Arc::clone(&shared);
            thread::spawn(move || direction(&shared));
        }
        Self(shared)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.0.guest.shutdown(Shutdown::Both);
        self.0.hang_up(FarEnd::Stopped);
    }
}

impl Shared {
    fn carry_out(&self) {
        let (mut guest, mut frame) = (BufReader::new(&self.guest), Vec::new());
        while read_frame(&mut guest, &mut frame).is_ok() {
            if let Some(stream) = self.dial() {
                // The other direction sees a listener go.
                let _ = (&*stream).write_all(&frame);
            }
        }
        self.hang_up(FarEnd::Stopped);
    }

    fn carry_in(&self) {
        let mut frame = Vec::new();
        while !matches!(*self.far_end(), FarEnd::Stopped) {
            if let Some(stream) = self.dial() {
                let mut stream = BufReader::new(&*stream);
                while read_frame(&mut stream, &mut frame).is_ok()
                    && (&self.guest).write_all(&frame).is_ok()
                {}
                self.hang_up(FarEnd::Absent);
            }
            thread::sleep(REDIAL);
        }
    }

    fn dial(&self) -> Option<Arc<UnixStream>> {
        let mut far_end = self.far_end();
        if let FarEnd::Absent = *far_end {
            *far_end = FarEnd::Connected(UnixStream::connect(&self.path).ok()?.into());
        }
        match &*far_end {
            FarEnd::Connected(stream) => Some(Arc::clone(stream)),
            FarEnd::Absent | FarEnd::Stopped => None,
        }
    }

    fn hang_up(&self, next: FarEnd) {
        let mut far_end = self.far_end();
        match &*far_end {
            FarEnd::Stopped => return,
            FarEnd::Connected(stream) => drop(stream.shutdown(Shutdown::Both)),
            FarEnd::Absent => {}
        }
        *far_end = next;
    }

    fn far_end(&self) -> MutexGuard<'_, FarEnd> {
        self.far_end.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Reads a frame, with the length before it.
fn read_frame(stream: &mut impl Read, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix)?;
    let len = u32::from_be_bytes(prefix) as usize;
    if len > MAX_FRAME {
        return Err(io::ErrorKind::InvalidData.into());
    }
    frame.resize(prefix.len() + len, 0);
    frame[..prefix.len()].copy_from_slice(&prefix);
    stream.read_exact(&mut frame[prefix.len()..])
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn half_a_frame_from_a_dead_listener_never_reaches_the_guest() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("link");
        let (mut guest, ours) = UnixStream::pair().unwrap();
        let _relay = Relay::start(ours, path.clone());
        let listener = UnixListener::bind(path).unwrap();
        let accept = || listener.accept().unwrap().0;

        accept().write_all(b"\0\0\0\x03one\0\0\0\x03tw").unwrap();
        let mut second = accept();
        second.write_all(b"\0\0\0\x05three").unwrap();
        let mut arrived = [0; 16];
        guest.read_exact(&mut arrived).unwrap();
        assert_eq!(&arrived, b"\0\0\0\x03one\0\0\0\x05three");

        guest.write_all(b"\0\0\0\x02hi").unwrap();
        drop(guest);
        let mut arrived = Vec::new();
        second.read_to_end(&mut arrived).unwrap();
        assert_eq!(arrived, b"\0\0\0\x02hi");
    }
}
