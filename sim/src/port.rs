//! A port of the simulated switch, with its cable and the device at the other end.

use std::collections::VecDeque;
use std::time::Duration;

use rockfall_clock::{Instant, earliest};
use rockfall_device::{Node, Observer};
use rockfall_fault::Effect;
use rockfall_wire::{Batch, Mac};

const GIGABITS_PER_SECOND: u64 = 25;
/// The delay from one device to another, not counting the frame's time on the wire.
pub(super) const LATENCY: Duration = Duration::from_micros(2);
/// The switch keeps this many frames for a port. It drops later ones.
const MAX_QUEUED_FRAMES: usize = 16_384;
/// The destination of pause frames. A switch never forwards them.
const MAC_CONTROL: Mac = Mac([0x01, 0x80, 0xc2, 0, 0, 1]);

pub(super) struct SwitchPort {
    pub(super) node: Node,
    /// Frames for the device with their arrival times, earliest first.
    queue: VecDeque<(Instant, Vec<u8>)>,
    sending_until: Instant,
    rx_paused_until: Instant,
    /// Whether the device's own rules have stalled the frames that travel to the device.
    rx_stalled: bool,
    /// Whether the switch's rules have stalled or paused the frames from the device.
    pub(super) tx_stopped: bool,
}

impl SwitchPort {
    pub(super) fn new(node: Node) -> Self {
        Self {
            node,
            queue: VecDeque::new(),
            sending_until: Instant::ZERO,
            rx_paused_until: Instant::ZERO,
            rx_stalled: false,
            tx_stopped: false,
        }
    }

    pub(super) fn accepts(&self, destination: Mac) -> bool {
        destination == self.node.device().mac()
            || destination.is_multicast() && destination != MAC_CONTROL
    }

    pub(super) fn enqueue(&mut self, arrival: Instant, frame: &[u8]) {
        if self.queue.len() < MAX_QUEUED_FRAMES {
            self.queue.push_back((arrival, frame.to_vec()));
        }
    }

    fn next_arrival(&self) -> Option<Instant> {
        let (arrival, _) = self.queue.front().filter(|_| !self.rx_stalled)?;
        Some(self.rx_paused_until.max(*arrival))
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        let sending =
            (self.node.wants_transmit() && !self.tx_stopped).then_some(self.sending_until);
        earliest([self.next_arrival(), self.node.next_deadline(), sending])
    }

    /// Gives the device the frames that have arrived, and fires its timers.
    pub(super) fn receive(&mut self, now: Instant, observer: &mut dyn Observer) {
        while self.next_arrival().is_some_and(|arrival| arrival <= now)
            && let Some((_, mut frame)) = self.queue.pop_front()
        {
            self.node.handle_frame(now, &mut frame, observer);
            self.apply_effects();
        }
        if self.node.next_deadline().is_some_and(|due| due <= now) {
            self.node.handle_timeout(now);
        }
    }

    /// Fills the batch if the cable is free, and says whether the device had anything to send.
    pub(super) fn transmit(
        &mut self,
        now: Instant,
        batch: &mut Batch,
        observer: &mut dyn Observer,
    ) -> bool {
        let is_cable_free = self.sending_until <= now && !self.tx_stopped;
        let had_frames = is_cable_free && self.node.wants_transmit();
        let batch = if is_cable_free {
            batch
        } else {
            &mut Batch::new(0)
        };
        self.node.poll_transmit(now, batch, observer);
        self.apply_effects();
        if is_cable_free && batch.is_empty() && self.node.wants_transmit() {
            // Time must advance even if rules took every frame, or every frame looped back.
            self.sending_until = now + LATENCY;
        }
        had_frames || !batch.is_empty()
    }

    /// Occupies the cable with a frame from the device, obeys any pause, and returns its arrival.
    pub(super) fn put_on_wire(&mut self, now: Instant, frame: &[u8]) -> Instant {
        self.sending_until = self.sending_until.max(now) + bit_times(frame.len() as u64 * 8);
        if let Some(quanta) = pause_quanta(frame) {
            self.rx_paused_until = self.sending_until + bit_times(u64::from(quanta) * 512);
        }
        self.sending_until + LATENCY
    }

    fn apply_effects(&mut self) {
        while let Some(effect) = self.node.poll_effect() {
            match effect {
                Effect::Stall(_) => self.rx_stalled = true,
                Effect::Resume(_) => self.rx_stalled = false,
                // The rules themselves drop every frame while the link has no carrier.
                Effect::CarrierDown(_) | Effect::CarrierUp(_) | Effect::Reboot { .. } => {}
            }
        }
    }

    pub(super) fn outstanding(&self) -> Vec<String> {
        let mut work = self.node.outstanding();
        if !self.queue.is_empty() {
            work.push(format!(
                "{} frames wait at the stalled link",
                self.queue.len()
            ));
        }
        let address = self.node.device().address();
        work.iter()
            .map(|item| format!("{address}: {item}"))
            .collect()
    }
}

fn bit_times(bits: u64) -> Duration {
    Duration::from_nanos(bits.div_ceil(GIGABITS_PER_SECOND))
}

/// The pause time in an 802.3x or PFC frame. The switch has one traffic class, which any priority
/// pauses.
fn pause_quanta(frame: &[u8]) -> Option<u16> {
    let words = frame.strip_prefix(&MAC_CONTROL.0)?.get(6..)?.as_chunks().0;
    let mut words = words.iter().copied().map(u16::from_be_bytes);
    match [words.next()?, words.next()?, words.next()?] {
        [0x8808, 0x0001, quanta] => Some(quanta),
        [0x8808, 0x0101, _priorities] => words.take(8).max(),
        _ => None,
    }
}
