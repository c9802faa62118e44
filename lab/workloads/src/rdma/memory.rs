//! Protection domains, memory regions and memory windows.

use std::ffi::c_int;

use memmap2::MmapMut;

use super::error::{check_created, check_status, checked, require_verb};
use super::{
    CallError, IbvAccess, IbvMr, IbvMw, IbvMwType, IbvPd, IbvQp, IbvSendFlags, IbvSge, MwBind,
    Result, VerbsSession, digest, pattern, sys,
};

pub(super) struct OpenRegion {
    mr: *mut sys::ibv_mr,
    memory: MmapMut,
}

impl OpenRegion {
    fn contains(&self, sge: &IbvSge) -> bool {
        let offset = sge.addr.checked_sub(self.memory.as_ptr() as u64);
        let end = offset.and_then(|offset| offset.checked_add(sge.length.into()));
        end.is_some_and(|end| end <= self.memory.len() as u64)
    }
}

impl VerbsSession {
    /// `ibv_alloc_pd`.
    pub fn alloc_pd(&mut self) -> Result<IbvPd> {
        // SAFETY: the context is open.
        let pd = unsafe { self.verbs.ibv_alloc_pd(self.context) };
        Ok(IbvPd(self.pds.insert(check_created("ibv_alloc_pd", pd)?)))
    }

    /// `ibv_dealloc_pd`.
    pub fn dealloc_pd(&mut self, pd: IbvPd) -> Result<()> {
        // SAFETY: the PD is in its table.
        unsafe { checked!(self.verbs.ibv_dealloc_pd(*self.pds.get(pd.0)?)) }?;
        self.pds.remove(pd.0).map(drop)
    }

    /// `ibv_reg_mr`, on new memory full of zeros.
    pub fn reg_mr(&mut self, pd: IbvPd, length: usize, access: IbvAccess) -> Result<IbvMr> {
        let pd = *self.pds.get(pd.0)?;
        let mut memory = MmapMut::map_anon(length).map_err(|error| CallError::io("mmap", error))?;
        let start = memory.as_mut_ptr();
        // SAFETY: the PD is in its table, and the memory stays mapped until `dereg_mr`.
        let (mr, lkey, rkey) = unsafe {
            let mr = self
                .verbs
                .ibv_reg_mr(pd, start.cast(), length, access.bits() as c_int);
            let mr = check_created("ibv_reg_mr", mr)?;
            (mr, (*mr).lkey, (*mr).rkey)
        };
        Ok(IbvMr {
            handle: self.mrs.insert(OpenRegion { mr, memory }),
            addr: start as u64,
            length,
            lkey,
            rkey,
        })
    }

    /// `ibv_dereg_mr`, which also frees the memory.
    pub fn dereg_mr(&mut self, mr: IbvMr) -> Result<()> {
        // SAFETY: the region is in its table.
        unsafe { checked!(self.verbs.ibv_dereg_mr(self.mrs.get(mr.handle)?.mr)) }?;
        self.mrs.remove(mr.handle).map(drop)
    }

    fn bytes(&mut self, mr: IbvMr, offset: usize, length: usize) -> Result<&mut [u8]> {
        let memory = &mut self.mrs.get_mut(mr.handle)?.memory;
        let size = memory.len();
        let bytes = memory.get_mut(offset..offset.saturating_add(length));
        bytes.ok_or_else(|| {
            CallError::other(format!(
                "{length} bytes at {offset} are outside a region of {size}"
            ))
        })
    }

    /// Copies bytes into a region.
    pub fn write_mr(&mut self, mr: IbvMr, offset: usize, bytes: Vec<u8>) -> Result<()> {
        self.bytes(mr, offset, bytes.len())?.copy_from_slice(&bytes);
        Ok(())
    }

    /// Copies bytes out of a region. Beyond a few KiB, `digest_mr` is much quicker.
    pub fn read_mr(&mut self, mr: IbvMr, offset: usize, length: usize) -> Result<Vec<u8>> {
        Ok(self.bytes(mr, offset, length)?.to_vec())
    }

    /// Writes [`pattern`](super::pattern())`(seed, length)` at `offset`.
    pub fn fill_mr(&mut self, mr: IbvMr, offset: usize, length: usize, seed: u64) -> Result<()> {
        pattern::fill(seed, self.bytes(mr, offset, length)?);
        Ok(())
    }

    /// The [`digest`] of part of a region.
    pub fn digest_mr(&mut self, mr: IbvMr, offset: usize, length: usize) -> Result<u32> {
        Ok(digest(self.bytes(mr, offset, length)?))
    }

    /// Whether the SGE's bytes lie in a registered region, so this process can read them.
    pub(super) fn is_mapped(&self, sge: &IbvSge) -> bool {
        self.mrs.handle_of(|region| region.contains(sge)).is_some()
    }

    /// `ibv_alloc_mw`.
    pub fn alloc_mw(&mut self, pd: IbvPd, mw_type: IbvMwType) -> Result<IbvMw> {
        let alloc_mw = require_verb("ibv_alloc_mw", self.context().ops.alloc_mw)?;
        // SAFETY: the PD is in its table, and the window is read only once it exists.
        let (mw, rkey) = unsafe {
            let mw = check_created(
                "ibv_alloc_mw",
                alloc_mw(*self.pds.get(pd.0)?, mw_type as u32),
            )?;
            (mw, (*mw).rkey)
        };
        let handle = self.mws.insert(mw);
        Ok(IbvMw { handle, rkey })
    }

    /// `ibv_bind_mw`, signalled, for a type 1 window. Returns its new key.
    pub fn bind_mw(&mut self, qp: IbvQp, mw: IbvMw, wr_id: u64, bind: MwBind) -> Result<u32> {
        let (qp, mw) = (self.qps.get(qp.handle)?.raw, *self.mws.get(mw.handle)?);
        let mut request = sys::ibv_mw_bind {
            wr_id,
            send_flags: IbvSendFlags::SIGNALED.bits(),
            bind_info: self.bind_info(bind)?,
        };
        let bind_mw = require_verb("ibv_bind_mw", self.context().ops.bind_mw)?;
        // SAFETY: the QP, the window and the region are in their tables.
        unsafe {
            check_status("ibv_bind_mw", bind_mw(qp, mw, &mut request))?;
            Ok((*mw).rkey)
        }
    }

    pub(super) fn bind_info(&self, bind: MwBind) -> Result<sys::ibv_mw_bind_info> {
        Ok(sys::ibv_mw_bind_info {
            mr: self.mrs.get(bind.mr.handle)?.mr,
            addr: bind.mr.addr.wrapping_add(bind.offset),
            length: bind.length,
            mw_access_flags: bind.access.bits(),
        })
    }

    /// `ibv_dealloc_mw`.
    pub fn dealloc_mw(&mut self, mw: IbvMw) -> Result<()> {
        let dealloc_mw = require_verb("ibv_dealloc_mw", self.context().ops.dealloc_mw)?;
        // SAFETY: the window is in its table.
        let status = unsafe { dealloc_mw(*self.mws.get(mw.handle)?) };
        check_status("ibv_dealloc_mw", status)?;
        self.mws.remove(mw.handle).map(drop)
    }
}
