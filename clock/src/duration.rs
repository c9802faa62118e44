//! Parses and formats durations: exactly, for reading back, or rounded, for display.

use std::time::Duration;

/// Longer than any run, and short enough that no sum of `Duration`s overflows.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// Why some text is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// A number without a unit.
    #[error("`{0}` has no unit; write `{0}s`, `{0}ms` or `{0}us`")]
    NoUnit(String),
    /// Longer than a year.
    #[error("`{0}` is too long; the limit is 365 days")]
    TooLong(String),
    /// Any other invalid text.
    #[error("`{0}` is not a duration such as 250us, 5ms or 2s")]
    Unreadable(String),
}

/// Parses `250us`, `1.5s` or `1m 30s`, up to 365 days. Case is ignored, so `1M` is a minute.
pub fn parse(text: &str) -> Result<Duration, ParseError> {
    match humantime::parse_duration(&text.to_ascii_lowercase()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(ParseError::TooLong(text.into())),
        Err(_) if text.parse().is_ok_and(f64::is_sign_positive) => {
            Err(ParseError::NoUnit(text.into()))
        }
        Err(_) => Err(ParseError::Unreadable(text.into())),
    }
}

/// Text that [`parse`] reads back as exactly this duration.
pub fn write(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// Formats a duration for display, with at most one decimal: `655 ms`, `10.2 s`, `74 s`.
pub fn show(duration: Duration) -> String {
    show_seconds(duration.as_secs_f64())
}

/// Like [`show`], for a number of seconds. A negative number is shown as zero.
pub fn show_seconds(seconds: f64) -> String {
    let (value, unit) = match seconds {
        0.0 | 0.9995.. => (seconds, "s"),
        0.000_999_5.. => (seconds * 1e3, "ms"),
        _ => (seconds.max(0.0) * 1e6, "us"),
    };
    let digits = format!("{value:.*}", usize::from(value < 99.95));
    format!("{} {unit}", digits.trim_end_matches(".0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_about_three_figures() {
        let shown = [0, 13, 655_360, 999_999, 10_240_000, 120_400_000]
            .map(|us| show(Duration::from_micros(us)));
        assert_eq!(shown, ["0 s", "13 us", "655 ms", "1 s", "10.2 s", "120 s"]);
        let shown = [2.54e-6, 0.000_999_9, 0.1274, 10.0, 100.0].map(show_seconds);
        assert_eq!(shown, ["2.5 us", "1 ms", "127 ms", "10 s", "100 s"]);
    }

    #[test]
    fn a_capital_m_is_a_minute() {
        assert_eq!(parse("1M"), Ok(Duration::from_secs(60)));
    }

    #[test]
    fn what_is_written_is_read_back() {
        for duration in [
            Duration::ZERO,
            Duration::new(90 * 24 * 3600, 1),
            MAX_DURATION,
        ] {
            assert_eq!(parse(&write(duration)), Ok(duration));
        }
    }
}
