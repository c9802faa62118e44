//! The keys of a rule, from a line, a table or the builder.
//!
//! Each part of the parser takes the keys it knows. The order of taking is the canonical order of
//! the rule's text, and the keys asked for are the valid ones, so neither is listed a second time.

use std::ops::Range;

use super::error::{Problem, RuleError, nearest};
use super::value;

pub(super) const ACTION: &str = "action";
pub(super) const MATCH: &str = "match";

/// The most keys that are parsed. No valid rule has this many.
const MOST_KEYS: usize = 100;

#[derive(Debug)]
struct KeyValue {
    /// In lower case.
    key: String,
    written_key: String,
    value: String,
    key_span: Range<usize>,
    value_span: Range<usize>,
    taken: bool,
}

#[derive(Debug, Default)]
pub(super) struct RuleKeys {
    pairs: Vec<KeyValue>,
    valid_keys: Vec<&'static str>,
    canonical_words: Vec<String>,
}

impl RuleKeys {
    /// Splits a line into keys. Words without `=` must come first, and are the values of the
    /// `leading` keys. A space may separate a number from its unit.
    pub(super) fn from_line(line: &str, leading: &[&str]) -> Result<Self, RuleError> {
        let mut keys = Self::default();
        let mut leading = leading.iter();
        let words = line.split(|c: char| c.is_whitespace() || c == '\u{feff}');
        for word in words.filter(|word| !word.is_empty()) {
            let start = word.as_ptr().addr() - line.as_ptr().addr();
            let end = start + word.len();
            if let Some((key, value)) = word.split_once('=') {
                leading = [].iter();
                keys.push(key, value, start..start + key.len(), end - value.len()..end)?;
            } else if let Some(key) = leading.next() {
                keys.push(key, word, start..end, start..end)?;
            } else if let Some(last) = keys.pairs.last_mut()
                && last.value.ends_with(|c: char| c.is_ascii_digit())
                && value::is_unit(word)
            {
                last.value += &canonical_case(&last.key, word);
                last.value_span.end = end;
            } else {
                let problem = format!(
                    "expected key=value, with no spaces, but found `{word}`; a match goes before the keys"
                );
                return Err(RuleError::in_key(word, start..end, problem.into()));
            }
        }
        Ok(keys)
    }

    pub(super) fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, RuleError> {
        let mut keys = Self::default();
        for (key, value) in pairs {
            keys.push(key.as_ref(), value.as_ref(), 0..0, 0..0)?;
        }
        Ok(keys)
    }

    fn push(
        &mut self,
        key: &str,
        value: &str,
        key_span: Range<usize>,
        value_span: Range<usize>,
    ) -> Result<(), RuleError> {
        let (written_key, key) = (key.to_owned(), &key.to_ascii_lowercase());
        let pair = KeyValue {
            key: key.clone(),
            written_key,
            value: canonical_case(key, value.trim()),
            key_span,
            value_span,
            taken: false,
        };
        if self.has(key) {
            return Err(pair.blame_key(format!("`{key}` is given twice; keep one").into()));
        }
        if self.pairs.len() == MOST_KEYS {
            return Err(pair.blame_key(format!("a rule has at most {MOST_KEYS} keys").into()));
        }
        self.pairs.push(pair);
        Ok(())
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.text(key).is_some()
    }

    /// Whether an earlier part of the parser has claimed `key`.
    pub(super) fn was_asked(&self, key: &str) -> bool {
        self.valid_keys.contains(&key)
    }

    /// The value of `key`, unparsed.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.find(key).map(|pair| pair.value.as_str())
    }

    fn find(&self, key: &str) -> Option<&KeyValue> {
        self.pairs.iter().find(|pair| pair.key == key)
    }

    /// Makes `key` valid, and parses its value if it was given.
    pub(super) fn take<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, Problem>,
    ) -> Result<Option<T>, RuleError> {
        self.valid_keys.push(key);
        let Some(pair) = self.pairs.iter_mut().find(|pair| pair.key == key) else {
            return Ok(None);
        };
        pair.taken = true;
        if pair.value.is_empty() {
            return Err(pair.blame_key(format!("`{key}` has no value").into()));
        }
        let value = parse(&pair.value).map_err(|problem| pair.blame_value(problem))?;
        let text: String = pair.value.split_whitespace().collect();
        self.canonical_words.push(match key {
            ACTION | MATCH => text,
            _ => format!("{key}={text}"),
        });
        Ok(Some(value))
    }

    /// Like [`take`](Self::take), for a key that must be given. `example` is a valid value.
    pub(super) fn require<T>(
        &mut self,
        key: &'static str,
        example: &str,
        parse: impl FnOnce(&str) -> Result<T, Problem>,
    ) -> Result<T, RuleError> {
        self.take(key, parse)?.ok_or_else(|| {
            let remedy = match key {
                ACTION | MATCH => format!("such as `{example}`"),
                _ => format!("as in `{key}={example}`"),
            };
            self.missing(&[key], format!("`{key}` is missing; give one, {remedy}"))
        })
    }

    /// The error for a rule with no key of `required`. It blames a misspelt key, if there is one.
    pub(super) fn missing(&self, required: &[&'static str], message: String) -> RuleError {
        let misspelt = self
            .untaken()
            .find(|pair| nearest(&pair.key, required.iter().copied()).is_some());
        match misspelt {
            Some(pair) => pair.blame_key(Problem::unknown("a key here", &pair.key, required)),
            None => self.blame_value(ACTION, message),
        }
    }

    fn untaken(&self) -> impl Iterator<Item = &KeyValue> {
        self.pairs.iter().filter(|pair| !pair.taken)
    }

    pub(super) fn blame_key(&self, key: &str, problem: impl Into<Problem>) -> RuleError {
        match self.find(key) {
            Some(pair) => pair.blame_key(problem.into()),
            None => self.blame_absent(key, problem.into()),
        }
    }

    pub(super) fn blame_value(&self, key: &str, problem: impl Into<Problem>) -> RuleError {
        match self.find(key) {
            Some(pair) => pair.blame_value(problem.into()),
            None => self.blame_absent(key, problem.into()),
        }
    }

    fn blame_absent(&self, key: &str, problem: Problem) -> RuleError {
        let span = self.pairs.first().map_or(0..0, |p| p.key_span.clone());
        RuleError::in_key(key, span, problem)
    }

    /// The canonical text, or an error that an untaken key is not "a key of `subject`".
    pub(super) fn finish(mut self, subject: &str) -> Result<String, RuleError> {
        self.valid_keys.retain(|&key| key != ACTION && key != MATCH);
        match self.untaken().next() {
            Some(pair) => {
                let what = format!("a key of {subject}");
                Err(pair.blame_key(Problem::unknown(&what, &pair.key, &self.valid_keys)))
            }
            None => Ok(self.canonical_words.join(" ")),
        }
    }
}

/// A rule's text is its default name, which keys its random choices. So that text must not depend
/// on the case in which the rule was typed.
fn canonical_case(key: &str, value: &str) -> String {
    match key {
        // Keep the case of a name, and of a rate, where `B` (bytes) must not become `b` (bits).
        "name" | "rate" | "speed" => value.to_owned(),
        "errno" => value.to_ascii_uppercase(),
        _ => value.to_ascii_lowercase(),
    }
}

impl KeyValue {
    fn blame_key(&self, problem: Problem) -> RuleError {
        RuleError::in_key(&self.written_key, self.key_span.clone(), problem)
    }

    fn blame_value(&self, problem: Problem) -> RuleError {
        RuleError {
            in_value: true,
            span: self.value_span.clone(),
            ..self.blame_key(problem)
        }
    }
}
