//! Fuzz targets for all that rockfall parses. `docs/contributing.md` says how to run them.
//!
//! A target panics if an input exposes a bug. A target runs without a fuzzer, so the tests replay
//! its seeds and the inputs that exposed earlier bugs.

#![forbid(unsafe_code)]

pub mod captures;
pub mod control;
pub mod frames;
pub mod log_forms;
pub mod logs;
pub mod mads;
mod pair;
pub mod rules;
pub mod scenarios;
mod script;
pub mod tunnels;
pub mod verbs;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Every target.
pub const TARGETS: [FuzzTarget; 11] = [
    frames::TARGET,
    mads::TARGET,
    rules::TARGET,
    scenarios::TARGET,
    control::TARGET,
    verbs::TARGET,
    verbs::netlink::TARGET,
    captures::TARGET,
    tunnels::TARGET,
    logs::TARGET,
    log_forms::TARGET,
];

/// One entry point for untrusted bytes.
pub struct FuzzTarget {
    /// The name that `cargo fuzz run` takes.
    pub name: &'static str,
    body: fn(&[u8]),
    /// Gives good inputs to start from, made by our own code or taken from our own files.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Files of the repository from which the fuzzer's dictionary is made.
    dictionary_files: &'static [&'static str],
}

impl FuzzTarget {
    /// Tries one input.
    pub fn run(&self, input: &[u8]) {
        (self.body)(input);
    }

    /// This target's files under `fuzz/kept`. Each is an input that exposed a bug.
    pub fn kept(&self) -> Vec<PathBuf> {
        let folder = repository().join("fuzz/kept").join(self.name);
        match folder.exists() {
            true => files_in(&folder),
            false => Vec::new(),
        }
    }

    /// Writes the seeds to the corpus folder of `cargo fuzz run`, and a dictionary beside that
    /// folder.
    pub fn write_corpus(&self) {
        let corpus = repository().join("fuzz/corpus").join(self.name);
        fs::create_dir_all(&corpus).unwrap();
        for (index, seed) in (self.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
        }
        fs::write(
            corpus.with_extension("dict"),
            dictionary(self.dictionary_files),
        )
        .unwrap();
    }
}

/// The words that the files have in backticks or quotes, and numbers that may cause an overflow.
fn dictionary(files: &[&str]) -> String {
    let text = String::from_iter(files.iter().map(|file| read_repo_file(file)));
    let quoted = text
        .lines()
        .flat_map(|line| line.split(['`', '"']).skip(1).step_by(2));
    let is_short_ascii = |word: &&str| (2..60).contains(&word.len()) && word.is_ascii();
    let numbers =
        [u16::MAX.into(), u32::MAX.into(), u64::MAX / 2, u64::MAX].map(|it| it.to_string());
    let words = quoted
        .filter(is_short_ascii)
        .chain(numbers.iter().map(String::as_str));
    let words = BTreeSet::from_iter(words.chain(["1e308", "365days", "1ns"]));
    words
        .iter()
        .map(|word| format!("\"{}\"\n", word.replace('\\', "\\\\")))
        .collect()
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read_repo_file(file: &str) -> String {
    fs::read_to_string(repository().join(file)).unwrap()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// The contents of the files in one of the repository's folders.
fn read_files_in(folder: &str) -> Vec<Vec<u8>> {
    let files = files_in(&repository().join(folder));
    files.iter().map(|file| fs::read(file).unwrap()).collect()
}

/// Encodes text as UTF-16, the encoding that Windows' Notepad calls "Unicode".
fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
