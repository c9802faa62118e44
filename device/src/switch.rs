//! A learning switch between the NICs of several hosts and rockfall's own device.
//!
//! The rules are in the switch, so they are applied to each frame once, whoever sends and receives
//! it.

use rockfall_clock::Instant;
use rockfall_fault::{Faults, Hop, HopEnd};
use rockfall_wire::{Ethernet, Mac};
use rustc_hash::FxHashMap;

use crate::Observer;
use crate::observer::{apply_rules, poll_injected};

/// How many Ethernet addresses the switch remembers. At the limit, it clears the table.
const MAX_ADDRESSES: usize = 4096;

/// Forwards frames between the [ports of its rules](Faults::ports) and [`HopEnd::Device`].
///
/// Each call hands the frames that pass to `deliver`, once for each receiver.
pub struct Switch {
    /// The rules. The driver polls them for effects, events and the next deadline.
    pub faults: Faults,
    learned: FxHashMap<Mac, HopEnd>,
}

impl Switch {
    /// A switch that has learned no address.
    pub fn new(faults: Faults) -> Self {
        Self {
            faults,
            learned: FxHashMap::default(),
        }
    }

    /// Takes a frame from a NIC or from the device. A rule may change the frame in place.
    pub fn handle_frame(
        &mut self,
        now: Instant,
        from: HopEnd,
        frame: &mut [u8],
        observer: &mut dyn Observer,
        deliver: &mut impl FnMut(HopEnd, &[u8]),
    ) {
        // Frames that were released since the last call are older than this frame.
        self.forward_injected(now, observer, deliver);
        let ethernet = Ethernet::parse(frame).ok();
        if let Some(ethernet) = ethernet.filter(|_| !self.faults.is_cut_off(from)) {
            self.learn(ethernet.source, from);
        }
        let to = ethernet.and_then(|it| self.learned.get(&it.destination));
        let hop = Hop::new(from, to.copied().unwrap_or(HopEnd::Everyone));
        if apply_rules(&mut self.faults, now, hop, frame, observer) {
            self.forward(hop, frame, deliver);
        }
        self.forward_injected(now, observer, deliver);
    }

    /// Fires the timers that are due, and forwards the frames that the rules release.
    pub fn advance(
        &mut self,
        now: Instant,
        observer: &mut dyn Observer,
        deliver: &mut impl FnMut(HopEnd, &[u8]),
    ) {
        self.faults.handle_timeout(now);
        self.forward_injected(now, observer, deliver);
    }

    fn learn(&mut self, source: Mac, end: HopEnd) {
        if self.learned.len() >= MAX_ADDRESSES && !self.learned.contains_key(&source) {
            self.learned.clear();
        }
        if !source.is_multicast() {
            self.learned.insert(source, end);
        }
    }

    fn forward_injected(
        &mut self,
        now: Instant,
        observer: &mut dyn Observer,
        deliver: &mut impl FnMut(HopEnd, &[u8]),
    ) {
        while let Some(mut injected) = poll_injected(&mut self.faults, now, observer) {
            // While a rule held the frame, a bond may have moved its receiver to another port.
            let ethernet = Ethernet::parse(&injected.frame).ok();
            if let Some(&to) = ethernet.and_then(|it| self.learned.get(&it.destination)) {
                injected.hop.to = to;
            }
            self.forward(injected.hop, &injected.frame, deliver);
        }
    }

    fn forward(&self, hop: Hop, frame: &[u8], deliver: &mut impl FnMut(HopEnd, &[u8])) {
        let can_receive = |&end: &HopEnd| end != hop.from && !self.faults.is_cut_off(end);
        if hop.to == HopEnd::Everyone {
            let ports = self.faults.ports().iter().map(HopEnd::Port);
            let receivers = ports.chain([HopEnd::Device]).filter(can_receive);
            receivers.for_each(|end| deliver(end, frame));
        } else if can_receive(&hop.to) {
            deliver(hop.to, frame);
        }
    }
}
