//! Getting a kernel from a mirror, a package, a folder or a build tree, and each way that fails.

use std::fs;
use std::path::Path;
use std::process::Command;

use rockfall_tests::command::{Finished, Running, executable, finish, rockfall};
use rockfall_tests::guest;
use rockfall_tests::output::assert_has;
use rockfall_tests::work_dir::WorkDir;

use crate::fixtures::{SmallKernel, sh};

const FETCH: [&str; 4] = ["lab", "kernels", "--fetch", "debian-6.1"];

fn cache_entries(small: &SmallKernel) -> String {
    small.sh("ls -A cache/kernels | sed '/lock$/d'")
}

#[test]
fn two_labs_that_want_one_kernel_download_it_once() {
    let small = SmallKernel::on_a_mirror();
    let labs = [(); 2].map(|()| Running::start(rockfall(FETCH).envs(small.environment())));
    let labs = labs.map(|lab| lab.wait().exited(0).said(small.release()));
    let downloaded = |lab: &&Finished| lab.stderr.contains("downloading linux-image-6.1");
    assert_eq!(labs.iter().filter(downloaded).count(), 1);
    assert_eq!(cache_entries(&small), "debian-6.1\ndebian-6.1.1\n");

    let list = || small.run_lab_kernels(&["--json"]).exited(0).json()["kernels"].take();
    assert_eq!(list()[0]["build"], "debian-6.1.1");
    assert_eq!(list()[1]["release"], small.release());
    small.sh("truncate -s 1M cache/kernels/debian-6.1/bzImage");
    assert_eq!(list()[1]["state"], "damaged");
    let damaged = small.fetch("debian-6.1").exited(3).said("is cut short");
    damaged.said("to get it again, remove ");
}

#[test]
fn a_damaged_download_is_refused_and_not_kept() {
    let small = SmallKernel::on_a_mirror();
    small.sh("echo rot | dd of=mirror/small.deb bs=1 seek=99999 conv=notrunc");
    // apt 3 gives no reason when its `copy:` method meets a wrong checksum.
    let [(name, url), cache, apt] = small.environment();
    let mirror = (name, url.replacen("copy:", "file:", 1));
    let refused = finish(rockfall(FETCH).envs([mirror, cache, apt])).exited(3);
    refused.said("the download of linux-image-6.1.0-1-amd64 is damaged; try again");
    assert_eq!(cache_entries(&small), "");
}

#[test]
fn a_mirror_that_is_absent_or_unsigned_is_refused() {
    let small = SmallKernel::on_a_mirror();
    let [mirror, cache, _] = small.environment();
    let unsigned = finish(rockfall(FETCH).envs([mirror, cache])).exited(3);
    unsigned.said("cannot read Debian's package lists");
    small.sh("rm -r mirror");
    let absent = small.fetch("debian-6.1").exited(3);
    absent.said("set ROCKFALL_DEBIAN_MIRROR to another mirror");
}

/// The three sizes fill up during the download, the unpacking and the decompression, in turn.
#[test]
fn a_full_disk_is_named_as_the_cause() {
    let small = SmallKernel::on_a_mirror();
    for size in ["1M", "20M", "50M"] {
        let script = r#"mkdir -p cache; mount -t tmpfs -o size=$0 cache cache && exec "$@""#;
        let mut command = Command::new("unshare");
        command
            .args(["-rm", "sh", "-c", script, size])
            .arg(executable())
            .args(FETCH);
        command.envs(small.environment()).current_dir(small.path());
        finish(&mut command)
            .exited(3)
            .said("is full; free some space");
    }
}

#[test]
fn an_rpm_is_unpacked_and_a_damaged_package_is_refused() {
    let small = SmallKernel::new();
    let (deb, rpm) = (small.build_deb(), small.build_rpm());
    let kernel = small.obtain(&rpm).unwrap();
    assert_eq!(kernel.build().version, small.kernel.build().version);
    let index = fs::read_to_string(kernel.module_folder().unwrap().join("modules.dep"));
    assert!(index.unwrap().contains("rdma_rxe.ko: "));

    small.sh("truncate -s 2M small.deb small.rpm");
    for package in [deb, rpm] {
        assert_has(small.obtain(package).unwrap_err(), "the package is damaged");
    }
}

/// Boots the kernel with `command`, which runs rockfall. The guest must reload a module and rping
/// rockfall.
#[track_caller]
fn assert_boots(mut command: Command, kernel: &str, release: &str, folder: &Path) {
    let script =
        "uname -r && rmmod rdma_ucm && modprobe rdma_ucm && rping -c -a 192.0.2.1 -C 2 -Vv";
    command.args(["lab", "shell", "--accel", "tcg", "--kernel", kernel]);
    command.args(["--", "sh", "-c", script]).current_dir(folder);
    command.envs([("ROCKFALL_CACHE", folder), ("XDG_RUNTIME_DIR", folder)]);
    let _slot = guest::slots::<1>();
    let stdout = finish(&mut command).exited(0).stdout;
    assert_eq!(stdout.lines().next(), Some(release));
    assert_eq!(stdout.matches("ping data").count(), 2);
}

