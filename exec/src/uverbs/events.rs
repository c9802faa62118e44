//! Asynchronous events: the transport's own, and those that rules raise.

use rockfall_abi::uverbs::*;
use rockfall_device::verbs::{Cq, Event};
use rockfall_fault::{HostEventKind, Owner};
use rockfall_wire::Qpn;
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use super::context::UverbsContext;
use super::{Uverbs, UverbsCommand};
use crate::call::{Core, VerbsCall};
use crate::job::Health;
use crate::pipe::{EventPipe, Inode, Pipe};

/// Every context's pipe for asynchronous events, and every completion channel.
#[derive(Default)]
pub(super) struct EventPipes {
    all: FxHashMap<Inode, EventPipe>,
    backlogged: FxHashSet<Inode>,
}

/// Where an object's events go, and how many it has had.
pub(super) struct EventSubscription {
    pipe: Inode,
    user_handle: u64,
    raised: u32,
}

impl EventSubscription {
    pub(super) fn new(pipe: Inode, user_handle: u64) -> Self {
        Self {
            pipe,
            user_handle,
            raised: 0,
        }
    }
}

impl EventPipes {
    /// Adds a pipe for events of this type.
    pub(super) fn add<Description>(&mut self, pipe: Pipe) -> Inode {
        let inode = pipe.inode;
        (self.all).insert(inode, EventPipe::new(pipe, size_of::<Description>()));
        inode
    }

