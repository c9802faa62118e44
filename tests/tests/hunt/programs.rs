//! A hunt in a program under `exec`: the example that ignores a CM event.

use rockfall_tests::output::text;

use crate::{WorkDir, example, only_finding, replay, rules, work_dir_with_example};

fn compile_greeter(work_dir: &WorkDir, flags: &str) {
    let source = example("greeter.c");
    let line = format!("cc -Wall -Wextra -Werror {flags} {source:?} -o greeter -lrdmacm -libverbs");
    work_dir.sh(&line).exited(0);
}

/// A scenario that runs the fixed greeter, and then the shell command `on_error` if that fails.
fn fixed_greeter_with(on_error: &str) -> WorkDir {
    let work_dir = WorkDir::with_scenario(&format!(
        r#"services = ["accept"]
        peer = {{ exec = true }}
        [[step]]
        peer = "ulimit -c 0; ${{here}}/greeter ${{rockfall.ip}} 7471 || {on_error}""#
    ));
    compile_greeter(&work_dir, "-DFIXED");
    work_dir
}

#[test]
fn the_greeters_bug_is_found_and_the_fixed_greeter_passes_the_replay() {
    let work_dir = work_dir_with_example("greeter.toml");
    compile_greeter(&work_dir, "");
    let finding = only_finding(&work_dir, "--on exec --jobs 12");
    assert_eq!(finding["what"], "greeter does not end");
    let rules = rules(&finding);
    assert!(
        rules.len() == 1 && rules[0].starts_with("reject cm.req"),
        "{rules:?}"
    );
    let trial = text(&finding["scenario"]).replace("scenario.toml", "as-found");
    assert!(work_dir.path(&format!("out/{trial}/result.json")).exists());
    compile_greeter(&work_dir, "-DFIXED");
    replay(&work_dir, &finding, "--expect healthy").exited(0);
}

#[test]
#[ignore = "slow"]
fn a_program_that_crashes_on_its_error_path_is_found() {
    let work_dir = fixed_greeter_with("kill -SEGV $$");
    let finding = only_finding(&work_dir, "--jobs 12");
    assert_eq!(finding["what"], "line-6 died of SIGSEGV");
    replay(&work_dir, &finding, "").exited(0).said("reproduced");
}

#[test]
#[ignore = "slow"]
fn the_fixed_program_only_fails_cleanly() {
    let work_dir = work_dir_with_example("greeter.toml");
    compile_greeter(&work_dir, "-DFIXED");
    let hunted = work_dir.ok("hunt scenario.toml --jobs 25");
    hunted.said("nothing found in 100 seeds");
}

/// The program is correct: after an error it waits, as NFS does, and then exits.
#[test]
#[ignore = "slow"]
fn a_program_that_is_only_slow_to_end_is_no_hang() {
    let work_dir = fixed_greeter_with("sleep 60");
    let hunted = work_dir.ok("hunt scenario.toml --jobs 30 --seeds 30");
    hunted
        .said("does not end")
        .said("nothing found in 30 seeds");
}

/// The failure takes 10 s and more to show, and its replay over a minute.
#[test]
#[ignore = "slow"]
fn a_failure_is_kept_if_the_time_ends_before_its_replay_does() {
    let work_dir = fixed_greeter_with("sleep 600");
    let report = work_dir.run("hunt scenario.toml --jobs 30 --for 60s --out out --json");
    let finding = &report.exited(1).json()["findings"][0];
    assert_eq!(finding["replayed"]["runs"], 0);
    let scenario = text(&finding["scenario"]);
    assert!(
        work_dir
            .read(&format!("out/{scenario}"))
            .starts_with(b"format = 1")
    );
}
