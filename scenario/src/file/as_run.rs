//! The file as it was run: the user's own text, with the seed, the parameters and the extra rules
//! written in, so that running it again needs no flags.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::reader::{Item, Table};
use super::{Mistake, Settings, Source};

pub(super) fn as_run(
    source: &Source,
    top: &Table,
    settings: &Settings,
    seed: u64,
    params: &BTreeMap<String, String>,
) -> Result<String, Mistake> {
    // TOML's integers are signed.
    let seed =
        i64::try_from(seed).map_or_else(|_| string(&seed.to_string()), |seed| seed.to_string());
    let format = top.need("format", "1")?.span();
    let mut edits = vec![match top.get("seed") {
        Some(item) => (item.span(), seed),
        None => (format.end..format.end, format!("\nseed = {seed}")),
    }];
    for item in top
        .read("params", Item::table)?
        .iter()
        .flat_map(Table::items)
    {
        if settings.params.iter().any(|(key, _)| key == item.key) {
            edits.push((item.span(), string(&params[item.key])));
        }
    }
    let rules: Vec<String> = settings
        .faults
        .iter()
        .map(|rule| format!("rule = {}", string(&rule.to_string())))
        .collect();
    let end = source.text().len();
    match top.get("fault").map(Item::span).filter(|span| {
        source.text()[span.clone()].ends_with(']') && !source.text()[span.clone()].starts_with("[[")
    }) {
        // `fault = [...]` cannot be continued by `[[fault]]`.
        Some(array) if !rules.is_empty() => {
            let written = top.get("fault").map(Item::list).unwrap_or_default();
            let written = written
                .iter()
                .map(|item| source.text()[item.span()].to_owned());
            let all: Vec<String> = written
                .chain(rules.iter().map(|rule| format!("{{ {rule} }}")))
                .collect();
            edits.push((array, format!("[{}]", all.join(", "))));
        }
        _ => edits.push((
            end..end,
            rules.iter().fold(String::new(), |mut text, rule| {
                let _ = write!(text, "\n[[fault]]\n{rule}\n");
                text
            }),
        )),
    }
    let mut text = source.text().to_owned();
    edits.sort_by_key(|(span, _)| span.start);
    for (span, replacement) in edits.into_iter().rev() {
        text.replace_range(span, &replacement);
    }
    if settings.control {
        text.insert_str(0, "# This was run with --no-faults.\n");
    }
    Ok(text)
}

/// A TOML string that reads back as exactly `text`.
fn string(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}
