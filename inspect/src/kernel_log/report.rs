//! One report while it is being read: which tokens belong to it, and which one ends it.

use super::frame::StackFrame;
use super::token::{Headline, TaskLine, Token};
use super::{Finding, FindingKind, function, headline};

const MAX_FRAMES: usize = 128;
/// A report ends after this many messages that add nothing to it.
pub(super) const MAX_GAP: usize = 60;
/// Replaces `MAX_GAP` for lockdep, which lists dependencies before its stack, and for SLUB, which
/// dumps an object.
const MAX_LONG_GAP: usize = 400;
/// Replaces `MAX_GAP` within a stack that has neither a headline nor a heading.
const MAX_SHORT_GAP: usize = 8;

/// Where a log comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Origin {
    /// A console. Its messages are complete, and a false finding would cause a wrong verdict.
    #[default]
    Live,
    /// Text from a person, who may have left out any part.
    Pasted,
}

/// The reader's position relative to the report's own call trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum TracePhase {
    #[default]
    Before,
    /// Within another stack, which is printed before the report's own.
    InOtherStack {
        is_next_cpu_other: bool,
    },
    Within,
    /// Only a stack without a headline reaches this phase, as later lines may reveal its kind.
    After,
}

/// A headline and its stack, or a stack alone. The latter has the kind [`FindingKind::Stack`].
#[derive(Debug, Default)]
pub(super) struct KernelReport {
    pub(super) finding: Finding,
    /// The task's state, as `ps` spells it.
    pub(super) state: Option<char>,
    /// The unwinder's guesses (`?` frames). Kept only for a pasted log.
    pub(super) guesses: Vec<String>,
    /// How many guesses come before the trace's first frame.
    pub(super) leading_guesses: usize,
    /// How many of the finding's frames are from the trace, and not from the registers.
    pub(super) trace_len: usize,
    /// Whether the first frame is the function that was running.
    pub(super) has_running: bool,
    /// Whether it has a `Call Trace:` or a line that names its task.
    pub(super) has_heading: bool,
    /// Whether the headline was part of a person's sentence.
    pub(super) is_quoted: bool,
    /// Whether it is one of the backtraces that follow a report, one for each CPU.
    pub(super) is_from_other_cpu: bool,
    /// The kind that marker lines such as `cut here` and `end trace` suggest.
    pub(super) kind_by_markers: Option<FindingKind>,
    /// The stack of lockdep's newest dependency. Used if a pasted report ends before its own stack.
    pub(super) dependency: Option<Vec<String>>,
    has_trace_heading: bool,
    has_modules_after_trace: bool,
    phase: TracePhase,
    origin: Origin,
    /// The number of messages since the last one that added to the report.
    gap: usize,
}

impl KernelReport {
    pub(super) fn without_headline(line: usize) -> Self {
        let title = "a stack with no report before it";
        Self::new(Origin::Pasted, FindingKind::Stack, title, line)
    }

    pub(super) fn with_headline(origin: Origin, headline: &Headline, line: usize) -> Self {
        let mut report = Self::new(origin, headline.kind, headline.title, line);
        let (task, pid) = headline::task(headline.title);
        (report.finding.task, report.finding.pid) = (task.map(str::to_owned), pid);
        report.is_quoted = headline.is_quoted;
        if headline::has_stack_without_heading(headline.title) {
            report.start_trace();
        }
        report
    }

    fn new(origin: Origin, kind: FindingKind, title: &str, line: usize) -> Self {
        Self {
            finding: Finding {
                kind,
                title: title.to_owned(),
                line,
                count: 1,
                ..Finding::default()
            },
            origin,
            ..Self::default()
        }
    }

    pub(super) fn has_headline(&self) -> bool {
        self.finding.kind != FindingKind::Stack
    }

    /// Whether a second headline is only the next line of this report.
    pub(super) fn is_continued_by(&self, next: &Headline) -> bool {
        let Finding { kind, title, .. } = &self.finding;
        !self.is_quoted && !self.has_trace() && headline::continues(*kind, title, next.kind)
    }

