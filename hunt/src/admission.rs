//! Decides how many trials run at once. Trials mostly wait, so another begins whenever the machine
//! has had idle CPU time, and has the memory.

use std::fs;
use std::num::NonZeroUsize;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, RecvTimeoutError};
use parking_lot::Mutex;
use rockfall_format::Scenario;
use rockfall_scenario::runner::Place;

/// The most trials for each core.
const MOST_PER_CORE: usize = 12;
/// Another trial may begin if at most this share of the cores was busy.
const BUSY_SHARE: f64 = 0.8;
/// No trial begins while more threads than this for each core want a CPU. A process with a low
/// priority does not give way if it is in another scheduling group.
const MOST_RUNNABLE_PER_CORE: usize = 3;
/// The load is measured for this long, after which at most one trial is added. A guest needs a
/// moment before its load shows.
const WINDOW_FOR_GUESTS: Duration = Duration::from_secs(1);
const WINDOW_UNDER_EXEC: Duration = Duration::from_millis(200);
/// How often a waiting worker looks again, and how often the caller's `tick` is called.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Admission {
    /// This many trials may always run.
    least: usize,
    most: usize,
    cores: usize,
    window: Duration,
    /// The memory of one trial's guests.
    memory_mib: u64,
    load: Mutex<Load>,
}

/// Which trials go first when there is room for only some.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    Search,
    /// Shrinking and replaying, which go before the search.
    Finding,
}

struct Load {
    running: usize,
    /// How many of the running trials are for a finding.
    for_finding: usize,
    /// When a trial of a finding last had to wait.
    finding_waited: Option<Instant>,
    /// When the current window began, and the machine's CPU times then.
    since: (Instant, CpuTimes),
}

/// The time of all CPUs since the machine's boot, in ticks.
#[derive(Clone, Copy, Default)]
struct CpuTimes {
    busy: u64,
    total: u64,
    cpus: usize,
    /// How many threads were running, or waiting for a CPU, at that moment.
    runnable: usize,
}

impl Admission {
    /// With `jobs`, exactly that many trials run.
    pub(crate) fn new(jobs: Option<NonZeroUsize>, place: &Place, scenario: &Scenario) -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let least = jobs.unwrap_or_else(|| place.room_for(scenario)).get();
        let is_fixed = jobs.is_some() || matches!(place, Place::Simulator);
        Self {
            least,
            most: if is_fixed {
                least
            } else {
                cores * MOST_PER_CORE
            },
            cores,
            window: match place {
                Place::Exec => WINDOW_UNDER_EXEC,
                _ => WINDOW_FOR_GUESTS,
            },
            memory_mib: place.guest_memory_mib(scenario),
            load: Mutex::new(Load {
                running: 0,
                for_finding: 0,
                finding_waited: None,
                since: (Instant::now(), CpuTimes::read()),
            }),
        }
    }

    /// Calls `work` on as many threads as fit, until `has_work` is false and every call has
    /// returned. Meanwhile this thread calls `tick`.
    pub(crate) fn run(
        &self,
        priority: Priority,
        has_work: impl Fn() -> bool + Sync,
        work: impl Fn() + Sync,
        mut tick: impl FnMut(),
    ) {
        thread::scope(|scope| {
            // Nothing is sent: the channel closes when the last worker has ended.
            let (working, all_ended) = channel::bounded::<()>(0);
            for working in std::iter::repeat_n(working, self.most) {
                scope.spawn(|| {
                    while has_work() {
                        if self.try_enter(priority) {
                            work();
                            let mut load = self.load.lock();
                            load.running -= 1;
                            load.for_finding -= usize::from(priority == Priority::Finding);
                        } else {
                            thread::sleep(POLL_INTERVAL);
                        }
                    }
                    drop(working);
                });
            }
            tick();
            while all_ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
    }

    fn try_enter(&self, priority: Priority) -> bool {
        let mut load = self.load.lock();
        let is_contested = (load.finding_waited).is_some_and(|it| it.elapsed() < 2 * POLL_INTERVAL);
        if priority == Priority::Search && is_contested {
            return false;
        }
        // The search's running trials can keep the cores busy for minutes.
        let is_owed = priority == Priority::Finding && load.for_finding < self.cores;
        let has_room = load.running < self.least
            || (load.running < self.most
                && (is_owed || self.has_spare_capacity(&mut load))
                && self.has_spare_memory());
        if priority == Priority::Finding && !has_room {
            load.finding_waited = Some(Instant::now());
        }
        load.running += usize::from(has_room);
        load.for_finding += usize::from(has_room && priority == Priority::Finding);
        has_room
    }

    fn has_spare_capacity(&self, load: &mut Load) -> bool {
        if load.since.0.elapsed() < self.window {
            return false;
        }
        let now = CpuTimes::read();
        let (_, before) = std::mem::replace(&mut load.since, (Instant::now(), now));
        now.busy_cpus_since(before) < BUSY_SHARE * self.cores as f64
            && now.runnable <= MOST_RUNNABLE_PER_CORE * now.cpus
    }

    /// Leaves room for one more trial's guests, which may be about to boot.
    fn has_spare_memory(&self) -> bool {
        rockfall_lab::check_memory(2 * self.memory_mib).is_ok()
    }
}

impl CpuTimes {
    fn read() -> Self {
        Self::parse(&fs::read_to_string("/proc/stat").unwrap_or_default())
    }

    /// Time that went to processes with a low priority is not busy, since they give way.
    fn parse(stat: &str) -> Self {
        let first_line = stat.lines().next().unwrap_or_default().split_whitespace();
        match Vec::from_iter(first_line.filter_map(|it| it.parse::<u64>().ok()))[..] {
            [user, nice, system, idle, iowait, irq, softirq, steal, ..] => {
                let busy = user + system + irq + softirq + steal;
                Self {
                    busy,
                    total: busy + nice + idle + iowait,
                    cpus: stat.matches("\ncpu").count(),
                    runnable: (stat.lines())
                        .find_map(|it| it.strip_prefix("procs_running ")?.parse().ok())
                        .unwrap_or(0),
                }
            }
            _ => Self::default(),
        }
    }

    /// Infinite if the times are unknown.
    fn busy_cpus_since(self, before: Self) -> f64 {
        match self.total.saturating_sub(before.total) {
            0 => f64::INFINITY,
            total => self.cpus as f64 * self.busy.saturating_sub(before.busy) as f64 / total as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_is_the_number_of_busy_cpus() {
        let before = CpuTimes::parse("cpu  100 0 0 100 0 0 0 0 0 0\ncpu0 1\ncpu1 1\nintr 5");
        let after =
            CpuTimes::parse("cpu  200 20 50 130 0 0 0 0 0 0\ncpu0 1\ncpu1 1\nprocs_running 7");
        assert_eq!(after.runnable, 7);
        assert_eq!(after.busy_cpus_since(before), 1.5);
        assert_eq!(CpuTimes::parse("").busy_cpus_since(before), f64::INFINITY);
    }
}
