//! An open device: the handles that its program may use, and the destruction of their objects.

use std::cell::Cell;
use std::sync::Arc;

use nix::errno::Errno;
use rockfall_abi::uverbs::{ib_uverbs_async_event_desc, ib_uverbs_get_context_resp};
use rockfall_device::verbs::{Cq, Mr, Mw, Pd, Srq};
use rockfall_fault::{Owner, PortId};
use rockfall_wire::{Path, Qpn};
use rustc_hash::FxHashMap;

use super::command::Response;
use super::{MAX_OBJECTS, Uverbs, UverbsHandler};
use crate::call::{Core, ReplyData, Result, VerbsCall, require};
use crate::job::Health;
use crate::nic::JobNicId;
use crate::pipe::Inode;
use crate::ring::{self, Arena};
use crate::server::PipeObject;

/// A context's objects of one kind. No handle is 0, and a freed handle is not reused for a long
/// time.
pub(super) struct Handles<T> {
    objects: FxHashMap<u32, T>,
    last: u32,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self {
            objects: FxHashMap::default(),
            last: 0,
        }
    }
}

impl<T: Copy> Handles<T> {
    /// Makes an object, if there is room for one, and gives it a handle.
    pub(super) fn add(&mut self, make: impl FnOnce() -> Result<T>) -> Result<(u32, T)> {
        if self.objects.len() >= MAX_OBJECTS as usize {
            return Err(Errno::ENOMEM.into());
        }
        let object = make()?;
        while self.last == 0 || self.objects.contains_key(&self.last) {
            self.last = self.last.wrapping_add(1);
        }
        let handle = self.last;
        self.objects.insert(handle, object);
        self.last = handle.wrapping_add(1);
        Ok((handle, object))
    }

    pub(super) fn get(&self, handle: u32) -> Result<T> {
        Ok(*self.objects.get(&handle).ok_or(Errno::ENOENT)?)
    }

    /// Destroys an object, and then takes its handle away.
    pub(super) fn remove<R>(
        &mut self,
        handle: u32,
        destroy: impl FnOnce(T) -> Result<R>,
    ) -> Result<R> {
        let result = destroy(self.get(handle)?)?;
        self.objects.remove(&handle);
        Ok(result)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = T> {
        self.objects.values().copied()
    }

    fn take_all(&mut self) -> Vec<T> {
        self.objects.drain().map(|(_, object)| object).collect()
    }
}

pub(super) struct UverbsContext {
    pub(super) owner: Owner,
    pub(super) port: PortId,
    /// The process that opened the context.
    pub(super) pid: u32,
    /// Its number in `rdma resource`.
    pub(super) number: u32,
    /// The worst state that the device has had since this context was opened. A restored device
    /// needs a new context.
    pub(super) health: Health,
    pub(super) arena: Arc<Arena>,
    /// The pipe for its asynchronous events.
    pub(super) events: Inode,
    pub(super) pds: Handles<Pd>,
    pub(super) mrs: Handles<(Pd, Mr)>,
    pub(super) mws: Handles<Mw>,
    /// The windows of `mws`, indexed by R_Key with its low byte cleared. Each has the R_Key of the
    /// last bind that was posted.
    pub(super) windows: FxHashMap<u32, (Mw, Cell<u32>)>,
    pub(super) ahs: Handles<(Pd, Path)>,
    pub(super) cqs: Handles<Cq>,
    pub(super) srqs: Handles<Srq>,
    pub(super) qps: Handles<Qpn>,
}

impl UverbsContext {
    pub(super) fn nic(&self) -> JobNicId {
        let (owner, nic) = (self.owner, self.port.nic());
        JobNicId { owner, nic }
    }
}

/// The contexts, by the inode of the opened `uverbsN`, and the number for the next context.
#[derive(Default)]
pub(super) struct Contexts(pub(super) FxHashMap<Inode, UverbsContext>, u32);

impl Contexts {
    pub(super) fn on(&self, nic: JobNicId) -> impl Iterator<Item = &UverbsContext> {
        self.0.values().filter(move |context| context.nic() == nic)
    }

