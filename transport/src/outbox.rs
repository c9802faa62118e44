//! Small packets that are queued outside any QP: CNPs, and the acknowledgements that a QP had not
//! yet sent when it failed, was reset or was destroyed.

use std::collections::VecDeque;
use std::convert::Infallible;

use rockfall_wire::{Headers, PacketSink, Path};

/// The most packets queued. Further packets are dropped, as they might be on the link.
const CAPACITY: usize = 4096;

pub(crate) struct ControlPacket {
    pub(crate) path: Path,
    pub(crate) source_port: u16,
    pub(crate) headers: Headers,
    /// The payload is this many zeros.
    pub(crate) payload_len: usize,
}

#[derive(Default)]
pub(crate) struct Outbox(VecDeque<ControlPacket>);

impl Outbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Queues a packet, and returns whether there was room.
    pub(crate) fn push(&mut self, packet: ControlPacket) -> bool {
        let has_room = self.0.len() < CAPACITY;
        if has_room {
            self.0.push_back(packet);
        }
        has_room
    }

    /// Sends packets while the sink has room, and returns how many.
    pub(crate) fn transmit(&mut self, sink: &mut impl PacketSink) -> u64 {
        let mut sent = 0;
        while sink.has_room()
            && let Some(it) = self.0.pop_front()
        {
            let Ok(()) = sink.send(
                &it.path,
                it.source_port,
                &it.headers,
                it.payload_len,
                |payload| {
                    payload.fill(0);
                    Ok::<_, Infallible>(())
                },
            );
            sent += 1;
        }
        sent
    }
}
