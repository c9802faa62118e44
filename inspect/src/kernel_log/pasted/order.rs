//! Reverses a log that has its newest line first, as `journalctl -r` and log servers print it.
//!
//! Timestamps do not show the order, since a whole report is printed within one second. Instead,
//! the order follows from whether the frames come before or after `Call Trace:`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::kernel_log::regex;
use crate::kernel_log::token::{self, Token};

/// Lines are reversed only within blocks of about this many bytes, which bounds the memory.
const MAX_BLOCK: usize = 256 << 10;
/// A trace's first frame is at most this many lines from its heading: `<TASK>` may come between.
const MAX_HEADING_DISTANCE: usize = 2;

/// Consecutive lines, without the empty ones.
#[derive(Default)]
pub(super) struct LineBlock {
    text: String,
    /// Each line's number, and its place in the text.
    lines: Vec<(usize, Range<usize>)>,
}

impl LineBlock {
    pub(super) fn push(&mut self, number: usize, line: &str) {
        if !line.trim().is_empty() {
            let start = self.text.len();
            self.lines.push((number, start..start + line.len()));
            self.text.extend([line, "\n"]);
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.text.len() >= MAX_BLOCK
    }

    /// Calls `visit` with each line and its number, oldest first.
    pub(super) fn drain(&mut self, mut visit: impl FnMut(usize, &str)) {
        if self.is_newest_first() {
            self.lines.reverse();
        }
        for (number, place) in self.lines.drain(..) {
            visit(number, &self.text[place]);
        }
        self.text.clear();
    }

    /// True if no `Call Trace:` is followed by frames, and at least one is preceded by frames and
    /// followed by a task line or a headline.
    fn is_newest_first(&self) -> bool {
        static HEADING: LazyLock<Regex> = LazyLock::new(|| regex("Call [Tt]race:"));
        let is_frame = |token: &Token| matches!(token, Token::Frame(_));
        let mut first_heading = None;
        let mut from = 0;
        while let Some(heading) = HEADING.find_at(&self.text, from) {
            let at = self.lines.partition_point(|it| it.1.end < heading.end());
            from = self.lines[at].1.end;
            if self.has_token(at..at + MAX_HEADING_DISTANCE + 1, is_frame) {
                return false;
            }
            if self.has_token(at.saturating_sub(MAX_HEADING_DISTANCE)..at, is_frame) {
                first_heading.get_or_insert(at);
            }
        }
        first_heading.is_some_and(|at| {
            self.has_token(at + 1..self.lines.len(), |token| {
                matches!(token, Token::Headline(_) | Token::Task(_) | Token::Cpu(_))
            })
        })
    }

    fn has_token(&self, lines: Range<usize>, accepts: impl Fn(&Token) -> bool) -> bool {
        let lines = self.lines[lines.start..].iter().take(lines.len());
        let mut tokens = lines.flat_map(|it| token::scan(self.text[it.1.clone()].trim_end()));
        tokens.any(|found| accepts(&found.token))
    }
}
