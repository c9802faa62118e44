//! Prints each step on standard error as it runs.
//!
//! A step gets its line when it ends. Until then a terminal shows it beside a spinner; any other
//! standard error gets a line every [`LOG_INTERVAL`].

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rockfall_report::record;
use rockfall_scenario::runner::Progress;

use super::text::{note, one_line};

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const SPINNER_INTERVAL: Duration = Duration::from_millis(120);

pub(super) struct ProgressPrinter {
    /// Whether steps, rules and kernel findings get lines. In many runs they would bury verdicts.
    pub(super) shows_timeline: bool,
    spinner: Option<ProgressBar>,
    step: String,
    last_shown: Instant,
}

impl ProgressPrinter {
    pub(super) fn new() -> Self {
        Self {
            shows_timeline: true,
            spinner: None,
            step: String::new(),
            last_shown: Instant::now(),
        }
    }

    pub(super) fn show_preparing(&mut self, text: &str) {
        self.line(&format!("{:9}{text}", ""));
        self.spin("");
    }

    pub(super) fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Preparing(text) => self.show_preparing(text),
            Progress::Began(text) => {
                self.step = text.to_owned();
                self.spin(text);
            }
            Progress::Paused => self.clear_spinner(),
            Progress::Waiting(seen) => self.show_waiting(seen),
            Progress::Finding(at, title) => self.timeline_line(at, &format!("kernel: {title}")),
            Progress::Rule(rule) => {
                self.timeline_line(0.0, &format!("rule: {rule}"));
                for note in rule.notes() {
                    self.timeline_line(0.0, &format!("note: {note}"));
                }
            }
            Progress::IdleRule(rule) => {
                self.timeline_line(0.0, &format!("rule: {rule}: never fires in the control"));
            }
            Progress::Ended(step) => {
                self.timeline_line(step.at + step.seconds, &step_outcome_text(step))
            }
        }
    }

    /// Takes the spinner away, so that a result can be printed.
    pub(super) fn clear_spinner(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }

    fn show_waiting(&mut self, seen: &str) {
        let interval = if self.spinner.is_some() {
            SPINNER_INTERVAL
        } else {
            LOG_INTERVAL
        };
        if self.last_shown.elapsed() >= interval {
            let text = if seen.is_empty() {
                self.step.clone()
            } else {
                format!("{}: {seen}", self.step)
            };
            match self.spinner {
                Some(_) => self.spin(&text),
                None => self.line(&format!("{:>7}  {text}", "...")),
            }
            self.last_shown = Instant::now();
        }
    }

    fn timeline_line(&mut self, at: f64, text: &str) {
        if self.shows_timeline {
            self.line(&format!("{at:5.1} s  {text}"));
        }
    }

    fn spin(&mut self, text: &str) {
        if std::io::stderr().is_terminal() {
            self.spinner
                .get_or_insert_with(spinner)
                .set_message(one_line(text));
        }
    }

    pub(super) fn line(&mut self, text: &str) {
        let write = || note(text);
        self.spinner
            .as_ref()
            .map_or_else(write, |spinner| spinner.suspend(write));
        self.last_shown = Instant::now();
    }
}

impl Drop for ProgressPrinter {
    fn drop(&mut self) {
        self.clear_spinner();
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner:>7}  {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(SPINNER_INTERVAL);
    spinner
}

/// The step's text, with what the step saw. A bare count is omitted, as the text has it already.
fn step_outcome_text(step: &record::RecordedStep) -> String {
    match step.seen.as_deref().and_then(|seen| seen.lines().next()) {
        Some(seen) if !step.ok => format!("{}: FAILED: {seen}", step.text),
        Some(seen) if seen.parse::<u64>().is_err() && !step.text.ends_with(seen) => {
            format!("{}: {seen}", step.text)
        }
        _ => step.text.clone(),
    }
}
