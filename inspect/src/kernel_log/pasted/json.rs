//! Takes the messages out of structured logs: the JSON of journalctl, dmesg and log collectors, and
//! the journal's lists of fields.
//!
//! Only a message's own value is parsed. So the document around it may be of any size and layout,
//! and may be cut off at either end.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::kernel_log::regex;

static MESSAGE_KEY: LazyLock<Regex> =
    LazyLock::new(|| regex(r#""(MESSAGE|msg|message|log|line|stdout)" *: *"#));
/// Lines with no message: brackets of indented JSON, and JSON members or journal fields of one
/// word.
static NO_MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"^[ \t]*("[A-Za-z0-9_]+" *: *[^ ]*|[\[\]{}, ]+|[A-Z_][A-Z0-9_]*=[^ ]*)$"#;
    regex(pattern)
});
static FROM_PROGRAM: LazyLock<Regex> =
    LazyLock::new(|| regex(r#""_TRANSPORT" *: *"(stdout|syslog|journal)""#));

/// The journal gives a message as bytes if it has control characters or is not UTF-8.
#[derive(Deserialize)]
#[serde(untagged)]
enum JsonMessage {
    Text(String),
    Bytes(Vec<u8>),
}

/// The messages in a line of a structured log. An unstructured line is returned unchanged.
pub(super) fn messages(line: &str) -> Vec<Cow<'_, str>> {
    if let Some(message) = line.trim_start().strip_prefix("MESSAGE=") {
        return vec![message.into()];
    }
    let (mut messages, mut rest) = (Vec::new(), line);
    while rest.contains('"')
        && let Some(key) = MESSAGE_KEY.find(rest)
    {
        rest = &rest[key.end()..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let message = match values.next() {
            Some(Ok(JsonMessage::Text(text))) => text,
            Some(Ok(JsonMessage::Bytes(bytes))) => String::from_utf8_lossy(&bytes).into_owned(),
            // The string is truncated. `markup` decodes its escapes later.
            Some(Err(error)) if error.is_eof() => {
                messages.push(rest.trim_start_matches('"').into());
                break;
            }
            _ => continue,
        };
        rest = rest.get(values.byte_offset()..).unwrap_or_default();
        messages.push(match FROM_PROGRAM.is_match(line) {
            // Mark a program's message the way that journalctl's text output does.
            true => format!("program[1]: {message}").into(),
            false => message.into(),
        });
    }
    if messages.is_empty() && !NO_MESSAGE.is_match(line) {
        messages.push(line.into());
    }
    messages
}
