//! The CM's response tracker with a million pending waits, against a thousand.
//!
//! Waits begin at a steady rate, with timeouts from 67 ms to 69 s. Half are answered, each at a
//! random moment before its time is up, and half expire. The rate decides how many are pending. Both
//! sizes follow one script, which lasts as long as the longest timeout and then begins again.

use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rockfall_clock::Instant;
use rockfall_device::cm::tracker::{Tracker, Waiter};
use rockfall_device::cm::{CmTimeout, CommId, Retry};

use super::{ensure, with_cpu_seconds};
use crate::{BenchRow, BenchTarget, Result, Setup};

const TIMEOUT_CODES: [u8; 6] = [14, 16, 18, 20, 22, 24];
/// The same number of waits end in each turn, so a turn has 64 events, like a driver's batch.
const STARTS_PER_TURN: usize = 32;

pub(crate) fn measure(setup: &Setup) -> Result<Vec<BenchRow>> {
    let (many, few) = setup.full_or_quick((1_000_000, 1000), (2000, 1000));
    let waits = 25 * many / 4 / STARTS_PER_TURN * STARTS_PER_TURN;
    let [mut large, mut small] = [many, few].map(|pending| TrackerLoad::new(pending, waits));
    large.time_script_nanos()?;
    small.time_script_nanos()?;
    let measure = format!("a wait in the tracker, {many} pending");
    let labels = [&*measure, &format!("{few} pending")];
    let round = || Ok([large.time_script_nanos()?, small.time_script_nanos()?]);
    setup.compare("ns", labels, BenchTarget::RatioAtMost(3.0), round)
}

#[derive(Clone, Default)]
struct Turn {
    /// For each wait that begins in this turn, its index in [`TIMEOUT_CODES`].
    starts: [u8; STARTS_PER_TURN],
    answer_count: u32,
    /// A checksum of the waits that must expire in this turn: the sum of their ages.
    expired_sum: u64,
}

struct TrackerLoad {
    tracker: Tracker,
    pending: usize,
    turn_length: Duration,
    script: Vec<Turn>,
    /// The age of each answered wait, in order. An age is how many waits ago it began.
    answered_ages: Vec<u32>,
    now: Instant,
    next_id: u32,
    is_filled: bool,
}

impl TrackerLoad {
    fn new(pending: usize, waits: usize) -> Self {
        let timeouts = timeouts();
        let mean_lifetime = timeouts.iter().sum::<Duration>() / timeouts.len() as u32 * 3 / 4;
        let turn_length = mean_lifetime * STARTS_PER_TURN as u32 / pending as u32;
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut script = vec![Turn::default(); waits / STARTS_PER_TURN];
        let mut answers = vec![Vec::new(); script.len()];
        for wait in 0..waits {
            let (first, place) = (wait / STARTS_PER_TURN, wait % STARTS_PER_TURN);
            let kind = random.random_range(0..timeouts.len());
            script[first].starts[place] = kind as u8;
            let timeout = timeouts[kind].as_nanos().div_ceil(turn_length.as_nanos()) as usize;
            let answer = random
                .random::<bool>()
                .then(|| random.random_range(0..=timeout));
            let life = answer.unwrap_or(timeout);
            let (last, age) = (
                (first + life) % script.len(),
                (life + 1) * STARTS_PER_TURN - place,
            );
            match answer {
                Some(_) => answers[last].push(age as u32),
                None => script[last].expired_sum += age as u64,
            }
        }
        for (turn, ages) in script.iter_mut().zip(&answers) {
            turn.answer_count = ages.len() as u32;
        }
        Self {
            tracker: Tracker::default(),
            pending,
            turn_length,
            script,
            answered_ages: answers.concat(),
            now: Instant::ZERO,
            next_id: 0,
            is_filled: false,
        }
    }

    /// Runs the script once, and gives the nanoseconds for each wait. The first run fills the
    /// tracker.
    fn time_script_nanos(&mut self) -> Result<f64> {
        let (wrong_turns, seconds) = with_cpu_seconds(|| Ok(self.run()))?;
        if std::mem::replace(&mut self.is_filled, true) {
            ensure(wrong_turns == 0, "the wrong waits expired")?;
            let deviation = self.tracker.pending().abs_diff(self.pending);
            ensure(
                deviation < self.pending / 5,
                "the wrong number of waits is pending",
            )?;
        }
        Ok(seconds * 1e9 / (self.script.len() * STARTS_PER_TURN) as f64)
    }

    fn run(&mut self) -> usize {
        let (tracker, timeouts) = (&mut self.tracker, timeouts().map(Retry::once));
        let waiter = |id| Waiter::Connection(CommId(id));
        let (mut ages, mut wrong_turns) = (self.answered_ages.iter(), 0);
        for turn in &self.script {
            self.now += self.turn_length;
            for kind in turn.starts {
                tracker.start(self.now, waiter(self.next_id), timeouts[usize::from(kind)]);
                self.next_id = self.next_id.wrapping_add(1);
            }
            for &age in ages.by_ref().take(turn.answer_count as usize) {
                tracker.stop(waiter(self.next_id.wrapping_sub(age)));
            }
            let mut expired_sum = 0;
            while let Some((Waiter::Connection(CommId(id)), _)) = tracker.expire(self.now) {
                expired_sum += u64::from(self.next_id.wrapping_sub(id));
            }
            std::hint::black_box(tracker.next_deadline());
            wrong_turns += usize::from(expired_sum != turn.expired_sum);
        }
        wrong_turns
    }
}

fn timeouts() -> [Duration; TIMEOUT_CODES.len()] {
    TIMEOUT_CODES.map(|code| CmTimeout::from_code(code).duration())
}
