//! Small kernel packages and mirrors made from the cached kernel, and a search for live processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rockfall_lab::Kernel;
use rockfall_tests::command::{TIMEOUT, finish, rockfall};
use rockfall_tests::guest;

use crate::mirror::LabFolder;

const BOOT_MODULES: &str = "virtio_pci virtio_console virtio_net 9p 9pnet_virtio overlay crc32_generic \
                       rdma_rxe rdma_ucm";

/// A folder with a `qemu-system-x86_64` script, which runs these `sh` lines and then the real QEMU.
/// The folder is also a kernel cache that has `debian-6.1`.
pub(crate) fn folder_with_qemu_wrapper(lines: &str) -> LabFolder {
    let cached_kernel_folder = guest::kernel("debian-6.1").image().with_file_name("");
    let script = format!(
        r#"mkdir kernels; ln -s '{}' kernels/debian-6.1
        cat >qemu-system-x86_64 <<END
#!/bin/sh
{lines}
exec $(command -v qemu-system-x86_64) "\$@"
END
        chmod +x qemu-system-x86_64"#,
        cached_kernel_folder.display()
    );
    let folder = LabFolder::new();
    folder.sh(&script);
    folder
}

/// A rockfall command whose arguments are `line`, split at spaces. The command uses the QEMU script
/// and the cache in `folder`, which comes from [`folder_with_qemu_wrapper`].
pub(crate) fn rockfall_with_qemu_wrapper(folder: &Path, line: &str) -> Command {
    let mut command = rockfall(line.split(' '));
    command.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    command.envs([("ROCKFALL_CACHE", folder), ("XDG_RUNTIME_DIR", folder)]);
    command
}

/// Runs a script in `folder` on this machine, and returns its standard output. It must succeed.
#[track_caller]
pub(crate) fn sh(folder: &Path, script: &str) -> String {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}");
    let mut command = Command::new("sh");
    command.args(["-ec", &script]).current_dir(folder);
    finish(&mut command).exited(0).stdout
}

/// A folder whose `root/` has the files of `debian-6.1`, with only the modules that a boot needs.
pub(crate) struct SmallKernel {
    folder: LabFolder,
    pub(crate) kernel: Kernel,
}

impl std::ops::Deref for SmallKernel {
    type Target = LabFolder;

    fn deref(&self) -> &LabFolder {
        &self.folder
    }
}

impl SmallKernel {
    pub(crate) fn new() -> Self {
        let (folder, kernel) = (LabFolder::new(), guest::kernel("debian-6.1"));
        let cached_kernel_folder = kernel.image().parent().unwrap().display();
        let release = &kernel.build().release;
        let script = format!(
            r#"root=$PWD/root
            mkdir -p root/boot
            cd "{cached_kernel_folder}"
            cp bzImage "$root/boot/vmlinuz-{release}"
            modprobe -C /dev/null -d . -S {release} --show-depends -a {BOOT_MODULES} |
                grep -o 'lib/modules/[^ ]*' | sort -u | xargs cp --parents -t "$root"
            cp --parents -t "$root" lib/modules/{release}/modules.builtin*"#
        );
        folder.sh(&script);
        Self { folder, kernel }
    }

    pub(crate) fn release(&self) -> &str {
        &self.kernel.build().release
    }

    pub(crate) fn build_deb(&self) -> PathBuf {
        let script = format!(
            r"mkdir -m 755 root/DEBIAN
            echo CONFIG_PVH=y >root/boot/config-{}
            printf '%s\n' 'Package: linux-image-small' 'Version: 1' 'Architecture: amd64' \
                'Maintainer: none' 'Description: small' >root/DEBIAN/control
            dpkg-deb -Znone --root-owner-group -b root small.deb
            rm -r root/DEBIAN root/boot/config-*",
            self.release()
        );
        self.sh(&script);
        self.path().join("small.deb")
    }

    /// Builds an RPM with Fedora's layout, in which the image is in the modules' folder.
    pub(crate) fn build_rpm(&self) -> PathBuf {
        let script = format!(
            r#"mv root/boot/vmlinuz-* root/lib/modules/{}/vmlinuz
            printf '%s\n' 'Name: small' 'Version: 1' 'Release: 1' 'Summary: small' 'License: none' \
                'AutoReqProv: no' %description %files /lib >small.spec
            rpmbuild -bb --quiet --buildroot "$PWD/root" -D "_topdir $PWD" -D "_dbpath $PWD/db" \
                -D '_binary_payload w1.zstdio' -D '_build_id_links none' small.spec
            mv RPMS/*/*.rpm small.rpm"#,
            self.release()
        );
        self.sh(&script);
        self.path().join("small.rpm")
    }

    /// Moves the files to where `make` would leave them, and returns that tree.
    pub(crate) fn make_build_tree(&self) -> PathBuf {
        let script = r"mv root/lib/modules/*/kernel tree
            sed 's|^kernel/||' root/lib/modules/*/modules.builtin >tree/modules.builtin
            mkdir -p tree/arch/x86/boot
            mv root/boot/vmlinuz-* tree/arch/x86/boot/bzImage
            cd tree
            find . -name '*.ko' | sed 's|^./||; s|ko$|o|' >modules.order";
        self.sh(script);
        self.path().join("tree")
    }

    /// A small kernel that its folder's mirror offers as `debian-6.1`.
    pub(crate) fn on_a_mirror() -> Self {
        let (small, name) = (Self::new(), "linux-image-6.1.0-1-amd64");
        small.list_package("bookworm", name, "6.1.1-1", "kmod", &small.build_deb());
        small
    }
}

/// The live processes whose program is `name` and whose arguments name a file in `folder`.
pub(crate) fn pids_of(name: &str, folder: &Path) -> Vec<i32> {
    let is_wanted = |pid: &i32| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let program = line.split('\0').next().unwrap();
        program.ends_with(name) && line.contains(folder.to_str().unwrap())
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(is_wanted).collect()
}

pub(crate) fn qemu_pids(folder: &Path) -> Vec<i32> {
    pids_of("qemu-system-x86_64", folder)
}

/// Polls until the condition holds, and panics after `TIMEOUT`.
#[track_caller]
pub(crate) fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}
