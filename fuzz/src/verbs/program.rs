//! Imitates a program and its shim.
//!
//! The device writes to any address that a command names. So the device gets the memory of an idle
//! child process, not the fuzzer's own.

use std::fs::{self, File};
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
    UnixAddr,
};
use rockfall_clock::Instant;
use rockfall_exec::{Adapter, JobOptions};
use rockfall_host::Engine;

use super::protocol;
use crate::script::Step;

/// The first byte of a step. Each comment lists the step's further bytes in brackets.
pub(super) mod op {
    /// Writes a command to `uverbs0` (which of the program's files it names, its bytes).
    pub(in crate::verbs) const UVERBS: u8 = 0;
    /// Writes a command to `rdma_cm` (which file to write to, which file it names, its bytes).
    pub(in crate::verbs) const UCMA: u8 = 1;
    /// Writes in the rings (which page, a word for where in it, the bytes).
    pub(in crate::verbs) const RING: u8 = 2;
    /// Opens `rdma_cm`.
    pub(in crate::verbs) const OPEN: u8 = 3;
    /// Reads a file or closes it (which file, which of the two).
    pub(in crate::verbs) const FILE: u8 = 4;
    /// Lets time pass (log2 of the nanoseconds).
    pub(in crate::verbs) const WAIT: u8 = 5;
    /// Adds a rule (its text).
    pub(in crate::verbs) const RULE: u8 = 6;
}

/// In a step, the `MEMORY_BYTES` addresses from this one on stand for the child's spare memory.
pub(super) const FAKE_BASE: u64 = 0x5a5a_5a5a_5a5a_0000;
const MEMORY_BYTES: u64 = 1 << 15;

struct IdleChild {
    /// The child exits when its standard input closes.
    _child: Child,
    memory: File,
    map: File,
    /// The lowest address of the child's stack, where the memory is unused.
    spare: u64,
}

