//! Following one process on a peer: its lines, its end, and where it sleeps.

use std::collections::BTreeSet;
use std::time::Duration;

use rockfall_lab::{Peer, Process, Signal, Task};

use super::Halt;
use super::evidence::Evidence;
use crate::file::condition::{Happening, What};
use crate::file::step::Command;

/// Conditions see every line; the record keeps this many.
const LINES_KEPT: usize = 50;
/// A longer line is read as several.
const LONGEST_LINE: usize = 4096;

pub(super) struct Watched {
    process: Process,
    /// What came after the last line end.
    partial: Vec<u8>,
}

impl Watched {
    /// It runs on a terminal, without which a C program holds its lines back until it ends.
    pub(super) fn start(peer: &Peer, command: &Command) -> Result<Self, Halt> {
        let shell = rockfall_lab::Command::new(["sh", "-c", &command.script]);
        let process = peer.spawn(
            shell
                .terminal(24, 200)
                .env("TERM", "dumb")
                .env("PAGER", "cat"),
        )?;
        Ok(Self {
            process,
            partial: Vec::new(),
        })
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<(), Halt> {
        Ok(self.process.signal(signal)?)
    }

    /// Notes what it has written and whether it has ended, and says whether it still runs.
    pub(super) fn observe(
        &mut self,
        name: &str,
        happenings: &[Happening],
        evidence: &mut Evidence,
    ) -> bool {
        // Asked first, because all its output has come by the time it has ended.
        let exit = self.process.exit();
        let (stdout, stderr) = self.process.take_output(Duration::ZERO).unwrap_or_default();
        for byte in stdout
            .into_iter()
            .chain(stderr)
            .filter(|&byte| byte != b'\r')
        {
            if byte != b'\n' {
                self.partial.push(byte);
            }
            if byte == b'\n' || self.partial.len() == LONGEST_LINE {
                self.end_line(name, happenings, evidence);
            }
        }
        let Some(exit) = exit else { return true };
        if !self.partial.is_empty() {
            self.end_line(name, happenings, evidence);
        }
        if let Some(process) = evidence.processes.get_mut(name) {
            process.ended = Some((evidence.now, exit));
            let all = process.hangs.values_mut().chain([&mut process.stuck]);
            all.for_each(|hangs| hangs.sample(evidence.now, None));
        }
        false
    }

    fn end_line(&mut self, name: &str, happenings: &[Happening], evidence: &mut Evidence) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.partial)).into_owned();
        let moment = evidence.moment(evidence.now);
        for (id, happening) in happenings.iter().enumerate() {
            if describes(&happening.what, name, &line) {
                evidence.note(id, moment);
            }
        }
        if let Some(peer) = evidence.processes.get(name).map(|process| process.peer) {
            evidence.note_line(peer, Some(name), &line);
        }
        if let Some(process) = evidence.processes.get_mut(name) {
            if process.last_lines.len() == LINES_KEPT {
                process.last_lines.pop_front();
            }
            process.last_lines.push_back(line);
        }
    }

    pub(super) fn note_threads(&self, name: &str, evidence: &mut Evidence) {
        if let Some(process) = evidence.processes.get_mut(name) {
            process.threads = self.process.tasks().unwrap_or_default();
        }
    }

    /// Looks for a sleeping thread in each of the lists of functions.
    pub(super) fn sample(&self, name: &str, wanted: BTreeSet<&[String]>, evidence: &mut Evidence) {
        let Some(process) = evidence
            .processes
            .get_mut(name)
            .filter(|_| !wanted.is_empty())
        else {
            return;
        };
        let Ok(tasks) = self.process.tasks() else {
            process.went_unseen = true;
            return;
        };
        process.stuck.sample_unmoved(evidence.now, &tasks);
        for functions in wanted {
            let is_there = |task: &&Task| {
                task.state != 'R' && functions.iter().all(|function| task.is_in(function))
            };
            process
                .hangs
                .entry(functions.to_vec())
                .or_default()
                .sample(evidence.now, tasks.iter().find(is_there));
        }
    }
}

fn describes(what: &What, name: &str, line: &str) -> bool {
    match what {
        What::Output { process, .. } if process != name => false,
        What::Output {
            pattern,
            value: None,
            ..
        } => pattern.is_match(line),
        What::Output {
            pattern,
            value: Some(bounds),
            ..
        } => {
            let number = pattern
                .captures(line)
                .and_then(|groups| groups.get(1)?.as_str().parse().ok());
            number.is_some_and(|number| bounds.contains(number))
        }
        _ => false,
    }
}
