//! Turns the reports of a pasted log into findings. A stack without a headline is classified by its
//! frames.

use rustc_hash::FxHashSet;

use super::PastedLog;
use crate::kernel_log::FindingKind::{self, *};
use crate::kernel_log::distinct::DistinctFindings;
use crate::kernel_log::report::KernelReport;
use crate::kernel_log::{Finding, function};

/// The functions that print each kind of report. The first kind with a function on the stack wins,
/// since a failed list check leads to a warning, and an oops to a panic.
#[rustfmt::skip]
const REPORTERS: [(FindingKind, &[&str]); 9] = [
    (Kasan, &["kasan_report", "__kasan_report", "kasan_report_invalid_free"]),
    (Lockdep, &["print_circular_bug", "check_noncircular", "print_deadlock_bug", "print_usage_bug"]),
    (ListCorruption, &[
        "__list_add_valid", "__list_add_valid_or_report", "__list_del_entry_valid",
        "__list_del_entry_valid_or_report",
    ]),
    (HardLockup, &["watchdog_overflow_callback", "watchdog_hardlockup_check"]),
    (SoftLockup, &["watchdog_timer_fn"]),
    (RcuStall, &["rcu_dump_cpu_stacks", "print_cpu_stall", "print_other_cpu_stall"]),
    (Oops, &[
        "die", "__die", "__die_body", "die_addr", "die_kernel_fault", "oops_end", "page_fault_oops",
        "no_context", "__do_kernel_fault", "bad_page_fault",
    ]),
    (Warning, &[
        "__warn", "warn_slowpath_common", "warn_slowpath_fmt", "warn_slowpath_null",
        "warn_on_slowpath", "report_bug", "refcount_warn_saturate", "__schedule_bug",
    ]),
    (Panic, &["panic", "vpanic"]),
];

/// The prefixes of functions in which an idle task waits for work, input or a timer.
#[rustfmt::skip]
const IDLE_WAITS: [&str; 24] = [
    "worker_thread", "rescuer_thread", "kthread_worker_fn", "smpboot_thread_fn", "kthreadd",
    "irq_thread", "kswapd", "kcompactd", "khugepaged", "ep_poll", "do_epoll_wait", "do_select",
    "do_poll", "do_sys_poll", "poll_schedule_timeout", "futex_wait", "futex_do_wait",
    "do_nanosleep", "do_wait", "pipe_read", "pipe_wait", "n_tty_read", "sigsuspend",
    "do_sigtimedwait",
];
const IDLE_LOOPS: [&str; 3] = ["do_idle", "cpu_idle", "cpu_startup_entry"];
/// A task that sleeps in a function with one of these prefixes is not idle, whatever its state.
#[rustfmt::skip]
const BUSY_PREFIXES: [&str; 7] = [
    "process_one_work", "process_scheduled_works", "mutex_lock", "down_", "rwsem_",
    "wait_for_completion", "do_softirq",
];

/// Guesses are shown only if a trace has at most this many reliable frames, all of them generic.
const MAX_FRAMES_BESIDE_GUESSES: usize = 3;
/// A stack with at most this many frames may be a quotation from a report in the same text.
const MAX_QUOTED_FRAMES: usize = 2;

#[derive(Debug, Default)]
pub(super) struct FindingCollector {
    distinct: DistinctFindings,
    idle_tasks: u64,
}

impl FindingCollector {
    pub(super) fn add(&mut self, report: Option<KernelReport>) {
        let Some(mut report) = report else { return };
        add_interrupted_function(&mut report);
        if report.finding.frames.is_empty() {
            report.finding.frames = report.dependency.take().unwrap_or_default();
        }
        let frames = &report.finding.frames;
        let mut trace = frames.iter().skip(usize::from(report.has_running));
        if report.trace_len <= MAX_FRAMES_BESIDE_GUESSES && trace.all(|it| function::is_generic(it))
        {
            report.finding.guessed_frames = report.guesses.clone();
        }
        if report.has_headline() {
            if report.finding.has_stack() || !report.is_quoted {
                self.distinct.add(report.finding);
            }
        } else if is_stack(&report) {
            self.add_bare_stack(report);
        }
    }

    fn add_bare_stack(&mut self, mut report: KernelReport) {
        let kind = kind_of(&report);
        report.finding.kind = kind;
        if kind.is_reported() {
            report.finding.title = substitute_title(&report);
        } else if is_idle(&report) {
            self.idle_tasks += 1;
            return;
        }
        if !report.is_from_other_cpu || report.finding.is_of_rdma() {
            self.distinct.add(report.finding);
        }
    }

    pub(super) fn finish(self) -> PastedLog {
        let mut findings = without_quotations(self.distinct.findings);
        findings.sort_by_cached_key(|finding| !finding.is_of_rdma());
        PastedLog {
            findings,
            left_out: self.distinct.left_out,
            idle_tasks: self.idle_tasks,
        }
    }
}

