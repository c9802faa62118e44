//! A connection's wrong ICRCs: which are real damage, and which a sniffer caused.

use super::packet::{CheckedPacket, Icrc};
use super::{ProtocolCheck, Violation};

#[derive(Default)]
pub(super) struct IcrcChecks {
    /// The wrong ICRCs that no rule made and no source port explains.
    pub(super) unexplained: u64,
    /// The number of the last frame with an unexplained ICRC.
    pub(super) last_frame: u64,
    /// The wrong ICRCs that are right for another source port.
    pub(super) rewritten: u64,
    /// The first `rewritten` packet: its sender, the port that fits its ICRC, and the violation to
    /// report if it proves to be damaged.
    first_rewritten: Option<Box<(usize, u16, Violation)>>,
    /// Each end's source port in its latest packet with a right ICRC.
    ports: [Option<u16>; 2],
}

impl IcrcChecks {
    pub(super) fn see(&mut self, from: usize, seen: &CheckedPacket<'_>) -> Option<Violation> {
        let violation = || seen.violation(ProtocolCheck::Icrc, "has a wrong ICRC");
        match seen.icrc {
            Icrc::Right => self.ports[from] = Some(seen.packet.envelope.source_port),
            Icrc::Uncaptured => {}
            Icrc::RightForPort(port) => {
                self.rewritten += 1;
                (self.first_rewritten).get_or_insert_with(|| Box::new((from, port, violation())));
            }
            Icrc::Wrong => {
                if seen.rule.is_none() {
                    self.count_unexplained(seen.frame);
                }
                return Some(violation());
            }
        }
        None
    }

    fn count_unexplained(&mut self, frame: u64) {
        self.unexplained += 1;
        self.last_frame = self.last_frame.max(frame);
    }

    /// Merges in the counts of the other direction, from before the two were paired.
    pub(super) fn merge_from(&mut self, other: &Self) {
        self.unexplained += other.unexplained;
        self.last_frame = self.last_frame.max(other.last_frame);
        self.rewritten += other.rewritten;
    }

    /// A sniffer that rewrites source ports does so in every packet. If just one packet has another
    /// port than its flow, and the capture has no rewritten copy from a second sniffer, that packet
    /// was damaged. This counts it as unexplained, and returns its sender and its violation.
    pub(super) fn take_lone_rewrite(
        &mut self,
        has_rewritten_copy: bool,
    ) -> Option<(usize, Violation)> {
        let (from, port, violation) = *self.first_rewritten.take()?;
        (self.rewritten == 1 && self.ports[from] == Some(port) && !has_rewritten_copy).then(|| {
            self.rewritten = 0;
            self.count_unexplained(violation.frame);
            (from, violation)
        })
    }
}
