//! From a seed to a schedule: how many faults, of which kinds, and which frames they match.
//!
//! Outside the simulator, no fault is aimed by the clock. It waits for a packet or for the start of
//! a step, and so meets the same protocol state when it is run again.

mod fields;
mod hosts;
mod outages;
mod packets;
#[cfg(test)]
mod tests;
mod verbs;

use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rockfall_fault::{Direction, HostEventKind};

pub(crate) use hosts::ProcessWait;
pub(crate) use verbs::VerbCount;

use crate::schedule::{FaultAction, FaultSchedule, Harm, ScheduledFault};
use crate::traffic_profile::{FrameCount, TrafficProfile};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TrialPlace {
    /// Time is virtual, so long faults cost nothing.
    Simulator,
    Exec,
    Guests,
}

/// The baseline's traffic and steps, and the faults that work where the hunt runs.
pub(crate) struct Targets {
    pub(crate) place: TrialPlace,
    pub(crate) traffic_profile: TrafficProfile,
    /// How long each step took.
    pub(crate) steps: Vec<Duration>,
    /// The index of the first step after the set-up. No fault comes earlier.
    pub(crate) first_step: usize,
    pub(crate) process_waits: Vec<ProcessWait>,
    pub(crate) hosts: usize,
    /// The ways to name a host or a NIC in a rule, each with a space before it. Never empty.
    pub(crate) port_keys: Vec<String>,
    /// An event that is listed twice is drawn twice as often.
    pub(crate) host_events: Vec<HostEventKind>,
    pub(crate) verbs: Vec<VerbCount>,
    /// The start of each fault's name. None of the scenario's own rules begins with it.
    pub(crate) prefix: String,
    pub(crate) can_reboot: bool,
}

/// A fault, the index of the step that it comes before, and its harm. `None` if the fault does not
/// work here, or if the baseline had nothing that it could match.
type DrawnFault = Option<(FaultAction, usize, Harm)>;
/// Kinds of fault, each after its relative chance of being drawn.
type Kinds = [(u32, fn(&mut FaultPicker) -> DrawnFault)];

const ANY_FAULT: &Kinds = &[
    (18, |picker| picker.drop()),
    (3, |picker| picker.random_loss()),
    (2, |picker| picker.corrupt()),
    (7, |picker| picker.delay()),
    (5, |picker| picker.duplicate()),
    (4, |picker| picker.reorder()),
    (2, |picker| picker.replay()),
    (3, |picker| picker.rnr()),
    (4, |picker| picker.nak()),
    (3, |picker| picker.mra()),
    (4, |picker| picker.reject()),
    (4, |picker| picker.disconnect()),
    (6, |picker| picker.cm_field()),
    (14, |picker| picker.outage()),
    (2, |picker| picker.reboot()),
    (8, |picker| picker.host_event()),
    (4, |picker| picker.flood()),
    (10, |picker| picker.teardown()),
    (15, |picker| picker.verb()),
];
/// Faults that load a kernel, or make it recover. It recovers well after lost packets, and less
/// well after packets that cannot be sent.
const FIRST_ON_A_KERNEL: &Kinds = &[
    (4, |picker| picker.outage()),
    (3, |picker| picker.host_event()),
    (3, |picker| picker.disconnect()),
    (2, |picker| picker.flood()),
    (1, |picker| picker.nak()),
];
/// Faults for the disconnect and the reconnect with which a kernel recovers.
const DURING_RECOVERY: &Kinds = &[
    (4, |picker| picker.drop()),
    (1, |picker| picker.delay()),
    (1, |picker| picker.duplicate()),
    (1, |picker| picker.mra()),
    (2, |picker| picker.reject()),
    (1, |picker| picker.disconnect()),
    (4, |picker| picker.cm_field()),
    (2, |picker| picker.outage()),
    (4, |picker| picker.host_event()),
    (3, |picker| picker.teardown()),
];
/// The most faults of a trial outside the simulator.
const MOST_FAULTS: usize = 4;
/// How often a kind is drawn again because it found nothing to match.
const MOST_TRIES: usize = 100;

impl Targets {
    pub(crate) fn draw(&self, seed: u64) -> FaultSchedule {
        let mut picker = FaultPicker {
            rng: ChaCha8Rng::seed_from_u64(seed),
            targets: self,
            aims_at_recovery: false,
        };
        // A trial outside the simulator takes seconds, so it gets at least two faults.
        let count = match self.place {
            TrialPlace::Simulator => picker.rng.random_range(1..=5),
            _ => picker.rng.random_range(2..=MOST_FAULTS),
        };
        without_conflicts(Vec::from_iter(
            (1..=count).filter_map(|number| picker.fault(number)),
        ))
    }

    fn fault_name(&self, number: usize) -> String {
        format!("{}{number}", self.prefix)
    }
}

/// A device that is removed has no GID to change. Of two such faults, the later one is left out.
fn without_conflicts(mut faults: Vec<ScheduledFault>) -> FaultSchedule {
    use HostEventKind::{DeviceRemoval, GidChange};
    let mut first = None;
    faults.retain(|it| match it.action.host_event() {
        Some(event @ (DeviceRemoval | GidChange)) => *first.get_or_insert(event) == event,
        _ => true,
    });
    FaultSchedule::of(faults)
}

struct FaultPicker<'a> {
    rng: ChaCha8Rng,
    targets: &'a Targets,
    /// Whether to match only the first CM messages after the set-up.
    aims_at_recovery: bool,
}

