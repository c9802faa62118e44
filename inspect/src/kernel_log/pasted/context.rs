//! Separates the log's tokens from those that a person's sentence only mentions.
//!
//! There is no list of known log prefixes. The text before a token is a prefix if it has no
//! letters, if it repeats from line to line, or if it does not look like the start of a sentence.

use std::sync::LazyLock;

use regex::Regex;

use crate::kernel_log::token::{self, Token};
use crate::kernel_log::{FindingKind, regex, stamp};

static CLOCK: LazyLock<Regex> = LazyLock::new(|| regex("[0-9]:[0-9]{2}:[0-9]{2}"));
/// syslog's tag for a program, at the end of a prefix.
static PROGRAM_TAG: LazyLock<Regex> = LazyLock::new(|| regex(r"[A-Za-z]\[[1-9][0-9]*\]: *$"));
/// What begins a heading in Markdown, or the subject of a mail.
static HEADING: LazyLock<Regex> = LazyLock::new(|| regex("^(#+ +$|Subject: )"));
/// A label that a person wrote, such as `See:` or `Same here:`.
static LABEL: LazyLock<Regex> = LazyLock::new(|| regex("^[A-Z][a-z ]+:$"));
/// Text that begins with a word in lower case or in a non-Latin script.
static STARTS_WITH_WORD: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^[,.:;)'"]* ([a-z']+[,.!?]?( |$)|[^\x00-\x7f←-⇿–—…])"#));

/// The log prefix that was learned from earlier lines.
#[derive(Debug, Default)]
pub(super) struct LogPrefix {
    /// The shape of the last prefix that had letters.
    prefix: String,
}

/// The text between a token and the previous token or timestamp.
#[derive(Clone, Copy)]
struct TextBefore<'a> {
    text: &'a str,
    is_after_stamp: bool,
}

impl LogPrefix {
    /// The tokens of `line`, without those that are only mentioned. `next` is the following line.
    pub(super) fn tokens<'a>(&mut self, line: &'a str, next: &str) -> Vec<Token<'a>> {
        let mut tokens = Vec::new();
        for (index, message) in stamp::split(line).enumerate() {
            let message = message.trim_end();
            let mut end = 0;
            for found in token::scan(message) {
                let lead = TextBefore {
                    text: &message[end..found.span.start],
                    is_after_stamp: index > 0,
                };
                let rest = &message[found.span.end..];
                if let Some(token) = self.accept(found.token, lead, rest, next) {
                    if matches!(token, Token::Headline(it) if it.is_quoted) {
                        tokens.push(Token::Prose);
                    }
                    tokens.push(token);
                    end = found.span.end;
                }
            }
        }
        if tokens.is_empty() && self.is_prose(line) {
            tokens.push(Token::Prose);
        }
        tokens
    }

    fn accept<'a>(
        &mut self,
        token: Token<'a>,
        lead: TextBefore,
        rest: &str,
        next: &str,
    ) -> Option<Token<'a>> {
        let is_certain = self.is_certain_prefix(lead.text, next);
        let is_plausible = is_certain || !is_start_of_sentence(lead.text);
        // After a timestamp or a prefix, the text is a kernel message. Many of those name a
        // function and are not frames.
        let is_in_message = lead.is_after_stamp || self.has_prefix(lead.text);
        let is_accepted = match token {
            Token::Headline(mut headline) => {
                let is_from_program = headline.kind == FindingKind::Warning
                    && headline.title.starts_with("BUG: ")
                    && PROGRAM_TAG.is_match(lead.text);
                headline.is_quoted = !is_plausible || HEADING.is_match(lead.text);
                headline.title = trim_title(headline.title, lead.text);
                if is_plausible && !is_from_program {
                    self.learn_prefix(lead.text);
                }
                return (!is_from_program).then_some(Token::Headline(headline));
            }
            Token::Frame(frame) => {
                let has_prefix =
                    is_certain && (lead.is_after_stamp || !lead.text.trim().is_empty());
                let in_prose = !frame.has_address && !has_prefix && continues_as_sentence(rest);
                !in_prose && (is_certain || is_plausible && !is_in_message)
            }
            Token::Running(_) | Token::NextIsGuess => is_certain || is_plausible && !is_in_message,
            // A task's name may contain spaces, so the words before the token may be part of it.
            Token::Task(_) if !is_plausible => return Some(token),
            _ => is_plausible,
        };
        if is_accepted {
            self.learn_prefix(lead.text);
        }
        is_accepted.then_some(token)
    }

    /// Whether `lead` is certainly a prefix: it has no letters, or other lines begin the same way.
    pub(super) fn is_certain_prefix(&self, lead: &str, next: &str) -> bool {
        !lead.contains(char::is_alphabetic)
            || shape(lead).eq(self.prefix.chars())
            || stamp::split(next).any(|message| begins_with(message, shape(lead)))
    }

    pub(super) fn learn_prefix(&mut self, lead: &str) {
        if lead.contains(char::is_alphabetic) {
            self.prefix.clear();
            self.prefix.extend(shape(lead));
        }
    }

    pub(super) fn has_prefix(&self, line: &str) -> bool {
        !self.prefix.is_empty() && begins_with(line, self.prefix.chars())
    }

    /// Whether a line without tokens is a person's text, or a command that prints the next stack.
    /// Messages of the kernel and of programs have a timestamp, or begin with `source:`.
    fn is_prose(&self, line: &str) -> bool {
        if has_time(line) || self.has_prefix(line) {
            return false;
        }
        let words = || line.split_whitespace();
        let is_other_script = line.chars().filter(|c| !c.is_ascii()).count() > 3;
        let is_sentence = line.starts_with(char::is_alphabetic)
            && (words().filter(|word| is_word(word)).count() >= 3 || is_other_script);
        let names_source = line.contains(": ") && words().take(3).any(|it| it.ends_with(':'));
        is_sentence && !names_source || line.contains("/proc/")
    }
}

