//! The manual's commands on whole systems: a fresh Debian 13, and the machines of the Vagrantfile.
//!
//! Making those systems needs root.

use rockfall_tests::guest;
use rockfall_tests::output::assert_has;
use rockfall_tests::work_dir::WorkDir;

use crate::install::in_checkout;
use crate::page::Page;
use crate::readme::{FIRST_COMMAND, TEST_COMMAND};

const IN_NAMESPACES: &str = "unshare --mount --pid --fork --kill-child --mount-proc";
const SCRIPTS: &str = "tests/tests/manual";

/// This also shows that `./x` installs all that it needs.
#[test]
#[ignore = "slow"]
fn the_first_two_commands_work_on_a_fresh_debian_13() {
    let _slots = guest::slots::<2>();
    let commands = format!("{FIRST_COMMAND}; {TEST_COMMAND}");
    let script = format!(r#"{IN_NAMESPACES} {SCRIPTS}/fresh-system.sh trixie "$1" '{commands}'"#);
    let output = in_checkout(&WorkDir::new(), &script);
    assert_has(&output, "reproduced on Linux");
    assert_has(&output, "test result: ok");
}

#[test]
#[ignore = "slow"]
fn the_vagrant_machines_reproduce_the_hang_and_its_control_is_healthy() {
    let page = Page::read("docs/remote.md");
    let block = page.blocks().find(|it| it.text.contains("vagrant up"));
    let (on_host, in_machine) = block
        .unwrap()
        .text
        .split_once("vagrant ssh rockfall\n")
        .unwrap();
    let (package, on_host) = on_host.split_once('\n').unwrap();
    let (setup, run) = in_machine.trim_end().split_once('\n').unwrap();
    let work_dir = WorkDir::new();
    // The control runs second, and so also shows that the peer's QP 1 has survived.
    work_dir.write(
        "script",
        format!(
            "{on_host}vagrant ssh rockfall -- sh -e <<'END'
             ssh-keyscan 198.51.100.2 >>.ssh/known_hosts
             {setup}
             {run} --yes </dev/null
             {run} --yes --no-faults </dev/null\nEND"
        ),
    );
    let _slots = guest::slots::<2>();
    let script = format!(
        r#"deb=$({package})
        mkdir -p "$1/target/debian"; cp "$deb" "$1/target/debian"
        cp -r --parents Vagrantfile lab/vagrant "$1"
        {SCRIPTS}/make-box.sh "$1/box"
        {IN_NAMESPACES} --net {SCRIPTS}/vagrant.sh "$1" script"#
    );
    let output = in_checkout(&work_dir, &script);
    assert_has(&output, "reproduced on Linux");
    assert_has(&output, "healthy on Linux");
}