    /// Counts one more message. Returns false if the gap is now too long, which ends the report.
    pub(super) fn count_message(&mut self) -> bool {
        let Finding { kind, title, .. } = &self.finding;
        let max_gap = match self.phase {
            TracePhase::Before if headline::has_other_stacks_first(*kind, title) => MAX_LONG_GAP,
            TracePhase::Within if !self.has_headline() && !self.has_heading => MAX_SHORT_GAP,
            _ => MAX_GAP,
        };
        self.gap += 1;
        self.gap <= max_gap
    }

    /// Takes any token except a headline. Returns false if the token ends the report.
    pub(super) fn take(&mut self, token: &Token) -> bool {
        self.forget_wrapped_function(token);
        if let TracePhase::InOtherStack { is_next_cpu_other } = self.phase {
            return self.skip_other_stack(token, is_next_cpu_other);
        }
        match *token {
            Token::OtherStack if self.has_headline() && !self.has_trace() => {
                self.skip_other_stack(token, false)
            }
            Token::Frame(frame) => self.take_frame(&frame),
            Token::Running(function) => self.take_running(function),
            Token::Task(task) => self.phase == TracePhase::Before && self.take_task_line(&task),
            Token::Cpu(task) => !self.has_trace() && self.take_task(&task),
            Token::Workqueue(work) if !self.has_trace() => {
                let known = &mut self.finding.workqueue;
                known.get_or_insert_with(|| work.to_owned());
                true
            }
            Token::TraceStart if !self.has_trace() => {
                self.start_trace();
                true
            }
            Token::Workqueue(_) | Token::TraceStart => false,
            Token::TraceEnd if self.phase != TracePhase::Before => self.end_trace(),
            Token::OtherStack => false,
            Token::NewDependency if self.origin == Origin::Pasted => {
                (self.dependency, self.gap) = (Some(Vec::new()), 0);
                true
            }
            Token::Modules if self.has_trace() => {
                self.has_modules_after_trace = true;
                self.end_trace()
            }
            Token::OopsEnd if self.has_trace() => {
                self.kind_by_markers = Some(FindingKind::Oops);
                false
            }
            Token::ReportStart if !self.has_trace() => {
                self.kind_by_markers = Some(FindingKind::Warning);
                true
            }
            Token::ReportStart => false,
            // x86 lists the modules before a warning's trace, and after that of an oops.
            Token::ReportEnd => {
                self.kind_by_markers = Some(match self.has_modules_after_trace {
                    true => FindingKind::Oops,
                    false => FindingKind::Warning,
                });
                false
            }
            Token::CpuBacktrace | Token::Prose => !self.has_trace(),
            _ => true,
        }
    }

    /// Skips another stack, up to the line that names the CPU of the report's own stack.
    fn skip_other_stack(&mut self, token: &Token, is_next_cpu_other: bool) -> bool {
        let is_own = match token {
            Token::ReportStart | Token::ReportEnd | Token::Prose => return false,
            Token::CpuBacktrace => !is_next_cpu_other,
            // In a stall, each CPU's backtrace has this line after its heading.
            Token::Cpu(_) => self.finding.kind != FindingKind::RcuStall,
            _ => false,
        };
        self.gap = 0;
        if is_own {
            self.phase = TracePhase::Before;
            return self.take(token);
        }
        let is_next_cpu_other = match token {
            // If another CPU detected the stall, the report has no further stack.
            Token::NextCpuIsOther => self.finding.title.contains("self-detected"),
            Token::CpuBacktrace | Token::IdleCpu => false,
            _ => is_next_cpu_other,
        };
        self.phase = TracePhase::InOtherStack { is_next_cpu_other };
        true
    }

    fn has_trace(&self) -> bool {
        self.trace_len > 0 || !self.guesses.is_empty()
    }

    fn start_trace(&mut self) {
        (self.phase, self.gap) = (TracePhase::Within, 0);
        (self.has_heading, self.has_trace_heading) = (true, true);
    }

    fn end_trace(&mut self) -> bool {
        self.phase = TracePhase::After;
        !self.has_headline()
    }

