//! Each way to install gives a rockfall that works for an ordinary user, away from the checkout.
//!
//! Each builds a release. `cargo install` takes the last commit, and not the working tree.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;

use rockfall_tests::guest;
use rockfall_tests::work_dir::WorkDir;

use crate::page::{Page, checkout};

const PACKAGE: &str = "./x package";
/// Never run: the test unpacks the .deb instead, so that the system is not changed.
const APT: &str = "sudo apt install ./target/debian/rockfall_*.deb";
const CARGO: &str = r#"cargo install --locked --git "file://$PWD" rockfall"#;
/// The installation commands, as the README gives them.
pub(crate) const COMMANDS: [&str; 3] = [PACKAGE, APT, CARGO];

const NOBODY: u32 = 65_534;

/// Runs a script in the checkout with no timeout, as builds are slow. `$1` is the work directory.
#[track_caller]
pub(crate) fn in_checkout(work_dir: &WorkDir, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script, "sh"]).arg(work_dir.folder());
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or(checkout().join("target").into());
    shell.env("CARGO_TARGET_DIR", target);
    let output = shell.current_dir(checkout()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout
}

/// Uses the rockfall in the work directory's `usr/bin`, with a home that has no kernel yet.
fn use_as_a_new_user(work_dir: &WorkDir) {
    let home = work_dir.path("home");
    fs::create_dir(&home).unwrap();
    fs::set_permissions(work_dir.folder(), PermissionsExt::from_mode(0o755)).unwrap();
    let mut user = String::new();
    if nix::unistd::geteuid().is_root() {
        chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        user = format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups");
    }
    let run = |arguments: &str| {
        work_dir
            .sh(&format!(
                r#"bin=$PWD/usr/bin; cd home; unset ROCKFALL_CACHE XDG_CACHE_HOME
            HOME=$PWD XDG_RUNTIME_DIR=$PWD TMPDIR=$PWD {user} "$bin/rockfall" {arguments}"#
            ))
            .exited(0)
    };
    run("doctor").said("will be fetched");
    run("run lost-reply").said("reproduced");
    run("exec -- ibv_devinfo").said("PORT_ACTIVE");
    let _slot = guest::slots::<1>();
    run("run cm-destroy-hang --accel tcg").said("reproduced on Linux");
}

#[test]
fn the_readme_has_the_tested_installation_commands() {
    let readme = Page::read("README.md");
    assert!(COMMANDS.iter().all(|it| readme.text.contains(it)));
}

#[test]
#[ignore = "slow"]
fn the_deb_works() {
    let work_dir = WorkDir::new();
    let script =
        format!(r#"deb=$({PACKAGE}); dpkg-deb -x "$deb" "$1"; dpkg-deb -f "$deb" Recommends"#);
    assert!(in_checkout(&work_dir, &script).contains("qemu-system-x86"));
    for file in [
        "man/man1/rockfall-run.1.gz",
        "bash-completion/completions/rockfall",
        "doc/rockfall/docs/tutorial.md",
    ] {
        assert!(work_dir.path("usr/share").join(file).exists(), "{file}");
    }
    use_as_a_new_user(&work_dir);
}

#[test]
#[ignore = "slow"]
fn cargo_install_works() {
    let work_dir = WorkDir::new();
    in_checkout(&work_dir, &format!(r#"{CARGO} --root "$1/usr""#));
    assert_eq!(work_dir.path("usr/bin").read_dir().unwrap().count(), 1);
    use_as_a_new_user(&work_dir);
}

#[test]
#[ignore = "slow"]
fn every_crate_builds_from_its_package() {
    // In the checkout's target folder, this would replace the programs that the other tests run.
    in_checkout(
        &WorkDir::new(),
        r#"cargo package --locked --workspace --allow-dirty --target-dir "$1""#,
    );
}
