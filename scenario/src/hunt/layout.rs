//! Writing TOML as scenarios are written: one key to a line, and the subject first.

use std::fmt::Write;

use toml::{Table, Value};

/// These keys come first, in this order.
const LEADING: [&str; 24] = [
    "format", "title", "about", "verdict", "seed", "params", "services", "say", "start", "peer",
    "peer2", "process", "client", "service", "fault", "packets", "kernel", "wait", "kill", "link",
    "repeat", "name", "action", "match",
];

/// A table from its keys and values.
pub(super) fn table<const N: usize>(pairs: [(&str, Value); N]) -> Table {
    Table::from_iter(pairs.map(|(key, value)| (key.to_owned(), value)))
}

/// A string that a scenario reads back as exactly `text`.
pub(super) fn literal(text: &str) -> Value {
    text.replace("${", "$${").into()
}

/// The tables in a list of tables.
pub(super) fn tables(list: Option<Value>) -> Vec<Table> {
    let items = match list {
        Some(Value::Array(items)) => items,
        single => Vec::from_iter(single),
    };
    let tables = items.into_iter().filter_map(|item| match item {
        Value::Table(table) => Some(table),
        _ => None,
    });
    tables.collect()
}

/// A table's keys, each on a line.
pub(super) fn lines(table: &Table) -> String {
    pairs(table).fold(String::new(), |text, pair| text + &pair + "\n")
}

/// A `[[heading]]` for each table.
pub(super) fn sections<'a>(heading: &str, tables: impl IntoIterator<Item = &'a Table>) -> String {
    tables.into_iter().fold(String::new(), |mut text, table| {
        let _ = write!(text, "\n[[{heading}]]\n{}", lines(table));
        text
    })
}

fn pairs(table: &Table) -> impl Iterator<Item = String> {
    let mut entries = Vec::from_iter(table);
    let rank = |key: &str| LEADING.iter().position(|it| *it == key);
    entries.sort_by_key(|(key, _)| rank(key).unwrap_or(LEADING.len()));
    entries.into_iter().map(|(key, value)| {
        let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        match key.chars().all(is_bare) {
            true => format!("{key} = {}", inline(value)),
            false => format!("{} = {}", Value::from(key.as_str()), inline(value)),
        }
    })
}

fn inline(value: &Value) -> String {
    match value {
        Value::Table(table) => format!("{{ {} }}", Vec::from_iter(pairs(table)).join(", ")),
        Value::Array(items) if items.iter().any(Value::is_table) => {
            let items = items.iter().map(|item| format!("    {},\n", inline(item)));
            format!("[\n{}]", String::from_iter(items))
        }
        plain => plain.to_string(),
    }
}
