//! rockfall against a real kernel for a long time: no byte may come back wrong, and its memory and
//! descriptors must stay flat.
//!
//! `./x soak` sets `ROCKFALL_SOAK_MINUTES`. A soak of under 30 minutes does not check memory.

mod host_events;
mod serve;

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rockfall_tests::command::Running;

/// The message of stock `rping -V` for a wrong byte.
const MISMATCH: &str = "data mismatch";

/// How much memory use may grow with nothing leaked, because of the allocator.
const SLACK_KIB: u64 = 256;

/// A long soak begins a round no more often than this. rockfall remembers a closed connection for
/// two minutes, so its memory follows the rate of connects. At this pace it remembers about 700,
/// well short of the 896 at which two of its tables double, by 392 KiB each.
const ROUND_TIME: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug)]
struct Sample {
    memory_kib: u64,
    descriptors: usize,
}

impl Sample {
    fn of(program: &Running) -> Self {
        let process = format!("/proc/{}", program.id());
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        let memory = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
        let digits = memory.unwrap().trim_matches(|c: char| !c.is_ascii_digit());
        Self {
            memory_kib: digits.parse().unwrap(),
            descriptors: fs::read_dir(format!("{process}/fd")).unwrap().count(),
        }
    }

    /// The minimum of each value, because a sample may include a connection or a control client that
    /// is closing.
    fn minimum(samples: &[Self]) -> Self {
        Self {
            memory_kib: samples.iter().map(|it| it.memory_kib).min().unwrap(),
            descriptors: samples.iter().map(|it| it.descriptors).min().unwrap(),
        }
    }
}

/// Runs rounds for the soak's time, and asserts that `program` does not grow. `min_rounds` is at
/// least six.
fn run_rounds(name: &str, program: &Running, min_rounds: usize, mut run_round: impl FnMut(usize)) {
    let minutes = std::env::var("ROCKFALL_SOAK_MINUTES").map_or(0, |it| it.parse().unwrap());
    let (began, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < min_rounds || began.elapsed() < Duration::from_mins(minutes) {
        let round_began = Instant::now();
        run_round(samples.len());
        if minutes > 0 {
            sleep(ROUND_TIME.saturating_sub(round_began.elapsed()));
        }
        samples.push(Sample::of(program));
        let (round, time) = (samples.len(), began.elapsed());
        println!(
            "{name}: round {round} at {time:.0?}: {:?}",
            samples[round - 1]
        );
    }

    // The first half warms up. Memory can take a quarter of an hour to level off.
    let sixth = samples.len() / 6;
    let [early, late] =
        [&samples[3 * sixth..4 * sixth], &samples[5 * sixth..]].map(Sample::minimum);
    println!("{name}: from {early:?} to {late:?}");
    assert!(minutes < 30 || late.memory_kib <= early.memory_kib + SLACK_KIB);
    assert!(late.descriptors <= early.descriptors);
}
