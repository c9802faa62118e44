//! Scenario files. They are read and never run, as they hold commands.
//!
//! An error must be safe to print, and a run's saved copy of a valid file must be valid too.

use rockfall_format::{Settings, Source};
use rockfall_scenario::library::{self, LIBRARY};

use crate::{FuzzTarget, utf16};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "scenarios",
    body,
    seeds,
    dictionary_files: &["docs/scenarios.md", "docs/rules.md"],
};

fn body(input: &[u8]) {
    let read = Source::from_bytes("fuzzed", input).and_then(|source| {
        // A source that is in no file can name only a bundled set-up, so no file is read.
        let source = source.with_library(library::bundled);
        Ok((
            rockfall_scenario::read(&source, &Settings::default())?,
            source,
        ))
    });
    let (scenario, source) = match read {
        Ok(read) => read,
        Err(mistake) => return assert!(!mistake.to_string().contains('\x1b')),
    };
    let settings = Settings {
        params: scenario.params.into_iter().collect(),
        seed: Some(u64::MAX),
        faults: vec!["drop rc name=from-the-command-line".parse().unwrap()],
        control: input.len() % 2 == 1,
        ..Settings::default()
    };
    if let Ok(scenario) = rockfall_scenario::read(&source, &settings) {
        let settings = Settings {
            control: settings.control,
            ..Settings::default()
        };
        let again =
            rockfall_scenario::read(&Source::from_text("fuzzed", &scenario.as_run), &settings);
        let again = again.unwrap_or_else(|mistake| panic!("{mistake}"));
        assert_eq!((again.seed, again.params), (scenario.seed, scenario.params));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let inline =
        "format = 1\ntitle = 't'\nfault = [{ rule = 'drop rc' }]\nstep = [{ sleep = '1s' }]\n";
    let texts = LIBRARY.iter().map(|bundled| bundled.text.into());
    texts.chain([inline.into(), utf16(inline)]).collect()
}

pub(crate) fn assert_parses(draft: Option<String>) {
    if let Some(text) = draft {
        let read =
            rockfall_scenario::read(&Source::from_text("draft", &text), &Settings::default());
        read.unwrap_or_else(|mistake| panic!("{mistake}"));
    }
}
