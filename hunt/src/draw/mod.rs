//! From a seed to a schedule: how many faults, which frames they match, and when.

mod kinds;

use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rockfall_fault::Direction;

use crate::schedule::{FaultSchedule, Harm, ScheduledFault};
use crate::traffic_profile::{FrameCount, TrafficProfile};

/// The baseline's traffic and steps, and the actions that work where the hunt runs.
pub(crate) struct Targets {
    pub(crate) traffic_profile: TrafficProfile,
    /// How long each step took.
    pub(crate) steps: Vec<Duration>,
    /// The link actions that work here, each with its `side` key if there are several hosts.
    pub(crate) link_actions: Vec<(&'static str, String)>,
    /// The start of each fault's name. None of the scenario's own rules begins with it.
    pub(crate) prefix: String,
    pub(crate) can_reboot: bool,
    pub(crate) has_kernel: bool,
    /// Whether trials run in the simulator, where time is virtual and long faults cost nothing.
    pub(crate) is_simulated: bool,
}

/// A rule, the index of the step that it comes before, and its harm. `None` if the baseline had no
/// frame that the rule could match.
type DrawnFault = Option<(String, usize, Harm)>;

impl Targets {
    pub(crate) fn draw(&self, seed: u64) -> FaultSchedule {
        let mut picker = FaultPicker {
            rng: ChaCha8Rng::seed_from_u64(seed),
            targets: self,
        };
        // A trial outside the simulator takes seconds, so it gets at least two faults.
        let (least, most) = if self.is_simulated { (1, 5) } else { (2, 4) };
        let count = picker.rng.random_range(least..=most);
        // Kernels recover well from lost packets, and less well from packets that cannot be sent.
        let first = self.has_kernel.then(|| picker.outage()).flatten();
        let others = std::iter::repeat_with(|| picker.any_kind()).flatten();
        let faults = (1..=count).zip(first.into_iter().chain(others));
        let faults = faults.map(|(number, (rule, step, harm))| ScheduledFault {
            name: format!("{}{number}", self.prefix),
            rule,
            step,
            harm,
        });
        FaultSchedule {
            faults: faults.collect(),
        }
    }
}

struct FaultPicker<'a> {
    rng: ChaCha8Rng,
    targets: &'a Targets,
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
        Some((format!("{action} {} {keys}", self.text), self.step, harm))
    }
}

impl FaultPicker<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    /// Picks from `choices`. In the simulator, where waiting is free, `long` adds more choices.
    fn pick_or_long<T: Copy>(&mut self, choices: &[T], long: &[T]) -> T {
        let long = if self.targets.is_simulated { long } else { &[] };
        self.pick(&[choices, long].concat())
    }

    /// A random step's index, and a random time after that step begins.
    fn pick_step_and_delay(&mut self) -> (usize, Duration) {
        let steps = &self.targets.steps;
        let step = self.rng.random_range(0..steps.len());
        let micros = self.rng.random_range(0..=steps[step].as_micros() as u64);
        // Round to two significant digits, so that the rule is easy to read.
        let unit = 10_u64.pow(micros.checked_ilog10().unwrap_or(0).saturating_sub(1));
        let is_at_once = self.rng.random_ratio(1, 3);
        let micros = if is_at_once { 0 } else { micros / unit * unit };
        (step, Duration::from_micros(micros))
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
        // The first and the last frames of a kind are where states change.
        let (step, skip) = match self.rng.random_range(0..10) {
            0..2 => (0, 0),
            2..4 => (0, traffic.frames - 1),
            4..8 => (0, self.rng.random_range(0..traffic.frames)),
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

    /// Picks a kind of frame that the baseline had, or sometimes a DREQ, REJ or NAK, which another
    /// fault may cause.
    fn pick_traffic(&mut self, prefixes: &[&str]) -> Option<FrameCount> {
        let traffic_profile = &self.targets.traffic_profile;
        let mut choices = traffic_profile.traffic.clone();
        if self.rng.random_ratio(1, 4) {
            let reactions = [("cm", "cm.dreq"), ("cm", "cm.rej"), ("rc", "rc.nak")];
            let reactions = reactions
                .iter()
                .filter(|(cause, _)| traffic_profile.has_any(&[cause]));
            let direction = self.pick(&[Direction::In, Direction::Out]);
            choices.extend(reactions.map(|(_, pattern)| FrameCount {
                pattern,
                direction,
                frames: 1,
            }));
        }
        choices.retain(|traffic| traffic.matches_any(prefixes));
        (!choices.is_empty()).then(|| self.pick(&choices))
    }
}

#[cfg(test)]
mod tests {
    use rockfall_fault::Rule;

    use super::*;

    #[test]
    fn every_rule_parses_and_a_reject_hits_only_the_first_try() {
        let patterns = [
            "arp",
            "ud",
            "cm.req",
            "cm.rep",
            "cm.rtu",
            "rc.send",
            "rc.read-response",
        ];
        let traffic = patterns.map(|pattern| FrameCount {
            pattern,
            direction: Direction::In,
            frames: 3,
        });
        let targets = Targets {
            traffic_profile: TrafficProfile {
                traffic: traffic.into(),
                connections: 1,
            },
            steps: vec![Duration::ZERO, Duration::from_secs(3)],
            link_actions: vec![("link-down", "".into()), ("stall", " side=b".into())],
            prefix: "hunt-".into(),
            can_reboot: true,
            has_kernel: true,
            is_simulated: true,
        };
        for ScheduledFault { rule, .. } in (1..=2000).flat_map(|seed| targets.draw(seed).faults) {
            assert!(rule.parse::<Rule>().is_ok(), "{rule}");
            assert!(
                !rule.starts_with("reject") || rule.contains("round=1"),
                "{rule}"
            );
        }
    }
}
