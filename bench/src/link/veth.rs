//! Two network namespaces of the benchmark's own. They reach no other network, and need no root.
//!
//! `a0` and `b0` are a veth pair. So are `a1` and `p0`, and `p1` and `b1`, for a proxy in between.
//! Those named `b` are in the second namespace.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use super::process::Subprocess;
use crate::Result;

/// The kernel's own address on `b0`.
pub(super) const HOST_B: &str = "192.0.2.2";

/// Keeps a namespace alive. Without IPv6, its interfaces send nothing unasked.
const KEEP_ALIVE_SCRIPT: &str =
    "(echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6) 2>/dev/null; echo ready; exec sleep 1d";

pub(super) struct Netns(Subprocess);

pub(super) struct Veth {
    pub(super) a: Netns,
    pub(super) b: Netns,
}

impl Veth {
    pub(super) fn new() -> Result<Self> {
        let mut unshare = Command::new("unshare");
        unshare.args(unless_root(&["--user", "--map-root-user"]));
        let a = Netns::create(unshare).map_err(|cause| {
            format!("{cause}; this needs root, or unprivileged user namespaces")
        })?;
        let mut unshare = a.enter();
        unshare.arg("unshare");
        let b = Netns::create(unshare)?;
        let b_pid = b.0.id();
        a.configure(&format!(
            "ip link add a0 mtu 9000 up type veth peer b0 mtu 9000 netns {b_pid}
             ip link add a1 mtu 9000 up type veth peer p0 mtu 9000
             ip link add p1 mtu 9000 up type veth peer b1 mtu 9000 netns {b_pid}
             ip link set p0 up
             ip address add 192.0.2.1/24 dev a0"
        ))?;
        b.configure(&format!(
            "ip link set lo up; ip link set b0 up; ip link set b1 up; ip address add {HOST_B}/24 dev b0"
        ))?;
        Ok(Self { a, b })
    }
}

impl Netns {
    fn create(mut unshare: Command) -> Result<Self> {
        unshare.arg("--net");
        let owner = Subprocess::start(Subprocess::killed_with_parent(unshare).args([
            "sh",
            "-c",
            KEEP_ALIVE_SCRIPT,
        ]))?;
        Ok(Self(owner.wait_for_output("ready")?))
    }

    fn enter(&self) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(format!("--target={}", self.0.id()));
        nsenter.args(unless_root(&["--user", "--preserve-credentials"]));
        nsenter.arg("--net");
        nsenter
    }

    fn configure(&self, script: &str) -> Result<()> {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}");
        self.start("sh", ["-ec", &script])?.finish().map(drop)
    }

    pub(super) fn start(
        &self,
        program: impl AsRef<Path>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<Subprocess> {
        let mut command = Subprocess::killed_with_parent(self.enter());
        Subprocess::start(command.arg(program.as_ref()).args(arguments))
    }
}

fn unless_root<'a>(arguments: &'a [&'a str]) -> &'a [&'a str] {
    match nix::unistd::geteuid().is_root() {
        true => &[],
        false => arguments,
    }
}
