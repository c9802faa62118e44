//! The kernel bug that a scenario reproduces, and the choice of a build on each side of it.

use std::collections::BTreeSet;

use crate::{KernelSeries, KernelVersion, VersionRange};

/// A scenario's `[bug]`. It says nothing about a version that is in none of its ranges.
#[derive(Clone, Debug)]
pub struct KernelBug {
    /// The module or the part of the kernel that has the bug.
    pub subsystem: Option<String>,
    /// The versions that have the bug. Never empty.
    pub affected: Vec<VersionRange>,
    /// The versions that do not have it: those with the fix, or those from before its arrival.
    pub unaffected: Vec<VersionRange>,
    /// The commit that brought the bug.
    pub introduced_by: Option<String>,
    /// The commit that fixed it.
    pub fixed_by: Option<String>,
    /// The signature of the failure that a hunt sees, if no stack identifies the bug.
    pub hunt_signature: Option<String>,
    /// The kinds of fault of which one must have fired, if any are named.
    pub hunt_needs: BTreeSet<String>,
}

impl KernelBug {
    /// Whether even the newest release of a series has the bug.
    pub fn lasts_through(&self, series: KernelSeries) -> bool {
        let patch = u32::MAX;
        (self.affected.iter()).any(|range| range.contains(KernelVersion { series, patch }))
    }

    /// The newest of `builds` in the first `affected` range that has one.
    pub fn affected_build(&self, builds: &BTreeSet<KernelVersion>) -> Option<KernelVersion> {
        in_first_range(&self.affected, builds).pop()
    }

    /// Of the `builds` in the first `unaffected` range that has one, the nearest to
    /// [`Self::affected_build`]. So the two differ in as little as possible.
    pub fn fixed_build(&self, builds: &BTreeSet<KernelVersion>) -> Option<KernelVersion> {
        let (affected, unaffected) = (
            self.affected_build(builds),
            in_first_range(&self.unaffected, builds),
        );
        let later = unaffected.iter().find(|&&it| Some(it) > affected);
        later.or(unaffected.last()).copied()
    }
}

/// The builds in the first of `ranges` that has any, oldest first.
fn in_first_range(ranges: &[VersionRange], builds: &BTreeSet<KernelVersion>) -> Vec<KernelVersion> {
    let within = |range: &VersionRange| {
        Vec::from_iter(builds.iter().copied().filter(|&it| range.contains(it)))
    };
    (ranges.iter().map(within).find(|it| !it.is_empty())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(affected: &str, unaffected: &str) -> [Option<String>; 2] {
        let ranges = |text: &str| {
            text.split(' ')
                .map(|it| VersionRange::parse(it).unwrap())
                .collect()
        };
        let bug = KernelBug {
            subsystem: None,
            affected: ranges(affected),
            unaffected: ranges(unaffected),
            introduced_by: None,
            fixed_by: None,
            hunt_signature: None,
            hunt_needs: BTreeSet::new(),
        };
        let builds = [
            "6.1.190", "6.1.195", "6.12.43", "6.12.57", "6.12.115", "7.3.8",
        ];
        let builds = builds.map(|it| KernelVersion::parse(it).unwrap()).into();
        [bug.affected_build(&builds), bug.fixed_build(&builds)].map(|it| Some(it?.to_string()))
    }

    #[test]
    fn the_two_builds_are_the_nearest_on_each_side() {
        let pair = |affected: &str, fixed: &str| [affected, fixed].map(|it| Some(it.to_owned()));
        assert_eq!(
            chosen("6.12..6.12.60", "6.12.61.."),
            pair("6.12.57", "6.12.115")
        );
        assert_eq!(chosen("6.12.44..", "..6.12.43"), pair("7.3.8", "6.12.43"));
        // The builds of the first ranges have left the archive.
        assert_eq!(
            chosen("5.10..5.10.9 6.1..6.1.190", "5.10.10 6.1.191.."),
            pair("6.1.190", "6.1.195")
        );
        assert_eq!(chosen("5.4", "5.5"), [None, None]);
    }
}
