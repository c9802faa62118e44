//! The violations of a whole capture, up to a limit.

use std::time::Duration;

use rockfall_clock::duration;

use super::text::counted;
use super::{ProtocolCheck, Summary, Violation};

const MAX_LISTED: usize = 1000;

/// How many violations found no room in a list.
#[derive(Clone, Copy, Default)]
pub(super) struct OmittedViolations {
    /// The violations that depend on packet times.
    timed: u64,
    pub(super) untimed: u64,
}

impl OmittedViolations {
    pub(super) fn count(&mut self, violation: &Violation) {
        match is_timed(violation) {
            true => self.timed += 1,
            false => self.untimed += 1,
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.timed += other.timed;
        self.untimed += other.untimed;
    }
}

fn is_timed(violation: &Violation) -> bool {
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
            summary.warnings.push(self.demote_timed(offset));
        }
        let excess = self.listed.len().saturating_sub(MAX_LISTED) as u64;
        self.listed.truncate(MAX_LISTED);
        self.listed.sort_by_key(|violation| violation.frame);
        summary.violations = self.listed;
        summary.violations_omitted = self.omitted.timed + self.omitted.untimed + excess;
    }

    fn demote_timed(&mut self, offset: Duration) -> String {
        let withheld = Vec::from_iter(self.listed.extract_if(.., |it| is_timed(it)));
        let count = withheld.len() as u64 + std::mem::take(&mut self.omitted.timed);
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
