//! Completion queues and their channels.
//!
//! The transport's CQ is only a buffer: it is always armed, and each completion moves at once to
//! the program's ring. The CQ's depth and its notifications apply to that ring.

use std::net::IpAddr;

use nix::errno::Errno;
use rockfall_abi::uverbs::*;
use rockfall_device::verbs::{Cq, Notify, Wc, WcOpcode, WcStatus};
use rockfall_wire::Qpn;
use zerocopy::IntoBytes;

use super::command::Response;
use super::events::EventSubscription;
use super::{MAX_CQE, Uverbs, UverbsHandler};
use crate::call::{Core, ReplyData, Result, VerbsCall, require};
use crate::pipe::Inode;
use crate::ring::Ring;
use crate::server::PipeObject;

pub(super) struct UverbsCq {
    pub(super) events: EventSubscription,
    channel: Option<EventSubscription>,
    pub(super) ring: Ring,
    armed: Option<Notify>,
    /// Whether the last completion found the ring full. Consecutive overruns are reported once.
    is_overrun: bool,
}

impl UverbsHandler<'_> {
    pub(super) fn create_comp_channel(&mut self, response: Response) -> Result {
        self.uverbs.contexts.of(self.call)?;
        require(self.call.room >= size_of::<ib_uverbs_create_comp_channel_resp>())?;
        self.call
            .respond(response, &ib_uverbs_create_comp_channel_resp::default())?;
        let (pipe, reader) = self
            .core
            .server
            .pipe(self.call.owner, PipeObject::CompletionChannel)?;
        self.uverbs.pipes.add::<ib_uverbs_comp_event_desc>(pipe);
        self.call.reply_data = ReplyData::Descriptor(reader, response);
        Ok(())
    }

    pub(super) fn create_cq(&mut self, command: ib_uverbs_create_cq) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        require((1..=MAX_CQE).contains(&command.cqe) && command.comp_vector == 0)?;
        let channel = (command.comp_channel >= 0)
            .then(|| self.call.named_file())
            .transpose()?;
        if channel.is_some_and(|pipe| !self.uverbs.pipes.is_completion_channel(pipe)) {
            return Err(Errno::EBADF.into());
        }
        let ring = context.arena.ring(command.cqe, size_of::<ib_uverbs_wc>())?;
        let depth = self.core.verbs().config().limits.max_cqe;
        let (cq_handle, cq) = context
            .cqs
            .add(|| Ok(self.core.verbs().create_cq(depth)?))?;
        self.core.verbs().req_notify_cq(cq, Notify::Next)?;
        let (cqe, place) = (ring.capacity(), ring.place());
        let queue = UverbsCq {
            events: EventSubscription::new(context.events, command.user_handle),
            channel: channel.map(|pipe| EventSubscription::new(pipe, command.user_handle)),
            ring,
            armed: None,
            is_overrun: false,
        };
        self.uverbs.cqs.insert(cq, queue);
        let response = ib_uverbs_create_cq_resp { cq_handle, cqe };
        self.call.respond_with(command.response, &response, &place)
    }

    pub(super) fn resize_cq(&mut self, command: ib_uverbs_resize_cq) -> Result {
        require((1..=MAX_CQE).contains(&command.cqe))?;
        let ring = &mut self.uverbs.cq(self.call, command.cq_handle)?.ring;
        ring.resize_filled(command.cqe)?;
        let response = ib_uverbs_resize_cq_resp {
            cqe: ring.capacity(),
            reserved: 0,
        };
        self.call
            .respond_with(command.response, &response, &ring.place())
    }

    pub(super) fn req_notify_cq(&mut self, command: ib_uverbs_req_notify_cq) -> Result {
        let queue = self.uverbs.cq(self.call, command.cq_handle)?;
        let notify = match command.solicited_only {
            0 => Notify::Next,
            _ => Notify::Solicited,
        };
        queue.armed = queue.armed.max(Some(notify));
        Ok(())
    }

    pub(super) fn destroy_cq(&mut self, command: ib_uverbs_destroy_cq) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        let queue = context.cqs.remove(command.cq_handle, |cq| {
            self.core.verbs().destroy_cq(cq)?;
            Ok(self.uverbs.cqs.remove(&cq).ok_or(Errno::EINVAL)?)
        })?;
        let response = ib_uverbs_destroy_cq_resp {
            comp_events_reported: (queue.channel)
                .map_or(0, |channel| self.uverbs.pipes.cancel(&channel)),
            async_events_reported: self.uverbs.pipes.cancel(&queue.events),
        };
        self.call.respond(command.response, &response)
    }
}

