//! The rules between two links, with no device. A frame that no rule touches is forwarded unchanged.

use rockfall_clock::Instant;
use rockfall_fault::{Faults, Hop, HopEnd, PortId};
use rockfall_wire::Batch;

use crate::Observer;
use crate::observer::{apply_rules, poll_injected};

/// Forwards frames between sides a and b. In each call, `out` is a's batch and then b's.
pub struct Proxy {
    /// The rules. The driver polls them for effects, events and the next deadline.
    pub faults: Faults,
}

impl Proxy {
    /// Takes a frame from the link `from`. A rule may change the frame in place.
    pub fn handle_frame(
        &mut self,
        now: Instant,
        from: PortId,
        frame: &mut [u8],
        out: &mut [Batch],
        observer: &mut dyn Observer,
    ) {
        // Frames that were released since the last call are older than this frame.
        self.forward_injected(now, out, observer);
        let to = if from == PortId::A {
            PortId::B
        } else {
            PortId::A
        };
        let hop = Hop::new(HopEnd::Port(from), HopEnd::Port(to));
        if apply_rules(&mut self.faults, now, hop, frame, observer) {
            batch_for(out, hop).push(frame);
        }
        self.forward_injected(now, out, observer);
    }

    /// Fires the timers that are due, and forwards the frames that the rules release.
    pub fn advance(&mut self, now: Instant, out: &mut [Batch], observer: &mut dyn Observer) {
        self.faults.handle_timeout(now);
        self.forward_injected(now, out, observer);
    }

    fn forward_injected(&mut self, now: Instant, out: &mut [Batch], observer: &mut dyn Observer) {
        while let Some(injected) = poll_injected(&mut self.faults, now, observer) {
            batch_for(out, injected.hop).push(&injected.frame);
        }
    }
}

fn batch_for(out: &mut [Batch], hop: Hop) -> &mut Batch {
    &mut out[usize::from(hop.to != HopEnd::Port(PortId::A))]
}
