//! Finds the builds among the packages that one suite lists.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::KernelVersion;

/// A build of Debian's standard amd64 kernel, not of a flavour such as cloud or rt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ListedBuild {
    pub(super) version: KernelVersion,
    /// The Debian revision: the number of the upload of that upstream version.
    pub(super) revision: u32,
    pub(super) suite: String,
    /// The packages that hold its image and its modules.
    pub(super) packages: Vec<String>,
    /// Whether the suite lists all of `packages`. It may list an old image without its modules.
    pub(super) is_complete: bool,
}

/// Two fields of a paragraph in a `Packages` file. `depends` has only names, without versions.
struct Package<'a> {
    version: &'a str,
    depends: Vec<&'a str>,
}

/// The builds that a suite lists. `paragraphs` are in the form of a `Packages` file.
pub(super) fn builds(suite: &str, paragraphs: &str) -> Vec<ListedBuild> {
    let listed: BTreeMap<_, _> = paragraphs.split("\n\n").filter_map(parse_package).collect();
    let build = |(&name, package): (&&str, &Package)| {
        let release = name.strip_prefix("linux-image-")?;
        // In other flavours, such as `-cloud-amd64` and `-rt-amd64`, this part is not a number.
        let abi = release.strip_suffix("-amd64")?.rsplit('-').next()?;
        let is_metapackage = (package.depends.iter()).any(|it| it.starts_with("linux-image-"));
        if is_metapackage || !abi.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let (upstream, revision) = package.version.rsplit_once('-')?;
        let revision = revision.split(|c: char| !c.is_ascii_digit()).next()?;
        // `linux-base-` has neither image nor modules, and is the first to leave the archive.
        let is_missing_base = |it: &str| it.starts_with("linux-base-") && !listed.contains_key(it);
        let parts =
            (package.depends.iter()).filter(|it| it.ends_with(release) && !is_missing_base(it));
        let packages: Vec<_> = parts.chain([&name]).map(|it| it.to_string()).collect();
        Some(ListedBuild {
            version: KernelVersion::parse(upstream)?,
            revision: revision.parse().ok()?,
            suite: suite.to_owned(),
            is_complete: packages.iter().all(|it| listed.contains_key(it.as_str())),
            packages,
        })
    };
    listed.iter().filter_map(build).collect()
}

fn parse_package(paragraph: &str) -> Option<(&str, Package<'_>)> {
    let field = |name| paragraph.lines().find_map(|line| line.strip_prefix(name));
    let depends = field("Depends: ").unwrap_or_default().split(',');
    let package = Package {
        version: field("Version: ")?,
        depends: (depends.filter_map(|it| it.split_whitespace().next())).collect(),
    };
    Some((field("Package: ")?, package))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(packages: &[(&str, &str, &str)]) -> Vec<ListedBuild> {
        let paragraph = |(name, version, depends): &(&str, &str, &str)| {
            format!("Package: linux-{name}\nVersion: {version}\nDepends: kmod, {depends}\n\n")
        };
        builds("sid", &String::from_iter(packages.iter().map(paragraph)))
    }

    #[test]
    fn other_flavours_metapackages_and_release_candidates_are_ignored() {
        let builds = listed(&[
            ("image-6.1.0-9-amd64", "6.1.27-3~deb11u1", "linux-base"),
            ("image-6.1.0-9-cloud-amd64", "6.1.27-3", ""),
            ("image-6.1.0-9-rt-amd64", "6.1.27-3", ""),
            ("image-6.1-amd64", "6.1.27-3", "linux-image-6.1.0-9-amd64"),
            ("image-6.2+deb13-amd64", "6.2~rc4-1", ""),
        ]);
        let [build] = &builds[..] else {
            panic!("{builds:?}");
        };
        assert_eq!(build.version.to_string(), "6.1.27");
        assert_eq!(build.revision, 3);
        assert_eq!(build.packages, ["linux-image-6.1.0-9-amd64"]);
    }

    #[test]
    fn a_build_is_complete_without_its_base_package() {
        let base = "linux-base-6.18.5-amd64 (= 6.18.5-1)";
        let builds = listed(&[("image-6.18.5-amd64", "6.18.5-1", base)]);
        assert!(builds[0].is_complete);
        assert_eq!(builds[0].packages, ["linux-image-6.18.5-amd64"]);
    }

    #[test]
    fn a_split_build_is_complete_only_with_all_its_packages() {
        let parts = "linux-binary-7.3.8-amd64 (= 7.3.8-1), linux-modules-7.3.8-amd64 (= 7.3.8-1)";
        let packages = [
            ("image-7.3.8-amd64", "7.3.8-1", parts),
            ("binary-7.3.8-amd64", "7.3.8-1", ""),
            ("modules-7.3.8-amd64", "7.3.8-1", ""),
        ];
        assert!(listed(&packages)[0].is_complete);
        assert_eq!(listed(&packages)[0].packages.len(), 3);
        assert!(!listed(&packages[..2])[0].is_complete);
    }
}
