//! Finds the Debian mirror to fetch from: the user's setting, the one in apt's sources, or else
//! Debian's default.

use std::{env, fs};

use crate::tools::APT_GET;
use crate::{LabError, Result};

pub(super) const MIRROR_SETTING: &str = "ROCKFALL_DEBIAN_MIRROR";
/// The sources of each Debian release, from the package python-apt-common. Ubuntu has it too. The
/// file has the first name in Debian 13, and the second in Debian 12.
const SOURCE_TEMPLATES: [&str; 2] = [
    "/usr/share/python-apt/templates/debian.info",
    "/usr/share/python-apt/templates/Debian.info",
];
/// A source with one of these suites is a Debian mirror.
const SUITES: [&str; 8] = [
    "bullseye",
    "bookworm",
    "trixie",
    "forky",
    "sid",
    "oldstable",
    "stable",
    "testing",
];

/// The URLs of Debian's main archive and of its security archive.
pub(crate) struct MirrorUrls {
    main: String,
    security: String,
}

impl MirrorUrls {
    /// `kernel` is used only in the error message.
    pub(crate) fn find(kernel: &str) -> Result<Self> {
        let mirror = APT_GET.find().ok().and_then(|_| {
            let setting = env::var(MIRROR_SETTING).ok().filter(|it| !it.is_empty());
            (setting.map(Self::at).or_else(system_mirror)).or_else(default_mirror)
        });
        mirror.ok_or_else(|| {
            let reason = format!(
                "apt knows no Debian mirror here; install apt and debian-archive-keyring, and \
                 either install python-apt-common or set {MIRROR_SETTING} to a mirror's URL. Or \
                 give --kernel a package file or `host`"
            );
            LabError::no_kernel(kernel, reason)
        })
    }

    /// A mirror that has the security archive beside the main one.
    fn at(main: String) -> Self {
        let security = format!("{}-security", main.trim_end_matches('/'));
        Self { main, security }
    }

    pub(super) fn url_of(&self, suite: &str) -> &str {
        match suite.ends_with("-security") {
            true => &self.security,
            false => &self.main,
        }
    }
}

/// A hash of the user's mirror setting. The URL itself is never saved, as it may hold a password.
pub(super) fn fingerprint() -> u32 {
    crc32fast::hash(env::var(MIRROR_SETTING).unwrap_or_default().as_bytes())
}

fn default_mirror() -> Option<MirrorUrls> {
    let templates = SOURCE_TEMPLATES
        .iter()
        .find_map(|it| fs::read_to_string(it).ok())?;
    let url = templates
        .lines()
        .find_map(|it| it.strip_prefix("BaseURI:"))?;
    Some(MirrorUrls::at(url.trim().to_owned()))
}

fn system_mirror() -> Option<MirrorUrls> {
    // Origins are known only once the system's lists have been fetched.
    let sources = system_sources(&["Origin: Debian"])? + &system_sources(&["--no-release-info"])?;
    let find = |suffix: &str| {
        let is_debian = |suite: &str| {
            suite
                .strip_suffix(suffix)
                .is_some_and(|it| SUITES.contains(&it))
        };
        let mut sources = sources.lines().filter_map(|line| line.split_once(' '));
        sources.find_map(|(suite, url)| is_debian(suite).then(|| url.to_owned()))
    };
    let MirrorUrls { main, security } = MirrorUrls::at(find("")?);
    let security = find("-security").unwrap_or(security);
    Some(MirrorUrls { main, security })
}

/// The system's apt sources that `arguments` select, as lines of `SUITE URL`.
fn system_sources(arguments: &[&str]) -> Option<String> {
    let mut apt = APT_GET.command().ok()?;
    apt.args(["indextargets", "--format", "$(RELEASE) $(REPO_URI)"]);
    apt.args(["Component: main", "Identifier: Packages"]);
    String::from_utf8(apt.args(arguments).output().ok()?.stdout).ok()
}
