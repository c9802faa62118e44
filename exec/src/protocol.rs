//! The messages between the shim and the device. Both compile this file, so it uses only `core`.
//!
//! A request is a [`RequestHeader`] followed by the bytes that the program wrote. The first request on a
//! connection carries descriptors of the process's `/proc/self/mem` and `/proc/self/maps`. Every
//! request except [`INTRODUCE`] and [`WAKE`] gets one [`ReplyHeader`].

/// The name of the device's socket, which is beside the shim.
pub(crate) const SOCKET: &str = "socket";

/// The file mode that marks a descriptor as the device's. Unlike a table of descriptor numbers, a
/// mode survives `dup`, `fork` and `exec`.
pub(crate) const MARK: u32 = 0o1620;
/// The bits of that mode in which an open `uverbsN` has its N.
pub(crate) const NIC_BITS: u32 = 3;
/// The mode that marks a socket which replaces an RDMA netlink socket.
pub(crate) const NETLINK_MARK: u32 = 0o1621;

/// The major and minor numbers of `uverbs0`. Those of `uverbs1` to `uverbs3` follow.
pub(crate) const UVERBS_DEVICE: (u32, u32) = (231, 192);
/// The major and minor numbers of `rdma_cm`.
pub(crate) const UCMA_DEVICE: (u32, u32) = (10, 121);

/// The most bytes that a program may write to the device in one command.
pub(crate) const MAX_COMMAND: usize = 1024;

/// Opens `uverbsN`, with N in the field `inode`: a sealed memfd, which holds the rings and cannot
/// be written to.
pub(crate) const OPEN_UVERBS: u32 = 0;
/// Opens `rdma_cm`: the read end of a pipe, which is readable while there are events.
pub(crate) const OPEN_UCMA: u32 = 1;
pub(crate) const WRITE_UVERBS: u32 = 2;
pub(crate) const WRITE_UCMA: u32 = 3;
/// Replaces a doorbell of the context's stream (see `uverbs/streams.rs`). It has no command, and
/// gets no reply.
pub(crate) const WAKE: u32 = 4;
/// Identifies the process's address space in the field `inode`, so that all connections of a
/// process share one record of its memory. On the first connection, the command may be the
/// address of the marker (see `process/direct.rs`).
pub(crate) const INTRODUCE: u32 = 5;
/// Opens RDMA netlink: one of a pair of sockets.
pub(crate) const OPEN_NETLINK: u32 = 6;
/// Asks the device to update the `hw_counters` files.
pub(crate) const READ_COUNTERS: u32 = 7;

// In each of the following requests, the command is a `PageSpan`.

/// Pages are about to be unmapped. The reply has the first run of them that is registered, if any.
pub(crate) const FIND_UNMAPPED: u32 = 8;
/// Like [`FIND_UNMAPPED`], before `MADV_DONTNEED`. Shared pages survive that, so they are skipped.
pub(crate) const FIND_DISCARDED: u32 = 9;
/// Like [`FIND_UNMAPPED`], for the whole mapping that contains the address.
pub(crate) const FIND_DETACHED: u32 = 10;
/// Pages are about to move. Until they have, their destination can be neither read nor written.
pub(crate) const BEGIN_MOVE: u32 = 11;
/// The pages have moved, and only their regions still use them.
pub(crate) const END_STALE_MOVE: u32 = 12;
/// The pages have moved, as the program asked with `mremap`.
pub(crate) const END_MOVE: u32 = 13;
/// The pages have not moved.
pub(crate) const CANCEL_MOVE: u32 = 14;
/// Asks for more stale pages to unmap. The reply is a [`RELEASE`] if there are any.
pub(crate) const COLLECT: u32 = 15;
/// The pages are newly mapped. Any registered pages at these addresses were unmapped without the
/// shim's knowledge.
pub(crate) const MAPPED: u32 = 16;

/// A [`WRITE_UVERBS`] to which the device may reply with [`PROBE_READING`] or [`PROBE_WRITING`].
pub(crate) const WRITE_OR_PROBE: u32 = 17;
/// The same command again, after the probe has found the pages usable. If the probe fails, as it
/// always does before Linux 5.14, the shim sends a plain [`WRITE_UVERBS`].
pub(crate) const WRITE_PROBED: u32 = 18;

/// The start of a run of pages, its length, and its destination if it moves.
pub(crate) type PageSpan = [u64; 3];

/// The offset in an open `uverbsN` of the handle of its stream, the QP whose doorbells need no
/// reply. The handle is 0 if there is no stream.
pub(crate) const STREAM_OFFSET: usize = 0;
/// One doorbell in this many waits for a reply even on a stream. Otherwise a program that shares a
/// CPU with the device would fill its queue, and then spin while the device needs the CPU.
pub(crate) const DOORBELLS_PER_ANSWER: u32 = 16;

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct RequestHeader {
    pub(crate) operation: u32,
    /// The descriptor that was written to, and its inode. Some operations use `inode` otherwise.
    pub(crate) fd: i32,
    pub(crate) inode: u64,
}

/// The command is done. If the reply carries a descriptor, the shim writes its number to the
/// address `value`. If `length` is not 0, that many bytes from `value` are registered.
pub(crate) const DONE: u64 = 0;
/// The command failed with the errno `value`.
pub(crate) const FAILED: u64 = 1;
/// Read a byte from the descriptor, which may block, and then ask again.
pub(crate) const WAIT: u64 = 2;
/// The command refers to the descriptor `value`. Ask again, with that descriptor attached.
pub(crate) const NEED_FD: u64 = 3;
/// The command is done, and no region uses the `length` stale bytes at `value` now. Unmap them.
pub(crate) const RELEASE: u64 = 4;
/// Find out whether the `length` bytes at `value` can be read, and ask again.
pub(crate) const PROBE_READING: u64 = 5;
/// Find out whether the `length` bytes at `value` can be written, and ask again.
pub(crate) const PROBE_WRITING: u64 = 6;

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ReplyHeader {
    pub(crate) outcome: u64,
    pub(crate) value: u64,
    pub(crate) length: u64,
}
