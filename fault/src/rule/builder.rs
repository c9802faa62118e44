//! Builds rules in Rust code.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::keys::{ACTION, MATCH};
use super::{Action, Match, Rule, RuleError};
use crate::Direction;

/// Builds a [`Rule`]. Each method sets the key of its name, replacing an earlier value.
///
/// The keys that most actions share have methods; [`key`](Self::key) sets any other.
///
/// ```
/// # use rockfall_fault::{Action, Match, Rule};
/// let rule = Rule::builder(Action::Rnr)
///     .matching(Match::RcSend)
///     .key("timer", "655ms")
///     .count(3)
///     .build()?;
/// assert_eq!(rule.to_string(), "rnr rc.send timer=655ms count=3");
/// # Ok::<(), rockfall_fault::RuleError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct RuleBuilder {
    pairs: Vec<(String, String)>,
}

impl RuleBuilder {
    pub(super) fn new(action: Action) -> Self {
        Self { pairs: Vec::new() }.key(ACTION, action)
    }

    /// Checks the rule, as parsing a line would.
    pub fn build(self) -> Result<Rule, RuleError> {
        Rule::from_pairs(self.pairs)
    }

    /// Sets any key. The value is written as it would be in the rule's text.
    pub fn key(mut self, key: &str, value: impl Display) -> Self {
        self.pairs
            .retain(|(known, _)| !known.eq_ignore_ascii_case(key));
        self.pairs.push((key.to_owned(), value.to_string()));
        self
    }

    /// The name that reports and captures give the rule.
    pub fn name(self, name: &str) -> Self {
        self.key("name", name)
    }

    /// The MATCH.
    pub fn matching(self, frames: Match) -> Self {
        self.key(MATCH, frames)
    }

    /// Only frames that travel this way.
    pub fn dir(self, direction: Direction) -> Self {
        self.key("dir", direction)
    }

    /// Only frames from this address.
    pub fn from(self, address: IpAddr) -> Self {
        self.key("from", address)
    }

    /// Only frames to this address.
    pub fn to(self, address: IpAddr) -> Self {
        self.key("to", address)
    }

    /// Only connections made to this rdma_cm port.
    pub fn service_port(self, port: u16) -> Self {
        self.key("service-port", port)
    }

    /// Only packets to this QP number.
    pub fn dest_qp(self, qpn: u32) -> Self {
        self.key("dest-qp", qpn)
    }

    /// Only the packets that have these numbers in their flow, counted from 1.
    pub fn packet(self, packets: RangeInclusive<u64>) -> Self {
        self.range("packet", packets)
    }

    /// Only these transmissions of a packet, counted from 1.
    pub fn round(self, rounds: RangeInclusive<u32>) -> Self {
        self.range("round", rounds)
    }

    /// Only packets with at least this many bytes of payload.
    pub fn min_size(self, bytes: usize) -> Self {
        self.key("min-size", bytes)
    }

    /// Only packets with at most this many bytes of payload.
    pub fn max_size(self, bytes: usize) -> Self {
        self.key("max-size", bytes)
    }

    /// Arms the rule this long after it is added.
    pub fn after(self, time: Duration) -> Self {
        self.time("after", time)
    }

    /// Disarms the rule this long after it is added.
    pub fn until(self, time: Duration) -> Self {
        self.time("until", time)
    }

    /// Ignores the first `matches` matches.
    pub fn skip(self, matches: u64) -> Self {
        self.key("skip", matches)
    }

    /// Fires on every nth match.
    pub fn every(self, nth: u64) -> Self {
        self.key("every", nth)
    }

    /// The key `chance`, from 0 to 100.
    pub fn chance_percent(self, percent: f64) -> Self {
        self.key("chance", format_args!("{percent}%"))
    }

    /// Fires at most this many times.
    pub fn count(self, firings: u64) -> Self {
        self.key("count", firings)
    }

    /// Gives each connection its own `skip`, `every` and `count`.
    pub fn per_connection(self) -> Self {
        self.key("per", "connection")
    }

    /// How long a frame is delayed.
    pub fn by(self, time: Duration) -> Self {
        self.time("by", time)
    }

    /// The key `for`: how long a link fault or a reboot lasts.
    pub fn lasting(self, time: Duration) -> Self {
        self.time("for", time)
    }

    fn range<T: Display + PartialEq>(self, key: &str, range: RangeInclusive<T>) -> Self {
        match range.into_inner() {
            (low, high) if low == high => self.key(key, low),
            (low, high) => self.key(key, format_args!("{low}..{high}")),
        }
    }

    fn time(self, key: &str, time: Duration) -> Self {
        let nanos = time.as_nanos();
        let (unit_nanos, unit) = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")]
            .into_iter()
            .find(|&(unit_nanos, _)| nanos.is_multiple_of(unit_nanos))
            .unwrap_or((1, "ns"));
        self.key(key, format_args!("{}{unit}", nanos / unit_nanos))
    }
}
