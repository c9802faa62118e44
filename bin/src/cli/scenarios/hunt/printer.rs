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
            HuntProgress::Searching(report) => self.show_search(report),
            HuntProgress::Failed(seed, what) => self.printer.line(&format!("seed {seed}: {what}")),
            HuntProgress::Shrinking([]) => self.printer.show_preparing("again, with no rule"),
            HuntProgress::Shrinking(rules) => {
                let text = format!("again, with only: {}", rules.join("; "));
                self.printer.show_preparing(&text);
            }
            HuntProgress::Replaying => self
                .printer
                .show_preparing("again, as a scenario of its own"),
        }
    }

    fn show_search(&mut self, report: &HuntReport) {
        let (started_at, tried_earlier) = *self.start.get_or_insert_with(|| {
            let (untried, tried) = (report.seeds.saturating_sub(report.tried), report.tried);
            let resumed = if tried > 0 { "resuming: " } else { "" };
            let text = format!("{resumed}{} to try", counted(untried, "seed"));
            self.printer.line(&text);
            self.printer.show(runner::Progress::Began("trying seeds"));
            (Instant::now(), tried)
        });
        let mut text = format!("{} of {}", report.tried, report.seeds);
        if report.tried > tried_earlier {
            let seconds_per_seed =
                started_at.elapsed().as_secs_f64() / (report.tried - tried_earlier) as f64;
            let seconds_left = seconds_per_seed * report.seeds.saturating_sub(report.tried) as f64;
            text += &format!(
                ", one in {}, {} to go",
                duration::show_seconds(seconds_per_seed),
                duration::show_seconds(seconds_left)
            );
        }
        if !report.findings.is_empty() {
            text += &format!("; {}", counted(report.findings.len() as u64, "finding"));
        }
        self.printer.show(runner::Progress::Waiting(&text));
    }
}
