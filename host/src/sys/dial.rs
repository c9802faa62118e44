//! Connecting to a Unix socket with a timeout, since its owner may be suspended or hung.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};

/// Connects. If the listener's backlog stays full for `timeout`, returns `WouldBlock`. The same
/// timeout holds for every write.
pub(crate) fn dial(path: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let (address, flags) = (UnixAddr::new(path)?, SockFlag::SOCK_CLOEXEC);
    let socket = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    let stream = UnixStream::from(socket);
    stream.set_write_timeout(Some(timeout))?;
    loop {
        match socket::connect(stream.as_raw_fd(), &address) {
            Err(Errno::EINTR) => {}
            result => return Ok(result.map(|()| stream)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn connecting_to_a_full_backlog_times_out() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        socket::listen(&listener, socket::Backlog::new(0).unwrap()).unwrap();
        let timeout = Duration::from_millis(10);
        let _first = dial(&path, timeout).unwrap();
        let second = dial(&path, timeout).unwrap_err();
        assert_eq!(second.kind(), io::ErrorKind::WouldBlock);
    }
}
