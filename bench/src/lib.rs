//! The benchmarks behind `rockfall bench`.
//!
//! Absolute figures depend on the machine, so each [`Bench`] alternates between rockfall and a
//! baseline, and each [`BenchRow`] compares the two. A benchmark also verifies the data that it
//! transfers. A mismatch is a [`BenchError`].

#![forbid(unsafe_code)]

mod guests;
mod job;
mod link;
mod perftest;
mod row;
mod scale;
mod setup;

pub use job::BenchJob;
pub use row::{BenchRow, BenchTarget, Series};
pub use setup::Setup;

/// Why a benchmark has no figures: it cannot run here, or what it moved came out wrong.
pub type BenchError = Box<dyn std::error::Error + Send + Sync>;

type Result<T, E = BenchError> = std::result::Result<T, E>;

/// Measures one or more rows that share their preparations.
pub type Bench = fn(&Setup) -> Result<Vec<BenchRow>>;

/// Every benchmark with the name that the user picks it by, in the order in which they run.
pub const BENCHES: [(&str, Bench); 17] = [
    ("throughput", link::throughput),
    ("latency", link::latency),
    ("rules", link::rules),
    ("proxy", link::proxy),
    ("delay", link::delay),
    ("idle", link::idle),
    ("exec-throughput", link::exec::throughput),
    ("exec-latency", link::exec::latency),
    ("exec-connections", link::exec::connections),
    ("tracker", scale::tracker::measure),
    ("connections", scale::connections::measure),
    ("simulator", scale::seeds::measure),
    ("clients", scale::clients::measure),
    ("inspect", scale::capture::measure),
    ("boot", guests::boot::measure),
    ("guests", guests::pair::measure),
    ("exec", guests::exec::measure),
];
