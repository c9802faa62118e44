//! The folder where kernels are kept between runs.
//!
//! The holder of an entry's lock builds the entry under a temporary name, and renames it when it is
//! complete. So an existing entry is complete and never changes, and readers need no lock. An entry
//! may also be a symlink to another entry.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, io};

use tempfile::TempDir;

use crate::error::IoContext;
use crate::progress::OnProgress;
use crate::{LabError, LabProgress, Result};

/// Holds kernels, saved boots and Debian's index between runs. Many processes may share it.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

/// A temporary folder on the cache's file system, and the lock of the entry that it is for.
pub(crate) struct WorkDirectory {
    folder: TempDir,
    _lock: File,
}

impl WorkDirectory {
    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Cache {
    /// `$ROCKFALL_CACHE`, or else `rockfall` in `$XDG_CACHE_HOME` or `~/.cache`.
    pub fn user() -> Result<Self> {
        let setting = |name| env::var_os(name).filter(|it| !it.is_empty());
        let folder = |name| setting(name).map(PathBuf::from);
        let root = folder("ROCKFALL_CACHE")
            .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("rockfall")))
            .or_else(|| Some(env::home_dir()?.join(".cache/rockfall")));
        let no_home = "there is no home folder to keep kernels in; set ROCKFALL_CACHE";
        Self::at(root.ok_or_else(|| LabError::Start(no_home.into()))?)
    }

    /// A cache in this folder, which is made when it is first needed.
    pub fn at(root: impl AsRef<Path>) -> Result<Self> {
        let root = std::path::absolute(&root).context("find", root)?;
        Ok(Self { root })
    }

    /// The cache's root folder, which may not exist yet.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// The names of the kernel entries, sorted. Dangling symlinks are left out.
    pub(crate) fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.kernels_folder())
            .into_iter()
            .flatten()
            .flatten();
        let mut names: Vec<_> = entries
            .filter(|entry| entry.path().exists())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| !name.starts_with('.'))
            .collect();
        names.sort();
        names
    }

    /// If `name` is a symlink to an existing entry, the name of that entry.
    pub fn link_target(&self, name: &str) -> Option<String> {
        let link = Some(self.entry(name)).filter(|it| it.exists())?;
        let target = fs::read_link(link).ok()?;
        Some(target.file_name()?.to_str()?.to_owned())
    }

    pub(crate) fn entry(&self, name: &str) -> PathBuf {
        self.kernels_folder().join(name)
    }

    /// The entry's folder. If the entry does not exist, `fill` builds it in an empty folder.
    pub(crate) fn get_or_fill(
        &self,
        name: &str,
        progress: OnProgress,
        fill: impl FnOnce(&Path, OnProgress) -> Result<()>,
    ) -> Result<PathBuf> {
        let entry = self.entry(name);
        if entry.exists() {
            return Ok(entry);
        }
        let work = self.work_directory(name, progress)?;
        if entry.exists() {
            return Ok(entry);
        }
        let folder = work.path().join("entry");
        fs::create_dir(&folder).context("make", &folder)?;
        fill(&folder, progress)?;
        sync_file_system(&folder).context("write", &folder)?;
        fs::rename(&folder, &entry).context("make", &entry)?;
        Ok(entry)
    }

    /// The entry's folder. If the entry does not exist, it is made as a symlink to the entry whose
    /// name `find` returns.
    pub(crate) fn get_or_link(
        &self,
        name: &str,
        progress: OnProgress,
        find: impl FnOnce(OnProgress) -> Result<String>,
    ) -> Result<PathBuf> {
        let entry = self.entry(name);
        if entry.exists() {
            return Ok(entry);
        }
        let _lock = self.lock(name, progress)?;
        if !entry.exists() {
            self.link(name, &find(progress)?)?;
        }
        Ok(entry)
    }

    /// Makes `name` a link to the entry `target`, in place of any link of that name.
    pub(crate) fn link(&self, name: &str, target: &str) -> Result<()> {
        let entry = self.entry(name);
        tempfile::Builder::new()
            .prefix(".link-")
            .make_in(self.kernels_folder(), |link| symlink(target, link))
            .and_then(|link| Ok(link.persist(&entry)?))
            .context("make", &entry)
    }

    pub(crate) fn debian_index(&self) -> PathBuf {
        self.root.join("debian-index.json")
    }

    /// Takes the lock of `name`, and removes any work directory that a killed process left for it.
    pub(crate) fn work_directory(&self, name: &str, progress: OnProgress) -> Result<WorkDirectory> {
        let _lock = self.lock(name, progress)?;
        let prefix = format!(".{name}.partial-");
        self.remove_leftovers(&prefix);
        // Use a new name, since a killed run's download may still be writing to the old directory.
        let folder = TempDir::with_prefix_in(&prefix, self.kernels_folder());
        let folder = folder.context("write in", self.kernels_folder())?;
        Ok(WorkDirectory { folder, _lock })
    }

    /// Whether KVM has failed to run a guest since this machine booted, although `/dev/kvm` opened.
    pub(crate) fn kvm_failed(&self) -> bool {
        fs::read(self.kvm_failure_file()).is_ok_and(|noted| noted == boot_id())
    }

    pub(crate) fn note_kvm_failure(&self) {
        // If the write fails, the next run only tries KVM again.
        let _ = fs::create_dir_all(&self.root)
            .and_then(|()| fs::write(self.kvm_failure_file(), boot_id()));
    }

    pub(crate) fn boots_folder(&self) -> PathBuf {
        self.root.join("boots")
    }

    fn kvm_failure_file(&self) -> PathBuf {
        self.root.join("kvm-failed")
    }

    fn kernels_folder(&self) -> PathBuf {
        self.root.join("kernels")
    }

    fn lock(&self, name: &str, progress: OnProgress) -> Result<File> {
        fs::create_dir_all(self.kernels_folder())
            .context("make the kernel cache", self.kernels_folder())?;
        let path = self.kernels_folder().join(format!(".{name}.lock"));
        let file = File::create(&path).context("write", &path)?;
        match file.try_lock() {
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => {
                progress(LabProgress::WaitingForCache(name.to_owned()));
                file.lock()
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
        .context("lock", &path)?;
        Ok(file)
    }

    fn remove_leftovers(&self, prefix: &str) {
        for entry in fs::read_dir(self.kernels_folder())
            .into_iter()
            .flatten()
            .flatten()
        {
            if entry.file_name().to_string_lossy().starts_with(prefix) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

/// Without this sync, a power failure could leave a renamed entry with incomplete files.
fn sync_file_system(folder: &Path) -> io::Result<()> {
    Ok(nix::unistd::syncfs(File::open(folder)?)?)
}

/// This machine's boot id, which differs between machines, and changes at each reboot.
pub(crate) fn boot_id() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    fn write(folder: &Path, _: OnProgress) -> Result<()> {
        fs::write(folder.join("file"), "whole").context("write", folder)
    }

    #[test]
    fn a_second_lab_waits_for_the_first_and_uses_its_work() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(root.path()).unwrap();
        let (waiting, waits) = mpsc::channel();
        let second = || {
            let progress = &mut |step| waiting.send(step).unwrap();
            let entry = cache.get_or_fill("k", progress, |_, _| panic!("filled twice"));
            fs::read_to_string(entry.unwrap().join("file")).unwrap()
        };
        thread::scope(|scope| {
            let mut other = None;
            let first = cache.get_or_fill("k", &mut drop, |folder, progress| {
                other = Some(scope.spawn(second));
                assert_eq!(waits.recv(), Ok(LabProgress::WaitingForCache("k".into())));
                assert_eq!(cache.names(), [""; 0]);
                write(folder, progress)
            });
            first.unwrap();
            assert_eq!(other.unwrap().join().unwrap(), "whole");
        });
    }

    #[test]
    fn a_failed_or_killed_fill_does_not_block_the_next() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(root.path()).unwrap();
        let failed = cache.get_or_fill("k", &mut drop, |folder, progress| {
            write(folder, progress)?;
            fs::write("/dev/full", "more").context("write", folder)
        });
        assert!(matches!(failed, Err(LabError::DiskFull(_))));
        assert_eq!(cache.names(), [""; 0]);

        let killed = cache.entry(".k.partial-abc");
        fs::create_dir(&killed).unwrap();
        cache.get_or_fill("k", &mut drop, write).unwrap();
        assert_eq!(cache.names(), ["k"]);
        assert!(!killed.exists());
    }
}
