//! The runner against real kernels.

use std::os::unix::fs::PermissionsExt;

use rockfall_tests::guest;
use rockfall_tests::output::{assert_has, items, text};

use crate::{
    ExpectedExit, WorkDir, assert_checks_hold_as_they_say, result_on_a_guest, run_expecting,
    work_dir_with_edited,
};

#[test]
fn cm_destroy_hang_is_reproduced_and_recovers() {
    let work_dir = WorkDir::new();
    work_dir
        .boot::<1>("cm-destroy-hang --out run")
        .exited(0)
        .said("cm_destroy_id+")
        .said("ucma_close+")
        .said("It recovered");
    let result = work_dir.result("run");
    assert_eq!(result["verdict"], "reproduced");
    assert!(text(&result["kernel"]["release"]).starts_with("6.1."));
    let app = &result["processes"][0];
    assert_eq!(
        (&app["hang"]["task"]["state"], &app["signal"]),
        (&"D".into(), &9.into())
    );
    assert!(items(&result["blocked_tasks"]).any(|task| task["name"] == "ucmatose"));
    assert!(work_dir.text("run/kernel.log").contains("rxe"));
    assert!(work_dir.read("run/capture.pcapng").len() > 1000 * 322);
}

#[test]
#[ignore = "slow"]
fn cm_destroy_hang_is_reproduced_if_the_link_goes_down_after_reqs_were_repeated() {
    let down = "link = \"down\"";
    let later = format!("sleep = '10s'\n[[step]]\n{down}");
    work_dir_with_edited("cm-destroy-hang", down, &later)
        .boot::<1>("scenario.toml --kernel debian-6.12")
        .exited(0)
        .said("reproduced on Linux 6.12");
}

#[test]
#[ignore = "slow"]
fn a_wrong_function_is_the_reason_given_though_the_kernel_reports_the_hang() {
    work_dir_with_edited("cm-destroy-stall", "\"cm_destroy_id\"", "'renamed'")
        .boot::<1>("scenario.toml")
        .exited(1)
        .said("app was stuck, but not where the scenario looks")
        .said("that function; the kernel reported: ");
}

#[test]
fn the_control_of_cm_destroy_hang_kills_a_live_process_and_is_healthy() {
    let result = run_expecting::<1>("cm-destroy-hang --no-faults", "healthy");
    let app = &result["processes"][0];
    assert!(app["signal"] == 9 && app["hang"].is_null(), "{app}");
}

#[test]
fn cm_destroy_hang_with_a_broken_workload_is_inconclusive() {
    work_dir_with_edited("cm-destroy-hang", "ucmatose -s", "ucmatose --broken -s")
        .boot::<1>("scenario.toml --expect healthy")
        .exited(3)
        .said("inconclusive")
        .said("app exited with 1")
        .said("The last that app wrote");
}

#[test]
#[ignore = "slow"]
fn a_hang_in_another_function_is_not_healthy() {
    let work_dir = WorkDir::with_scenario(
        "step = [{ peer = 'mkfifo pipe' }, { start = 'app', peer = 'python3 spawn.py' },
    { wait = { process = 'app', output = 'spawning' } }, { watch = '20s' }]
symptom = [{ process = 'app', blocked_in = 'renamed' }]",
    );
    // The parent of a vfork sleeps in state D until its child, stuck on the pipe, has started.
    work_dir.write(
        "spawn.py",
        "import os
print('spawning')
os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 3, 'pipe', 0, 0)])",
    );
    work_dir
        .boot::<1>("scenario.toml --expect healthy")
        .exited(3)
        .said("not where the scenario looks")
        .said("kernel_clone+")
        .said("still there at the end");
}

