//! The faults of one trial, and what a correct program may do under them.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::time::Duration;

use rockfall_fault::{HostEventKind, Side};
use rockfall_report::record::Record;

/// RC sends a packet eight times. Half of those tries are left for the scenario's own rules.
const MOST_SURVIVABLE_LOSSES: u32 = 4;
/// A DREQ is repeated for 69 s. A link that loses every frame for about that long can hide a
/// disconnect.
const LONGEST_HARMLESS_SILENCE: Duration = Duration::from_secs(60);
const SHORTEST_OUTAGE: Duration = Duration::from_secs(1);

/// The most that a fault can do to correct programs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Harm {
    /// How long the fault can delay the programs.
    pub(crate) delay: Duration,
    /// How many tries of one packet the fault can use up.
    pub(crate) losses: u32,
    /// For how long the fault can hide from one end that the other has gone.
    pub(crate) silence: Duration,
    /// Whether a host loses its processes and its state.
    pub(crate) stops_host: bool,
}

impl Harm {
    /// The fault ends a connection, or keeps one from being made.
    pub(crate) const FATAL: Self = Self {
        delay: Duration::ZERO,
        losses: u32::MAX,
        silence: Duration::ZERO,
        stops_host: false,
    };
    /// A message or a connection is lost, and neither end gets an error.
    pub(crate) const SILENT: Self = Self {
        silence: Duration::MAX,
        ..Self::FATAL
    };

    pub(crate) fn delay(delay: Duration) -> Self {
        Self {
            delay,
            ..Self::default()
        }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            delay: self.delay.saturating_add(other.delay),
            losses: self.losses.saturating_add(other.losses),
            silence: self.silence.saturating_add(other.silence),
            stops_host: self.stops_host || other.stops_host,
        }
    }

    /// Whether retries are enough to recover from the faults.
    pub(crate) fn is_survivable(self) -> bool {
        self.losses <= MOST_SURVIVABLE_LOSSES
    }

    /// Whether a program that waits for a message may rightly wait for ever.
    pub(crate) fn is_silent(self) -> bool {
        self.silence >= LONGEST_HARMLESS_SILENCE
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ScheduledFault {
    /// The name stays the same as the schedule shrinks, and so the rule's random choices do too.
    pub(crate) name: String,
    pub(crate) action: FaultAction,
    /// The fault begins before the step with this index.
    pub(crate) step: usize,
    pub(crate) harm: Harm,
}

#[derive(Clone, Debug)]
pub(crate) enum FaultAction {
    /// A rule other than `raise`, without its name.
    Rule(String),
    Raise(Raise),
    /// A host starts connects that rockfall answers with MRAs, and never accepts.
    Flood {
        side: Side,
        connects: u32,
    },
    Teardown(Teardown),
}

/// The rule that raises a host event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Raise {
    pub(crate) event: HostEventKind,
    /// The match or the delay, as a rule spells it. Without one, the next step waits for the event.
    pub(crate) trigger: Option<String>,
    /// The keys that name the port and the MTU, each with a space before it.
    pub(crate) keys: String,
    /// `None` if the event is not undone.
    pub(crate) length: Option<Duration>,
}

/// The step waits for a process to end. Here the later steps begin before it has.
#[derive(Clone, Debug)]
pub(crate) struct Teardown {
    pub(crate) process: String,
    /// Whether the process is killed, or left running.
    pub(crate) kills: bool,
    /// The teardown begins when this fault of the schedule has fired.
    pub(crate) follows: Option<String>,
    /// Without such a fault, it begins after this many packets.
    pub(crate) packets: u64,
}

impl FaultAction {
    /// The name under which the report counts it: `drop`, `raise mtu-change`, `flood`.
    pub(crate) fn kind(&self) -> String {
        match self {
            Self::Rule(rule) => rule.split(' ').next().unwrap_or_default().into(),
            Self::Raise(raise) => format!("raise {}", raise.event),
            Self::Flood { .. } => "flood".into(),
            Self::Teardown(_) => "teardown".into(),
        }
    }

    /// Whether the fault is displayed as a rule.
    pub(crate) fn is_rule(&self) -> bool {
        matches!(self, Self::Rule(_) | Self::Raise(_))
    }

    pub(crate) fn host_event(&self) -> Option<HostEventKind> {
        match self {
            Self::Raise(raise) => Some(raise.event),
            _ => None,
        }
    }
}

