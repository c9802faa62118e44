//! The sockets and pipes that lead to programs, behind one epoll descriptor. Nothing here blocks.

mod connection;
mod descriptors;

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, sockopt};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::geteuid;
use rockfall_fault::Owner;
use rustc_hash::FxHashMap;

use self::connection::{ProcessTable, ShimConnection};
use self::descriptors::send_with_fd;
pub(crate) use self::descriptors::{receive_descriptor, send_descriptor, wait_readable};
use crate::pipe::{Inode, Pipe};
use crate::process::VerbsProcess;
use crate::protocol::{self, MAX_COMMAND, NETLINK_MARK};

/// How many descriptors are looked at in one turn.
const EVENTS_PER_TURN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FdToken(u64);

/// The object that is destroyed when programs have closed a pipe.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PipeObject {
    /// A context lives as long as the pipe for its asynchronous events.
    Context(Inode),
    CompletionChannel(Inode),
    CmChannel(Inode),
}

enum WatchedFd {
    Listener(UnixListener),
    Connection(ShimConnection),
    /// A netlink socket, with the replies that wait for room. No request is read until they are
    /// sent.
    Netlink(OwnedFd, VecDeque<Vec<u8>>),
    Pipe(PipeObject),
}

pub(crate) struct ShimRequest {
    pub(crate) token: FdToken,
    pub(crate) owner: Owner,
    pub(crate) process: Arc<VerbsProcess>,
    pub(crate) header: protocol::RequestHeader,
    pub(crate) command: Vec<u8>,
    pub(crate) passed_fd: Option<OwnedFd>,
}

pub(crate) struct ShimReply {
    pub(crate) token: FdToken,
    pub(crate) header: protocol::ReplyHeader,
    pub(crate) fd: Option<OwnedFd>,
}

/// The result of one poll. Handle `closed` first: a program that closes a file and then makes a
/// request expects the file to be gone.
#[derive(Default)]
pub(crate) struct ServerEvents {
    pub(crate) closed: Vec<PipeObject>,
    pub(crate) requests: Vec<ShimRequest>,
    /// Datagrams of RDMA netlink.
    pub(crate) queries: Vec<(FdToken, Owner, Vec<u8>)>,
}

pub(crate) struct ServerPoller(Epoll);

impl AsFd for ServerPoller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

pub(crate) struct ShimServer {
    pub(crate) poller: Arc<ServerPoller>,
    watched: FxHashMap<FdToken, (Owner, WatchedFd)>,
    processes: ProcessTable,
    next_token: u64,
    /// How many connections and pipes each job has.
    held: FxHashMap<Owner, u64>,
    /// The limit on `held` for one job. A connection takes three descriptors, so a quarter of our
    /// descriptors stays free for other jobs.
    most_held: u64,
    /// When no descriptor is left, this one is closed so that a connection can be accepted and
    /// refused.
    spare: Option<File>,
}

impl ShimServer {
    pub(crate) fn new() -> Result<Self, Errno> {
        Ok(Self {
            poller: Arc::new(ServerPoller(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?)),
            watched: FxHashMap::default(),
            processes: ProcessTable::default(),
            next_token: 0,
            held: FxHashMap::default(),
            most_held: getrlimit(Resource::RLIMIT_NOFILE)?.0 / 4,
            spare: File::open("/dev/null").ok(),
        })
    }

    pub(crate) fn listen(&mut self, owner: Owner, socket: OwnedFd) -> Result<FdToken, Errno> {
        let token = self.register(&socket, EpollFlags::EPOLLIN)?;
        (self.watched).insert(token, (owner, WatchedFd::Listener(socket.into())));
        Ok(token)
    }

    pub(crate) fn stop_listening(&mut self, token: FdToken) {
        self.watched.remove(&token);
    }

    /// Whether any program of the job has a connection or a file.
    pub(crate) fn is_held_by(&self, owner: Owner) -> bool {
        self.held.contains_key(&owner)
    }

    pub(crate) fn is_connected(&self, token: FdToken) -> bool {
        self.watched.contains_key(&token)
    }

    /// The processes of a job that now have a connection to the device, or a registered region.
    pub(crate) fn pids(&self, owner: Owner) -> Vec<u32> {
        self.processes.pids(owner)
    }

    /// A pipe, and its read end for the program. Keep the pipe until [`poll`](Self::poll) reports
    /// it closed.
    pub(crate) fn pipe(
        &mut self,
        owner: Owner,
        object: impl FnOnce(Inode) -> PipeObject,
    ) -> Result<(Pipe, OwnedFd), Errno> {
        self.check_job_limit(owner)?;
        let (pipe, reader) = Pipe::new()?;
        let token = self.register(&pipe, EpollFlags::empty())?;
        self.hold(token, owner, WatchedFd::Pipe(object(pipe.inode)));
        Ok((pipe, reader))
    }

