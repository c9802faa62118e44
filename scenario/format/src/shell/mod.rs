//! Puts values into a shell command as text.
//!
//! A value never stands in the command itself. It is assigned to a shell variable, and the command
//! refers to that variable, so the shell does not parse it. How the reference must be written
//! depends on the quotes around it. Those are found by POSIX's rules for quoting, token recognition
//! and here-documents (Shell Command Language, 2.2, 2.3 and 2.7.4).

use std::fmt::Write;
use std::ops::Range;

/// Marks the place of a value in a command. A command cannot have this character of its own.
pub(super) const VALUE_MARKER: char = '\0';

/// How deep quotes and substitutions may nest. This bounds the recursion.
const MAX_DEPTH: usize = 64;

/// Ends a here-document whose quoted delimiter had to be replaced.
const REPLACEMENT_DELIMITER: &str = "rockfall_end_of_document";

/// Words that `exec` cannot run, because they are no programs or act on the shell itself.
const BUILT_IN: &str = "! . : alias bg break cd command continue eval exec exit export fg getopts \
    hash jobs kill read readonly return set shift times trap type ulimit umask unalias unset wait";

/// Why values cannot be put into a command.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum QuotingError {
    #[error("this command nests more than {MAX_DEPTH} quotes and substitutions")]
    TooDeep,
    #[error("a command cannot contain a NUL character")]
    Nul,
    /// In arithmetic, bash would run a command substitution in an array index such as `a[$(x)]`.
    #[error("a value in `$((...))` cannot contain `[`, since some shells would run it")]
    IndexInArithmetic,
}

/// A script for `sh -c` that runs `command` with the next of `values` at each [`VALUE_MARKER`].
pub(super) fn script(command: &str, values: &[&str]) -> Result<String, QuotingError> {
    let command = command.trim();
    if command.matches(VALUE_MARKER).count() != values.len() {
        return Err(QuotingError::Nul);
    }
    let mut rewriter = CommandRewriter {
        rest: command,
        values,
        ..CommandRewriter::default()
    };
    rewriter.read(Quoting::Commands, None)?;

    let mut script = String::new();
    for (index, value) in values.iter().enumerate() {
        let quoted = shlex::try_quote(value).map_err(|_| QuotingError::Nul)?;
        let _ = writeln!(script, "rockfall_value_{index}={quoted}");
    }
    // Signals and stacks must be the program's, not those of a shell that waits for it.
    if !rewriter.has_operator && is_one_line_that_names_a_program(command) {
        script.push_str("exec ");
    }
    Ok(script + &rewriter.finish())
}

fn is_one_line_that_names_a_program(command: &str) -> bool {
    let first = command.split_whitespace().next().unwrap_or_default();
    let is_built_in = BUILT_IN.split(' ').any(|word| word == first);
    !is_built_in && !first.contains('=') && !command.replace("\\\n", "").contains('\n')
}

/// The kinds of text in a command that differ in which characters are special.
#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    /// Outside all quotes, or directly within `(...)`, `$(...)` or backquotes.
    Commands,
    /// Within `${...}`, outside double quotes.
    Braces,
    /// Within `${...}` within double quotes, where a single quote is an ordinary character.
    QuotedBraces,
    SingleQuotes,
    DoubleQuotes,
    Arithmetic,
    HereDocument,
    /// A here-document whose delimiter was quoted. Nothing expands in one, so it is rewritten as
    /// an ordinary here-document with its special characters escaped.
    LiteralHereDocument,
}

/// A `<<WORD` whose text begins on the next line.
struct HereDocument {
    delimiter: String,
    is_literal: bool,
    strips_tabs: bool,
    /// Where `WORD` is in the output.
    word: Range<usize>,
}

/// Copies a command, with a reference to a variable in the place of each value.
#[derive(Default)]
struct CommandRewriter<'a> {
    rest: &'a str,
    values: &'a [&'a str],
    values_used: usize,
    output: String,
    depth: usize,
    /// The command is a pipeline, a list or a subshell.
    has_operator: bool,
    /// The places in the output of the quoted delimiters that [`REPLACEMENT_DELIMITER`] replaces.
    replaced_delimiters: Vec<Range<usize>>,
}

