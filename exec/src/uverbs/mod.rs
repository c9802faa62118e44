//! `/dev/infiniband/uverbsN`: the commands of libibverbs, as rxe's provider writes them.

mod attributes;
mod command;
mod context;
mod cq;
mod describe;
mod device;
mod events;
mod memory;
mod qp;
mod receives;
mod resources;
mod sends;
mod srq;
mod streams;
mod work;

use rockfall_device::verbs::{Cq, Srq};
use rockfall_fault::Verb;
use rockfall_wire::Qpn;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::attributes::state as qp_state;
pub(crate) use self::command::UverbsCommand;
use self::context::Contexts;
use self::cq::UverbsCq;
pub(crate) use self::device::{capabilities, port_states};
use self::events::EventPipes;
pub(crate) use self::events::EventTarget;
pub(crate) use self::memory::ask_for_probe;
use self::qp::UverbsQp;
use self::srq::UverbsSrq;
use crate::call::{Core, VerbsCall};
use crate::pipe::Inode;

/// The most objects of each kind in one context.
const MAX_OBJECTS: u32 = 1 << 16;
/// A ring holds one less than a power of two. The limits have that form, so that a program may ask
/// for the size that it was given.
const MAX_WR: u32 = (1 << 16) - 1;
const MAX_CQE: u32 = (1 << 20) - 1;
const MAX_SGE: u32 = 32;
const MAX_INLINE: u32 = 512;

/// The objects of every program. Queues are indexed by the transport's ids, which its events carry.
#[derive(Default)]
pub(crate) struct Uverbs {
    contexts: Contexts,
    pipes: EventPipes,
    cqs: FxHashMap<Cq, UverbsCq>,
    srqs: FxHashMap<Srq, UverbsSrq>,
    qps: FxHashMap<Qpn, UverbsQp>,
    /// QPs in the error state. Posting a receive makes no call, so their rings are polled.
    failed: FxHashSet<Qpn>,
    /// Each context's stream: the QP whose doorbells need no reply. See [`streams`].
    streams: FxHashMap<Inode, Qpn>,
}

/// After a fatal error, a program must still be able to flush its work and to destroy its objects.
pub(crate) fn works_after_fatal_error(verb: Verb) -> bool {
    use Verb::*;
    let destroys = matches!(
        verb,
        DeallocPd
            | DeregMr
            | DeallocMw
            | DestroyAh
            | DestroyCq
            | DestroyQp
            | DestroySrq
            | DetachMcast
    );
    destroys || matches!(verb, PostSend | ReqNotifyCq)
}

/// All that one command may read and change. Each command is a method.
struct UverbsHandler<'a> {
    uverbs: &'a mut Uverbs,
    core: &'a mut Core,
    call: &'a mut VerbsCall,
}

impl Uverbs {
    /// How many contexts, event pipes, CQs, SRQs and QPs programs have.
    pub(crate) fn object_count(&self) -> usize {
        self.contexts.0.len() + self.pipes.len() + self.cqs.len() + self.srqs.len() + self.qps.len()
    }

    pub(crate) fn needs_polling(&self) -> bool {
        !self.failed.is_empty() || self.pipes.has_backlog()
    }

    pub(crate) fn poll_periodically(&mut self, core: &mut Core) {
        self.pipes.flush();
        for qp in self.failed.iter().filter_map(|qpn| self.qps.get(qpn)) {
            qp.flush_receives(core);
        }
    }
}
