//! The text of a scenario, decoded as editors on any system may have saved it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::document::Document;
use crate::setup::{self, Merged};
use crate::{Result, ScenarioError};

/// No scenario is anywhere near this long; a capture given by mistake may be.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;

/// The text of a scenario, with line feeds for line ends.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    origin: String,
    text: String,
    merged: OnceLock<Result<Merged>>,
    folder: PathBuf,
    /// The canonical path, if the text is from a file. Only then may `setup` name a file.
    file: Option<PathBuf>,
    /// Finds a bundled set-up by its name.
    library: fn(&str) -> Result<Source>,
}

impl Source {
    /// The scenario in a file.
    pub fn open(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let cannot_read = |why: &dyn std::fmt::Display| {
            ScenarioError::new(format!("cannot read {origin}: {why}"))
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| cannot_read(&error))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(cannot_read(&"it is over 1 MiB, so it is no scenario"));
        }
        let absolute = std::path::absolute(path).map_err(|error| cannot_read(&error))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self {
            folder: absolute.parent().unwrap_or(&absolute).to_owned(),
            name: name.into_owned(),
            file: Some(path.canonicalize().unwrap_or(absolute)),
            ..Self::from_bytes(&origin, &bytes)?
        })
    }

    /// The scenario in a file's bytes. `origin` is what messages call the file.
    pub fn from_bytes(origin: &str, bytes: &[u8]) -> Result<Self> {
        let text = decode(bytes).map_err(|why| {
            ScenarioError::new(format!("cannot read {origin}: {why}"))
                .help("a scenario is a TOML file: save it as UTF-8")
        })?;
        Ok(Self {
            origin: origin.to_owned(),
            ..Self::from_text(origin, &text)
        })
    }

    /// A scenario that is in no file.
    pub fn from_text(name: &str, text: &str) -> Self {
        Self {
            name: name.to_owned(),
            origin: format!("{name}.toml"),
            text: text
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n")
                .replace('\r', "\n"),
            merged: OnceLock::new(),
            folder: std::env::current_dir().unwrap_or_default(),
            file: None,
            library: |name| Err(ScenarioError::unknown("scenario", name, [""; 0])),
        }
    }

    /// Lets `setup` name a bundled scenario, which `library` finds.
    pub fn with_library(self, library: fn(&str) -> Result<Source>) -> Self {
        Self {
            library,
            merged: OnceLock::new(),
            ..self
        }
    }

    /// Another text, with the same name and folder.
    pub fn with_text(&self, text: String) -> Self {
        Self {
            name: self.name.clone(),
            origin: self.origin.clone(),
            text,
            merged: OnceLock::new(),
            folder: self.folder.clone(),
            file: self.file.clone(),
            library: self.library,
        }
    }

    /// The scenario's name: that of its file, without the extension.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file, as messages name it.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The folder that `${here}` names.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The parsed text, with its set-up merged in. Only the first call parses.
    pub fn document(&self) -> Result<&Document> {
        let merged = self.merged.get_or_init(|| setup::merge(self));
        merged.as_ref().map(|it| &it.document).map_err(Clone::clone)
    }

    /// The set-up, that file's own set-up, and so on. Empty until the text is parsed.
    pub(crate) fn setups(&self) -> &[Source] {
        match self.merged.get() {
            Some(Ok(merged)) => &merged.setups,
            _ => &[],
        }
    }

    /// The scenario that `setup = "NAME"` means in this one.
    pub(crate) fn find_setup(&self, name: &str) -> Result<Self> {
        if !name.contains(['/', '.']) {
            return (self.library)(name);
        }
        if self.file.is_none() {
            let error = ScenarioError::new("a scenario that is in no file cannot name a file");
            return Err(error.help("name a bundled scenario"));
        }
        let setup = Self::open(&self.folder.join(name))
            .map_err(|error| error.or_help("the path is relative to this file's folder"))?;
        let origin = Path::new(&self.origin).with_file_name(name);
        Ok(Self {
            origin: origin.display().to_string(),
            ..setup.with_library(self.library)
        })
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.file == other.file && self.text == other.text
    }

    /// Lets an error about the document show the lines that it points at.
    pub(crate) fn show_in_text(&self, error: ScenarioError) -> ScenarioError {
        setup::show(error, self, self.setups())
    }

    /// Like [`Self::show_in_text`], for an error whose span counts from the start of this text.
    pub(crate) fn show_alone(&self, error: ScenarioError) -> ScenarioError {
        error.within(Some(&self.origin), &self.text)
    }
}

/// A byte-order mark gives the encoding. With none, it is UTF-8.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err("it is not text in UTF-8, or in UTF-16 with a byte-order mark".into());
    }
    match text.split_once('\u{fffd}').filter(|_| is_damaged) {
        Some((before, _)) => {
            let line = before.split('\n').count();
            Err(format!("line {line} is not {}", encoding.name()))
        }
        None => Ok(text.into_owned()),
    }
}
