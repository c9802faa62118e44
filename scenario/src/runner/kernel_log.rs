//! Following a peer's kernel log into the evidence, and into its file as it comes.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rockfall_lab::{Console, Peer};

use super::Halt;
use super::evidence::{Evidence, Reported};
use super::folder::cannot_write;
use crate::file::condition::{Happening, What};

const LAST_WORDS: &str = "rockfall: end of the scenario";
/// What follows a finding's first line within this time is taken for the rest of it.
const LONGEST_FINDING: Duration = Duration::from_millis(500);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct KernelLog {
    /// Which peer's it is, from 0.
    peer: usize,
    console: Console,
    path: PathBuf,
    file: File,
    /// How much of the log has been read.
    offset: usize,
    /// Until when the lines are those of the last finding.
    finding_ends: Duration,
}

impl KernelLog {
    pub(super) fn create(folder: &Path, peer: usize, console: &Console) -> Result<Self, Halt> {
        let path = folder.join(if peer == 0 {
            "kernel.log"
        } else {
            "kernel2.log"
        });
        let file = File::create(&path).map_err(|error| Halt::step(cannot_write(&path, &error)))?;
        Ok(Self {
            peer,
            console: console.clone(),
            path,
            file,
            offset: 0,
            finding_ends: Duration::ZERO,
        })
    }

    pub(super) fn observe(
        &mut self,
        happenings: &[Happening],
        evidence: &mut Evidence,
    ) -> Result<(), Halt> {
        let text = self.console.text_from(self.offset);
        self.offset += text.len();
        for line in text.lines() {
            let moment = evidence.moment(evidence.now);
            for (id, happening) in happenings.iter().enumerate() {
                if matches!(&happening.what, What::Log(pattern) if pattern.is_match(line)) {
                    evidence.note(id, moment);
                }
            }
        }
        let known = evidence.findings.len();
        self.note_findings(evidence);
        self.note_messages(&text, known, evidence);
        evidence.note_findings(happenings);
        self.file
            .write_all(text.as_bytes())
            .map_err(|error| Halt::step(cannot_write(&self.path, &error)))
    }

    /// Findings that are known already keep their moments, and gain their later frames.
    fn note_findings(&self, evidence: &mut Evidence) {
        let mut findings = self.console.findings().into_iter();
        let known = evidence
            .findings
            .iter_mut()
            .filter(|known| known.peer == self.peer);
        known
            .zip(&mut findings)
            .for_each(|(known, finding)| known.finding = finding);
        for finding in findings {
            let moment = evidence.moment(evidence.now);
            evidence.findings.push(Reported {
                peer: self.peer,
                moment,
                finding,
            });
        }
    }

    /// Takes the lines that belong to no finding. The first `known` findings came before them.
    fn note_messages(&mut self, text: &str, known: usize, evidence: &mut Evidence) {
        let new = evidence.findings.get(known);
        let start = new.map(|it| text.find(&it.finding.title).unwrap_or(0));
        if evidence.now >= self.finding_ends {
            let lines = text[..start.unwrap_or(text.len())].lines();
            for line in lines.filter(|line| !line.ends_with(LAST_WORDS)) {
                let stamped = line.strip_prefix('[').and_then(|it| it.split_once(']'));
                evidence.note_line(self.peer, None, stamped.map_or(line, |(_, rest)| rest));
            }
        }
        if start.is_some() {
            self.finding_ends = evidence.now + LONGEST_FINDING;
        }
    }

    /// Waits until all that the kernel has logged so far is here, by logging a line after it.
    pub(super) fn catch_up(&self, peer: &Peer) {
        // A peer that is dead or locked up has said all that it will.
        if peer
            .with_timeout(CATCH_UP_TIMEOUT)
            .write("/dev/kmsg", format!("<4>{LAST_WORDS}\n"))
            .is_ok()
        {
            let _ = self.console.wait_for(LAST_WORDS, CATCH_UP_TIMEOUT);
        }
    }
}

/// The console leaves the middle out of a flood, and gives its end only when asked for everything.
impl Drop for KernelLog {
    fn drop(&mut self) {
        let text = self.console.text();
        // The verdict stands without these lines, and a full disk shows when the result is written.
        let _ = self
            .file
            .write_all(text.get(self.offset..).unwrap_or_default().as_bytes());
    }
}
