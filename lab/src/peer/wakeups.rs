//! Traces what woke a thread, and whether its system call or work item then finished.
//!
//! `/proc` does not distinguish wake-ups by timeout, signal and event, and does not count system
//! calls. The stack of the `sched_waking` tracepoint shows the cause.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use rockfall_agent::protocol::AgentRequest;

use super::trace::TRACEFS;
use super::{Command, Peer};
use crate::Result;

const TIMEOUT: Duration = Duration::from_secs(60);
/// Each tracepoint, and its field that holds the traced thread's id.
const EVENTS: [(&str, &str); 3] = [
    ("sched/sched_waking", "pid"),
    ("raw_syscalls/sys_exit", "common_pid"),
    ("workqueue/workqueue_execute_end", "common_pid"),
];
/// A script that creates the instance. A full buffer keeps its oldest events, since the first
/// wake-up is the one that ended a wait.
const START_SCRIPT: &str = r#"
mkdir "$1" && cd "$1"
echo 64 > buffer_size_kb
echo 1 > options/stacktrace
echo 0 > options/overwrite
"#;

/// The functions that wake a thread whose sleep has timed out. Where one of the first two ends in
/// a tail call, the timer code that called it is the waker on the stack.
const TIMER_FUNCTIONS: [&str; 5] = [
    "process_timeout",
    "hrtimer_wakeup",
    "call_timer_fn",
    "__hrtimer_run_queues",
    "__run_hrtimer",
];
/// One of these is on the stack when a signal wakes a thread.
const SIGNAL_FUNCTIONS: [&str; 4] = [
    "complete_signal",
    "zap_other_threads",
    "__send_signal",
    "__send_signal_locked",
];

/// Captures the running thread's id, its CPU and the event. The first 16 columns are its name.
static TRACE_LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^.{1,16}-(\d+) +\[(\d+)\] .*?: (\w+|<stack trace>)").expect("it is fixed")
});

/// What ended a sleep, other than its own timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waker {
    /// The event that the thread waited for, or any other cause that is not a signal.
    Event,
    /// A signal.
    Signal,
}

/// What a traced thread has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Woken {
    /// The cause of the first wake-up that was not a timeout, if there was one.
    pub by: Option<Waker>,
    /// Whether it returned from a system call, or ended a work item.
    pub returned: bool,
}

/// Traces the wake-ups of selected threads, until the agent exits.
pub struct Wakeups {
    peer: Peer,
    instance: String,
}

impl Peer {
    /// Prepares a trace of wake-ups, in a tracing instance of its own. No thread is chosen yet.
    pub fn trace_wakeups(&self) -> Result<Wakeups> {
        let instance = format!("{TRACEFS}/instances/rockfall-{}", self.connection.new_id());
        self.defer(&format!("[ ! -d {instance} ] || rmdir {instance}"))?;
        self.run(
            Command::new(["sh", "-ec", START_SCRIPT, "sh", &instance]),
            TIMEOUT,
        )?;
        Ok(Wakeups {
            peer: self.clone(),
            instance,
        })
    }
}

impl Wakeups {
    /// Traces these threads from now on, and no others.
    pub fn choose(&self, tids: &BTreeSet<u32>) -> Result<()> {
        for (event, field) in EVENTS {
            let folder = format!("{}/events/{event}", self.instance);
            let tid_clauses = tids.iter().map(|tid| format!(" || {field} == {tid}"));
            let filter = format!("{field} < 0{}", String::from_iter(tid_clauses));
            self.peer.write(&format!("{folder}/filter"), filter)?;
            self.peer.write(&format!("{folder}/enable"), "1")?;
        }
        // Discard unread events, which would otherwise be attributed to a later sleep.
        match tids.is_empty() {
            true => self.take().map(drop),
            false => Ok(()),
        }
    }

    /// What the threads have done since the last call.
    pub fn take(&self) -> Result<BTreeMap<u32, Woken>> {
        let request = AgentRequest::Drain(format!("{}/trace_pipe", self.instance));
        let text = self.peer.call(request, &[], "reading the wake-ups")?;
        Ok(parse_trace(&String::from_utf8_lossy(&text)))
    }
}

/// An event is one line. Its stack follows on the same CPU, perhaps after lines of other CPUs.
fn parse_trace(trace: &str) -> BTreeMap<u32, Woken> {
    let (mut threads, mut waking) = (BTreeMap::<u32, Woken>::new(), BTreeMap::new());
    let mut lines = trace.lines().peekable();
    while let Some(line) = lines.next() {
        let Some((_, [running, cpu, event])) = TRACE_LINE.captures(line).map(|it| it.extract())
        else {
            continue;
        };
        match event {
            "sched_waking" => {
                let target = line.rsplit_once(" pid=").map_or("", |it| it.1);
                waking.insert(cpu, target.split(' ').next().and_then(|it| it.parse().ok()));
            }
            "<stack trace>" => {
                let stack = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(" => ")));
                if let Some(tid) = waking.remove(cpu).flatten() {
                    let thread = threads.entry(tid).or_default();
                    thread.by = thread.by.or(waker(stack));
                }
            }
            _ => {
                if let Ok(tid) = running.parse() {
                    threads.entry(tid).or_default().returned = true;
                }
            }
        }
    }
    threads
}

fn waker<'a>(stack: impl Iterator<Item = &'a str>) -> Option<Waker> {
    let functions =
        stack.filter_map(|line| line.strip_prefix(" => ")?.split([' ', '+', '.']).next());
    let callers = functions.skip_while(|it| *it != "try_to_wake_up").skip(1);
    let callers = Vec::from_iter(callers.filter(|it| *it != "wake_up_process"));
    if callers.iter().any(|it| SIGNAL_FUNCTIONS.contains(it)) {
        return Some(Waker::Signal);
    }
    let is_timeout = callers
        .first()
        .is_some_and(|it| TIMER_FUNCTIONS.contains(it));
    (!is_timeout).then_some(Waker::Event)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_events_signals_and_returns_are_told_apart() {
        let trace = "\
          <idle>-0       [000] d.s. 1.0: sched_waking: comm=a pid=1 pid=7 prio=120 target_cpu=000
          <idle>-0       [001] d.s. 1.0: sched_waking: comm=b pid=8 prio=120 target_cpu=001
          <idle>-0       [000] d.s. 1.0: <stack trace>
 => try_to_wake_up
 => call_timer_fn
          <idle>-0       [001] d.s. 1.0: <stack trace>
 => try_to_wake_up
 => complete
 => call_timer_fn
       a-7 [0] b-8       [001] .... 1.1: sys_exit: NR 263 = 0
       a-7 [0] b-8       [001] .... 1.1: <stack trace>
 => syscall_exit_work
         timeout-5       [000] d... 1.2: sched_waking: comm=df pid=9 prio=120 target_cpu=000
         timeout-5       [000] d... 1.2: <stack trace>
 => try_to_wake_up
 => complete_signal
 => __send_signal_locked
";
        let woken = |by, returned| Woken { by, returned };
        let expected = [
            (7, woken(None, false)),
            (8, woken(Some(Waker::Event), true)),
            (9, woken(Some(Waker::Signal), false)),
        ];
        assert_eq!(parse_trace(trace), BTreeMap::from(expected));
    }
}
