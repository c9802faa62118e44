//! One guest's temporary files, in a folder that only its owner can open.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::{env, io};

use rockfall_fault::Nic;
use tempfile::TempDir;

use crate::error::IoContext;
use crate::{LabError, Result};

pub(super) struct Scratch(TempDir);

impl Scratch {
    pub(super) fn new() -> Result<Self> {
        let folder = rockfall_host::private_folder();
        folder.map(Self).context("write in", env::temp_dir())
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(super) fn initramfs(&self) -> PathBuf {
        self.path().join("initramfs")
    }

    pub(super) fn agent(&self) -> PathBuf {
        self.path().join("agent")
    }

    pub(super) fn relay(&self, nic: Nic) -> PathBuf {
        self.path().join(format!("link{nic}"))
    }

    pub(super) fn qmp(&self) -> PathBuf {
        self.path().join("qmp")
    }

    pub(super) fn migration(&self) -> PathBuf {
        self.path().join("state")
    }

    pub(super) fn gdb(&self) -> PathBuf {
        self.path().join("gdb")
    }
}

pub(super) fn listen(path: &Path) -> Result<UnixListener> {
    match UnixListener::bind(path) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Err(LabError::Start(format!(
            "{} is too long for a socket's name; set TMPDIR to a shorter path",
            path.display()
        ))),
        bound => bound.context("listen on", path),
    }
}
