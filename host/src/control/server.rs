//! Accepts control clients, gives each a thread, and disconnects them all at the end.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread::{JoinHandle, Scope};
use std::time::Duration;

use crossbeam::channel::{self, Sender};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::directory::{self, SocketSymlink};
use super::instance::Instance;
use super::protocol::RefusalKind;
use super::session;
use crate::engine::Engine;
use crate::error::{HostError, Result};
use crate::sys::listener::SocketListener;

const MAX_CLIENTS: usize = 64;
/// How long a client has to read its last lines once the server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// The pause after a failed `accept`, which would otherwise spin while descriptors are short.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// A control socket that only its owner can open. Bind it early, so that a bad path is found before
/// any link is touched; clients wait for their greeting until [`serve`](Self::serve).
pub struct ControlServer {
    listener: Arc<SocketListener>,
    _symlink: Option<SocketSymlink>,
    /// Closing the stream tells the thread to end.
    serving: Option<(UnixStream, JoinHandle<()>)>,
}

impl ControlServer {
    /// Listens at `path`, or in the user's runtime folder. A [client](super::ControlClient) that is
    /// given no path finds `path` by a symlink there, if that could be made.
    pub fn bind(path: Option<&Path>) -> Result<Self> {
        let (listener, symlink) = match path {
            // Ignore a failed symlink: the path may have been given for lack of a runtime folder.
            Some(path) => (SocketListener::bind(path)?, SocketSymlink::to(path).ok()),
            None => (SocketListener::bind(&directory::own_path()?)?, None),
        };
        Ok(Self {
            listener: Arc::new(listener),
            _symlink: symlink,
            serving: None,
        })
    }

    /// Where it listens.
    pub fn path(&self) -> &Path {
        self.listener.path()
    }

    /// Serves clients until dropped. Stop the driver first, so that they hear its last events.
    pub fn serve<E: Engine>(mut self, instance: Arc<Instance<E>>) -> Result<Self> {
        let failed = |cause| HostError::cannot("serve the control socket", cause);
        let (stop, stopped) = UnixStream::pair().map_err(failed)?;
        let listener = self.listener.clone();
        let work = move || std::thread::scope(|scope| run(scope, &listener, &stopped, &instance));
        let thread = crate::sys::spawn("control", work)?;
        self.serving = Some((stop, thread));
        Ok(self)
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.serving.take() {
            drop(stop);
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

fn run<'a, E: Engine>(
    scope: &'a Scope<'a, '_>,
    listener: &SocketListener,
    stopped: &UnixStream,
    instance: &'a Instance<E>,
) {
    let (alive, all_gone) = channel::bounded::<()>(0);
    let mut clients: Vec<Weak<UnixStream>> = Vec::new();
    while let Some(stream) = next_client(listener, stopped) {
        clients.retain(|client| client.strong_count() > 0);
        if clients.len() < MAX_CLIENTS {
            clients.push(start_session(scope, instance, stream, alive.clone()));
        } else {
            let why = format!("{MAX_CLIENTS} control clients are connected, which is the limit");
            // This write cannot block, since a new socket's buffer is empty.
            let _ = session::refuse(&stream, RefusalKind::Failed.because(why));
        }
    }
    drop(alive);
    let shut = |how| {
        clients
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|client| _ = client.shutdown(how))
    };
    shut(Shutdown::Read);
    let _ = all_gone.recv_timeout(SHUTDOWN_GRACE);
    shut(Shutdown::Both);
}

fn next_client(listener: &SocketListener, stopped: &UnixStream) -> Option<UnixStream> {
    loop {
        let mut fds =
            [stopped.as_fd(), listener.socket.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut fds, PollTimeout::NONE).is_ok() && fds[0].any() == Some(true) {
            return None;
        }
        match listener.socket.accept() {
            Ok((stream, _)) => return Some(stream),
            Err(_) => std::thread::sleep(ACCEPT_RETRY),
        }
    }
}

fn start_session<'a, E: Engine>(
    scope: &'a Scope<'a, '_>,
    instance: &'a Instance<E>,
    stream: UnixStream,
    alive: Sender<()>,
) -> Weak<UnixStream> {
    let stream = Arc::new(stream);
    let client = Arc::downgrade(&stream);
    let work = move || {
        let _ = session::converse(instance, &stream);
        drop(alive);
    };
    // If no thread can start, the stream is dropped, which disconnects the client.
    let _ = std::thread::Builder::new()
        .name("control-client".into())
        .spawn_scoped(scope, work);
    client
}
