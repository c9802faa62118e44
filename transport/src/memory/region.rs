//! A memory region. Every access to registered memory passes the bounds check here.

use super::{Access, Memory, MemoryFault, Pd};
use crate::error::{Result, require};
use crate::table::Users;

/// A range of addresses that does not wrap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) addr: u64,
    pub(crate) length: u64,
}

impl Extent {
    /// The offset of `addr`, if `length` bytes from there are all within the extent.
    pub(crate) fn offset_of(self, addr: u64, length: u64) -> Option<u64> {
        let offset = addr.checked_sub(self.addr)?;
        (length <= self.length.checked_sub(offset)?).then_some(offset)
    }
}

pub(crate) struct Region {
    pub(crate) key: u32,
    pub(crate) pd: Pd,
    pub(crate) access: Access,
    pub(crate) extent: Extent,
    pub(crate) windows: Users,
    pub(crate) memory: Box<dyn Memory>,
}

impl Region {
    pub(crate) fn check_flags(access: Access) -> Result<()> {
        require(
            !access.lets_peer_write() || access.contains(Access::LOCAL_WRITE),
            "a region with REMOTE_WRITE or REMOTE_ATOMIC needs LOCAL_WRITE too",
        )?;
        require(
            !access.contains(Access::FLUSH_PERSISTENT),
            "registered memory is not persistent: leave out FLUSH_PERSISTENT",
        )?;
        require(
            !access.contains(Access::ZERO_BASED),
            "ZERO_BASED is for windows: register the region at address 0 instead",
        )
    }

    pub(crate) fn read(&self, addr: u64, into: &mut [u8]) -> Result<(), MemoryFault> {
        self.memory.read(self.offset(addr, into.len())?, into)
    }

    pub(crate) fn write(&mut self, addr: u64, from: &[u8]) -> Result<(), MemoryFault> {
        self.memory.write(self.offset(addr, from.len())?, from)
    }

    pub(crate) fn read_part(
        &self,
        addr: u64,
        into: &mut [u8],
        rest: u32,
    ) -> Result<(), MemoryFault> {
        let offset = self.offset(addr, into.len())?;
        let room = self.extent.length - offset - into.len() as u64;
        self.memory.read_part(offset, into, room.min(rest.into()))
    }

    pub(crate) fn write_part(&mut self, addr: u64, from: &[u8]) -> Result<(), MemoryFault> {
        self.memory.write_part(self.offset(addr, from.len())?, from)
    }

    pub(crate) fn write_tail(&mut self, addr: u64, from: &[u8]) -> Result<(), MemoryFault> {
        self.memory.write_tail(self.offset(addr, from.len())?, from)
    }

    fn offset(&self, addr: u64, len: usize) -> Result<u64, MemoryFault> {
        self.extent.offset_of(addr, len as u64).ok_or(MemoryFault)
    }
}
