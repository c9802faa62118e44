//! A kernel whose image and modules are in several packages.

use std::fs;

use rockfall_tests::command::{finish, rockfall};

use crate::fixtures::sh;
use crate::mirror::{LabFolder, MODULE, split_packages, unsplit_package};

#[track_caller]
fn assert_kernel_is_complete(kernel: &str, lab: &LabFolder) {
    let kernel = lab.obtain(kernel).unwrap();
    assert_eq!(kernel.build().release, "7.3.8-amd64");
    let modules = kernel.module_folder().unwrap();
    for file in [MODULE, "modules.builtin", "modules.dep"] {
        assert!(modules.join(file).exists(), "{file}");
    }
}

#[test]
fn all_packages_are_found_from_a_list_from_any_one_of_them_or_from_their_folder() {
    let lab = &LabFolder::new();
    let files = split_packages(lab.path(), "7.3.8").map(|it| it.display().to_string());
    fs::write(
        lab.path().join("linux-image-7.3.8-amd64-dbg_1.deb"),
        "unread",
    )
    .unwrap();
    assert_kernel_is_complete(lab.path().to_str().unwrap(), lab);
    assert_kernel_is_complete(&files[1..3].join(","), lab);

    split_packages(lab.path(), "7.3.4");
    for file in &files {
        assert_kernel_is_complete(file, lab);
    }
    let report = lab.run_lab_kernels(&["--json", "--fetch", &files[0]]);
    let report = report.exited(0).json();
    let rows = report["kernels"].as_array().unwrap();
    assert_eq!(rows.len(), 2, "the same files share an entry");
    for row in rows {
        assert_kernel_is_complete(row["name"].as_str().unwrap(), lab);
    }
}

#[test]
fn a_folder_of_unpacked_parts_is_used_and_not_changed() {
    let lab = &LabFolder::new();
    split_packages(lab.path(), "7.3.8");
    lab.sh("for file in *.deb; do dpkg-deb -x $file root; done");
    let root = lab.path().join("root");
    for script in ["true", "ln -s usr/lib lib; depmod -b . 7.3.8-amd64"] {
        sh(&root, script);
        let files = || sh(&root, "find . -printf '%p %i %T@\n'");
        let before = files();
        assert_kernel_is_complete(root.to_str().unwrap(), lab);
        assert_eq!(files(), before);
    }
}

#[test]
fn packages_that_are_not_one_whole_kernel_are_refused() {
    let lab = &LabFolder::new();
    let refused = |kernel: &str| lab.fetch(kernel).exited(3);
    let [_, binary, modules, _] = split_packages(lab.path(), "7.3.8");
    let other = unsplit_package(lab.path(), "6.1.1");
    refused(".").said("it holds several kernels (6.1.1-amd64, 7.3.8-amd64)");
    refused(&format!("{},absent.deb", other.display())).said("absent.deb: No such file");
    refused("package-0123").said("it is not in the cache");

    fs::remove_file(modules).unwrap();
    let mut shell = rockfall(["lab", "shell", "--kernel"]);
    shell.arg(&binary).envs(lab.environment());
    let lacking = finish(&mut shell);
    lacking.exited(3).said("or give all of its packages");

    fs::remove_file(binary).unwrap();
    fs::remove_file(other).unwrap();
    refused(".").said("holds no vmlinuz");
}