    /// A mail program can wrap the function in a title or a register line onto its own line, where
    /// it looks like a trace of one frame. Removes that frame if `next` shows that the trace is yet
    /// to come.
    fn forget_wrapped_function(&mut self, next: &Token) {
        let is_before_trace = matches!(
            next,
            Token::Cpu(_)
                | Token::Modules
                | Token::Running(_)
                | Token::TraceStart
                | Token::Workqueue(_)
        );
        if is_before_trace && self.has_headline() && !self.has_trace_heading && self.trace_len == 1
        {
            self.finding.frames.pop();
            (self.trace_len, self.phase) = (0, TracePhase::Before);
        }
    }

    fn take_task_line(&mut self, task: &TaskLine) -> bool {
        if !self.take_task(task) {
            return false;
        }
        if !self.has_headline() {
            task.text.clone_into(&mut self.finding.title);
        }
        self.state = task.state;
        true
    }

    fn take_task(&mut self, task: &TaskLine) -> bool {
        let finding = &mut self.finding;
        // A wrapped line may have lost the end of its pid.
        let pids_differ = |(ours, its): (u32, u32)| !ours.to_string().starts_with(&its.to_string());
        let is_another = finding.pid.zip(task.pid).is_some_and(pids_differ);
        let is_next_stack = match finding.kind {
            FindingKind::Stack => self.has_running || self.has_heading && finding.pid != task.pid,
            FindingKind::HungTask => is_another && self.origin == Origin::Pasted,
            _ => false,
        };
        if !is_next_stack && !is_another {
            finding.pid = finding.pid.or(task.pid);
            finding.task = finding.task.take().or(task.name.map(str::to_owned));
            self.has_heading = true;
        }
        !is_next_stack
    }

    fn take_running(&mut self, function: &str) -> bool {
        let frames = &self.finding.frames;
        if self.phase == TracePhase::After {
            // An oops on x86 ends by giving the registers again.
            return frames.first().is_some_and(|first| first == function);
        }
        if self.is_start_of_next_stack(function) {
            return false;
        }
        self.has_running |= frames.is_empty() && self.guesses.is_empty();
        if frames.last().is_none_or(|last| last != function) {
            self.push(function);
        }
        true
    }

    fn take_frame(&mut self, frame: &StackFrame) -> bool {
        let Finding { kind, title, .. } = &self.finding;
        let needs_heading =
            self.origin == Origin::Live || headline::has_other_stacks_first(*kind, title);
        match self.phase {
            TracePhase::Before if needs_heading => {
                self.extend_dependency(frame);
                return true;
            }
            TracePhase::After => return false,
            _ if frame.is_first && self.has_trace() => return false,
            _ if !frame.is_guess && self.is_start_of_next_stack(frame.function) => return false,
            _ => (self.phase, self.gap) = (TracePhase::Within, 0),
        }
        if !frame.is_guess {
            // Most architectures begin the trace with the function that was running.
            if self.trace_len == 0 && self.finding.frames == [frame.function] {
                self.finding.frames.clear();
            }
            self.push(frame.function);
            self.trace_len += 1;
        } else if self.origin == Origin::Pasted && self.guesses.len() < MAX_FRAMES {
            self.guesses.push(frame.function.to_owned());
            self.leading_guesses += usize::from(self.trace_len == 0);
        }
        true
    }

    fn extend_dependency(&mut self, frame: &StackFrame) {
        if let Some(frames) = self.dependency.as_mut().filter(|_| self.gap <= 1) {
            self.gap = 0;
            if !frame.is_guess && frames.len() < MAX_FRAMES {
                frames.push(frame.function.to_owned());
            }
        }
    }

    /// People paste stacks one after another, with nothing between them.
    fn is_start_of_next_stack(&self, next: &str) -> bool {
        let frames = &self.finding.frames;
        let is_complete = frames.last().is_some_and(|it| function::is_outermost(it));
        let is_second_sleep = next == "__schedule" && frames.iter().any(|it| it == next);
        self.origin == Origin::Pasted
            && (is_complete && !function::is_outermost(next)
                || is_second_sleep && frames.last().is_some_and(|it| it != next))
    }

    fn push(&mut self, function: &str) {
        self.gap = 0;
        if self.finding.frames.len() < MAX_FRAMES {
            self.finding.frames.push(function.to_owned());
        }
    }
}
