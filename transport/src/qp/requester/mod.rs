//! The sending half of a QP: from posted work to request packets.
//!
//! Every WQE gets its PSNs as it is posted, and a packet is a function of its WQE and its PSN. To
//! retransmit is to set `next` back. Always `unacked <= next <= sent <= posted`, and
//! `cursor <= begun`.

mod completer;
mod request;
mod retry;

use rockfall_clock::Instant;
use rockfall_wire::{PacketSink, Psn, Service};

use self::retry::{RequesterWait, Retries};
use super::Broken;
use super::seq::{HALF_PSN_SPACE, Seq, packet_count};
use super::settings::QpSettings;
use crate::queue::send::{SendQueue, SendWqe};
use crate::resources::Resources;
use crate::{QpState, SendFlags, SendWr, WcStatus, WrOperation};

/// How far requests may run ahead of acknowledgements, in PSNs. It is rxe's figure.
const WINDOW_PSNS: u64 = 128;

#[derive(Default)]
pub(super) struct Requester {
    queue: SendQueue,
    /// The oldest PSN that is not acknowledged.
    unacked: Seq,
    /// The PSN to send next.
    next: Seq,
    /// One past the highest PSN ever sent.
    sent: Seq,
    /// One past the last PSN of the last WQE.
    posted: Seq,
    /// One past the last PSN that was sent with AckReq since the last rewind.
    ack_requested: Seq,
    /// The index in `queue` of the WQE to send from next.
    cursor: usize,
    /// How many WQEs, from the oldest, have been started.
    begun: usize,
    /// How many started WQEs count against the read depth.
    reads: u8,
    retries: Retries,
    wait: RequesterWait,
    /// The QP is in SQD, and `SqDrained` has not been raised yet.
    pub(super) draining: bool,
}

/// Why the WQE at `cursor` cannot be sent.
#[derive(Clone, Copy)]
enum Blocker {
    NoWork,
    Failed,
    Rnr,
    Window,
    Drain,
    Fence,
    ReadDepth,
}

impl Requester {
    pub(super) fn start_at(&mut self, psn: Psn) {
        self.restart(Seq::starting_at(psn));
    }

    pub(super) fn next_psn(&self) -> Psn {
        self.sent.psn()
    }

    pub(super) fn len(&self) -> usize {
        self.queue.wqes.len()
    }

    pub(super) fn post(&mut self, wr: &SendWr<'_>, length: u32, qp: &QpSettings) {
        let first = self.posted;
        self.posted += match qp.service() {
            _ if wr.operation.is_local() => 0,
            Service::Ud => 1,
            _ => packet_count(length, qp.mtu()),
        };
        self.queue.push(wr, length, first, self.posted);
    }

    pub(super) fn can_transmit(&self, qp: &QpSettings) -> bool {
        self.blocker(qp).is_none()
    }

    /// Sends one packet or does one local operation, and returns the size of any payload. Call it
    /// only while [`Requester::can_transmit`].
    pub(super) fn transmit(
        &mut self,
        now: Instant,
        sink: &mut impl PacketSink,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<u32, Broken> {
        let wqe = self.queue.wqes[self.cursor];
        if self.cursor == self.begun {
            self.begun += 1;
            self.reads += u8::from(wqe.operation.awaits_response());
        }
        let invalidate_failure = shared.status(WcStatus::LocalQpOperation, WcStatus::MwBind);
        let (keys, accessor) = (&mut shared.keys, qp.accessor());
        let outcome = match wqe.operation {
            WrOperation::BindMw(bind) => keys
                .bind(accessor, &bind)
                .map(|()| 0)
                .or(Err(WcStatus::MwBind)),
            WrOperation::LocalInvalidate(rkey) => keys
                .invalidate(accessor, rkey)
                .map(|()| 0)
                .or(Err(invalidate_failure)),
            _ => self.send_request(now, &wqe, sink, qp, shared),
        };
        self.queue.wqes[self.cursor].failure = outcome.err();
        if !qp.is_reliable() {
            self.unacked = self.next;
        }
        self.retire(qp, shared)?;
        Ok(outcome.unwrap_or(0))
    }

    /// What the queue is waiting for, if it holds anything.
    pub(super) fn outstanding(&self, qp: &QpSettings) -> Option<String> {
        let oldest = self.queue.wqes.front()?.operation.name();
        let psn = self.unacked.psn();
        let awaited = match self.blocker(qp) {
            None => "its turn on the link".to_owned(),
            Some(Blocker::Rnr) => "the peer to post a receive".to_owned(),
            Some(Blocker::Drain) if self.begun == 0 => "the QP to leave SQD".to_owned(),
            Some(Blocker::ReadDepth) if self.begun == 0 => "a read depth above 0".to_owned(),
            _ if qp.ack_timeout().is_none() => format!("an answer to PSN {psn}, with no timeout"),
            _ => format!("an answer to PSN {psn}"),
        };
        Some(match self.len() - 1 {
            0 => format!("one {oldest} waits for {awaited}"),
            more => format!("one {oldest}, with {more} more behind it, waits for {awaited}"),
        })
    }

    fn blocker(&self, qp: &QpSettings) -> Option<Blocker> {
        let Some(wqe) = self.queue.wqes.get(self.cursor) else {
            return Some(Blocker::NoWork);
        };
        let needs_response = wqe.operation.awaits_response();
        let exceeds_psn_space = needs_response && wqe.end - self.unacked > HALF_PSN_SPACE;
        if wqe.failure.is_some() {
            Some(Blocker::Failed)
        } else if matches!(self.wait, RequesterWait::Rnr(_)) {
            Some(Blocker::Rnr)
        } else if self.next - self.unacked >= WINDOW_PSNS || exceeds_psn_space {
            Some(Blocker::Window)
        } else if self.cursor < self.begun {
            None
        } else if qp.state != QpState::Rts {
            Some(Blocker::Drain)
        } else if self.is_fenced(wqe) {
            Some(Blocker::Fence)
        } else if needs_response && self.reads >= qp.read_depth() {
            Some(Blocker::ReadDepth)
        } else {
            None
        }
    }

    fn is_fenced(&self, wqe: &SendWqe) -> bool {
        match wqe.operation {
            WrOperation::LocalInvalidate(_) => self.begun > 0,
            _ => wqe.flags.contains(SendFlags::FENCE) && self.reads > 0,
        }
    }

    /// Moves the cursor past the WQEs that have nothing to send from `next` on.
    fn advance_cursor(&mut self) {
        let begun = self.queue.wqes.range(self.cursor..self.begun);
        self.cursor += begun
            .take_while(|wqe| wqe.end <= self.next && wqe.failure.is_none())
            .count();
    }

    /// Discards the queue and the retry state, and continues from the PSN `seq`.
    fn restart(&mut self, seq: Seq) {
        *self = Self {
            unacked: seq,
            next: seq,
            sent: seq,
            posted: seq,
            ack_requested: seq,
            ..Self::default()
        };
    }
}
