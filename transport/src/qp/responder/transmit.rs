//! Turns the queued replies into packets.

use rockfall_wire::{
    Aeth, Extra, Headers, NakCode, Opcode, Operation, PacketSink, Position, Service, Syndrome,
};

use super::Responder;
use super::replies::{QueuedReply, ReplyBody};
use crate::memory::keys::Denied;
use crate::outbox::ControlPacket;
use crate::qp::Broken;
use crate::qp::seq::Segment;
use crate::qp::settings::{PacketTarget, QpSettings};
use crate::resources::Resources;
use crate::{Access, Event};

impl Responder {
    /// Whether a reply can be sent. While the pacer holds (`paced`), a READ blocks the queue.
    pub(in crate::qp) fn can_transmit(&self, paced: bool) -> bool {
        let next = self.replies.waiting.front();
        next.is_some_and(|reply| !(paced && reply.is_read()))
    }

    /// Sends one packet, and returns the size of its payload.
    pub(in crate::qp) fn transmit(
        &mut self,
        sink: &mut impl PacketSink,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<u32, Broken> {
        let mut reply = self.replies.waiting.pop_front().ok_or(Broken)?;
        let peer = qp.peer().ok_or(Broken)?;
        let (length, source) = match reply.body {
            ReplyBody::Read(reth) if reth.len > 0 => (reth.len, Some(reth)),
            _ => (0, None),
        };
        let segment = Segment::of(length, qp.mtu(), reply.next - reply.first);
        let headers = self
            .headers(&reply, segment.is_last, &peer, qp)
            .ok_or(Broken)?;
        let fill = |payload: &mut [u8]| -> Result<(), Denied> {
            let Some(source) = source else { return Ok(()) };
            let (region, addr) = shared
                .keys
                .open(qp.accessor(), source, Access::REMOTE_READ)?;
            let rest = length - segment.offset - segment.len;
            Ok(region.read_part(addr + u64::from(segment.offset), payload, rest)?)
        };
        if sink
            .send(
                &peer.path,
                peer.source_port,
                &headers,
                segment.len as usize,
                fill,
            )
            .is_err()
        {
            // The key was revoked after the READ had been accepted.
            self.replies.waiting.clear();
            self.replies
                .nak(reply.next, Syndrome::Nak(NakCode::RemoteAccess));
            shared.events.push_back(Event::AccessError(qp.qpn));
            return Err(Broken);
        }
        shared.counters.sent_pkts += 1;
        if !segment.is_last {
            reply.next += 1;
            self.replies.waiting.push_front(reply);
        }
        Ok(segment.len)
    }

    /// Drops queued READ responses: the application has stopped the QP, and may reuse its memory.
    pub(in crate::qp) fn abandon_reads(&mut self) {
        self.replies.waiting.retain(|reply| !reply.is_read());
    }

    /// Moves the queued replies, up to the first READ, to the port's outbox. A program may stop its
    /// QP on its last completion, and the peer must still get the ACK, as it would from a NIC.
    pub(in crate::qp) fn hand_over_replies(&mut self, qp: &QpSettings, shared: &mut Resources) {
        let Some(peer) = qp.peer() else { return };
        while let Some(reply) = self.replies.waiting.pop_front_if(|it| !it.is_read())
            && let Some(headers) = self.headers(&reply, true, &peer, qp)
        {
            shared.outbox.push(ControlPacket {
                path: peer.path,
                source_port: peer.source_port,
                headers,
                payload_len: 0,
            });
        }
    }

    fn headers(
        &self,
        reply: &QueuedReply,
        is_last: bool,
        peer: &PacketTarget,
        qp: &QpSettings,
    ) -> Option<Headers> {
        let position = Position::of(reply.next == reply.first, is_last);
        let (operation, syndrome, atomic_ack) = match reply.body {
            ReplyBody::Acknowledge(syndrome) => (Operation::Acknowledge, syndrome, None),
            ReplyBody::Read(_) | ReplyBody::Done => (Operation::ReadResponse, Syndrome::ACK, None),
            ReplyBody::Atomic(original) => {
                (Operation::AtomicAcknowledge, Syndrome::ACK, Some(original))
            }
        };
        // An SRQ's receives belong to no one QP, so hardware reports no credits for it.
        let syndrome = match syndrome {
            Syndrome::ACK if qp.imitates_mlx5() && qp.init.srq.is_none() => Syndrome::Ack {
                credits: credit_code(self.receives.len()),
            },
            other => other,
        };
        let opcode = Opcode::find(Service::Rc, operation, position, Extra::None)?;
        Some(Headers {
            aeth: Some(Aeth {
                syndrome,
                msn: reply.msn,
            }),
            atomic_ack,
            ..Headers::new(peer.bth(opcode, reply.next))
        })
    }
}

/// The AETH credit code, rounded down. Codes mean 0, 1, 2, 3, 4, 6, 8, 12 ... 32,768 receives.
fn credit_code(receives: u32) -> u8 {
    let receives = receives.min(1 << 15);
    match receives.checked_ilog2() {
        None | Some(0) => receives as u8,
        Some(log) => (2 * log + ((receives >> (log - 1)) & 1)) as u8,
    }
}

#[cfg(test)]
mod tests {
    use super::credit_code;

    #[test]
    fn credits_round_down_to_a_code() {
        let receives = [0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 500, 32_767, 32_768, 1 << 20];
        let codes = [0, 1, 2, 3, 4, 4, 5, 5, 6, 7, 17, 29, 30, 30];
        assert_eq!(receives.map(credit_code), codes);
    }
}
