//! Each headline that Linux 6.1, 6.12 and 7.3 can print, with made-up values.
//!
//! A comment names the kernels or the architecture where a wording is not common to all.

use rockfall_inspect::kernel_log::FindingKind::{self, *};
use rockfall_inspect::kernel_log::{findings, read_pasted};

const STACK: &str = "Call Trace:\n <TASK>\n inner+0x10/0x20 [ib_cm]\n outer+0x1/0x2\n </TASK>\n";

/// The lines of one report, up to its stack. The first is its title.
#[rustfmt::skip]
const WORDINGS: &[(FindingKind, &str)] = &[
    (HungTask, "INFO: task kworker/u8:1:27 blocked for more than 120 seconds."),
    // 7.3
    (HungTask, "INFO: task dd:211 blocked in I/O wait for more than 5 seconds."),
    (HungTask, "INFO: task a b:9 blocked for more than 5 seconds.\n      Blocked by coredump."),

    (RcuStall, "rcu: INFO: rcu_preempt self-detected stall on CPU"),
    (RcuStall, "rcu: INFO: rcu_sched detected stalls on CPUs/tasks:"),
    (RcuStall, "rcu: INFO: rcu_preempt detected expedited stalls on CPUs/tasks: { 1-.... } 6 jiffies"),
    (RcuStall, "INFO: rcu_tasks detected stalls on tasks:"),
    // 6.1 and 6.12
    (RcuStall, "INFO: rcu_tasks_trace detected stalls on tasks:"),
    (RcuStall, "INFO: rcu_tasks_trace detected stalls? (Late IPI?)"),
    // 6.12 and 7.3
    (RcuStall, "rcu: INFO: rcu_preempt detected stall, but suppressed full report due to a stuck CSD-lock."),
    (RcuStall, "rcu: INFO: rcu_preempt detected expedited stalls, but suppressed full report due to a stuck CSD-lock."),

    (SoftLockup, "watchdog: BUG: soft lockup - CPU#0 stuck for 26s! [kworker/u4:1:27]"),
    // 6.12 and 7.3
    (SoftLockup, "watchdog: BUG: soft lockup - CPU#0 stuck for 26s! [a:27]\n\
                  CPU#0 Utilization every 4000ms during lockup:\n\
                  \t#1: 100% system,\t  0% softirq,\t  1% hardirq,\t  0% idle"),

    (HardLockup, "NMI watchdog: Watchdog detected hard LOCKUP on cpu 1"),
    // 7.3
    (HardLockup, "watchdog: CPU0: Watchdog detected hard LOCKUP on cpu 1"),
    // PowerPC
    (HardLockup, "watchdog: CPU 8 self-detected hard LOCKUP @ inner+0x10/0x20"),
    (HardLockup, "watchdog: CPU 8 detected hard LOCKUP on other CPUs 9\nwatchdog: CPU 9 Hard LOCKUP"),

    (Panic, "Kernel panic - not syncing: hung_task: blocked tasks"),

    (Oops, "BUG: kernel NULL pointer dereference, address: 0000000000000008\nOops: 0000 [#1] SMP"),
    (Oops, "BUG: unable to handle page fault for address: ffff888000001000\nOops: Oops: 0002 [#1] SMP"),
    (Oops, "BUG: TASK stack guard page was hit at 00000000a1 (stack is 00000000a2..00000000a3)\n\
            Oops: stack guard page: 0000 [#1] SMP"),
    (Oops, "traps: PANIC: double fault, error_code: 0x0\nOops: double fault: 0000 [#1] SMP"),
    (Oops, "kernel BUG at mm/slub.c:419!\ninvalid opcode: 0000 [#1] PREEMPT SMP NOPTI"),
    // 6.1
    (Oops, "general protection fault, probably for non-canonical address 0xdead000000000122: 0000 [#1] SMP"),
    // 6.12 and 7.3
    (Oops, "Oops: general protection fault, maybe for address 0x1: 0000 [#2] SMP NOPTI"),
    (Oops, "Oops: divide error: 0000 [#1] SMP NOPTI"),
    // 6.1 and 6.12, then 7.3
    (Oops, "Kernel BUG at inner+0x10/0x20 [verbose debug info unavailable]"),
    (Oops, "kernel BUG at inner+0x10/0x20 [verbose debug info unavailable]"),
    // arm64
    (Oops, "Unable to handle kernel paging request at virtual address dead000000000108\n\
            Internal error: Oops: 0000000096000004 [#1] SMP"),
    (Oops, "Internal error: Oops - Undefined instruction: 0000000002000000 [#1] SMP"),
    // PowerPC
    (Oops, "BUG: Kernel NULL pointer dereference on read at 0x00000008\n\
            Oops: Kernel access of bad area, sig: 11 [#1]"),
    (Oops, "BUG: Unable to handle kernel data access on write at 0x5deadbeef0000122"),
    (Oops, "Oops: Exception in kernel mode, sig: 5 [#1]"),
    // s390
    (Oops, "Unable to handle kernel pointer dereference in virtual kernel address space\n\
            Oops: 0038 ilc:3 [#1] SMP"),
    (Oops, "illegal operation: 0001 ilc:1 [#1]SMP"),
    // RISC-V
    (Oops, "Oops [#1]"),
    (Oops, "Oops - illegal instruction [#1]"),
    (Oops, "Kernel BUG [#1]"),

    // 6.1 and 6.12
    (Warning, "WARNING: CPU: 0 PID: 181 at drivers/infiniband/core/cm.c:212 inner+0x10/0x20 [ib_cm]"),
    (Warning, "WARNING: CPU: 0 PID: 181 at inner+0x10/0x20"),
    (Warning, "refcount_t: underflow; use-after-free.\nWARNING: CPU: 0 PID: 1 at lib/refcount.c:28 f+0x1/0x2"),
    // 7.3
    (Warning, "WARNING: drivers/infiniband/core/cm.c:212 at inner+0x10/0x20 [ib_cm], CPU#1: kworker/1:2/88"),
    (Warning, "WARNING: [!list_empty(&a->b)] net/rds/ib.c:21 at inner+0x10/0x20, CPU#1: a/88"),
    (Warning, "WARNING: at inner+0x10/0x20, CPU#0: a/88"),
    (Warning, "refcount_t: addition on 0; use-after-free.\nWARNING: lib/refcount.c:25 at f+0x1/0x2, CPU#0: a/8"),
    (Warning, "BUG kmalloc-64 (Not tainted): Poison overwritten\nWARNING: mm/slub.c:1 at f+0x1/0x2, CPU#0: a/8"),
    // 6.1, 6.12 and 7.3
    (Warning, "BUG kmalloc-2k (Tainted: G    B   W         ): Object already free\n\
               Allocated in f+0x1/0x2 age=1 cpu=0 pid=1\n f+0x1/0x2\nFreed in g+0x1/0x2 age=1 cpu=0 pid=1\n g+0x1/0x2"),
    (Warning, "BUG: scheduling while atomic: a/8/0x00000002"),
    (Warning, "BUG: sleeping function called from invalid context at kernel/locking/mutex.c:580"),
    (Warning, "BUG: spinlock bad magic on CPU#0, a/8"),
    (Warning, "BUG: workqueue lockup - pool cpus=0 node=0 flags=0x0 nice=0 stuck for 33s!"),
    (Warning, "BUG: workqueue leaked atomic, lock or RCU: kworker/0:1[8]"),
    (Warning, "UBSAN: shift-out-of-bounds in drivers/infiniband/core/cm.c:10:2"),

    (ListCorruption, "list_add corruption. prev is NULL.\nWARNING: CPU: 0 PID: 1 at lib/list_debug.c:25 f+0x1/0x2"),
    (ListCorruption, "list_add double add: new=ffff1, prev=ffff1, next=ffff2.\nkernel BUG at lib/list_debug.c:35!\n\
                      Oops: invalid opcode: 0000 [#1] SMP"),
    (ListCorruption, "list_del corruption, ffff1->next is LIST_POISON1 (dead000000000100)\n\
                      WARNING: lib/list_debug.c:56 at f+0x1/0x2, CPU#0: a/8"),
    (ListCorruption, "list_del corruption. prev->next should be ffff1, but was ffff2. (prev=ffff3)"),

    (Kasan, "BUG: KASAN: slab-use-after-free in inner+0x10/0x20 [ib_cm]"),
    (Kasan, "BUG: KASAN: invalid-access"),

    (Lockdep, "WARNING: possible circular locking dependency detected"),
    (Lockdep, "WARNING: possible irq lock inversion dependency detected"),
    (Lockdep, "WARNING: possible recursive locking detected"),
    (Lockdep, "WARNING: SOFTIRQ-safe -> SOFTIRQ-unsafe lock order detected"),
    (Lockdep, "WARNING: inconsistent lock state"),
    (Lockdep, "WARNING: bad unlock balance detected!"),
    (Lockdep, "WARNING: bad contention detected!"),
    (Lockdep, "WARNING: Nested lock was not taken"),
    (Lockdep, "WARNING: chain_key collision"),
    (Lockdep, "WARNING: held lock freed!"),
    (Lockdep, "WARNING: a/8 still has locks held!"),
    (Lockdep, "WARNING: lock held when returning to user space!"),
    (Lockdep, "WARNING: suspicious RCU usage"),
    (Lockdep, "[ BUG: Invalid wait context ]"),
    (Lockdep, "INFO: trying to register non-static key."),
];

