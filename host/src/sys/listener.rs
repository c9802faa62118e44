//! A listening Unix socket that only its owner can open, and that removes its own file.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::sys::stat::{Mode, fchmod};

use crate::error::{HostError, Result};

pub(crate) struct SocketListener {
    /// In non-blocking mode.
    pub(crate) socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl SocketListener {
    /// Listens at `path`. A socket there that nobody listens on is replaced; nothing else is.
    pub(crate) fn bind(path: &Path) -> Result<Self> {
        let action = format!("listen on {}", path.display());
        let refuse = |cause: &str| HostError::Refused(format!("cannot {action}: {cause}"));
        let address = UnixAddr::new(path)
            .map_err(|_| refuse("a socket's path has at most 107 bytes; choose a shorter one"))?;
        match fs::symlink_metadata(path) {
            Ok(file) if !file.file_type().is_socket() => {
                return Err(refuse("it exists and is not a socket; choose another path"));
            }
            Ok(_) if !is_abandoned(path) => {
                let cause = "another process is listening there; stop it or choose another path";
                return Err(HostError::cannot(action, cause));
            }
            Ok(_) => fs::remove_file(path).map_err(|cause| HostError::cannot(&action, cause))?,
            Err(_) => {}
        }
        let listen = || -> std::io::Result<Self> {
            let socket = stream_socket()?;
            // Linux gives the file the mode of the socket, so there is no moment with a wider one.
            fchmod(&socket, Mode::S_IRUSR | Mode::S_IWUSR)?;
            socket::bind(socket.as_raw_fd(), &address)?;
            socket::listen(&socket, Backlog::MAXCONN)?;
            Ok(Self {
                socket: socket.into(),
                path: std::path::absolute(path)?,
                inode: fs::symlink_metadata(path)?.ino(),
            })
        };
        listen().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => refuse("its folder does not exist; create it first"),
            _ => HostError::cannot(&action, cause),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for SocketListener {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            // A file that stays behind is replaced by the next `bind`.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn stream_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)
}

/// Whether nobody listens at `path`, found without blocking on a listener that is busy.
pub(crate) fn is_abandoned(path: &Path) -> bool {
    let connect = || socket::connect(stream_socket()?.as_raw_fd(), &UnixAddr::new(path)?);
    matches!(connect(), Err(Errno::ECONNREFUSED | Errno::ENOENT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_abandoned_socket_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        drop(UnixListener::bind(&path).unwrap());
        let listener = SocketListener::bind(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);

        let error = SocketListener::bind(&path).err().unwrap().to_string();
        assert!(error.contains("another process is listening"), "{error}");
        drop(listener);
        assert!(!path.exists());

        fs::write(&path, "notes").unwrap();
        assert!(matches!(
            SocketListener::bind(&path),
            Err(HostError::Refused(_))
        ));
        assert_eq!(fs::read(&path).unwrap(), b"notes");
    }
}
