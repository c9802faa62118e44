//! The vocabulary that checks and waits share. A condition is a list of claims that must all hold.

use std::time::Duration;

use regex::Regex;
use rockfall_fault::{Field, Matcher};
use rockfall_inspect::kernel_log::FindingKind;

use super::bounds::Bounds;

/// One thing that a condition says.
#[derive(Clone, Debug)]
pub(crate) enum Claim {
    Process(String, ProcessClaim),
    App(String, AppClaim),
    Matches(String, Bounds<u64>),
    Hits(String, Bounds<u64>),
    Happens(HappeningId, Moments),
    /// Each happens after the one before, within its range of time if it has one.
    Sequence(Vec<(HappeningId, Option<Bounds<Duration>>)>),
    Counter(String, Bounds<u64>),
    Trace(String, TraceClaim),
    Stalled(bool),
}

#[derive(Clone, Debug)]
pub(crate) enum ProcessClaim {
    Running(bool),
    Exit(Bounds<u64>),
    Killed,
    Took(Bounds<Duration>),
    Blocked {
        functions: Vec<String>,
        at_least: Duration,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum AppClaim {
    Outcome(String),
    Error(Regex),
    Count(String, Bounds<u64>),
}

#[derive(Clone, Debug)]
pub(crate) enum TraceClaim {
    Calls {
        under: Option<String>,
        count: Bounds<u64>,
    },
    Cost(Statistic, Bounds<Duration>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Statistic {
    Median,
    P90,
    Max,
}

/// A place in the scenario's list of happenings.
pub(crate) type HappeningId = usize;

/// Something that can happen any number of times, each at a moment.
#[derive(Clone, Debug)]
pub(crate) struct Happening {
    /// What it is, as a noun that takes a count: "packets cm.req".
    pub(crate) words: String,
    pub(crate) what: What,
}

#[derive(Clone, Debug)]
pub(crate) enum What {
    Output {
        process: String,
        pattern: Regex,
        value: Option<Bounds<f64>>,
    },
    Packet {
        matcher: Box<Matcher>,
        fields: Vec<(Field, Bounds<u64>)>,
    },
    Finding {
        kinds: Vec<FindingKind>,
        frames: Vec<String>,
    },
    Log(Regex),
}

/// How often, and when, something must happen.
#[derive(Clone, Debug)]
pub(crate) struct Moments {
    pub(crate) count: Bounds<u64>,
    pub(crate) since: Option<String>,
    pub(crate) until: Option<String>,
    pub(crate) first: Option<Bounds<Duration>>,
    pub(crate) gap: Option<Bounds<Duration>>,
}
