//! `rockfall lab shell`.

use std::fs;
use std::io::{self, Write};
use std::process::Command;

use nix::unistd::geteuid;
use rockfall_tests::command::{Running, executable, finish, rockfall};
use rockfall_tests::guest;

use crate::fixtures::SmallKernel;

#[test]
fn an_ordinary_user_boots_a_deb_and_pings_rockfall() {
    let small = SmallKernel::new();
    let folder = small.path();
    small.build_deb();
    fs::copy(executable(), folder.join("rockfall")).unwrap();
    small.sh("mkdir -m 777 out; chmod 777 .; echo typed >input");
    let script = "cat >out/file; rping -c -a 192.0.2.1 -C 2 -V -v; echo hello >/dev/kmsg; exit 42";
    let mut command = Command::new("setpriv");
    if geteuid().is_root() {
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    }
    command.args("./rockfall lab shell --kernel small.deb --share out --accel tcg --".split(' '));
    command.args(["sh", "-c", script]).current_dir(folder);
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", folder)
        .env("TMPDIR", folder);
    command.stdin(fs::File::open(folder.join("input")).unwrap());

    let _slot = guest::slots::<1>();
    let finished = finish(&mut command).exited(42).said("] hello\n");
    assert_eq!(finished.stdout.matches("ping data").count(), 2);
    assert_eq!(small.sh("cat out/file"), "typed\n");
}

/// script(1) gives the command a terminal.
#[test]
fn an_interactive_shell_sees_ctl_take_the_link_down_and_obeys_control_keys() {
    guest::kernel("debian-6.1");
    let folder = tempfile::tempdir().unwrap();
    let line = format!(
        "before=$(stty -g); '{}' lab shell --accel tcg; echo status $?; [ $before = $(stty -g) ]",
        executable().display()
    );
    let (input, mut keys) = io::pipe().unwrap();
    let mut command = Command::new("script");
    command.args(["-qec", &line, "/dev/null"]).stdin(input);
    command
        .env("SHELL", "/bin/sh")
        .env("XDG_RUNTIME_DIR", folder.path());
    let _slot = guest::slots::<1>();
    let mut shell = Running::start(&mut command);
    shell.wait_for("Ctrl-] stops the guest");

    let mut ctl = rockfall(["ctl", "link", "down"]);
    finish(ctl.env("XDG_RUNTIME_DIR", folder.path())).exited(0);
    let watch = "until rdma link | grep -q DOWN; do :; done; sh -c 'echo down $((6 * 7)); exec sleep 1000'\r";
    keys.write_all(watch.as_bytes()).unwrap();
    shell.wait_for("down 42");
    keys.write_all(b"\x03").unwrap();
    shell.wait_for("^C");
    keys.write_all(b"echo ended with $?\r").unwrap();
    shell.wait_for("ended with 130");
    keys.write_all(b"\x1d").unwrap();
    shell.wait().exited(0).said("status 3");
}
