//! Reading the manual's pages, and comparing what they show with what a command prints.

use std::fs;
use std::path::{Path, PathBuf};

use rockfall_tests::command::Finished;

pub(crate) fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub(crate) struct Page {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
}

pub(crate) struct FencedBlock<'a> {
    pub(crate) language: &'a str,
    pub(crate) text: &'a str,
}

impl Page {
    #[track_caller]
    pub(crate) fn read(path: impl AsRef<Path>) -> Self {
        let path = checkout().join(path);
        let text = fs::read_to_string(&path).unwrap();
        Self { path, text }
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = FencedBlock<'_>> {
        self.text.split("```").skip(1).step_by(2).map(|block| {
            let (language, text) = block.split_once('\n').unwrap();
            FencedBlock { language, text }
        })
    }

    /// The text outside the fenced blocks.
    pub(crate) fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2)
    }
}

impl<'a> FencedBlock<'a> {
    /// The lines of an `sh` block, without their comments.
    pub(crate) fn commands(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let lines = self.text.lines().filter(|line| !line.is_empty());
        lines.map(|line| line.split(" # ").next().unwrap().trim())
    }
}

/// Adapts a command to a slow machine: emulation, one repeat, and `debian-6.12` for `~/linux`.
pub(crate) fn adapt_command(command: &str) -> String {
    let command = command.replace("~/linux", "debian-6.12");
    match command.starts_with("rockfall run ") && !command.contains(" lost-reply") {
        true => command.replace("--repeat 10", "--repeat 1") + " --accel tcg",
        false => command,
    }
}

/// Asserts that each line of `shown` was printed. Ignores order, punctuation and numbers.
#[track_caller]
pub(crate) fn assert_printed(run: &Finished, shown: &str) {
    let printed = format!("{}{}", run.stderr, run.stdout);
    let lines = Vec::from_iter(printed.lines().map(words_without_numbers));
    for line in shown
        .lines()
        .filter(|line| !words_without_numbers(line).is_empty())
    {
        assert!(
            lines.contains(&words_without_numbers(line)),
            "no {line:?} in\n{printed}"
        );
    }
}

fn words_without_numbers(line: &str) -> Vec<&str> {
    let words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
    let is_word = |word: &&str| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit());
    words.filter(is_word).collect()
}
