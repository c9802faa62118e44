//! Runs that show no symptom and still must not be `healthy`. These tests need no guest.

use rockfall_tests::command::Finished;
use rockfall_tests::output::assert_has;

use crate::{PINGS, WorkDir, work_dir_with_edited};

/// Runs `command` as process `p` under `exec`. The symptom is `data mismatch` in its output.
fn run_program(command: &str, extra_toml: &str) -> Finished {
    let body = format!(
        r#"verdict = "healthy"
        peer = {{ exec = true }}
        step = [
            {{ start = "p", peer = "ulimit -c 0; {command}" }},
            {{ wait = {{ process = "p", running = false }} }},
            {{ watch = "30s" }},
        ]
        symptom = [{{ process = "p", output = "data mismatch" }}]
        {extra_toml}"#
    );
    WorkDir::with_scenario(&body).run("run scenario.toml")
}

#[test]
fn a_program_that_was_not_found_is_inconclusive() {
    for (command, said) in [
        ("rpnig -c", "p exited with 127"),
        ("/etc/passwd", "p exited with 126"),
        ("rpnig -c | cat", "a program within p was not found"),
        ("kill -KILL $$", "a SIGKILL that no `kill` step sent"),
    ] {
        run_program(command, "").exited(3).said(said);
    }
}

#[test]
fn a_program_that_crashes_fails_the_run() {
    for (command, said) in [
        ("kill -SEGV $$", "p died of SIGSEGV"),
        ("sh -c 'kill -ABRT $$'", "p died of SIGABRT"),
        ("sh -c 'kill -SEGV $$'; true", "a program within p crashed"),
    ] {
        run_program(command, "").exited(1).said(said);
    }
}

#[test]
fn an_exit_that_a_check_expects_is_healthy() {
    for (command, check) in [
        ("rpnig", "exit = 127"),
        ("kill -SEGV $$", "exit = 'killed'"),
        ("rpnig || true", "output = 'not found'"),
        ("exit 1", "running = false"),
    ] {
        run_program(command, &format!("expect = [{{ process = 'p', {check} }}]")).exited(0);
    }
}

#[test]
fn a_background_childs_output_counts_and_its_silence_is_inconclusive() {
    let child =
        "(while kill -0 $$; do sleep 0.05; done 2>/dev/null; sleep 0.5; echo data mismatch) &";
    run_program(child, "").exited(1).said("reproduced");
    let silent = "sleep 1 >/dev/null 2>&1 &";
    run_program(silent, "")
        .exited(3)
        .said("p left a program in the background");
    run_program("sleep 0.1 & wait", "").exited(0);
    run_program("sleep 60 & kill -KILL $!", "").exited(0);
}

#[test]
fn a_value_is_right_in_a_here_document_and_after_one() {
    let body = r#"params = { size = 4096 }
        peer = { exec = true }
        step = [
            { start = "p", peer = "cat <<END\naddr=${rockfall.ip}\nit's\nEND\ncat <<'END'\nquoted=${size}\nEND\necho after=${size}" },
            { wait = { process = "p", running = false } },
        ]
        expect = [
            { process = "p", output = "^addr=${rockfall.ip}$" },
            { process = "p", output = "^quoted=4096$" },
            { process = "p", output = "^after=4096$" },
        ]"#;
    WorkDir::with_scenario(body).ok("run scenario.toml");
}

#[test]
fn a_shell_builtin_is_not_reported_as_a_missing_program() {
    let body =
        "peer = { exec = true }\nstep = [{ peer = 'type ibv_devices' }, { peer = 'umask 077' }]";
    WorkDir::with_scenario(body).ok("run scenario.toml");
}

#[test]
fn a_rule_of_the_command_line_must_fire_and_every_output_names_it() {
    let work_dir = WorkDir::new();
    let line =
        "run lossy-link --set pings=20 --set loss=10% --repeat 3 --out out --junit out.xml --fault";
    let series = work_dir.run_with(line, &["drop rc.atomic name=idle"]);
    (series.exited(3).said("inconclusive 3 of 3")).said("the rule idle never fired in 3 of 3 runs");
    assert_eq!(
        work_dir.text("out.xml").matches("<error message=").count(),
        3
    );
    assert_has(work_dir.text("out.xml"), "the rule idle never fired");
    let first = "out/lossy-link-sim-1";
    assert_has(&work_dir.result(first)["never_fired"], "idle");
    let again = work_dir.run(&format!("run {first}/scenario.toml"));
    again.exited(3).said("the rule idle never fired");
}

