//! Reads and checks rockfall's text and JSON output. A failed check prints the actual value.

use std::fmt::Display;

use serde_json::Value;

/// Asserts that a text, an error's message or a piece of JSON contains `words`.
#[track_caller]
pub fn assert_has(searched: impl Display, words: &str) {
    let searched = searched.to_string();
    assert!(searched.contains(words), "no {words:?} in {searched}");
}

/// The text of a JSON string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value}"))
}

/// The items of a JSON array.
#[track_caller]
pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap_or_else(|| panic!("{list}")).iter()
}

/// The first item of a JSON array whose key `name` has this value.
#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let item = items(list).find(|item| item["name"] == name);
    item.unwrap_or_else(|| panic!("no {name} in {list}"))
}
