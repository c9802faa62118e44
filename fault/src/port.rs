//! The ids of hosts, of their NICs, and of the switch ports that those NICs are on.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::RuleError;
use crate::rule::value;

/// The id of a host, which users write as a letter. A device's only peer is side a.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Side(u8);

impl Side {
    /// The first host: `peer` in a scenario, or node 1 under `exec`.
    pub const A: Self = Self(0);
    /// The second host, or a proxy's second link.
    pub const B: Self = Self(1);
    /// Every side, with its letter.
    pub const NAMED: &[(&str, Self)] = &[
        ("a", Self::A),
        ("b", Self::B),
        ("c", Self(2)),
        ("d", Self(3)),
        ("e", Self(4)),
        ("f", Self(5)),
        ("g", Self(6)),
        ("h", Self(7)),
    ];
    /// The maximum number of hosts.
    pub const COUNT: usize = Self::NAMED.len();

    /// Every side, in order. Zip it with a list of hosts to give each host its id.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    /// The position of this side in a list of hosts.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The host's name in a scenario: `peer`, `peer2` and so on.
    pub fn peer_name(self) -> String {
        match self {
            Self::A => "peer".into(),
            _ => format!("peer{}", self.0 + 1),
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMED[self.index()].0)
    }
}

impl From<Side> for String {
    fn from(side: Side) -> Self {
        side.to_string()
    }
}

impl TryFrom<String> for Side {
    type Error = RuleError;

    fn try_from(name: String) -> Result<Self, RuleError> {
        value::side(&name).map_err(|problem| RuleError::in_key(&name, 0..name.len(), problem))
    }
}

/// One of a host's NICs. Users count from 1, so `nic=2` is `rxe1`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub struct Nic(u8);

impl Nic {
    /// The NIC that every host has.
    pub const FIRST: Self = Self(0);
    /// Every NIC, with its number.
    pub const NAMED: &[(&str, Self)] = &[
        ("1", Self::FIRST),
        ("2", Self(1)),
        ("3", Self(2)),
        ("4", Self(3)),
    ];
    /// The most NICs of one host.
    pub const COUNT: usize = Self::NAMED.len();

    /// Every NIC, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    /// The position of this NIC in its host, from 0 as in `rxe0` and `eth0`.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMED[self.index()].0)
    }
}

impl From<Nic> for u64 {
    fn from(nic: Nic) -> Self {
        u64::from(nic.0) + 1
    }
}

impl TryFrom<u64> for Nic {
    type Error = RuleError;

    fn try_from(number: u64) -> Result<Self, RuleError> {
        let text = number.to_string();
        value::nic(&text).map_err(|problem| RuleError::in_key(&text, 0..text.len(), problem))
    }
}

/// A NIC of a host, and so also its link and its port of the switch. Sorted by side, then by NIC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortId(u8);

impl PortId {
    /// The first NIC of side a, which is a device's only link.
    pub const A: Self = Self::new(Side::A, Nic::FIRST);
    /// The first NIC of side b, which is a proxy's second link.
    pub const B: Self = Self::new(Side::B, Nic::FIRST);
    /// The maximum number of ports, over all hosts.
    pub const COUNT: usize = Side::COUNT * Nic::COUNT;

    /// The port of NIC `nic` of host `side`.
    pub const fn new(side: Side, nic: Nic) -> Self {
        Self(side.0 * Nic::COUNT as u8 + nic.0)
    }

    /// Its host.
    pub fn side(self) -> Side {
        Side(self.0 / Nic::COUNT as u8)
    }

    /// Which of its host's NICs it is.
    pub fn nic(self) -> Nic {
        Nic(self.0 % Nic::COUNT as u8)
    }

    /// The port's index among all possible ports: below [`Self::COUNT`].
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// `side a` for a first NIC, and otherwise `NIC 2 of side a`.
impl fmt::Display for PortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nic() {
            Nic::FIRST => write!(f, "side {}", self.side()),
            nic => write!(f, "NIC {nic} of side {}", self.side()),
        }
    }
}

/// A set of [`PortId`]s.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ports(u32);

impl Ports {
    /// The ports that the keys `side` and `nic` select. A key that is not given selects all.
    pub fn selected(side: Option<Side>, nic: Option<Nic>) -> Self {
        let is_selected = |port: &PortId| {
            side.is_none_or(|it| it == port.side()) && nic.is_none_or(|it| it == port.nic())
        };
        Self(u32::MAX).iter().filter(is_selected).collect()
    }

    /// The ports of hosts that have these numbers of NICs, side a first.
    pub fn of_hosts(nics: impl IntoIterator<Item = usize>) -> Self {
        let of_host = |(side, nics)| Nic::all().take(nics).map(move |it| PortId::new(side, it));
        Side::all().zip(nics).flat_map(of_host).collect()
    }

    /// Whether the port is in the set.
    #[inline]
    pub fn contains(self, port: PortId) -> bool {
        self.0 >> port.0 & 1 == 1
    }

    /// Whether the set has no port.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The ports that are in both sets.
    #[must_use]
    pub fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The ports, in order.
    pub fn iter(self) -> impl Iterator<Item = PortId> {
        let rest = std::iter::successors(Some(self.0), |bits| Some(bits & bits.wrapping_sub(1)));
        (rest.take_while(|&bits| bits != 0)).map(|bits| PortId(bits.trailing_zeros() as u8))
    }

    /// The port's index within this set: how many of the set's ports come before it.
    #[inline]
    pub fn position(self, port: PortId) -> usize {
        (self.0 & ((1 << port.0) - 1)).count_ones() as usize
    }
}

impl FromIterator<PortId> for Ports {
    fn from_iter<I: IntoIterator<Item = PortId>>(ports: I) -> Self {
        Self(ports.into_iter().fold(0, |set, port| set | 1 << port.0))
    }
}
