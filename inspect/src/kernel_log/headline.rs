//! The lines that open a report.

use std::sync::LazyLock;

use regex::Regex;

use self::LivePosition::*;
use super::FindingKind::{self, *};
use super::regex;

/// Where a headline must be in a live console's message. In a pasted log it may be anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LivePosition {
    AtStart,
    Anywhere,
    /// An old kernel's wording, or one that a person has shortened. A live console never has it.
    PastedOnly,
}

/// Each pattern matches from the start of the title. If several match at one position, the first
/// wins, so the general `BUG:` and `WARNING:` come last.
#[rustfmt::skip]
pub(super) const HEADLINES: [(FindingKind, LivePosition, &str); 30] = [
    (HungTask, AtStart, r"\bINFO: task .+? blocked (?:in I/O wait )?for more than [0-9]+ sec"),
    (HungTask, PastedOnly, r"\b(?:INFO: +)?[Tt]ask +[^ ]+ +blocked (?:in I/O wait )?for more"),
    (RcuStall, Anywhere, r"(?:\brcu: )?INFO: rcu_[a-z_]+ (?:self-)?detected .*?stall"),
    (SoftLockup, Anywhere, r"(?:\b(?:NMI )?watchdog: )?BUG: soft lockup"),
    (HardLockup, Anywhere, concat!(
        r"(?:\b(?:NMI )?watchdog: )?(?:\bCPU ?[0-9]+:? )?(?:Watchdog |self-)?detected hard LOCKUP|",
        r"(?:\bwatchdog: )?CPU [0-9]+ Hard LOCKUP"
    )),
    (HardLockup, PastedOnly, r"\bWatchdog CPU:[0-9]+ (?:detected )?Hard LOCKUP"),
    (Panic, AtStart, r"\bKernel panic - not syncing"),
    (Kasan, AtStart, r"\bBUG: KASAN:"),
    (ListCorruption, AtStart, r"\blist_(?:add|del) (?:corruption|double add)"),
    (CmDestroyIdWaitTimeout, Anywhere, r"cm_destroy_id_wait_timeout: "),
    (Lockdep, AtStart, r"\bWARNING: (?:possible .+? detected|inconsistent lock state|.+? lock order detected)"),
    (Lockdep, AtStart, r"\bWARNING: (?:bad unlock balance|held lock freed|suspicious RCU usage|lock held when)"),
    (Lockdep, AtStart, r"\bWARNING: (?:Nested lock was not taken|bad contention detected|chain_key collision)"),
    (Lockdep, AtStart, r"\bWARNING: .+? still has locks held|\[ BUG: Invalid wait context"),
    (Lockdep, AtStart, r"\bINFO: trying to register non-static key"),
    (Lockdep, PastedOnly, r"\[ INFO: (?:possible .+? detected|inconsistent lock|.+? lock order|suspicious RCU)"),
    (Oops, AtStart, r"\bBUG: (?:[Kk]ernel NULL pointer|[Uu]nable to handle|.*?stack guard page)|\b[Kk]ernel BUG at "),
    (Oops, AtStart, r"\bUnable to handle kernel |\bOops: [0-9a-f]{4} \["),
    // `die()` prints a counter: `general protection fault: 0000 [#1] SMP`.
    (Oops, Anywhere, concat!(
        r"\b(?:Oops: |Internal error: )?[A-Za-z][\w ,#-]*",
        r"(?:: [0-9a-f]{4,16}(?: ilc:[0-9])?|, sig: [0-9]+) \[#[0-9]+\]"
    )),
    (Oops, AtStart, r"\b(?:Oops(?: - .+?)?|Kernel BUG) \[#[0-9]+\]"),
    (Oops, AtStart, r"\b(?:traps: )?PANIC: double fault"),
    (Oops, AtStart, r"\bInternal error: .+? \[#[0-9]+\]"),
    (Oops, PastedOnly, r"\b(?:general protection fault|invalid op(?:code|erand)): [0-9a-f]{4}"),
    (Warning, AtStart, r"\bWARNING: (?:CPU: [0-9]+ PID: |at |.+?, CPU#[0-9]+)"),
    (Warning, PastedOnly, r"\bBadness (?:at|in) [^ ]+(?::[0-9]| at )"),
    (Warning, AtStart, r"\bBUG: "),
    (Warning, AtStart, r"\bBUG [^ ]+ \((?:Not tainted|Tainted: ).*?\): "),
    (Warning, AtStart, r"\bUBSAN: "),
    (Warning, AtStart, r"\brefcount_t: "),
    (Warning, PastedOnly, r"\brefcount_t (?:overflow|saturated) "),
];

/// Whether a headline of kind `next` continues a report that has no stack yet.
///
/// A page fault says `BUG:` and then `Oops:`; a list check, a refcount check and SLUB print their
/// message and then use `WARN` or `BUG` to get a stack.
pub(super) fn continues(kind: FindingKind, title: &str, next: FindingKind) -> bool {
    match kind {
        Oops => next == Oops,
        ListCorruption => matches!(next, Oops | Warning),
        Warning => next == Warning && (title.starts_with("refcount_t: ") || is_slub(title)),
        HardLockup => next == HardLockup && title.contains("other CPU"),
        _ => false,
    }
}

/// Whether the title is that of `slub_debug`: `BUG kmalloc-64 (Not tainted): Poison overwritten`.
pub(super) fn is_slub(title: &str) -> bool {
    title.starts_with("BUG ")
}

/// KFENCE and KMSAN give the stack of the bad access with no `Call Trace:` before it.
pub(super) fn has_stack_without_heading(title: &str) -> bool {
    title.starts_with("BUG: KFENCE: ") || title.starts_with("BUG: KMSAN: ")
}

/// Whether the report may print other stacks before its own `Call Trace:`.
pub(super) fn has_other_stacks_first(kind: FindingKind, title: &str) -> bool {
    kind == Lockdep || is_slub(title)
}

/// Whether more stacks may follow the report's own: those of other CPUs, or of an allocation.
pub(super) fn has_more_stacks(kind: FindingKind, title: &str) -> bool {
    matches!(kind, RcuStall | SoftLockup | HardLockup | Kasan | Lockdep)
        || is_slub(title)
        || has_stack_without_heading(title)
}

/// The name and the pid of the task, as far as the title gives them.
pub(super) fn task(title: &str) -> (Option<&str>, Option<u32>) {
    static FORMS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        let forms = [
            r"[Tt]ask +(?<task>.+):(?<pid>[0-9]+) +blocked",
            r"stuck for [0-9]+s! \[(?<task>.+):(?<pid>[0-9]+)\]",
            r"(?:CPU#[0-9]+[:,]|while atomic:) (?<task>.+?)/(?<pid>[0-9]+)(?:/0x|$)",
            r"^WARNING: CPU: [0-9]+ PID: (?<pid>[0-9]+)",
        ];
        forms.map(regex)
    });
    let found = FORMS.iter().find_map(|form| form.captures(title));
    let group = |name| Some(found.as_ref()?.name(name)?.as_str());
    (group("task"), group("pid").and_then(|it| it.parse().ok()))
}
