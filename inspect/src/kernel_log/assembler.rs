//! Groups the tokens of one source into reports, and decides where each report begins.

use super::report::{KernelReport, MAX_GAP, Origin};
use super::token::{Headline, Token};
use super::{FindingKind, headline};

/// Holds at most one open report, and returns it when it ends.
#[derive(Debug, Default)]
pub(super) struct Assembler {
    origin: Origin,
    /// The report that is being read. The caller takes it when the log ends.
    pub(super) open: Option<KernelReport>,
    previous: Option<PreviousReport>,
    next_frame: NextFrame,
}

/// The last report that had a headline. Kept while later stacks may still belong to it.
#[derive(Debug)]
struct PreviousReport {
    is_oops: bool,
    has_more_stacks: bool,
    /// The number of messages since the report's end, or since the last frame of a later stack.
    messages_since: usize,
}

/// What the last token says of the next stack frame, if a line was wrapped between the two.
#[derive(Clone, Copy, Debug, Default)]
enum NextFrame {
    #[default]
    Normal,
    Guess,
    NotFrame,
}

impl Assembler {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin,
            ..Self::default()
        }
    }

    /// Call this before the tokens of every message, even one without tokens. Returns the open
    /// report if too many messages have passed since its last useful one.
    pub(super) fn begin_message(&mut self) -> Option<KernelReport> {
        self.previous.take_if(|previous| {
            previous.messages_since += 1;
            previous.messages_since > MAX_GAP
        });
        self.open.take_if(|report| !report.count_message())
    }

    /// Takes the next token. If the token ends a report, returns that report.
    pub(super) fn take(&mut self, line: usize, mut token: Token) -> Option<KernelReport> {
        match (std::mem::take(&mut self.next_frame), &mut token) {
            (_, Token::Headline(headline)) => return self.take_headline(line, headline),
            (_, Token::NextIsGuess) => self.next_frame = NextFrame::Guess,
            (_, Token::NextIsNotFrame) => self.next_frame = NextFrame::NotFrame,
            (NextFrame::NotFrame, Token::Frame(_)) => return None,
            (NextFrame::Guess, Token::Frame(frame)) => frame.is_guess = true,
            _ => {}
        }
        let ended = self.open.take_if(|report| !report.take(&token));
        if let Some(report) = ended.as_ref().filter(|report| report.has_headline()) {
            let (kind, title) = (report.finding.kind, &report.finding.title);
            self.previous = Some(PreviousReport {
                is_oops: matches!(kind, FindingKind::Oops | FindingKind::ListCorruption),
                has_more_stacks: headline::has_more_stacks(kind, title),
                messages_since: 0,
            });
        }
        if self.origin == Origin::Pasted && self.open.is_none() {
            self.open = self.stack_without_headline(line, &token);
        }
        ended
    }

    fn take_headline(&mut self, line: usize, headline: &Headline) -> Option<KernelReport> {
        let open = self.open.as_ref();
        if open.is_some_and(|report| report.is_continued_by(headline)) {
            return None;
        }
        let report = KernelReport::with_headline(self.origin, headline, line);
        // This report is a single line, which may appear in the middle of another CPU's report.
        if headline.kind == FindingKind::CmDestroyIdWaitTimeout {
            return Some(report);
        }
        self.previous = None;
        self.open.replace(report)
    }

    fn stack_without_headline(&mut self, line: usize, token: &Token) -> Option<KernelReport> {
        let previous = self.previous.as_ref();
        let is_further_stack = previous.is_some_and(|it| it.has_more_stacks);
        let is_after_oops = previous.is_some_and(|it| it.is_oops);
        let begins = match token {
            Token::Task(_) | Token::CpuBacktrace | Token::ReportStart => true,
            Token::Frame(frame) if frame.is_from_tool => true,
            Token::Frame(frame) => !is_further_stack && !frame.is_entry,
            Token::Running(_) => !is_further_stack && !is_after_oops,
            Token::Cpu(_) | Token::Workqueue(_) | Token::TraceStart => !is_further_stack,
            _ => false,
        };
        match (token, &mut self.previous) {
            (Token::Prose, previous) => *previous = None,
            (Token::OtherStack, previous) => {
                *previous = Some(PreviousReport {
                    is_oops: false,
                    has_more_stacks: true,
                    messages_since: 0,
                });
            }
            (Token::Frame(_) | Token::CpuBacktrace, Some(previous)) => previous.messages_since = 0,
            _ => {}
        }
        begins.then(|| {
            let mut report = KernelReport::without_headline(line);
            report.is_from_other_cpu =
                matches!(token, Token::CpuBacktrace) && self.previous.is_some();
            report.take(token);
            report
        })
    }
}
