//! Findings in real consoles, recorded in the lab.
//!
//! `rxe-oops` and `soft-lockup` are Debian's 6.12 and 6.1 under the bundled scenarios. The others
//! are a 6.12 with KASAN and lockdep, provoked through LKDTM and by two mutexes taken both ways.

use std::path::Path;

use rockfall_inspect::kernel_log::FindingKind::{self, *};
use rockfall_inspect::kernel_log::{Reader, findings};

/// An expected finding: its kind, the start of its title, its first frame and its last frame.
type Expected = (FindingKind, &'static str, &'static str, &'static str);

const SYSCALL: &str = "entry_SYSCALL_64_after_hwframe";
const WAIT_TIMEOUT: &str = "[   23.5] cm_destroy_id_wait_timeout: cm_id=0000000083afacd3 timed out. state 2 -> 0, refcnt=1\n";

#[rustfmt::skip]
const LOGS: [(&str, &[Expected]); 8] = [
    ("hung-task", &[(HungTask, "INFO: task sh:96 blocked", "__schedule", SYSCALL)]),
    ("soft-lockup", &[
        (SoftLockup, "watchdog: BUG: soft lockup", "_raw_spin_unlock_irqrestore", "ret_from_fork"),
    ]),
    ("hard-lockup", &[
        (HardLockup, "watchdog: Watchdog detected hard", "lkdtm_HARDLOCKUP", SYSCALL),
        (RcuStall, "rcu: INFO: rcu_sched detected stalls", "lkdtm_HARDLOCKUP", SYSCALL),
    ]),
    ("list-corruption", &[
        (ListCorruption, "list_add corruption", "__list_add_valid_or_report", SYSCALL),
    ]),
    ("kasan", &[(Kasan, "BUG: KASAN: slab-use-after-free", "dump_stack_lvl", SYSCALL)]),
    ("lockdep", &[(Lockdep, "WARNING: possible circular", "dump_stack_lvl", SYSCALL)]),
    ("refcount-null-bug", &[
        (Warning, "refcount_t: decrement hit 0", "refcount_warn_saturate", SYSCALL),
        (Kasan, "BUG: KASAN: null-ptr-deref", "dump_stack_lvl", SYSCALL),
        (Oops, "BUG: kernel NULL pointer", "lkdtm_EXCEPTION", SYSCALL),
        (Oops, "kernel BUG at", "lkdtm_BUG", SYSCALL),
    ]),
    ("rxe-oops", &[
        (Warning, "WARNING: CPU: 0 PID: 181", "__rxe_cleanup", SYSCALL),
        (Oops, "Oops: general protection fault", "rxe_sched_task", "common_startup_64"),
        (Panic, "Kernel panic - not syncing: Fatal exception", "", ""),
    ]),
];

fn read_log(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs");
    std::fs::read_to_string(folder.join(name).with_extension("log")).unwrap()
}

#[test]
fn each_report_is_one_finding_with_its_own_stack() {
    for (name, expected) in LOGS {
        let found = findings(&read_log(name));
        assert_eq!(found.len(), expected.len(), "{name}: {found:#?}");
        for (finding, &(kind, title, first, last)) in found.iter().zip(expected) {
            let ends = [finding.frames.first(), finding.frames.last()];
            let ends = ends.map(|frame| frame.map_or("", String::as_str));
            assert_eq!((finding.kind, ends), (kind, [first, last]), "{name}");
            assert!(finding.title.starts_with(title), "{finding}");
        }
    }
}

#[test]
fn a_finding_ignores_unreliable_frames_and_other_stacks() {
    let mentions = |name, function| findings(&read_log(name))[0].mentions(function);
    assert!(
        mentions("soft-lockup", "ib-comp-unb-wq") && !mentions("soft-lockup", "rescuer_thread")
    );
    assert!(mentions("kasan", "lkdtm_READ_AFTER_FREE") && !mentions("kasan", "kfree"));
    assert!(mentions("lockdep", "b_then_a") && !mentions("lockdep", "a_then_b"));
}

#[test]
fn a_log_truncated_anywhere_keeps_the_findings_so_far() {
    let full_log = read_log("rxe-oops");
    let all = findings(&full_log);
    for (end, _) in full_log.match_indices('\n') {
        let lines = full_log[..end].lines().count();
        let found = findings(&full_log[..end]);
        assert_eq!(
            found.len(),
            all.iter().filter(|it| it.line <= lines).count()
        );
        assert!(
            found
                .iter()
                .zip(&all)
                .all(|(part, all)| all.frames.starts_with(&part.frames))
        );
    }
}

#[test]
fn a_wait_timeout_does_not_cut_another_reports_stack() {
    let alone = read_log("hung-task");
    let mixed = findings(&alone.replacen("<TASK>\n", &format!("<TASK>\n{WAIT_TIMEOUT}"), 1));
    assert_eq!(mixed[0], findings(&alone)[0]);
    assert_eq!(
        (mixed[1].kind, mixed[1].frames.len()),
        (CmDestroyIdWaitTimeout, 0)
    );
}

#[test]
fn a_flood_of_one_kind_of_report_hides_no_other_kind() {
    let found = findings(&(WAIT_TIMEOUT.repeat(2000) + &read_log("rxe-oops")));
    let counts = Vec::from_iter(found.iter().map(|it| (it.kind, it.count)));
    let flood = (CmDestroyIdWaitTimeout, 2000);
    assert_eq!(counts, [flood, (Warning, 1), (Oops, 1), (Panic, 1)]);
}

fn push_hang(reader: &mut Reader, pid: usize, body: &str) {
    reader.push(&format!(
        "INFO: task a:{pid} blocked for more than 1 seconds."
    ));
    body.lines().for_each(|line| reader.push(line));
}

fn stack(function: &str) -> String {
    format!("Call Trace:\n {function}+0x1/0x2\n </TASK>")
}

fn counts(reader: &Reader) -> Vec<u64> {
    reader.findings().iter().map(|it| it.count).collect()
}

#[test]
fn repeats_are_counted_and_displace_no_other_report() {
    let mut reader = Reader::default();
    (0..5000).for_each(|pid| push_hang(&mut reader, pid, &stack("other")));
    push_hang(&mut reader, 1, &stack("cm_destroy_id"));
    push_hang(
        &mut reader,
        1,
        &format!("Workqueue: a b\n{}", stack("other")),
    );
    assert_eq!((counts(&reader), reader.left_out()), (vec![5000, 1, 1], 0));
    assert!(reader.findings()[1].mentions("cm_destroy_id"));
}

#[test]
fn a_repeat_is_listed_while_it_is_read_and_merged_when_it_ends() {
    let mut reader = Reader::default();
    push_hang(&mut reader, 1, &stack("f"));
    push_hang(&mut reader, 2, "Call Trace:\n f+0x1/0x2");
    reader.push(WAIT_TIMEOUT);
    assert_eq!(counts(&reader), [1, 1, 1]);
    reader.push(" </TASK>");
    assert_eq!(counts(&reader), [2, 1]);
    assert!(reader.findings()[0].title.contains("a:1"));
}

#[test]
fn distinct_reports_past_the_limit_are_counted_as_left_out() {
    let mut reader = Reader::default();
    (0..1010).for_each(|n| push_hang(&mut reader, n, &stack(&format!("f{n}"))));
    push_hang(&mut reader, 1, &stack("f0"));
    assert_eq!((reader.findings().len(), reader.left_out()), (1000, 10));
    assert_eq!(reader.findings()[0].count, 2);
}

#[test]
fn reports_without_a_stack_are_distinguished_by_their_text() {
    let log = "BUG: Bad rss-counter state mm:00000000a1 val:1\nBUG: non-zero pgtables_bytes: 4096\n\
               BUG: Bad rss-counter state mm:00000000b2 val:7\n";
    assert_eq!(
        Vec::from_iter(findings(log).iter().map(|it| it.count)),
        [2, 1]
    );
}
