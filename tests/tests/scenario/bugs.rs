//! Known bugs on builds with and without them, and what a run offers to debug one.

use rockfall_tests::guest;
use rockfall_tests::output::{assert_has, items, text};

use crate::{WorkDir, run_expecting};

const PROVE_ONCE: &str = "prove --repeat 1 --accel tcg --out out";

#[test]
fn an_oops_is_proved_against_its_fix_and_has_a_report_for_a_mail() {
    let (work_dir, _slots) = (WorkDir::new(), guest::slots::<2>());
    let table = work_dir.ok(&format!("{PROVE_ONCE} rds-id-freed")).stdout;
    assert_has(&table, "| `rds-id-freed` | rds | Fixed by 98d446b7c013 |");
    assert_has(&table, "1 of 1 bug proved");
    let mail = work_dir.text("out/rds-id-freed-affected/report.txt");
    for part in [
        "Subject: [BUG] rds: ",
        "slub_debug=FZP",
        "ip link set eth0 mtu 340",
        "RIP: 0010:rdma_disconnect+",
        "---[ end trace",
        "lqpn 1 type GSI",
        "hw_counters/sent_pkts:",
        "rockfall run rds-id-freed ",
    ] {
        assert_has(&mail, part);
    }
    assert!(!work_dir.path("out/rds-id-freed-fixed/report.txt").exists());
}

#[test]
fn affected_and_fixed_choose_a_build_on_each_side_of_a_regression() {
    let line = "one-slow-peer --kernel affected --kernel fixed --json";
    let results = WorkDir::new().boot::<1>(line).exited(0).json();
    let verdicts = items(&results).map(|it| [&it["verdict"], &it["expected"]].map(text));
    assert!(verdicts.eq([["reproduced"; 2], ["healthy"; 2]]));
    assert_ne!(results[0]["kernel"]["name"], results[1]["kernel"]["name"]);
}

#[test]
fn a_kernel_that_cannot_be_chosen_is_refused_with_the_reason() {
    for (line, words) in [
        ("run rtu-lost --kernel fixed", "give it a [bug] table"),
        ("prove rtu-lost", "give it a [bug] table"),
        (
            "run rtu-lost --kernel debian-6.12.9..6.12.8",
            "ends before it starts",
        ),
        (
            "run rtu-lost drep-lost --kernel debian-6.1..6.12",
            "one scenario",
        ),
        (
            "run rtu-lost --kernel debian-6.1..6.12 --no-faults",
            "is bisected",
        ),
        ("hunt cm-churn --kernel affected", "only `run`"),
        ("lab shell --kernel debian-6.1..6.12", "only `run`"),
        ("run lost-reply --keep", "--keep is for guests"),
        ("run lost-reply --detect all", "--detect is for guests"),
    ] {
        let work_dir = WorkDir::new();
        work_dir.run(line).exited(2).said(words);
        assert!(!work_dir.path("runs").exists(), "{line}");
    }
}

#[test]
fn keep_gives_a_shell_before_the_fault_is_healed_and_the_run_then_goes_on() {
    let _slot = guest::slots::<1>();
    let work_dir = WorkDir::with_scenario(
        r#"step = [
            { peer = "echo hung >/run/state" },
            { start = "app", peer = "exit 7" },
            { wait = { process = "app", running = false } },
            { peer = "echo healed >/run/state && test -e /run/visited" },
        ]
        symptom = [{ process = "app", exit = 7 }]"#,
    );
    let shell = "echo 'echo state=$(cat /run/state); touch /run/visited'";
    let run = work_dir.sh(&format!(
        "{shell} | rockfall run scenario.toml --keep --accel tcg"
    ));
    run.exited(0).said("state=hung").said("reproduced");
}

#[test]
#[ignore = "slow"]
fn every_known_bug_is_proved_and_is_in_the_manual() {
    let manual = include_str!("../../../docs/bugs.md");
    let rows = |text: &str| {
        let rows = text.lines().filter(|line| line.contains(": reproduced"));
        Vec::from_iter(rows.map(|row| Vec::from_iter(row.split(" | ").take(3)).join(" ")))
    };
    let (work_dir, _slots) = (WorkDir::new(), guest::slots::<2>());
    let mut prove = work_dir.start(PROVE_ONCE, &[]);
    // All the bugs together take longer than one wait may.
    for row in rows(manual) {
        prove.wait_for(&format!("{}, control: ", row.split('`').nth(1).unwrap()));
    }
    let table = prove.wait().exited(0).stdout;
    assert!(rows(&table).len() >= 10);
    assert_eq!(rows(&table), rows(manual));
}

