//! The builds that Debian's suites list, and the choice of one for a name.
//!
//! Each suite is read separately, so an unreachable or expired suite does not affect the others.
//! Reading them all takes many seconds, so the result is cached.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fmt, fs, panic, thread};

use serde::{Deserialize, Serialize};

use super::apt::Apt;
use super::listing::{self, ListedBuild};
use super::mirror::{self, MIRROR_SETTING, MirrorUrls};
use super::{DebianKernel, KernelVersion};
use crate::progress::OnProgress;
use crate::{Cache, LabError, LabProgress, Result};

/// Where several suites have the same upload, it is taken from the first.
const SUITES: [&str; 10] = [
    "bookworm-security",
    "bookworm-backports",
    "bookworm",
    "trixie-security",
    "trixie-backports",
    "trixie",
    "forky",
    "sid",
    "bullseye-security",
    "bullseye",
];
/// The suites that receive each new kernel series first.
const LEADING_SUITES: [&str; 3] = ["trixie-backports", "forky", "sid"];
const INDEX_LIFETIME: Duration = Duration::from_hours(24);
/// The lifetime of an index for which some suite could not be read.
const PARTIAL_INDEX_LIFETIME: Duration = Duration::from_hours(1);

/// What Debian's suites listed at one time.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct DebianIndex {
    /// The fingerprint of the mirror setting with which the index was read.
    mirror: u32,
    read_at: SystemTime,
    /// In the order of `SUITES`.
    builds: Vec<ListedBuild>,
    pub(super) unread: Vec<UnreadSuite>,
}

/// A suite of Debian whose index could not be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnreadSuite {
    /// The suite's name, such as `trixie-backports`.
    pub suite: String,
    /// The first error that apt gave.
    pub reason: String,
}

impl fmt::Display for UnreadSuite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot read Debian's suite {}: {}",
            self.suite, self.reason
        )
    }
}

impl DebianIndex {
    /// The cached index, if it has not expired and the mirror setting has not changed.
    pub(super) fn cached(cache: &Cache) -> Option<Self> {
        let index: Self = serde_json::from_slice(&fs::read(cache.debian_index()).ok()?).ok()?;
        let lifetime = match index.unread.is_empty() {
            true => INDEX_LIFETIME,
            false => PARTIAL_INDEX_LIFETIME,
        };
        let is_recent = index.read_at.elapsed().is_ok_and(|age| age < lifetime);
        (is_recent && index.mirror == mirror::fingerprint()).then_some(index)
    }

    /// Reads every suite. An apt failure is an error only if all fail. `kernel` is for messages.
    pub(super) fn download(kernel: &str, cache: &Cache, progress: OnProgress) -> Result<Self> {
        let (asked_at, mirror) = (SystemTime::now(), &MirrorUrls::find(kernel)?);
        let lists = cache.work_directory("debian-index", progress)?;
        // Another process may have read the index while this one waited for the lock.
        if let Some(index) = Self::cached(cache).filter(|it| it.read_at >= asked_at) {
            return Ok(index);
        }
        progress(LabProgress::ReadingIndex);
        let suites = thread::scope(|scope| {
            let lists = lists.path();
            let threads = SUITES.map(|suite| scope.spawn(move || read_suite(mirror, suite, lists)));
            threads.map(|thread| thread.join().unwrap_or_else(|it| panic::resume_unwind(it)))
        });
        let mut index = Self {
            mirror: mirror::fingerprint(),
            read_at: SystemTime::now(),
            builds: Vec::new(),
            unread: Vec::new(),
        };
        for suite in suites {
            match suite {
                Ok(builds) => index.builds.extend(builds),
                Err(LabError::NoKernel { kernel, reason }) => index.unread.push(UnreadSuite {
                    suite: kernel,
                    reason,
                }),
                Err(error) => return Err(error),
            }
        }
        if index.unread.len() == SUITES.len() {
            let reason = format!(
                "cannot read Debian's package lists; try again, or set {MIRROR_SETTING} to \
                 another mirror's URL\n  {}",
                index.unread[0].reason
            );
            return Err(LabError::no_kernel(kernel, reason));
        }
        // If saving fails, the next run reads the index again.
        if let Ok(json) = serde_json::to_vec(&index) {
            let file = lists.path().join("index");
            let _ = fs::write(&file, json).and_then(|()| fs::rename(file, cache.debian_index()));
        }
        Ok(index)
    }

