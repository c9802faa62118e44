//! From the evidence to the verdict.
//!
//! `healthy` is the strongest thing a run can say, so every doubt leads to another verdict.

use rockfall_format::{Claim, Scenario};
use rockfall_inspect::capture::Violation;

use rockfall_report::record::{self, CheckKind, Record, Verdict};

use super::evidence::{Evidence, MOST_MOMENTS, UnaskedLoss};
use super::recording::{self, bug_claims};
use super::{Abort, doubts};

/// Fills in what was seen, and the verdict. `abort` is why the steps stopped early, if they did.
pub(super) fn conclude(
    record: &mut Record,
    scenario: &Scenario,
    evidence: &Evidence,
    abort: Option<Abort>,
) {
    recording::fill(record, scenario, evidence);
    (record.verdict, record.reason) = decide(record, scenario, evidence, abort);
}

/// Adds what the probes after the last step found. That can only rule `healthy` out.
pub(super) fn add_recovery(record: &mut Record, recovery: record::Recovery) {
    if let (Verdict::Healthy, Some(worse)) = (record.verdict, doubts::of_recovery(&recovery)) {
        (record.verdict, record.reason) = worse;
    }
    record.recovery = Some(recovery);
}

/// Adds the protocol violations. One that no rule caused turns `healthy` or `reproduced` into `failed`.
pub(super) fn add_violations(record: &mut Record, violations: Vec<Violation>) {
    let unasked = violations.iter().find(|it| it.rule.is_none());
    if let (Some(violation), Verdict::Healthy | Verdict::Reproduced) = (unasked, record.verdict) {
        record.reason = format!("the capture shows a protocol violation: {violation}");
        record.verdict = Verdict::Failed;
    }
    record.violations = violations;
}

fn decide(
    record: &Record,
    scenario: &Scenario,
    evidence: &Evidence,
    abort: Option<Abort>,
) -> (Verdict, String) {
    if let Some(Abort::Unfit(why)) = abort {
        return (Verdict::Skipped, why);
    }
    if let Some(finding) = record.findings.iter().find(|finding| !finding.described) {
        return failed_by(finding);
    }
    if let Some(why) = unasked_loss(evidence.lost) {
        return (Verdict::Inconclusive, why);
    }
    if evidence.findings_left_out > 0 {
        let count = evidence.findings_left_out;
        let why = format!("the kernel made {count} more distinct reports than are kept");
        return (Verdict::Inconclusive, why);
    }
    // No event was recorded after the overflow, so a later timeout or stall proves nothing.
    if evidence.overflowed {
        return (
            Verdict::Inconclusive,
            format!(
                "the conditions matched over {MOST_MOMENTS} times in all, which is more than is kept; narrow them"
            ),
        );
    }
    if evidence.stall.is_some()
        && !bug_claims(scenario).any(|claim| matches!(claim, Claim::Stalled(true)))
    {
        return (
            Verdict::Failed,
            "the simulator stalled: work is outstanding and nothing is pending".into(),
        );
    }
    let crashed = evidence
        .findings
        .iter()
        .any(|it| it.finding.kind.is_crash());
    match abort {
        // A crash that the scenario describes ends the steps, and is no failure.
        Some(Abort::PeerGone | Abort::Step(_)) if crashed => {}
        Some(Abort::Answered) if !record.findings.is_empty() => {}
        Some(abort) => return (Verdict::Inconclusive, abort.to_string()),
        None => {}
    }
    weigh_checks(record, scenario, evidence)
}

fn unasked_loss(lost: UnaskedLoss) -> Option<String> {
    match (lost.rule_memory, lost.overload) {
        (0, 0) => None,
        (0, count) => Some(format!(
            "{count} frames were lost to the overload of a link, which no rule asked for; \
             send or release less at once, or give a `raw:` or `udp` link larger buffers by \
             running with CAP_NET_ADMIN"
        )),
        (count, _) => Some(format!(
            "{count} frames were lost to the limit of {} MiB on what rules keep, which no rule \
             asked for; keep frames for less time, narrow the rule, or send less at once",
            rockfall_fault::FaultLimits::default().held_bytes >> 20
        )),
    }
}

