//! The examples for continuous integration.

use std::process::Command;

use rockfall_tests::command::finish;
use rockfall_tests::work_dir::WorkDir;

use crate::user::{User, pings};

const WORKFLOW: &str = include_str!("../../../examples/ci/github-actions.yml");

#[test]
fn the_workflows_tests_pass_in_the_sandbox() {
    let user = User::new();
    user.put("sandbox", include_str!("../../../examples/ci/sandbox.sh"));
    user.put("script", include_str!("../../../examples/ci/test.sh"));
    user.ok("install script test.sh; sh sandbox grep Cap /proc/self/status")
        .said("CapBnd:\t0000000000000000");
    let steps = WORKFLOW.lines().filter_map(|it| it.split_once("- run: "));
    let tests = steps.filter(|(_, command)| command.starts_with("rockfall exec"));
    let counts = tests.map(|(_, command)| pings(&user.ok(&format!("sh sandbox {command}"))));
    assert_eq!(Vec::from_iter(counts), [10, 10]);
}

/// actionlint comes from conda-forge.
#[test]
#[ignore = "slow"]
fn the_workflows_pass_actionlint() {
    let work_dir = WorkDir::new();
    work_dir
        .sh("micromamba create -qy -c conda-forge -p ./tools actionlint")
        .exited(0);
    let mut lint = Command::new(work_dir.path("tools/bin/actionlint"));
    lint.args([
        "examples/ci/github-actions.yml",
        ".github/workflows/test.yml",
    ]);
    finish(lint.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))).exited(0);
}
