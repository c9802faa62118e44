//! A MATCH with its narrowing keys: those that restrict it further, such as `dir` and `packet`.
//!
//! A key that applies only to some kinds of frame restricts the MATCH to those kinds. If no kind
//! remains, the key is refused: a matcher that parses can match something.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::error::{Problem, RuleError};
use super::hosts::{Endpoint, HopKey, PortName};
use super::keys::{MATCH, RuleKeys};
use super::{pattern, value};
use crate::Direction;
use crate::flow::TrackedFrame;
use crate::kind::Kinds;

const LARGEST_PAYLOAD: u64 = 4096;

/// Picks out frames: the `MATCH [key=value]...` part of a rule, usable alone.
///
/// ```
/// let fourth: rockfall_fault::Matcher = "rc.write round=1..2 packet=4".parse()?;
/// assert_eq!(fourth.to_string(), "rc.write packet=4 round=1..2");
/// # Ok::<(), rockfall_fault::RuleError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Matcher {
    filter: Filter,
    text: String,
}

impl Matcher {
    /// Whether the frame is one that this picks out.
    pub fn matches(&self, frame: &TrackedFrame<'_>) -> bool {
        self.filter.matches(frame)
    }

    /// Whether `from` names a host.
    pub fn names_the_sender(&self) -> bool {
        (self.filter.hop_keys.iter()).any(|key| matches!(key, HopKey::From(_)))
    }

    /// The hosts and NICs that its keys name.
    pub fn named_ports(&self) -> Vec<PortName> {
        self.filter.named_ports()
    }
}

impl FromStr for Matcher {
    type Err = RuleError;

    fn from_str(line: &str) -> Result<Self, RuleError> {
        let mut keys = RuleKeys::from_line(line, &[MATCH])?;
        let kinds = keys.require(MATCH, "rc.send", pattern::kinds)?;
        let filter = Filter::take(&mut keys, kinds)?;
        let text = keys.finish("a match")?;
        Ok(Self { filter, text })
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The `dir` key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DirKey {
    Unstated,
    Both,
    Only(Direction),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Filter {
    pub(crate) kinds: Kinds,
    pub(crate) dir: DirKey,
    from: Option<IpAddr>,
    to: Option<IpAddr>,
    hop_keys: Vec<HopKey>,
    /// Only the ranges that were given, so that a plain rule costs no comparisons.
    ranges: Vec<(Measure, RangeInclusive<u64>)>,
}

/// A property of a frame that a narrowing key compares, as a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Measure {
    /// The low 64 bits of the source address. Two addresses may give the same number.
    From,
    To,
    ServicePort,
    DestQp,
    Packet,
    Round,
    Size,
    Dscp,
}

impl Measure {
    pub(crate) const ALL: [Self; 8] = [
        Self::From,
        Self::To,
        Self::ServicePort,
        Self::DestQp,
        Self::Packet,
        Self::Round,
        Self::Size,
        Self::Dscp,
    ];

    pub(crate) fn of(self, frame: &TrackedFrame<'_>) -> Option<u64> {
        let packet = frame.packet.as_ref();
        match self {
            Self::From => frame.addresses.map(|(from, _)| low_bits(from)),
            Self::To => frame.addresses.map(|(_, to)| low_bits(to)),
            Self::ServicePort => frame.place.service_port.map(u64::from),
            Self::DestQp => Some(packet?.headers.bth.dest_qp.get().into()),
            Self::Packet => frame.place.number,
            Self::Round => frame.place.round.map(u64::from),
            Self::Size => Some(packet?.payload.len() as u64),
            Self::Dscp => Some((packet?.envelope.traffic_class >> 2).into()),
        }
    }

    /// The kinds of frame that have it.
    fn kinds(self) -> Kinds {
        match self {
            Self::From | Self::To => Kinds::ANY,
            Self::ServicePort => Kinds::CONNECTED.with(Kinds::CM),
            Self::DestQp | Self::Size | Self::Dscp => Kinds::ROCE,
            Self::Packet => Kinds::DATA,
            Self::Round => Kinds::DATA.with(Kinds::CM),
        }
    }
}

fn low_bits(address: IpAddr) -> u64 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits() as u64,
    }
}

impl Filter {
    /// Every narrowing key, except `side` and `nic`, which also name the target of an action.
    pub(super) const KEYS: [&str; 11] = [
        "dir",
        "from",
        "to",
        "between",
        "service-port",
        "dest-qp",
        "packet",
        "round",
        "dscp",
        "min-size",
        "max-size",
    ];

