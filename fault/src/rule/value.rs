//! Parsers for the values of keys.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::Problem;
use crate::{Nic, Side};
use rockfall_clock::duration::{self, ParseError};

/// A parser for the words of `table`. Its error says that the text "is not `what`".
pub(crate) fn word<T: Copy>(
    what: &str,
    table: &[(&'static str, T)],
) -> impl Fn(&str) -> Result<T, Problem> {
    move |text| match table.iter().find(|(word, _)| *word == text) {
        Some(&(_, value)) => Ok(value),
        None => {
            let words: Vec<_> = table.iter().map(|&(word, _)| word).collect();
            Err(Problem::unknown(what, text, &words))
        }
    }
}

/// A decimal or `0x` number within `bounds`.
pub(crate) fn number<T>(bounds: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, Problem>
where
    T: TryFrom<u64> + PartialOrd + std::fmt::Display,
{
    move |text| {
        let parsed = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let value = parsed.ok().and_then(|value| T::try_from(value).ok());
        value.filter(|value| bounds.contains(value)).ok_or_else(|| {
            let (low, high) = (bounds.start(), bounds.end());
            format!("`{text}` is not a whole number from {low} to {high}").into()
        })
    }
}

/// A count of 1 or more.
pub(super) fn times(text: &str) -> Result<u64, Problem> {
    number(1..=u64::MAX)(text)
        .map_err(|_| format!("`{text}` is not a whole number of 1 or more").into())
}

/// `N`, `N..M`, `N..` or `..M`, both ends included.
pub(super) fn range(
    bounds: RangeInclusive<u64>,
) -> impl Fn(&str) -> Result<RangeInclusive<u64>, Problem> {
    move |text| {
        let end = |text: &str, default: u64| match text {
            "" => Ok(default),
            _ => number(bounds.clone())(text),
        };
        let (low, high) = text.split_once("..").unwrap_or((text, text));
        let range = end(low, *bounds.start())?..=end(high, *bounds.end())?;
        if range.is_empty() {
            return Err(format!("`{text}` is empty; put the lower end first").into());
        }
        Ok(range)
    }
}

/// A duration, which may be zero.
pub(super) fn time(text: &str) -> Result<Duration, Problem> {
    duration::parse(text).map_err(|error| error.to_string().into())
}

/// A duration above zero.
pub(super) fn length(text: &str) -> Result<Duration, Problem> {
    match time(text)? {
        Duration::ZERO => Err(format!("`{text}` is no time at all; give more than zero").into()),
        time => Ok(time),
    }
}

/// A percentage, as a probability.
pub(super) fn percentage(text: &str) -> Result<f64, Problem> {
    match (text.strip_suffix('%')).map(|number| number.trim_end().parse::<f64>()) {
        Some(Ok(percent)) if (0.0..=100.0).contains(&percent) => Ok(percent / 100.0),
        Some(Ok(_)) => Err(format!("`{text}` is not between 0% and 100%").into()),
        _ => Err(format!("`{text}` is not a percentage such as 5% or 0.1%").into()),
    }
}

/// A mean length of 1 or more, which need not be whole.
pub(super) fn mean(text: &str) -> Result<f64, Problem> {
    match text.parse::<f64>() {
        Ok(mean) if mean.is_finite() && mean >= 1.0 => Ok(mean),
        _ => Err(format!("`{text}` is not a number of packets, 1 or more").into()),
    }
}

/// Bits a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rate(pub(crate) u64);

impl Rate {
    /// How long `bits` take at this rate.
    pub(crate) fn time_for(self, bits: u64) -> Duration {
        Duration::from_nanos(bits.saturating_mul(1_000_000_000).div_ceil(self.0))
    }
}

/// `10Mb/s`, `10Mbps` or tc's `10mbit`.
pub(super) fn rate(text: &str) -> Result<Rate, Problem> {
    const PREFIXES: [([char; 2], f64); 3] =
        [(['k', 'K'], 1e3), (['m', 'M'], 1e6), (['g', 'G'], 1e9)];
    let bits = ["b/s", "bit/s", "bit", "bps"]
        .iter()
        .find_map(|unit| text.strip_suffix(unit))
        .and_then(|amount| {
            let (digits, scale) = PREFIXES
                .iter()
                .find_map(|&(prefix, scale)| Some((amount.strip_suffix(prefix)?, scale)))
                .unwrap_or((amount, 1.0));
            Some(digits.trim_end().parse::<f64>().ok()? * scale)
        });
    match bits {
        Some(bits) if (1e3..=1e13).contains(&bits) => Ok(Rate(bits as u64)),
        Some(_) => Err(format!("`{text}` is not between 1kb/s and 10000Gb/s").into()),
        None => Err(format!("`{text}` is not a rate in bits, such as 10Mb/s or 25Gb/s").into()),
    }
}

/// Whether the word could follow a number, as in `5 ms`, `5 %` or `10 Mb/s`.
pub(super) fn is_unit(word: &str) -> bool {
    let amount = format!("1000{}", word.to_ascii_lowercase());
    let is_time = matches!(
        duration::parse(&amount),
        Ok(_) | Err(ParseError::TooLong(_))
    );
    word == "%" || word.starts_with(char::is_alphabetic) && (is_time || rate(&amount).is_ok())
}

/// A rule's name: safe in a shell and on a terminal, at most 200 bytes, and not `ready`.
pub(super) fn name(text: &str) -> Result<String, Problem> {
    const LONGEST_NAME: usize = 200;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:%=+/".contains(c);
    if text == "ready" {
        Err("`ready` is taken by `ctl wait ready`; choose another name".into())
    } else if text.len() > LONGEST_NAME || text.starts_with('-') || !text.chars().all(is_plain) {
        Err(format!(
            "`{text}` cannot be a name; use up to {LONGEST_NAME} letters, digits and -_.:%=+/, \
             with no `-` in front"
        )
        .into())
    } else {
        Ok(text.to_owned())
    }
}

pub(crate) fn side(text: &str) -> Result<Side, Problem> {
    word("a side", Side::NAMED)(text)
}

pub(crate) fn nic(text: &str) -> Result<Nic, Problem> {
    let named = Nic::NAMED.iter().find(|(number, _)| *number == text);
    let most = Nic::COUNT;
    let problem = || format!("`{text}` is not a NIC; give 1 to {most}, where 1 is rxe0").into();
    named.map(|&(_, nic)| nic).ok_or_else(problem)
}

pub(super) fn flag(text: &str) -> Result<bool, Problem> {
    word("a flag", &[("true", true), ("false", false)])(text)
}
