//! Matches a finding to the scenarios that recreate it.

use std::cmp::Reverse;

use serde::Serialize;

use super::{Finding, FindingKind, function, symbol_is};
use crate::distinct;

/// What one of a scenario's symptoms looks like in a kernel log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Signature {
    /// The scenario's name.
    pub scenario: String,
    /// How closely the scenario reproduces the bug report that it is based on.
    pub fidelity: Option<&'static str>,
    /// The kinds of finding that can match.
    pub kinds: Vec<FindingKind>,
    /// The functions that a matching finding must all contain.
    pub frames: Vec<String>,
}

impl Signature {
    /// The kinds of finding that can show a sleeping task's stack.
    pub const BLOCKED: [FindingKind; 3] = [
        FindingKind::HungTask,
        FindingKind::BlockedTask,
        FindingKind::Stack,
    ];

    /// The best matching signature of each scenario. Signatures with more functions come first, and
    /// ties keep their order.
    pub fn matching<'a>(signatures: &'a [Self], finding: &Finding) -> Vec<&'a Self> {
        let mut fitting = Vec::from_iter(signatures.iter().filter(|it| it.fits(finding)));
        fitting.sort_by_key(|signature| Reverse(signature.frames.len()));
        let firsts = distinct(fitting, |signature| &signature.scenario);
        firsts.into_iter().map(|(first, _)| first).collect()
    }

    /// The first of [`Self::matching`].
    pub fn best<'a>(signatures: &'a [Self], finding: &Finding) -> Option<&'a Self> {
        Self::matching(signatures, finding).first().copied()
    }

    fn fits(&self, finding: &Finding) -> bool {
        // Without frames, a match is meaningful only for a kind that only RDMA code reports.
        let is_distinctive = match self.frames.is_empty() {
            true => finding.kind == FindingKind::CmDestroyIdWaitTimeout,
            false => self.has_specific_function(),
        };
        let has_frames = || {
            self.frames
                .iter()
                .all(|it| find_symbol(finding, it).is_some())
        };
        is_distinctive && self.fits_kind(finding) && has_frames() && !self.waits_elsewhere(finding)
    }

    /// A scenario controls the cause, so its symptom may be a common function, as in any disk write
    /// or driver removal. In a log from elsewhere, such a function identifies no bug.
    fn has_specific_function(&self) -> bool {
        let names = || self.frames.iter().map(String::as_str);
        names().any(function::is_rdma) && !names().all(function::is_unspecific)
    }

    fn fits_kind(&self, finding: &Finding) -> bool {
        if finding.kind != FindingKind::Stack {
            return self.kinds.contains(&finding.kind);
        }
        // A task that prints its own stack is running.
        let prints = |it: &String| function::has_any_prefix(it, &["dump_stack"]);
        !(self.is_for_blocked_task() && finding.frames.iter().any(prints))
    }

    fn is_for_blocked_task(&self) -> bool {
        self.kinds.iter().all(|kind| Self::BLOCKED.contains(kind))
    }

    /// Whether the signature's functions called into another RDMA driver or upper-layer protocol,
    /// and the task sleeps there.
    fn waits_elsewhere(&self, finding: &Finding) -> bool {
        let is_in_signature = |symbol: &String| self.frames.iter().any(|it| symbol_is(symbol, it));
        let is_other_module = |symbol: &String| {
            let is_same_module = self.frames.iter().any(|it| module(it) == module(symbol));
            function::is_rdma(symbol) && !function::is_rdma_core(symbol) && !is_same_module
        };
        let innermost = finding.frames.iter().position(is_in_signature).unwrap_or(0);
        self.is_for_blocked_task() && finding.frames[..innermost].iter().any(is_other_module)
    }

    /// The finding's own names for the signature's functions.
    pub fn functions_in<'a>(&self, finding: &'a Finding) -> Vec<&'a str> {
        let found = self.frames.iter().filter_map(|it| find_symbol(finding, it));
        found.collect()
    }

    /// The reasons for the match, as text for the user.
    pub fn grounds(&self, finding: &Finding) -> String {
        let (mut frames, mut guesses, mut work) = (Vec::new(), Vec::new(), Vec::new());
        for name in self.functions_in(finding) {
            let is_in = |list: &[String]| list.iter().any(|it| it == name);
            match (is_in(&finding.frames), is_in(&finding.guessed_frames)) {
                (true, _) => frames.push(name),
                (_, true) => guesses.push(name),
                _ => work.push(name),
            }
        }
        let grounds = [
            (finding.kind != FindingKind::Stack).then(|| format!("its kind, {}", finding.kind)),
            (!frames.is_empty()).then(|| format!("{} on the stack", frames.join(" and "))),
            (!guesses.is_empty()).then(|| format!("the guessed {}", guesses.join(" and "))),
            (!work.is_empty()).then(|| format!("the worker's {}", work.join(" and "))),
        ];
        Vec::from_iter(grounds.into_iter().flatten()).join(", and ")
    }

    /// The fidelity as a sentence about the scenario. `None` if the finding has no stack, since the
    /// sentence could then be misread as a claim about the finding.
    pub fn fidelity_in_words(&self, finding: &Finding) -> Option<&'static str> {
        match self.fidelity.filter(|_| finding.has_stack())? {
            "same-stack" => Some("The scenario gives the stack of the report it was written from."),
            "conditions-only" => Some("The scenario recreates only the conditions of its report."),
            _ => None,
        }
    }
}

/// The finding's name for the function: itself, an equivalent, or a workqueue that implies it.
fn find_symbol<'a>(finding: &'a Finding, target: &str) -> Option<&'a str> {
    let guesses = finding.guessed_frames.iter().map(String::as_str);
    let names = || finding.names().chain(guesses.clone());
    // A trace may be cut off before the worker's own frames.
    let is_cut = || !finding.frames.iter().any(|it| function::is_rdma(it));
    names()
        .find(|name| symbol_is(name, target))
        .or_else(|| names().find(|name| function::is_equivalent(name, target)))
        .or_else(|| names().find(|name| function::is_queue_of(name, target) && is_cut()))
}

/// The first word of a function's name, which approximates its module.
fn module(symbol: &str) -> Option<&str> {
    symbol.split('_').find(|word| !word.is_empty())
}
