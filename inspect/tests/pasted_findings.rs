//! How the stacks in a pasted log are classified, and which are listed. All values are invented.

use std::path::Path;

use rockfall_inspect::kernel_log::FindingKind::{self, *};
use rockfall_inspect::kernel_log::{self, PastedLog, read_pasted};

fn read(log: &str) -> PastedLog {
    read_pasted(log.as_bytes()).0
}

/// One stack frame for each word. A leading `?` marks an unreliable frame, as in the kernel.
fn frames(functions: &str) -> String {
    let frame = |name: &str| format!(" {}+0x10/0x20\n", name.replace('?', "? "));
    functions.split(' ').map(frame).collect()
}

fn task_dump(state: char, functions: &str) -> String {
    format!(
        "task:a state:{state} stack:0 pid:7 ppid:2\nCall Trace:\n{}",
        frames(functions)
    )
}

fn kinds_and_frames(log: &str) -> Vec<(FindingKind, String)> {
    let findings = read(log).findings;
    Vec::from_iter(
        findings
            .iter()
            .map(|it| (it.kind, it.shown_frames().join(" "))),
    )
}

#[test]
fn a_stack_without_a_headline_is_classified_by_its_frames_or_its_end() {
    let end = "---[ end trace 0000000000000000 ]---";
    for (functions, after, kind) in [
        ("dump_stack __warn a b", "", Warning),
        ("dump_stack warn_slowpath_common a", "", Warning),
        ("?__warn ?report_bug a b", "", Warning),
        ("?die ?do_trap ?report_bug a b", "", Oops),
        ("?__die ?page_fault_oops a b", "", Oops),
        ("panic oops_end no_context a", "", Oops),
        ("dump_stack panic a", "", Panic),
        ("dump_stack kasan_report a", "", Kasan),
        ("?watchdog_timer_fn a b", "", SoftLockup),
        ("dump_stack __schedule_bug __schedule a", "", Warning),
        ("a b", &format!(" </TASK>\n{end}"), Warning),
        (
            "a b",
            &format!(" </TASK>\nModules linked in: a\n{end}"),
            Oops,
        ),
        ("a b", "Code: 54fffca0 f9401b82 (f9400842)", Oops),
        ("a b", "CR2: 0000000000000008", Oops),
        ("?__warn __schedule a", "", BlockedTask),
        ("a ?__warn b", "", Stack),
    ] {
        let found = kinds_and_frames(&format!("Call Trace:\n{}{after}", frames(functions)));
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it.0)),
            [kind],
            "{functions} {after}"
        );
    }
}

#[test]
fn a_stack_after_cut_here_is_a_warning() {
    let log = format!("------------[ cut here ]------------\n{}", frames("a b"));
    assert_eq!(kinds_and_frames(&log), [(Warning, "a b".into())]);
}

#[test]
fn the_interrupted_function_is_taken_from_the_unreliable_frames() {
    let log = frames("?__warn ?inner ?asm_exc_invalid_op ?stale ?inner outer");
    assert_eq!(kinds_and_frames(&log), [(Warning, "inner outer".into())]);
}

#[test]
fn unreliable_frames_are_shown_only_if_few_are_reliable() {
    for (functions, shown) in [
        ("?a ?b", "? a ? b"),
        ("schedule ?a ?b", "schedule ? a ? b"),
        ("schedule ?a b", "schedule b"),
    ] {
        assert_eq!(
            kinds_and_frames(&task_dump('D', functions)),
            [(BlockedTask, shown.into())]
        );
    }
}

#[test]
fn idle_tasks_are_counted_and_not_listed() {
    for (state, functions, is_idle) in [
        ('I', "schedule worker_thread kthread", true),
        ('S', "schedule do_nanosleep do_syscall_64", true),
        ('S', "schedule scsi_error_handler kthread", true),
        ('S', "schedule kiblnd_scheduler kthread", true),
        ('x', "schedule kauditd_thread kthread", true),
        ('R', "intel_idle do_idle", true),
        ('S', "schedule ucma_get_event ucma_write", false),
        (
            'S',
            "schedule a process_one_work worker_thread kthread",
            false,
        ),
        ('S', "schedule __mutex_lock a", false),
        ('D', "schedule jbd2_commit kthread", false),
        ('R', "a b", false),
    ] {
        let log = read(&task_dump(state, functions));
        let counts = (log.idle_tasks, log.findings.len());
        assert_eq!(
            counts,
            if is_idle { (1, 0) } else { (0, 1) },
            "{state} {functions}"
        );
    }
    let log = read("[<0>] worker_thread+0x1/0x2\n[<0>] kthread+0x1/0x2\n");
    assert_eq!(
        log.omissions(),
        ["Not shown, as their tasks are idle: 1 stack."]
    );
}

#[test]
fn an_rdma_hang_after_a_thousand_other_tasks_is_listed_first() {
    let others = (0..1002).map(|n| format!("a D 0 7 2\nschedule\nf_{n}\ng_h\n"));
    let log = read(&(String::from_iter(others) + &task_dump('D', "schedule cm_destroy_id")));
    assert!(log.findings[0].mentions("cm_destroy_id") && log.findings[1].mentions("f_0"));
    assert_eq!((log.findings.len(), log.left_out), (1001, 2));
    assert_eq!(
        log.omissions(),
        ["Left out, past the limit on distinct findings: 2 stacks."]
    );
}

