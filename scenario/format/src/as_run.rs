//! The file as it was run: the user's own text, with the seed, the parameters and the extra rules
//! written in, so that running it again needs no flags.
//!
//! Only those values are written anew. The user's comments and layout stay, and so does the digest
//! by which a hunt knows its folder. A scenario with a set-up is first written anew as one file.

use std::ops::Range;

use rockfall_fault::Rule;

use crate::document::{Document, List, Pairs, escape, required_fault};
use crate::write::{inline, inline_table, section};
use crate::{Result, Scenario, Settings, Source};

/// A part of the text, and what takes its place.
type TextEdit = (Range<usize>, String);

/// `scenario` is `source` bound with `settings`.
pub(crate) fn as_run(source: &Source, settings: &Settings, scenario: &Scenario) -> Result<String> {
    let document = source.document()?;
    if !source.setups().is_empty() {
        let text = "# The set-up is written into this file.\n".to_owned() + &document.to_toml();
        return as_run(&source.with_text(text), settings, scenario);
    }
    with_settings(source.text(), document, settings, scenario)
        .map_err(|error| source.show_in_text(error))
}

/// `document` was parsed from `text`.
fn with_settings(
    text: &str,
    document: &Document,
    settings: &Settings,
    scenario: &Scenario,
) -> Result<String> {
    let seed = inline(&scenario.seed.to_string().into());
    let after_format = document.format.as_ref().map_or(0, |it| it.span().end);
    let mut edits = vec![match &document.seed {
        Some(old) => (old.span(), seed),
        None => (after_format..after_format, format!("\nseed = {seed}")),
    }];
    for (name, default) in document.params.iter().flatten() {
        if settings.params.iter().any(|(key, _)| key == name) {
            let value = toml::Value::from(escape(&scenario.params[name]));
            edits.push((default.span(), value.to_string()));
        }
    }
    if !settings.faults.is_empty() {
        edits.extend(add_rules(text, &document.fault, &settings.faults)?);
    }
    let mut text = text.to_owned();
    edits.sort_by_key(|(span, _)| span.start);
    for (span, replacement) in edits.into_iter().rev() {
        text.replace_range(span, &replacement);
    }
    if settings.control {
        text.insert_str(0, "# This was run with --no-faults.\n");
    }
    Ok(text)
}

/// The edits that put `rules` after the file's own, which may be sections or an inline array.
fn add_rules(text: &str, file_rules: &List<Pairs>, rules: &[Rule]) -> Result<Vec<TextEdit>> {
    let tables = rules.iter().map(required_fault);
    let sections = tables.clone().map(|table| section("fault", &table));
    let appended = (text.len()..text.len(), sections.collect());
    let Some(file_rules) = file_rules else {
        return Ok(vec![appended]);
    };
    let is_one_table = file_rules
        .value
        .iter()
        .any(|table| table.span() == file_rules.span());
    match &text.as_bytes()[file_rules.span()] {
        [b'[', b'[', ..] => Ok(vec![appended]),
        [b'[', ..] if is_one_table => Ok(vec![(file_rules.span(), "[[fault]]".into()), appended]),
        [b'[' | b'{', ..] => {
            let written = file_rules.value.iter().map(|it| text[it.span()].to_owned());
            let all = Vec::from_iter(written.chain(tables.map(|table| inline_table(&table))));
            Ok(vec![(file_rules.span(), format!("[{}]", all.join(", ")))])
        }
        _ => Err(file_rules
            .error("no other rule can follow one that is written with dotted keys")
            .help("put it under `[[fault]]`")),
    }
}
