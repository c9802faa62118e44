//! The tutorial, from top to bottom.
//!
//! A `console` block's commands must exit 0 and print what it shows, and a `toml` block is saved
//! under the name on its first line.

use rockfall_tests::guest;
use rockfall_tests::work_dir::WorkDir;

use crate::page::{Page, adapt_command, assert_printed, checkout};

/// Runs the commands that `should_run` accepts, and returns how many were in `console` blocks.
fn run_tutorial(should_run: impl Fn(&str) -> bool) -> usize {
    let (tutorial, work_dir) = (Page::read("docs/tutorial.md"), WorkDir::new());
    std::os::unix::fs::symlink(checkout().join("examples"), work_dir.path("examples")).unwrap();
    let mut count = 0;
    for block in tutorial.blocks() {
        let text = format!("\n{}", block.text);
        match block.language {
            "toml" => work_dir.write(&block.text.lines().next().unwrap()[2..], block.text),
            "console" => {
                let steps = text.split("\n$ ").skip(1);
                let steps = steps.map(|step| step.split_once('\n').unwrap_or((step, "")));
                for (command, shown) in steps.filter(|(command, _)| should_run(command)) {
                    assert_printed(&work_dir.sh(&adapt_command(command)).exited(0), shown);
                    count += 1;
                }
            }
            // These commands test a fix, which the kernel that replaces `~/linux` does not have.
            "sh" => {
                for command in block.commands().filter(|command| should_run(command)) {
                    let unfixed = work_dir.sh(&adapt_command(command)).exited(1);
                    unfixed.said("(expected healthy)");
                }
            }
            _ => {}
        }
    }
    count
}

#[test]
fn the_steps_that_need_no_guest_print_what_the_tutorial_shows() {
    assert!(run_tutorial(|command| !command.contains("rockfall run ")) >= 3);
}

#[test]
#[ignore = "slow"]
fn every_step_prints_what_the_tutorial_shows() {
    let _slot = guest::slots::<1>();
    assert!(run_tutorial(|_| true) >= 7);
}
