//! Failures that print nothing: leaks, repeated messages, and the kernel's detectors.

use rockfall_tests::output::{assert_has, text};

use crate::{ExpectedExit, WorkDir, assert_checks_hold_as_they_say, result_on_a_guest};

#[test]
fn what_a_process_still_holds_is_a_leak_and_what_has_ended_is_not() {
    let body = r#"services = ["accept"]
        step = [
            { start = "holder", peer = "rockfall guest connect ${rockfall.ip} --stay" },
            { wait = { process = "holder", output = "^done" } },
            { peer = "rockfall guest connect ${rockfall.ip}", mark = "held" },
            { peer = "cd /dev/shm && seq 500 | xargs touch" },
        ]
        note = [
            { say = "yes: the holder's QP", leak = "qp", count = 1 },
            { say = "yes: and its CQ", leak = "cq", count = 1, at = "peer" },
            { say = "no: it has no SRQ", leak = "srq" },
            { say = "no: the second program has freed all", leak = "rdma", since = "held" },
            { say = "yes: an inode for each file", leak = "slab:shmem_inode_cache", count = "500..", since = "held" },
        ]"#;
    assert_checks_hold_as_they_say(&result_on_a_guest(body, "", ExpectedExit(0)));
}

#[test]
fn what_is_freed_only_after_a_timeout_breaks_no_expectation() {
    let body = r#"services = ["accept"]
        step = [
            { start = "holder", peer = "mkfifo /run/go; rockfall guest connect ${rockfall.ip} --stay & cat /run/go; sleep 7; kill $!; wait" },
            { wait = { process = "holder", output = "^done" } },
            { peer = "echo >/run/go" },
        ]
        expect = [{ leak = "rdma", count = 0 }]"#;
    assert_eq!(
        result_on_a_guest(body, "", ExpectedExit(0))["verdict"],
        "healthy"
    );
}

#[test]
fn only_a_text_that_comes_again_is_repeated() {
    let work_dir = WorkDir::with_scenario(
        r#"peer.exec = true
        step = [
            { start = "a", peer = "printf '%s\\n' 'n=1 x' n=2 'n=1 y' n=10 n=1" },
            { start = "b", peer = "echo n=2" },
            { wait = { process = "a", running = false } },
            { wait = { process = "b", running = false } },
        ]
        note = [
            { say = "yes: twice", process = "a", repeated = 'n=\d+', count = 2 },
            { say = "no: the whole lines differ", process = "a", repeated = '.+' },
            { say = "no: the other process's lines do not count", process = "b", repeated = 'n=\d+' },
        ]"#,
    );
    assert_checks_hold_as_they_say(&work_dir.ok("run scenario.toml --json").json());
}

#[test]
#[ignore = "slow"]
fn a_leak_that_cannot_be_measured_is_inconclusive() {
    let body = "step = [{ peer = 'true' }]\nexpect = [{ leak = 'slab:no-such-cache', count = 0 }]";
    let result = result_on_a_guest(body, "", ExpectedExit(3));
    assert_has(text(&result["reason"]), "no-such-cache cannot be measured");
}

#[test]
#[ignore = "slow"]
fn a_detector_is_on_or_the_scenario_is_skipped() {
    let body = "step = [{ peer = 'grep -q slub_debug.*kfence.*preempt=full /proc/cmdline' }]";
    result_on_a_guest(body, " --detect all --kernel debian-6.12", ExpectedExit(0));
    let result = result_on_a_guest(
        body,
        " --detect kfence --kernel debian-5.10",
        ExpectedExit(3),
    );
    assert_eq!(result["verdict"], "skipped");
    assert_has(text(&result["reason"]), "lacks the detector kfence");
}