#[test]
#[ignore = "slow"]
fn bisecting_finds_the_build_that_left_qp_1_in_error() {
    let run = WorkDir::new().boot::<1>("interface-bounce --kernel debian-6.12.107..6.12.122");
    (run.exited(0)).said("between debian-6.12.118 (healthy) and debian-6.12.121 (reproduced)");
}

#[test]
#[ignore = "slow"]
fn an_early_command_hangs_the_iser_target_in_ib_drain_sq() {
    let line = "isert-early-command --kernel debian-6.12.107";
    run_expecting::<2>(&format!("{line} --expect reproduced"), "reproduced");
    // This build does not hang, but so many logouts meet the bug of isert-logout-unacked.
    let fixed = WorkDir::new().boot::<2>("isert-early-command --kernel debian-6.12.111 --json");
    let result = fixed.json();
    assert_eq!(result["checks"][0]["seen"], "never seen there");
    assert!(items(&result["processes"]).any(|it| it["name"] == "logins" && it["exit"] == 0));
    for finding in items(&result["findings"]) {
        assert!(finding["title"].to_string().contains("iscsit_release_cmd"));
    }
}

#[test]
#[ignore = "slow"]
fn a_guest_that_panics_leaves_a_vmcore() {
    let work_dir = WorkDir::with_scenario(
        r#"step = [{ peer = "echo c >/proc/sysrq-trigger" }]
        symptom = [{ kernel = "panic" }]"#,
    );
    (work_dir
        .boot::<1>("scenario.toml --vmcore --memory 512M --out out")
        .exited(0))
    .said("drgn -c out/vmcore");
    let vmcore = work_dir.read("out/vmcore");
    assert!(vmcore.starts_with(b"\x7fELF") && vmcore.len() > 512 << 20);
    assert!(vmcore[..1 << 14].windows(10).any(|it| it == b"OSRELEASE="));
}

#[test]
#[ignore = "slow"]
fn each_workload_is_healthy_on_the_default_and_the_newest_kernel() {
    // The newest kernel's bug in rds-io's teardown has a test of its own, below.
    for (names, kernel, count) in [
        ("nvme-io nfs-io iser-io rds-io cm-churn", "debian-6.1", 5),
        ("nvme-io nfs-io iser-io cm-churn", "debian-latest", 4),
    ] {
        let line = format!("{names} --kernel {kernel} --json");
        let results = WorkDir::new().boot::<2>(&line).exited(0).json();
        let healthy = items(&results).filter(|it| it["verdict"] == "healthy");
        assert_eq!(healthy.count(), count);
    }
}

#[test]
#[ignore = "slow"]
fn unloading_rds_with_a_connection_warns_on_linux_7_3() {
    let line = "rds-unload-leak --kernel debian-7.3.8";
    run_expecting::<2>(&format!("{line} --expect reproduced"), "reproduced");
    run_expecting::<2>(&format!("{line} --no-faults"), "healthy");
    run_expecting::<2>("rds-unload-leak --kernel debian-6.12.122", "healthy");
}

#[test]
#[ignore = "slow"]
fn a_mad_without_a_route_stops_qp_1_on_linux_6_1() {
    let line = "mad-without-gid --set event=interface-down --kernel debian-6.1";
    run_expecting::<1>(line, "reproduced");
    run_expecting::<1>(&format!("{line} --no-faults"), "healthy");
}

#[test]
#[ignore = "slow"]
fn the_bugs_that_hunts_found_are_reproduced_and_their_controls_are_healthy() {
    for name in [
        "rxe-drain-lockup",
        "rxe-read-without-first",
        "nfs-dreq-not-sent",
        "iser-dreq-not-sent",
        "iser-logout-link-down",
        "isert-removed-in-session",
        "mad-without-gid",
    ] {
        let line = format!("{name} --kernel debian-7.3.8");
        run_expecting::<2>(&line, "reproduced");
        run_expecting::<2>(&format!("{line} --no-faults"), "healthy");
    }
}