#[test]
fn conditions_on_processes_logs_and_traces_hold_only_when_met() {
    let work_dir = WorkDir::with_scenario(
        r#"
services = ["rping", "accept"]
params = { words = "two  words; $(false)" }
peer = { programs = ["rping"], modules = ["rds"], mtu = 4200, sysctl = { net.core.somaxconn = 1234 } }
step = [
    { trace = "connects", function = "ib_send_cm_req" },
    { peer = "test $(cat /proc/sys/net/core/somaxconn) = 1234 && test -d /sys/module/rds" },
    { start = "mine", peer = "${here}/mine.sh ${words} ${shared}/out" },
    { start = "ping", peer = "rping -c -a ${rockfall.ip} -v" },
    { wait = { process = "ping", output = "ping data", count = 3 }, while = "ping" },
    { trace = "sends", function = "rxe_post_send", for = "2s" },
    { trace = "again", function = "rxe_post_send", for = "1s" },
    { kill = "ping", signal = "TERM" },
    { wait = { process = "ping", running = false } },
    { start = "refused", peer = "rockfall guest connect ${rockfall.ip} --port 1" },
    { wait = { process = "refused", running = false } },
    { start = "sender", peer = "rockfall guest connect ${rockfall.ip} --op send --count 2 --size 4000" },
    { wait = { process = "sender", running = false } },
    { peer = "echo '<3>a line of 7 words' > /dev/kmsg" },
    { wait = { process = "mine", running = false } },
]
note = [
    { say = "yes: exit", process = "mine", exit = 3, took = "1s.." },
    { say = "no: exit", process = "mine", exit = "0..2" },
    { say = "no: took", process = "mine", took = "..900ms" },
    { say = "yes: value", process = "mine", output = 'took (\d+)', value = "40..50", count = 1 },
    { say = "no: value", process = "mine", output = 'took (\d+)', value = "43.." },
    { say = "yes: killed", process = "ping", exit = "killed" },
    { say = "yes: CM event", process = "refused", cm_event = "REJECTED", status = 8 },
    { say = "no: CM event", process = "refused", cm_event = "REJECTED", status = 80 },
    { say = "yes: completions", process = "sender", completion = 0, count = 2 },
    { say = "no: completions", process = "sender", completion = 12 },
    { say = "yes: the MTU", packets = "rc.send min-size=4000" },
    { say = "yes: log", log = 'line of \d words', count = 1 },
    { say = "yes: counter", counter = "peer.sent_pkts", value = "6.." },
    { say = "yes: calls", trace = "connects", calls = 3 },
    { say = "yes: under", trace = "connects", under = "ucma_write", calls = 3 },
    { say = "no: under", trace = "connects", under = "cma_work_handler" },
    { say = "yes: cost", trace = "sends", calls = "1..", median = "100ns..1s" },
    { say = "no: cost", trace = "again", max = "..10ns" },
    { say = "no: finding", kernel = "warning" },
]
"#,
    );
    work_dir.write(
        "mine.sh",
        "#!/bin/sh\necho \"$1\" > \"$2\"; sleep 2; printf 'it took 42'; exit 3\n",
    );
    std::fs::set_permissions(work_dir.path("mine.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    let run = work_dir.boot::<1>("scenario.toml --json --out run");
    assert_checks_hold_as_they_say(&run.exited(0).json());
    assert_eq!(work_dir.text("run/shared/out"), "two  words; $(false)\n");
}

#[test]
fn a_panic_fails_a_scenario_that_does_not_describe_it() {
    let work_dir = WorkDir::with_scenario("step = [{ peer = 'echo c > /proc/sysrq-trigger' }]");
    work_dir
        .boot::<1>("scenario.toml --out run")
        .exited(1)
        .said("failed")
        .said("sysrq_handle_crash");
    assert!(work_dir.text("run/kernel.log").contains("Kernel panic"));
}

#[test]
fn a_missing_qemu_exits_3_with_the_remedy() {
    guest::kernel("debian-6.1");
    let run = WorkDir::new().sh("export PATH=/nonexistent; rockfall run cm-destroy-hang");
    run.exited(3).said("apt install");
}

#[test]
#[ignore = "slow"]
fn several_kernels_make_a_table_and_an_unfit_one_is_skipped() {
    let work_dir = WorkDir::with_scenario(
        "peer.kernel = '6.1..'
step = [{ start = 'crash', peer = 'echo c > /proc/sysrq-trigger' }, { sleep = '1m' }]
symptom = [{ kernel = 'panic', frames = 'sysrq_handle_crash' }]",
    );
    let run = work_dir
        .boot::<1>("scenario.toml --kernel debian-5.10 --kernel debian-6.12 --repeat 2 --out all")
        .exited(3);
    let (_, table) = run.stdout.split_once("SCENARIO").unwrap();
    let table = Vec::from_iter(table.split_whitespace().take(10));
    assert_eq!(
        table.join(" "),
        "EXPECTED debian-5.10 debian-6.12 scenario.toml reproduced skipped reproduced 2 of 2"
    );
    assert_has(
        text(&work_dir.result("all/scenario-debian-6.12-2")["kernel"]["build"]),
        "6.12.",
    );
}

#[test]
#[ignore = "slow"]
fn a_peer_that_lacks_something_skips_the_scenario_and_says_what() {
    for (body, lacks) in [
        (
            "peer.programs = ['no-such-program']\nstep = [{ peer = 'true' }]",
            "no-such-program",
        ),
        (
            "peer.modules = ['no_such_module']\nstep = [{ peer = 'true' }]",
            "no_such_module",
        ),
        (
            "step = [{ peer = 'true' }, { trace = 't', function = 'no_such_function' }]",
            "no_such_function",
        ),
    ] {
        let result = result_on_a_guest(body, "", ExpectedExit(3));
        assert_eq!(result["verdict"], "skipped", "{result}");
        assert_has(&result["reason"], lacks);
    }
}

#[test]
#[ignore = "slow"]
fn rules_and_link_steps_act_on_traffic_between_two_guests() {
    let work_dir = WorkDir::with_scenario(
        r#"
fault = [{ rule = "drop rc.write count=2 name=lose" }]
step = [
    { start = "server", peer2 = "rping -s -d -a ${peer2.ip} -C 5" },
    { wait = { process = "server", output = "rdma_listen" } },
    { peer = "rping -c -V -a ${peer2.ip} -C 5" },
    { link = "down", side = "b" },
    { peer = "grep ACTIVE /sys/class/infiniband/${peer.device}/ports/1/state" },
]
expect = [{ fault = "lose", hits = 2 }, { sequence = ["cm.req dir=in", "cm.rep dir=out", "rc.write"] }]
"#,
    );
    work_dir
        .boot::<2>("scenario.toml --out run")
        .exited(0)
        .said("healthy");
    assert!(work_dir.text("run/kernel2.log").contains("rxe"));
}

#[test]
#[ignore = "slow"]
fn an_interrupted_guest_run_keeps_its_evidence() {
    let work_dir = WorkDir::new();
    let _slot = guest::slots::<1>();
    let mut run = work_dir.start("run cm-destroy-hang --accel tcg --out run", &[]);
    run.wait_for("SIGKILL");
    run.interrupt().exited(3).said("interrupted");
    assert!(work_dir.result("run")["rules"][0]["hits"].as_u64().unwrap() >= 1000);
    assert!(work_dir.text("run/kernel.log").contains("rxe"));
    assert!(work_dir.read("run/capture.pcapng").len() > 1000 * 322);
}
