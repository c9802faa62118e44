//! An isolated network namespace for one test. It needs no root.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::command::{Finished, Running, executable, finish};

/// A namespace with only its loopback interface, and a folder in which its programs run.
///
/// Those programs find the command under test as `rockfall`, and `rockfall ctl` sees only the
/// instances in this namespace.
pub struct Namespace {
    /// Keeps the namespace alive until its standard input closes, however the test ends.
    owner: Child,
    folder: TempDir,
}

impl Namespace {
    /// Creates a namespace, and brings its loopback interface up.
    #[track_caller]
    pub fn create() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args(omitted_for_root(&["--user", "--map-root-user"]));
        unshare.args(["--net", "sh", "-c", "echo; exec cat"]);
        let mut owner = unshare
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let entered = owner.stdout.as_mut().unwrap().read_exact(&mut [0]);
        entered.expect("this test needs root, or unprivileged user namespaces");
        let namespace = Self {
            owner,
            folder: tempfile::tempdir().unwrap(),
        };
        std::fs::create_dir(namespace.path("bin")).unwrap();
        std::os::unix::fs::symlink(executable(), namespace.path("bin/rockfall")).unwrap();
        namespace.ok("ip link set lo up");
        namespace
    }

    /// A path in the namespace's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file that names the namespace, for a guest's TAP.
    pub fn file(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.owner.id()).into()
    }

    /// Writes a file in the namespace's folder.
    #[track_caller]
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Starts one shell command in the background. It replaces the shell, so signals reach it.
    #[track_caller]
    pub fn spawn(&self, line: &str) -> Running {
        Running::start(&mut self.shell(&format!("exec {line}")))
    }

    /// Starts `rockfall` with these arguments, and waits until it prints `ready: `.
    #[track_caller]
    pub fn start(&self, arguments: &str) -> Running {
        let mut running = self.spawn(&format!("rockfall {arguments}"));
        running.wait_for("ready: ");
        running
    }

    /// Runs a shell script to its end, or to its first failure.
    #[track_caller]
    pub fn run(&self, script: &str) -> Finished {
        finish(&mut self.shell(script))
    }

    /// Runs a shell script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> Finished {
        self.run(script).exited(0)
    }

    /// Runs `rockfall ctl --json`, which must succeed, and returns its reply.
    #[track_caller]
    pub fn ctl(&self, arguments: &str) -> Value {
        self.ok(&format!("rockfall ctl --json {arguments}")).json()
    }

    fn shell(&self, script: &str) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(format!("--target={}", self.owner.id()));
        nsenter.args(omitted_for_root(&["--user", "--preserve-credentials"]));
        nsenter.args(["--net", "sh", "-ec", script]);
        let (bin_folder, inherited) = (self.path("bin"), std::env::var("PATH").unwrap());
        nsenter.env(
            "PATH",
            format!("{}:{inherited}:/usr/sbin:/sbin", bin_folder.display()),
        );
        nsenter.env("XDG_RUNTIME_DIR", self.folder.path());
        nsenter.current_dir(&self.folder).stdin(Stdio::null());
        nsenter
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.owner.wait();
    }
}

fn omitted_for_root<'a>(arguments: &'a [&'a str]) -> &'a [&'a str] {
    if nix::unistd::geteuid().is_root() {
        &[]
    } else {
        arguments
    }
}

/// The full path of one of the repository's examples, quoted for a shell.
pub fn example(name: &str) -> String {
    let path = format!("{}/../examples/{name}", env!("CARGO_MANIFEST_DIR"));
    format!("'{}'", path.replace('\'', r"'\''"))
}
