//! The neighbour table: the Ethernet address of each IP address, and the frames that wait for one.
//!
//! An entry is learnt from any valid frame that the neighbour sends us. After `TRUSTED_FOR` with no
//! frame, the address is requested again, and the old entry stays in use. Only an unanswered
//! request has a timer.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use rockfall_clock::{Instant, TimerId, Wheel};
use rockfall_wire::Mac;
use rustc_hash::FxHashMap;

/// Past this many entries, the oldest is forgotten. It is requested again when it is needed.
const MAX_KNOWN_NEIGHBOURS: usize = 4096;
/// The frames that may wait for an answer, for all addresses together.
const MAX_WAITING_FRAMES: usize = 1024;
const MAX_REQUESTS: u8 = 3;
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);
const TRUSTED_FOR: Duration = Duration::from_secs(30);

struct ResolvedNeighbour {
    mac: Mac,
    ask_again_at: Instant,
}

struct UnresolvedNeighbour {
    frames: Vec<Vec<u8>>,
    attempts: u8,
    timer: TimerId,
}

#[derive(Default)]
pub(super) struct Neighbours {
    known: FxHashMap<IpAddr, ResolvedNeighbour>,
    oldest_first: VecDeque<IpAddr>,
    unknown: FxHashMap<IpAddr, UnresolvedNeighbour>,
    waiting_frames: usize,
    timers: Wheel<IpAddr>,
    requests: VecDeque<IpAddr>,
    /// Frames lost because nobody answered, or too many waited.
    pub(super) lost: u64,
}

impl Neighbours {
    pub(super) fn lookup(&mut self, now: Instant, ip: IpAddr) -> Option<Mac> {
        let known = self.known.get_mut(&ip)?;
        if known.ask_again_at <= now {
            known.ask_again_at = now + REQUEST_INTERVAL;
            self.requests.push_back(ip);
        }
        Some(known.mac)
    }

    /// Whether the address is resolved, or is being resolved.
    pub(super) fn has_entry(&self, ip: IpAddr) -> bool {
        self.known.contains_key(&ip) || self.unknown.contains_key(&ip)
    }

    /// Queues a frame until its next hop is resolved, and starts resolving it.
    pub(super) fn hold(&mut self, now: Instant, ip: IpAddr, frame: &[u8]) {
        if self.waiting_frames == MAX_WAITING_FRAMES {
            self.lost += 1;
            return;
        }
        let unknown = self.unknown.entry(ip).or_insert_with(|| {
            self.requests.push_back(ip);
            UnresolvedNeighbour {
                frames: Vec::new(),
                attempts: 1,
                timer: self.timers.insert(now + REQUEST_INTERVAL, ip),
            }
        });
        unknown.frames.push(frame.to_vec());
        self.waiting_frames += 1;
    }

    /// Records a neighbour's Ethernet address. Returns the frames that waited for it, with that
    /// address filled in.
    pub(super) fn learn(&mut self, now: Instant, ip: IpAddr, mac: Mac) -> Vec<Vec<u8>> {
        let ask_again_at = now + TRUSTED_FOR;
        if self
            .known
            .insert(ip, ResolvedNeighbour { mac, ask_again_at })
            .is_some()
        {
            return Vec::new();
        }
        self.oldest_first.push_back(ip);
        if self.oldest_first.len() > MAX_KNOWN_NEIGHBOURS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.known.remove(&oldest);
        }
        let mut frames = self.stop_waiting(ip);
        for frame in &mut frames {
            frame[..mac.0.len()].copy_from_slice(&mac.0);
        }
        frames
    }

    fn stop_waiting(&mut self, ip: IpAddr) -> Vec<Vec<u8>> {
        let Some(unknown) = self.unknown.remove(&ip) else {
            return Vec::new();
        };
        self.timers.cancel(unknown.timer);
        self.waiting_frames -= unknown.frames.len();
        unknown.frames
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        while let Some(ip) = self.timers.expire(now) {
            match self.unknown.get_mut(&ip) {
                Some(unknown) if unknown.attempts < MAX_REQUESTS => {
                    unknown.attempts += 1;
                    unknown.timer = self.timers.insert(now + REQUEST_INTERVAL, ip);
                    self.requests.push_back(ip);
                }
                _ => self.lost += self.stop_waiting(ip).len() as u64,
            }
        }
    }

    /// The next address to send an ARP or NDP request for.
    pub(super) fn poll_request(&mut self) -> Option<IpAddr> {
        self.requests.pop_front()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next_deadline()
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const MAC: Mac = Mac([2, 0, 0, 0, 0, 7]);

    fn ip(number: usize) -> IpAddr {
        Ipv4Addr::from_bits(number as u32).into()
    }

    #[test]
    fn waiting_frames_go_out_addressed_and_in_order() {
        let mut table = Neighbours::default();
        table.hold(Instant::ZERO, ip(1), &[0, 0, 0, 0, 0, 0, 1]);
        table.hold(Instant::ZERO, ip(1), &[0, 0, 0, 0, 0, 0, 2]);
        assert_eq!(
            [table.poll_request(), table.poll_request()],
            [Some(ip(1)), None]
        );
        let frames = table.learn(Instant::ZERO, ip(1), MAC);
        assert_eq!(frames, [[2, 0, 0, 0, 0, 7, 1], [2, 0, 0, 0, 0, 7, 2]]);
        assert_eq!(table.next_deadline(), None);
    }

    #[test]
    fn waiting_frames_are_lost_after_three_unanswered_requests() {
        let mut table = Neighbours::default();
        for _ in 0..=MAX_WAITING_FRAMES {
            table.hold(Instant::ZERO, ip(1), &[0; 14]);
        }
        assert_eq!(table.lost, 1);
        while let Some(deadline) = table.next_deadline() {
            table.handle_timeout(deadline);
        }
        assert_eq!(table.requests.len(), 3);
        assert_eq!(
            (table.lost, table.waiting_frames),
            (MAX_WAITING_FRAMES as u64 + 1, 0)
        );
    }

    #[test]
    fn a_stale_entry_stays_in_use_and_is_requested_again_once() {
        let mut table = Neighbours::default();
        table.learn(Instant::ZERO, ip(1), MAC);
        for now in [
            Instant::ZERO,
            Instant::ZERO + TRUSTED_FOR,
            Instant::ZERO + TRUSTED_FOR,
        ] {
            assert_eq!(table.lookup(now, ip(1)), Some(MAC));
        }
        assert_eq!(table.requests, [ip(1)]);
    }

    #[test]
    fn a_full_table_forgets_its_oldest() {
        let mut table = Neighbours::default();
        for number in 0..=MAX_KNOWN_NEIGHBOURS {
            table.learn(Instant::ZERO, ip(number), MAC);
        }
        assert_eq!(table.known.len(), MAX_KNOWN_NEIGHBOURS);
        assert!(!table.has_entry(ip(0)) && table.has_entry(ip(1)));
    }
}
