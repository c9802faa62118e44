//! Putting the values into one template, and reading the result as the type that its key needs.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use rockfall_fault::RuleError;

use crate::bounds::{Bounds, Quantity};
use crate::document::{List, Located, Optional, Template, elements};
use crate::quotas::Quota;
use crate::values::{TemplateError, Values};
use crate::{BuiltInsUsed, Result, ScenarioError};

/// The size limit of one compiled regular expression.
const MAX_PATTERN_BYTES: usize = 2 << 20;

pub(super) struct Resolver {
    pub(super) values: Values,
    /// The built-in names in the templates that have been resolved.
    pub(super) used: Cell<BuiltInsUsed>,
    value_quota: Quota,
    pattern_quota: Quota,
}

impl Resolver {
    pub(super) fn new(values: Values) -> Self {
        Self {
            values,
            used: Cell::default(),
            value_quota: Quota::new(16 << 20, "bytes of values put in for `${...}`"),
            pattern_quota: Quota::new(100, "regular expressions"),
        }
    }

    fn expand<'t>(
        &self,
        template: &'t Template,
        expand: impl FnOnce(&Values, &'t str) -> Result<String, TemplateError<'t>>,
    ) -> Result<String> {
        let (text, position) = (&template.value, &template.position);
        if text.contains('$') {
            self.value_quota
                .spend(self.values.inserted_len(text), position)?;
            self.used.update(|used| used.with_names_in(text));
        }
        expand(&self.values, text).map_err(|(error, word)| template.at_word(error, word))
    }

    pub(super) fn text(&self, template: &Template) -> Result<String> {
        self.expand(template, Values::text)
    }

    pub(super) fn script(&self, template: &Template) -> Result<String> {
        if template.value.trim().is_empty() {
            return Err(template.error("the command is empty"));
        }
        self.expand(template, Values::script)
    }

    pub(super) fn regex(&self, template: &Template) -> Result<Regex> {
        let pattern = self.expand(template, Values::pattern)?;
        self.pattern_quota.spend(1, &template.position)?;
        let regex = RegexBuilder::new(&pattern)
            .size_limit(MAX_PATTERN_BYTES)
            .build();
        regex.map_err(|error| {
            if matches!(error, regex::Error::CompiledTooBig(_)) {
                let error = template.error("this regular expression needs over 2 MiB");
                return error.help("use `+` in place of a long counted repetition");
            }
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default();
            let cause = cause.trim_start_matches("error: ");
            template.error(format!("this is not a regular expression: {cause}"))
        })
    }

    /// Parses a rule or a match.
    pub(super) fn rule<T: FromStr<Err = RuleError>>(&self, template: &Template) -> Result<T> {
        let line = self.text(template)?;
        line.parse().map_err(|error: RuleError| {
            let word = line.get(error.span()).unwrap_or_default();
            template.at_word(ScenarioError::new(&error), word)
        })
    }

    /// Letters, digits and `extra`, with no leading `-` or `.`, so safe in a path or a command.
    fn word(&self, template: &Template, what: &str, extra: &str) -> Result<String> {
        let text = self.text(template)?;
        if is_word(&text, extra) {
            return Ok(text);
        }
        let error = template.error(format!("`{text}` is not {what}"));
        Err(error.help(format!("use letters, digits and any of `{extra}`")))
    }

    pub(super) fn name(&self, template: &Template) -> Result<String> {
        self.word(template, "a name", "-_.")
    }

    pub(super) fn function(&self, template: &Template) -> Result<String> {
        self.word(template, "the name of a kernel function", "_.")
    }

    pub(super) fn quantity<T: Quantity>(&self, template: &Template) -> Result<T> {
        T::parse(self.text(template)?.trim()).map_err(|why| template.error(why))
    }

    pub(super) fn number_within(&self, template: &Template, min: u32, max: u32) -> Result<u32> {
        let number = u32::try_from(self.quantity::<u64>(template)?).ok();
        let number = number.filter(|number| (min..=max).contains(number));
        let key = &template.position.key;
        number.ok_or_else(|| template.error(format!("`{key}` must be from {min} to {max}")))
    }

    pub(super) fn bounds<T: Quantity>(&self, template: &Template) -> Result<Bounds<T>> {
        Bounds::parse(&self.text(template)?).map_err(|why| template.error(why))
    }

    /// A range of times. A measured time is never exact, so a single time is refused.
    pub(super) fn times(&self, template: &Template) -> Result<Bounds<Duration>> {
        let (bounds, text) = (self.bounds(template)?, self.text(template)?);
        if text.contains("..") {
            return Ok(bounds);
        }
        let key = &template.position.key;
        let error = template.error(format!("`{key}` takes a range of times"));
        Err(error.help(format!(
            "write \"{text}..\" for at least that, or \"..{text}\" for at most"
        )))
    }

    /// The value of the keyword in `choices` that the template names. Case is ignored.
    pub(super) fn choice<T: Copy>(&self, template: &Template, choices: &[(&str, T)]) -> Result<T> {
        let (text, words) = (self.text(template)?, choices.iter().map(|(word, _)| word));
        let found = (choices.iter()).find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        found
            .map(|&(_, value)| value)
            .ok_or_else(|| ScenarioError::unknown("value", &text, words).at(template.span()))
    }

    /// The template's text, which must equal one of `names`.
    pub(super) fn one_of(
        &self,
        template: &Template,
        what: &str,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<String> {
        let (text, names) = (self.text(template)?, Vec::from_iter(names));
        if names.iter().any(|name| name.as_ref() == text) {
            return Ok(text);
        }
        Err(ScenarioError::unknown(what, &text, names).at(template.span()))
    }

    /// Like [`Self::one_of`], for names of which there may be many.
    pub(super) fn key_of<V>(
        &self,
        template: &Template,
        what: &str,
        map: &BTreeMap<String, V>,
    ) -> Result<String> {
        let text = self.text(template)?;
        match map.contains_key(&text) {
            true => Ok(text),
            false => self.one_of(template, what, map.keys()),
        }
    }

    pub(super) fn flag(&self, template: &Template) -> Result<bool> {
        self.choice(template, &[("true", true), ("false", false)])
    }

    /// Reads a flag. A missing flag is false.
    pub(super) fn is_set(&self, flag: &Optional) -> Result<bool> {
        flag.as_ref().map_or(Ok(false), |it| self.flag(it))
    }
}

pub(super) fn optional<T, U>(
    value: &Optional<T>,
    bind: impl FnOnce(&Located<T>) -> Result<U>,
) -> Result<Option<U>> {
    value.as_ref().map(bind).transpose()
}

/// Binds each element of an array that may be missing.
pub(super) fn each<T, U>(
    list: &List<T>,
    bind: impl FnMut(&Located<T>) -> Result<U>,
) -> Result<Vec<U>> {
    elements(list).iter().map(bind).collect()
}

/// Binds each element of an array that must not be empty.
pub(super) fn one_or_more<T, U>(
    list: &Located<Vec<Located<T>>>,
    bind: impl FnMut(&Located<T>) -> Result<U>,
) -> Result<Vec<U>> {
    if list.value.is_empty() {
        return Err(list.error(format!("`{}` is an empty list", list.position.key)));
    }
    list.value.iter().map(bind).collect()
}

pub(super) fn is_word(text: &str, extra: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || extra.contains(c);
    !text.is_empty() && !text.starts_with(['-', '.']) && text.chars().all(allowed)
}
