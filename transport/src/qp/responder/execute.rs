//! Checks and executes the request at the expected PSN. The checks are in rxe's order, so that a
//! request with two errors gets the same NAK as from rxe.

use rockfall_wire::{AtomicEth, Headers, Operation, Packet, Position, Reth};

use super::replies::ReplyBody;
use super::{RequestError, Responder};
use crate::qp::seq::packet_count;
use crate::qp::settings::QpSettings;
use crate::resources::Resources;
use crate::{Access, GRH_LEN, MAX_MESSAGE_LEN, WcOpcode};

/// The progress of a multi-packet message.
#[derive(Clone, Copy)]
pub(super) enum PartialMessage {
    Send { received: u32 },
    Write { reth: Reth, written: u32 },
}

impl Responder {
    pub(super) fn execute(
        &mut self,
        packet: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), RequestError> {
        let bth = &packet.headers.bth;
        let position = bth.opcode.position();
        let reth = packet.headers.reth.unwrap_or_default();
        ensure(
            position.starts() == self.message.is_none(),
            RequestError::Order,
        )?;
        let message = match (bth.opcode.operation(), self.message) {
            (Operation::Send, None) => self.execute_send(packet, 0, qp, shared),
            (Operation::Send, Some(PartialMessage::Send { received })) => {
                self.execute_send(packet, received, qp, shared)
            }
            (Operation::Write, None) => self.execute_write(packet, reth, 0, qp, shared),
            (Operation::Write, Some(PartialMessage::Write { reth, written })) => {
                self.execute_write(packet, reth, written, qp, shared)
            }
            (_, Some(_)) => Err(RequestError::Order),
            (_, None) => return self.execute_with_response(packet, qp, shared),
        }?;
        self.message = (!position.ends()).then_some(message);
        self.last_data = self.expected;
        self.expected += 1;
        if position.ends() {
            self.replies.count_message();
        }
        if bth.ack_req && qp.is_reliable() {
            self.replies.acknowledge(self.last_data, qp.imitates_mlx5());
        }
        Ok(())
    }

