//! Keeps each distinct finding once, with a count, in bounded memory.
//!
//! Findings are sorted by line, none is ever removed, and counts only grow. The exception is the
//! open report: it is listed at once, and removed if it turns out to be a repeat.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Finding, FindingKind};

const MAX_PER_CLASS: usize = 1000;

/// A finding's kind, and whether it involves RDMA. Each class has its own limit, so that many
/// warnings cannot hide a later panic, and many unrelated hung tasks cannot hide an RDMA one.
type FindingClass = (FindingKind, bool);

/// The distinct findings of a log, oldest first.
#[derive(Debug, Default)]
pub(super) struct DistinctFindings {
    pub(super) findings: Vec<Finding>,
    /// The hash of each complete finding's identity, in the same order.
    hashes: Vec<u64>,
    /// How many complete findings there are of each class.
    class_counts: FxHashMap<FindingClass, usize>,
    /// The index in `findings` of the report that is still being read.
    open: Option<usize>,
    /// How many findings were dropped because their class was full.
    pub(super) left_out: u64,
}

impl DistinctFindings {
    /// Replaces the entry of the open report with `finding`, unless its class is full.
    pub(super) fn update_open(&mut self, finding: Option<&Finding>) {
        if self.open.map(|index| &self.findings[index]) == finding {
            return;
        }
        if let Some(index) = self.open.take() {
            self.findings.remove(index);
        }
        if let Some(finding) = finding.filter(|finding| self.has_room(class(finding))) {
            let index = self.insertion_index(finding);
            self.findings.insert(index, finding.clone());
            self.open = Some(index);
        }
    }

    /// Adds a complete report, and removes the entry of the open report.
    pub(super) fn add(&mut self, finding: Finding) {
        self.update_open(None);
        let identity = Identity::of(&finding);
        let hash = FxBuildHasher.hash_one(&identity);
        let mut known = self.hashes.iter().zip(&mut self.findings);
        if let Some((_, first)) = known.find(|it| *it.0 == hash && Identity::of(it.1) == identity) {
            first.count += 1;
        } else if self.has_room(class(&finding)) {
            *self.class_counts.entry(class(&finding)).or_default() += 1;
            let index = self.insertion_index(&finding);
            self.findings.insert(index, finding);
            self.hashes.insert(index, hash);
        } else {
            self.left_out += 1;
        }
    }

    fn insertion_index(&self, finding: &Finding) -> usize {
        self.findings.partition_point(|it| it.line <= finding.line)
    }

    fn has_room(&self, class: FindingClass) -> bool {
        let count = self.class_counts.get(&class);
        count.is_none_or(|&count| count < MAX_PER_CLASS)
    }
}

fn class(finding: &Finding) -> FindingClass {
    (finding.kind, finding.is_of_rdma())
}

/// What two reports must share for one to be a repeat of the other.
#[derive(PartialEq, Eq, Hash)]
struct Identity<'a> {
    kind: FindingKind,
    frames: &'a [String],
    guessed_frames: &'a [String],
    workqueue: Option<&'a str>,
    /// Only for a finding with no stack: the title's words that have no digit (pid, address, time).
    words: Vec<&'a str>,
}

impl<'a> Identity<'a> {
    fn of(finding: &'a Finding) -> Self {
        let title = Some(finding.title.as_str()).filter(|_| !finding.has_stack());
        let words = title.unwrap_or_default().split([' ', ':', '+']);
        let words = words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        Self {
            kind: finding.kind,
            frames: &finding.frames,
            guessed_frames: &finding.guessed_frames,
            workqueue: finding.workqueue.as_deref(),
            words: words.collect(),
        }
    }
}
