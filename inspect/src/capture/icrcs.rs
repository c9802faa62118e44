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
    /// The first such packet: its sender, the port that fits, and the violation to report if it is
    /// damage.
    first_rewritten: Option<Box<(usize, u16, Violation)>>,
    /// Each end's source port in its latest packet with a right ICRC.
    ports: [Option<u16>; 2],
}

impl IcrcChecks {
    pub(super) fn see(&mut self, from: usize, seen: &CheckedPacket<'_>) -> Option<Violation> {
        let violation = || seen.violation(ProtocolCheck::Icrc, "has a wrong ICRC");
        match seen.icrc {
            Icrc::Right => self.ports[from] = Some(seen.packet.envelope.source_port),
            Icrc::Cut => {}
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

    /// A sniffer that rewrites a flow's source port does so in every packet. So a single packet
    /// with a changed port was damaged, unless it came from a second sniffer. Returns its sender
    /// and the violation.
    pub(super) fn take_damaged_port(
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
