//! Checks whether this machine can boot a guest, without booting one or using the network.

use crate::guest::{busybox, open_kvm};
use crate::kernel::MirrorUrls;
use crate::tools::{DEPMOD, DPKG_DEB, QEMU, RDMA, XZ, ZSTD};
use crate::{Cache, Kernel, KernelSpec, LabError, Result};

/// The first version with `-netdev stream`.
const OLDEST_QEMU: (u32, u32) = (7, 2);

/// Problems with this machine's architecture and programs that would stop a guest from booting.
pub fn obstacles() -> Vec<LabError> {
    if !cfg!(target_arch = "x86_64") {
        return vec![LabError::Start("guests need an x86-64 machine".into())];
    }
    let tools = [DEPMOD, RDMA, XZ, ZSTD].map(|tool| tool.find().map(drop));
    let all = [check_qemu(), busybox().map(drop)].into_iter().chain(tools);
    all.filter_map(Result::err).collect()
}

fn check_qemu() -> Result<()> {
    let banner = QEMU.command()?.arg("--version").output();
    let banner = banner.map(|output| output.stdout).unwrap_or_default();
    match qemu_version(&String::from_utf8_lossy(&banner)) {
        Some(version) if version >= OLDEST_QEMU => Ok(()),
        found => {
            let show = |(major, minor)| format!("{major}.{minor}");
            let found = found.map_or("gives no version".into(), |it| format!("is {}", show(it)));
            Err(LabError::Start(format!(
                "QEMU {found}; install {} or later",
                show(OLDEST_QEMU)
            )))
        }
    }
}

fn qemu_version(banner: &str) -> Option<(u32, u32)> {
    let (_, version) = banner.split_once("version ")?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// The default kernel if it is in the cache, or `None` if apt knows where to fetch it.
pub fn default_kernel(cache: &Cache) -> Result<Option<Kernel>> {
    let name = KernelSpec::default().to_string();
    let mut cached = Kernel::cached(cache).into_iter();
    match cached.find(|(entry, _)| *entry == name) {
        Some((_, kernel)) => kernel.map(Some),
        None => MirrorUrls::find(&name).and(DPKG_DEB.find()).map(|_| None),
    }
}

/// Fails unless `--accel auto` would try KVM.
pub fn kvm(cache: &Cache) -> Result<()> {
    open_kvm()?;
    match cache.kvm_failed() {
        true => Err(LabError::Start(
            "/dev/kvm opens, but has failed to run a guest; in a virtual machine, turn nested \
             virtualisation on"
                .into(),
        )),
        false => Ok(()),
    }
}
