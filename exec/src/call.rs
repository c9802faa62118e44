//! One command of a program, its result, and the state that it may act on.

use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use nix::errno::Errno;
use rockfall_clock::Instant;
use rockfall_device::Node;
use rockfall_device::cm::{self, Gsi};
use rockfall_device::verbs::{self, Transport};
use rockfall_fault::{DelayedCall, ImposedCmEvent, Owner};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::AdapterPort;
use crate::job::JobTable;
use crate::pipe::Inode;
use crate::process::VerbsProcess;
use crate::server::ShimServer;
use crate::staging::Staging;
use crate::topology::Topology;

/// The state that uverbs and ucma share.
pub(crate) struct Core {
    pub(crate) now: Instant,
    pub(crate) node: Node,
    /// The port of a job that is on no node: it has the machine's addresses, or the link's.
    pub(crate) plain_port: AdapterPort,
    pub(crate) topology: Topology,
    pub(crate) server: ShimServer,
    pub(crate) staging: Staging,
    pub(crate) jobs: JobTable,
}

impl Core {
    pub(crate) fn verbs(&mut self) -> &mut Transport {
        self.node.device_mut().verbs()
    }

    pub(crate) fn gsi(&mut self) -> &mut Gsi {
        self.node.device_mut().gsi()
    }

    /// Whether programs get hardware's statuses and events where rxe's differ.
    pub(crate) fn imitates_mlx5(&self) -> bool {
        self.node.device().config().profile == verbs::Profile::Mlx5
    }
}

/// Why a command is not done.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unfinished {
    Failed(Errno),
    /// A rule holds the command.
    Delayed(DelayedCall),
    /// The rdma_cm channel has no event yet, so the shim must wait and ask again.
    Wait,
    /// The command refers to this descriptor of the program, which the shim must send.
    NeedsFd(RawFd),
    /// The shim must first check that the program can read these pages.
    ProbeReading(Range<u64>),
    /// The shim must first check that the program can write these pages.
    ProbeWriting(Range<u64>),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Unfinished>;

impl From<Errno> for Unfinished {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

impl From<verbs::VerbsError> for Unfinished {
    fn from(error: verbs::VerbsError) -> Self {
        Self::Failed(match error {
            verbs::VerbsError::Busy { .. } => Errno::EBUSY,
            verbs::VerbsError::Exhausted { .. } | verbs::VerbsError::QueueFull(_) => Errno::ENOMEM,
            verbs::VerbsError::Memory(_) => Errno::EFAULT,
            _ => Errno::EINVAL,
        })
    }
}

impl From<cm::GsiError> for Unfinished {
    fn from(error: cm::GsiError) -> Self {
        Self::Failed(match error {
            cm::GsiError::ServiceInUse(_) => Errno::EADDRINUSE,
            cm::GsiError::Limit { .. } => Errno::ENOMEM,
            _ => Errno::EINVAL,
        })
    }
}

/// Fails with `EINVAL` unless `holds`.
pub(crate) fn require(holds: bool) -> Result {
    holds.then_some(()).ok_or(Errno::EINVAL.into())
}

pub(crate) struct VerbsCall {
    pub(crate) owner: Owner,
    pub(crate) process: Arc<VerbsProcess>,
    /// The file that the command was written to.
    pub(crate) file: Inode,
    /// The length of the program's buffer for the response.
    pub(crate) room: usize,
    /// The descriptor that the command names.
    pub(crate) passed_fd: Option<OwnedFd>,
    /// Whether the shim has checked the protections of the pages that the command registers.
    pub(crate) is_probed: bool,
    /// The rdma_cm event, with its errno, that a rule substitutes for the event of success.
    pub(crate) imposed: Option<(ImposedCmEvent, i32)>,
    pub(crate) reply_data: ReplyData,
}

/// What the reply to a successful command carries.
#[derive(Default)]
pub(crate) enum ReplyData {
    #[default]
    Nothing,
    /// A descriptor for the program, and the address at which it wants the number.
    Descriptor(OwnedFd, u64),
    /// Registered addresses, which the shim must watch or move aside.
    Pinned(Range<u64>),
    /// Stale pages that no region uses any more.
    Released(Range<u64>),
}

/// Reads a command's structure from the start of `body`. Fails with `ENOSPC` if that is too short.
pub(crate) fn read<T: FromBytes>(body: &[u8]) -> Result<T> {
    Ok(T::read_from_prefix(body).or(Err(Errno::ENOSPC))?.0)
}

/// Like [`read`], for a command whose last `optional` bytes are left out by old libraries.
pub(crate) fn read_short<T: FromBytes + IntoBytes>(body: &[u8], optional: usize) -> Result<T> {
    let mut command = T::new_zeroed();
    let len = body.len().min(size_of::<T>());
    require(len + optional >= size_of::<T>())?;
    command.as_mut_bytes()[..len].copy_from_slice(&body[..len]);
    Ok(command)
}

impl VerbsCall {
    /// Writes as much of the response as the program has room for.
    pub(crate) fn respond(
        &self,
        address: u64,
        response: &(impl IntoBytes + Immutable + ?Sized),
    ) -> Result {
        let bytes = response.as_bytes();
        Ok((self.process).write(address, &bytes[..bytes.len().min(self.room)])?)
    }

    /// Like [`Self::respond`], for a response that is followed by rxe's driver-specific part.
    pub(crate) fn respond_with(
        &self,
        address: u64,
        response: &(impl IntoBytes + Immutable),
        driver: &(impl IntoBytes + Immutable),
    ) -> Result {
        self.respond(
            address,
            &[response.as_bytes(), driver.as_bytes()].concat()[..],
        )
    }

    /// The file of the descriptor that the command names.
    pub(crate) fn named_file(&self) -> Result<Inode> {
        Ok(Inode::of(self.passed_fd.as_ref().ok_or(Errno::EBADF)?)?)
    }
}
