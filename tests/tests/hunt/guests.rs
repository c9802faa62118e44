//! A hunt on a real kernel.

use rockfall_tests::guest;
use rockfall_tests::output::{items, text};

use crate::{WorkDir, replay, rules, work_dir_with_example};

#[test]
#[ignore = "slow"]
fn a_teardown_hang_is_found_with_no_hint() {
    let _slot = guest::slots::<1>();
    let work_dir = work_dir_with_example("killed-sender.toml");
    // An earlier seed may meet `mad-without-gid`, which this kernel has too. The hunt then resumes.
    let hunt = || {
        let line = "hunt scenario.toml --on vm --jobs 1 --known-is-new --out out --json";
        let report = work_dir.run(line).exited(1).json();
        items(&report["findings"]).last().unwrap().clone()
    };
    let mut findings = std::iter::repeat_with(hunt).take(3);
    let finding = findings
        .find(|it| it["signature"] != "hang: a dead port")
        .unwrap();
    assert!(
        text(&finding["what"]).starts_with("app outlives SIGKILL, in state D"),
        "{finding:#}"
    );
    assert_eq!(finding["replays"], true, "{finding:#}");
    assert!((1..=2).contains(&rules(&finding).len()), "{finding:#}");
    let control = replay(&work_dir, &finding, "--no-faults");
    control.exited(0).said("healthy");
}

#[test]
fn a_hunt_is_not_resumed_against_rebuilt_modules() {
    // The scenario is skipped on every kernel, so that no guest boots.
    let work_dir =
        WorkDir::with_scenario("peer = { kernel = '99.0..' }\nstep = [{ peer = 'true' }]");
    let kernel = guest::kernel("debian-6.1");
    let (image, modules) = (kernel.image(), kernel.module_folder().unwrap());
    work_dir
        .sh(&format!("cp -rs {modules:?} modules"))
        .exited(0);
    let flags = ["--kernel", image.to_str().unwrap()];
    let hunt = || work_dir.run_with("hunt scenario.toml --out out --modules modules", &flags);
    hunt().exited(3).said("is skipped");
    let mut hunt_state = work_dir.json("out/hunt.json");
    hunt_state["tried"] = 1.into();
    work_dir.write("out/hunt.json", hunt_state.to_string());
    hunt().exited(3).said("is skipped");
    work_dir
        .sh("cd modules/kernel/drivers/block && rm brd.ko && echo new >brd.ko")
        .exited(0);
    hunt().exited(2).said("another build of the modules");
}

#[test]
fn guests_are_traced_and_are_shared_only_if_the_steps_work_twice() {
    guest::kernel("debian-6.1");
    let _slot = guest::slots::<1>();
    let work_dir = WorkDir::with_scenario(
        "services = ['rping']
        step = [{ peer = 'mkdir /run/once && rping -c -a ${rockfall.ip} -C 1' }]",
    );
    for (scenario, conclusion) in [
        (
            "cm-churn --out out",
            "that works, so trials share their guests",
        ),
        ("scenario.toml", "-again fails"),
    ] {
        let mut hunt = work_dir.start(&format!("hunt {scenario} --accel tcg --jobs 1"), &[]);
        hunt.wait_for("to try");
        hunt.interrupt().said(conclusion);
    }
    let report = work_dir.json("out/hunt.json");
    let is_reached = |name| items(&report["reached"]["functions"]).any(|it| it == name);
    // The workload connects over RC, and never asks for a UD service.
    assert!(is_reached("ib_send_cm_req") && !is_reached("ib_send_cm_sidr_req"));
}

#[test]
#[ignore = "slow"]
fn a_known_bug_is_counted_and_the_hunt_goes_on() {
    let _slot = guest::slots::<2>();
    let work_dir = WorkDir::new();
    let line = "hunt cm-churn --kernel debian-6.12.122 --seeds 8 --keep-going --out out --json";
    let report = work_dir.run(line).exited(1).json();
    let mut known = items(&report["known"]);
    let bounce = known.find(|it| it["name"] == "interface-bounce").unwrap();
    assert_eq!(report["tried"], 8);
    let evidence = work_dir.result(&format!("out/{}", text(&bounce["evidence"])));
    assert_eq!(evidence["recovery"]["ports"][0]["qp1_in_error"], true);
}