impl Display for FaultAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(rule) => f.write_str(rule),
            Self::Raise(raise) => {
                f.write_str("raise")?;
                (raise.trigger.iter()).try_for_each(|it| write!(f, " {it}"))?;
                write!(f, " event={}{}", raise.event, raise.keys)?;
                (raise.length.iter()).try_for_each(|it| write!(f, " for={}", in_one_unit(*it)))
            }
            Self::Flood { side, connects } => {
                let peer = side.peer_name();
                write!(
                    f,
                    "flood: {peer} starts {connects} connects, which get only MRAs"
                )
            }
            Self::Teardown(teardown) => {
                let what = if teardown.kills {
                    "kill"
                } else {
                    "do not wait for"
                };
                write!(f, "teardown: {what} {}", teardown.process)?;
                match teardown.follows {
                    Some(_) => f.write_str(" once the first rule has fired"),
                    None => write!(f, " after {} packets", teardown.packets),
                }
            }
        }
    }
}

impl ScheduledFault {
    pub(crate) fn has_fired(&self, record: &Record) -> bool {
        match self.action {
            FaultAction::Teardown(_) => {
                let text = self.action.to_string();
                record.steps.iter().any(|step| step.text == text)
            }
            FaultAction::Flood { .. } => record.processes.iter().any(|it| it.name == self.name),
            // A host event that hangs is no hit, though its packet or its time has come.
            FaultAction::Rule(_) | FaultAction::Raise(_) => (record.rules.iter()).any(|rule| {
                rule.name == self.name && (rule.hits > 0 || self.is_in_progress(record))
            }),
        }
    }

    fn is_in_progress(&self, record: &Record) -> bool {
        let event = self.action.host_event().map(|it| it.to_string());
        let mut events = record.host_events.iter();
        events.any(|it| it.happened_at.is_none() && Some(&it.event) == event.as_ref())
    }

    /// A host event in its simplest form: as short as can be, and before the step `first_step`,
    /// when no packet is on its way.
    fn simplest(&self, first_step: usize) -> Option<Self> {
        let FaultAction::Raise(raise) = &self.action else {
            return None;
        };
        let simplest = Raise {
            trigger: None,
            length: raise.length.map(|it| it.min(SHORTEST_OUTAGE)),
            ..raise.clone()
        };
        Some(Self {
            action: FaultAction::Raise(simplest),
            step: first_step,
            ..self.clone()
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FaultSchedule {
    pub(crate) faults: Vec<ScheduledFault>,
}

impl FaultSchedule {
    /// A schedule of these faults. A teardown no longer follows a rule that is not in force by then.
    pub(crate) fn of(faults: impl IntoIterator<Item = ScheduledFault>) -> Self {
        let mut faults = Vec::from_iter(faults);
        let first = faults.first().filter(|it| it.action.is_rule());
        let first = first.map(|it| (it.name.clone(), it.step));
        for fault in &mut faults {
            if let FaultAction::Teardown(Teardown { follows, .. }) = &mut fault.action {
                let is_first = |name: &String| {
                    (first.as_ref())
                        .is_some_and(|(first, step)| first == name && *step <= fault.step)
                };
                follows.take_if(|name| !is_first(name));
            }
        }
        Self { faults }
    }

    pub(crate) fn harm(&self) -> Harm {
        let each = self.faults.iter().map(|fault| fault.harm);
        each.fold(Harm::default(), Harm::and)
    }

    pub(crate) fn kinds(&self) -> BTreeSet<String> {
        self.faults.iter().map(|it| it.action.kind()).collect()
    }

    /// The faults that fired in a run.
    pub(crate) fn fired_in(&self, record: &Record) -> Self {
        Self::of((self.faults.iter().filter(|it| it.has_fired(record))).cloned())
    }

    /// The schedules that are simpler than this one, the simplest first: no fault; each host event
    /// alone in its simplest form; and the proper subsets by size, of one size the most harmful first.
    pub(crate) fn simpler(&self, first_step: usize) -> Vec<Self> {
        let subset = |mask: u32| {
            let faults = self.faults.iter().enumerate();
            let faults = faults.filter(|(index, _)| mask >> index & 1 == 1);
            Self::of(faults.map(|(_, fault)| fault.clone()))
        };
        let mut subsets: Vec<Self> = (0..(1 << self.faults.len()) - 1).map(subset).collect();
        subsets.sort_by_key(|subset| {
            let Harm { losses, delay, .. } = subset.harm();
            (subset.faults.len(), std::cmp::Reverse((losses, delay)))
        });
        let events = self.faults.iter().filter_map(|it| it.simplest(first_step));
        let after_empty = subsets.len().min(1);
        subsets.splice(after_empty..after_empty, events.map(|it| Self::of([it])));
        subsets
    }
}

/// A duration in one unit, since a rule's value cannot hold the spaces of `1s 500ms`.
pub(crate) fn in_one_unit(duration: Duration) -> String {
    match duration.as_micros() {
        micros if micros % 1_000_000 == 0 => format!("{}s", micros / 1_000_000),
        micros if micros % 1000 == 0 => format!("{}ms", micros / 1000),
        micros => format!("{micros}us"),
    }
}