/// The frames that a rule will match, and the step before which the rule is added.
struct FrameMatch {
    traffic: FrameCount,
    /// The match as a rule spells it, such as `rc.send dir=in skip=3`.
    text: String,
    step: usize,
}

impl FrameMatch {
    fn into_fault(self, action: &str, keys: &str, harm: Harm) -> DrawnFault {
        rule(format!("{action} {} {keys}", self.text), self.step, harm)
    }
}

fn rule(text: String, step: usize, harm: Harm) -> DrawnFault {
    Some((FaultAction::Rule(text), step, harm))
}

impl FaultPicker<'_> {
    fn fault(&mut self, number: usize) -> Option<ScheduledFault> {
        let on_kernel = self.targets.place == TrialPlace::Guests;
        self.aims_at_recovery = on_kernel && number == 2 && self.rng.random_ratio(3, 4);
        let (action, step, harm) = self.one_of(match number {
            1 if on_kernel => FIRST_ON_A_KERNEL,
            _ if self.aims_at_recovery => DURING_RECOVERY,
            _ => ANY_FAULT,
        })?;
        Some(ScheduledFault {
            name: self.targets.fault_name(number),
            action,
            step,
            harm,
        })
    }

    fn one_of(&mut self, kinds: &Kinds) -> DrawnFault {
        let total: u32 = kinds.iter().map(|(weight, _)| weight).sum();
        (0..MOST_TRIES).find_map(|_| {
            let mut remainder = self.rng.random_range(0..total);
            let (_, kind) = kinds.iter().find(|(weight, _)| {
                let is_chosen = remainder < *weight;
                remainder = remainder.saturating_sub(*weight);
                is_chosen
            })?;
            kind(self)
        })
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    /// Picks from `choices`. In the simulator, where waiting is free, `long` adds more choices.
    fn pick_or_long<T: Copy>(&mut self, choices: &[T], long: &[T]) -> T {
        match self.targets.place {
            TrialPlace::Simulator => self.pick(&[choices, long].concat()),
            _ => self.pick(choices),
        }
    }

    /// A random step's index and, in the simulator, a random time after that step begins.
    fn pick_step_and_delay(&mut self) -> (usize, Duration) {
        let Targets {
            steps,
            first_step,
            place,
            ..
        } = self.targets;
        let step = self.rng.random_range(*first_step..steps.len());
        if *place != TrialPlace::Simulator || self.rng.random_ratio(1, 3) {
            return (step, Duration::ZERO);
        }
        let micros = self.rng.random_range(0..=steps[step].as_micros() as u64);
        // Round to two significant digits, so that the rule is easy to read.
        let unit = 10_u64.pow(micros.checked_ilog10().unwrap_or(0).saturating_sub(1));
        (step, Duration::from_micros(micros / unit * unit))
    }

    fn pick_match(&mut self, prefixes: &[&str]) -> Option<FrameMatch> {
        let traffic = self.pick_traffic(prefixes)?;
        Some(self.match_for(traffic))
    }

    /// Matches the commonest kind of frame, and so at a time when the link is busy.
    fn match_commonest(&mut self) -> Option<FrameMatch> {
        let all = self.targets.traffic_profile.traffic.iter();
        let traffic = *all.max_by_key(|traffic| traffic.frames)?;
        Some(self.match_for(traffic))
    }

    fn match_for(&mut self, traffic: FrameCount) -> FrameMatch {
        let mut text = format!("{} dir={}", traffic.pattern, traffic.direction);
        let first = self.targets.first_step;
        // The first and the last frames of a kind are where states change.
        let (step, skip) = match self.rng.random_range(0..10) {
            0..7 if self.aims_at_recovery => (first, 0),
            _ if self.aims_at_recovery => (first, self.rng.random_range(0..=traffic.frames.min(3))),
            0..2 => (first, 0),
            2..4 => (first, traffic.frames - 1),
            4..8 => (first, self.rng.random_range(0..traffic.frames)),
            _ => (self.pick_step_and_delay().0, 0),
        };
        if skip > 0 {
            text += &format!(" skip={skip}");
        }
        FrameMatch {
            traffic,
            text,
            step,
        }
    }

    /// Picks a kind of frame that the baseline had after its set-up. Sometimes it picks one that
    /// another fault may cause: a DREQ, a REJ, a NAK, or the set-up's handshake again.
    fn pick_traffic(&mut self, prefixes: &[&str]) -> Option<FrameCount> {
        let profile = &self.targets.traffic_profile;
        let mut choices = profile.traffic.clone();
        if self.aims_at_recovery || self.rng.random_ratio(1, 4) {
            let reactions = [("cm", "cm.dreq"), ("cm", "cm.rej"), ("rc", "rc.nak")];
            let reactions = (reactions.iter()).filter(|(cause, _)| profile.has_any(&[cause]));
            let direction = self.pick(&[Direction::In, Direction::Out]);
            let handshake = profile.setup.iter().filter(|it| it.matches_any(&["cm"]));
            let kinds = reactions.map(|&(_, pattern)| (pattern, direction));
            let kinds = kinds.chain(handshake.map(|it| (it.pattern, it.direction)));
            choices.extend(kinds.map(|(pattern, direction)| FrameCount {
                pattern,
                direction,
                frames: 1,
            }));
        }
        choices.retain(|it| {
            it.matches_any(prefixes) && (!self.aims_at_recovery || it.matches_any(&["cm"]))
        });
        (!choices.is_empty()).then(|| self.pick(&choices))
    }
}
