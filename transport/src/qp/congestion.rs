//! Congestion control: a CNP for a marked packet, and a slower sender for a CNP.
//!
//! The reaction is simpler than DCQCN's, so that a test can predict it. Each CNP halves the rate,
//! from a nominal 10 Gb/s down to about 10 Mb/s, and each 5 ms without a CNP doubles it again.

use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_wire::{Ecn, Headers, Packet, Path};

use super::settings::QpSettings;
use crate::outbox::ControlPacket;
use crate::resources::Resources;

/// The least time between two CNPs from one QP, and between two cuts of one QP's rate.
const CNP_INTERVAL: Duration = Duration::from_micros(50);

/// DSCP 48, as NICs use, so that a CNP bypasses the congested queue.
const CNP_TRAFFIC_CLASS: u8 = Ecn::Ect0.within(48 << 2);

const NOMINAL_BITS_PER_NANOSECOND: u64 = 10;
const MAX_HALVINGS: u32 = 10;
const RECOVERY_INTERVAL: Duration = Duration::from_millis(5);

/// A timer that is late by up to this much does not reduce the sender's rate.
const TIMER_SLACK: Duration = Duration::from_micros(100);

/// The receiver's side of congestion control: answers marked packets with CNPs.
#[derive(Default)]
pub(super) struct Notifier {
    no_cnp_before: Instant,
}

impl Notifier {
    /// Counts a packet marked Congestion Experienced. Queues a CNP, unless too soon or multicast.
    pub(super) fn notify(
        &mut self,
        now: Instant,
        marked: &Packet<'_>,
        qp: &QpSettings,
        shared: &mut Resources,
    ) {
        shared.counters.np_ecn_marked_roce_packets += 1;
        let sender = marked.headers.deth.map(|deth| deth.src_qp);
        let Some(sender) = sender.or(qp.attr.dest_qpn) else {
            return;
        };
        if now < self.no_cnp_before || marked.envelope.destination.is_multicast() {
            return;
        }
        self.no_cnp_before = now + CNP_INTERVAL;
        let queued = shared.outbox.push(ControlPacket {
            path: Path {
                traffic_class: CNP_TRAFFIC_CLASS,
                ..marked.envelope.return_path()
            },
            source_port: 0,
            headers: Headers::cnp(sender),
            payload_len: Headers::CNP_PAYLOAD_LEN,
        });
        shared.counters.np_cnp_sent += u64::from(queued);
    }
}

/// The sender's side of congestion control. It spaces requests and READ responses, and costs
/// nothing at the full rate.
#[derive(Default)]
pub(super) struct Pacer {
    /// The number of halvings in effect after the last rate cut, and the time of that cut.
    last_cut: Option<(u32, Instant)>,
    /// When the bytes sent so far would have finished at the reduced rate.
    next_send_at: Instant,
    holding: bool,
}

impl Pacer {
    pub(super) fn slow_down(&mut self, now: Instant) {
        if self.last_cut.is_none_or(|(_, at)| now - at >= CNP_INTERVAL) {
            self.last_cut = Some(((self.halvings(now) + 1).min(MAX_HALVINGS), now));
            self.next_send_at = self.next_send_at.max(now);
        }
    }

    /// Delays the next packet by the time that `bytes` of payload take at the reduced rate.
    pub(super) fn charge(&mut self, now: Instant, bytes: u32) {
        let halvings = self.halvings(now);
        if halvings == 0 || bytes == 0 {
            return;
        }
        let nanos = ((u64::from(bytes) * 8) << halvings) / NOMINAL_BITS_PER_NANOSECOND;
        let idle = (now - self.next_send_at).saturating_sub(TIMER_SLACK);
        self.next_send_at += idle + Duration::from_nanos(nanos);
        self.holding = self.next_send_at > now;
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.holding &= self.next_send_at > now;
    }

    pub(super) fn is_holding(&self) -> bool {
        self.holding
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.holding.then_some(self.next_send_at)
    }

    fn halvings(&self, now: Instant) -> u32 {
        self.last_cut.map_or(0, |(halvings, at)| {
            let recovered = (now - at).as_nanos() / RECOVERY_INTERVAL.as_nanos();
            halvings.saturating_sub(recovered.try_into().unwrap_or(u32::MAX))
        })
    }
}
