//! Counts the calls of a kernel function, by caller, with ftrace's `function` tracer.
//!
//! Each counter has its own tracing instance, so many can run beside a [`super::FunctionTrace`].

use std::time::Duration;

use rockfall_inspect::kernel_log::symbol_is;

use super::trace::{TRACEFS, check_name};
use super::{Command, Peer};
use crate::{Exit, LabError, Result};

const TIMEOUT: Duration = Duration::from_secs(120);

/// A script that starts counting. Its arguments: the instance, the function, and 1 to record
/// stacks.
const START_SCRIPT: &str = r#"
mkdir "$1" && cd "$1" && grep -qw function available_tracers && [ -e set_ftrace_filter ] || exit 71
echo "$2" > set_ftrace_filter || echo "$2.*" > set_ftrace_filter || exit 72
echo function > current_tracer
[ "$3" = 0 ] || { echo 1 > options/func_stack_trace && echo 4096 > buffer_size_kb; }
echo > trace
"#;
const NO_FTRACE: Exit = Exit::Code(71);
const NO_FUNCTION: Exit = Exit::Code(72);

const STOP_SCRIPT: &str = r#"cd "$1" && echo 0 > tracing_on && cat per_cpu/cpu*/stats"#;

/// Counts the calls of a function, until `finish` is called or the agent exits.
pub struct Counting {
    peer: Peer,
    instance: String,
    callers: Vec<String>,
}

/// How often a function was called.
#[derive(Clone, Debug)]
pub struct CallCount {
    /// The number of calls, from any caller.
    pub calls: u64,
    /// Each caller given to [`Peer::count_calls`], and how many calls had it anywhere on the stack.
    pub under: Vec<(String, u64)>,
}

impl Peer {
    /// Starts counting the calls of `function`, and those with each of `callers` on the stack.
    ///
    /// On [`LabError::KernelLacks`], ftrace is left unchanged, so the caller can try another name.
    pub fn count_calls(&self, function: &str, callers: Vec<String>) -> Result<Counting> {
        check_name(function)?;
        let instance = format!("{TRACEFS}/instances/rockfall-{}", self.connection.new_id());
        self.defer(&remove_command(&instance))?;
        let stacks = if callers.is_empty() { "0" } else { "1" };
        let output = self.output(
            Command::new(["sh", "-ec", START_SCRIPT, "sh", &instance, function, stacks]),
            TIMEOUT,
        )?;
        if output.exit.success() {
            return Ok(Counting {
                peer: self.clone(),
                instance,
                callers,
            });
        }
        self.output(remove_command(&instance), TIMEOUT)?;
        Err(match output.exit {
            NO_FTRACE => self.lacks_tracer_error("FUNCTION_TRACER"),
            NO_FUNCTION => self.lacks_function_error(function),
            _ => LabError::Failed(format!("setting up ftrace ended with {output}")),
        })
    }
}

impl Counting {
    /// Stops counting.
    pub fn finish(self) -> Result<CallCount> {
        let stats = self
            .peer
            .run(["sh", "-c", STOP_SCRIPT, "sh", &self.instance], TIMEOUT)?
            .stdout;
        let (in_buffer, overwritten) = (sum_stat(&stats, "entries:"), sum_stat(&stats, "overrun:"));
        let count = match (self.callers.is_empty(), overwritten) {
            (true, _) => CallCount {
                calls: in_buffer + overwritten,
                under: Vec::new(),
            },
            (false, 0) => count_stacks(
                &self.peer.read(&format!("{}/trace", self.instance))?,
                self.callers,
            ),
            (false, _) => {
                return Err(LabError::Failed(
                    "there were too many calls to keep the stack of each".into(),
                ));
            }
        };
        self.peer.run(remove_command(&self.instance), TIMEOUT)?;
        Ok(count)
    }
}

/// The command that removes an instance. It disables stack traces first: without the filter, a
/// stack trace for every function call would hang the machine.
fn remove_command(instance: &str) -> String {
    format!(
        "[ ! -d {instance} ] || {{ echo 0 > {instance}/options/func_stack_trace; rmdir {instance}; }}"
    )
}

/// Sums the value with this label over the `stats` files of all CPUs.
fn sum_stat(stats: &str, label: &str) -> u64 {
    let numbers = stats
        .lines()
        .filter_map(|line| line.strip_prefix(label)?.trim().parse().ok());
    numbers.fold(0, u64::saturating_add)
}

/// Each call has a `<stack trace>` line, and then lines such as ` => cma_work_handler`.
fn count_stacks(trace: &str, callers: Vec<String>) -> CallCount {
    let stacks = || trace.split("<stack trace>").skip(1);
    let has_caller = |stack: &str, caller: &str| {
        let mut functions = stack
            .lines()
            .filter_map(|line| line.strip_prefix(" => ")?.split([' ', '+']).next());
        functions.any(|function| symbol_is(function, caller))
    };
    let under = callers.into_iter().map(|caller| {
        let calls = stacks().filter(|stack| has_caller(stack, &caller)).count();
        (caller, calls as u64)
    });
    CallCount {
        calls: stacks().count() as u64,
        under: under.collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_counts_once_for_each_stack() {
        let trace = "a-1 [0] 1.0: f <-g\na-1 [0] 1.0: <stack trace>\n => f\n => g.isra.0\n => g\n\
                     a-1 [0] 2.0: f <-gg\na-1 [0] 2.0: <stack trace>\n => f\n => gg\n";
        let count = count_stacks(trace, vec!["f".into(), "g".into()]);
        assert_eq!((count.calls, count.under[0].1, count.under[1].1), (2, 2, 1));
    }
}