#[test]
fn a_run_in_which_no_fault_fired_is_inconclusive_unless_that_is_expected() {
    let run = |rest: &str, flags: &str| {
        WorkDir::with_scenario(&format!("{rest}{PINGS}")).run(&format!("run scenario.toml{flags}"))
    };
    let idle = "fault = [{ rule = 'drop rc.atomic name=idle' }]";
    run(idle, "").exited(3).said("none of the faults happened");
    run(idle, " --no-faults")
        .exited(0)
        .said("name=idle: never fires in the control");
    run(
        &format!("{idle}\nexpect = [{{ fault = 'idle', hits = 0 }}]"),
        "",
    )
    .exited(0);
    let one_fires = "fault = [{ rule = 'drop rc.atomic name=idle' }, { rule = 'drop rc count=1' }]";
    run(one_fires, " --repeat 2")
        .exited(0)
        .said("every check holds (never fired: idle)");
}

#[test]
fn loss_that_no_rule_asked_for_is_inconclusive() {
    let work_dir = WorkDir::with_scenario(
        r#"services = ["accept"]
        fault = [{ rule = "delay rc by=100ms" }]
        [[step]]
        start = "t"
        client = "traffic"
        at = "peer"
        options = { op = "write", connections = 600, count = 2, size = 65536, depth = 2 }
        [[step]]
        wait = { counter = "fault_overflow", value = 1 }"#,
    );
    let run = work_dir.run("run scenario.toml --out out").exited(3);
    run.said("which no rule asked for; keep frames for less time");
    assert!(work_dir.result("out")["unasked_loss"].as_u64() > Some(0));
}

#[test]
fn a_count_that_still_grows_when_the_watch_ends_is_inconclusive() {
    let work_dir = work_dir_with_edited("silent-listener", r#"watch = "5m""#, r#"watch = "30s""#);
    let run = work_dir.run("run scenario.toml").exited(3);
    run.said("a symptom was on its way when its watch of 30 s ended");
}

#[test]
fn a_took_condition_on_a_running_process_is_inconclusive() {
    let body = r#"peer = { exec = true }
        step = [{ start = "p", peer = "sleep 600" }]
        symptom = [{ process = "p", took = "5m.." }]"#;
    let run = WorkDir::with_scenario(body).run("run scenario.toml");
    run.exited(3).said("on its way when the last step ended");
}

#[test]
fn a_stall_that_no_step_waited_for_is_found_after_the_last() {
    let work_dir = WorkDir::with_scenario(
        r#"services = ["rping"]
        fault = [{ rule = "set cm.req ack-timeout=code:0" }, { rule = "drop rc.send dir=out count=1" }]
        step = [{ client = "rping", at = "peer" }, { sleep = "1m" }]"#,
    );
    let run = work_dir.run("run scenario.toml").exited(1);
    run.said("with every fault healed, the simulator is still stalled");
}

#[test]
fn the_recovery_probes_are_reported_and_stay_out_of_the_checks_and_the_capture() {
    let check = "expect = [{ packets = 'cm.req', count = 1 }]";
    let work_dir = WorkDir::with_scenario(&format!("{check}{PINGS}"));
    work_dir
        .ok("run scenario.toml --out out")
        .said("a fresh connection works");
    assert_eq!(
        work_dir.result("out")["recovery"]["ports"][0]["state"],
        "works"
    );
    assert_has(work_dir.text("out/report.html"), "a fresh connection works");
    work_dir
        .ok("inspect out/capture.pcapng")
        .said("1 connection");
}

#[test]
fn flags_for_guests_are_refused_where_none_boots() {
    for flags in [
        "--cpus 8",
        "--gdb",
        "--memory 2G",
        "--append quiet",
        "--accel tcg",
    ] {
        for command in ["run", "hunt"] {
            let refused = WorkDir::new().run(&format!("{command} lost-reply {flags}"));
            refused.exited(2).said("is for guests");
        }
    }
}

#[test]
fn a_scenario_that_exec_cannot_run_goes_to_a_guest() {
    let work_dir = WorkDir::with_scenario(
        "peer = { exec = true }\nstep = [{ peer = 'true' }, { reboot = true }]",
    );
    work_dir.ok("check scenario.toml").said("runs on vm");
    work_dir
        .run("run scenario.toml --on exec")
        .exited(3)
        .said("skipped");
}

#[test]
fn junit_overwrites_only_a_junit_file() {
    let work_dir = WorkDir::with_scenario(PINGS);
    let before = work_dir.text("scenario.toml");
    work_dir
        .run("run scenario.toml --junit scenario.toml")
        .exited(2)
        .said("other than JUnit XML");
    assert_eq!(work_dir.text("scenario.toml"), before);
    for _ in 0..2 {
        work_dir.ok("run scenario.toml --junit out.xml");
    }
}
