//! Which of Debian's builds a name resolves to, when the mirror changes or is unavailable.

use std::process::Command;

use rockfall_lab::{Cache, DebianBuilds};
use rockfall_tests::command::{executable, finish};
use rockfall_tests::output::{named, text};

use crate::guest::assert_has_rxe_and_ftrace_and_its_panic_is_read;
use crate::mirror::{LabFolder, MODULE};

/// Fetches the kernel, and returns the release that the cache has under that name.
#[track_caller]
fn fetch_release(mirror: &LabFolder, kernel: &str) -> String {
    let report = mirror
        .run_lab_kernels(&["--json", "--fetch", kernel])
        .exited(0);
    text(&named(&report.json()["kernels"], kernel)["release"]).to_owned()
}

fn expire_index(mirror: &LabFolder) {
    mirror.sh("rm cache/debian-index.json");
}

#[test]
fn each_listed_name_is_fetched_and_then_works_offline() {
    let mirror = LabFolder::new();
    mirror.add_build("bookworm", "6.1.99");
    mirror.add_build("bookworm-security", "6.1.170");
    mirror.add_split_build("trixie-backports", "7.3.8", None);
    mirror.add_split_build("trixie-backports", "7.4.1", Some("modules"));
    let expected = [
        ("debian-6.1", "6.1.170-amd64"),
        ("debian-7.3", "7.3.8-amd64"),
        ("debian-latest", "7.3.8-amd64"),
        ("debian-6.1.99", "6.1.99-amd64"),
        ("debian-6.1.170", "6.1.170-amd64"),
        ("debian-7.3.8", "7.3.8-amd64"),
    ];

    let report = mirror.run_lab_kernels(&["--json"]).exited(0).json();
    let rows = report["kernels"].as_array().unwrap();
    let names = Vec::from_iter(rows.iter().map(|row| row["name"].as_str().unwrap()));
    assert_eq!(names, expected.map(|(name, _)| name));
    assert!(rows.iter().all(|row| row["state"] == "absent"));
    assert_eq!(rows[2]["build"], "debian-7.3.8");
    assert_eq!(report["unread_suites"].as_array().unwrap().len(), 7);

    for (name, release) in expected {
        assert_eq!(fetch_release(&mirror, name), release);
    }
    let modules = "cache/kernels/debian-latest/lib/modules/7.3.8-amd64";
    mirror.sh(&format!(
        "cd {modules}; ls {MODULE} modules.builtin modules.dep"
    ));

    mirror.sh("rm -r mirror mirror-security");
    expire_index(&mirror);
    for (name, release) in expected {
        assert_eq!(fetch_release(&mirror, name), release);
    }
    let offline = mirror.fetch("debian-latest").exited(0);
    offline.said("debian-latest is 7.3.8 here, and Debian may have a newer build");
    let offline = mirror.run_lab_kernels(&[]).exited(0).said("6.1.99-amd64");
    offline.said("Only cached kernels are listed: cannot read Debian's package lists");
}

#[test]
fn an_absent_build_is_refused_with_the_nearest_builds() {
    let mirror = LabFolder::new();
    for version in ["6.1.9", "6.12.9", "6.12.113", "6.12.115", "6.12.122"] {
        mirror.add_build("bookworm", version);
    }
    mirror.add_split_build("trixie", "7.0.4", Some("modules"));
    let refused = |kernel| mirror.fetch(kernel).exited(3);
    refused("debian-6.12.114")
        .said("do not list it")
        .said("the nearest are debian-6.12.113 and debian-6.12.115");
    refused("debian-6.6").said("the nearest are debian-6.1 and debian-6.12");
    refused("debian-7.0.4").said("list it without its modules; the nearest is debian-6.12.122");
    refused("debian-latest").said("none of the suites with Debian's newest kernels");
}

#[test]
fn a_cached_index_is_refreshed_when_a_build_was_removed_or_added() {
    let mirror = LabFolder::new();
    mirror.add_build("bookworm", "6.1.1");
    mirror.run_lab_kernels(&[]).exited(0).said("debian-6.1.1");
    mirror.remove_suite("bookworm");
    mirror.add_build("bookworm", "6.1.2");
    let removed = mirror.fetch("debian-6.1.1").exited(3);
    removed.said("the nearest is debian-6.1.2");
    mirror.add_build("bookworm", "6.1.3");
    assert_eq!(fetch_release(&mirror, "debian-6.1.3"), "6.1.3-amd64");
}

#[test]
fn a_series_keeps_its_cached_build_and_latest_never_gets_older() {
    let mirror = LabFolder::new();
    let releases = || ["debian-6.18", "debian-latest"].map(|name| fetch_release(&mirror, name));
    mirror.add_build("trixie-backports", "6.18.1");
    assert_eq!(releases(), ["6.18.1-amd64"; 2]);

    mirror.add_build("sid", "6.18.2");
    expire_index(&mirror);
    assert_eq!(releases(), ["6.18.1-amd64", "6.18.2-amd64"]);

    mirror.remove_suite("sid");
    expire_index(&mirror);
    assert_eq!(releases(), ["6.18.1-amd64", "6.18.2-amd64"]);

    mirror.sh("rm cache/kernels/debian-6.18");
    mirror.add_build("trixie-backports", "6.18.3");
    expire_index(&mirror);
    assert_eq!(releases(), ["6.18.3-amd64"; 2]);
}

/// Version 0.1 kept a series in a folder of that name, and saved no index.
#[test]
fn a_series_cached_by_version_0_1_is_used_without_a_mirror() {
    let mirror = LabFolder::new();
    mirror.add_build("bookworm", "6.1.1");
    fetch_release(&mirror, "debian-6.1.1");
    expire_index(&mirror);
    mirror.sh("cd cache/kernels; mv debian-6.1.1 debian-6.1");

    mirror.add_build("bookworm", "6.1.2");
    assert_eq!(fetch_release(&mirror, "debian-6.1.2"), "6.1.2-amd64");
    mirror.remove_suite("bookworm");
    assert_eq!(fetch_release(&mirror, "debian-6.1"), "6.1.1-amd64");
}

#[test]
#[ignore = "slow"]
fn the_newest_build_has_rxe_and_ftrace() {
    let builds = DebianBuilds::list(&Cache::user().unwrap(), &mut drop).unwrap();
    let newest = builds.latest.unwrap();
    assert_has_rxe_and_ftrace_and_its_panic_is_read("debian-latest", &newest.series.to_string());
}

/// apt's sources are hidden, and the packaged list names the test's mirror.
#[test]
fn a_system_with_no_debian_source_uses_the_packaged_default() {
    let mirror = LabFolder::new();
    mirror.add_build("bookworm-security", "6.1.170");
    let [(_, url), cache, apt] = mirror.environment();
    let script = format!(
        r#"list=$(ls /usr/share/python-apt/templates/[Dd]ebian.info)
        sed 's|^BaseURI: .*|BaseURI: {url}/|' $list >list; mount --bind list $list
        mount -t tmpfs none /etc/apt; mount -t tmpfs none /var/lib/apt/lists
        "$0" lab kernels --fetch debian-6.1"#
    );
    let mut command = Command::new("unshare");
    command
        .args(["-rm", "sh", "-ec", &script])
        .arg(executable());
    command
        .env_remove("ROCKFALL_DEBIAN_MIRROR")
        .envs([cache, apt]);
    finish(command.current_dir(mirror.path()))
        .exited(0)
        .said("6.1.170");
}
