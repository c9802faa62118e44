//! The names of Debian's kernels, which are made of upstream versions.

use std::fmt;

use serde::{Deserialize, Serialize};

const PREFIX: &str = "debian-";

/// A series of upstream releases, such as 6.12.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UpstreamSeries(pub u32, pub u32);

/// An upstream release, such as 6.12.113.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KernelVersion {
    /// The first two numbers.
    pub series: UpstreamSeries,
    /// The third number, which is 0 in the first release of a series.
    pub patch: u32,
}

/// A kernel that Debian has packaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DebianKernel {
    /// `debian-6.12`: the series' newest build at the time of its first use.
    Series(UpstreamSeries),
    /// `debian-latest`: the newest build available.
    Latest,
    /// `debian-6.12.113`: the build of that upstream release.
    Version(KernelVersion),
}

impl DebianKernel {
    /// Parses a value of `--kernel`.
    pub fn from_name(name: &str) -> Option<Self> {
        let kernel = match name.strip_prefix(PREFIX)? {
            "latest" => Self::Latest,
            version => match numbers(version)?[..] {
                [major, minor] => Self::Series(UpstreamSeries(major, minor)),
                _ => Self::Version(KernelVersion::parse(version)?),
            },
        };
        // Accept only the canonical spelling: `debian-6.01` is refused.
        (kernel.to_string() == name).then_some(kernel)
    }

    pub(super) fn matches(self, version: KernelVersion) -> bool {
        match self {
            Self::Series(series) => series == version.series,
            Self::Latest => true,
            Self::Version(exact) => exact == version,
        }
    }
}

impl KernelVersion {
    /// Parses `6.12` or `6.12.113`. Anything else, such as a release candidate, is `None`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (series, patch) = match numbers(text)?[..] {
            [major, minor] => (UpstreamSeries(major, minor), 0),
            [major, minor, patch] => (UpstreamSeries(major, minor), patch),
            _ => return None,
        };
        Some(Self { series, patch })
    }
}

fn numbers(text: &str) -> Option<Vec<u32>> {
    text.split('.').map(|it| it.parse().ok()).collect()
}

impl fmt::Display for UpstreamSeries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl fmt::Display for KernelVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.series, self.patch)
    }
}

impl fmt::Display for DebianKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Series(series) => format!("{PREFIX}{series}"),
            Self::Latest => format!("{PREFIX}latest"),
            Self::Version(version) => format!("{PREFIX}{version}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_canonical_spelling_of_a_name_is_accepted() {
        for name in ["debian-latest", "debian-5.10", "debian-6.12.113"] {
            assert_eq!(DebianKernel::from_name(name).unwrap().to_string(), name);
        }
        for version in ["", "7", "6.01", "6.+1", "6.1.", "6.1.2.3", "6.99999999999"] {
            assert_eq!(DebianKernel::from_name(&format!("debian-{version}")), None);
        }
    }

    #[test]
    fn versions_are_ordered_by_number() {
        let versions = ["6.1.99", "6.1.170", "6.9", "6.12.5", "7.0.4"];
        assert!(versions.is_sorted_by_key(|it| KernelVersion::parse(it).unwrap()));
        assert_eq!(KernelVersion::parse("6.19~rc4"), None);
    }
}
