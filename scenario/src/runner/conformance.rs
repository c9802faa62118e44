//! Checks a run's own capture, so that every scenario also tests that both ends keep the protocol.

use std::fs::File;

use rockfall_inspect::capture;
use rockfall_inspect::record::{Record, Verdict};

use super::Folder;

/// A violation fails a run that would otherwise count, unless a rule had a hand in it.
pub(super) fn check(record: &mut Record, folder: &Folder) {
    // A run that ended before it had a capture has said why.
    let file = File::open(folder.capture()).ok();
    let summary = file.and_then(|file| capture::analyse(file).ok());
    record.violations = summary.map(|it| it.violations).unwrap_or_default();
    let unasked = record.violations.iter().find(|it| it.rule.is_none());
    if let (Some(violation), Verdict::Healthy | Verdict::Reproduced) = (unasked, record.verdict) {
        record.reason = format!("the capture shows a protocol violation: {violation}");
        record.verdict = Verdict::Failed;
    }
}
