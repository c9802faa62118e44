//! An action together with the values of its own keys.

use std::time::Duration;

use rockfall_wire::{RnrTimer, Syndrome};

use super::coded::{self, TimeCode};
use super::error::RuleError;
use super::host_event::Raise;
use super::keys::RuleKeys;
use super::matcher::narrow;
use super::private_data::PrivateData;
use super::schedule::SHORTEST_PERIOD;
use super::value::{self, Rate};
use super::{Action, VerbFault};
use crate::field::{NAK_SYNDROME, PacketField, Unit};
use crate::kind::Kinds;
use crate::{Nic, PortName, Side};

/// The most frames that one firing may write, and the most that a `History` keeps.
pub(crate) const MOST_COPIES: usize = 1024;
const CONSUMER_REJECT: u16 = 28;
/// The timeout code that Linux puts in its own MRAs: about 69 s.
const USUAL_SERVICE_TIMEOUT: u8 = 24;
/// The RNR timer code that rdma-core's example programs ask for: 0.64 ms.
const USUAL_RNR_TIMER: u8 = 12;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Behaviour {
    Drop,
    Delay { by: Duration, jitter: Duration },
    Duplicate { copies: usize, by: Duration },
    Reorder { behind: u64, within: Duration },
    Hold,
    Throttle(Rate),
    Edit(Edit),
    Link(LinkFault),
    Reject { reason: u16 },
    Mra { service_timeout: u8 },
    Disconnect,
    Nak(Syndrome),
    Cnp,
    Replay { last: usize },
    Reboot(Reboot),
    Raise(Raise),
    AtVerbs(VerbFault),
}

/// A change to a packet, which is then delivered.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Edit {
    Corrupt { offset: Option<usize>, hidden: bool },
    Ecn,
    Set(Vec<(PacketField, u64)>, Option<PrivateData>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct LinkFault {
    pub(crate) target: LinkTarget,
    pub(crate) condition: LinkCondition,
    /// How long each cycle of the fault lasts; until the rule is released if `None`.
    pub(crate) length: Option<Duration>,
    pub(crate) repeat: Option<Repeat>,
}

impl LinkFault {
    pub(crate) fn once(
        condition: LinkCondition,
        target: LinkTarget,
        length: Option<Duration>,
    ) -> Self {
        Self {
            target,
            condition,
            length,
            repeat: None,
        }
    }
}

/// The links that a link action is for. The default is those of side a.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct LinkTarget {
    pub(crate) side: Side,
    /// For `side=both`: side b as well as side a.
    pub(crate) is_both: bool,
    /// `None` is every NIC of the host.
    pub(crate) nic: Option<Nic>,
}

impl LinkTarget {
    pub(crate) fn names(self) -> impl Iterator<Item = PortName> {
        let sides = std::iter::once(self.side).chain(self.is_both.then_some(Side::B));
        sides.map(move |side| PortName(Some(side), self.nic))
    }
}

