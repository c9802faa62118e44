//! The actions that change a packet in place: `corrupt`, `ecn` and `set`.

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rockfall_wire::{Ecn, Packet, icrc};

use crate::TrackedFrame;
use crate::kind::FrameKind;
use crate::rule::behaviour::Edit;

/// Whether the packet has the payload byte or the fields that the edit would change.
pub(super) fn fits(edit: &Edit, seen: &TrackedFrame<'_>) -> bool {
    let payload_len = seen.packet.map_or(0, |packet| packet.payload.len());
    match edit {
        Edit::Corrupt {
            offset: None,
            hidden: false,
        }
        | Edit::Ecn => true,
        Edit::Corrupt { offset, .. } => offset.unwrap_or(0) < payload_len,
        // Private data needs no check: the rule matches only messages with room for it.
        Edit::Set(changes, _) => changes.iter().all(|(field, _)| field.read(seen).is_some()),
    }
}

/// Makes the change. An ICRC that was wrong stays wrong, so that no edit hides earlier damage.
pub(super) fn apply(edit: &Edit, kind: FrameKind, frame: &mut [u8], random: &mut ChaCha8Rng) {
    let Ok(packet) = Packet::parse(frame) else {
        return;
    };
    let end = Packet::frame_len(&packet.envelope, &packet.headers, packet.payload.len());
    let icrc_range = end - icrc::LEN..end;
    let mut old_icrc = [0; icrc::LEN];
    old_icrc.copy_from_slice(&frame[icrc_range.clone()]);
    let keep_icrc_wrong =
        !icrc::is_good(frame) || matches!(edit, Edit::Corrupt { hidden: false, .. });

    let edited = Packet::edit(frame, |envelope, headers, payload| match edit {
        Edit::Corrupt { .. } if payload.is_empty() => {}
        Edit::Corrupt { offset, .. } => {
            let at = offset.unwrap_or_else(|| random.random_range(0..payload.len()));
            payload[at] ^= 1 << random.random_range(0..8);
        }
        Edit::Ecn => envelope.traffic_class = Ecn::Ce.within(envelope.traffic_class),
        Edit::Set(changes, private_data) => {
            for &(field, value) in changes {
                field.write(value, kind, (envelope, headers, payload));
            }
            if let Some(data) = private_data {
                data.write(payload);
            }
        }
    });
    if edited.is_ok() && keep_icrc_wrong {
        // Keep the old ICRC. If that is right for the edited packet, flip one of its bits.
        old_icrc[0] ^= u8::from(frame[icrc_range.clone()] == old_icrc);
        frame[icrc_range].copy_from_slice(&old_icrc);
    }
}
