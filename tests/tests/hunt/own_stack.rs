//! A hunt finds nothing in rockfall itself, and what hunts have found stays fixed.

use crate::Desk;

#[track_caller]
fn assert_finds_nothing(scenario: &str, seeds: u32) {
    let line = format!("hunt {scenario} --seeds {seeds}");
    let hunted = Desk::with_example("own-stack.toml").run(&line).exited(0);
    hunted.said(&format!("nothing found in {seeds} seeds"));
}

#[test]
fn nothing_is_found_in_a_few_seeds() {
    assert_finds_nothing("lost-reply", 300);
    assert_finds_nothing("story.toml", 200);
    assert_finds_nothing("silent-listener", 30);
    assert_finds_nothing("silent-reboot", 30);
}

#[test]
#[ignore = "slow"]
fn nothing_is_found_in_many_seeds() {
    assert_finds_nothing("lost-reply", 5000);
    assert_finds_nothing("story.toml", 3000);
}

#[test]
fn a_request_may_be_repeated_after_its_stale_reply_was_refused() {
    let desk = Desk::with_example("own-stack.toml");
    let mut run = rockfall_tests::command::rockfall(["run", "story.toml", "--out", "out"]);
    run.args(["--fault", "reboot cm.req dir=out qpns=same"]);
    rockfall_tests::command::Running::start(run.current_dir(&desk.0)).wait();
    let report = desk.run("inspect out/capture.pcapng").exited(0);
    report.said("REJ: reason 10 (stale connection)").said("REQ, 2 times");
}
