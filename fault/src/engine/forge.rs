//! Builds the frames that rules send on behalf of one end: REJ, MRA, DREQ, CNP and pause frames.

use std::time::Duration;

use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{self, CmTimeout, Kind, RejectReason, dreq, mra, rej};
use rockfall_wire::{Envelope, Guid, Headers, Packet, Psn, Qpn};

use crate::flow::{CmConnection, CmEnd, ConnectionId};
use crate::rule::behaviour::Pause;
use crate::{Hop, TrackedFrame};

pub(super) fn frame(envelope: Envelope, headers: Headers, payload: &[u8]) -> Vec<u8> {
    Packet {
        envelope,
        headers,
        payload,
    }
    .to_vec()
}

fn mad_frame(envelope: Envelope, mad: &Mad) -> Vec<u8> {
    frame(envelope, Headers::mad(Psn::new(0)), mad.as_bytes())
}

/// A REJ that answers a REQ or REP. `guid` is the rejecting end's CA GUID, if it is known.
pub(super) fn reject(seen: &TrackedFrame<'_>, reason: u16, guid: Option<Guid>) -> Option<Vec<u8>> {
    let received = seen.mad()?;
    let mut reply = (Kind::Rej.reply_to(&received))
        .with(rej::SUBJECT, Kind::of(&received)?.subject())
        .with(rej::REASON, RejectReason(reason));
    // With the reason `timeout`, the receiver finds the connection by the sender's GUID.
    if let Some(guid) = guid.filter(|_| RejectReason(reason) == RejectReason::TIMEOUT) {
        reply.set(rej::INFO_LENGTH, size_of::<Guid>() as u8);
        reply.set(rej::TIMEOUT_CA_GUID, guid);
    }
    Some(mad_frame(seen.packet?.envelope.reply(), &reply))
}

pub(super) fn mra(seen: &TrackedFrame<'_>, service_timeout: u8) -> Option<Vec<u8>> {
    let received = seen.mad()?;
    let reply = (Kind::Mra.reply_to(&received))
        .with(mra::SUBJECT, Kind::of(&received)?.subject())
        .with(mra::SERVICE_TIMEOUT, CmTimeout::from_code(service_timeout));
    Some(mad_frame(seen.packet?.envelope.reply(), &reply))
}

/// The transaction id of a DREQ that a rule writes. It identifies the DREP that answers that DREQ.
pub(super) fn disconnect_tid(id: ConnectionId) -> u64 {
    0xfa17 << 48 ^ id.0
}

/// A DREQ for each end, as if from the other.
pub(super) fn disconnect(
    id: ConnectionId,
    connection: &CmConnection,
) -> Option<[(Hop, Vec<u8>); 2]> {
    let (active, passive) = connection.open_ends()?;
    let request = |envelope, from: CmEnd, to: CmEnd| {
        let mad = (Kind::Dreq.message(disconnect_tid(id)))
            .with(cm::LOCAL_COMM_ID, from.id)
            .with(cm::REMOTE_COMM_ID, to.id)
            .with(dreq::REMOTE_QPN, to.qpn);
        mad_frame(envelope, &mad)
    };
    let back = connection.envelope.reply();
    Some([
        (connection.hop, request(back.reply(), active, passive)),
        (connection.hop.reverse(), request(back, passive, active)),
    ])
}

pub(super) fn cnp(seen: &TrackedFrame<'_>) -> Option<Vec<u8>> {
    let sender: Qpn = seen.place.sender?;
    let envelope = Envelope {
        source_port: 0,
        ..seen.packet?.envelope.reply()
    };
    Some(frame(
        envelope,
        Headers::cnp(sender),
        &[0; Headers::CNP_PAYLOAD_LEN],
    ))
}

/// The longest pause that one frame can ask for, in quanta of 512 bit times.
pub(super) const LONGEST_PAUSE: u16 = u16::MAX;

/// The time between pause frames: half of [`LONGEST_PAUSE`], but at least 20 us.
pub(super) fn pause_interval(pause: Pause) -> Duration {
    const MIN_INTERVAL: Duration = Duration::from_micros(20);
    (pause.speed.time_for(u64::from(LONGEST_PAUSE) * 512) / 2).max(MIN_INTERVAL)
}

/// An 802.3x or PFC frame. Zero quanta end a pause.
pub(super) fn pause(pause: Pause, quanta: u16) -> Vec<u8> {
    const DESTINATION: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 0x01];
    const SOURCE: [u8; 6] = [0x02, 0x72, 0x6f, 0x63, 0x6b, 0x00];
    const MAC_CONTROL: u16 = 0x8808;
    const PAUSE: u16 = 0x0001;
    const PRIORITY_PAUSE: u16 = 0x0101;
    const SHORTEST_FRAME: usize = 60;

    let mut words = vec![MAC_CONTROL];
    match pause.priorities {
        None => words.extend([PAUSE, quanta]),
        Some(mask) => {
            words.extend([PRIORITY_PAUSE, mask.into()]);
            words.extend((0..8).map(|priority| u16::from(mask >> priority & 1) * quanta));
        }
    }
    let mut frame = [DESTINATION, SOURCE].concat();
    frame.extend(words.into_iter().flat_map(u16::to_be_bytes));
    frame.resize(SHORTEST_FRAME, 0);
    frame
}
