//! Runs apt on one suite. apt verifies signatures and checksums, and uses the system's proxy.
//!
//! apt gets sources and lists of its own, so this needs no root and changes nothing on the system.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::mirror::MirrorUrls;
use crate::error::IoContext;
use crate::tools::{self, APT_CACHE, APT_GET, Tool};
use crate::{LabError, Result};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const KERNEL_PACKAGES: &str = "^linux-(image|binary|modules|base)-[0-9].*-amd64$";
/// Disables the system's hooks and extra indexes, which are meant for the system's own lists.
const CONFIGURATION: &str = r#"
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::CNF;
#clear Acquire::IndexTargets::deb::Contents-deb;
APT::Architecture "amd64";
APT::Default-Release "";
Acquire::Languages "none";
Acquire::Retries "2";
Dir::State::status "/dev/null";
Dir::Etc::SourceParts "/dev/null";
Dir::Etc::Preferences "/dev/null";
Dir::Etc::PreferencesParts "/dev/null";
Dir::Cache::pkgcache "pkgcache.bin";
"#;

/// apt's state for one suite. Each method takes `failed`, which turns apt's stderr into an error.
pub(super) struct Apt<'a> {
    folder: &'a Path,
}

impl<'a> Apt<'a> {
    /// Fetches the suite's index into the empty `folder`.
    pub(super) fn update(
        mirror: &MirrorUrls,
        suite: &str,
        folder: &'a Path,
        failed: impl FnOnce(String) -> LabError,
    ) -> Result<Self> {
        let keys = match Path::new(KEYRING).exists() {
            true => format!(" signed-by={KEYRING}"),
            false => String::new(),
        };
        let url = mirror.url_of(suite);
        let sources = format!("deb [arch=amd64{keys}] {url} {suite} main\n");
        fs::create_dir_all(folder.join("lists/partial")).context("write in", folder)?;
        for (name, text) in [("sources.list", &*sources), ("apt.conf", CONFIGURATION)] {
            fs::write(folder.join(name), text).context("write in", folder)?;
        }
        let apt = Self { folder };
        let mut update = apt.command(APT_GET)?;
        update.args(["update", "-o", "APT::Update::Error-Mode=any"]);
        tools::run(&mut update, folder, failed)?;
        Ok(apt)
    }

    /// The `Packages` paragraphs of the suite's amd64 kernel packages.
    pub(super) fn kernel_packages(
        &self,
        failed: impl FnOnce(String) -> LabError,
    ) -> Result<String> {
        let mut search = self.command(APT_CACHE)?;
        search.args(["search", "--names-only", "--full", KERNEL_PACKAGES]);
        let paragraphs = tools::run(&mut search, self.folder, failed)?;
        Ok(String::from_utf8_lossy(&paragraphs).into_owned())
    }

    pub(super) fn download(
        &self,
        package: &str,
        failed: impl Fn(String) -> LabError,
    ) -> Result<PathBuf> {
        let mut download = self.command(APT_GET)?;
        download.args(["download", "--", package]);
        tools::run(&mut download, self.folder, &failed)?;
        let prefix = format!("{package}_");
        let files = fs::read_dir(self.folder).context("read", self.folder)?;
        (files.flatten())
            .find(|file| file.file_name().to_string_lossy().starts_with(&prefix))
            .map(|file| file.path())
            .ok_or_else(|| failed("\n  apt wrote no file".into()))
    }

    fn command(&self, tool: Tool) -> Result<Command> {
        let mut command = tool.command()?;
        command
            .current_dir(self.folder)
            .args(["-q", "-c", "apt.conf"]);
        for (option, name) in [
            ("Dir::Etc::SourceList=", "sources.list"),
            ("Dir::State::Lists=", "lists"),
            ("Dir::Cache=", ""),
        ] {
            let mut option = OsString::from(option);
            option.push(self.folder.join(name));
            command.arg("-o").arg(option);
        }
        Ok(command)
    }
}
