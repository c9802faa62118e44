//! Relays frames between a guest and the rockfall process that currently listens on a socket.
//!
//! QEMU connects only once, so without a relay the link would end with the first `rockfall serve`.
//! Only complete frames are relayed. A listener that stops reading blocks the guest's transmission,
//! as on a direct link.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// How often to try to connect, since nothing announces that a socket has a new listener.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(20);
const MAX_FRAME_LEN: usize = 1 << 17;

pub(super) struct Relay(Arc<RelayEnds>);

struct RelayEnds {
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
        let shared = Arc::new(RelayEnds {
            guest,
            path,
            far_end: Mutex::new(FarEnd::Absent),
        });
        for direction in [RelayEnds::forward_from_guest, RelayEnds::forward_to_guest] {
            let shared = Arc::clone(&shared);
            thread::spawn(move || direction(&shared));
        }
        Self(shared)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.0.guest.shutdown(Shutdown::Both);
        self.0.disconnect(FarEnd::Stopped);
    }
}

impl RelayEnds {
    fn forward_from_guest(&self) {
        let (mut guest, mut frame) = (BufReader::new(&self.guest), Vec::new());
        while read_frame(&mut guest, &mut frame).is_ok() {
            if let Some(stream) = self.connect() {
                // `forward_to_guest` detects and handles a closed connection.
                let _ = (&*stream).write_all(&frame);
            }
        }
        self.disconnect(FarEnd::Stopped);
    }

    fn forward_to_guest(&self) {
        let mut frame = Vec::new();
        while !matches!(*self.far_end.lock(), FarEnd::Stopped) {
            if let Some(stream) = self.connect() {
                let mut stream = BufReader::new(&*stream);
                while read_frame(&mut stream, &mut frame).is_ok()
                    && (&self.guest).write_all(&frame).is_ok()
                {}
                self.disconnect(FarEnd::Absent);
            }
            thread::sleep(RECONNECT_INTERVAL);
        }
    }

    fn connect(&self) -> Option<Arc<UnixStream>> {
        let mut far_end = self.far_end.lock();
        if let FarEnd::Absent = *far_end {
            *far_end = FarEnd::Connected(UnixStream::connect(&self.path).ok()?.into());
        }
        match &*far_end {
            FarEnd::Connected(stream) => Some(Arc::clone(stream)),
            FarEnd::Absent | FarEnd::Stopped => None,
        }
    }

    fn disconnect(&self, next: FarEnd) {
        let mut far_end = self.far_end.lock();
        match &*far_end {
            FarEnd::Stopped => return,
            FarEnd::Connected(stream) => drop(stream.shutdown(Shutdown::Both)),
            FarEnd::Absent => {}
        }
        *far_end = next;
    }
}

/// Reads an Ethernet frame into `frame`, with QEMU's 4-byte length prefix.
fn read_frame(stream: &mut impl Read, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix)?;
    let len = u32::from_be_bytes(prefix) as usize;
    if len > MAX_FRAME_LEN {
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
