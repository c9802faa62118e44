//! Asynchronous events: the transport's own, and those that rules raise.

use rockfall_abi::uverbs::*;
use rockfall_device::verbs::{Cq, Event};
use rockfall_fault::HostEventKind;
use rockfall_wire::Qpn;
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use super::{Uverbs, UverbsCommand};
use crate::call::{Core, VerbsCall};
use crate::job::Health;
use crate::nic::JobNicId;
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

    /// Drops an object's unread events, and returns how many of its events the program has read.
    pub(super) fn cancel(&mut self, sub: &EventSubscription) -> u32 {
        let pipe = self.all.get_mut(&sub.pipe).filter(|_| sub.raised != 0);
        (sub.raised).wrapping_sub(pipe.map_or(0, |pipe| pipe.withdraw(sub.user_handle)))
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

    pub(crate) fn target_of(&mut self, call: &VerbsCall, command: &UverbsCommand) -> EventTarget {
        let mut find = || {
            let context = self.contexts.of(call).ok()?;
            let qp = |handle| context.qps.get(handle).ok().map(EventTarget::Qp);
            let cq = |handle| context.cqs.get(handle).ok().map(EventTarget::Cq);
            match command {
                UverbsCommand::ReqNotifyCq(it) => cq(it.cq_handle),
                UverbsCommand::ResizeCq(it) => cq(it.cq_handle),
                UverbsCommand::DestroyCq(it) => cq(it.cq_handle),
                _ => qp(command.qp_handle()?),
            }
        };
        find().unwrap_or(EventTarget::All)
    }

    /// Performs an event that is about QPs or CQs. Any other kind does nothing here.
    pub(crate) fn fail_queues(
        &mut self,
        core: &mut Core,
        kind: HostEventKind,
        nic: JobNicId,
        target: EventTarget,
    ) {
        let event_type = match kind {
            HostEventKind::QpFatal => event::QP_FATAL,
            HostEventKind::QpRequestError => event::QP_REQ_ERR,
            HostEventKind::QpAccessError => event::QP_ACCESS_ERR,
            HostEventKind::CqError => {
                let cqs = self.cqs_of(nic, target);
                return cqs.into_iter().for_each(|cq| self.fail_cq(core, cq));
            }
            _ => return,
        };
        self.fail_qps(core, self.qps_of(nic, target), event_type);
    }

    /// Fails the open contexts of a NIC that has had a fatal error, or has been removed.
    pub(crate) fn fail_device(&mut self, core: &mut Core, nic: JobNicId, health: Health) {
        self.send_context_event(nic, event::DEVICE_FATAL);
        let contexts = self.contexts.0.iter_mut().filter(|(_, it)| it.nic() == nic);
        let files = Vec::from_iter(contexts.map(|(&file, context)| {
            context.health = context.health.max(health);
            file
        }));
        if health == Health::Removed {
            (files.into_iter()).for_each(|file| self.empty_context(core, file));
        }
        for qpn in self.qps_of(nic, EventTarget::All) {
            self.fail_qp(core, qpn);
        }
    }

    pub(crate) fn report_port(&mut self, nic: JobNicId, is_active: bool) {
        match is_active {
            true => self.send_context_event(nic, event::PORT_ACTIVE),
            false => self.send_context_event(nic, event::PORT_ERR),
        }
    }

    pub(crate) fn report_gid_change(&mut self, nic: JobNicId) {
        self.send_context_event(nic, event::GID_CHANGE);
    }

    /// As after an overrun on hardware, the CQ's QPs fail with it.
    pub(super) fn fail_cq(&mut self, core: &mut Core, cq: Cq) {
        if let Some(queue) = self.cqs.get_mut(&cq) {
            self.pipes.send_event(&mut queue.events, event::CQ_ERR);
            let qpns = self.qps_within(self.qps.keys().copied(), EventTarget::Cq(cq));
            self.fail_qps(core, qpns, event::QP_FATAL);
        }
    }

    fn fail_qps(&mut self, core: &mut Core, qpns: Vec<Qpn>, event_type: u32) {
        for qpn in qpns {
            if self.fail_qp(core, qpn) {
                self.send_qp_event(qpn, event_type);
            }
        }
    }

    fn qps_of(&self, nic: JobNicId, target: EventTarget) -> Vec<Qpn> {
        self.qps_within(self.contexts.on(nic).flat_map(|it| it.qps.iter()), target)
    }

    /// The QPs among `qpns` that the target includes, sorted by number.
    fn qps_within(&self, qpns: impl Iterator<Item = Qpn>, target: EventTarget) -> Vec<Qpn> {
        let qps = qpns.filter_map(|qpn| self.qps.get(&qpn));
        let chosen = qps.filter(|qp| match target {
            EventTarget::Qp(qpn) => qp.qpn == qpn,
            EventTarget::Cq(cq) => qp.init.send_cq == cq || qp.init.recv_cq == cq,
            EventTarget::All => true,
        });
        let mut qpns = Vec::from_iter(chosen.map(|qp| qp.qpn));
        qpns.sort();
        qpns
    }

    fn cqs_of(&self, nic: JobNicId, target: EventTarget) -> Vec<Cq> {
        let all = self.contexts.on(nic).flat_map(|it| it.cqs.iter());
        let mut cqs = Vec::from_iter(all.filter(|&cq| match target {
            EventTarget::Qp(qpn) => self.qps.get(&qpn).is_some_and(|qp| qp.init.send_cq == cq),
            EventTarget::Cq(target_cq) => cq == target_cq,
            EventTarget::All => true,
        }));
        cqs.sort();
        cqs
    }

    fn send_qp_event(&mut self, qpn: Qpn, event_type: u32) {
        if let Some(qp) = self.qps.get_mut(&qpn) {
            self.pipes.send_event(&mut qp.events, event_type);
        }
    }

    fn send_context_event(&mut self, nic: JobNicId, event_type: u32) {
        let port = if event_type == event::DEVICE_FATAL {
            0
        } else {
            crate::port::NUMBER
        };
        for context in (self.contexts.on(nic)).filter(|it| it.health != Health::Removed) {
            let mut device_events = EventSubscription::new(context.events, port.into());
            self.pipes.send_event(&mut device_events, event_type);
        }
    }
}
