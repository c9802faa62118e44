//! Finds stacks that are only lists of functions, as people shorten them and as tracers print them.
//!
//! A list of modules, files or counters looks the same. So a list is held until it ends, and counts
//! as a stack only if the line before it or the names in it indicate a stack.

use std::sync::LazyLock;

use regex::Regex;

use super::context::{self, LogPrefix};
use crate::kernel_log::frame::{MAX_SYMBOL_LEN, StackFrame};
use crate::kernel_log::token::Token;
use crate::kernel_log::{function, regex, stamp};

const MIN_NAMES: usize = 3;
const MAX_NAMES: usize = 128;

/// A name at the end of a line, perhaps with an address, an offset, `()` or a module.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?-u)(?:^|[ >\];])(?:\[?<?(?:0x)?[0-9a-f]{8,16}>?\]? +)*(?<guess>\? )?\.?",
        r"(?<name>[A-Za-z_]\w*(?:\.(?:cold|isra|part|constprop|[0-9]+))*)",
        r"(?<offset>\+\w+(?:/\w*)?)?(?:\(\))?(?: +\[[\w-]+\]| \(\[[\w.]+\]\))?[ ,;>]*$"
    );
    regex(pattern)
});
static ARROW: LazyLock<Regex> = LazyLock::new(|| regex(" *(?:<-+|←|(?<calls>-+>|→)) *"));

#[derive(Debug)]
struct ListedName {
    line: usize,
    function: String,
    is_guess: bool,
    has_offset: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum PreviousLine {
    #[default]
    Text,
    /// `Call Trace:`
    Heading,
    Frame,
}

#[derive(Debug, Default)]
pub(super) struct NameList {
    names: Vec<ListedName>,
    before: PreviousLine,
    line_before: String,
}

impl NameList {
    /// Adds the line to the list and returns true, if the line has only function names: one name, a
    /// row of names, or names joined by arrows.
    pub(super) fn take(
        &mut self,
        number: usize,
        line: &str,
        next: &str,
        context: &mut LogPrefix,
    ) -> bool {
        // Fast path: most lines end in a plain word, which can continue a list but not begin one.
        let last = line.trim_end().rsplit(' ').next().unwrap_or_default();
        let is_plain = last.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'.');
        if is_plain && self.names.is_empty() && !is_well_known_frame(last) {
            return false;
        }
        let message = stamp::split(line).last().unwrap_or_default();
        let parts = names_in_row(line).unwrap_or_else(|| ARROW.split(message).collect());
        let mut names = Vec::new();
        for part in parts.into_iter().filter(|it| !it.trim().is_empty()) {
            let Some(found) = NAME.find(part) else {
                return false;
            };
            // The match includes the punctuation that ends a prefix.
            let punctuation_len = usize::from(found.as_str().starts_with(['>', ']', ';']));
            let lead = &part[..found.start() + punctuation_len];
            if context::is_start_of_sentence(lead) || !context.is_certain_prefix(lead, next) {
                return false;
            }
            let name = parse_name(number, part);
            if name.as_ref().is_some_and(|it| it.function.contains('_')) {
                context.learn_prefix(lead);
            }
            names.extend(name);
        }
        if ARROW
            .captures(message)
            .is_some_and(|it| it.name("calls").is_some())
        {
            names.reverse();
        }
        let is_taken = !names.is_empty();
        self.names.extend(names);
        self.names.truncate(MAX_NAMES);
        is_taken
    }

    /// Records a line that is not part of a list, as context for a list that may follow it.
    pub(super) fn note_other_line(&mut self, line: &str, tokens: &[Token]) {
        self.before = match tokens.last() {
            Some(Token::TraceStart) => PreviousLine::Heading,
            Some(Token::Frame(_)) => PreviousLine::Frame,
            Some(Token::Ignored) => self.before,
            _ => PreviousLine::Text,
        };
        line.clone_into(&mut self.line_before);
    }

    /// Ends the list. If it is a stack, calls `visit` with its line and each frame.
    pub(super) fn end(&mut self, mut visit: impl FnMut(usize, StackFrame)) {
        let mut names = std::mem::take(&mut self.names);
        // Trim plain words from both ends of the list: they are the writer's text.
        let is_symbol = |it: &ListedName| {
            it.has_offset || is_snake_case(&it.function) || is_well_known_frame(&it.function)
        };
        let (Some(first), Some(last)) = (
            names.iter().position(is_symbol),
            names.iter().rposition(is_symbol),
        ) else {
            return;
        };
        let names = &mut names[first..=last];
        if !self.is_stack(names) {
            return;
        }
        // A tree of calls has the innermost function last.
        let line = names[0].line;
        let sleeps = |name: &ListedName| function::is_sleep_function(&name.function);
        if names.last().is_some_and(sleeps) && !function::is_generic(&names[0].function) {
            names.reverse();
        }
        for name in names {
            let frame = StackFrame {
                function: &name.function,
                is_guess: name.is_guess,
                ..StackFrame::default()
            };
            visit(line, frame);
        }
    }

    fn is_stack(&self, names: &[ListedName]) -> bool {
        let functions = || names.iter().map(|name| name.function.as_str());
        let is_distinctive = || {
            functions().any(is_well_known_frame)
                || functions().filter(|it| is_rdma(it)).nth(1).is_some()
        };
        match self.before {
            PreviousLine::Heading => true,
            // These are frames that a pager has truncated.
            PreviousLine::Frame if names.iter().all(|name| name.has_offset) => true,
            PreviousLine::Text if context::mentions_a_stack(&self.line_before) => {
                names.len() >= MIN_NAMES || names.len() > 1 && functions().any(is_rdma)
            }
            PreviousLine::Frame | PreviousLine::Text => {
                names.len() >= MIN_NAMES && is_distinctive()
            }
        }
    }
}

/// The names in a line that has only function names, commas, and a label such as `The stack is:`.
fn names_in_row(line: &str) -> Option<Vec<&str>> {
    let list = match line.split_once(": ") {
        Some((label, list)) if context::mentions_a_stack(label) => list,
        _ => line,
    };
    let names = || list.split([' ', ',']).filter(|it| !it.is_empty());
    let is_function = |it| is_snake_case(it) || is_well_known_frame(it);
    let is_row = names().all(is_function) && names().count() >= MIN_NAMES;
    (is_row && !context::has_time(line)).then(|| names().collect())
}

fn parse_name(line: usize, text: &str) -> Option<ListedName> {
    let found = NAME.captures(text)?;
    let function = found.name("name")?.as_str();
    (function.len() <= MAX_SYMBOL_LEN).then(|| ListedName {
        line,
        function: function.to_owned(),
        is_guess: found.name("guess").is_some(),
        has_offset: found.name("offset").is_some(),
    })
}

fn is_snake_case(name: &str) -> bool {
    name.contains('_') && name.contains(|c: char| c.is_ascii_lowercase())
}

fn is_well_known_frame(name: &str) -> bool {
    function::is_sleep_function(name)
        || function::is_outermost(name)
        || ["do_exit", "do_syscall_64", "kthread", "process_one_work"].contains(&name)
        || function::has_any_prefix(name, &["arm64_sys_", "ksys_", "x64_sys_"])
}

/// Like `function::is_rdma`, but not for modules (`ib_core`) or programs (`ib_send_bw`).
fn is_rdma(name: &str) -> bool {
    let is_program = name.ends_with("_bw") || name.ends_with("_lat");
    function::is_rdma(name) && name.matches('_').count() >= 2 && !is_program
}