#[test]
fn stacks_pasted_one_after_another_stay_apart() {
    let hung = "INFO: task a:1 blocked for more than 120 seconds.\n";
    for (first, between) in [
        ("schedule a ret_from_fork ret_from_fork_asm", ""),
        ("schedule a entry_SYSCALL_64_after_hwframe", ""),
        ("__schedule a", "\n"),
        ("schedule a", "# cat /proc/8/stack\n"),
        ("schedule a", "And on the other host:\n"),
    ] {
        let log = format!("{hung}{}{between}{}", frames(first), frames("__schedule b"));
        let expected = [
            (HungTask, first.into()),
            (BlockedTask, "__schedule b".into()),
        ];
        assert_eq!(kinds_and_frames(&log), expected, "{log}");
    }
}

#[test]
fn another_cpus_backtrace_is_listed_only_if_it_has_rdma_frames() {
    let cpu = |n, functions| {
        format!(
            "NMI backtrace for cpu {n}\nCall Trace:\n{}",
            frames(functions)
        )
    };
    let stall = "rcu: INFO: rcu_sched detected stalls on CPUs/tasks:\n";
    let log = format!(
        "{stall}{}{}{}",
        cpu(0, "a b"),
        cpu(1, "c d"),
        cpu(2, "rxe_e f")
    );
    assert_eq!(
        kinds_and_frames(&log),
        [(Stack, "rxe_e f".into()), (RcuStall, "a b".into())]
    );
}

#[test]
fn a_shortened_report_keeps_its_own_stack() {
    let (a, b) = (frames("a b"), frames("c d"));
    for (log, kind) in [
        (
            format!("BUG: KASAN: use-after-free in a+0x1/0x2\n{a}Allocated by task 8:\n{b}"),
            Kasan,
        ),
        (
            format!(
                "WARNING: possible circular locking dependency detected\n\
                 -> #1 (&x){{+.+.}}:\n{b}-> #0 (&y){{+.+.}}:\n{a}other info\n{b}"
            ),
            Lockdep,
        ),
        (
            format!(
                "WARNING: CPU: 0 PID: 8 at lib/a.c:1\nc+0x1/0x2\nModules linked in: e\nCall Trace:\n{a}"
            ),
            Warning,
        ),
    ] {
        assert_eq!(kinds_and_frames(&log), [(kind, "a b".into())], "{log}");
    }
}

#[test]
fn the_task_and_its_pid_are_read_from_any_line_that_has_them() {
    for head in [
        "INFO: task kworker/0:1:88 blocked for more than 120 seconds.",
        "watchdog: BUG: soft lockup - CPU#0 stuck for 26s! [kworker/0:1:88]",
        "WARNING: lib/a.c:1 at a+0x1/0x2, CPU#1: kworker/0:1/88",
        "BUG: scheduling while atomic: kworker/0:1/88/0x00000002",
        "Oops: 0000 [#1] SMP\nCPU: 1 UID: 0 PID: 88 Comm: kworker/0:1 Kdump: loaded Not tainted 6.12.1",
        "Pid: 88, comm: kworker/0:1 Tainted: G 2.6.32",
        "task:kworker/0:1     state:D stack:    0 pid:   88 ppid:     2 flags:0x00004000",
        "kworker/0:1     D ffff8800be1d93a0     0    88      2 0x00000000",
        "kworker/0:1     D12344    88      2 0x80004000",
        "PID: 88  TASK: ffff8881  CPU: 1  COMMAND: “kworker/0:1”",
    ] {
        let found = read(&format!("{head}\nCall Trace:\n{}", frames("a b"))).findings;
        let tasks = Vec::from_iter(found.iter().map(|it| (it.task.as_deref(), it.pid)));
        assert_eq!(tasks, [(Some("kworker/0:1"), Some(88))], "{head}");
    }
    let after_a_table = read(&format!("88 D 30 4\n{}", frames("a b")));
    assert_eq!(after_a_table.findings[0].pid, None);
}

#[test]
fn a_recorded_console_reads_the_same_pasted_as_live() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/logs")
        .read_dir()
        .unwrap()
    {
        let log = std::fs::read_to_string(entry.unwrap().path()).unwrap();
        let unstamped = log
            .lines()
            .map(|it| it.split_once("] ").map_or("", |it| it.1));
        let live = kernel_log::findings(&log);
        assert_eq!(read(&log).findings, live);
        assert_eq!(read(&Vec::from_iter(unstamped).join("\n")).findings, live);
    }
}

/// Each of these lines is a finding in a pasted log. On a live console it may be a program's
/// output.
#[test]
fn on_a_live_console_a_finding_must_start_a_message() {
    for line in [
        "test: BUG: a check failed",
        "[    1.000000] app: WARNING: CPU: 0 PID: 1 at a.c:1",
        "node07: INFO: task a:1 blocked for more than 120 seconds.",
        "Mar  3 10:01:37 node-1 kernel: Kernel panic - not syncing: a",
        "task a:1 blocked for more than 120 seconds",
        r#"{"MESSAGE":"BUG: KASAN: use-after-free"}"#,
        "Call Trace:\n __warn+0x1/0x2\n cm_destroy_id+0x1/0x2",
    ] {
        assert_eq!(kernel_log::findings(line), [], "{line}");
        assert_eq!(read(line).findings.len(), 1, "{line}");
    }
}