#[test]
#[ignore = "slow"]
fn an_rpm_boots() {
    let small = SmallKernel::new();
    small.build_rpm();
    let command = Command::new(executable());
    assert_boots(command, "small.rpm", small.release(), small.path());
}

#[test]
#[ignore = "slow"]
fn a_folder_of_unpacked_packages_boots() {
    let small = SmallKernel::new();
    small.sh("cd root; mkdir usr; mv lib usr");
    let command = Command::new(executable());
    assert_boots(command, "root", small.release(), small.path());
}

/// A mount namespace makes Debian's kernel look installed, and makes `/proc` name it as running.
#[test]
#[ignore = "slow"]
fn the_host_kernel_boots() {
    const INSTALL: &str = r#"
        mkdir layers; mount -t tmpfs layers layers; mkdir layers/upper layers/work
        [ -d /lib/modules ] || {
            mount -t overlay -o lowerdir=/lib,upperdir=layers/upper,workdir=layers/work lib /lib
            mkdir /lib/modules
        }
        mount --bind "$KERNEL_FOLDER/lib/modules" /lib/modules
        mount -t tmpfs boot /boot
        cp "$KERNEL_FOLDER/bzImage" "/boot/vmlinuz-$RELEASE"
        echo "$RELEASE" >release
        mount --bind release /proc/sys/kernel/osrelease
        exec "$0" "$@""#;
    let (folder, kernel) = (tempfile::tempdir().unwrap(), guest::kernel("debian-6.12"));
    let release = &kernel.build().release;
    let mut command = Command::new("unshare");
    command
        .args(["-rm", "sh", "-ec", INSTALL])
        .arg(executable());
    command.env("KERNEL_FOLDER", kernel.image().with_file_name(""));
    command.env("RELEASE", release);
    assert_boots(command, "host", release, folder.path());
}

#[test]
fn a_build_tree_boots_as_make_left_it() {
    let small = SmallKernel::new();
    let tree = small.make_build_tree();
    let (mut options, _folder) = guest::lone_guest("debian-6.1");
    options.kernel = small.obtain(&tree).unwrap();
    let guest = guest::boot(&options);
    assert!(guest.port_is_active(guest.port()).unwrap());
    assert_eq!(guest.build().name, tree.to_str().unwrap());
    guest.sh("rmmod rdma_ucm && modprobe rdma_ucm");

    sh(&tree, "find . -name rdma_rxe.ko -delete");
    let error = small.obtain(&tree).unwrap_err();
    assert_has(&error, "rdma_rxe.ko\" is not built; run `make modules`");
}

#[test]
fn a_kernel_flag_that_names_no_kernel_is_refused_with_the_remedy() {
    let work_dir = WorkDir::new();
    work_dir.write("text", "no kernel");
    let image = guest::kernel("debian-6.1").image().display().to_string();
    for (arguments, status, message) in [
        (
            &["debian-7"][..],
            2,
            "give debian-latest, a series such as debian-6.12, a build",
        ),
        (&["./absent"], 3, "cannot read ./absent: No such file"),
        (
            &["absent.deb"],
            3,
            "cannot get kernel absent.deb: No such file",
        ),
        (&["text"], 3, "text is not an x86 bzImage"),
        (&["."], 3, "run `make` there"),
        (&[&image, "--modules", "."], 3, "`make modules_install`"),
        (&["host", "--kernel", "host"], 2, "give --kernel once"),
    ] {
        let refused = work_dir.run_with("lab shell --kernel", arguments);
        refused.exited(status).said(message);
    }
}

#[test]
fn a_kernel_without_rxe_or_9p_is_refused_before_it_boots() {
    let small = SmallKernel::new();
    let image = small.kernel.image().to_str().unwrap();
    for (module, message) in [
        ("rdma_rxe", "lacks rxe; build it with CONFIG_RDMA_RXE"),
        ("9p", "lacks 9p; build it with CONFIG_9P_FS"),
    ] {
        let release = small.release();
        small.sh(&format!(
            "find root -name {module}.ko -delete; depmod -b root {release}"
        ));
        let mut command = rockfall(["lab", "shell", "--kernel", image, "--modules", "root"]);
        let refused = finish(command.current_dir(small.path()));
        assert!(!refused.exited(3).said(message).stderr.contains("booting"));
    }
}
