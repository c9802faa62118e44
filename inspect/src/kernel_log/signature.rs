//! Matches a finding to the scenario that recreates it.

use serde::Serialize;

use super::{Finding, FindingKind, symbol_is};

/// What one of a scenario's symptoms looks like in a kernel log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Signature {
    /// The scenario's name.
    pub scenario: String,
    /// How near the scenario comes to its report.
    pub fidelity: Option<&'static str>,
    /// The kinds of finding that it can be.
    pub kinds: Vec<FindingKind>,
    /// The functions that must all be in it.
    pub frames: Vec<String>,
}

impl Signature {
    /// The kinds of finding that can show a sleeping task's stack.
    pub const BLOCKED: [FindingKind; 3] = [
        FindingKind::HungTask,
        FindingKind::BlockedTask,
        FindingKind::Stack,
    ];

    /// Of the signatures that fit, the one that names most functions, and of those the first.
    pub fn best<'a>(signatures: &'a [Self], finding: &Finding) -> Option<&'a Self> {
        let fitting = signatures
            .iter()
            .rev()
            .filter(|signature| signature.fits(finding));
        fitting.max_by_key(|signature| signature.frames.len())
    }

    /// A kind alone tells nothing, unless it is one that only RDMA code reports.
    fn fits(&self, finding: &Finding) -> bool {
        let is_telling =
            !self.frames.is_empty() || finding.kind == FindingKind::CmDestroyIdWaitTimeout;
        let has_frames = self
            .frames
            .iter()
            .all(|function| finding.mentions(function));
        is_telling
            && has_frames
            && (self.kinds.contains(&finding.kind) || finding.kind == FindingKind::Stack)
    }

    /// What the match rests on, in words.
    pub fn grounds(&self, finding: &Finding) -> String {
        let is_frame = |function: &&str| finding.frames.iter().any(|it| symbol_is(it, function));
        let (frames, work): (Vec<_>, Vec<_>) =
            self.frames.iter().map(String::as_str).partition(is_frame);
        let grounds = [
            (finding.kind != FindingKind::Stack).then(|| format!("its kind, {}", finding.kind)),
            (!frames.is_empty()).then(|| format!("{} on the stack", frames.join(" and "))),
            (!work.is_empty()).then(|| format!("the worker's {}", work.join(" and "))),
        ];
        Vec::from_iter(grounds.into_iter().flatten()).join(", and ")
    }
}