/// What can be wrong with a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkCondition {
    Down,
    Stalled,
    Paused(Pause),
    /// The carrier is up, but the device is rebooting.
    Silent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pause {
    /// A bit for each PFC priority; `None` pauses the whole link.
    pub(crate) priorities: Option<u8>,
    pub(crate) speed: Rate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Repeat {
    pub(crate) gap: Duration,
    pub(crate) cycles: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reboot {
    pub(crate) same_qpns: bool,
    pub(crate) silence: Option<Duration>,
}

impl Behaviour {
    /// Whether the action can hold a frame, a link fault or a host event, so that `release` applies to it.
    pub(crate) fn can_hold(&self) -> bool {
        match self {
            Self::Delay { .. } | Self::Reorder { .. } | Self::Hold | Self::Throttle(_) => true,
            Self::Duplicate { by, .. } => !by.is_zero(),
            Self::Link(_) => true,
            Self::Raise(raise) => raise.holds || raise.event.kind.can_be_undone(),
            Self::Reboot(reboot) => reboot.silence.is_some(),
            _ => false,
        }
    }

    /// Parses the keys of `action`. For `set`, narrows `kinds` to the packets that have its fields.
    pub(super) fn take(
        action: Action,
        keys: &mut RuleKeys,
        kinds: &mut Kinds,
        notes: &mut Vec<String>,
    ) -> Result<Self, RuleError> {
        let copies = value::number(1..=MOST_COPIES);
        Ok(match action {
            Action::Drop => Self::Drop,
            Action::Delay => take_delay(keys)?,
            Action::Duplicate => Self::Duplicate {
                copies: keys.take("copies", copies)?.unwrap_or(1),
                by: keys.take("by", value::time)?.unwrap_or_default(),
            },
            Action::Reorder => Self::Reorder {
                behind: keys.take("behind", value::times)?.unwrap_or(1),
                within: (keys.take("within", value::length)?).unwrap_or(Duration::from_millis(10)),
            },
            Action::Hold => Self::Hold,
            Action::Throttle => Self::Throttle(keys.require("rate", "10Mb/s", value::rate)?),
            Action::Corrupt => Self::Edit(take_corrupt(keys)?),
            Action::Ecn => Self::Edit(Edit::Ecn),
            Action::Set => Self::Edit(take_set(keys, kinds, notes)?),
            Action::LinkDown => take_link(keys, LinkCondition::Down)?,
            Action::Stall => take_link(keys, LinkCondition::Stalled)?,
            Action::Pause => take_pause(keys)?,
            Action::Flap => take_flap(keys)?,
            Action::Reject => Self::Reject {
                reason: (keys.take("reason", coded::reason)?).unwrap_or(CONSUMER_REJECT),
            },
            Action::Mra => Self::Mra {
                service_timeout: (TimeCode::Exponent.take(keys, "service-timeout", notes)?)
                    .unwrap_or(USUAL_SERVICE_TIMEOUT),
            },
            Action::Disconnect => Self::Disconnect,
            Action::Rnr => Self::Nak(Syndrome::Rnr(RnrTimer::from_code(
                (TimeCode::Rnr.take(keys, "timer", notes)?).unwrap_or(USUAL_RNR_TIMER),
            ))),
            Action::Nak => Self::Nak(Syndrome::from_byte(
                NAK_SYNDROME | keys.take("code", coded::nak)?.unwrap_or(0),
            )),
            Action::Cnp => Self::Cnp,
            Action::Replay => Self::Replay {
                last: keys.take("last", copies)?.unwrap_or(1),
            },
            Action::Reboot => Self::Reboot(take_reboot(keys)?),
            Action::Raise => Self::Raise(Raise::take(keys, *kinds != Kinds::NONE)?),
            Action::Fail | Action::Complete => Self::AtVerbs(VerbFault::take(action, keys)?),
        })
    }
}

fn take_delay(keys: &mut RuleKeys) -> Result<Behaviour, RuleError> {
    let by = keys.require("by", "5ms", value::length)?;
    let jitter = keys.take("jitter", value::time)?.unwrap_or_default();
    if jitter > by {
        let problem = "`jitter` cannot exceed `by`: a frame would leave before it came";
        return Err(keys.blame_value("jitter", problem));
    }
    Ok(Behaviour::Delay { by, jitter })
}

fn take_corrupt(keys: &mut RuleKeys) -> Result<Edit, RuleError> {
    const ICRCS: [(&str, bool); 2] = [("wrong", false), ("right", true)];
    let hidden = keys.take("icrc", value::word("a state of the ICRC", &ICRCS))?;
    Ok(Edit::Corrupt {
        hidden: hidden.unwrap_or(false),
        offset: keys.take("offset", value::number(0..=4095))?,
    })
}

fn take_set(
    keys: &mut RuleKeys,
    kinds: &mut Kinds,
    notes: &mut Vec<String>,
) -> Result<Edit, RuleError> {
    let mut changes = Vec::new();
    for field in PacketField::all() {
        let key = field.name();
        let value = match field.unit() {
            Unit::Time(code) => code.take(keys, key, notes)?.map(u64::from),
            _ => keys.take(key, |text| field.parse_value(text))?,
        };
        if let Some(value) = value {
            *kinds = narrow(*kinds, field.kinds(), key).map_err(|p| keys.blame_key(key, p))?;
            changes.push((field, value));
        }
    }
    let private_data = PrivateData::take(keys, kinds)?;
    if changes.is_empty() && private_data.is_none() {
        let fields = PacketField::all().filter(|field| field.kinds().within(*kinds) != Kinds::NONE);
        let mut names: Vec<_> = fields.map(PacketField::name).collect();
        names.extend((kinds.within(Kinds::CM) != Kinds::NONE).then_some(PrivateData::KEY));
        let problem = format!("`set` needs FIELD=VALUE, with one of: {}", names.join(", "));
        return Err(keys.missing(&names, problem));
    }
    Ok(Edit::Set(changes, private_data))
}

fn take_target(keys: &mut RuleKeys) -> Result<LinkTarget, RuleError> {
    let single = Side::NAMED
        .iter()
        .map(|&(name, side)| (name, (side, false)));
    let choices = Vec::from_iter(single.chain([("both", (Side::A, true))]));
    let (side, is_both) = (keys.take("side", value::word("a side", &choices))?).unwrap_or_default();
    let nic = keys.take("nic", value::nic)?;
    Ok(LinkTarget { side, is_both, nic })
}

fn take_link(keys: &mut RuleKeys, condition: LinkCondition) -> Result<Behaviour, RuleError> {
    let length = keys.take("for", value::length)?;
    let target = take_target(keys)?;
    Ok(Behaviour::Link(LinkFault::once(condition, target, length)))
}

fn take_pause(keys: &mut RuleKeys) -> Result<Behaviour, RuleError> {
    let priorities = keys.take("priority", value::range(0..=7))?;
    let pause = Pause {
        priorities: priorities.map(|range| range.map(|priority| 1 << priority).sum()),
        speed: (keys.take("speed", value::rate)?).unwrap_or(Rate(100_000_000_000)),
    };
    take_link(keys, LinkCondition::Paused(pause))
}

fn take_flap(keys: &mut RuleKeys) -> Result<Behaviour, RuleError> {
    let down = keys.require("down", "5s", value::length)?;
    let gap = keys.require("up", "10s", value::length)?;
    if down + gap < SHORTEST_PERIOD {
        return Err(keys.blame_value("up", "`down` and `up` must add up to 1ms or more"));
    }
    let cycles = keys.take("cycles", value::times)?;
    Ok(Behaviour::Link(LinkFault {
        condition: LinkCondition::Down,
        length: Some(down),
        repeat: Some(Repeat { gap, cycles }),
        target: take_target(keys)?,
    }))
}

fn take_reboot(keys: &mut RuleKeys) -> Result<Reboot, RuleError> {
    const QPNS: [(&str, bool); 2] = [("same", true), ("new", false)];
    if keys.has("side") {
        let problem =
            "`reboot` restarts rockfall's own device; for a host, use `raise event=reboot`";
        return Err(keys.blame_key("side", problem));
    }
    Ok(Reboot {
        same_qpns: (keys.take("qpns", value::word("a choice of QPNs", &QPNS))?).unwrap_or(true),
        silence: keys.take("for", value::length)?,
    })
}