static IDLE_CHILD: LazyLock<Mutex<IdleChild>> = LazyLock::new(|| {
    let mut cat = Command::new("cat");
    let mut child = (cat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
    child.stdin.as_ref().unwrap().write_all(b".").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let [memory, map] = ["mem", "maps"].map(|name| format!("/proc/{}/{name}", child.id()));
    let mappings = fs::read_to_string(&map).unwrap();
    let stack = mappings.lines().find(|line| line.ends_with("[stack]"));
    let (start, _) = stack.unwrap().split_once('-').unwrap();
    Mutex::new(IdleChild {
        _child: child,
        memory: File::options().read(true).write(true).open(memory).unwrap(),
        map: File::open(map).unwrap(),
        spare: u64::from_str_radix(start, 16).unwrap(),
    })
});

pub(super) struct Program {
    adapter: Adapter,
    now: Instant,
    idle_child: MutexGuard<'static, IdleChild>,
    socket: OwnedFd,
    /// In the order of opening. The first is `uverbs0`.
    files: Vec<File>,
    /// The netlink socket, once it is open. A socket cannot be opened again through `/proc`.
    netlink: Option<RawFd>,
}

impl Program {
    pub(super) fn start() -> Self {
        // The device writes to pipes that may have no reader. Rust's `main` ignores that signal, but
        // libFuzzer's does not.
        SigSet::from(Signal::SIGPIPE).thread_block().unwrap();
        let idle_child = IDLE_CHILD.lock().unwrap_or_else(PoisonError::into_inner);
        (idle_child
            .memory
            .write_all_at(&[0; MEMORY_BYTES as usize], idle_child.spare))
        .unwrap();
        let mut adapter = super::adapter(Adapter::abilities(None));
        let job = adapter.admit(Instant::ZERO, JobOptions::default()).unwrap();
        let (family, kind) = (AddressFamily::Unix, SockType::SeqPacket);
        let socket = socket::socket(family, kind, SockFlag::SOCK_NONBLOCK, None).unwrap();
        let address = UnixAddr::new(&job.folder.join(protocol::SOCKET)).unwrap();
        socket::connect(socket.as_raw_fd(), &address).unwrap();
        let introduction = [&idle_child.memory, &idle_child.map].map(File::as_raw_fd);
        let mut program = Self {
            adapter,
            now: Instant::ZERO,
            idle_child,
            socket,
            files: Vec::new(),
            netlink: None,
        };
        program.advance();
        assert!(program.ask(protocol::OPEN_UVERBS, 0, &[], &introduction));
        program
    }

    /// Performs a step, and returns whether it succeeded.
    pub(super) fn run(&mut self, step: &mut Step) -> bool {
        let files = self.files.len();
        match step.byte() % 7 {
            op::UVERBS => self.write(protocol::WRITE_UVERBS, 0, step),
            op::UCMA => self.write(protocol::WRITE_UCMA, step.index(files), step),
            op::RING => {
                let offset = u64::from(step.byte()) * 4096 + u64::from(step.word());
                (self.files[0].write_all_at(&self.relocated(step.rest()), offset)).is_ok()
            }
            op::OPEN => self.ask(protocol::OPEN_UCMA, 0, &[], &[]),
            op::FILE => match (step.index(files), step.flag()) {
                (0, _) => false,
                (file, false) => self.files[file].read(&mut [0; 16]).is_ok(),
                (file, true) => {
                    self.files.remove(file);
                    true
                }
            },
            op::WAIT => {
                self.now += Duration::from_nanos(1 << (step.byte() % 34));
                self.advance();
                true
            }
            _ => {
                let rule = String::from_utf8_lossy(step.rest()).parse();
                rule.is_ok_and(|rule| self.adapter.faults_mut().add(self.now, rule).is_ok())
            }
        }
    }

    /// Sends a datagram to RDMA netlink, and returns the replies.
    pub(super) fn query(&mut self, datagram: &[u8]) -> Vec<Vec<u8>> {
        if self.netlink.is_none() {
            assert!(self.ask(protocol::OPEN_NETLINK, 0, &[], &[]));
        }
        let socket = self.netlink.unwrap();
        socket::send(socket, datagram, MsgFlags::MSG_DONTWAIT).unwrap();
        self.advance();
        let mut reply = vec![0; 1 << 16];
        let receive = || {
            let len = socket::recv(socket, &mut reply, MsgFlags::MSG_DONTWAIT).ok()?;
            (len > 0).then(|| reply[..len].to_vec())
        };
        std::iter::from_fn(receive).collect()
    }

    /// The bytes at `FAKE_BASE`, where the seeds ask the device to write its responses.
    pub(super) fn response(&self) -> [u8; 512] {
        let mut bytes = [0; 512];
        (self
            .idle_child
            .memory
            .read_exact_at(&mut bytes, self.idle_child.spare))
        .unwrap();
        bytes
    }

    pub(super) fn rings(&self) -> &File {
        &self.files[0]
    }

    pub(super) fn assert_nothing_outlives_it(self) {
        let (mut adapter, mut now) = (self.adapter, self.now);
        drop((self.socket, self.files));
        self.netlink.map(nix::unistd::close).transpose().unwrap();
        adapter.faults_mut().clear(now);
        for _ in 0..1000 {
            adapter.advance(now, &mut [], &mut ());
            match adapter.next_deadline() {
                Some(due) => now = now.max(due),
                None => break,
            }
        }
        let mut counters = adapter.counters();
        counters.retain(|&(name, count)| name.ends_with("_objects") && count > 0);
        assert_eq!(counters, []);
    }

    fn write(&mut self, operation: u32, file: usize, step: &mut Step) -> bool {
        let named = self.files[step.index(self.files.len())].as_raw_fd();
        let inode = self.files[file].metadata().unwrap().ino();
        let command = self.relocated(step.rest());
        self.ask(operation, inode, &command, &[named])
    }

    fn relocated(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for word in bytes.as_chunks_mut().0 {
            let offset = u64::from_ne_bytes(*word).wrapping_sub(FAKE_BASE);
            if offset < MEMORY_BYTES {
                *word = (self.idle_child.spare + offset).to_ne_bytes();
            }
        }
        bytes
    }

    fn advance(&mut self) {
        self.adapter.advance(self.now, &mut [], &mut ());
    }

    fn ask(&mut self, operation: u32, inode: u64, command: &[u8], fds: &[RawFd]) -> bool {
        let header = [&operation.to_ne_bytes()[..], &[0; 4], &inode.to_ne_bytes()].concat();
        let command = &command[..command.len().min(protocol::MAX_COMMAND)];
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::empty());
        let parts = [&header, command].map(IoSlice::new);
        let rights = [ControlMessage::ScmRights(fds)];
        socket::sendmsg::<()>(socket, &parts, &rights, flags, None).unwrap();
        self.advance();

        let (mut reply, mut control) = ([[0; 8]; 2], nix::cmsg_space!(RawFd));
        let mut parts = [IoSliceMut::new(reply.as_flattened_mut())];
        let message = socket::recvmsg::<()>(socket, &mut parts, Some(&mut control), flags);
        let message = message.expect("each request gets a reply");
        for control in message.cmsgs().unwrap() {
            match control {
                ControlMessageOwned::ScmRights(fds) if operation == protocol::OPEN_NETLINK => {
                    self.netlink = Some(fds[0]);
                }
                ControlMessageOwned::ScmRights(fds) => {
                    let is_writable = operation == protocol::OPEN_UVERBS;
                    (self.files).extend(fds.into_iter().map(|fd| reopen(fd, is_writable)));
                }
                _ => {}
            }
        }
        u64::from_ne_bytes(reply[0]) == protocol::DONE
    }
}

/// Takes a descriptor over by opening it again, which needs no `unsafe`.
fn reopen(fd: RawFd, is_writable: bool) -> File {
    let mut options = File::options();
    options.read(true).write(is_writable);
    options.custom_flags(OFlag::O_NONBLOCK.bits());
    let file = options.open(format!("/proc/self/fd/{fd}")).unwrap();
    nix::unistd::close(fd).unwrap();
    file
}
