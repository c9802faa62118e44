//! The printk timestamp in front of each kernel message.

use std::sync::LazyLock;

use regex::Regex;

use super::regex;

/// Includes the `[ T123]` or `[ C0]` of `CONFIG_PRINTK_CALLER`.
static STAMP: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\[ *[0-9]+\.[0-9]{6}\]( ?\[ *[TC][0-9]+\])?"));

/// The text before a line's first timestamp, and then the message after each timestamp. One line
/// can hold several messages if two writers share a console.
pub(super) fn split(line: &str) -> impl Iterator<Item = &str> {
    STAMP.split(line)
}

pub(super) fn has_timestamp(line: &str) -> bool {
    STAMP.is_match(line)
}
