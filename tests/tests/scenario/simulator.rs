//! One run in the simulator: its verdict, its exit status and its folder.

use rockfall_tests::output::items;

use crate::{PINGS, WorkDir};

#[test]
fn rust_log_turns_on_a_log_on_standard_error() {
    let work_dir = WorkDir::new();
    let run = |filter| {
        work_dir.sh(&format!(
            "export RUST_LOG={filter}; rockfall run lost-reply --json"
        ))
    };
    let logged = run("rockfall_scenario=debug").exited(0);
    assert!(logged.stderr.contains("a step ended"), "{}", logged.stderr);
    assert_eq!(logged.json()["verdict"], "reproduced");
    assert!(!run("").exited(0).stderr.contains("a step ended"));
}

#[test]
fn every_simulated_scenario_and_its_control_end_as_expected() {
    let work_dir = WorkDir::new();
    let listed = work_dir.run("list --json").json();
    let simulated = items(&listed).filter(|it| it["on"] == "sim");
    let names: Vec<&str> = simulated.map(|it| it["name"].as_str().unwrap()).collect();
    assert!(names.contains(&"lost-reply"));
    work_dir
        .run_with("run", &names)
        .exited(0)
        .said("reproduced");
    let controls = work_dir
        .run_with("run --no-faults --json", &names)
        .exited(0)
        .json();
    for control in controls.as_array().unwrap() {
        assert_eq!(control["verdict"], "healthy");
        assert!(items(&control["rules"]).all(|rule| rule["hits"] == 0));
    }
}

#[test]
fn the_simulator_needs_no_program_no_privilege_and_no_network() {
    let line = r#"unshare --user --net env PATH=/nonexistent "$0" run lost-reply --on sim"#;
    let isolated = WorkDir::new().sh(line);
    isolated.exited(0).said("reproduced in the simulator");
}

#[test]
fn one_seed_gives_one_capture_and_the_run_folder_replays_it() {
    let work_dir = WorkDir::new();
    let capture = |line: &str, out: &str| {
        work_dir.ok(&format!("run {line} --out {out}"));
        work_dir.read(&format!("{out}/capture.pcapng"))
    };
    let first = capture("lossy-link --set pings=30 --seed 7", "a");
    assert!(first.len() > 30 * 2 * 3000);
    assert!(first == capture("lossy-link --set pings=30 --seed 7", "b"));
    assert!(first == capture("a/scenario.toml", "c"));
    assert!(first != capture("lossy-link --set pings=30 --seed 8", "d"));
}

#[test]
fn a_stall_is_reported_with_its_outstanding_work() {
    let work_dir = WorkDir::new();
    work_dir
        .ok("run no-ack-timeout --out wanted")
        .said("The simulator stalled")
        .said("QP ");
    assert!(items(&work_dir.result("wanted")["stall"]).len() > 0);

    let work_dir = WorkDir::with_scenario(PINGS);
    let faults = [
        "--fault",
        "set cm.req ack-timeout=code:0",
        "--fault",
        "drop rc.send dir=out count=1",
    ];
    work_dir
        .run_with("run scenario.toml", &faults)
        .exited(1)
        .said("failed")
        .said("stalled");
}

#[test]
fn each_kind_of_check_leads_to_its_own_verdict() {
    const SEEN: &str = "{ packets = 'cm.req' }";
    const UNSEEN: &str = "{ packets = 'cm.rej' }";
    let seen = &format!("symptom = [{SEEN}]");
    let unseen = &format!("symptom = [{UNSEEN}]");
    let half_seen = &format!("symptom = [{SEEN}, {UNSEEN}]");
    let unseen_unmet = &format!("{unseen}\nrequire = [{UNSEEN}]");
    let seen_unmet = &format!("{seen}\nrequire = [{UNSEEN}]");
    let seen_failing = &format!("{seen}\nexpect = [{UNSEEN}]");
    let noted = &format!("note = [{UNSEEN}]\nexpect = [{SEEN}]");
    for (checks, flags, verdict, status) in [
        (seen, "", "reproduced", 0),
        (seen, " --expect healthy", "reproduced", 1),
        (seen, " --no-faults", "reproduced", 1),
        (seen, " --bisect", "reproduced", 1),
        (unseen, "", "healthy", 1),
        (unseen, " --expect healthy", "healthy", 0),
        (unseen, " --bisect", "healthy", 0),
        (half_seen, "", "inconclusive", 3),
        (unseen_unmet, " --expect healthy", "inconclusive", 3),
        (seen_unmet, " --bisect", "inconclusive", 125),
        (seen_failing, "", "failed", 1),
        (seen_failing, " --bisect", "failed", 125),
        (noted, "", "healthy", 0),
    ] {
        let work_dir = WorkDir::with_scenario(&format!("{checks}{PINGS}"));
        let printed = work_dir
            .run(&format!("run scenario.toml --json --out run{flags}"))
            .exited(status)
            .json();
        assert_eq!(printed["verdict"], verdict, "{checks}{flags}");
        assert_eq!(printed, work_dir.result("run"));
    }
}

