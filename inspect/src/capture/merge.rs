//! Finds the second copy of each packet in captures that were taken at two places and merged.
//!
//! The two clocks differ, so the copies lag by a steady offset. One repeat proves nothing, since a
//! network or a faulty end can cause it. A capture counts as merged once two different packets,
//! which no end would retransmit unchanged, have both been repeated after the same delay.
//!
//! Times here are microseconds that wrap. Memory is fixed: the oldest packets are forgotten.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::Duration;

use rockfall_fault::Touch;
use rockfall_wire::{Bth, Opcode, Packet, Psn, Service};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::packet::{Icrc, RoceFrame};

/// The largest offset between two sniffers' clocks that is detected.
const MAX_OFFSET_US: u32 = 60_000_000;
/// Direction and queueing change the offset by up to this time, plus a sixteenth of the offset.
const JITTER_US: u32 = 2000;
/// A capture on several interfaces of one host shows a packet on each within this time.
const ECHO_US: u32 = 1000;
const ENTRIES_PER_BUCKET: usize = 8;
/// Room for the latest 65,536 packets.
const BUCKETS: usize = 1 << 13;
/// MADs, and one in `SAMPLE_PERIOD` of the other packets, have their own buckets, and so are kept
/// for longer.
const SAMPLE_BUCKETS: usize = 1 << 11;
const SAMPLE_PERIOD: u64 = 256;
/// Until a merge is known, only the first tries of one packet are looked up: their copies come
/// first, and among thousands of tries an IP id would come again by chance.
const MAX_TRIES: usize = 6;
/// Past this many, all flows are forgotten and learned again.
const MAX_FLOWS: usize = 16_384;
/// This many bytes of a MAD tell it from others, and any useful snap length keeps them.
const PAYLOAD_BYTES: usize = 32;

/// Whether a packet is a copy, as far as is known when it arrives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CopyStatus {
    Original,
    /// A repeat that may be a copy, or a retransmission. It replaces the last suspect.
    Hint,
    /// A repeat that is not a retransmission. It is a copy if the next repeat is a `Proof`.
    Suspect,
    /// A copy, which proves that the last suspect was a copy too.
    Proof,
    /// A copy from another interface. It replaces the last suspect.
    Echo,
    Copy,
}

impl CopyStatus {
    fn is_copy(self) -> bool {
        matches!(self, Self::Proof | Self::Echo | Self::Copy)
    }
}

/// A packet's fingerprint (0 if the entry is vacant), its IP id and its time.
type Entry = [u32; 3];

/// The recent packets of one flow. The flow tracker cannot give this: it must see each packet once,
/// so it comes after the copies are removed.
#[derive(Clone, Copy, Default)]
struct FlowHistory {
    /// The fingerprint and the IP id of the latest packet that was not a repeat.
    latest: Option<(u32, u16)>,
    /// Whether different packets have had different IP ids, once there have been two.
    increments_ip_id: Option<bool>,
    /// The MSN of the latest ACK that was no repeat.
    msn: u32,
    /// The highest PSN of the responses (index 0), and of all other packets (index 1).
    highest: [Option<Psn>; 2],
}

impl FlowHistory {
    /// Records a PSN. Returns whether it is higher than earlier ones, and so cannot be a repeat.
    fn advances(&mut self, bth: &Bth) -> bool {
        let highest = &mut self.highest[usize::from(!bth.opcode.is_response())];
        let is_higher = highest.map(|psn| psn.is_before(bth.psn));
        if is_higher != Some(false) {
            *highest = Some(bth.psn);
        }
        is_higher == Some(true)
    }

    fn learn(&mut self, fingerprint: u32, packet: &Packet<'_>) {
        let ip_id = packet.envelope.ip_id;
        match self.latest.replace((fingerprint, ip_id)) {
            Some((_, before)) if before != ip_id => self.increments_ip_id = Some(true),
            Some((before, _)) if before != fingerprint => {
                _ = self.increments_ip_id.get_or_insert(false)
            }
            _ => {}
        }
        self.msn = ack_msn(packet).unwrap_or(self.msn);
    }
}

fn ack_msn(packet: &Packet<'_>) -> Option<u32> {
    let aeth = packet.headers.aeth?;
    (packet.headers.bth.opcode == Opcode::ACKNOWLEDGE).then_some(aeth.msn)
}

#[derive(Default)]
pub(super) struct CopyDetector {
    buckets: Vec<[Entry; ENTRIES_PER_BUCKET]>,
    /// For each bucket, how many entries were written. They fill its slots round-robin.
    writes: Vec<u8>,
    flows: FxHashMap<u64, FlowHistory>,
    /// The latest repeat that may be a copy: its fingerprint, and its delay after the original.
    suspect: Option<(u32, u32)>,
    offset: Option<u32>,
    originals: u64,
    copies: u64,
}

