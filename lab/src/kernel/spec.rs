//! How the user names a kernel.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::{Error, Result};

/// A kernel series that Debian maintains. Its newest point release is fetched on first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DebianKernel {
    /// The name that `--kernel` takes.
    pub name: &'static str,
    /// The Debian release that has it.
    pub suite: &'static str,
    /// The package that depends on its newest build.
    pub(super) metapackage: &'static str,
}

impl DebianKernel {
    /// Every series, oldest first.
    pub const ALL: [Self; 3] = [
        Self::new("debian-5.10", "bullseye", "linux-image-amd64"),
        Self::new("debian-6.1", "bookworm", "linux-image-amd64"),
        Self::new("debian-6.12", "bookworm", "linux-image-6.12-amd64"),
    ];

    const fn new(name: &'static str, suite: &'static str, metapackage: &'static str) -> Self {
        Self {
            name,
            suite,
            metapackage,
        }
    }
}

/// A value of `--kernel`. The default is `debian-6.1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelSpec {
    /// One of Debian's.
    Debian(DebianKernel),
    /// The one that this machine runs.
    Host,
    /// A `.deb` or `.rpm` file.
    Package(PathBuf),
    /// A folder in which `make` has built a kernel and its modules.
    Tree(PathBuf),
    /// A `bzImage`.
    Image(PathBuf),
}

impl Default for KernelSpec {
    fn default() -> Self {
        Self::Debian(DebianKernel::ALL[1])
    }
}

impl FromStr for KernelSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let path = Path::new(text);
        if let Some(kernel) = DebianKernel::ALL.into_iter().find(|it| it.name == text) {
            Ok(Self::Debian(kernel))
        } else if text == "host" {
            Ok(Self::Host)
        } else if path
            .extension()
            .is_some_and(|it| it == "deb" || it == "rpm")
        {
            Ok(Self::Package(path.into()))
        } else if path.is_dir() {
            Ok(Self::Tree(path.into()))
        } else if path.exists() || text.contains('/') {
            Ok(Self::Image(path.into()))
        } else {
            Err(unknown(text))
        }
    }
}

fn unknown(text: &str) -> Error {
    let names = DebianKernel::ALL.map(|kernel| kernel.name).join(", ");
    Error::BadInput(format!(
        "{text:?} is no kernel and no file; give {names}, host, a .deb or .rpm, a build tree or \
         a bzImage"
    ))
}

impl fmt::Display for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debian(kernel) => f.pad(kernel.name),
            Self::Host => f.pad("host"),
            Self::Package(path) | Self::Tree(path) | Self::Image(path) => path.display().fmt(f),
        }
    }
}
