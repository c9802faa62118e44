//! Times calls of kernel functions, with ftrace's `function_graph` tracer.
//!
//! The calls stay in the kernel's ring buffer until they are read, so tracing needs no process on
//! the peer. Before Linux 6.10 only the top-level instance has this tracer, so a peer has one trace
//! at a time.

use std::time::Duration;

use rockfall_agent::protocol::AgentRequest;
use rockfall_inspect::kernel_log::symbol_is;

use super::Peer;
use crate::{LabError, Result};

pub(super) const TRACEFS: &str = "/sys/kernel/tracing";
/// The size of all CPUs' ring buffers together, about 250,000 calls. Many CPUs may get more.
const BUFFER_KIB: usize = 16 << 10;
/// The kernel's default size for each CPU.
const DEFAULT_BUFFER_KIB: usize = 1408;
const SECOND_DECIMALS: usize = 9;
const MICROSECOND_DECIMALS: usize = 3;
/// Enables the columns that the parser needs, and disables the others.
const OPTIONS: [(&str, &str); 6] = [
    ("funcgraph-abstime", "1"),
    ("funcgraph-duration", "1"),
    ("funcgraph-tail", "1"),
    ("funcgraph-cpu", "0"),
    ("funcgraph-proc", "0"),
    ("funcgraph-overhead", "0"),
];

/// Times the calls of some functions, until `finish` is called or the agent exits.
pub struct FunctionTrace {
    peer: Peer,
}

/// One finished call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracedCall {
    /// The function, as the kernel names it.
    pub function: String,
    /// The call's timestamp, as the peer's uptime.
    pub at: Duration,
    /// How long it took, sleeps and interrupts included.
    pub took: Duration,
}

/// The calls that were traced in one period.
#[derive(Clone, Debug, Default)]
pub struct TracedCalls {
    /// Oldest first.
    pub calls: Vec<TracedCall>,
    /// The number of events lost to a full buffer. If it is not 0, some calls are missing.
    pub lost: u64,
}

impl Peer {
    /// Starts timing these kernel functions. Their modules must be loaded.
    ///
    /// On [`LabError::KernelLacks`], ftrace is left unchanged, so the caller can try another name.
    pub fn trace(&self, functions: &[impl AsRef<str>]) -> Result<FunctionTrace> {
        let file = |name: &str| format!("{TRACEFS}/{name}");
        match self.read(&file("available_tracers")) {
            Ok(tracers) if tracers.contains("function_graph") => {}
            Ok(_) | Err(LabError::Failed(_)) => {
                return Err(self.lacks_tracer_error("FUNCTION_GRAPH_TRACER"));
            }
            Err(error) => return Err(error),
        }
        let filter = self.read(&file("set_ftrace_filter"))?;
        if self.read(&file("current_tracer"))?.trim() != "nop" || !filter.starts_with('#') {
            let busy = "ftrace is in use; clear its current_tracer and set_ftrace_filter";
            return Err(LabError::Failed(busy.into()));
        }
        if functions.is_empty() {
            return Err(LabError::BadInput("there is no function to trace".into()));
        }
        self.defer(&format!("echo >{}", file("set_ftrace_filter")))?;
        if let Err(error) = self.set_filter(functions) {
            self.write(&file("set_ftrace_filter"), "\n")?;
            return Err(error);
        }
        self.enlarge_buffer()?;
        self.set(&file("current_tracer"), "function_graph")?;
        for (option, value) in OPTIONS {
            self.set(&file(&format!("options/{option}")), value)?;
        }
        self.set(&file("tracing_on"), "1")?;
        Ok(FunctionTrace { peer: self.clone() })
    }

    fn enlarge_buffer(&self) -> Result<()> {
        let file = format!("{TRACEFS}/buffer_size_kb");
        // A buffer that was never used reads as "7 (expanded: 1408)".
        let size = self.read(&file)?;
        let mut numbers = size.split(|c: char| !c.is_ascii_digit());
        let size = numbers.rfind(|it| !it.is_empty()).unwrap_or_default();
        self.defer(&format!("echo {size} >{file}"))?;
        let cpus = self.read("/proc/stat")?.matches("\ncpu").count().max(1);
        self.write(
            &file,
            (BUFFER_KIB / cpus).max(DEFAULT_BUFFER_KIB).to_string(),
        )
    }

    /// Adds each function to the filter, or else its renamed form, such as `name.isra.0`.
    fn set_filter(&self, functions: &[impl AsRef<str>]) -> Result<()> {
        for function in functions.iter().map(AsRef::as_ref) {
            check_name(function)?;
            let add = |pattern: String| {
                let request = AgentRequest::Append(format!("{TRACEFS}/set_ftrace_filter"));
                self.call(
                    request,
                    (pattern + "\n").as_bytes(),
                    "setting ftrace's filter",
                )
            };
            let renamed = ["isra", "constprop"].map(|suffix| format!("{function}.{suffix}.*"));
            let mut tries = [function.to_owned()].into_iter().chain(renamed).map(add);
            (tries.find(|outcome| !matches!(outcome, Err(LabError::Failed(_)))))
                .unwrap_or_else(|| Err(self.lacks_function_error(function)))?;
        }
        Ok(())
    }

