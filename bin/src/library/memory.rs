//! Registered memory. The device owns the bytes, so no request can outlive its buffer.

use std::ops::{Bound, Range, RangeBounds};

use rockfall_device::verbs::{Access, Mr, Remote, Sge};
use rockfall_wire::Rkey;

use super::device::DeviceRef;
use super::error::MapError;
use super::{Device, Error, Result};

/// Bytes that work requests and peers can reach. Dropping it revokes its keys at once.
pub struct MemoryRegion {
    device_ref: DeviceRef,
    mr: Mr,
}

/// A part of a [`MemoryRegion`], for a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice(pub(super) Sge);

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteAddr {
    /// The address.
    pub addr: u64,
    /// The key of the region that holds it.
    pub rkey: u32,
}

impl RemoteAddr {
    pub(super) fn to_remote(self) -> Remote {
        Remote {
            addr: self.addr,
            rkey: Rkey(self.rkey),
        }
    }
}

impl Device {
    /// Registers bytes, which the region then owns.
    pub fn register(&self, bytes: Vec<u8>, access: Access) -> Result<MemoryRegion> {
        let (mr, device_ref) = self
            .create(|device, store| device.verbs().reg_mr(store.pd, bytes, access).map_error())?;
        Ok(MemoryRegion { device_ref, mr })
    }
}

impl MemoryRegion {
    /// A part of the region, or all of it with `..`.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice> {
        let range = self.checked_range(range)?;
        let length = u32::try_from(range.len());
        let length = length.map_err(|_| Error::refused("a slice must be shorter than 4 GiB"))?;
        Ok(Slice(self.mr.sge(range.start as u64, length)))
    }

    /// Names the byte at `offset` for a peer.
    pub fn remote_addr(&self, offset: usize) -> RemoteAddr {
        let Remote { addr, rkey } = self.mr.remote(offset as u64);
        RemoteAddr { addr, rkey: rkey.0 }
    }

    /// Copies bytes out.
    pub fn read(&self, range: impl RangeBounds<usize>) -> Result<Vec<u8>> {
        let range = self.checked_range(range)?;
        let (offset, mut bytes) = (range.start as u64, vec![0; range.len()]);
        self.device_ref
            .verbs(|verbs| verbs.read_mr(self.mr, offset, &mut bytes))?;
        Ok(bytes)
    }

    /// Copies bytes in.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.device_ref
            .verbs(|verbs| verbs.write_mr(self.mr, offset as u64, bytes))
    }

    fn checked_range(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let length = self.mr.length() as usize;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => length,
        };
        let outside = || {
            Error::refused(format!(
                "{start}..{end} is not within the region's {length} bytes"
            ))
        };
        (start <= end && end <= length)
            .then_some(start..end)
            .ok_or_else(outside)
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        // This fails only if a reboot has destroyed the object already.
        let _ = self.device_ref.verbs(|verbs| verbs.dereg_mr(self.mr));
    }
}
