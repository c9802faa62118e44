//! Indexes the modules of a build tree, or of unpacked packages, without changing that folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use super::modules;
use crate::error::IoContext;
use crate::{LabError, Result};

pub(super) const IMAGE: &str = "arch/x86/boot/bzImage";

pub(super) fn is_build_tree(folder: &Path) -> bool {
    folder.join(IMAGE).exists() || folder.join("Kbuild").exists()
}

/// Fills `root/lib/modules/RELEASE` with symlinks to the contents of `folders`, and runs depmod.
pub(super) fn link_unpacked(folders: &[PathBuf], release: &str, root: &Path) -> Result<()> {
    let links = root.join("lib/modules").join(release);
    fs::create_dir_all(&links).context("make", &links)?;
    for folder in folders {
        for entry in fs::read_dir(folder).context("read", folder)?.flatten() {
            let link = links.join(entry.file_name());
            // Linking an old `modules.dep` is safe: depmod replaces the link, not its target.
            if !link.is_symlink() {
                symlink(entry.path(), link).context("write in", &links)?;
            }
        }
    }
    modules::index(root, release)
}

/// Fills `root/lib/modules/RELEASE` with symlinks to the tree's modules, and runs depmod.
pub(super) fn link_modules(tree: &Path, release: &str, root: &Path) -> Result<()> {
    let tree = tree.canonicalize().context("find", tree)?;
    let folder = root.join("lib/modules").join(release);
    fs::create_dir_all(&folder).context("make", &folder)?;
    for name in ["modules.builtin", "modules.builtin.modinfo"] {
        symlink(tree.join(name), folder.join(name)).context("write in", &folder)?;
    }
    // A kernel with everything built in has no such list.
    let order = fs::read_to_string(tree.join("modules.order")).unwrap_or_default();
    for line in order.lines() {
        // Linux 6.2 and later list objects in place of modules.
        let name = Path::new(line).with_extension("ko");
        let is_inside = name
            .components()
            .all(|it| matches!(it, Component::Normal(_)));
        let (module, link) = (tree.join(&name), folder.join("kernel").join(&name));
        if !is_inside || !module.is_file() {
            let reason = format!("{name:?} is not built; run `make modules` in the tree");
            return Err(LabError::no_kernel(tree.display(), reason));
        }
        if !link.exists() {
            let parent = link.parent().unwrap_or(&folder);
            (fs::create_dir_all(parent).and_then(|()| symlink(module, &link)))
                .context("write in", &folder)?;
        }
    }
    modules::index(root, release)
}