/// An entry for the same packet, with the same IP id.
#[derive(Clone, Copy)]
struct EarlierEntry {
    age: u32,
    bucket: usize,
    slot: usize,
}

/// A packet, as it is looked up.
struct PacketKey {
    hash: u64,
    entry: Entry,
    is_sampled: bool,
}

impl PacketKey {
    fn of(frame: RoceFrame<'_>, flow: u64) -> Self {
        let RoceFrame { record, packet, .. } = frame;
        let (headers, payload) = (&packet.headers, packet.payload);
        // Two sniffers may cut at different lengths. A MAD that is read at all has this much.
        let head = payload
            .first_chunk::<PAYLOAD_BYTES>()
            .filter(|_| packet.is_mad());
        let (bth, is_damaged) = (&headers.bth, frame.icrc == Icrc::Wrong);
        let extension = match (headers.aeth, headers.reth, headers.deth) {
            (Some(aeth), ..) => u64::from(aeth.syndrome.byte()) << 24 | u64::from(aeth.msn),
            (_, Some(reth), _) => reth.addr ^ u64::from(reth.len).rotate_right(32),
            (.., deth) => deth.map_or(0, |it| it.src_qp.get().into()),
        };
        let op_psn = u32::from(bth.opcode.byte()) << 24 | bth.psn.get();
        // Damage between two sniffers shows in one copy only, and must not be lost with it.
        let hash = mixed_hash((flow, op_psn, extension, payload.len(), head, is_damaged));
        let (ip_id, time) = (packet.envelope.ip_id, record.time.as_micros() as u32);
        Self {
            hash,
            entry: [(hash >> 32) as u32 | 1, ip_id.into(), time],
            is_sampled: packet.is_mad() || (hash >> 16).is_multiple_of(SAMPLE_PERIOD),
        }
    }

    /// `by_ip_id` spreads equal packets over several buckets. It is set for a packet's later tries,
    /// and for every packet once the capture is known to be merged.
    fn bucket(&self, by_ip_id: bool) -> usize {
        let index = self.hash as usize ^ if by_ip_id { self.entry[1] as usize } else { 0 };
        match self.is_sampled {
            true => BUCKETS + index % SAMPLE_BUCKETS,
            false => index % BUCKETS,
        }
    }

    /// The time between this packet and the entry, in either order: a file that was appended to
    /// another goes back in time.
    fn age_of(&self, entry: &Entry) -> u32 {
        (self.entry[2].wrapping_sub(entry[2]) as i32).unsigned_abs()
    }

    fn is_same_packet(&self, entry: &Entry) -> bool {
        entry[0] == self.entry[0] && self.age_of(entry) <= MAX_OFFSET_US
    }
}

/// FxHash alone maps near values to near hashes, and then fingerprints collide.
fn mixed_hash(value: impl std::hash::Hash) -> u64 {
    let hash = FxBuildHasher.hash_one(value);
    FxBuildHasher.hash_one(hash ^ hash >> 29)
}

fn address_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn matches_offset(age: u32, offset: u32) -> bool {
    age.abs_diff(offset) <= JITTER_US + offset / 16
}

impl CopyDetector {
    pub(super) fn new() -> Self {
        Self {
            buckets: vec![[[0; 3]; ENTRIES_PER_BUCKET]; BUCKETS + SAMPLE_BUCKETS],
            writes: vec![0; BUCKETS + SAMPLE_BUCKETS],
            ..Self::default()
        }
    }

    pub(super) fn see(&mut self, frame: RoceFrame<'_>) -> CopyStatus {
        let found = match frame.record.rule {
            Some((_, Touch::Injected)) => CopyStatus::Original,
            _ => self.look_up(frame),
        };
        match found.is_copy() {
            true => self.copies += 1,
            false => self.originals += 1,
        }
        found
    }

    /// Moves the last suspect from the count of originals to the count of copies.
    pub(super) fn count_copy(&mut self) {
        (self.originals, self.copies) = (self.originals - 1, self.copies + 1);
    }

    /// The clocks' offset, if some packet has no copy. Such a packet may be timed by either clock.
    pub(super) fn uncertainty(&self) -> Option<Duration> {
        let offset = self
            .offset
            .filter(|&offset| offset > JITTER_US && self.copies < self.originals)?;
        Some(Duration::from_micros(offset.into()))
    }

