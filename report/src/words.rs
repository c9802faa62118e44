//! Formats numbers, counts and long text.

/// Formats a number with commas, such as `12,345`.
pub(super) fn number(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// A count with its noun, such as `1 packet` or `2 packets`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", number(count))
}

/// Formats what a step or a check saw. A bare number gets the prefix `count:`.
pub(super) fn seen(seen: &str) -> String {
    let count = seen
        .parse()
        .map(|count| format!("count: {}", number(count)));
    count.unwrap_or_else(|_| seen.to_owned())
}

/// `text`, or its first `max` characters and an ellipsis if it is longer.
pub(super) fn clipped(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_separated_by_commas() {
        assert_eq!(
            [999, 1000, 1_002_003].map(number),
            ["999", "1,000", "1,002,003"]
        );
    }
}
