//! Registered memory: what backs it, its handles, and who may do what to it.

pub(crate) mod keys;
pub(crate) mod region;
pub(crate) mod window;

use rockfall_wire::{Lkey, Rkey};

use crate::{Remote, Sge};

/// The memory behind a region is gone or protected, as when its process has unmapped it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the memory behind the region cannot be reached: keep it mapped while it is registered")]
pub struct MemoryFault;

/// The bytes behind a memory region, which may belong to another process.
///
/// The transport never passes a range that ends beyond [`Memory::size`].
pub trait Memory: Send {
    /// The memory's length in bytes, asked once at registration.
    fn size(&self) -> u64;

    /// Copies out the bytes at `offset`.
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), MemoryFault>;

    /// Copies in the bytes at `offset`.
    fn write(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault>;

    /// Like `read`, for one packet of a message that continues for `rest` more bytes. The memory
    /// may read those ahead, for later packets of the same `poll_transmit`.
    fn read_part(&self, offset: u64, into: &mut [u8], _rest: u64) -> Result<(), MemoryFault> {
        self.read(offset, into)
    }

    /// Like `write`, when the message needs a further write to this memory to succeed. The memory
    /// may delay storing until that write, which must then report any failure.
    fn write_part(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        self.write(offset, from)
    }

    /// Copies in the end of an RDMA WRITE. Memory that a program can poll must store the last
    /// aligned word last, and atomically.
    fn write_tail(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        self.write(offset, from)
    }
}

impl Memory for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), MemoryFault> {
        into.copy_from_slice(self.get(span(offset, into.len())?).ok_or(MemoryFault)?);
        Ok(())
    }

    fn write(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        let bytes = self.get_mut(span(offset, from.len())?).ok_or(MemoryFault)?;
        bytes.copy_from_slice(from);
        Ok(())
    }
}

fn span(offset: u64, len: usize) -> Result<std::ops::Range<usize>, MemoryFault> {
    let start = usize::try_from(offset).map_err(|_| MemoryFault)?;
    Ok(start..start.checked_add(len).ok_or(MemoryFault)?)
}

bitflags::bitflags! {
    /// What a region, a window or a QP allows. The values are libibverbs'.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        /// Receives, READ responses and atomic results may land here.
        const LOCAL_WRITE = 1;
        /// The peer may WRITE and ATOMIC WRITE.
        const REMOTE_WRITE = 1 << 1;
        /// The peer may READ.
        const REMOTE_READ = 1 << 2;
        /// The peer may compare and swap, and fetch and add.
        const REMOTE_ATOMIC = 1 << 3;
        /// Windows may be bound to the region.
        const MW_BIND = 1 << 4;
        /// The peer addresses a type 2 window by offset.
        const ZERO_BASED = 1 << 5;
        /// The peer may FLUSH for visibility.
        const FLUSH_GLOBAL = 1 << 8;
        /// The peer may FLUSH for persistence. No region of ours is persistent, so none allows it.
        const FLUSH_PERSISTENT = 1 << 9;
    }
}

impl Access {
    /// Local writes, and the peer's WRITEs, READs and atomics.
    pub const READ_WRITE: Self = Self::LOCAL_WRITE
        .union(Self::REMOTE_WRITE)
        .union(Self::REMOTE_READ)
        .union(Self::REMOTE_ATOMIC);

    /// The access that a FLUSH needs, given the placement type bits of its FETH.
    pub(crate) fn of_placement(placement: u8) -> Self {
        Self::from_bits_truncate(u32::from(placement) << 8)
    }

    /// The inverse of [`Self::of_placement`].
    pub(crate) fn placement(self) -> u8 {
        (self.bits() >> 8) as u8
    }

    pub(crate) fn lets_peer_write(self) -> bool {
        self.intersects(Self::REMOTE_WRITE | Self::REMOTE_ATOMIC)
    }
}

/// A protection domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pd(pub(crate) u32);

impl Pd {
    /// The PD's number on the device.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// A memory region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mr {
    pub(crate) key: u32,
    pub(crate) addr: u64,
    pub(crate) length: u64,
}

impl Mr {
    /// The region's key in local work requests.
    pub fn lkey(self) -> Lkey {
        Lkey(self.key)
    }

    /// The region's key in the peer's requests.
    pub fn rkey(self) -> Rkey {
        Rkey(self.key)
    }

    /// The address of its first byte.
    pub fn addr(self) -> u64 {
        self.addr
    }

    /// The region's length in bytes.
    pub fn length(self) -> u64 {
        self.length
    }

    /// Names `length` bytes from `offset` for a local work request. They are checked when used.
    pub fn sge(self, offset: u64, length: u32) -> Sge {
        Sge {
            addr: self.addr.wrapping_add(offset),
            length,
            lkey: self.lkey(),
        }
    }

    /// Names the byte at `offset` for the peer.
    pub fn remote(self, offset: u64) -> Remote {
        Remote {
            addr: self.addr.wrapping_add(offset),
            rkey: self.rkey(),
        }
    }
}

/// The two kinds of memory window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MwType {
    /// Open to every QP of its protection domain, and changed by binding it again.
    One,
    /// Open to the QP that bound it, and invalidated before it is bound again.
    Two,
}

/// A memory window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mw(pub(crate) u32);

impl Mw {
    /// The window's key once it is bound with `tag`.
    pub fn rkey(self, tag: u8) -> Rkey {
        Rkey(keys::compose(self.0, tag))
    }
}