impl CommandRewriter<'_> {
    /// Copies text of one context, up to and including `end`.
    fn read(&mut self, context: Quoting, end: Option<char>) -> Result<(), QuotingError> {
        use Quoting::*;

        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(QuotingError::TooDeep);
        }
        let mut documents = Vec::new();
        // Within a `case`, a `)` ends a pattern.
        let mut open_cases = 0usize;
        let mut previous = ' ';
        while let Some(c) = self.rest.chars().next() {
            let begins_word = context == Commands && " \t\n;&|()".contains(previous);
            if begins_word && self.begins_command("case") {
                open_cases += 1;
            } else if begins_word && self.begins_command("esac") {
                open_cases = open_cases.saturating_sub(1);
            }
            self.rest = &self.rest[c.len_utf8()..];
            match (context, c) {
                (_, VALUE_MARKER) => self.refer_to_value(context)?,
                (LiteralHereDocument, '\\' | '$' | '`') => self.output.extend(['\\', c]),
                _ => self.output.push(c),
            }
            match (context, c) {
                (_, ')') if open_cases > 0 => {}
                _ if Some(c) == end => break,
                (SingleQuotes | LiteralHereDocument, _) => {}
                (_, '\\') => self.copy_escaped(),
                (_, '`') => self.read(Commands, Some('`'))?,
                (_, '$') => self.read_expansion(context)?,
                (Commands | Braces, '\'') => self.read(SingleQuotes, Some('\''))?,
                (Commands | Braces | QuotedBraces, '"') => self.read(DoubleQuotes, Some('"'))?,
                (Arithmetic, '(') => self.read(Arithmetic, Some(')'))?,
                (Commands, '#') if begins_word => self.skip_comment(),
                (Commands, '<') if self.copy_if_next("<") => documents.push(self.copy_delimiter()),
                (Commands, '\n') => {
                    for document in documents.drain(..) {
                        self.read_here_document(document)?;
                    }
                }
                (Commands, '&' | '|') if "<>".contains(previous) => {}
                (Commands, ';' | '&' | '|' | '(') => {
                    self.has_operator |= self.depth == 1;
                    if c == '(' {
                        self.read(Commands, Some(')'))?;
                    }
                }
                _ => {}
            }
            previous = c;
        }
        self.depth -= 1;
        Ok(())
    }

    /// Copies what follows a `$`.
    fn read_expansion(&mut self, around: Quoting) -> Result<(), QuotingError> {
        if self.rest.starts_with("((") && self.copy_if_next("(") {
            self.read(Quoting::Arithmetic, Some(')'))
        } else if self.copy_if_next("(") {
            self.read(Quoting::Commands, Some(')'))
        } else if !self.copy_if_next("{") {
            Ok(())
        } else if matches!(around, Quoting::Commands | Quoting::Braces) {
            self.read(Quoting::Braces, Some('}'))
        } else {
            self.read(Quoting::QuotedBraces, Some('}'))
        }
    }

    fn refer_to_value(&mut self, context: Quoting) -> Result<(), QuotingError> {
        let index = self.values_used;
        self.values_used += 1;
        let (before, after) = match context {
            Quoting::Arithmetic if self.values[index].contains('[') => {
                return Err(QuotingError::IndexInArithmetic);
            }
            Quoting::Commands | Quoting::Braces | Quoting::QuotedBraces => ("\"", "\""),
            Quoting::SingleQuotes => ("'\"", "\"'"),
            _ => ("", ""),
        };
        let _ = write!(self.output, "{before}${{rockfall_value_{index}}}{after}");
        Ok(())
    }

    /// Whether the next word is `keyword`, in a place where the shell takes it as one.
    fn begins_command(&self, keyword: &str) -> bool {
        let after = self.rest.strip_prefix(keyword);
        after.is_some_and(|after| after.starts_with([' ', '\t', '\n', ';', '&', '|', ')', '`']))
            && {
                let before = self.output.trim_end_matches([' ', '\t']);
                before.ends_with(['\n', ';', '&', '|', '(', ')', '{', '`'])
                    || [" then", " else", " do"]
                        .iter()
                        .any(|it| before.ends_with(it))
            }
    }

    fn copy_if_next(&mut self, text: &str) -> bool {
        let rest = self.rest.strip_prefix(text);
        rest.inspect(|rest| {
            self.output.push_str(text);
            self.rest = rest;
        })
        .is_some()
    }

    /// Copies the character after a backslash. Before a value, the backslash is an ordinary one.
    fn copy_escaped(&mut self) {
        match self.rest.chars().next() {
            Some(VALUE_MARKER) => self.output.push('\\'),
            Some(c) => _ = self.copy_if_next(c.encode_utf8(&mut [0; 4])),
            None => {}
        }
    }

    fn skip_comment(&mut self) {
        let (comment, rest) = (self.rest).split_at(self.rest.find('\n').unwrap_or(self.rest.len()));
        self.values_used += comment.matches(VALUE_MARKER).count();
        self.output.push_str(&comment.replace(VALUE_MARKER, ""));
        self.rest = rest;
    }

    /// Copies what follows `<<`.
    fn copy_delimiter(&mut self) -> HereDocument {
        let strips_tabs = self.copy_if_next("-");
        while self.copy_if_next(" ") || self.copy_if_next("\t") {}
        let mut quote = None;
        let length = self.rest.find(|c| {
            match quote {
                None if c == '\'' || c == '"' => quote = Some(c),
                _ => _ = quote.take_if(|it| *it == c),
            }
            c == VALUE_MARKER || (quote.is_none() && " \t\n;&|()<>".contains(c))
        });
        let word = &self.rest[..length.unwrap_or(self.rest.len())];
        let start = self.output.len();
        self.copy_if_next(word);
        HereDocument {
            delimiter: word.replace(['\'', '"', '\\'], ""),
            is_literal: word.contains(['\'', '"', '\\']),
            strips_tabs,
            word: start..self.output.len(),
        }
    }

    fn read_here_document(&mut self, document: HereDocument) -> Result<(), QuotingError> {
        // bash's `<<<` has no delimiter, and no text on the next lines.
        if document.word.is_empty() {
            return Ok(());
        }
        let is_delimiter = |line: &str| {
            let tabs = |c| c == '\t' && document.strips_tabs;
            line.trim_start_matches(tabs).trim_end_matches('\n') == document.delimiter
        };
        let lines = self.rest.split_inclusive('\n');
        let length = lines.take_while(|it| !is_delimiter(it)).map(str::len).sum();
        let (text, rest) = self.rest.split_at(length);
        let (last_line, rest) = rest.split_at(rest.find('\n').map_or(rest.len(), |at| at + 1));

        self.rest = text;
        if !document.is_literal {
            self.read(Quoting::HereDocument, None)?;
            self.output.push_str(last_line);
        } else if text.contains(VALUE_MARKER) {
            self.read(Quoting::LiteralHereDocument, None)?;
            self.replaced_delimiters.push(document.word);
            if !last_line.is_empty() {
                self.output.extend([REPLACEMENT_DELIMITER, "\n"]);
            }
        } else {
            self.output.extend([text, last_line]);
        }
        self.rest = rest;
        Ok(())
    }

    fn finish(mut self) -> String {
        self.replaced_delimiters.sort_by_key(|word| word.start);
        let (mut command, mut copied) = (String::new(), 0);
        for word in self.replaced_delimiters {
            command.extend([&self.output[copied..word.start], REPLACEMENT_DELIMITER]);
            copied = word.end;
        }
        command + &self.output[copied..]
    }
}

#[cfg(test)]
mod tests;
