//! Reads the options of a service or a client.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::{AppKind, AppRole};

/// Why a service or a client cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ServiceError {
    /// No app of that role has that name.
    #[error("there is no {role} named {name:?}; the {role}s are {}", known.join(", "))]
    UnknownName {
        /// Whether a service or a client was asked for.
        role: AppRole,
        /// The name given.
        name: String,
        /// The valid names.
        known: Vec<&'static str>,
    },
    /// The app takes no such option.
    #[error("{name} has no option {key:?}; it has {}", join_or_none(known))]
    UnknownOption {
        /// The service or client.
        name: &'static str,
        /// The option given.
        key: String,
        /// The options that it takes.
        known: &'static [&'static str],
    },
    /// An option's value is invalid.
    #[error("{key} is {value:?}, and must be {wanted}")]
    BadValue {
        /// The option.
        key: &'static str,
        /// The value given.
        value: String,
        /// A description of the valid values.
        wanted: String,
    },
}

fn join_or_none(words: &[&str]) -> String {
    match words {
        [] => "none".to_owned(),
        _ => words.join(", "),
    }
}

/// Options whose keys are all valid. If a key is repeated, the last value counts.
pub(super) struct AppOptions<'a>(&'a [(String, String)]);

impl<'a> AppOptions<'a> {
    pub(super) fn check(
        kind: &AppKind,
        pairs: &'a [(String, String)],
    ) -> Result<Self, ServiceError> {
        match pairs
            .iter()
            .find(|(key, _)| !kind.options.contains(&key.as_str()))
        {
            None => Ok(Self(pairs)),
            Some((key, _)) => Err(ServiceError::UnknownOption {
                name: kind.name,
                key: key.clone(),
                known: kind.options,
            }),
        }
    }

    pub(super) fn number<T: FromStr + PartialOrd + Display>(
        &self,
        key: &'static str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, ServiceError> {
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        self.parse_value(key, wanted, |text| {
            text.parse().ok().filter(|it| range.contains(it))
        })
    }

    pub(super) fn duration(&self, key: &'static str) -> Result<Option<Duration>, ServiceError> {
        let wanted = "a time with its unit, from 0s to a year, such as 10ms".to_owned();
        self.parse_value(key, wanted, |text| {
            rockfall_clock::duration::parse(text).ok()
        })
    }

    pub(super) fn choice<T: Copy>(
        &self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ServiceError> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.parse_value(key, format!("one of {}", join_or_none(&words)), |text| {
            let choice = choices
                .iter()
                .find(|(word, _)| word.eq_ignore_ascii_case(text));
            choice.map(|(_, value)| *value)
        })
    }

    fn parse_value<T>(
        &self,
        key: &'static str,
        wanted: String,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ServiceError> {
        let Some((_, value)) = self.0.iter().rfind(|(name, _)| name == key) else {
            return Ok(None);
        };
        let value = value.clone();
        parse(value.trim())
            .map(Some)
            .ok_or(ServiceError::BadValue { key, value, wanted })
    }
}
