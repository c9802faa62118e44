//! What decides how a network treats each end's packets: their DSCP, VLAN tag and size.

use rockfall_wire::{Mtu, Packet};

use super::{Marking, Oversized, PacketClass};

/// Of one connection's markings, the first this many are kept.
const MAX_MARKINGS: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Markings {
    pub(super) seen: Vec<Marking>,
    pub(super) oversized: Vec<Oversized>,
}

impl Markings {
    /// Records a packet from end `from`. `mtu` is the REQ's; with no REQ, 4,096 is assumed.
    pub(super) fn see(&mut self, from: usize, packet: &Packet<'_>, mtu: Option<Mtu>) {
        let (opcode, vlan) = (packet.headers.bth.opcode, packet.envelope.ethernet.vlan);
        self.add(Marking {
            from,
            class: match (opcode.is_request(), opcode.is_response()) {
                _ if packet.is_mad() => PacketClass::Mads,
                (true, _) => PacketClass::Requests,
                (_, true) => PacketClass::Responses,
                _ => PacketClass::Cnps,
            },
            dscp: packet.envelope.traffic_class >> 2,
            vlan: vlan.map(|tag| tag.id()),
            priority: vlan.map(|tag| (tag.0 >> 13) as u8),
        });
        let (bytes, mtu) = (packet.payload.len(), mtu.unwrap_or(Mtu::Mtu4096).bytes());
        if bytes > mtu {
            self.add_oversized(Oversized {
                from,
                packets: 1,
                largest: bytes,
                mtu,
            });
        }
    }

    /// Merges in the second end's markings from before the two directions were paired.
    pub(super) fn merge_from(&mut self, other: Self) {
        for marking in other.seen {
            self.add(Marking { from: 1, ..marking });
        }
        for oversized in other.oversized {
            self.add_oversized(Oversized {
                from: 1,
                ..oversized
            });
        }
    }

    fn add(&mut self, marking: Marking) {
        if !self.seen.contains(&marking) && self.seen.len() < MAX_MARKINGS {
            self.seen.push(marking);
        }
    }

    fn add_oversized(&mut self, new: Oversized) {
        match self.oversized.iter_mut().find(|it| it.from == new.from) {
            Some(old) => {
                old.packets += new.packets;
                old.largest = old.largest.max(new.largest);
            }
            None => self.oversized.push(new),
        }
    }
}
