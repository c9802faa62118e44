//! The keys that restrict a rule by a frame's sender and receiver.

use std::net::IpAddr;

use super::error::{Problem, RuleError};
use super::keys::RuleKeys;
use super::value;
use crate::{Hop, HopEnd, Nic, Ports, Side};

/// The value of `from` or `to`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Endpoint {
    Address(IpAddr),
    Host(Side),
}

impl Endpoint {
    pub(super) fn parse(text: &str) -> Result<Self, Problem> {
        let host = || value::side(text).ok().map(Self::Host);
        let station = text.parse().ok().map(Self::Address).or_else(host);
        station.ok_or_else(|| {
            format!("`{text}` is not an IPv4 or IPv6 address, or a side from a to h").into()
        })
    }

    pub(super) fn address(self) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(address),
            Self::Host(_) => None,
        }
    }

    pub(super) fn host(self) -> Option<Side> {
        match self {
            Self::Address(_) => None,
            Self::Host(side) => Some(side),
        }
    }
}

/// A condition on the two ends of a frame's hop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HopKey {
    From(Side),
    To(Side),
    Between(Side, Side),
    /// `side` and `nic`: the sender or the receiver is one of the ports that they select.
    Crosses(Option<Side>, Option<Nic>),
}

impl HopKey {
    /// Takes `between`, and also `side` and `nic` unless the action has taken those as its target.
    pub(super) fn take(keys: &mut RuleKeys) -> Result<Vec<Self>, RuleError> {
        let mut taken = Vec::from_iter(keys.take("between", two_sides)?);
        if !keys.was_asked("side") {
            let side = keys.take("side", value::side)?;
            let nic = keys.take("nic", value::nic)?;
            taken.extend((side.is_some() || nic.is_some()).then_some(Self::Crosses(side, nic)));
        }
        Ok(taken)
    }

    pub(super) fn matches(self, hop: Hop) -> bool {
        let side_of = |end: HopEnd| end.port().map(|port| port.side());
        let (from, to) = (side_of(hop.from), side_of(hop.to));
        match self {
            Self::From(side) => from == Some(side),
            Self::To(side) => to == Some(side),
            Self::Between(a, b) => [(a, b), (b, a)].map(Some).contains(&from.zip(to)),
            Self::Crosses(side, nic) => {
                let mut ports = [hop.from, hop.to].into_iter().filter_map(HopEnd::port);
                ports.any(|port| {
                    side.is_none_or(|it| it == port.side()) && nic.is_none_or(|it| it == port.nic())
                })
            }
        }
    }

    /// The hosts and NICs that the key names, which must exist.
    pub(crate) fn named(self) -> Vec<PortName> {
        let host = |side| PortName(Some(side), None);
        match self {
            Self::From(side) | Self::To(side) => vec![host(side)],
            Self::Between(a, b) => vec![host(a), host(b)],
            Self::Crosses(side, nic) => vec![PortName(side, nic)],
        }
    }
}

/// A selection of ports: the values of the keys `side` and `nic`. `None` selects all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PortName(pub Option<Side>, pub Option<Nic>);

impl PortName {
    /// Every port that fits the name, whether it exists or not.
    pub fn ports(self) -> Ports {
        Ports::selected(self.0, self.1)
    }
}

fn two_sides(text: &str) -> Result<HopKey, Problem> {
    let problem = || format!("`{text}` is not two different sides, such as `a,b`").into();
    let (a, b) = text.split_once(',').ok_or_else(problem)?;
    match (value::side(a)?, value::side(b.trim_start())?) {
        (a, b) if a == b => Err(problem()),
        (a, b) => Ok(HopKey::Between(a, b)),
    }
}

/// Refuses the key `node`. Users may expect it from `exec --node 2`, but rules use `side=b`.
pub(super) fn refuse_node(keys: &RuleKeys) -> Result<(), RuleError> {
    let Some(number) = keys.text("node") else {
        return Ok(());
    };
    let side = (Side::all().zip(1..)).find(|(_, node)| number.parse() == Ok(*node));
    let (side, node) = side.unwrap_or((Side::B, 2_u8));
    let problem = format!("rules name a node by its letter; for node {node}, write `side={side}`");
    Err(keys.blame_key("node", problem))
}
