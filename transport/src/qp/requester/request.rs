//! Builds the request packet for one PSN of a WQE.

use rockfall_clock::Instant;
use rockfall_wire::{
    self as wire, AtomicEth, Deth, Extra, Feth, Headers, Opcode, PacketSink, Position, Reth,
};

use super::Requester;
use crate::qp::seq::{Segment, Seq};
use crate::qp::settings::{PacketTarget, QpSettings};
use crate::queue::send::SendWqe;
use crate::resources::Resources;
use crate::{DropReason, FlushScope, Remote, SendFlags, WcStatus, WrOperation};

/// A long message asks for an ACK this often, so that an ACK arrives before the window is full.
const PACKETS_PER_ACK_REQ: u64 = super::WINDOW_PSNS / 2;

impl Requester {
    /// Sends the packet at `next`, and returns the size of its payload.
    pub(super) fn send_request(
        &mut self,
        now: Instant,
        wqe: &SendWqe,
        sink: &mut impl PacketSink,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<u32, WcStatus> {
        if wqe.destination.is_some() && wqe.length as usize > qp.mtu().bytes() {
            if shared.has_hardware_statuses {
                return Err(WcStatus::LocalLength);
            }
            // As on rxe, an oversized datagram completes successfully and is not sent.
            shared.counters.count_drop(DropReason::BadLength);
            self.move_next(wqe.end);
            return Ok(0);
        }
        let segment = Segment::of(wqe.length, qp.mtu(), self.next - wqe.first);
        let peer = wqe
            .destination
            .map(|to| qp.peer_at(to.path, to.qpn))
            .or_else(|| qp.peer());
        let peer = peer.ok_or(WcStatus::LocalQpOperation)?;
        let headers =
            headers(wqe, self.next, segment, &peer, qp).ok_or(WcStatus::LocalQpOperation)?;
        let len = match wqe.operation {
            WrOperation::AtomicWrite(_, bytes) => bytes.len() as u32,
            operation if operation.sends_data() => segment.len,
            _ => 0,
        };
        let fill = |payload: &mut [u8]| {
            if let WrOperation::AtomicWrite(_, bytes) = &wqe.operation {
                payload.copy_from_slice(bytes);
                return Ok(());
            }
            self.queue
                .gather(wqe, &mut shared.keys, qp.init.pd, segment.offset, payload)
        };
        sink.send(&peer.path, peer.source_port, &headers, len as usize, fill)
            .or(Err(WcStatus::LocalProtection))?;
        shared.counters.sent_pkts += 1;
        self.move_next(if wqe.operation.sends_data() {
            self.next + 1
        } else {
            wqe.end
        });
        if headers.bth.ack_req {
            self.expect_answer(now, qp);
        }
        Ok(len)
    }

    fn move_next(&mut self, next: Seq) {
        self.next = next;
        self.sent = self.sent.max(next);
    }
}

/// The headers of the packet at `seq`. `None` if the QP's service has no such opcode, but
/// `post_send` refuses those requests.
fn headers(
    wqe: &SendWqe,
    seq: Seq,
    segment: Segment,
    peer: &PacketTarget,
    qp: &QpSettings,
) -> Option<Headers> {
    let index = seq - wqe.first;
    let position = match wqe.operation.sends_data() {
        true => Position::of(index == 0, segment.is_last),
        false => Position::Only,
    };
    let (operation, extra) = wire_operation(&wqe.operation)?;
    let uses_receive =
        position.ends() && (operation == wire::Operation::Send || extra != Extra::None);
    let extra = if position.ends() { extra } else { Extra::None };
    let opcode = Opcode::find(qp.service(), operation, position, extra)?;

    let mut headers = Headers::new(peer.bth(opcode, seq));
    headers.bth.solicited = uses_receive && wqe.flags.contains(SendFlags::SOLICITED);
    headers.bth.ack_req =
        qp.is_reliable() && (position.ends() || (index + 1).is_multiple_of(PACKETS_PER_ACK_REQ));
    headers.deth = wqe.destination.map(|to| Deth::new(to.qkey, qp.qpn));
    add_operands(&mut headers, wqe, segment.offset);
    Some(headers)
}

fn wire_operation(operation: &WrOperation) -> Option<(wire::Operation, Extra)> {
    use wire::Operation::*;
    Some(match operation {
        WrOperation::Send => (Send, Extra::None),
        WrOperation::SendWithImm(_) => (Send, Extra::Immediate),
        WrOperation::SendWithInvalidate(_) => (Send, Extra::Invalidate),
        WrOperation::Write(_) => (Write, Extra::None),
        WrOperation::WriteWithImm(..) => (Write, Extra::Immediate),
        WrOperation::Read(_) => (Read, Extra::None),
        WrOperation::CompareSwap { .. } => (CompareSwap, Extra::None),
        WrOperation::FetchAdd { .. } => (FetchAdd, Extra::None),
        WrOperation::AtomicWrite(..) => (AtomicWrite, Extra::None),
        WrOperation::Flush { .. } => (Flush, Extra::None),
        WrOperation::BindMw(_) | WrOperation::LocalInvalidate(_) => return None,
    })
}

/// Sets all of the message's extended headers. The encoder skips those that the opcode lacks.
fn add_operands(headers: &mut Headers, wqe: &SendWqe, offset: u32) {
    // A READ that resumes asks for what is left of it.
    let reth = |Remote { addr, rkey }, len: u32| {
        Some(Reth {
            addr: addr.wrapping_add(offset.into()),
            rkey,
            len: len - offset,
        })
    };
    let atomic = |Remote { addr, rkey }, swap_add, compare| {
        Some(AtomicEth {
            addr,
            rkey,
            swap_add,
            compare,
        })
    };
    match wqe.operation {
        WrOperation::Send | WrOperation::BindMw(_) | WrOperation::LocalInvalidate(_) => {}
        WrOperation::SendWithImm(imm) => headers.immediate = Some(imm),
        WrOperation::SendWithInvalidate(rkey) => headers.invalidate = Some(rkey),
        WrOperation::Write(remote) | WrOperation::Read(remote) => {
            headers.reth = reth(remote, wqe.length)
        }
        WrOperation::WriteWithImm(remote, imm) => {
            headers.reth = reth(remote, wqe.length);
            headers.immediate = Some(imm);
        }
        WrOperation::CompareSwap {
            remote,
            compare,
            swap,
        } => headers.atomic_eth = atomic(remote, swap, compare),
        WrOperation::FetchAdd { remote, add } => headers.atomic_eth = atomic(remote, add, 0),
        WrOperation::AtomicWrite(remote, bytes) => headers.reth = reth(remote, bytes.len() as u32),
        WrOperation::Flush {
            remote,
            scope,
            placement,
        } => {
            let (selectivity, len) = match scope {
                FlushScope::Range(len) => (0, len),
                FlushScope::Region => (1, 0),
            };
            headers.reth = reth(remote, len);
            headers.feth = Some(Feth::new(placement.placement(), selectivity));
        }
    }
}
