//! Avoids the kinds of fault that keep causing failures, because a failure hides what the trial's
//! other faults would do, and costs its guests.

use std::collections::BTreeMap;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::draw::Targets;
use crate::schedule::FaultSchedule;

/// How often one seed's faults are drawn, if each schedule is likely to fail in a known way.
const MOST_DRAWS: usize = 8;

#[derive(Default)]
pub(crate) struct Guidance {
    /// By the kind of fault that fired.
    outcomes: BTreeMap<String, OutcomeCounts>,
}

#[derive(Default)]
struct OutcomeCounts {
    passed: u32,
    failed: u32,
}

impl Guidance {
    pub(crate) fn note_trial(&mut self, fired: &FaultSchedule, has_failed: bool) {
        for kind in fired.kinds() {
            let counts = self.outcomes.entry(kind).or_default();
            counts.failed += u32::from(has_failed);
            counts.passed += u32::from(!has_failed);
        }
    }

    pub(crate) fn schedule(&self, seed: u64, targets: &Targets) -> FaultSchedule {
        let (mut rng, mut schedule) = (ChaCha8Rng::seed_from_u64(!seed), targets.draw(seed));
        for _ in 1..MOST_DRAWS {
            if rng.random_bool(self.chance_to_pass(&schedule)) {
                break;
            }
            schedule = targets.draw(rng.random());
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
}
