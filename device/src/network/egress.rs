//! Writes the packets of the transport and of QP 1 as frames, directly into the link's batch.

use std::net::IpAddr;

use rockfall_clock::Instant;
use rockfall_wire::{Batch, Envelope, Headers, Mac, Operation, Packet, PacketSink, Path, icrc};

use super::Network;
use crate::Profile;

struct Egress<'a> {
    now: Instant,
    network: &'a mut Network,
    batch: &'a mut Batch,
    /// Packets that wait for a neighbour take no room in the batch, so they are counted here.
    held: usize,
    /// The last packet's destination and its lookup result. Most packets go to the same address.
    last_lookup: Option<(IpAddr, Result<Mac, IpAddr>)>,
}

/// How many packets one `poll_transmit` may queue for unresolved neighbours.
const MAX_HELD_PACKETS: usize = 64;

impl Network {
    pub(crate) fn egress<'a>(
        &'a mut self,
        now: Instant,
        batch: &'a mut Batch,
    ) -> impl PacketSink + 'a {
        Egress {
            now,
            network: self,
            batch,
            held: 0,
            last_lookup: None,
        }
    }

    /// The destination MAC for `remote`. The error is the next hop, if that is not resolved yet.
    fn mac_for(&mut self, now: Instant, remote: IpAddr) -> Result<Mac, IpAddr> {
        if remote.is_multicast() {
            return Ok(Mac::of_group(remote));
        }
        if self.config.has_address(remote) {
            return Ok(self.mac);
        }
        let next_hop = self.config.next_hop(remote);
        if !self.config.resolve_neighbours {
            return Ok(Mac::local_for(next_hop));
        }
        self.neighbours.lookup(now, next_hop).ok_or(next_hop)
    }
}

impl PacketSink for Egress<'_> {
    fn has_room(&self) -> bool {
        self.batch.has_room() && self.held < MAX_HELD_PACKETS
    }

    fn send<E>(
        &mut self,
        path: &Path,
        source_port: u16,
        headers: &Headers,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let network = &mut *self.network;
        self.last_lookup
            .take_if(|(remote, _)| *remote != path.remote);
        let look_up = || (path.remote, network.mac_for(self.now, path.remote));
        let mac = self.last_lookup.get_or_insert_with(look_up).1;
        network.ip_id = network.ip_id.wrapping_add(1);
        let envelope = Envelope {
            ip_id: network.ip_id,
            ..Envelope::new(
                network.ethernet_to(mac.unwrap_or_default()),
                path,
                source_port,
            )
        };
        let len = Packet::frame_len(&envelope, headers, payload_len);
        let frame = (self.batch).reserve_around(len, envelope.wire_len() + headers.wire_len());
        let written = Packet::write_with(&envelope, headers, payload_len, frame, fill);
        let is_flush = headers.bth.opcode.operation() == Operation::Flush;
        if is_flush && network.config.profile == Profile::Rxe {
            icrc::seal_as_rxe(frame);
        }
        if let (Ok(()), Err(next_hop)) = (&written, mac) {
            network.neighbours.hold(self.now, next_hop, frame);
            self.held += 1;
        }
        if written.is_err() || mac.is_err() {
            self.batch.pop();
        }
        written
    }
}
