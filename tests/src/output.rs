//! Reads and checks the text and the JSON that rockfall gives. A failure shows what was there.

use std::fmt::Display;

use serde_json::Value;

/// Asserts that a text, an error's message or a piece of JSON contains `words`.
#[track_caller]
pub fn assert_has(whole: impl Display, words: &str) {
    let whole = whole.to_string();
    assert!(whole.contains(words), "no {words:?} in {whole}");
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

/// The item of a JSON array that has this `name`.
#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let item = items(list).find(|item| item["name"] == name);
    item.unwrap_or_else(|| panic!("no {name} in {list}"))
}