    pub(super) fn warn_of_unread(&self, progress: OnProgress) {
        for suite in &self.unread {
            progress(LabProgress::SuiteUnread(suite.clone()));
        }
    }

    /// The versions that can be fetched.
    pub(super) fn versions(&self) -> BTreeSet<KernelVersion> {
        let complete = self.builds.iter().filter(|build| build.is_complete);
        complete.map(|build| build.version).collect()
    }

    /// The complete build with the newest version that `kernel` matches, in its last revision.
    pub(super) fn choose(&self, kernel: DebianKernel) -> Result<&ListedBuild> {
        (self.builds.iter())
            .filter(|build| build.is_complete && kernel.matches(build.version))
            .min_by_key(|build| Reverse((build.version, build.revision)))
            .ok_or_else(|| LabError::no_kernel(kernel, self.explain_absence(kernel)))
    }

    /// The newest version that can be fetched. `None` if no leading suite could be read.
    pub(super) fn newest(&self) -> Option<KernelVersion> {
        let is_known = self.unread_leading_suites().count() < LEADING_SUITES.len();
        self.versions().pop_last().filter(|_| is_known)
    }

    /// The unread suites that may have a newer build than any that is listed.
    pub(super) fn unread_leading_suites(&self) -> impl Iterator<Item = &UnreadSuite> {
        (self.unread.iter()).filter(|it| LEADING_SUITES.contains(&it.suite.as_str()))
    }

    fn explain_absence(&self, kernel: DebianKernel) -> String {
        let mut reason = match self.builds.iter().any(|it| kernel.matches(it.version)) {
            true => "Debian's indexes list it without its modules".to_owned(),
            false => "Debian's indexes do not list it (old builds are removed)".to_owned(),
        };
        reason += &match &self.nearest(kernel)[..] {
            [] => format!("; set {MIRROR_SETTING} to another mirror's URL"),
            [only] => format!("; the nearest is {only}"),
            [older, newer, ..] => format!("; the nearest are {older} and {newer}"),
        };
        reason += ". `rockfall lab kernels` lists the available kernels";
        if !self.unread.is_empty() {
            let suites = Vec::from_iter(self.unread.iter().map(|it| it.suite.as_str()));
            reason += &format!("\nit may be in an unread suite: {}", suites.join(", "));
        }
        reason
    }

    /// The next older and the next newer build, or series if `kernel` names a series.
    fn nearest(&self, kernel: DebianKernel) -> Vec<DebianKernel> {
        let same_form = |version: KernelVersion| match kernel {
            DebianKernel::Series(_) => DebianKernel::Series(version.series),
            _ => DebianKernel::Version(version),
        };
        let all: BTreeSet<_> = self.versions().into_iter().map(same_form).collect();
        let nearest = [all.range(..kernel).next_back(), all.range(kernel..).next()];
        nearest.into_iter().flatten().copied().collect()
    }
}

/// An apt failure becomes [`LabError::NoKernel`], with the suite's name in its `kernel` field.
fn read_suite(mirror: &MirrorUrls, suite: &str, lists: &Path) -> Result<Vec<ListedBuild>> {
    let failed = |stderr: String| {
        let mut lines = stderr.lines().map(str::trim);
        let error = lines.clone().find_map(|line| line.strip_prefix("E: "));
        LabError::no_kernel(suite, error.or(lines.next_back()).unwrap_or_default())
    };
    let folder = lists.join(suite);
    let paragraphs = Apt::update(mirror, suite, &folder, failed)?.kernel_packages(failed)?;
    Ok(listing::builds(suite, &paragraphs))
}
