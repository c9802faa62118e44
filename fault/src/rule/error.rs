//! Why a rule was refused, and where.

use std::fmt;
use std::ops::Range;

/// A mistake in a rule. Its `Display` gives the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleError {
    pub(super) problem: Problem,
    pub(super) key: String,
    pub(super) in_value: bool,
    pub(super) span: Range<usize>,
}

impl RuleError {
    /// A mistake in `key`, which is at `span` in its line.
    pub(crate) fn in_key(key: &str, span: Range<usize>, problem: Problem) -> Self {
        Self {
            problem,
            key: key.to_owned(),
            in_value: false,
            span,
        }
    }

    /// The byte range of the mistake in a rule written as a line. For a table or the builder it is
    /// empty: use [`key`](Self::key).
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// The key at fault, as it was written. The first two words of a line count as the keys
    /// `action` and `match`.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Whether the mistake is in the key's value rather than in the key itself.
    pub fn in_value(&self) -> bool {
        self.in_value
    }

    /// The nearest valid word, if the mistake looks like a misspelling of one.
    pub fn suggestion(&self) -> Option<&str> {
        self.problem.suggestion
    }
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The message quotes the user's text, so escape what could control a terminal.
        self.problem.message.chars().try_for_each(|c| {
            if c.is_control() {
                write!(f, "{}", c.escape_default())
            } else {
                write!(f, "{c}")
            }
        })
    }
}

impl std::error::Error for RuleError {}

/// A mistake whose position in the rule is not yet known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Problem {
    message: String,
    suggestion: Option<&'static str>,
}

impl Problem {
    /// The error for a `word` that is not a valid `what`. It suggests the nearest of `valid`, or
    /// lists them all.
    pub(crate) fn unknown(what: &str, word: &str, valid: &[&'static str]) -> Self {
        let suggestion = nearest(word, valid.iter().copied());
        let remedy = match suggestion {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("use one of: {}", valid.join(", ")),
        };
        Self {
            message: format!("`{word}` is not {what}; {remedy}"),
            suggestion,
        }
    }
}

impl<T: Into<String>> From<T> for Problem {
    fn from(message: T) -> Self {
        Self {
            message: message.into(),
            suggestion: None,
        }
    }
}

/// The candidate that `word` is most plausibly a misspelling of.
pub(crate) fn nearest<'a>(
    word: &str,
    mut candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    const LONGEST_WORD: usize = 64;
    if word.len() > LONGEST_WORD {
        return None;
    }
    let word = word.to_lowercase();
    // If the action has no key `for`, the user probably means `until`. Do not suggest `from`.
    if word == "for" {
        return candidates.find(|&key| key == "until");
    }
    candidates
        .filter_map(|candidate| {
            let lowercase = candidate.to_lowercase();
            let distance = strsim::damerau_levenshtein(&word, &lowercase);
            let is_close = distance <= word.len().max(lowercase.len()).div_ceil(3);
            let is_part = lowercase.split(['.', '-']).any(|part| part == word);
            (is_close || is_part).then_some((!is_part, distance, candidate))
        })
        .min_by_key(|&(is_not_part, distance, _)| (is_not_part, distance))
        .map(|(_, _, candidate)| candidate)
}
