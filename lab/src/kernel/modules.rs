//! A kernel's modules, from the index that `depmod` writes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::tools::{self, DEPMOD};
use crate::{LabError, Result};

/// A folder such as `/lib/modules/RELEASE`.
#[derive(Debug)]
pub(crate) struct Modules {
    folder: PathBuf,
    built_in: BTreeSet<String>,
    /// For each module, the files of its dependencies in load order, and then its own file.
    files: BTreeMap<String, Vec<String>>,
}

impl Modules {
    /// Opens the module folder for `release` under `folder`, or else `folder` itself. The error is
    /// the `reason` for an [`LabError::NoKernel`].
    pub(super) fn open(folder: &Path, release: &str) -> std::result::Result<Self, String> {
        let places = ["lib/modules", "usr/lib/modules", ""];
        let folder = (places.iter().map(|it| folder.join(it).join(release)))
            .find(|folder| folder.is_dir())
            .unwrap_or_else(|| folder.to_owned());
        let name = folder.display();
        let index = fs::read_to_string(folder.join("modules.dep")).map_err(|error| {
            format!(
                "cannot read {name}/modules.dep: {error}; --modules takes the folder that `make \
                 modules_install` or `depmod` made for {release}"
            )
        })?;
        let built_in = fs::read_to_string(folder.join("modules.builtin")).unwrap_or_default();
        let folder = (folder.canonicalize()).map_err(|error| format!("{name}: {error}"))?;
        Ok(Self::parse(folder, &index, &built_in))
    }

    fn parse(folder: PathBuf, index: &str, built_in: &str) -> Self {
        let entries = index.lines().filter_map(|line| line.split_once(':'));
        let files = entries.map(|(file, dependencies)| {
            let files = dependencies.split_whitespace().rev().chain([file]);
            (module_name(file), files.map(str::to_owned).collect())
        });
        Self {
            folder,
            built_in: built_in.lines().map(module_name).collect(),
            files: files.collect(),
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// True if there are no loadable modules or no list of built-in ones, as when only some of a
    /// split kernel's packages were unpacked.
    pub(crate) fn looks_partial(&self) -> bool {
        self.files.is_empty() || self.built_in.is_empty()
    }

    /// A CRC of all module files. A file that cannot be read counts as empty.
    pub(crate) fn checksum(&self) -> u32 {
        let mut sum = crc32fast::Hasher::new();
        for file in self.files.values().filter_map(|files| files.last()) {
            sum.update(file.as_bytes());
            sum.update(&fs::read(self.folder.join(file)).unwrap_or_default());
        }
        sum.finalize()
    }

    /// The files to load for `module`, in order. Empty if it is built in, and `None` if it is
    /// absent.
    pub(crate) fn files(&self, module: &str) -> Option<Vec<PathBuf>> {
        let module = module.replace('-', "_");
        match self.files.get(&module) {
            Some(files) => Some(files.iter().map(|it| self.folder.join(it)).collect()),
            None => self.built_in.contains(&module).then(Vec::new),
        }
    }
}

/// Runs depmod on `root/lib/modules/RELEASE`.
pub(super) fn index(root: &Path, release: &str) -> Result<()> {
    let mut depmod = DEPMOD.command()?;
    depmod.arg("-b").arg(root).arg(release);
    let failed = |stderr| LabError::no_kernel(release, format!("depmod failed:{stderr}"));
    tools::run(&mut depmod, root, failed).map(drop)
}

fn module_name(file: &str) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    name.split('.').next().unwrap_or(name).replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_module_needs_is_loaded_first() {
        let index = "a/nvme-rdma.ko.xz: b/rdma_cm.ko.xz b/ib_core.ko.xz\nb/ib_core.ko.xz:\n";
        let modules = Modules::parse("/m".into(), index, "kernel/fs/9p/9p.ko\n");
        let order = [
            "/m/b/ib_core.ko.xz",
            "/m/b/rdma_cm.ko.xz",
            "/m/a/nvme-rdma.ko.xz",
        ];
        assert_eq!(modules.files("nvme-rdma").unwrap(), order.map(Path::new));
        assert_eq!(modules.files("9p"), Some(Vec::new()));
        assert_eq!(modules.files("rdma_rxe"), None);
    }
}