    fn look_up(&mut self, frame: RoceFrame<'_>) -> CopyStatus {
        let packet = frame.packet;
        let (envelope, bth) = (&packet.envelope, &packet.headers.bth);
        let flow_hash = mixed_hash((
            address_bits(envelope.source),
            address_bits(envelope.destination),
            bth.dest_qp,
        ));
        let key = PacketKey::of(frame, flow_hash);
        if self.flows.len() > MAX_FLOWS {
            self.flows.clear();
        }
        let flow = self.flows.entry(flow_hash).or_default();
        // A packet with a new highest PSN cannot be a repeat, so it needs no lookup.
        if flow.advances(bth) && self.offset.is_none() {
            flow.learn(key.entry[0], packet);
            self.remember(&key, false);
            return CopyStatus::Original;
        }
        let flow = *flow;
        let found = match self.find_earlier(&key) {
            Some(earlier) => self.classify_repeat(frame, &key, flow, earlier),
            None => {
                let flow = self.flows.entry(flow_hash).or_default();
                flow.learn(key.entry[0], packet);
                CopyStatus::Original
            }
        };
        let tries = self.buckets[key.bucket(false)]
            .iter()
            .filter(|it| key.is_same_packet(it));
        let is_spread = self.offset.is_some() || tries.count() >= MAX_TRIES;
        let keeps_first_tries = self.offset.is_some() || !is_spread || envelope.ip_id != 0;
        if keeps_first_tries && !found.is_copy() {
            self.remember(&key, is_spread);
        }
        found
    }

    fn classify_repeat(
        &mut self,
        frame: RoceFrame<'_>,
        key: &PacketKey,
        flow: FlowHistory,
        earlier: EarlierEntry,
    ) -> CopyStatus {
        let (packet, age) = (frame.packet, earlier.age);
        let ip_id = packet.envelope.ip_id;
        let opcode = packet.headers.bth.opcode;
        // A sender that increments its IP id gives a retransmission a new id. Others put 0 or 1 in
        // every packet.
        let increments_ip_id = flow.increments_ip_id.unwrap_or(ip_id > 1);
        // Only a responder sends one packet twice within a microsecond.
        let is_instant = age == 0 && (opcode.is_request() || self.suspect.is_some());
        let is_old_ack = ack_msn(packet).is_some_and(|msn| msn != flow.msn);
        let is_unreliable = matches!(opcode.service(), Service::Uc | Service::Ud);
        let found = match self.offset {
            Some(offset) if increments_ip_id || matches_offset(age, offset) => CopyStatus::Copy,
            Some(_) => CopyStatus::Original,
            // What a rule did must not be lost with a frame that only looks like a copy.
            None if frame.record.rule.is_some() => match increments_ip_id && age > ECHO_US {
                true => self.compare_offset(key, age, CopyStatus::Hint),
                false => CopyStatus::Original,
            },
            None if increments_ip_id && age <= ECHO_US => {
                self.compare_offset(key, age, CopyStatus::Echo)
            }
            None if increments_ip_id || is_instant || packet.is_mad() => {
                self.compare_offset(key, age, CopyStatus::Suspect)
            }
            None if is_old_ack || is_unreliable => self.compare_offset(key, age, CopyStatus::Hint),
            None => CopyStatus::Original,
        };
        // Without IP ids, only the offset identifies a copy. Use each entry once, and update the
        // offset, as clocks drift.
        if !increments_ip_id && found.is_copy() {
            (self.buckets[earlier.bucket][earlier.slot], self.offset) = ([0; 3], Some(age));
        }
        found
    }

    /// Finds an earlier entry for this packet. Of several, it takes the one whose age is nearest to
    /// the offset.
    fn find_earlier(&self, key: &PacketKey) -> Option<EarlierEntry> {
        let expected = self.offset.or(self.suspect.map(|(_, age)| age));
        let buckets = [
            Some(key.bucket(false)),
            self.offset.map(|_| key.bucket(true)),
        ];
        let found = buckets.into_iter().flatten().flat_map(|bucket| {
            let entries = self.buckets[bucket].iter().enumerate();
            let same = entries.filter(|(_, it)| key.is_same_packet(it) && it[1] == key.entry[1]);
            same.map(move |(slot, it)| EarlierEntry {
                age: key.age_of(it),
                bucket,
                slot,
            })
        });
        found.min_by_key(|it| it.age.abs_diff(expected.unwrap_or(0)))
    }

    fn compare_offset(&mut self, key: &PacketKey, age: u32, otherwise: CopyStatus) -> CopyStatus {
        match self.suspect.replace((key.entry[0], age)) {
            Some((other, offset)) if other != key.entry[0] && matches_offset(age, offset) => {
                self.offset = Some(age);
                CopyStatus::Proof
            }
            _ => otherwise,
        }
    }

    fn remember(&mut self, key: &PacketKey, by_ip_id: bool) {
        let bucket = key.bucket(by_ip_id);
        let writes = &mut self.writes[bucket];
        self.buckets[bucket][usize::from(*writes) % ENTRIES_PER_BUCKET] = key.entry;
        *writes = writes.wrapping_add(1);
    }
}
