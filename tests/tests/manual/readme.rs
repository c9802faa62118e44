//! Every command in the README.

use rockfall::Rule;
use rockfall_tests::guest;
use rockfall_tests::netns::Namespace;

use crate::install;
use crate::page::{Page, adapt_command, assert_printed, checkout};

pub(crate) const FIRST_COMMAND: &str = "./x run cm-destroy-hang";
pub(crate) const TEST_COMMAND: &str = "./x test";

/// A namespace with the checkout's examples, and with no peer behind `eth1` and `eth2`.
fn readme_namespace() -> Namespace {
    let net = Namespace::create();
    std::os::unix::fs::symlink(checkout().join("examples"), net.path("examples")).unwrap();
    net.ok(
        "for n in 1 2; do ip link add eth$n type veth peer name far$n; ip link set far$n up; done",
    );
    net
}

fn boots_a_guest(command: &str) -> bool {
    command.contains("--kernel")
}

/// A command that the README says to leave running.
fn keeps_running(command: &str) -> bool {
    let starts = ["rockfall serve ", "rockfall proxy "];
    starts.iter().any(|it| command.starts_with(it)) || command.ends_with("rping -s")
}

/// Runs the commands of one block, and returns how many there were.
fn run_block<'a>(net: &Namespace, commands: impl Iterator<Item = &'a str>) -> usize {
    let (mut count, mut servers) = (0, Vec::new());
    for command in commands {
        count += 1;
        if !keeps_running(command) {
            net.ok(&adapt_command(command));
        } else if command.starts_with("rockfall exec") {
            let server = net.spawn(command);
            net.ok(r#"until rockfall ctl --json stats | grep -q '"exec_listeners":1'; do sleep 0.05; done"#);
            // This server exits when its client does.
            servers.push((server, false));
        } else {
            servers.push((net.start(command.trim_start_matches("rockfall ")), true));
        }
    }
    for (server, needs_interrupt) in servers {
        match needs_interrupt {
            true => server.interrupt().exited(0),
            false => server.wait().exited(0),
        };
    }
    count
}

#[test]
fn the_commands_that_need_no_guest_run() {
    let (readme, net) = (Page::read("README.md"), readme_namespace());
    let mut count = 0;
    for block in readme.blocks().filter(|block| block.language == "sh") {
        let is_tested_elsewhere = |command: &&str| {
            [FIRST_COMMAND, TEST_COMMAND].contains(command)
                || install::COMMANDS.contains(command)
                || boots_a_guest(command)
        };
        count += run_block(&net, block.commands().filter(|it| !is_tested_elsewhere(it)));
    }
    assert!(count >= 10, "only {count} commands were found");
}

#[test]
fn the_example_rules_parse() {
    let readme = Page::read("README.md");
    let rules = readme.blocks().find(|it| it.text.starts_with("drop "));
    for line in rules.unwrap().text.lines() {
        line.split("  ").next().unwrap().parse::<Rule>().unwrap();
    }
}

#[test]
#[ignore = "slow"]
fn the_commands_that_boot_a_guest_run() {
    let (readme, net) = (Page::read("README.md"), readme_namespace());
    let _slot = guest::slots::<1>();
    assert!(readme.text.contains(FIRST_COMMAND));
    let first = net.ok(&adapt_command(&FIRST_COMMAND.replace("./x", "rockfall")));
    let shown = readme.blocks().find(|block| block.language == "text");
    assert_printed(&first, shown.unwrap().text);

    net.ok("rockfall show cm-destroy-hang >mine.toml");
    let blocks = readme.blocks().filter(|block| block.language == "sh");
    let commands = Vec::from_iter(blocks.flat_map(|block| block.commands()));
    let with_guests = commands.into_iter().filter(|it| boots_a_guest(it));
    let (fix_tests, comparisons): (Vec<_>, Vec<_>) =
        with_guests.partition(|it| it.contains("--expect healthy"));
    assert!(!fix_tests.is_empty() && !comparisons.is_empty());
    for command in fix_tests {
        // The kernel that replaces `~/linux` does not have the fix.
        net.run(&adapt_command(command))
            .exited(1)
            .said("(expected healthy)");
    }
    for command in comparisons {
        let results = net.ok(&format!("{} --json", adapt_command(command))).json();
        let verdicts = results.as_array().unwrap().iter().map(|it| &it["verdict"]);
        let kernels = command.matches("--kernel").count();
        assert_eq!(Vec::from_iter(verdicts), vec!["reproduced"; kernels]);
    }
}
