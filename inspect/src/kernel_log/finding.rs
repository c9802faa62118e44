//! One report by the kernel.

use std::fmt;

use rockfall_format::FindingKind;
use serde::{Deserialize, Serialize};

use super::{function, symbol_is};

/// One report by the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// What the kernel reported.
    pub kind: FindingKind,
    /// The report's first line, without its timestamp.
    pub title: String,
    /// Function names, innermost first, without the unwinder's guesses.
    pub frames: Vec<String>,
    /// The unwinder's guesses (`?` frames), if a pasted trace has few others. Empty for a console.
    pub guessed_frames: Vec<String>,
    /// The name of the stack's task. If the report was repeated, the task of the first one.
    pub task: Option<String>,
    /// That task's id.
    pub pid: Option<u32>,
    /// For a worker thread, its queue and work function: `ib-comp-unb-wq ib_cq_poll_work`.
    pub workqueue: Option<String>,
    /// The title's line in the log, from 1.
    pub line: usize,
    /// How many times the report appeared. At least 1.
    pub count: u64,
}

impl Finding {
    /// Whether `function` is in `frames` (not the guesses), or is the queue or the work function.
    pub fn mentions(&self, function: &str) -> bool {
        self.names().any(|name| symbol_is(name, function))
    }

    /// Whether the finding involves the RDMA core, an RDMA driver or an upper-layer protocol.
    pub fn is_of_rdma(&self) -> bool {
        let guesses = self.guessed_frames.iter().map(String::as_str);
        self.kind == FindingKind::CmDestroyIdWaitTimeout
            || self.names().chain(guesses).any(function::is_rdma)
    }

    /// The frames, followed by the guessed frames with the kernel's `?` prefix.
    pub fn shown_frames(&self) -> Vec<String> {
        let guesses = self.guessed_frames.iter().map(|it| format!("? {it}"));
        self.frames.iter().cloned().chain(guesses).collect()
    }

    /// The frames, and then the guessed frames.
    pub(super) fn all_frames(&self) -> impl Iterator<Item = &String> {
        self.frames.iter().chain(&self.guessed_frames)
    }

    pub(super) fn has_stack(&self) -> bool {
        self.all_frames().next().is_some()
    }

    /// The reliable frames, and then the worker's queue and work function.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let work = self.workqueue.iter().flat_map(|work| work.split(' '));
        self.frames.iter().map(String::as_str).chain(work)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.title)
    }
}
