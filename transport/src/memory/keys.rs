//! Resolves an L_Key or R_Key to the memory that it gives access to.
//!
//! A key is a 24-bit index and an 8-bit tag. Regions have the lower half of the indices and windows
//! the upper. Keys are looked up for every packet, so revoking one takes effect at once.

use std::ops::Range;

use rockfall_wire::{Lkey, Qpn, Reth, Rkey};
use rustc_hash::FxHashMap;

use super::region::Region;
use super::window::Window;
use super::{Access, MemoryFault, Pd};
use crate::table::{Table, Users};
use crate::{Limits, Object, Sge};

const FIRST_WINDOW_INDEX: u32 = 1 << 23;
const LAST_WINDOW_INDEX: u32 = (1 << 24) - 1;

pub(crate) fn compose(index: u32, tag: u8) -> u32 {
    index << 8 | u32::from(tag)
}

pub(crate) fn index(key: u32) -> u32 {
    key >> 8
}

/// The key, the range or the kind of access is wrong, or the memory is gone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Denied;

impl From<MemoryFault> for Denied {
    fn from(_: MemoryFault) -> Self {
        Self
    }
}

pub(super) fn deny_unless(allowed: bool) -> Result<(), Denied> {
    allowed.then_some(()).ok_or(Denied)
}

/// The QP that uses a key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Accessor {
    pub(crate) qpn: Qpn,
    pub(crate) pd: Pd,
}

pub(crate) struct Keys {
    pub(crate) regions: Table<Region>,
    pub(crate) windows: Table<Window>,
    /// How many type 2 windows each QP has bound. A QP with none has no entry.
    pub(super) bound_by_qp: FxHashMap<Qpn, Users>,
}

impl Keys {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            regions: Table::new(Object::Mr, 1..=FIRST_WINDOW_INDEX - 1, limits.max_mr),
            windows: Table::new(
                Object::Mw,
                FIRST_WINDOW_INDEX..=LAST_WINDOW_INDEX,
                limits.max_mw,
            ),
            bound_by_qp: FxHashMap::default(),
        }
    }

    pub(crate) fn clear(&mut self) {
        self.regions.clear();
        self.windows.clear();
        self.bound_by_qp.clear();
    }

    /// Checks a peer's key, range and access. Returns the region, and the range's address in it.
    pub(crate) fn open(
        &mut self,
        accessor: Accessor,
        Reth { addr, rkey, len }: Reth,
        access: Access,
    ) -> Result<(&mut Region, u64), Denied> {
        if index(rkey.0) >= FIRST_WINDOW_INDEX {
            let binding = self.window(rkey)?.binding(accessor, access)?;
            let addr = binding.translate(addr, len.into())?;
            let region = self.regions.get_mut(binding.region).map_err(|_| Denied)?;
            return Ok((region, addr));
        }
        let region = self.local_region(accessor.pd, Lkey(rkey.0), access)?;
        region.extent.offset_of(addr, len.into()).ok_or(Denied)?;
        Ok((region, addr))
    }

    /// Like [`Self::open`], but checks only the key and the access, and no range.
    pub(crate) fn check_rkey(
        &mut self,
        accessor: Accessor,
        rkey: Rkey,
        access: Access,
    ) -> Result<(), Denied> {
        if index(rkey.0) >= FIRST_WINDOW_INDEX {
            self.window(rkey)?.binding(accessor, access).map(drop)
        } else {
            self.local_region(accessor.pd, Lkey(rkey.0), access)
                .map(drop)
        }
    }

    /// Fills `into` from a gather list, starting `offset` bytes in.
    pub(crate) fn gather<'a>(
        &mut self,
        pd: Pd,
        sges: impl IntoIterator<Item = &'a Sge>,
        offset: u32,
        into: &mut [u8],
    ) -> Result<(), Denied> {
        for_each_piece(sges, offset, into.len(), |lkey, addr, piece, rest| {
            let region = self.local_region(pd, lkey, Access::empty())?;
            Ok(region.read_part(addr, &mut into[piece], rest)?)
        })
    }

    /// Stores `from` in a scatter list, starting `offset` bytes in. `is_last` if it ends its message.
    pub(crate) fn scatter<'a>(
        &mut self,
        pd: Pd,
        sges: impl IntoIterator<Item = &'a Sge>,
        offset: u32,
        from: &[u8],
        is_last: bool,
    ) -> Result<(), Denied> {
        for_each_piece(sges, offset, from.len(), |lkey, addr, piece, rest| {
            let region = self.local_region(pd, lkey, Access::LOCAL_WRITE)?;
            Ok(match is_last || rest == 0 {
                true => region.write(addr, &from[piece]),
                false => region.write_part(addr, &from[piece]),
            }?)
        })
    }

    pub(super) fn local_region(
        &mut self,
        pd: Pd,
        lkey: Lkey,
        access: Access,
    ) -> Result<&mut Region, Denied> {
        let region = self.regions.get_mut(index(lkey.0)).map_err(|_| Denied)?;
        deny_unless(region.key == lkey.0 && region.pd == pd && region.access.contains(access))?;
        Ok(region)
    }

    pub(super) fn window(&self, rkey: Rkey) -> Result<&Window, Denied> {
        let window = self.windows.get(index(rkey.0)).map_err(|_| Denied)?;
        deny_unless(window.rkey == rkey)?;
        Ok(window)
    }
}

/// Splits `len` bytes, from `offset` in the list, at the boundaries of its SGEs. `visit` also gets
/// the number of bytes left in the SGE after each piece.
fn for_each_piece<'a>(
    sges: impl IntoIterator<Item = &'a Sge>,
    mut offset: u32,
    len: usize,
    mut visit: impl FnMut(Lkey, u64, Range<usize>, u32) -> Result<(), Denied>,
) -> Result<(), Denied> {
    let mut sges = sges.into_iter();
    let mut done = 0;
    while done < len {
        let sge = sges.next().ok_or(Denied)?;
        if offset >= sge.length {
            offset -= sge.length;
            continue;
        }
        let end = len.min(done + (sge.length - offset) as usize);
        let addr = sge.addr.checked_add(offset.into()).ok_or(Denied)?;
        visit(
            sge.lkey,
            addr,
            done..end,
            sge.length - offset - (end - done) as u32,
        )?;
        (done, offset) = (end, 0);
    }
    Ok(())
}
