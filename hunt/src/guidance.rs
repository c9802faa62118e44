//! Chooses each seed's faults from what earlier trials have shown. It builds on the schedules that
//! reached something new, and it avoids the kinds of fault that keep causing failures, because a
//! failure hides what the trial's other faults would do.

use std::collections::BTreeMap;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::draw::Targets;
use crate::schedule::FaultSchedule;
use crate::traffic_profile::TrafficProfile;

const MOST_PARENTS: usize = 100;
/// How often one seed's faults are drawn, if each schedule is likely to fail in a known way.
const MOST_DRAWS: usize = 8;

#[derive(Default)]
pub(crate) struct Guidance {
    /// The schedules that are kept, the most promising first.
    parents: Vec<Parent>,
    /// By the kind of fault that fired.
    outcomes: BTreeMap<String, OutcomeCounts>,
}

#[derive(Default)]
struct OutcomeCounts {
    passed: u32,
    failed: u32,
}

/// A schedule from which others are made.
struct Parent {
    /// The faults that fired.
    schedule: FaultSchedule,
    /// Has the traffic of the parent's own trial, and so the reconnects that its faults caused.
    targets: Targets,
    /// How many things the trial was the first to reach.
    new_things: usize,
    children: u32,
}

impl Parent {
    fn priority(&self) -> f64 {
        (self.new_things as f64).ln_1p() / f64::from(1 + self.children)
    }
}

impl Guidance {
    pub(crate) fn note_failure(&mut self, fired: &FaultSchedule) {
        for kind in fired.kinds() {
            self.outcomes.entry(kind).or_default().failed += 1;
        }
    }

    /// Keeps the faults of a trial that did not fail, if it reached something new. A reboot reaches
    /// much, but it ends the workload, and so leaves nothing to aim at.
    pub(crate) fn note_pass(
        &mut self,
        fired: FaultSchedule,
        traffic_profile: TrafficProfile,
        new_things: usize,
        baseline: &Targets,
    ) {
        for kind in fired.kinds() {
            self.outcomes.entry(kind).or_default().passed += 1;
        }
        if new_things == 0 || fired.faults.is_empty() || fired.harm().stops_host {
            return;
        }
        self.parents.push(Parent {
            schedule: fired,
            targets: Targets {
                traffic_profile,
                ..baseline.clone()
            },
            new_things,
            children: 0,
        });
        self.sort();
        self.parents.truncate(MOST_PARENTS);
    }

    /// Half of the seeds change the parent that has gained most for the children that it has had.
    pub(crate) fn schedule(&mut self, seed: u64, baseline: &Targets) -> FaultSchedule {
        // Unlike the seed's parity, this halves the seeds of every shard.
        let is_child = seed.count_ones().is_multiple_of(2);
        let parent = self.parents.first().filter(|_| is_child);
        let draw = |seed| match parent {
            Some(parent) => parent.targets.mutate(&parent.schedule, seed),
            None => baseline.draw(seed),
        };
        let (mut rng, mut schedule) = (ChaCha8Rng::seed_from_u64(!seed), draw(seed));
        for _ in 1..MOST_DRAWS {
            if rng.random_bool(self.chance_to_pass(&schedule)) {
                break;
            }
            schedule = draw(rng.random());
        }
        if let Some(parent) = self.parents.first_mut().filter(|_| is_child) {
            parent.children += 1;
            self.sort();
        }
        schedule
    }

    /// An estimate, from the kind of fault whose trials have passed least often.
    fn chance_to_pass(&self, schedule: &FaultSchedule) -> f64 {
        let kinds = schedule.kinds().into_iter();
        let counts = kinds.filter_map(|kind| self.outcomes.get(&kind));
        let chances =
            counts.map(|it| f64::from(1 + it.passed) / f64::from(1 + it.passed + it.failed));
        chances.fold(1.0, f64::min)
    }

    fn sort(&mut self) {
        (self.parents).sort_by(|a, b| b.priority().total_cmp(&a.priority()));
    }
}