    fn execute_send(
        &mut self,
        packet: &Packet<'_>,
        mut received: u32,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<PartialMessage, RequestError> {
        let Packet {
            headers, payload, ..
        } = packet;
        let is_last_packet = headers.bth.opcode.position().ends();
        let receive_len = self.receives.hold(qp, shared)?;
        check_payload(packet, qp)?;
        if headers.deth.is_some() {
            ensure(
                GRH_LEN + payload.len() as u32 <= receive_len,
                RequestError::ShortReceive,
            )?;
            self.receives
                .store(0, &packet.grh(), payload.is_empty(), shared)?;
            received = GRH_LEN;
        }
        ensure(
            payload.len() as u32 <= receive_len - received,
            RequestError::ShortReceive,
        )?;
        self.receives
            .store(received, payload, is_last_packet, shared)?;
        received += payload.len() as u32;
        if let Some(rkey) = headers.invalidate {
            shared
                .keys
                .invalidate(qp.accessor(), rkey)
                .or(Err(RequestError::BadInvalidate))?;
        }
        if is_last_packet {
            self.receives
                .complete(WcOpcode::Recv, received, packet, qp, shared)?;
        }
        Ok(PartialMessage::Send { received })
    }

    fn execute_write(
        &mut self,
        packet: &Packet<'_>,
        reth: Reth,
        written: u32,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<PartialMessage, RequestError> {
        let Packet {
            headers, payload, ..
        } = packet;
        ensure(qp.allows(Access::REMOTE_WRITE), RequestError::Invalid)?;
        if headers.immediate.is_some() {
            self.receives.hold(qp, shared)?;
        }
        check_payload(packet, qp)?;
        ensure(reth.len <= MAX_MESSAGE_LEN, RequestError::Length)?;
        let (len, remaining_len) = (payload.len() as u32, reth.len - written);
        let is_last_packet = headers.bth.opcode.position().ends();
        // An empty WRITE need not have a key or an address.
        let target = (reth.len > 0)
            .then(|| shared.keys.open(qp.accessor(), reth, Access::REMOTE_WRITE))
            .transpose()?;
        ensure(
            if is_last_packet {
                len == remaining_len
            } else {
                len < remaining_len
            },
            RequestError::Length,
        )?;
        match target {
            Some((region, addr)) if is_last_packet => {
                region.write_tail(addr + u64::from(written), payload)?
            }
            Some((region, addr)) => region.write_part(addr + u64::from(written), payload)?,
            None => {}
        }
        if headers.immediate.is_some() {
            self.receives
                .complete(WcOpcode::RecvRdmaWithImm, reth.len, packet, qp, shared)?;
        }
        let written = written + len;
        Ok(PartialMessage::Write { reth, written })
    }

    /// Executes a request that has a response of its own.
    fn execute_with_response(
        &mut self,
        packet: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), RequestError> {
        let headers = &packet.headers;
        let operation = headers.bth.opcode.operation();
        let has_depth = qp.attr.max_dest_rd_atomic.is_some_and(|depth| depth > 0);
        ensure(
            has_depth || operation == Operation::Flush,
            RequestError::Invalid,
        )?;
        let reth = headers.reth.unwrap_or_default();
        ensure(reth.len <= MAX_MESSAGE_LEN, RequestError::Length)?;
        let body = match (operation, headers.atomic_eth) {
            (Operation::Read, _) => read(reth, qp, shared),
            (Operation::AtomicWrite, _) => atomic_write(reth, packet.payload, qp, shared),
            (Operation::Flush, _) => flush(headers, reth, qp, shared),
            (_, Some(operands)) => atomic(operation, operands, qp, shared),
            (_, None) => Err(RequestError::Invalid),
        }?;
        let first = self.expected;
        self.expected += match body {
            ReplyBody::Read(reth) => packet_count(reth.len, qp.mtu()),
            _ => 1,
        };
        self.replies.count_message();
        self.replies.respond(first..self.expected, operation, body);
        Ok(())
    }
}

fn read(reth: Reth, qp: &QpSettings, shared: &mut Resources) -> Result<ReplyBody, RequestError> {
    ensure(qp.allows(Access::REMOTE_READ), RequestError::Invalid)?;
    if reth.len > 0 {
        shared.keys.open(qp.accessor(), reth, Access::REMOTE_READ)?;
    }
    Ok(ReplyBody::Read(reth))
}

fn atomic(
    operation: Operation,
    operands: AtomicEth,
    qp: &QpSettings,
    shared: &mut Resources,
) -> Result<ReplyBody, RequestError> {
    let AtomicEth {
        addr,
        rkey,
        swap_add,
        compare,
    } = operands;
    ensure(qp.allows(Access::REMOTE_ATOMIC), RequestError::Invalid)?;
    let word = Reth { addr, rkey, len: 8 };
    let (region, addr) = shared
        .keys
        .open(qp.accessor(), word, Access::REMOTE_ATOMIC)?;
    ensure(addr.is_multiple_of(8), RequestError::Invalid)?;
    let mut bytes = [0; 8];
    region.read(addr, &mut bytes)?;
    let original = u64::from_ne_bytes(bytes);
    let new = match operation {
        Operation::FetchAdd => Some(original.wrapping_add(swap_add)),
        _ => (original == compare).then_some(swap_add),
    };
    if let Some(new) = new {
        region.write(addr, &new.to_ne_bytes())?;
    }
    Ok(ReplyBody::Atomic(original))
}

fn atomic_write(
    reth: Reth,
    payload: &[u8],
    qp: &QpSettings,
    shared: &mut Resources,
) -> Result<ReplyBody, RequestError> {
    ensure(qp.allows(Access::REMOTE_WRITE), RequestError::Invalid)?;
    let (region, addr) = shared
        .keys
        .open(qp.accessor(), reth, Access::REMOTE_WRITE)?;
    ensure(reth.len == 8 && payload.len() == 8, RequestError::Length)?;
    ensure(addr.is_multiple_of(8), RequestError::Invalid)?;
    region.write(addr, payload)?;
    Ok(ReplyBody::Done)
}

/// Executes a FLUSH. Earlier WRITEs are in memory already, so only the permission is checked.
fn flush(
    headers: &Headers,
    reth: Reth,
    qp: &QpSettings,
    shared: &mut Resources,
) -> Result<ReplyBody, RequestError> {
    let feth = headers.feth.unwrap_or_default();
    let access = Access::of_placement(feth.placement());
    ensure(qp.allows(access), RequestError::Invalid)?;
    let (keys, accessor) = (&mut shared.keys, qp.accessor());
    match feth.selectivity() {
        0 => keys.open(accessor, reth, access).map(drop)?, // A range.
        1 => keys.check_rkey(accessor, reth.rkey, access)?, // The whole region.
        _ => return Err(RequestError::Invalid),
    }
    Ok(ReplyBody::Done)
}

/// Checks the payload's length: every packet but the last of a message must be full.
fn check_payload(packet: &Packet<'_>, qp: &QpSettings) -> Result<(), RequestError> {
    let mtu = qp.mtu().bytes();
    let min_len = match packet.headers.bth.opcode.position() {
        Position::First | Position::Middle => mtu,
        Position::Last => 1,
        Position::Only => 0,
    };
    ensure(
        (min_len..=mtu).contains(&packet.payload.len()),
        RequestError::Length,
    )
}

fn ensure(holds: bool, otherwise: RequestError) -> Result<(), RequestError> {
    holds.then_some(()).ok_or(otherwise)
}
