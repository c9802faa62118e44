//! Reads a log that a person has saved or pasted.
//!
//! Each line goes through `lines` (encodings), `json`, `markup` (mail, Markdown, colours), `order`
//! and `wrap`. Then `context` separates tokens from prefixes and prose, and `names` finds bare
//! lists of functions. `sources` keeps the reports of each host apart, and `conclude` makes
//! findings.

mod conclude;
mod context;
mod json;
mod lines;
mod markup;
mod names;
mod order;
mod sources;
mod wrap;

use std::io::{self, Read};

use self::context::LogPrefix;
use self::names::NameList;
use self::order::LineBlock;
use self::sources::Sources;
use super::token::Token;
use super::{Finding, stamp};
use crate::capture::counted;

/// The result of reading a pasted log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PastedLog {
    /// The reports and the stacks without a report: those about RDMA first, each group in log
    /// order.
    pub findings: Vec<Finding>,
    /// How many new reports and stacks were dropped because the limit on findings was reached.
    pub left_out: u64,
    /// How many stacks were omitted because their tasks are idle.
    pub idle_tasks: u64,
}

impl PastedLog {
    /// A sentence for the idle stacks, and one for those past the limit, if there are any.
    pub fn omissions(&self) -> Vec<String> {
        let counts = [
            ("Not shown, as their tasks are idle", self.idle_tasks),
            (
                "Left out, past the limit on distinct findings",
                self.left_out,
            ),
        ];
        let counts = counts.into_iter().filter(|(_, count)| *count > 0);
        Vec::from_iter(counts.map(|(why, count)| format!("{why}: {}.", counted(count, "stack"))))
    }
}

/// Reads a whole log. On a read error, returns the findings up to that point and the error.
pub fn read_pasted(input: impl Read) -> (PastedLog, io::Result<()>) {
    let (mut block, mut reader) = (LineBlock::default(), PastedReader::default());
    let result = lines::for_each(input, |number, line| {
        for message in json::messages(line) {
            for text in markup::remove(&message).lines() {
                block.push(number, text);
                if block.is_full() {
                    block.drain(|number, line| reader.push(number, line));
                }
            }
        }
    });
    block.drain(|number, line| reader.push(number, line));
    (reader.finish(), result)
}

#[derive(Default)]
struct PastedReader {
    /// The previous line and its number. It is held back because the next line may continue it, or
    /// confirm its prefix.
    held: Option<(usize, String)>,
    context: LogPrefix,
    names: NameList,
    sources: Sources,
}

impl PastedReader {
    fn push(&mut self, number: usize, line: &str) {
        // Two consoles on one terminal show each message twice.
        if (self.held.as_ref()).is_some_and(|(_, held)| held == line && stamp::has_timestamp(line))
        {
            return;
        }
        if let Some((_, held)) = &mut self.held
            && let Some(joined) = wrap::join(held, line, &self.context)
        {
            *held = joined;
        } else if let Some((number, held)) = self.held.replace((number, line.to_owned())) {
            self.read(number, &held, line);
        }
    }

    fn read(&mut self, number: usize, line: &str, next: &str) {
        let tokens = self.context.tokens(line, next);
        let has_no_token = tokens.iter().all(|token| matches!(token, Token::Prose));
        if has_no_token && self.names.take(number, line, next, &mut self.context) {
            return;
        }
        self.end_name_list();
        self.names.note_other_line(line, &tokens);
        self.sources.take_line(number, line, &tokens);
    }

    fn end_name_list(&mut self) {
        self.names
            .end(|number, frame| self.sources.take_line(number, "", &[Token::Frame(frame)]));
    }

    fn finish(mut self) -> PastedLog {
        if let Some((number, held)) = self.held.take() {
            self.read(number, &held, "");
        }
        self.end_name_list();
        self.sources.finish()
    }
}