/// Lines that resemble a headline, and open no report.
const LOOKALIKES: [&str; 10] = [
    "INFO: task a:8 is blocked on a mutex likely owned by task b:9.",
    "INFO: task a:8 blocked on a semaphore likely last held by task b:9",
    "INFO: task a:8 <writer> blocked on an rw-semaphore likely owned by task b:9 <reader>",
    "Future hung task reports are suppressed, see sysctl kernel.hung_task_warnings",
    "rcu: INFO: Stall ended before state dump start",
    "INFO: lockdep is turned off.",
    "---[ end Kernel panic - not syncing: Fatal exception ]---",
    "watchdog: Delayed init of the lockup detector failed: -19",
    "WARNING: Flushing system-wide workqueues will be prohibited in near future.",
    "Spectre V2 : WARNING: Unprivileged eBPF is enabled with eIBRS on",
];

fn with_timestamps(text: &str) -> String {
    String::from_iter(text.lines().map(|line| format!("[   45.083520] {line}\n")))
}

#[test]
fn each_wording_is_one_finding_with_its_stack() {
    for &(kind, head) in WORDINGS {
        let found = findings(&with_timestamps(&format!("{head}\n{STACK}")));
        let found = Vec::from_iter(
            found
                .iter()
                .map(|it| (it.kind, &*it.title, it.frames.join(" "))),
        );
        let title = head.lines().next().unwrap();
        assert_eq!(found, [(kind, title, "inner outer".to_owned())]);
    }
}

