//! Whether this machine has the memory for its guests.

use std::fs;
use std::path::Path;

use crate::{LabError, Result};

/// Where cgroup v2, or v1, shows a memory limit and the memory in use.
struct CgroupFiles {
    /// The controller's name in `/proc/self/cgroup`, which is also its folder.
    controller: &'static str,
    limit_file: &'static str,
    /// The lines of `memory.stat` that count memory which the kernel cannot simply reclaim.
    in_use: [&'static str; 2],
}

const CGROUPS: [CgroupFiles; 2] = [
    CgroupFiles {
        controller: "",
        limit_file: "memory.max",
        in_use: ["anon", "shmem"],
    },
    CgroupFiles {
        controller: "memory",
        limit_file: "memory.limit_in_bytes",
        in_use: ["total_rss", "total_shmem"],
    },
];

/// Refuses guests that together have more memory than this machine, or our cgroup, has available.
pub fn check_memory(total_mib: u64) -> Result<()> {
    match available_mib(Path::new("/")) {
        Some((mib, place)) if mib < total_mib => Err(LabError::BadInput(format!(
            "{total_mib} MiB of guest memory is needed, and {place} has {mib} MiB available; \
             give each guest less with --memory, use fewer guests, or free some memory"
        ))),
        _ => Ok(()),
    }
}

/// The least available memory, and the machine or cgroup that has it. `None` if none can be read.
fn available_mib(root: &Path) -> Option<(u64, String)> {
    let meminfo = read_or_empty(&root.join("proc/meminfo"));
    let machine = field(&meminfo, "MemAvailable:").map(|kib| (kib >> 10, "this machine".into()));
    let mut bounds = Vec::from_iter(machine);
    for line in read_or_empty(&root.join("proc/self/cgroup")).lines() {
        if let [_, controller, own_cgroup] = line.splitn(3, ':').collect::<Vec<_>>()[..]
            && let Some(files) = CGROUPS.iter().find(|it| it.controller == controller)
        {
            let mount = root.join("sys/fs/cgroup").join(controller);
            bounds.extend(Path::new(own_cgroup).ancestors().filter_map(|group| {
                let bytes = files.available_bytes(&mount.join(group.strip_prefix("/").ok()?))?;
                Some((bytes >> 20, format!("the cgroup {}", group.display())))
            }));
        }
    }
    bounds.into_iter().min()
}

impl CgroupFiles {
    /// The limit less the memory in use. `None` if the cgroup has no limit.
    fn available_bytes(&self, folder: &Path) -> Option<u64> {
        let limit: u64 = read_or_empty(&folder.join(self.limit_file))
            .trim()
            .parse()
            .ok()?;
        let stat = read_or_empty(&folder.join("memory.stat"));
        let in_use = self.in_use.iter().filter_map(|name| field(&stat, name));
        Some(in_use.fold(limit, u64::saturating_sub))
    }
}

fn read_or_empty(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number that follows `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_of_the_machine_and_each_cgroup_above_us_counts() {
        let root = tempfile::tempdir().unwrap();
        let after_writing = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            available_mib(root.path()).map(|(mib, place)| format!("{mib} in {place}"))
        };
        assert_eq!(
            after_writing("proc/self/cgroup", "4:memory:/old\n0::/a/b\n"),
            None
        );
        for (path, text, expected) in [
            (
                "proc/meminfo",
                "MemFree: 1 kB\nMemAvailable:  8388608 kB\n",
                "8192 in this machine",
            ),
            (
                "sys/fs/cgroup/a/b/memory.max",
                "max\n",
                "8192 in this machine",
            ),
            (
                "sys/fs/cgroup/a/memory.max",
                "4294967296\n",
                "4096 in the cgroup /a",
            ),
            (
                "sys/fs/cgroup/a/memory.stat",
                "anon 1073741824\nfile 1073741824\n",
                "3072 in the cgroup /a",
            ),
            (
                "sys/fs/cgroup/memory/old/memory.limit_in_bytes",
                "1073741824\n",
                "1024 in the cgroup /old",
            ),
        ] {
            assert_eq!(after_writing(path, text).unwrap(), expected);
        }
    }
}
