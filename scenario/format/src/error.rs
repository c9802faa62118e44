//! An error in what the user wrote, and how it is shown: the place, the cause and the remedy.

use std::fmt::{self, Display};
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::document::{FilePosition, Located, Optional};

/// A longer list of choices is too long to help.
const MAX_CHOICES_LISTED: usize = 16;

/// An error in a scenario, a rule or a setting. `Display` points at the place.
#[derive(Clone, Debug)]
pub struct ScenarioError(Box<Details>);

#[derive(Clone, Debug, Default)]
struct Details {
    message: String,
    help: Option<String>,
    span: Option<Range<usize>>,
    /// The word to point at, if it can be found within `span`.
    word: String,
    /// The text that `span` is in, and the name of its file if it has one.
    origin: Option<(Option<String>, String)>,
}

impl ScenarioError {
    pub(crate) fn new(message: impl Display) -> Self {
        Self(Box::new(Details {
            message: message.to_string(),
            ..Details::default()
        }))
    }

    /// `word` is none of `choices`. The help names a near one, or else all of them if they are few.
    pub fn unknown<S: AsRef<str>>(
        what: &str,
        word: &str,
        choices: impl IntoIterator<Item = S>,
    ) -> Self {
        let choices: Vec<S> = choices.into_iter().collect();
        let choices: Vec<&str> = choices.iter().map(AsRef::as_ref).collect();
        let error = Self::new(format!("unknown {what} `{word}`"));
        match nearest(word, &choices) {
            Some(near) => error.suggest(near),
            None if choices.is_empty() => error.help(format!("there is no {what} to name here")),
            None if choices.len() > MAX_CHOICES_LISTED => error,
            None => error.help(format!("use one of: {}", choices.join(", "))),
        }
    }

    /// Makes `word` the remedy, as what was probably meant.
    pub fn suggest(self, word: &str) -> Self {
        self.help(format!("did you mean `{word}`?"))
    }

    pub(crate) fn help(mut self, help: impl Display) -> Self {
        self.0.help = Some(help.to_string());
        self
    }

    /// Adds a remedy, unless the error has one.
    pub fn or_help(self, help: impl Display) -> Self {
        match self.0.help {
            Some(_) => self,
            None => self.help(help),
        }
    }

    /// Adds a second remedy after the first.
    pub(crate) fn and_help(mut self, help: &str) -> Self {
        match self.0.help.take() {
            Some(first) => self.help(format!("{first} ({help})")),
            None => self.help(help),
        }
    }

    /// Names the scenario, for an error that has no place in its file.
    pub(crate) fn in_scenario(mut self, name: &str) -> Self {
        self.0.message += &format!(" in {name}");
        self
    }

    pub(crate) fn at(mut self, span: Range<usize>) -> Self {
        self.0.span = Some(span);
        self
    }

    /// Moves the span back by `length`, if it begins after so much text. Returns whether it did.
    pub(crate) fn rebase_span(&mut self, length: usize) -> bool {
        let span = self.0.span.as_mut().filter(|span| span.start >= length);
        span.map(|span| *span = span.start - length..span.end - length)
            .is_some()
    }

    /// Attaches the text that the span is in, and narrows the span to `word` if that is found.
    pub(crate) fn within(mut self, name: Option<&str>, text: &str) -> Self {
        if let Some(span) = &mut self.0.span {
            let (written, word) = (text.get(span.clone()).unwrap_or_default(), &self.0.word);
            let mut starts = written.match_indices(word).map(|(at, _)| at);
            let start = starts.find(|&at| !written[..at].ends_with(char::is_alphanumeric));
            if let Some(at) = start.filter(|_| !word.is_empty()) {
                *span = span.start + at..span.start + at + word.len();
            }
        }
        self.0.origin = Some((name.map(str::to_owned), text.to_owned()));
        self
    }
}

impl Display for ScenarioError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &*self.0;
        let mut group = Group::with_title(Level::ERROR.primary_title(&details.message));
        if let (Some((name, text)), Some(span)) = (&details.origin, &details.span) {
            let span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end);
            let snippet = Snippet::source(text).path(name.as_deref());
            group = group.element(snippet.annotation(AnnotationKind::Primary.span(span)));
        }
        if let Some(help) = &details.help {
            // The renderer escapes control characters in titles and source, but not here.
            group = group.element(Level::HELP.message(help.replace(char::is_control, "\u{fffd}")));
        }
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

impl std::error::Error for ScenarioError {}

impl serde::de::Error for ScenarioError {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl FilePosition {
    /// An error that points at the value.
    pub(crate) fn error(&self, message: impl Display) -> ScenarioError {
        ScenarioError::new(message).at(self.span.clone())
    }

    /// An error that points at the key.
    pub(crate) fn key_error(&self, message: impl Display) -> ScenarioError {
        ScenarioError::new(message).at(self.key_span.clone())
    }

    pub(crate) fn unknown_key(
        &self,
        what: &str,
        known: impl IntoIterator<Item: AsRef<str>>,
    ) -> ScenarioError {
        ScenarioError::unknown(what, &self.key, known).at(self.key_span.clone())
    }

    /// The error for a `key` that the table at this position lacks.
    pub(crate) fn missing(&self, key: &str, example: &str) -> ScenarioError {
        self.error(format!("`{key}` is missing"))
            .help(format!("add `{key} = {example}`"))
    }

    /// The `value` of a `key` that the table at this position must have.
    pub(crate) fn require_key<'a, T>(
        &self,
        value: &'a Optional<T>,
        key: &str,
        example: &str,
    ) -> crate::Result<&'a Located<T>> {
        value.as_ref().ok_or_else(|| self.missing(key, example))
    }
}

impl<T> Located<T> {
    pub(crate) fn span(&self) -> Range<usize> {
        self.position.span.clone()
    }

    pub(crate) fn error(&self, message: impl Display) -> ScenarioError {
        self.position.error(message)
    }

    /// Points at a word of the value; at all of it, if the word came from a parameter or an escape.
    pub(crate) fn at_word(&self, mut error: ScenarioError, word: &str) -> ScenarioError {
        error.0.word = word.to_owned();
        error.at(self.span())
    }
}

fn nearest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word: String = word
        .chars()
        .take(100)
        .flat_map(char::to_lowercase)
        .collect();
    let distance = |choice: &str| strsim::osa_distance(&word, &choice.to_lowercase());
    let best = choices.iter().min_by_key(|choice| distance(choice))?;
    let is_close = distance(best) <= word.len().max(best.len()).div_ceil(3);
    is_close.then_some(best)
}
