//! Event channels. Events are queued here, and a pipe is kept readable while the queue has any.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::stat::{Mode, fchmod};
use rockfall_abi::ucma::*;
use rockfall_abi::uverbs::cm_event;
use rockfall_device::cm::Ece;
use rockfall_fault::Owner;
use rustc_hash::FxHashMap;
use zerocopy::{Immutable, IntoBytes};

use super::id::{Id, UcmaHandle};
use super::{Ucma, UcmaHandler};
use crate::call::{Core, Result, Unfinished, VerbsCall, require};
use crate::pipe::{Inode, MAX_EVENTS, Pipe};
use crate::protocol::MARK;
use crate::server::PipeObject;

pub(super) struct UcmaEvent {
    /// The id that the event is counted against. For a connect request, that is the listener.
    pub(super) id: UcmaHandle,
    pub(super) membership: Option<UcmaHandle>,
    pub(super) response: rdma_ucm_event_resp,
}

impl UcmaEvent {
    pub(super) fn new(id: &Id, event: u32, status: i32) -> Self {
        Self {
            id: id.handle,
            membership: None,
            response: rdma_ucm_event_resp {
                uid: id.uid,
                id: id.handle,
                event,
                status,
                ..Default::default()
            },
        }
    }

    /// Adds an `rdma_ucm_conn_param` or an `rdma_ucm_ud_param`.
    pub(super) fn with(mut self, param: &(impl IntoBytes + Immutable), ece: Ece) -> Self {
        self.response.param[..size_of_val(param)].copy_from_slice(param.as_bytes());
        self.response.ece = rdma_ucm_ece {
            vendor_id: ece.vendor_id,
            attr_mod: ece.options,
        };
        self
    }

    /// The new id, if the event is a connect request.
    pub(super) fn new_id(&self) -> Option<UcmaHandle> {
        (self.response.event == cm_event::CONNECT_REQUEST).then_some(self.response.id)
    }
}

pub(super) struct EventChannel {
    owner: Owner,
    pipe: Pipe,
    events: VecDeque<UcmaEvent>,
}

impl EventChannel {
    fn is_full(&self) -> bool {
        self.events.len() >= MAX_EVENTS
    }

    fn push(&mut self, event: UcmaEvent) {
        if !self.is_full() {
            self.events.push_back(event);
            // Write a byte for each event, so that edge-triggered epoll wakes each time.
            self.pipe.send(&[0]);
        }
    }

    fn update_pipe(&self) {
        if self.events.is_empty() {
            self.pipe.take_back();
        } else if self.pipe.unread_bytes() == 0 {
            self.pipe.send(&[0]);
        }
    }
}

#[derive(Default)]
pub(super) struct EventChannels(pub(super) FxHashMap<Inode, EventChannel>);

impl EventChannels {
    pub(super) fn send_event(&mut self, id: &Id, event: UcmaEvent) {
        if let Some(channel) = self.0.get_mut(&id.channel).filter(|_| id.uid != 0) {
            channel.push(event);
        }
    }

    /// Whether the channel holds [`MAX_EVENTS`] events, so that another would be lost.
    pub(super) fn is_full(&self, channel: Inode) -> bool {
        self.0.get(&channel).is_some_and(EventChannel::is_full)
    }

    /// Removes the unread events that `selects` accepts, and returns them in order.
    pub(super) fn withdraw(
        &mut self,
        from: Inode,
        selects: impl Fn(&UcmaEvent) -> bool,
    ) -> VecDeque<UcmaEvent> {
        let channel = self.0.get_mut(&from);
        let Some(channel) = channel.filter(|channel| channel.events.iter().any(&selects)) else {
            return VecDeque::new();
        };
        let withdrawn;
        (withdrawn, channel.events) = channel.events.drain(..).partition(selects);
        channel.update_pipe();
        withdrawn
    }

    fn of(&mut self, call: &VerbsCall, file: Inode) -> Result<&mut EventChannel> {
        let channel = self.0.get_mut(&file);
        Ok((channel.filter(|channel| channel.owner == call.owner)).ok_or(Errno::EINVAL)?)
    }
}

impl UcmaHandler<'_> {
    pub(super) fn get_event(&mut self, command: rdma_ucm_get_event) -> Result {
        let channel = self.ucma.channels.of(self.call, self.call.file)?;
        let event = channel.events.front().ok_or(Unfinished::Wait)?;
        self.call.respond(command.response, &event.response)?;
        if let Some(id) = self.ucma.ids.all.get_mut(&event.id) {
            id.events_read = id.events_read.wrapping_add(1);
            id.backlog += u32::from(event.new_id().is_some());
        }
        let memberships = &mut self.ucma.memberships;
        if let Some(membership) = event.membership.and_then(|it| memberships.get_mut(&it)) {
            membership.events_read += 1;
        }
        channel.events.pop_front();
        channel.update_pipe();
        Ok(())
    }

    pub(super) fn write_event(&mut self, command: WriteCmEvent) -> Result {
        require(matches!(command.event, EVENT_USER | EVENT_INTERNAL))?;
        let id = self.ucma.ids.of(self.call, command.id)?;
        if self.ucma.channels.is_full(id.channel) {
            return Err(Errno::ENOMEM.into());
        }
        let event = UcmaEvent::new(id, command.event, command.status);
        self.ucma
            .channels
            .send_event(id, event.with(&command.arg, Ece::default()));
        Ok(())
    }

    pub(super) fn migrate_id(&mut self, command: rdma_ucm_migrate_id) -> Result {
        let old = self.call.named_file()?;
        let id = self.ucma.ids.find(old, command.id)?;
        require(id.owner == self.call.owner)?;
        id.channel = self.call.file;
        let events_reported = id.events_read;
        for event in self
            .ucma
            .channels
            .withdraw(old, |event| event.id == command.id)
        {
            if let Some(request) = event
                .new_id()
                .and_then(|it| self.ucma.ids.find(old, it).ok())
            {
                request.channel = self.call.file;
            }
            self.ucma
                .channels
                .of(self.call, self.call.file)?
                .push(event);
        }
        let response = rdma_ucm_migrate_resp { events_reported };
        self.call.respond(command.response, &response)
    }
}

impl Ucma {
    pub(crate) fn open_channel(&mut self, core: &mut Core, owner: Owner) -> Result<OwnedFd> {
        let (pipe, reader) = core.server.pipe(owner, PipeObject::CmChannel)?;
        let (inode, events) = (pipe.inode, VecDeque::new());
        let channel = EventChannel {
            owner,
            pipe,
            events,
        };
        self.channels.0.insert(inode, channel);
        fchmod(&reader, Mode::from_bits_truncate(MARK))?;
        Ok(reader)
    }

    pub(crate) fn close_channel(&mut self, core: &mut Core, file: Inode) {
        self.channels.0.remove(&file);
        for handle in self.ids.matching(|id| id.channel == file) {
            self.destroy(core, handle);
        }
    }

    pub(crate) fn check_channel(&mut self, call: &VerbsCall) -> Result {
        self.channels.of(call, call.file).map(drop)
    }
}