impl Uverbs {
    pub(crate) fn close_channel(&mut self, pipe: Inode) {
        self.pipes.remove(pipe);
    }

    pub(super) fn drain_cq(&mut self, core: &mut Core, cq: Cq) {
        if !self.cqs.contains_key(&cq) {
            return;
        }
        while let Ok(Some(wc)) = core.verbs().poll_cq(cq) {
            match wc.opcode {
                WcOpcode::Recv | WcOpcode::RecvRdmaWithImm => self.finish_receive(core, cq, &wc),
                _ => self.finish_send(core, cq, &wc),
            }
        }
        // The CQ exists, so this cannot be refused.
        let _ = core.verbs().req_notify_cq(cq, Notify::Next);
    }

    /// Gives the program a completion, and an event if the CQ is armed. A full ring fails the CQ.
    pub(super) fn complete(&mut self, core: &mut Core, cq: Cq, wc: &ib_uverbs_wc, solicited: bool) {
        let Some(queue) = self.cqs.get_mut(&cq) else {
            return;
        };
        let was_overrun = queue.is_overrun;
        queue.is_overrun = !queue.ring.push(wc.as_bytes());
        if queue.is_overrun && !was_overrun {
            return self.fail_cq(core, cq);
        }
        // rxe does not count a failure as solicited.
        let counts_as_solicited =
            solicited || (wc.status != WcStatus::Success as u32 && core.imitates_mlx5());
        let wakes = |armed: &mut Notify| *armed == Notify::Next || counts_as_solicited;
        if let (Some(_), Some(channel)) = (queue.armed.take_if(wakes), &mut queue.channel) {
            self.pipes.send_event(channel, 0);
        }
    }

    fn cq(&mut self, call: &VerbsCall, handle: u32) -> Result<&mut UverbsCq> {
        let cq = self.contexts.of(call)?.cqs.get(handle)?;
        Ok(self.cqs.get_mut(&cq).ok_or(Errno::EINVAL)?)
    }
}

/// A completion as programs read it.
pub(super) fn entry(wc: &Wc) -> ib_uverbs_wc {
    const ROCE_V2: u8 = 1 << 3;
    if wc.status != WcStatus::Success {
        return failed(wc.qpn, wc.wr_id, wc.status.code());
    }
    let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
    ib_uverbs_wc {
        wr_id: wc.wr_id,
        status: wc.status.code().into(),
        opcode: wc.opcode as u32,
        byte_len: wc.byte_len,
        ex: (wc.imm.map(u32::to_be))
            .or(wc.invalidated.map(|rkey| rkey.0))
            .unwrap_or(0),
        qp_num: wc.qpn.get(),
        src_qp: wc.src_qp.unwrap_or_default().get(),
        wc_flags: flag(wc_flag::GRH, wc.src_qp.is_some())
            | flag(wc_flag::WITH_IMM, wc.imm.is_some())
            | flag(wc_flag::WITH_INV, wc.invalidated.is_some()),
        // Mellanox NICs put the kind of a datagram's GRH here, and some versions of UCX depend on
        // that.
        sl: match wc.source {
            Some(IpAddr::V4(_)) => ROCE_V2 | 2,
            Some(IpAddr::V6(_)) => ROCE_V2 | 1,
            None => 0,
        },
        port_num: crate::port::NUMBER,
        ..Default::default()
    }
}

/// A failed completion. Its other fields, the opcode included, are not valid.
pub(super) fn failed(qpn: Qpn, wr_id: u64, status: u8) -> ib_uverbs_wc {
    ib_uverbs_wc {
        wr_id,
        status: status.into(),
        qp_num: qpn.get(),
        ..Default::default()
    }
}
