//! Parsers for values that the wire carries as codes: times, MTUs, REJ reasons and NAK codes.

use std::time::Duration;

use rockfall_wire::{Mtu, RnrTimer};

use super::error::{Problem, RuleError};
use super::keys::RuleKeys;
use super::value;

const HIGHEST_CODE: u8 = 31;

/// How a 5-bit code stands for a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TimeCode {
    /// The RNR NAK timer table.
    Rnr,
    /// 4.096 us times 2 to the power of the code, as the CM's timeouts are.
    Exponent,
    /// The same, except that code 0 turns the timer off.
    AckTimeout,
}

impl TimeCode {
    fn duration(self, code: u8) -> Duration {
        match self {
            Self::Rnr => RnrTimer::from_code(code).duration(),
            Self::Exponent | Self::AckTimeout => Duration::from_nanos(4096 << code),
        }
    }

    /// Parses `code:N`, or a duration, which gives the nearest code that leaves the timer on.
    pub(crate) fn parse(self, text: &str) -> Result<u8, Problem> {
        if let Some(code) = text.strip_prefix("code:") {
            return value::number(0..=HIGHEST_CODE)(code);
        }
        if text.parse::<u8>().is_ok() {
            let remedy =
                format!("write `code:{text}` for the code, or a duration as in `{text}ms`");
            return Err(format!("`{text}` has no unit; {remedy}").into());
        }
        let requested = value::length(text)?;
        let codes = u8::from(self == Self::AckTimeout)..=HIGHEST_CODE;
        let longest = codes.clone().map(|code| self.duration(code)).max();
        match longest {
            Some(longest) if requested > longest * 2 => {
                Err(format!("`{text}` is beyond the longest code, which is {longest:.2?}").into())
            }
            _ => Ok(codes
                .min_by_key(|&code| self.duration(code).abs_diff(requested))
                .unwrap_or_default()),
        }
    }

    /// Takes `key`, and notes the code that a duration was rounded to.
    pub(super) fn take(
        self,
        keys: &mut RuleKeys,
        key: &'static str,
        notes: &mut Vec<String>,
    ) -> Result<Option<u8>, RuleError> {
        let code = keys.take(key, |text| self.parse(text))?;
        let written = keys.text(key).filter(|text| !text.starts_with("code:"));
        if let (Some(code), Some(written)) = (code, written) {
            let time = self.duration(code);
            notes.push(format!("{key}={written} is code {code} ({time:.2?})"));
        }
        Ok(code)
    }
}

/// Parses a path MTU in bytes, or `code:N` for any 4-bit code, valid or not. Returns the code.
pub(crate) fn mtu(text: &str) -> Result<u8, Problem> {
    match text.strip_prefix("code:") {
        Some(code) => value::number(0..=15)(code),
        None => value::word("a path MTU", Mtu::NAMED)(text).map(Mtu::code),
    }
}

/// A REJ reason, by number or by name.
pub(crate) fn reason(text: &str) -> Result<u16, Problem> {
    const REASONS: [(&str, u16); 11] = [
        ("no-qp", 1),
        ("no-resources", 3),
        ("timeout", 4),
        ("unsupported", 5),
        ("invalid-comm-id", 6),
        ("invalid-service-id", 8),
        ("stale-connection", 10),
        ("invalid-gid", 12),
        ("invalid-mtu", 26),
        ("insufficient-responder-resources", 27),
        ("consumer-defined", 28),
    ];
    number_or_name(text, u16::MAX, value::word("a REJ reason", &REASONS))
}

/// The code in a NAK's syndrome, by number or by name.
pub(crate) fn nak(text: &str) -> Result<u8, Problem> {
    const CODES: [(&str, u8); 4] = [
        ("sequence-error", 0),
        ("invalid-request", 1),
        ("remote-access", 2),
        ("remote-operation", 3),
    ];
    number_or_name(text, HIGHEST_CODE, value::word("a NAK code", &CODES))
}

fn number_or_name<T>(
    text: &str,
    highest: T,
    named: impl Fn(&str) -> Result<T, Problem>,
) -> Result<T, Problem>
where
    T: TryFrom<u64> + PartialOrd + Default + std::fmt::Display,
{
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        value::number(T::default()..=highest)(text)
    } else {
        named(text)
    }
}