    pub(super) fn take(keys: &mut RuleKeys, kinds: Kinds) -> Result<Self, RuleError> {
        const DIRS: [(&str, DirKey); 3] = [
            ("in", DirKey::Only(Direction::In)),
            ("out", DirKey::Only(Direction::Out)),
            ("both", DirKey::Both),
        ];
        let dir = keys.take("dir", value::word("a direction", &DIRS))?;
        let from = keys.take("from", Endpoint::parse)?;
        let to = keys.take("to", Endpoint::parse)?;
        let mut hop_keys = HopKey::take(keys)?;
        hop_keys.extend(from.and_then(Endpoint::host).map(HopKey::From));
        hop_keys.extend(to.and_then(Endpoint::host).map(HopKey::To));
        let mut filter = Self {
            kinds,
            dir: dir.unwrap_or(DirKey::Unstated),
            from: from.and_then(Endpoint::address),
            to: to.and_then(Endpoint::address),
            hop_keys,
            ranges: Vec::new(),
        };
        if let (Some(from), Some(to)) = (filter.from, filter.to)
            && from.is_ipv4() != to.is_ipv4()
        {
            return Err(keys.blame_value("to", "`from` and `to` must both be IPv4, or both IPv6"));
        }
        filter.take_ranges(keys)?;
        Ok(filter)
    }

    fn take_ranges(&mut self, keys: &mut RuleKeys) -> Result<(), RuleError> {
        for (key, measure, bounds) in [
            ("service-port", Measure::ServicePort, 0..=0xffff),
            ("dest-qp", Measure::DestQp, 0..=0xff_ffff),
            ("packet", Measure::Packet, 1..=u64::MAX),
            ("round", Measure::Round, 1..=u32::MAX.into()),
            ("dscp", Measure::Dscp, 0..=63),
        ] {
            // In a `set` rule, `dscp` is the field to write.
            if !keys.was_asked(key) {
                self.take_range(keys, key, measure, value::range(bounds))?;
            }
        }
        let size = value::number(0..=LARGEST_PAYLOAD);
        let mut least = 0;
        self.take_range(keys, "min-size", Measure::Size, |text| {
            least = size(text)?;
            Ok(least..=u64::MAX)
        })?;
        self.take_range(keys, "max-size", Measure::Size, |text| match size(text)? {
            most if most < least => Err("`max-size` is below `min-size`, so no packet fits".into()),
            most => Ok(0..=most),
        })
    }

    fn take_range(
        &mut self,
        keys: &mut RuleKeys,
        key: &'static str,
        measure: Measure,
        parse: impl FnOnce(&str) -> Result<RangeInclusive<u64>, Problem>,
    ) -> Result<(), RuleError> {
        if let Some(range) = keys.take(key, parse)? {
            self.kinds = narrow(self.kinds, measure.kinds(), key)
                .map_err(|problem| keys.blame_key(key, problem))?;
            self.ranges.push((measure, range));
        }
        Ok(())
    }

    /// The ranges for this measure. A frame matches only if its value is in all of them.
    pub(crate) fn ranges_of(&self, measure: Measure) -> impl Iterator<Item = RangeInclusive<u64>> {
        let address = match measure {
            Measure::From => self.from,
            Measure::To => self.to,
            _ => None,
        };
        let own = self.ranges.iter().filter(move |(it, _)| *it == measure);
        (own.map(|(_, range)| range.clone())).chain(address.map(|it| low_bits(it)..=low_bits(it)))
    }

    pub(crate) fn matches(&self, frame: &TrackedFrame<'_>) -> bool {
        let in_range = |(measure, range): &(Measure, RangeInclusive<u64>)| {
            measure.of(frame).is_some_and(|n| range.contains(&n))
        };
        self.kinds.contains(frame.kind)
            && self.dir != DirKey::Only(frame.hop.direction.reverse())
            && (self.from.is_none() || self.from == frame.addresses.map(|(from, _)| from))
            && (self.to.is_none() || self.to == frame.addresses.map(|(_, to)| to))
            && self.ranges.iter().all(in_range)
            && self.hop_keys.iter().all(|key| key.matches(frame.hop))
    }

    pub(crate) fn named_ports(&self) -> Vec<PortName> {
        self.hop_keys.iter().flat_map(|key| key.named()).collect()
    }
}

/// The intersection of `kinds` and `allowed`. If that is empty, an error that blames `word`.
pub(super) fn narrow(kinds: Kinds, allowed: Kinds, word: &str) -> Result<Kinds, Problem> {
    match kinds.within(allowed) {
        Kinds::NONE => Err(format!(
            "`{word}` cannot apply to what this rule matches; it applies to {}",
            pattern::describe(allowed)
        )
        .into()),
        narrowed => Ok(narrowed),
    }
}
