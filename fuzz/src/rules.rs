//! Up to four rules, one per line. An error's position must be within its line, and a printed rule
//! must parse to the same rule. The valid rules are then applied to traffic.

use std::sync::LazyLock;

use rockfall_fault::{Matcher, Rule};
use rockfall_format::parse_rule;

use crate::{FuzzTarget, frames, read_repo_file};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "rules",
    body,
    seeds: || examples().map(Vec::from).collect(),
    dictionary_files: &["docs/rules.md"],
};

/// The rules in the `rule` code blocks of `docs/rules.md`, without their comments.
pub(crate) fn examples() -> impl Iterator<Item = &'static str> {
    static REFERENCE: LazyLock<String> = LazyLock::new(|| read_repo_file("docs/rules.md"));
    let blocks = REFERENCE.split("```");
    let bodies = blocks.filter_map(|block| block.strip_prefix("rule\n"));
    let lines = bodies.flat_map(str::lines);
    lines.map(|line| line.split_once('#').map_or(line, |(rule, _)| rule).trim())
}

fn body(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let good: Vec<_> = text
        .lines()
        .take(4)
        .filter(|line| check_rule(line))
        .collect();
    if !good.is_empty() {
        frames::TARGET.run(&frames::traffic_under_rules(good.into_iter()));
    }
}

/// Checks what the parser makes of a line, and returns whether the line is a valid rule.
fn check_rule(line: &str) -> bool {
    if let Err(error) = line.parse::<Matcher>() {
        assert!(line.get(error.span()).is_some());
    }
    let parsed = line.parse::<Rule>();
    match &parsed {
        Ok(rule) => assert_eq!(rule.to_string().parse().as_ref(), Ok(rule)),
        Err(error) => {
            assert!(line.get(error.span()).is_some());
            assert!(!error.to_string().contains(char::is_control));
            assert!(!parse_rule(line).unwrap_err().to_string().contains('\x1b'));
        }
    }
    parsed.is_ok()
}