    pub(super) fn lacks_tracer_error(&self, option: &str) -> LabError {
        let remedy = format!("it needs CONFIG_{option}, tracefs on {TRACEFS}, and no lockdown");
        self.lacks_error("ftrace", &remedy)
    }

    pub(super) fn lacks_function_error(&self, function: &str) -> LabError {
        self.lacks_error(
            &format!("a function {function} that ftrace can see"),
            "it may be misspelt, inlined, or in a module that is not loaded",
        )
    }
}

/// Accepts only a plain symbol. ftrace's filter would read other text as a glob, index or command.
pub(super) fn check_name(function: &str) -> Result<()> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    match function.chars().all(is_name) && function.starts_with(|c: char| !c.is_numeric()) {
        true => Ok(()),
        false => Err(LabError::BadInput(format!(
            "{function:?} is not a function's name"
        ))),
    }
}

impl FunctionTrace {
    /// Takes the calls since the last `take`, up to about 300,000. The rest stay in the buffer.
    pub fn take(&self) -> Result<TracedCalls> {
        let request = AgentRequest::Drain(format!("{TRACEFS}/trace_pipe"));
        let text = self.peer.call(request, &[], "reading the trace")?;
        Ok(TracedCalls::parse(&String::from_utf8_lossy(&text)))
    }

    /// Stops, takes the last calls, and leaves the tracer free for another trace.
    pub fn finish(self) -> Result<TracedCalls> {
        let write = |name, value| self.peer.write(&format!("{TRACEFS}/{name}"), value);
        write("tracing_on", "0")?;
        let mut calls = TracedCalls::default();
        loop {
            let more = self.take()?;
            calls.lost += more.lost;
            if more.calls.is_empty() {
                break;
            }
            calls.calls.extend(more.calls);
        }
        write("current_tracer", "nop")?;
        write("set_ftrace_filter", "\n")?;
        Ok(calls)
    }
}

impl TracedCalls {
    /// The calls of one function.
    pub fn of(&self, function: &str) -> impl Iterator<Item = &TracedCall> {
        (self.calls.iter()).filter(move |call| symbol_is(&call.function, function))
    }

    /// The nearest-rank percentile of the function's call durations. `None` if it was never called.
    pub fn percentile(&self, function: &str, percent: usize) -> Option<Duration> {
        let mut times: Vec<_> = self.of(function).map(|call| call.took).collect();
        times.sort_unstable();
        let rank = (times.len() * percent.min(100)).div_ceil(100);
        times.get(rank.saturating_sub(1)).copied()
    }

    fn parse(text: &str) -> Self {
        let lost = |line: &str| line.split_once("[LOST ")?.1.split(' ').next()?.parse().ok();
        Self {
            calls: text.lines().filter_map(parse_call).collect(),
            lost: text.lines().filter_map(lost).fold(0, u64::saturating_add),
        }
    }
}

/// Parses a line that ends a call: it has a duration, and then `name();` or `} /* name */`.
fn parse_call(line: &str) -> Option<TracedCall> {
    let mut columns = line.split('|').map(str::trim);
    let at = parse_duration(columns.next()?, SECOND_DECIMALS)?;
    let took = parse_duration(
        columns.next()?.strip_suffix("us")?.trim_end(),
        MICROSECOND_DECIMALS,
    )?;
    let text = columns.next()?.trim_start_matches(['}', ' ', '/', '*']);
    let function = text.split([' ', '(']).next().filter(|it| !it.is_empty())?;
    Some(TracedCall {
        function: super::printable(function),
        at,
        took,
    })
}

/// Parses a decimal duration. `places` is the number of decimals from its unit to nanoseconds.
fn parse_duration(text: &str, places: usize) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos = format!("{whole}{fraction:0<places$.places$}")
        .parse()
        .ok()?;
    Some(Duration::from_nanos(nanos))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "\
   12.000100 |   1.250 us    |  wait_for_response [ib_core]();
CPU:0 [LOST 14 EVENTS]
   12.000200 |               |  wait_for_response [ib_core]() {
   12.000210 |   10.5 us     |    inner.isra.0();
 ------------------------------------------
 0)  kworker-45  =>  rping-99
   12.100000 |   1234567 us  |  } /* wait_for_response [ib_core] */
";

    #[test]
    fn arguments_and_results_are_not_part_of_a_name() {
        for text in [
            "f [m](port=1, flags=A|B);",
            "f(); /* ret=0x0 */",
            "} /* f [m] = 0x0 */",
            "} /* f ret=-22 */",
        ] {
            let call = parse_call(&format!("1.000000 |   2.000 us    |  {text}")).unwrap();
            assert_eq!((&*call.function, call.took.as_micros()), ("f", 2));
        }
    }

    #[test]
    fn each_call_counts_once_however_it_is_printed() {
        let calls = TracedCalls::parse(TRACE);
        assert_eq!((calls.calls.len(), calls.lost), (3, 14));
        assert_eq!(calls.calls[0].at, Duration::from_micros(12_000_100));
        let nanos = |name, percent| calls.percentile(name, percent).map(|it| it.as_nanos());
        assert_eq!(nanos("wait_for_response", 50), Some(1250));
        assert_eq!(nanos("wait_for_response", 51), Some(1_234_567_000));
        assert_eq!(nanos("inner", 0), Some(10_500));
        assert_eq!(nanos("other", 90), None);
    }
}