    /// The program's end of a socket that replaces an RDMA netlink socket.
    pub(crate) fn netlink(&mut self, owner: Owner) -> Result<OwnedFd, Errno> {
        self.check_job_limit(owner)?;
        let (kind, flags) = (SockType::SeqPacket, SockFlag::SOCK_CLOEXEC);
        let (ours, theirs) = socket::socketpair(AddressFamily::Unix, kind, None, flags)?;
        fchmod(&theirs, Mode::from_bits_truncate(NETLINK_MARK))?;
        let token = self.register(&ours, EpollFlags::EPOLLIN)?;
        self.hold(token, owner, WatchedFd::Netlink(ours, VecDeque::new()));
        Ok(theirs)
    }

    /// Queues netlink replies, and sends as much of the queue as the socket has room for.
    pub(crate) fn answer(&mut self, token: FdToken, datagrams: Vec<Vec<u8>>) {
        let Some((_, WatchedFd::Netlink(socket, waiting))) = self.watched.get_mut(&token) else {
            return;
        };
        waiting.extend(datagrams);
        let interest = loop {
            match waiting
                .front()
                .map(|next| send_with_fd(&*socket, next, None))
            {
                None => break EpollFlags::EPOLLIN,
                Some(Ok(())) => _ = waiting.pop_front(),
                Some(Err(Errno::EAGAIN)) => break EpollFlags::EPOLLOUT,
                Some(Err(_)) => return self.forget(token),
            }
        };
        let mut event = EpollEvent::new(interest, token.0);
        if self.poller.0.modify(&*socket, &mut event).is_err() {
            self.forget(token);
        }
    }

    pub(crate) fn poll(&mut self) -> ServerEvents {
        let mut ready = [EpollEvent::empty(); EVENTS_PER_TURN];
        let count = self.poller.0.wait(&mut ready, EpollTimeout::ZERO);
        let mut events = ServerEvents::default();
        for event in &ready[..count.unwrap_or(0)] {
            let token = FdToken(event.data());
            match self.watched.get_mut(&token) {
                Some((_, WatchedFd::Listener(_))) => self.accept(token),
                Some((owner, WatchedFd::Connection(connection))) => {
                    match connection.receive(token, *owner, &mut self.processes) {
                        Ok(request) => events.requests.push(request),
                        Err(Errno::EAGAIN | Errno::EINTR) => {}
                        Err(_) => self.forget(token),
                    }
                }
                Some((owner, WatchedFd::Netlink(socket, waiting))) if waiting.is_empty() => {
                    let mut query = [0; MAX_COMMAND];
                    match socket::recv(socket.as_raw_fd(), &mut query, MsgFlags::MSG_DONTWAIT) {
                        Ok(len @ 1..) => {
                            events.queries.push((token, *owner, query[..len].to_vec()))
                        }
                        Err(Errno::EAGAIN | Errno::EINTR) => {}
                        _ => self.forget(token),
                    }
                }
                Some((_, WatchedFd::Netlink(..))) => self.answer(token, Vec::new()),
                Some(&mut (_, WatchedFd::Pipe(object))) => {
                    events.closed.push(object);
                    self.forget(token);
                }
                None => {}
            }
        }
        events
    }

    pub(crate) fn reply(&mut self, ShimReply { token, header, fd }: ShimReply) {
        let Some((_, WatchedFd::Connection(connection))) = self.watched.get(&token) else {
            return;
        };
        let bytes = [header.outcome, header.value, header.length].map(u64::to_ne_bytes);
        let fd = fd.as_ref().map(AsFd::as_fd);
        if send_with_fd(&connection.socket, bytes.as_flattened(), fd).is_err() {
            self.forget(token);
        }
    }

    fn accept(&mut self, token: FdToken) {
        let Some(&(owner, WatchedFd::Listener(ref listener))) = self.watched.get(&token) else {
            return;
        };
        let Ok((socket, _)) = listener.accept() else {
            self.spare = None;
            drop(listener.accept());
            self.spare = File::open("/dev/null").ok();
            return;
        };
        let peer = socket::getsockopt(&socket, sockopt::PeerCredentials);
        if let Ok(peer) = peer
            && peer.uid() == geteuid().as_raw()
            && self.check_job_limit(owner).is_ok()
            && let Ok(token) = self.register(&socket, EpollFlags::EPOLLIN)
        {
            let connection = ShimConnection::new(socket.into(), peer.pid() as u32);
            self.hold(token, owner, WatchedFd::Connection(connection));
        }
    }

    fn check_job_limit(&self, owner: Owner) -> Result<(), Errno> {
        match self.held.get(&owner) {
            Some(&held) if held >= self.most_held => Err(Errno::EMFILE),
            _ => Ok(()),
        }
    }

    fn register(&mut self, fd: impl AsFd, flags: EpollFlags) -> Result<FdToken, Errno> {
        self.next_token += 1;
        let event = EpollEvent::new(flags, self.next_token);
        (self.poller.0.add(fd, event)).map(|()| FdToken(self.next_token))
    }

    fn hold(&mut self, token: FdToken, owner: Owner, watched: WatchedFd) {
        *self.held.entry(owner).or_default() += 1;
        self.watched.insert(token, (owner, watched));
    }

    fn forget(&mut self, token: FdToken) {
        if let Some((owner, _)) = self.watched.remove(&token)
            && let Some(held) = self.held.get_mut(&owner)
        {
            *held -= 1;
            if *held == 0 {
                self.held.remove(&owner);
            }
        }
    }
}
