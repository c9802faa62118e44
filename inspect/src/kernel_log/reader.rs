//! Gathers a log's lines into findings. Memory is bounded however long the log is.

use super::{Finding, FindingKind, frame, headline};

const MAX_FINDINGS: usize = 1000;
const MAX_FRAMES: usize = 128;
/// A stack further than this from the report's last useful line is somebody else's.
const MAX_GAP_LINES: usize = 60;
/// The lock validator lists each dependency, with a stack, before the stack of its own.
const MAX_LOCKDEP_GAP_LINES: usize = 400;

/// Reads a kernel log line by line, and keeps its first thousand findings.
#[derive(Debug, Default)]
pub struct Reader {
    findings: Vec<Finding>,
    lines: usize,
    open: Option<OpenReport>,
}

/// Where we are in the last finding.
#[derive(Debug)]
struct OpenReport {
    last_useful_line: usize,
    in_trace: bool,
}

impl Reader {
    /// Takes the next line, with or without a timestamp.
    pub fn push(&mut self, line: &str) {
        self.lines += 1;
        let message = without_prefix(line.trim_end());
        match headline::kind(message) {
            Some(kind) => self.open_report(kind, message),
            None => self.extend_report(message),
        }
    }

    /// The findings so far, oldest first. The last may still gain frames.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    fn open_report(&mut self, kind: FindingKind, title: &str) {
        if let (Some(_), Some(last)) = (&self.open, self.findings.last())
            && last.frames.is_empty()
            && headline::continues(last.kind, &last.title, kind)
        {
            return;
        }
        self.open = None;
        if self.findings.len() == MAX_FINDINGS {
            return;
        }
        self.findings.push(Finding {
            kind,
            title: title.to_owned(),
            frames: Vec::new(),
            workqueue: None,
            line: self.lines,
        });
        if kind != FindingKind::CmDestroyIdWaitTimeout {
            self.open = Some(OpenReport {
                last_useful_line: self.lines,
                in_trace: false,
            });
        }
    }

    fn extend_report(&mut self, message: &str) {
        let (Some(open), Some(finding)) = (&mut self.open, self.findings.last_mut()) else {
            return;
        };
        let max_gap = match finding.kind {
            FindingKind::Lockdep if !open.in_trace => MAX_LOCKDEP_GAP_LINES,
            _ => MAX_GAP_LINES,
        };
        if self.lines - open.last_useful_line > max_gap || open.ends_at(message) {
            self.open = None;
        } else if message == "Call Trace:" {
            open.in_trace = true;
            open.last_useful_line = self.lines;
        } else if let Some(work) = message.strip_prefix("Workqueue: ") {
            let work = work.split(" [").next().unwrap_or(work);
            finding.workqueue.get_or_insert_with(|| work.to_owned());
        } else if let Some(function) = open.frame(message)
            && finding.frames.len() < MAX_FRAMES
        {
            open.last_useful_line = self.lines;
            finding.frames.push(function.to_owned());
        }
    }
}

impl OpenReport {
    fn ends_at(&self, message: &str) -> bool {
        const AFTER_TRACE: [&str; 6] = [
            "</TASK>",
            "Call Trace:",
            "Modules linked in:",
            "CPU: ",
            "task:",
            "Allocated by task",
        ];
        message.starts_with("---[ end ")
            || self.in_trace && AFTER_TRACE.iter().any(|end| message.starts_with(end))
    }

    /// The function that was running is not in the trace: it is the kernel-mode `RIP`.
    fn frame<'a>(&self, message: &'a str) -> Option<&'a str> {
        match message.strip_prefix("RIP: 0010:") {
            Some(running) => frame::function(running),
            None => frame::function(message).filter(|_| self.in_trace),
        }
    }
}

/// Drops `[  12.345678]` and the `[ T123]` or `[ C0]` of `CONFIG_PRINTK_CALLER`.
fn without_prefix(mut line: &str) -> &str {
    let is_stamp = |c: char| c.is_ascii_digit() || " .TC".contains(c);
    while let Some((stamp, rest)) = line.strip_prefix('[').and_then(|l| l.split_once(']'))
        && stamp.chars().all(is_stamp)
    {
        line = rest;
    }
    line.trim_start()
}
