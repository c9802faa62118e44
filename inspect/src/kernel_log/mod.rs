//! Finds the kernel's problem reports (hung tasks, oopses, warnings and so on) in its log.
//!
//! A message is split into tokens (`token`), tokens are grouped into reports (`assembler`), and
//! equal reports are counted as one finding (`distinct`). [`Reader`] reads a live console, and
//! accepts tokens only at the start of a message. [`read_pasted`] reads logs from mails and bug
//! trackers, and accepts tokens anywhere in a line.

mod assembler;
mod distinct;
mod finding;
mod frame;
mod function;
mod headline;
mod pasted;
mod reader;
mod report;
mod signature;
mod stamp;
mod symptom;
mod token;

pub use finding::Finding;
pub use function::{is_generic, is_rdma, symbol_is};
pub use pasted::{PastedLog, read_pasted};
pub use reader::{Reader, stack_frames};
pub use rockfall_format::FindingKind;
pub use signature::Signature;
pub use symptom::LogSymptom;

/// The distinct findings in a console's whole log, up to the limits of [`Reader`].
pub fn findings(log: &str) -> Vec<Finding> {
    let mut reader = Reader::default();
    log.lines().for_each(|line| reader.push(line));
    reader.finish();
    reader.findings().to_vec()
}

/// Compiles a pattern that is part of the source.
fn regex(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("the pattern is valid")
}