/// Cuts a title at the end of the quoted string or table cell that contains it.
fn trim_title<'a>(title: &'a str, lead: &str) -> &'a str {
    let quote = lead.chars().next_back().filter(|c| "\"'".contains(*c));
    let within = quote.and_then(|quote| title.split(quote).next());
    within
        .unwrap_or(title)
        .trim_end_matches(['"', ',', '|', ' '])
}

/// The text without digits and spaces, which vary from one line's prefix to the next.
fn shape(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| !c.is_ascii_digit() && *c != ' ')
}

fn begins_with(text: &str, mut start: impl Iterator<Item = char>) -> bool {
    let mut text = shape(text);
    start.all(|c| text.next() == Some(c))
}

/// Whether words follow a token. If the log has lost its line breaks, the next word may instead be
/// the month in the next line's prefix.
fn continues_as_sentence(rest: &str) -> bool {
    let is_prefix = || rest.split_whitespace().take(4).any(|it| CLOCK.is_match(it));
    STARTS_WITH_WORD.is_match(rest) && !is_prefix()
}

fn is_word(word: &str) -> bool {
    let word = word.trim_end_matches([',', '.', ':']);
    // A log level is often in capitals.
    let is_level = word.len() > 2 && !word.contains(char::is_lowercase) && word.is_ascii();
    !word.is_empty() && !is_level && word.chars().all(|c| c.is_alphabetic() || "'’".contains(c))
}

/// A prefix ends in a number, punctuation or a short tag such as `kernel:`. A sentence ends in
/// words.
pub(super) fn is_start_of_sentence(lead: &str) -> bool {
    let lead = lead.trim_end_matches([' ', '"', '\'', '“', '‘', '(']);
    let words = lead.split(' ').rev().take_while(|word| is_word(word));
    let max_words = match lead.ends_with([':', ',']) {
        _ if CLOCK.is_match(lead) => 3,
        true => 2,
        false => 0,
    };
    words.take(max_words + 1).count() > max_words || LABEL.is_match(lead) && !mentions_a_stack(lead)
}

pub(super) fn mentions_a_stack(text: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| regex("(?i-u)stack|trace|call chain"));
    WORDS.is_match(text)
}

/// Whether the line has a timestamp or a time of day, which shows that a program wrote it.
pub(super) fn has_time(line: &str) -> bool {
    stamp::has_timestamp(line) || CLOCK.is_match(line)
}
