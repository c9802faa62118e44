//! Finds the rules that a frame may match, in a few steps for any number of rules.
//!
//! Each [`Measure`], such as `dest-qp`, has an index: the values at which the set of accepting
//! rules changes. A frame's candidates are the intersection of those sets. That may hold too many
//! rules but never too few, so each candidate is still tested.

use std::ops::RangeInclusive;

use super::installed::InstalledRule;
use crate::TrackedFrame;
use crate::kind::Kinds;
use crate::rule::behaviour::Behaviour;
use crate::rule::matcher::{Filter, Measure};

/// A set of indices into the list of rules. Indices that are a multiple of 128 apart share a bit.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Candidates(u128);

impl Candidates {
    const BITS: usize = u128::BITS as usize;

    fn among(rules: &[InstalledRule], is_member: impl Fn(&InstalledRule) -> bool) -> Self {
        let chosen = rules.iter().enumerate().filter(|(_, rule)| is_member(rule));
        Self(chosen.fold(0, |set, (index, _)| set | 1 << (index % Self::BITS)))
    }

    /// The lowest index in the set that is at least `index`. It may be beyond the last rule.
    pub(super) fn first_from(self, index: usize) -> Option<usize> {
        let ahead = self.0.rotate_right((index % Self::BITS) as u32);
        (ahead != 0).then(|| index + ahead.trailing_zeros() as usize)
    }

    /// The set's indices that are below `len`, in order.
    pub(super) fn below(self, len: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.first_from(0), move |index| self.first_from(index + 1))
            .take_while(move |&index| index < len)
    }
}

#[derive(Debug)]
struct KeyIndex {
    measure: Measure,
    /// Sorted pairs of a value and the rules that accept from it up to the next. Starts at 0.
    steps: Vec<(u64, Candidates)>,
}

impl KeyIndex {
    /// `None` if no rule is narrowed by the measure.
    fn new(measure: Measure, rules: &[InstalledRule]) -> Option<Self> {
        let ranges = |rule| {
            filter(rule)
                .into_iter()
                .flat_map(|it| it.ranges_of(measure))
        };
        let edges = |range: RangeInclusive<u64>| [*range.start(), range.end().saturating_add(1)];
        let mut values: Vec<_> = rules.iter().flat_map(ranges).flat_map(edges).collect();
        if values.is_empty() {
            return None;
        }
        values.push(0);
        values.sort_unstable();
        values.dedup();
        let step = |value| {
            let accepts = |it: &Filter| it.ranges_of(measure).all(|range| range.contains(&value));
            let set = Candidates::among(rules, |rule| filter(rule).is_some_and(accepts));
            (value, set)
        };
        let steps = values.into_iter().map(step).collect();
        Some(Self { measure, steps })
    }

    /// A frame that lacks the measure matches no rule that is narrowed by it, so any step will do.
    fn candidates(&self, seen: &TrackedFrame<'_>) -> Candidates {
        let value = self.measure.of(seen).unwrap_or(0);
        self.steps[self.steps.partition_point(|&(from, _)| from <= value) - 1].1
    }
}

#[derive(Debug)]
pub(super) struct RuleIndex {
    kinds: [Candidates; Kinds::COUNT],
    keys: Vec<KeyIndex>,
    /// The `reorder` and `replay` rules, which must also see the frames that are delivered.
    pub(super) sees_delivered: Candidates,
    /// The `nak` and `rnr` rules.
    refusers: Candidates,
}

impl RuleIndex {
    pub(super) fn new(rules: &[InstalledRule]) -> Self {
        let of_kind = |kind| {
            Candidates::among(rules, |rule| {
                filter(rule).is_some_and(|it| it.kinds.contains_index(kind))
            })
        };
        let needs_delivered = |rule: &InstalledRule| {
            use Behaviour::{Reorder, Replay};
            matches!(rule.rule.behaviour, Reorder { .. } | Replay { .. })
        };
        let refuses = |rule: &InstalledRule| matches!(rule.rule.behaviour, Behaviour::Nak(_));
        let key_index = |measure| KeyIndex::new(measure, rules);
        Self {
            kinds: std::array::from_fn(of_kind),
            keys: Measure::ALL.into_iter().filter_map(key_index).collect(),
            sees_delivered: Candidates::among(rules, needs_delivered),
            refusers: Candidates::among(rules, refuses),
        }
    }

    pub(super) fn candidates(&self, seen: &TrackedFrame<'_>) -> Candidates {
        let mut remaining = self.kinds[seen.kind as usize].0;
        for key_index in &self.keys {
            if remaining == 0 {
                break;
            }
            remaining &= key_index.candidates(seen).0;
        }
        Candidates(remaining)
    }

    /// The rules that may refuse the next packet of the flow. Within a message, that packet has the
    /// same kind as this one.
    pub(super) fn refusers_after(&self, seen: &TrackedFrame<'_>) -> Candidates {
        match seen
            .packet()
            .is_some_and(|it| it.headers.bth.opcode.position().ends())
        {
            true => self.refusers,
            false => Candidates(self.refusers.0 & self.kinds[seen.kind as usize].0),
        }
    }
}

fn filter(rule: &InstalledRule) -> Option<&Filter> {
    rule.rule.filter.as_ref()
}
