//! The violations of a whole capture, up to a limit.

use std::time::Duration;

use rockfall_clock::duration;

use super::text::counted;
use super::{ProtocolCheck, Summary, Violation};

const MAX_LISTED: usize = 1000;

/// Counts the violations that are not listed because a list was full.
#[derive(Clone, Copy, Default)]
pub(super) struct OmittedViolations {
    /// The violations that depend on packet times.
    time_dependent: u64,
    pub(super) time_independent: u64,
}

impl OmittedViolations {
    pub(super) fn count(&mut self, violation: &Violation) {
        match depends_on_times(violation) {
            true => self.time_dependent += 1,
            false => self.time_independent += 1,
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.time_dependent += other.time_dependent;
        self.time_independent += other.time_independent;
    }
}

fn depends_on_times(violation: &Violation) -> bool {
    !matches!(
        violation.check,
        ProtocolCheck::Icrc | ProtocolCheck::OpcodeOrder
    )
}

#[derive(Default)]
pub(super) struct Violations {
    listed: Vec<Violation>,
    /// The violations that a rule caused. They are listed only if the others leave room.
    caused_by_rule: Vec<Violation>,
    pub(super) omitted: OmittedViolations,
}

impl Violations {
    pub(super) fn push(&mut self, violation: Violation) {
        let list = match violation.rule {
            Some(_) => &mut self.caused_by_rule,
            None => &mut self.listed,
        };
        match list.len() < MAX_LISTED {
            true => list.push(violation),
            false => self.omitted.count(&violation),
        }
    }

    /// `uncertainty` is how far the time of a packet may be wrong. If there is any, a violation
    /// that depends on times becomes a warning.
    pub(super) fn finish(mut self, summary: &mut Summary, uncertainty: Option<Duration>) {
        self.listed.append(&mut self.caused_by_rule);
        if let Some(offset) = uncertainty {
            summary.warnings.push(self.demote_to_warning(offset));
        }
        let excess = self.listed.len().saturating_sub(MAX_LISTED) as u64;
        self.listed.truncate(MAX_LISTED);
        self.listed.sort_by_key(|violation| violation.frame);
        summary.violations = self.listed;
        summary.violations_omitted =
            self.omitted.time_dependent + self.omitted.time_independent + excess;
    }

    fn demote_to_warning(&mut self, offset: Duration) -> String {
        let withheld = Vec::from_iter(self.listed.extract_if(.., |it| depends_on_times(it)));
        let count = withheld.len() as u64 + std::mem::take(&mut self.omitted.time_dependent);
        let mut warning = format!(
            "this is merged from captures whose clocks are {} apart, and some packets were matched \
             with no copy, so times and counts may be wrong; inspect each capture alone",
            duration::show(offset)
        );
        if let Some(first) = withheld.iter().min_by_key(|it| it.frame) {
            let count = counted(count, "possible violation");
            warning += &format!(" to confirm {count}, such as {first}");
        }
        warning
    }
}