/// Since Linux 6.4, an x86 trace begins with guessed frames: the exception's handlers, and then the
/// interrupted function. If the `RIP` line is missing, only these frames name that function.
fn add_interrupted_function(report: &mut KernelReport) {
    let leading = &report.guesses[..report.leading_guesses];
    let entry = leading.iter().rposition(|it| it.starts_with("asm_exc_"));
    let Some(entry) = entry.filter(|_| !report.has_running) else {
        return;
    };
    let (handlers, rest) = leading.split_at(entry + 1);
    // Prefer a name that also appears among the handlers, which take that address as an argument.
    if let Some(function) = rest
        .iter()
        .find(|it| handlers.contains(it))
        .or(rest.first())
    {
        report.finding.frames.insert(0, function.clone());
        report.has_running = true;
    }
}

/// Many messages name one function, so a single frame counts as a stack only with more evidence.
fn is_stack(report: &KernelReport) -> bool {
    let finding = &report.finding;
    match finding.all_frames().count() {
        0 => false,
        1 => report.has_heading || report.has_running || finding.is_of_rdma(),
        _ => true,
    }
}

fn kind_of(report: &KernelReport) -> FindingKind {
    kind_by_reporter(report)
        .or(is_asleep(report).then_some(BlockedTask))
        .or(report.kind_by_markers)
        .or((report.state == Some('D')).then_some(BlockedTask))
        .unwrap_or(Stack)
}

fn kind_by_reporter(report: &KernelReport) -> Option<FindingKind> {
    // A sleeping task's stack memory may hold stale addresses from an earlier warning.
    let guesses = match is_asleep(report) {
        true => &[],
        false => &report.guesses[..report.leading_guesses],
    };
    let names = || report.finding.frames.iter().chain(guesses);
    let has = |reporters| names().any(|name| function::is_one_of(name, reporters));
    Some(REPORTERS.iter().find(|(_, reporters)| has(reporters))?.0)
}

fn is_asleep(report: &KernelReport) -> bool {
    report
        .finding
        .frames
        .iter()
        .any(|it| function::is_sleep_function(it))
}

fn substitute_title(report: &KernelReport) -> String {
    let Finding { kind, frames, .. } = &report.finding;
    let what = match kind {
        // `cut here` and `end trace` surround both warnings and oopses.
        Warning if kind_by_reporter(report).is_none() => "a warning or an oops".to_owned(),
        Oops | RcuStall => format!("an {kind}"),
        _ => format!("a {kind}"),
    };
    match frames.first().filter(|_| report.has_running) {
        Some(function) => format!("{what} in {function}, whose first lines are missing"),
        None => format!("{what} whose first lines are missing"),
    }
}

fn is_idle(report: &KernelReport) -> bool {
    let names = || report.finding.all_frames();
    let mut specific = names().filter(|name| !function::is_generic(name));
    let (innermost, caller) = (specific.next(), specific.next());
    let is_busy = names().any(|name| function::has_any_prefix(name, &BUSY_PREFIXES));
    let is_rdma = names().any(|name| function::is_rdma(name));
    // A kernel thread that sleeps in its main function waits for work.
    let is_in_main = caller.is_some_and(|it| it == "kthread");
    match report.state {
        Some('D') => false,
        _ if is_busy => false,
        Some('I' | 'S') => !is_rdma || is_in_main,
        _ if is_rdma => false,
        _ if is_in_main && is_asleep(report) => true,
        _ => {
            innermost.is_some_and(|name| function::has_any_prefix(name, &IDLE_WAITS))
                || names().any(|name| function::is_one_of(name, &IDLE_LOOPS))
        }
    }
}

/// Removes findings that only quote a title or a few frames of another finding, as people do in the
/// text around a report.
fn without_quotations(mut findings: Vec<Finding>) -> Vec<Finding> {
    let is_short = |it: &Finding| {
        !it.kind.is_reported() && it.pid.is_none() && it.shown_frames().len() <= MAX_QUOTED_FRAMES
    };
    let full_stacks = || findings.iter().filter(|it| it.has_stack() && !is_short(it));
    let titles = FxHashSet::from_iter(full_stacks().map(|it| &it.title));
    let frames = FxHashSet::from_iter(full_stacks().flat_map(|it| &it.frames));
    let is_quotation = |it: &Finding| match it.has_stack() {
        true => is_short(it) && it.all_frames().all(|name| frames.contains(name)),
        false => it.count == 1 && titles.contains(&it.title),
    };
    let mut are_quotations = Vec::from_iter(findings.iter().map(is_quotation)).into_iter();
    findings.retain(|_| are_quotations.next() == Some(false));
    findings
}
