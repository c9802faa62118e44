//! Builds the probe in `edges/`, and reads what its cases observed.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use rockfall_tests::command::{Finished, finish};

use crate::user::User;

/// Each case's name, and what it observed.
pub(crate) type Observations = BTreeMap<String, String>;

/// The files whose cases can run on any device, and with any rdma-core.
pub(crate) const COMPARED: [&str; 4] = ["cm", "memory", "objects", "work"];

static PROGRAMS: LazyLock<[(&str, Vec<u8>); 2]> = LazyLock::new(|| {
    [
        ("edges", build(&COMPARED, &[])),
        ("alone", build(&["alone"], &[])),
    ]
});

pub(crate) fn build(files: &[&str], flags: &[String]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let files = files.iter().chain(&["main", "fixtures"]);
    let mut compiler = Command::new("cc");
    (compiler.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/exec/edges")))
        .args(["-Wall", "-Werror", "-pthread", "-o"])
        .arg(&program)
        .args(files.map(|name| format!("{name}.c")))
        .args(flags)
        .args(["-libverbs", "-lrdmacm"]);
    finish(&mut compiler).exited(0);
    std::fs::read(program).unwrap()
}

/// Installs a program for the user, as a copy. A file that this process wrote may still be open in
/// another thread's child, and running that file would fail with `ETXTBSY`.
pub(crate) fn install(user: &User, name: &str, program: &[u8]) {
    user.put_bytes("program", program);
    user.ok(&format!("install program {name}"));
}

/// A user who has `./edges`, and `./alone` with the cases that only `exec` runs.
pub(crate) fn user() -> User {
    let (programs, user) = (&*PROGRAMS, User::new());
    for (name, program) in programs {
        install(&user, name, program);
    }
    user
}

#[track_caller]
pub(crate) fn parse(output: &str) -> Observations {
    let case = |line: &str| {
        let (name, observed) = line.split_once(':').unwrap_or_else(|| panic!("{line:?}"));
        (name.to_owned(), observed.trim_start().to_owned())
    };
    output.lines().map(case).collect()
}

/// Runs `command` on the cases that `expected` names, and asserts that each prints its line.
#[track_caller]
pub(crate) fn assert_observes(user: &User, command: &str, expected: &[&str]) -> Finished {
    let expected = parse(&expected.join("\n"));
    let names = Vec::from_iter(expected.keys().map(String::as_str)).join(" ");
    let finished = user.ok(&format!("{command} {names}"));
    let mut observed = parse(&finished.stdout);
    // A name also selects every case that has the name as a prefix.
    observed.retain(|name, _| expected.contains_key(name));
    assert_eq!(observed, expected);
    finished
}
