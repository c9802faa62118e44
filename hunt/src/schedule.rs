//! The faults of one trial, and what a correct program may do under them.

use std::time::Duration;

use rockfall_report::record::Record;

/// RC sends a packet eight times. Half of those tries are left for the scenario's own rules.
const MOST_SURVIVABLE_LOSSES: u32 = 4;
/// A DREQ is repeated for 69 s. A link that loses every frame for about that long can hide a
/// disconnect.
const LONGEST_HARMLESS_SILENCE: Duration = Duration::from_secs(60);

/// The most that a fault can do to correct programs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Harm {
    /// How long the fault can delay the programs.
    pub(crate) delay: Duration,
    /// How many tries of one packet the fault can use up.
    pub(crate) losses: u32,
    /// For how long the fault can hide from one end that the other has gone.
    pub(crate) silence: Duration,
}

impl Harm {
    /// The fault ends a connection, or keeps one from being made.
    pub(crate) const FATAL: Self = Self {
        delay: Duration::ZERO,
        losses: u32::MAX,
        silence: Duration::ZERO,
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
    /// The rule, without its name.
    pub(crate) rule: String,
    /// The rule is added before the step with this index.
    pub(crate) step: usize,
    pub(crate) harm: Harm,
}

#[derive(Clone, Debug)]
pub(crate) struct FaultSchedule {
    pub(crate) faults: Vec<ScheduledFault>,
}

impl FaultSchedule {
    pub(crate) fn harm(&self) -> Harm {
        let each = self.faults.iter().map(|fault| fault.harm);
        each.fold(Harm::default(), Harm::and)
    }

    /// The faults that fired in a run.
    pub(crate) fn fired_in(&self, record: &Record) -> Self {
        let fired = |fault: &&ScheduledFault| {
            let mut rules = record.rules.iter();
            rules.any(|rule| rule.name == fault.name && rule.hits > 0)
        };
        Self {
            faults: self.faults.iter().filter(fired).cloned().collect(),
        }
    }

    /// Every proper subset of the faults: the smallest first, and of those the most harmful.
    pub(crate) fn subsets(&self) -> Vec<Self> {
        let subset = |mask: u32| {
            let faults = self.faults.iter().enumerate();
            let faults = faults.filter(|(index, _)| mask >> index & 1 == 1);
            Self {
                faults: faults.map(|(_, fault)| fault.clone()).collect(),
            }
        };
        let mut subsets: Vec<Self> = (0..(1 << self.faults.len()) - 1).map(subset).collect();
        subsets.sort_by_key(|subset| {
            let Harm { losses, delay, .. } = subset.harm();
            (subset.faults.len(), std::cmp::Reverse((losses, delay)))
        });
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
