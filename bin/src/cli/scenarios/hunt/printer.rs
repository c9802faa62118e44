//! Showing a hunt's progress on standard error.

use std::time::Instant;

use rockfall_clock::duration;
use rockfall_hunt::{HuntProgress, HuntReport};
use rockfall_scenario::runner;

use super::{ProgressPrinter, counted};

pub(super) struct HuntPrinter {
    printer: ProgressPrinter,
    /// When the search began, and how many seeds an earlier hunt had tried.
    start: Option<(Instant, u64)>,
}

impl HuntPrinter {
    pub(super) fn new(printer: ProgressPrinter) -> Self {
        Self {
            printer,
            start: None,
        }
    }

    pub(super) fn show(&mut self, progress: HuntProgress) {
        match progress {
            HuntProgress::Baseline(progress) => self.printer.show(progress),
            HuntProgress::Searching(report) => self.searching(report),
            HuntProgress::Failed(seed, what) => self.printer.line(&format!("seed {seed}: {what}")),
            HuntProgress::Shrinking([]) => self.printer.preparing("again, with no rule"),
            HuntProgress::Shrinking(rules) => {
                let text = format!("again, with only: {}", rules.join("; "));
                self.printer.preparing(&text);
            }
            HuntProgress::Replaying => self.printer.preparing("again, as a scenario of its own"),
        }
    }

    fn searching(&mut self, report: &HuntReport) {
        let (began, earlier) = *self.start.get_or_insert_with(|| {
            let (left, tried) = (report.seeds.saturating_sub(report.tried), report.tried);
            let resumed = if tried > 0 { "resuming: " } else { "" };
            let text = format!("{resumed}{} to try", counted(left, "seed"));
            self.printer.line(&text);
            self.printer.show(runner::Progress::Began("trying seeds"));
            (Instant::now(), tried)
        });
        let mut text = format!("{} of {}", report.tried, report.seeds);
        if report.tried > earlier {
            let each = began.elapsed().as_secs_f64() / (report.tried - earlier) as f64;
            let left = each * report.seeds.saturating_sub(report.tried) as f64;
            text += &format!(
                ", one in {}, {} to go",
                duration::show_seconds(each),
                duration::show_seconds(left)
            );
        }
        if !report.findings.is_empty() {
            text += &format!("; {}", counted(report.findings.len() as u64, "finding"));
        }
        self.printer.show(runner::Progress::Waiting(&text));
    }
}