    pub(super) fn remove(&mut self, pipe: Inode) {
        self.all.remove(&pipe);
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn is_completion_channel(&self, pipe: Inode) -> bool {
        (self.all.get(&pipe))
            .is_some_and(|pipe| pipe.size == size_of::<ib_uverbs_comp_event_desc>())
    }

    /// Sends an event. A completion channel takes only its first field, and so ignores `event_type`.
    pub(super) fn send_event(&mut self, to: &mut EventSubscription, event_type: u32) {
        let event = ib_uverbs_async_event_desc {
            element: to.user_handle,
            event_type,
            reserved: 0,
        };
        if let Some(pipe) = self.all.get_mut(&to.pipe) {
            to.raised = to.raised.wrapping_add(pipe.push(event.as_bytes()).into());
            self.backlogged
                .extend(pipe.has_backlog().then_some(to.pipe));
        }
    }

    /// Drops the events that the program has not read, and says how many it has read.
    pub(super) fn cancel(&mut self, of: &EventSubscription) -> u32 {
        let pipe = self.all.get_mut(&of.pipe).filter(|_| of.raised != 0);
        (of.raised).wrapping_sub(pipe.map_or(0, |pipe| pipe.withdraw(of.user_handle)))
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty()
    }

    pub(super) fn flush(&mut self) {
        self.backlogged.retain(|pipe| {
            self.all.get_mut(pipe).is_some_and(|pipe| {
                pipe.flush();
                pipe.has_backlog()
            })
        });
    }
}

/// The object of an event that a rule raises: the queue named by the triggering call, if any.
#[derive(Clone, Copy, Debug)]
pub(crate) enum EventTarget {
    Qp(Qpn),
    Cq(Cq),
    All,
}

impl Uverbs {
    pub(crate) fn handle_event(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Completion(cq) => self.drain_cq(core, cq),
            Event::CqError(cq) => self.fail_cq(core, cq),
            // rxe has no such event, so a program that waits for it there waits for ever.
            Event::CommEstablished(qpn) if core.imitates_mlx5() => {
                self.send_qp_event(qpn, event::COMM_EST)
            }
            Event::AccessError(qpn) => {
                self.note_state(core, qpn);
                self.send_qp_event(qpn, event::QP_ACCESS_ERR);
            }
            Event::RequestError(qpn) => {
                self.note_state(core, qpn);
                if core.imitates_mlx5() {
                    self.send_qp_event(qpn, event::QP_REQ_ERR);
                }
            }
            Event::SqDrained(qpn) => self.send_qp_event(qpn, event::SQ_DRAINED),
            Event::LastWqeReached(qpn) => self.send_qp_event(qpn, event::QP_LAST_WQE_REACHED),
            Event::SrqLimitReached(srq) => {
                if let Some(srq) = self.srqs.get_mut(&srq) {
                    self.pipes
                        .send_event(&mut srq.events, event::SRQ_LIMIT_REACHED);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn target(&mut self, call: &VerbsCall, command: &UverbsCommand) -> EventTarget {
        let mut find = || {
            let context = self.contexts.of(call).ok()?;
            let qp = |handle| context.qps.get(handle).ok().map(EventTarget::Qp);
            let cq = |handle| context.cqs.get(handle).ok().map(EventTarget::Cq);
            match command {
                UverbsCommand::PostSend(it) => qp(it.qp_handle),
                UverbsCommand::ModifyQp(it) => qp(it.qp_handle),
                UverbsCommand::QueryQp(it) => qp(it.qp_handle),
                UverbsCommand::DestroyQp(it) => qp(it.qp_handle),
                UverbsCommand::ReqNotifyCq(it) => cq(it.cq_handle),
                UverbsCommand::ResizeCq(it) => cq(it.cq_handle),
                UverbsCommand::DestroyCq(it) => cq(it.cq_handle),
                _ => None,
            }
        };
        find().unwrap_or(EventTarget::All)
    }

    pub(crate) fn raise(
        &mut self,
        core: &mut Core,
        event: HostEventKind,
        owner: Owner,
        target: EventTarget,
    ) {
        match event {
            HostEventKind::PortError => self.send_context_event(owner, event::PORT_ERR),
            HostEventKind::PortActive => self.send_context_event(owner, event::PORT_ACTIVE),
            HostEventKind::QpFatal => self.fail_qps(core, owner, target, event::QP_FATAL),
            HostEventKind::QpRequestError => self.fail_qps(core, owner, target, event::QP_REQ_ERR),
            HostEventKind::QpAccessError => {
                self.fail_qps(core, owner, target, event::QP_ACCESS_ERR)
            }
            HostEventKind::CqError => {
                for cq in self.cqs_of(owner, target) {
                    self.fail_cq(core, cq);
                }
            }
            HostEventKind::DeviceFatal => {
                self.fail_contexts(owner, Health::Fatal);
                for qpn in self.qps_of(owner, EventTarget::All) {
                    self.fail_qp(core, qpn);
                }
            }
            HostEventKind::DeviceRemoval => {
                self.fail_contexts(owner, Health::Removed);
                let contexts = self.contexts.0.iter().filter(|(_, it)| it.owner == owner);
                for file in Vec::from_iter(contexts.map(|(&file, _)| file)) {
                    self.empty_context(core, file);
                }
            }
            _ => {}
        }
    }

    /// As after an overrun on hardware, the CQ's QPs fail with it.
    pub(super) fn fail_cq(&mut self, core: &mut Core, cq: Cq) {
        if let Some(queue) = self.cqs.get_mut(&cq) {
            self.pipes.send_event(&mut queue.events, event::CQ_ERR);
            let owner = queue.owner;
            self.fail_qps(core, owner, EventTarget::Cq(cq), event::QP_FATAL);
        }
    }

    fn fail_qps(&mut self, core: &mut Core, owner: Owner, target: EventTarget, event_type: u32) {
        for qpn in self.qps_of(owner, target) {
            if self.fail_qp(core, qpn) {
                self.send_qp_event(qpn, event_type);
            }
        }
    }

    fn qps_of(&self, owner: Owner, target: EventTarget) -> Vec<Qpn> {
        let chosen = self.qps.values().filter(|qp| match target {
            EventTarget::Qp(qpn) => qp.qpn == qpn,
            EventTarget::Cq(cq) => qp.init.send_cq == cq || qp.init.recv_cq == cq,
            EventTarget::All => qp.owner == owner,
        });
        let mut qpns = Vec::from_iter(chosen.map(|qp| qp.qpn));
        qpns.sort();
        qpns
    }

    fn cqs_of(&self, owner: Owner, target: EventTarget) -> Vec<Cq> {
        let chosen = self.cqs.iter().filter(|&(&cq, queue)| match target {
            EventTarget::Qp(qpn) => self.qps.get(&qpn).is_some_and(|qp| qp.init.send_cq == cq),
            EventTarget::Cq(wanted) => cq == wanted,
            EventTarget::All => queue.owner == owner,
        });
        let mut cqs = Vec::from_iter(chosen.map(|(&cq, _)| cq));
        cqs.sort();
        cqs
    }

    fn send_qp_event(&mut self, qpn: Qpn, event_type: u32) {
        if let Some(qp) = self.qps.get_mut(&qpn) {
            self.pipes.send_event(&mut qp.events, event_type);
        }
    }

    fn fail_contexts(&mut self, owner: Owner, health: Health) {
        self.send_context_event(owner, event::DEVICE_FATAL);
        for context in self.contexts.0.values_mut().filter(|it| it.owner == owner) {
            context.health = context.health.max(health);
        }
    }

    fn send_context_event(&mut self, owner: Owner, event_type: u32) {
        let port = if event_type == event::DEVICE_FATAL {
            0
        } else {
            crate::port::NUMBER
        };
        let listens = |it: &&UverbsContext| it.owner == owner && it.health != Health::Removed;
        for context in self.contexts.0.values().filter(listens) {
            let mut everyone = EventSubscription::new(context.events, port.into());
            self.pipes.send_event(&mut everyone, event_type);
        }
    }
}
