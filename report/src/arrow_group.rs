//! An arrow as it is drawn, with its text.

use std::collections::BTreeMap;

use rockfall_clock::duration;
use rockfall_fault::RuleEffect;

use super::packets::{Arrow, Burst, Label};
use super::words::number;

/// In a burst with more arrows than this, the arrows of one kind are drawn as one.
const MAX_UNBUNDLED_ARROWS: usize = 10;

/// One or more arrows with the same kind of packet, sender and receiver.
pub(super) struct ArrowGroup<'a> {
    /// Sorted by time. Never empty.
    arrows: Vec<&'a Arrow>,
    /// Whether the group is part of a burst whose order is not shown.
    pub(super) is_mixed: bool,
}

impl<'a> ArrowGroup<'a> {
    pub(super) fn of_burst(burst: &'a Burst) -> Vec<Self> {
        let is_mixed = burst.is_mixed();
        let is_bundled = is_mixed && burst.arrows.len() > MAX_UNBUNDLED_ARROWS;
        let key = |label: Label| (label.kind, label.route, label.hosts);
        let mut groups: Vec<Self> = Vec::new();
        for arrow in &burst.arrows {
            let is_same_group =
                |it: &&mut Self| is_bundled && key(it.first().label) == key(arrow.label);
            match groups.iter_mut().find(is_same_group) {
                Some(group) => group.arrows.push(arrow),
                None => groups.push(Self {
                    arrows: vec![arrow],
                    is_mixed,
                }),
            }
        }
        groups
    }

    pub(super) fn first(&self) -> &'a Arrow {
        self.arrows[0]
    }

    /// The group's arrow, if it has only one.
    pub(super) fn single_arrow(&self) -> Option<&'a Arrow> {
        (self.arrows.len() == 1).then(|| self.first())
    }

    pub(super) fn count(&self) -> u64 {
        self.arrows.iter().map(|arrow| arrow.count).sum()
    }

    /// The text on the arrow, such as `WRITE again ×3`.
    pub(super) fn title(&self) -> String {
        let is_retransmission = self
            .single_arrow()
            .is_some_and(|arrow| arrow.label.is_retransmission);
        let name = self.first().label.kind.name() + if is_retransmission { " again" } else { "" };
        match self.count() {
            1 => name,
            count => format!("{name} ×{}", number(count)),
        }
    }

    /// The details after the title, such as the PSN or the duration.
    pub(super) fn aside(&self) -> String {
        let Arrow { label, at, psn, .. } = self.first();
        let hosts = label.hosts.map(|(from, to)| format!("{from} to {to}"));
        let last_at = self.arrows.iter().map(|it| it.last_at).fold(*at, f64::max);
        let psn_or_duration = match self.count() {
            1 => psn.map(|psn| format!("PSN {psn}")),
            _ => (last_at > *at).then(|| format!("over {}", duration::show_seconds(last_at - at))),
        };
        let repeats = self
            .arrows
            .iter()
            .filter(|arrow| arrow.label.is_retransmission);
        let repeats = Some(repeats.map(|arrow| arrow.count).sum())
            .filter(|count| *count > 0 && self.single_arrow().is_none())
            .map(|count| format!("{} sent again", number(count)));
        let parts = [
            label.kind.reason(),
            label.route.nics_in_words(),
            hosts,
            psn_or_duration,
            repeats,
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }

    /// Each effect in words, with the name of its rule. For a group of several arrows, the words
    /// start with the number of frames.
    pub(super) fn effects<'r>(
        &self,
        effect: impl Fn(&Arrow) -> Option<(RuleEffect, &'r str)>,
    ) -> Vec<(String, &'r str)> {
        let mut counts = BTreeMap::new();
        for arrow in &self.arrows {
            if let Some(effect) = effect(arrow) {
                *counts.entry(effect).or_default() += arrow.count;
            }
        }
        let words = |((effect, rule), count): ((RuleEffect, _), _)| match self.single_arrow() {
            Some(_) => (effect.to_string(), rule),
            None => (format!("{} {effect}", number(count)), rule),
        };
        counts.into_iter().map(words).collect()
    }
}
