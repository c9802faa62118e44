//! The findings of a kernel log, as text for a terminal.

use std::fmt::Write;

use rockfall_inspect::kernel_log::{Finding, PastedLog, Signature};

use crate::text::printable;

/// A paragraph for each finding, with the scenarios whose signatures match it.
pub fn log_text(log: &PastedLog, signatures: &[Signature]) -> String {
    let findings = log.findings.iter();
    let mut paragraphs = Vec::from_iter(findings.map(|it| finding_text(it, signatures)));
    paragraphs.extend(log.omissions().into_iter().map(|omission| omission + "\n"));
    if paragraphs.is_empty() {
        return "This is text, with no kernel report and no stack in it.\n".to_owned();
    }
    printable(&paragraphs.join("\n"))
}

fn finding_text(finding: &Finding, signatures: &[Signature]) -> String {
    let mut text = format!("line {}: {finding}\n", finding.line);
    let worker_line = finding.workqueue.iter().map(|it| format!("(worker: {it})"));
    for frame in worker_line.chain(finding.shown_frames()) {
        let _ = writeln!(text, "    {frame}");
    }
    if !finding.guessed_frames.is_empty() {
        text += "  A `?` marks the unwinder's guess: an address that it found on the stack.\n";
    }
    if let repeats @ 1.. = finding.count - 1 {
        let _ = writeln!(text, "  {repeats} more like it.");
    }
    let matching = Signature::matching(signatures, finding);
    if matching.is_empty() {
        text += "  No bundled scenario recreates this. --scenario FILE drafts one.\n";
    }
    for signature in matching {
        let _ = writeln!(text, "  Try: rockfall run {}", signature.scenario);
        let _ = writeln!(
            text,
            "    The match rests on {}.",
            signature.grounds(finding)
        );
        if let Some(fidelity) = signature.fidelity_in_words(finding) {
            let _ = writeln!(text, "    {fidelity}");
        }
    }
    text
}
