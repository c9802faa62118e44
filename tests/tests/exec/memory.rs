//! Registered memory behaves as pinned memory does.

use crate::edges::{self, assert_observes};
use crate::user::{User, report};

/// A command prefix that fails every `ioctl`, as Linux before 6.11 fails `PROCMAP_QUERY`.
const OLD_KERNEL: &str =
    "strace -f --seccomp-bpf -o /dev/null -e trace=ioctl -e inject=ioctl:error=ENOTTY";

#[track_caller]
fn assert_observes_on_old_and_new_kernel(program: &str, expected: &[&str]) {
    let user = edges::user();
    for kernel in ["", OLD_KERNEL] {
        let command = format!("{kernel} rockfall exec -- {program}");
        assert_observes(&user, &command, expected);
    }
}

#[test]
fn an_aligned_word_is_never_seen_half_written_and_lands_last() {
    let expected = [
        "torn_writes/4: torn=0",
        "torn_writes/8: torn=0",
        "torn_writes/3000: torn=0",
    ];
    assert_observes(&edges::user(), "rockfall exec -- ./alone", &expected);
}

#[test]
fn a_key_keeps_its_old_pages_and_never_reaches_a_later_mapping() {
    let user = edges::user();
    // `o` is what the old pages hold, and `0` shows that the new ones were left alone.
    let kept = "read=SUCCESS o write=SUCCESS 0";
    let cases = [
        "replaced",
        "replaced-by-syscall",
        "covered-by-a-file",
        "discarded",
        "detached",
        "freed",
    ];
    let lines = cases.map(|case| format!("pinned/{case}: {kept} {kept} ok"));
    let lines = lines.each_ref().map(String::as_str);
    for kernel in ["", OLD_KERNEL] {
        let command = format!("ulimit -l 0; {kernel} rockfall exec --json -- ./edges");
        let program = assert_observes(&user, &command, &lines);
        assert_eq!(
            report(&program)["stale_registrations"]["count"],
            cases.len()
        );
        program.said("warning: a stale registration was used");
        let unseen = ["file_over_an_ended_threads_stack: write=REM_ACCESS 0"];
        assert_observes(&user, &command, &unseen);
    }
}

#[test]
fn a_region_follows_moved_pages_and_releases_them() {
    let user = edges::user();
    let expected = [
        "additions_while_pages_move: wrong=0",
        "stale_pages_are_released: growth=0",
    ];
    let program = assert_observes(&user, "rockfall exec -- ./alone", &expected);
    // No key was used after its memory had gone.
    assert_eq!(program.stderr, "");
    let expected = ["reallocated: shrunk=a grown=ao then=a"];
    assert_observes(&user, "rockfall exec -- ./alone", &expected);
}

#[test]
fn unusual_regions_and_bad_handles_give_the_same_results_as_on_rxe() {
    let expected = [
        "reg_mr/empty: EINVAL",
        "reg_mr/empty-within-a-page: ok",
        "reg_mr/zero-based: EOPNOTSUPP",
        "reg_mr/read-only: ok",
        "reg_mr/into-read-only: EFAULT",
        "reg_mr/no-rights: EFAULT",
        "reg_mr/unmapped: EFAULT",
        "iova/zero: SUCCESS a",
        "bad_pd: ENOENT ENOENT ENOENT ENOENT ENOENT ENOENT",
    ];
    assert_observes_on_old_and_new_kernel("./edges", &expected);
}

#[test]
fn registration_reads_no_list_of_mappings() {
    let expected = ["registration_among_many_mappings: pages_read=0"];
    assert_observes_on_old_and_new_kernel("./alone", &expected);
}

#[test]
fn large_messages_arrive_whole_whether_or_not_process_vm_readv_is_allowed() {
    let user = User::new();
    let count_calls = |inject: &str| {
        user.ok(&format!(
            "strace -f --seccomp-bpf -o calls -e trace=/^process_vm {inject} \
             rockfall exec --private -- sh -ec '
                 rping -s -V -S 65000 -C 10 -a 127.0.0.1 &
                 until rping -c -V -S 65000 -C 10 -a 127.0.0.1; do kill -0 $!; sleep 0.1; done
                 wait $!'"
        ));
        let calls = std::fs::read_to_string(user.admin.path("calls")).unwrap();
        ["process_vm_readv(", "process_vm_writev("].map(|call| calls.matches(call).count())
    };
    // Where the kernel itself refuses, there is only the first call for each of the two programs.
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let is_allowed = !yama.is_ok_and(|scope| scope.trim() != "0");
    assert_eq!(count_calls("").iter().all(|&calls| calls >= 20), is_allowed);
    let refused = count_calls("-e inject=/^process_vm:error=EPERM");
    assert_eq!(refused.iter().sum::<usize>(), 2);
}