#[test]
fn lines_that_resemble_a_headline_are_no_findings() {
    for line in LOOKALIKES {
        assert_eq!(findings(&with_timestamps(line)), []);
    }
}

#[test]
fn a_kfence_finding_has_the_access_stack_and_not_the_allocations() {
    let found = findings(&with_timestamps(
        "BUG: KFENCE: use-after-free read in inner+0x10/0x20\n\n\
         Use-after-free read at 0x00000000a1 (in kfence-#7):\n inner+0x10/0x20\n outer+0x1/0x2\n\n\
         kfence-#7: 0x00000000a1-0x00000000a2, size=32, cache=kmalloc-32\n\n\
         allocated by task 8 on cpu 0 at 4.1s:\n allocator+0x1/0x2\n",
    ));
    assert_eq!((found.len(), found[0].kind), (1, Warning));
    assert_eq!(found[0].frames, ["inner", "outer"]);
}

#[test]
fn a_stack_before_the_reports_own_is_skipped() {
    let other = " other+0x1/0x2\n kthread+0x1/0x2";
    let stall = "rcu: INFO: rcu_sched self-detected stall on CPU";
    let starved = format!(
        "rcu_sched kthread starved for 9000 jiffies! g1 f0x0\n\
         task:rcu_sched state:I stack:0 pid:11 ppid:2\nCall Trace:\n <TASK>\n{other}\n </TASK>"
    );
    let cpu = "CPU: 0 PID: 88 Comm: a Not tainted 6.1.0";
    let own = format!("NMI backtrace for cpu 0\n{cpu}");
    let last_ran = format!(
        "{stall}\nrcu: {starved}\nrcu: Stack dump where RCU GP kthread last ran:\n\
         Sending NMI from CPU 0 to CPUs 1:\nNMI backtrace for cpu 1"
    );
    for head in [
        format!("{stall}\nrcu: {starved}\n{own}"),
        format!("{last_ran} skipped: idling at idle+0x1/0x2\n{own}"),
        format!("{last_ran}\nCPU: 1 PID: 9 Comm: b\nCall Trace:\n{other}\n{own}"),
        format!("{stall}\n{starved}\nTask dump for CPU 0:\na R running task 0 88 2 0x8"),
        format!(
            "BUG: Bad page state in process a\npage last allocated via order 0\n{other}\n{cpu}"
        ),
    ] {
        let log = with_timestamps(&format!("{head}\n{STACK}"));
        let found = findings(&log);
        assert_eq!((found.len(), found[0].pid), (1, Some(88)), "{head}");
        assert_eq!(found[0].frames, ["inner", "outer"], "{head}");
        assert_eq!(read_pasted(log.as_bytes()).0.findings, found);
    }
}

#[test]
fn a_kmsan_finding_has_the_use_stack_and_not_the_origins() {
    let found = findings(&with_timestamps(
        "BUG: KMSAN: uninit-value in inner+0x10/0x20\n inner+0x10/0x20\n outer+0x1/0x2\n\n\
         Uninit was created at:\n allocator+0x1/0x2\n",
    ));
    assert_eq!((found.len(), found[0].kind), (1, Warning));
    assert_eq!(found[0].frames, ["inner", "outer"]);
}

#[test]
fn a_mutex_owners_stack_is_no_part_of_the_hung_tasks() {
    let owner = "task:b state:S stack:0 pid:9\nCall Trace:\n <TASK>\n owner+0x1/0x2\n </TASK>";
    let log = format!("{}\n{STACK}{}\n{owner}", WORDINGS[0].1, LOOKALIKES[0]);
    let found = findings(&with_timestamps(&log));
    assert_eq!((found.len(), found[0].frames.len()), (1, 2));
}
