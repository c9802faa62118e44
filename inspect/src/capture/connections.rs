//! Sorts packets into connections, of which a limited number are followed at once.

use std::collections::BTreeMap;
use std::time::Duration;

use rockfall_fault::{ConnectionId, Direction, FlowKey, FlowTracker};
use rockfall_wire::mad::Mad;
use rustc_hash::FxHashMap;

use super::analysis::FrameOutcome;
use super::connection::OpenConnection;
use super::packet::{CheckedPacket, RoceFrame};
use super::versions::{Hosts, RoceVersions};
use super::violations::Violations;
use super::warnings::WarningCounts;
use super::{ConnectionSummary, Summary};

/// The most connections that are followed at once. Beyond this limit, the oldest is closed.
const MAX_OPEN: usize = 65_536;
const MAX_LISTED: usize = 100_000;

/// How a frame's connection is looked up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum LookupKey {
    Tracked(ConnectionId),
    Flow(FlowKey),
}

#[derive(Default)]
pub(super) struct ConnectionSorter {
    tracker: FlowTracker,
    /// By the number of their first frame.
    open: BTreeMap<u64, OpenConnection>,
    keys: FxHashMap<LookupKey, u64>,
    closed: Vec<ConnectionSummary>,
    omitted: u64,
    pub(super) warnings: WarningCounts,
    pub(super) violations: Violations,
    pub(super) versions: RoceVersions,
}

impl ConnectionSorter {
    pub(super) fn see(&mut self, frame: RoceFrame<'_>, time: Duration) -> FrameOutcome {
        let RoceFrame { record, packet, .. } = frame;
        let observed = self.tracker.observe(Direction::In, record.frame);
        // A `Mad` is large, and unboxed it would be copied for every packet.
        let mad = packet
            .is_mad()
            .then(|| Mad::parse(packet.payload).ok().map(Box::new))
            .flatten();
        let seen = CheckedPacket {
            frame: record.number,
            time,
            packet,
            number: observed.number(),
            sender: observed.sender(),
            mad: mad.as_deref(),
            rule: record.rule,
            icrc: frame.icrc,
        };
        let known = observed
            .connection()
            .and_then(|id| self.keys.get(&LookupKey::Tracked(id)));
        let known = known.and_then(|key| self.open.get_mut(key));
        let connection =
            match known.filter(|it| it.keys.contains(&LookupKey::Flow(FlowKey::of(packet)))) {
                Some(connection) => connection,
                None => {
                    let key = self.find_or_open(&seen, observed.connection());
                    (self.open.entry(key)).or_insert_with(|| OpenConnection::new(&seen))
                }
            };
        let is_end_seen = connection.is_end_seen;
        let (outcome, before_reset) = connection.see(&seen);
        if connection.is_end_seen != is_end_seen {
            self.versions.see_v2(Hosts::of(&packet.envelope));
        }
        if let Some(before_reset) = before_reset {
            self.close(*before_reset);
        }
        if self.open.len() > MAX_OPEN
            && let Some((_, oldest)) = self.open.pop_first()
        {
            self.close(oldest);
        }
        outcome
    }

    /// Returns the key of a packet's connection. Opens it, or joins its two directions, if needed.
    fn find_or_open(&mut self, seen: &CheckedPacket<'_>, tracked: Option<ConnectionId>) -> u64 {
        let flow = LookupKey::Flow(FlowKey::of(seen.packet));
        let key = self.key_for(tracked.map_or(flow, LookupKey::Tracked), seen, seen.frame);
        if tracked.is_some() && !seen.packet.is_mad() && self.keys.get(&flow) != Some(&key) {
            // Until a response paired them, each direction was a separate connection.
            let earlier = self.keys.remove(&flow);
            let is_half = |key: &u64| self.open.get(key).is_some_and(OpenConnection::is_unpaired);
            let half =
                earlier.filter(|key| seen.packet.headers.bth.opcode.is_response() && is_half(key));
            if let Some(half) = half.and_then(|key| self.open.remove(&key)) {
                self.remove_keys(&half);
                self.open.entry(key).and_modify(|it| it.merge_from(half));
            }
            self.key_for(flow, seen, key);
        }
        key
    }

    /// The connection for a lookup key. An unknown key is assigned to the connection `otherwise`.
    fn key_for(&mut self, lookup_key: LookupKey, seen: &CheckedPacket<'_>, otherwise: u64) -> u64 {
        *self.keys.entry(lookup_key).or_insert_with(|| {
            let connection = self.open.entry(otherwise);
            let connection = connection.or_insert_with(|| OpenConnection::new(seen));
            if !connection.keys.contains(&lookup_key) {
                connection.keys.push(lookup_key);
            }
            otherwise
        })
    }

    fn remove_keys(&mut self, connection: &OpenConnection) {
        for lookup_key in &connection.keys {
            if self.keys.get(lookup_key) == Some(&connection.key) {
                self.keys.remove(lookup_key);
            }
        }
    }

    fn close(&mut self, mut open: OpenConnection) {
        self.remove_keys(&open);
        open.finish(&mut self.warnings, &mut self.violations);
        let connection = open.summarise();
        for traffic in &connection.traffic {
            self.warnings.missed_packets += traffic.missed_by_capture;
        }
        let is_adaptive = connection.traffic.iter().any(|it| it.adaptive_retries > 0);
        self.warnings.adaptive_connections += u64::from(is_adaptive);
        for oversized in &connection.oversized {
            self.warnings.oversized += oversized.packets;
        }
        match self.closed.len() < MAX_LISTED {
            true => self.closed.push(connection),
            false => self.omitted += 1,
        }
    }

    /// `uncertainty` is how far the time of a packet may be wrong.
    pub(super) fn finish(mut self, summary: &mut Summary, uncertainty: Option<Duration>) {
        while let Some((_, connection)) = self.open.pop_first() {
            self.close(connection);
        }
        self.closed.sort_by_key(|connection| connection.first_frame);
        (summary.connections, summary.connections_omitted) = (self.closed, self.omitted);
        let count_warnings = Vec::from_iter(self.warnings.in_words(summary));
        summary.warnings.extend(self.versions.mismatch());
        summary.warnings.extend(count_warnings);
        self.violations.finish(summary, uncertainty);
    }
}
