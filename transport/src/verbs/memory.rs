//! Verbs for protection domains, memory regions and memory windows.

use rockfall_wire::Rkey;

use crate::error::{Result, check_range, require};
use crate::memory::keys;
use crate::memory::region::{Extent, Region};
use crate::memory::window::Window;
use crate::table::Users;
use crate::{Access, Memory, Mr, Mw, MwType, Object, Pd, Transport};

impl Transport {
    /// Creates a protection domain.
    pub fn alloc_pd(&mut self) -> Result<Pd> {
        self.resources.pds.insert(|_| Users::default()).map(Pd)
    }

    /// Destroys a protection domain that holds nothing.
    pub fn dealloc_pd(&mut self, pd: Pd) -> Result<()> {
        let users = self.resources.pds.get(pd.0)?;
        users.require_none(Object::Pd, "destroy its QPs, SRQs, regions and windows")?;
        self.resources.pds.remove(pd.0).map(drop)
    }

    /// Registers `memory`, usually a `Vec<u8>`, at a page-aligned I/O virtual address that we pick.
    pub fn reg_mr(&mut self, pd: Pd, memory: impl Memory + 'static, access: Access) -> Result<Mr> {
        let iova = u64::from(self.resources.keys.regions.next_id()) << 32;
        self.reg_mr_iova(pd, memory, iova, access)
    }

    /// Registers `memory` with its first byte at the address `iova`.
    pub fn reg_mr_iova(
        &mut self,
        pd: Pd,
        memory: impl Memory + 'static,
        iova: u64,
        access: Access,
    ) -> Result<Mr> {
        let (addr, length) = (iova, memory.size());
        Region::check_flags(access)?;
        require(
            addr.checked_add(length).is_some(),
            "the region's addresses wrap around: choose a lower iova",
        )?;
        let users = self.resources.pds.get_mut(pd.0)?;
        let index = self.resources.keys.regions.insert(|index| Region {
            key: region_key(index),
            pd,
            access,
            extent: Extent { addr, length },
            windows: Users::default(),
            memory: Box::new(memory),
        })?;
        users.add();
        let key = region_key(index);
        Ok(Mr { key, addr, length })
    }

    /// Revokes a region's keys at once, even in mid-message, and drops its memory.
    pub fn dereg_mr(&mut self, mr: Mr) -> Result<()> {
        let regions = &mut self.resources.keys.regions;
        let windows = regions.get(keys::index(mr.key))?.windows;
        windows.require_none(Object::Mr, "unbind its memory windows")?;
        let pd = regions.remove(keys::index(mr.key))?.pd;
        self.resources.pds.get_mut(pd.0).map(Users::remove)
    }

    /// Copies bytes out of a region, whatever its access flags.
    pub fn read_mr(&self, mr: Mr, offset: u64, into: &mut [u8]) -> Result<()> {
        let region = self.resources.keys.regions.get(keys::index(mr.key))?;
        let addr = address_in(region, offset, into.len())?;
        Ok(region.read(addr, into)?)
    }

    /// Copies bytes into a region, whatever its access flags.
    pub fn write_mr(&mut self, mr: Mr, offset: u64, from: &[u8]) -> Result<()> {
        let region = self.resources.keys.regions.get_mut(keys::index(mr.key))?;
        let addr = address_in(region, offset, from.len())?;
        Ok(region.write(addr, from)?)
    }

    /// Creates an unbound memory window. [`WrOperation::BindMw`](crate::WrOperation::BindMw) binds
    /// it.
    pub fn alloc_mw(&mut self, pd: Pd, mw_type: MwType) -> Result<Mw> {
        let users = self.resources.pds.get_mut(pd.0)?;
        let windows = &mut self.resources.keys.windows;
        let index = windows.insert(|index| Window::new(Mw(index), pd, mw_type))?;
        users.add();
        Ok(Mw(index))
    }

    /// A window's key, as its last binding left it.
    pub fn query_mw(&self, mw: Mw) -> Result<Rkey> {
        Ok(self.resources.keys.windows.get(mw.0)?.rkey)
    }

    /// Destroys a memory window, bound or not.
    pub fn dealloc_mw(&mut self, mw: Mw) -> Result<()> {
        self.resources.keys.unbind(mw);
        let pd = self.resources.keys.windows.remove(mw.0)?.pd;
        self.resources.pds.get_mut(pd.0).map(Users::remove)
    }
}

/// Adjacent indexes get different tags, so that a key with a wrong index is seldom valid.
fn region_key(index: u32) -> u32 {
    keys::compose(index, (index as u8).wrapping_mul(157))
}

fn address_in(region: &Region, offset: u64, len: usize) -> Result<u64> {
    let end = offset.saturating_add(len as u64);
    check_range("the end of the range", end, 0, region.extent.length)?;
    Ok(region.extent.addr + offset)
}
