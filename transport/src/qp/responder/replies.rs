//! An RC responder's queue of replies, in transmission order, and the saved results from which it
//! answers duplicates.

use std::collections::VecDeque;
use std::ops::Range;

use rockfall_wire::{Headers, Mtu, Operation, Reth, Syndrome};

use crate::qp::seq::{Seq, packet_count};
use crate::{DropReason, MAX_RD_ATOMIC};

/// With this many replies waiting for the link, new requests are dropped. A requester within its
/// read depth never reaches this, since ACKs are coalesced once the queue is half full.
const MAX_QUEUED_REPLIES: usize = 8 * MAX_RD_ATOMIC as usize;

#[derive(Clone, Copy)]
pub(super) enum ReplyBody {
    Acknowledge(Syndrome),
    Read(Reth),
    /// What the memory held before.
    Atomic(u64),
    /// A FLUSH or an ATOMIC WRITE is done.
    Done,
}

#[derive(Clone, Copy)]
pub(super) struct QueuedReply {
    pub(super) body: ReplyBody,
    pub(super) msn: u32,
    /// The PSN of its first packet.
    pub(super) first: Seq,
    /// The PSN of the packet to send next. Only a READ has more than one.
    pub(super) next: Seq,
}

impl QueuedReply {
    pub(super) fn is_read(&self) -> bool {
        matches!(self.body, ReplyBody::Read(_))
    }

    fn is_acknowledge(&self) -> bool {
        matches!(self.body, ReplyBody::Acknowledge(_))
    }
}

struct SavedReply {
    psns: Range<Seq>,
    operation: Operation,
    body: ReplyBody,
}

#[derive(Default)]
pub(super) struct Replies {
    pub(super) waiting: VecDeque<QueuedReply>,
    /// Holds `MAX_RD_ATOMIC` results, whatever depth this QP agreed to. rxe does not enforce the
    /// agreed depth either.
    saved: VecDeque<SavedReply>,
    msn: u32,
}

impl Replies {
    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_QUEUED_REPLIES
    }

    pub(super) fn count_message(&mut self) {
        self.msn = (self.msn + 1) & 0x00ff_ffff;
    }

    /// Queues an ACK. If `merge`, it replaces an unsent ACK at the end of the queue.
    pub(super) fn acknowledge(&mut self, seq: Seq, merge: bool) {
        if merge || self.waiting.len() >= MAX_QUEUED_REPLIES / 2 {
            self.waiting
                .pop_back_if(|last| matches!(last.body, ReplyBody::Acknowledge(Syndrome::ACK)));
        }
        self.push(seq, ReplyBody::Acknowledge(Syndrome::ACK));
    }

    /// Acknowledges a duplicate, unless a queued reply already acknowledges it.
    pub(super) fn acknowledge_again(&mut self, seq: Seq) {
        if self.waiting.back().is_none_or(|last| last.next < seq) {
            self.push(seq, ReplyBody::Acknowledge(Syndrome::ACK));
        }
    }

    pub(super) fn nak(&mut self, seq: Seq, syndrome: Syndrome) {
        self.push(seq, ReplyBody::Acknowledge(syndrome));
    }

    /// Queues the response to a new request, and saves it.
    pub(super) fn respond(&mut self, psns: Range<Seq>, operation: Operation, body: ReplyBody) {
        self.push(psns.start, body);
        if self.saved.len() == usize::from(MAX_RD_ATOMIC) {
            self.saved.pop_front();
        }
        self.saved.push_back(SavedReply {
            psns,
            operation,
            body,
        });
    }

    /// Queues the response to a duplicate, ahead of later replies: the requester would discard those.
    pub(super) fn replay(
        &mut self,
        seq: Seq,
        request: &Headers,
        mtu: Mtu,
    ) -> Result<(), DropReason> {
        let saved = self.saved.iter().rfind(|saved| saved.psns.contains(&seq));
        let saved = saved.ok_or(DropReason::StaleDuplicate)?;
        let body = saved
            .answer_to(seq, request, mtu)
            .ok_or(DropReason::StaleDuplicate)?;
        let reply = self.reply(seq, body);
        let is_same_request =
            |it: &&mut QueuedReply| !it.is_acknowledge() && saved.psns.contains(&it.first);
        match self.waiting.iter_mut().find(is_same_request) {
            Some(same) if same.next <= seq => {}
            Some(same) => *same = reply,
            None => {
                let earlier = self.waiting.iter().take_while(|it| it.next < seq).count();
                self.waiting.insert(earlier, reply);
            }
        }
        Ok(())
    }

    fn push(&mut self, seq: Seq, body: ReplyBody) {
        self.waiting.push_back(self.reply(seq, body));
    }

    fn reply(&self, seq: Seq, body: ReplyBody) -> QueuedReply {
        QueuedReply {
            body,
            msn: self.msn,
            first: seq,
            next: seq,
        }
    }
}

impl SavedReply {
    /// A duplicate READ may ask for any part of the original, and for nothing else.
    fn answer_to(&self, seq: Seq, request: &Headers, mtu: Mtu) -> Option<ReplyBody> {
        if request.bth.opcode.operation() != self.operation {
            return None;
        }
        let (ReplyBody::Read(original), Some(part)) = (self.body, request.reth) else {
            return Some(self.body);
        };
        let end = part
            .addr
            .checked_sub(original.addr)?
            .checked_add(part.len.into())?;
        let is_part = part.rkey == original.rkey && end <= original.len.into();
        (is_part && seq + packet_count(part.len, mtu) <= self.psns.end)
            .then_some(ReplyBody::Read(part))
    }
}
