//! Protection domains, and what they hold besides queues: regions, windows and address handles.

use nix::errno::Errno;
use rockfall_abi::rxe::rxe_create_ah_resp;
use rockfall_abi::uverbs::*;
use rockfall_device::verbs::{Access, MwType};

use super::UverbsHandler;
use super::command::Response;
use crate::call::{ReplyData, Result, Unfinished, require};
use crate::process::VerbsProcess;

/// A region's IOVA and its virtual address must have the same offset in a page of this size.
const PAGE: u64 = 4096;

impl UverbsHandler<'_> {
    pub(super) fn alloc_pd(&mut self, response: Response) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        let (pd_handle, _) = context.pds.add(|| Ok(self.core.verbs().alloc_pd()?))?;
        self.call
            .respond(response, &ib_uverbs_alloc_pd_resp { pd_handle })
    }

    pub(super) fn dealloc_pd(&mut self, command: ib_uverbs_dealloc_pd) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        context.pds.remove(command.pd_handle, |pd| {
            if context.ahs.iter().any(|(its_pd, _)| its_pd == pd) {
                return Err(Errno::EBUSY.into());
            }
            Ok(self.core.verbs().dealloc_pd(pd)?)
        })
    }

    pub(super) fn reg_mr(&mut self, command: ib_uverbs_reg_mr) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        let pd = context.pds.get(command.pd_handle)?;
        let access = region_access(command.access_flags)?;
        let (start, length) = (command.start, command.length);
        let end = start.checked_add(length).ok_or(Errno::EINVAL)?;
        // Linux pins the pages that the range touches, so it accepts an empty range within a mapped
        // page.
        let first_page = start - start % PAGE;
        require(end > first_page && start % PAGE == command.hca_va % PAGE)?;
        if !self.call.is_probed {
            (self.call.process).check(first_page, end - first_page, may_write(&command))?;
        }
        let job = self.core.jobs.0.get(&self.call.owner).ok_or(Errno::EIO)?;
        let (process, stale_uses) = (self.call.process.clone(), job.stale_uses.clone());
        let memory = self.core.staging.region(process, start, length, stale_uses);
        let verbs = self.core.verbs();
        let mut register = |memory| verbs.reg_mr_iova(pd, memory, command.hca_va, access);
        let (mr_handle, (_, mr)) = context.mrs.add(|| Ok((pd, register(memory)?)))?;
        self.call.reply_data = ReplyData::Pinned(start..end);
        let (lkey, rkey) = (mr.lkey().0, mr.rkey().0);
        let response = ib_uverbs_reg_mr_resp {
            mr_handle,
            lkey,
            rkey,
        };
        self.call.respond(command.response, &response)
    }

    pub(super) fn dereg_mr(&mut self, command: ib_uverbs_dereg_mr) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        context.mrs.remove(command.mr_handle, |(_, mr)| {
            // This fails only if a window is bound to the region, and rxe then returns EINVAL.
            Ok(self.core.verbs().dereg_mr(mr).or(Err(Errno::EINVAL))?)
        })
    }

    pub(super) fn alloc_mw(&mut self, command: ib_uverbs_alloc_mw) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        let pd = context.pds.get(command.pd_handle)?;
        let mw_type = match command.mw_type {
            1 => MwType::One,
            2 => MwType::Two,
            _ => return Err(Errno::EINVAL.into()),
        };
        let allocate = || Ok(self.core.verbs().alloc_mw(pd, mw_type)?);
        let (mw_handle, mw) = context.mws.add(allocate)?;
        let rkey = mw.rkey(0).0;
        context.windows.insert(rkey, (mw, rkey.into()));
        let response = ib_uverbs_alloc_mw_resp { mw_handle, rkey };
        self.call.respond(command.response, &response)
    }

    pub(super) fn dealloc_mw(&mut self, command: ib_uverbs_dealloc_mw) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        context.mws.remove(command.mw_handle, |mw| {
            context.windows.remove(&mw.rkey(0).0);
            Ok(self.core.verbs().dealloc_mw(mw)?)
        })
    }

    pub(super) fn create_ah(&mut self, command: ib_uverbs_create_ah) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        let pd = context.pds.get(command.pd_handle)?;
        let path = self
            .core
            .jobs
            .nic(context.nic())?
            .port
            .path(&command.attr)?;
        let (ah_handle, _) = context.ahs.add(|| Ok((pd, path)))?;
        let driver = rxe_create_ah_resp {
            ah_num: ah_handle,
            reserved: 0,
        };
        let response = ib_uverbs_create_ah_resp { ah_handle };
        self.call.respond_with(command.response, &response, &driver)
    }

    pub(super) fn destroy_ah(&mut self, command: ib_uverbs_destroy_ah) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        context.ahs.remove(command.ah_handle, |_| Ok(()))
    }
}

/// Returns an `Unfinished` probe if the shim should check the pages before they are registered.
pub(crate) fn ask_for_probe(process: &VerbsProcess, region: &ib_uverbs_reg_mr) -> Result {
    match process.pages_to_probe(region.start, region.length) {
        Some(pages) if may_write(region) => Err(Unfinished::ProbeWriting(pages)),
        Some(pages) => Err(Unfinished::ProbeReading(pages)),
        None => Ok(()),
    }
}

fn may_write(region: &ib_uverbs_reg_mr) -> bool {
    region.access_flags & (Access::LOCAL_WRITE | Access::MW_BIND).bits() != 0
}

fn region_access(flags: u32) -> Result<Access> {
    /// Hints, which a device is free to ignore.
    const OPTIONAL: u32 = (1 << 30) - access::OPTIONAL_FIRST;
    const UNSUPPORTED: u32 = access::ON_DEMAND | access::HUGETLB | Access::ZERO_BASED.bits();
    let access = Access::from_bits(flags & !(OPTIONAL | UNSUPPORTED)).ok_or(Errno::EINVAL)?;
    match flags & UNSUPPORTED {
        0 => Ok(access),
        _ => Err(Errno::EOPNOTSUPP.into()),
    }
}
