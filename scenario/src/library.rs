//! The scenarios inside the binary: the plain files under `library/`.

use std::path::Path;

use rockfall_format::{ScenarioError, Source};

/// A scenario that ships with rockfall.
#[derive(Clone, Copy, Debug)]
pub struct Bundled {
    /// Its folder under `library/`, such as `reports` or `sim`.
    pub category: &'static str,
    /// The name that `run` and `show` take.
    pub name: &'static str,
    /// The text of its file.
    pub text: &'static str,
}

/// Every bundled scenario, by category and then by name.
pub const LIBRARY: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/library.rs"));

/// The bundled scenario of that name, or else the file at that path.
pub fn find(name_or_path: &Path) -> Result<Source, ScenarioError> {
    let name = name_or_path.to_string_lossy();
    let looks_like_path = name.contains(['/', '.']) || name_or_path.exists();
    if looks_like_path && !LIBRARY.iter().any(|bundled| bundled.name == name) {
        Ok(Source::open(name_or_path)?.with_library(bundled))
    } else {
        let file = name_or_path.with_extension("toml");
        bundled(&name).map_err(|error| match file.exists() {
            true => error.suggest(&file.to_string_lossy()),
            false => error,
        })
    }
}

/// The bundled scenario of that name.
pub fn bundled(name: &str) -> Result<Source, ScenarioError> {
    let found = LIBRARY.iter().find(|bundled| bundled.name == name);
    found.map(Bundled::source).ok_or_else(|| {
        ScenarioError::unknown("scenario", name, LIBRARY.iter().map(|bundled| bundled.name))
            .or_help("`rockfall list` shows the bundled ones")
    })
}

impl Bundled {
    /// The file, ready to be read.
    pub fn source(&self) -> Source {
        Source::from_text(self.name, self.text).with_library(bundled)
    }
}
