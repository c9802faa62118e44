//! Finds which functions of the RDMA modules a kernel runs, with ftrace's `function` tracer.
//!
//! Tracing every call would slow a guest many times over. So only the functions that no peer has
//! run yet are traced, and the cost falls to almost nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rockfall_agent::protocol::AgentRequest;

use super::Peer;
use super::trace::TRACEFS;
use crate::Result;

const READING_INTERVAL: Duration = Duration::from_secs(2);
/// After this many calls in one interval, the functions that have been seen are left out.
const MANY_CALLS: usize = 200;
/// The most lists of functions that are kept, one for each order of loaded modules.
const MOST_LISTS: usize = 16;
/// Makes the tracing instance. With a small buffer, a flood of calls is quick to read.
const START_SCRIPT: &str = r#"mkdir "$1" && cd "$1" && echo 64 > buffer_size_kb"#;
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// The RDMA modules' functions, each after its number in ftrace's list of all functions.
type FunctionList = Arc<Vec<(usize, String)>>;

/// What the peers of one kernel build have run.
#[derive(Default)]
pub struct FunctionCoverage {
    seen: Mutex<BTreeSet<String>>,
    /// By the names of the loaded modules, whose order decides the numbers.
    lists: Mutex<BTreeMap<Vec<String>, FunctionList>>,
}

/// Follows one peer, until this is dropped or the peer stops.
pub struct CoverageTrace {
    found: Arc<Mutex<BTreeSet<String>>>,
    /// Nothing is sent: the thread ends when the channel closes.
    _running: mpsc::Sender<()>,
}

impl FunctionCoverage {
    /// Begins to trace a peer, from another thread. A kernel that has no ftrace yields no functions.
    pub fn follow(self: &Arc<Self>, peer: &Peer) -> CoverageTrace {
        let (running, is_dropped) = mpsc::channel();
        let tracer = Tracer {
            coverage: Arc::clone(self),
            peer: peer.clone(),
            instance: format!("{TRACEFS}/instances/rockfall-coverage"),
            found: Arc::default(),
        };
        let found = Arc::clone(&tracer.found);
        thread::spawn(move || {
            if let Err(error) = tracer.run(&is_dropped) {
                tracing::debug!(%error, "a peer's functions are no longer traced");
            }
        });
        CoverageTrace {
            found,
            _running: running,
        }
    }
}

impl CoverageTrace {
    /// The functions that this peer was the first to run, since the last call. Those of the last
    /// two seconds may come with the next call.
    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.found.lock())
    }
}

struct Tracer {
    coverage: Arc<FunctionCoverage>,
    peer: Peer,
    instance: String,
    found: Arc<Mutex<BTreeSet<String>>>,
}

impl Tracer {
    fn run(&self, is_dropped: &mpsc::Receiver<()>) -> Result<()> {
        let start = ["sh", "-c", START_SCRIPT, "sh", &self.instance];
        self.peer.run(start, START_TIMEOUT)?;
        let (mut traced, mut calls) = (FunctionList::default(), 0);
        loop {
            let functions = self.list()?;
            if functions != traced || calls >= MANY_CALLS {
                self.trace_unseen(&functions)?;
                traced = functions;
            }
            if is_dropped.recv_timeout(READING_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                return Ok(());
            }
            calls = self.read_calls(&traced)?;
        }
    }

    fn list(&self) -> Result<FunctionList> {
        let modules = self.peer.read("/proc/modules")?;
        let names = super::module_names(&modules);
        if let Some(list) = self.coverage.lists.lock().get(&names) {
            return Ok(Arc::clone(list));
        }
        let all = (self.peer).read(&format!("{TRACEFS}/available_filter_functions"))?;
        let list = Arc::new(functions_of(&rdma_modules(&modules), &all));
        let mut lists = self.coverage.lists.lock();
        if lists.len() == MOST_LISTS {
            lists.pop_first();
        }
        lists.insert(names, Arc::clone(&list));
        Ok(list)
    }

    /// The filter is given numbers, because the kernel searches all its functions for each name.
    fn trace_unseen(&self, functions: &FunctionList) -> Result<()> {
        let seen = self.coverage.seen.lock();
        let unseen = functions.iter().filter(|(_, name)| !seen.contains(name));
        let filter = String::from_iter(unseen.map(|(number, _)| format!("{number}\n")));
        drop(seen);
        let write = |file, text: &str| self.peer.write(&format!("{}/{file}", self.instance), text);
        // An empty filter means every function of the kernel.
        if filter.is_empty() {
            return write("current_tracer", "nop");
        }
        write("set_ftrace_filter", &filter)?;
        write("current_tracer", "function")
    }

    /// Notes the new functions in the trace, and returns the number of its calls.
    fn read_calls(&self, traced: &FunctionList) -> Result<usize> {
        let request = AgentRequest::Drain(format!("{}/trace_pipe", self.instance));
        let trace = self.peer.call(request, &[], "reading the trace")?;
        let trace = String::from_utf8_lossy(&trace);
        let called = BTreeSet::from_iter(trace.lines().filter_map(called_function));
        let names = traced.iter().map(|(_, name)| name);
        let mut seen = self.coverage.seen.lock();
        let new =
            names.filter(|name| called.contains(name.as_str()) && seen.insert((*name).clone()));
        self.found.lock().extend(new.cloned());
        Ok(trace.lines().count())
    }
}

/// `ib_core`, and the modules that `/proc/modules` lists as its users.
fn rdma_modules(modules: &str) -> Vec<&str> {
    let core = modules.lines().find(|it| it.starts_with("ib_core "));
    let users = core.and_then(|line| line.split(' ').nth(3));
    let users = users.unwrap_or_default().split(',');
    Vec::from_iter(users.chain(["ib_core"]))
}

/// `all` has a line for each function, such as `cm_work_handler [ib_cm]`. The first has number 1.
fn functions_of(modules: &[&str], all: &str) -> Vec<(usize, String)> {
    let of_modules = (1..).zip(all.lines()).filter_map(|(number, line)| {
        let (name, module) = line.strip_suffix(']')?.split_once(" [")?;
        (modules.contains(&module)).then(|| (number, super::printable(name)))
    });
    of_modules.collect()
}

/// A call's line ends with `: function <-caller`.
fn called_function(line: &str) -> Option<&str> {
    let (before, _) = line.rsplit_once(" <-")?;
    before.rsplit_once(": ")?.1.split(' ').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_functions_of_ib_core_and_its_users_are_numbered() {
        let modules = "brd 16384 0 - Live 0x1\nib_cm 9 1 rdma_cm, Live 0x2\n\
                       ib_core 9 2 rdma_cm,ib_cm, Live 0x3\n";
        let all = "schedule\nib_query_port [ib_core]\nbrd_probe [brd]\ncm_work_handler [ib_cm]\n";
        assert_eq!(
            functions_of(&rdma_modules(modules), all),
            [(2, "ib_query_port".into()), (4, "cm_work_handler".into())]
        );
    }

    #[test]
    fn a_call_is_named_by_its_function_and_not_by_its_task_or_its_caller() {
        let line = " a: b <-c-9 [000] ..... 12.5: cm_alloc_msg.isra.0 <-ib_send_cm_rej";
        assert_eq!(called_function(line), Some("cm_alloc_msg.isra.0"));
        assert_eq!(called_function("CPU:0 [LOST 14 EVENTS]"), None);
    }
}
