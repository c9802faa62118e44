//! Reads a live console. Memory is bounded however long the log is.
//!
//! A finding is available as soon as its headline is read, because a crashing kernel may never
//! finish the report. Verdicts depend on findings, so a token is accepted only where the kernel
//! prints it: at the start of a message. A stack without a headline is not a finding.

use super::assembler::Assembler;
use super::distinct::DistinctFindings;
use super::headline::LivePosition;
use super::report::KernelReport;
use super::token::{self, Token};
use super::{Finding, stamp};

/// Reads a kernel log line by line. For each kind, it keeps the first 1,000 distinct findings that
/// involve RDMA, and the first 1,000 others.
#[derive(Debug, Default)]
pub struct Reader {
    assembler: Assembler,
    distinct: DistinctFindings,
    lines: usize,
}

impl Reader {
    /// Takes the console's next line, with or without the kernel's timestamp.
    pub fn push(&mut self, line: &str) {
        self.lines += 1;
        let mut ended = Vec::from_iter(self.assembler.begin_message());
        for token in stamp::split(line).flat_map(tokens) {
            ended.extend(self.assembler.take(self.lines, token));
        }
        self.update(ended);
    }

    /// The findings so far, oldest first.
    ///
    /// The report that is still being read may gain frames. When it ends, it is removed if it
    /// repeats an earlier finding, whose `count` then grows. Other entries never change place
    /// among themselves, and a finding keeps its `line`.
    pub fn findings(&self) -> &[Finding] {
        &self.distinct.findings
    }

    /// How many new reports were dropped because the limit on findings was reached.
    pub fn left_out(&self) -> u64 {
        self.distinct.left_out
    }

    /// Ends the report that is still being read, as the end of the log does.
    pub fn finish(&mut self) {
        let ended = self.assembler.open.take();
        self.update(ended);
    }

    fn update(&mut self, ended: impl IntoIterator<Item = KernelReport>) {
        for report in ended {
            self.distinct.add(report.finding);
        }
        let open = self.assembler.open.as_ref();
        self.distinct
            .update_open(open.map(|report| &report.finding));
    }
}

/// The functions in the text of `/proc/PID/stack`, innermost first.
pub fn stack_frames(stack: &str) -> Vec<String> {
    let function = |token| match token {
        Token::Frame(frame) if !frame.is_guess => Some(frame.function.to_owned()),
        _ => None,
    };
    let tokens = stack.lines().flat_map(tokens);
    tokens.filter_map(function).collect()
}

/// The tokens that begin a message, with only spaces between them, and any `Anywhere` headline.
fn tokens(message: &str) -> impl Iterator<Item = Token<'_>> {
    let message = message.trim();
    let mut end = 0;
    token::scan(message).into_iter().filter_map(move |found| {
        let is_at_start = message[end..found.span.start].trim().is_empty();
        if is_at_start {
            end = found.span.end;
        }
        let Token::Headline(mut headline) = found.token else {
            return is_at_start.then_some(found.token);
        };
        headline.title = message;
        let is_accepted = match headline.live {
            LivePosition::AtStart => found.span.start == 0,
            LivePosition::Anywhere => true,
            LivePosition::PastedOnly => false,
        };
        is_accepted.then_some(Token::Headline(headline))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stack_frames_skips_guesses_and_other_lines() {
        let stack = " schedule+0x5a/0xd0\n[<0>] a.cold+0x1/0x2 [ib_cm]\n ? b+0x5a/0xd0\n\
                     RSP: 0018:ffffc9000 EFLAGS: 00000246\n[<\ncalling c+0x1/0x2";
        assert_eq!(stack_frames(stack), ["schedule", "a.cold"]);
    }
}
