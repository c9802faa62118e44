//! What is wrong with a capture, as opposed to the traffic in it.

use super::text::counted;

/// What the capture did to the traffic, in frames or in connections.
#[derive(Default)]
pub(super) struct Flaws {
    pub(super) cut: u64,
    pub(super) headless: u64,
    pub(super) unreadable: u64,
    pub(super) merged: u64,
    pub(super) echoes: u64,
    pub(super) missed: u64,
    pub(super) rewritten: u64,
    pub(super) one_sided: u64,
}

impl Flaws {
    pub(super) fn in_words(&self) -> impl Iterator<Item = String> {
        let flaws = [
            (
                self.missed,
                "packet",
                "acknowledged but not in the capture, which is lossy",
            ),
            (
                self.one_sided,
                "connection",
                "seen in one direction only: either nobody answered, or the capture is one-sided",
            ),
            (
                self.cut,
                "packet",
                "cut by the snap length, with no ICRC to check",
            ),
            (
                self.headless,
                "frame",
                "cut within the headers, and left out; capture 256 bytes or more",
            ),
            (
                self.rewritten,
                "packet",
                "accepted in spite of a wrong ICRC, so changed by the sniffer",
            ),
            (
                self.merged,
                "frame",
                "merged by offload, and left out; turn GRO and GSO off to capture",
            ),
            (self.echoes, "packet", "captured twice, and followed once"),
            (
                self.unreadable,
                "packet",
                "of an opcode or a form that is not RC, UC or UD, and left out",
            ),
        ];
        let found = flaws.into_iter().filter(|&(count, ..)| count > 0);
        found.map(|(count, noun, flaw)| format!("{} {flaw}", counted(count, noun)))
    }
}