    pub(super) fn of(&mut self, call: &VerbsCall) -> Result<&mut UverbsContext> {
        let context = self.0.get_mut(&call.file);
        Ok((context.filter(|context| context.owner == call.owner)).ok_or(Errno::EINVAL)?)
    }
}

impl UverbsHandler<'_> {
    pub(super) fn get_context(&mut self, response: Response) -> Result {
        let file = self.call.named_file()?;
        require(!self.uverbs.contexts.0.contains_key(&file) && self.call.room >= 4)?;
        let nic = self.uverbs.nic_of(self.call).ok_or(Errno::EINVAL)?;
        let port = self.core.jobs.nic(nic)?.id;
        let arena = Arena::new(self.call.passed_fd.take().ok_or(Errno::EBADF)?)?;
        let reply = ib_uverbs_get_context_resp {
            async_fd: 0,
            num_comp_vectors: 1,
        };
        self.call.respond(response, &reply)?;
        let (pipe, reader) = self
            .core
            .server
            .pipe(self.call.owner, |_| PipeObject::Context(file))?;
        let context = UverbsContext {
            owner: self.call.owner,
            port,
            pid: self.call.process.id,
            number: self.uverbs.contexts.1,
            health: Health::Working,
            arena,
            events: self.uverbs.pipes.add::<ib_uverbs_async_event_desc>(pipe),
            pds: Handles::default(),
            mrs: Handles::default(),
            mws: Handles::default(),
            windows: FxHashMap::default(),
            ahs: Handles::default(),
            cqs: Handles::default(),
            srqs: Handles::default(),
            qps: Handles::default(),
        };
        self.uverbs.contexts.0.insert(file, context);
        self.uverbs.contexts.1 = self.uverbs.contexts.1.wrapping_add(1);
        self.call.reply_data = ReplyData::Descriptor(reader, response);
        Ok(())
    }
}

impl Uverbs {
    /// The state of the device for a call's context, or for a new one if it has none.
    pub(crate) fn health(&mut self, core: &Core, call: &VerbsCall) -> Health {
        match self.contexts.of(call) {
            Ok(context) => context.health,
            Err(_) => (self.nic_of(call)).map_or(Health::Working, |nic| core.jobs.health(nic)),
        }
    }

    /// The NIC of a call's context, or else of the file from which the call would make one.
    pub(super) fn nic_of(&mut self, call: &VerbsCall) -> Option<JobNicId> {
        if let Ok(context) = self.contexts.of(call) {
            return Some(context.nic());
        }
        let (owner, nic) = (call.owner, ring::nic_of(call.passed_fd.as_ref()?)?);
        Some(JobNicId { owner, nic })
    }

    pub(crate) fn close_context(&mut self, core: &mut Core, file: Inode) {
        self.empty_context(core, file);
        if let Some(context) = self.contexts.0.remove(&file) {
            self.pipes.remove(context.events);
        }
    }

    /// Destroys a context's objects. Each goes before those that it uses, so no call is refused.
    pub(super) fn empty_context(&mut self, core: &mut Core, file: Inode) {
        let Some(context) = self.contexts.0.get_mut(&file) else {
            return;
        };
        context.arena.abandon();
        for mw in context.mws.take_all() {
            let _ = core.verbs().dealloc_mw(mw);
        }
        for qpn in context.qps.take_all() {
            self.failed.remove(&qpn);
            self.qps.remove(&qpn).inspect(|qp| qp.abandon(core));
        }
        for srq in context.srqs.take_all() {
            self.srqs.remove(&srq);
            let _ = core.verbs().destroy_srq(srq);
        }
        for cq in context.cqs.take_all() {
            self.cqs.remove(&cq);
            let _ = core.verbs().destroy_cq(cq);
        }
        for (_, mr) in context.mrs.take_all() {
            let _ = core.verbs().dereg_mr(mr);
        }
        for pd in context.pds.take_all() {
            let _ = core.verbs().dealloc_pd(pd);
        }
    }
}