/// The verdict of a run whose steps all ran, or were ended by a crash that it describes.
fn weigh_checks(record: &Record, scenario: &Scenario, evidence: &Evidence) -> (Verdict, String) {
    let of_kind = |kind| record.checks.iter().filter(move |check| check.kind == kind);
    let broken = |kind| {
        of_kind(kind)
            .find(|check| !check.holds)
            .map(|check| format!("line {}: {}; saw: {}", check.line, check.wanted, check.seen))
    };
    if let Some(check) = broken(CheckKind::Require) {
        return (
            Verdict::Inconclusive,
            format!("the trigger did not happen: {check}"),
        );
    }
    if let Some(check) = broken(CheckKind::Expect) {
        return (
            Verdict::Failed,
            format!("an expectation is broken: {check}"),
        );
    }
    let seen = of_kind(CheckKind::Symptom).any(|check| check.holds);
    match (seen, broken(CheckKind::Symptom), record.findings.first()) {
        (true, None, _) => (Verdict::Reproduced, "every symptom was seen".into()),
        (true, Some(check), _) => (
            Verdict::Inconclusive,
            format!("only some symptoms were seen; this was not: {check}"),
        ),
        (false, _, Some(finding)) => {
            let (verdict, report) = failed_by(finding);
            let why = match doubts::unrecognised_hang(scenario, evidence) {
                Some(hang) => format!("{hang}; {report}"),
                None => format!("no symptom was seen, but {report}"),
            };
            (verdict, why)
        }
        (false, symptom, None) => {
            doubts::of_steps(record, scenario, evidence).unwrap_or_else(|| {
                let why = symptom.map_or("every check holds", |_| "no symptom was seen");
                (Verdict::Healthy, why.to_owned() + &notes(record, scenario))
            })
        }
    }
}

/// The `say` text of each note that holds. Such a note may explain why a kernel is healthy.
fn notes(record: &Record, scenario: &Scenario) -> String {
    let holding = (record.checks.iter()).filter(|it| it.kind == CheckKind::Note && it.holds);
    let has_say = |note: &&record::RecordedCheck| {
        (scenario.checks.iter()).any(|it| it.say.as_ref() == Some(&note.wanted))
    };
    holding
        .filter(has_say)
        .map(|note| format!("; {}", note.wanted))
        .collect()
}

fn failed_by(finding: &record::RecordedFinding) -> (Verdict, String) {
    (
        Verdict::Failed,
        format!("the kernel reported: {}", finding.title),
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use rockfall_format::{Settings, Source};

    #[test]
    fn one_match_more_than_is_kept_makes_a_run_inconclusive() {
        let text = "format = 1\ntitle = 't'\nstep = [{ sleep = '1s' }]
            expect = [{ packets = 'rc', count = 5000000 }, { packets = 'ud', count = 5000000 }]";
        let scenario = crate::read(&Source::from_text("t", text), &Settings::default()).unwrap();
        let (mut evidence, mut record) = (Evidence::new(2), Record::default());
        for (more, verdict) in [(10_000_000, Verdict::Healthy), (1, Verdict::Inconclusive)] {
            let moment = evidence.moment(Duration::ZERO);
            (0..more).for_each(|index| evidence.note(index % 2, moment));
            conclude(&mut record, &scenario, &evidence, None);
            assert_eq!(record.verdict, verdict, "{}", record.reason);
        }
        evidence.stall = Some(Vec::new());
        let abort = Abort::Step("timed out".into());
        conclude(&mut record, &scenario, &evidence, Some(abort));
        assert!(record.reason.contains("over 10000000 times"));
    }
}
