//! Findings in real consoles, recorded in the lab.
//!
//! `rxe-oops` and `soft-lockup` are Debian's 6.12 and 6.1 under the bundled scenarios. The others
//! are a 6.12 with KASAN and lockdep, provoked through LKDTM and by two mutexes taken both ways.

use std::path::Path;

use rockfall_inspect::kernel_log::FindingKind::{self, *};
use rockfall_inspect::kernel_log::findings;

/// A kind, the start of a title, the first frame and the last.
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

fn log(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs");
    std::fs::read_to_string(folder.join(name).with_extension("log")).unwrap()
}

#[test]
fn each_report_is_one_finding_with_its_own_stack() {
    for (name, expected) in LOGS {
        let found = findings(&log(name));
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
fn guesses_and_other_stacks_are_not_mentioned() {
    let mentions = |name, function| findings(&log(name))[0].mentions(function);
    assert!(
        mentions("soft-lockup", "ib-comp-unb-wq") && !mentions("soft-lockup", "rescuer_thread")
    );
    assert!(mentions("kasan", "lkdtm_READ_AFTER_FREE") && !mentions("kasan", "kfree"));
    assert!(mentions("lockdep", "b_then_a") && !mentions("lockdep", "a_then_b"));
}

#[test]
fn a_log_cut_anywhere_keeps_what_it_has() {
    let whole = log("rxe-oops");
    let all = findings(&whole);
    for (end, _) in whole.match_indices('\n') {
        let lines = whole[..end].lines().count();
        let found = findings(&whole[..end]);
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
    let alone = log("hung-task");
    let mixed = findings(&alone.replacen("<TASK>\n", &format!("<TASK>\n{WAIT_TIMEOUT}"), 1));
    assert_eq!(mixed[0], findings(&alone)[0]);
    assert_eq!(
        (mixed[1].kind, mixed[1].frames.len()),
        (CmDestroyIdWaitTimeout, 0)
    );
}

#[test]
fn a_flood_of_one_kind_hides_no_other() {
    let found = findings(&(WAIT_TIMEOUT.repeat(2000) + &log("rxe-oops")));
    assert_eq!(found.len(), 1003);
    assert_eq!(found[1002].kind, Panic);
}