#[test]
fn bisect_skips_a_commit_whose_kernel_is_missing() {
    WorkDir::new()
        .run("run cm-destroy-hang --bisect --kernel ./not-built")
        .exited(125)
        .said("not-built");
}

#[test]
fn bisect_blames_no_commit_for_a_mistake_in_the_command() {
    let work_dir = WorkDir::new();
    work_dir.run("run lost-reply --bisect --sede 1").exited(125);
    work_dir.run("run lost-reply --sede 1").exited(2);
}

#[test]
fn a_scenario_that_outlasts_the_simulators_clock_is_inconclusive() {
    let work_dir =
        WorkDir::with_scenario("step = [{ repeat = 600, steps = [{ sleep = '365days' }] }]");
    let run = work_dir.run("run scenario.toml").exited(3);
    run.said("round 585 of 600").said("clock has run out");
}

#[test]
fn a_step_that_times_out_is_inconclusive_and_gives_its_line() {
    let work_dir = WorkDir::with_scenario(PINGS);
    let run = work_dir.run_with("run scenario.toml --fault", &["drop cm.req"]);
    run.exited(3)
        .said("inconclusive")
        .said("line 10")
        .said("timed out after 60 s");
}

#[test]
fn a_rule_that_never_fired_is_reported() {
    let run =
        WorkDir::with_scenario(PINGS).run_with("run scenario.toml --fault", &["drop rc.atomic"]);
    run.exited(3).said("never fired  drop rc.atomic");
}

#[test]
fn a_scenario_for_a_kernel_is_skipped_and_never_passed() {
    let work_dir = WorkDir::new();
    work_dir
        .run("run cm-destroy-hang --on sim --expect healthy")
        .exited(3)
        .said("skipped")
        .said("real kernel");
}

#[test]
fn the_out_flag_never_overwrites_a_folder() {
    let work_dir = WorkDir::new();
    work_dir.ok("run lost-reply --out run");
    let before = work_dir.read("run/result.json");
    work_dir
        .run("run lossy-link --out run")
        .exited(2)
        .said("never writes over");
    work_dir
        .run("run lossy-link --out run/result.json")
        .exited(2);
    assert_eq!(work_dir.read("run/result.json"), before);

    work_dir
        .ok("run lost-reply")
        .said("evidence: runs/lost-reply-")
        .said("/report.html");
    work_dir.ok("run lost-reply");
    assert_eq!(std::fs::read_dir(work_dir.path("runs")).unwrap().count(), 2);
}

#[test]
fn an_interrupted_run_keeps_its_evidence() {
    let endless = PINGS
        .replace("count = 3", "count = 1000000000")
        .replace("outcome = \"ok\"", "counts = { pings = 2 }");
    let rest = "[[step]]\nsleep = '1h'\n[[require]]\npackets = 'cm.dreq'";
    let work_dir = WorkDir::with_scenario(&format!("{endless}{rest}"));
    let mut run = work_dir.start("run scenario.toml --out run", &[]);
    run.wait_for("2 or more pings");
    assert_eq!(work_dir.result("run")["reason"], "the run did not finish");
    let ended = run.interrupt().exited(3).said("interrupted");
    ended.said("require  not met");
    let result = work_dir.result("run");
    assert_eq!(result["verdict"], "inconclusive");
    assert!(result["apps"][0]["counts"]["pings"].as_u64().unwrap() >= 2);
    assert!(work_dir.read("run/capture.pcapng").len() > 2000);
}
