//! The warnings: what is wrong with a capture, and what is odd in its traffic but no violation.

use rockfall_wire::ROCE_PORT;

use super::text::counted;
use super::{OtherProtocol, Summary, Unchecked};

/// Each is a count of packets or of connections.
#[derive(Default)]
pub(super) struct WarningCounts {
    pub(super) cut_packets: u64,
    pub(super) wrong_checksums: u64,
    pub(super) missed_packets: u64,
    /// Wrong ICRCs that another source port makes right.
    pub(super) rewritten: u64,
    /// Whether a packet that was captured twice had such an ICRC in its second copy.
    pub(super) has_rewritten_copy: bool,
    /// Wrong ICRCs in packets that the receiver accepted.
    pub(super) accepted_bad_icrcs: u64,
    pub(super) oversized: u64,
    pub(super) one_sided_connections: u64,
    pub(super) adaptive_connections: u64,
}

impl WarningCounts {
    pub(super) fn in_words(&self, summary: &Summary) -> impl Iterator<Item = String> {
        let unchecked = |reason| summary.unchecked.get(&reason).copied().unwrap_or(0);
        let unreadable = summary.other_frames.get(&OtherProtocol::Unreadable);
        let warnings = [
            (
                self.missed_packets,
                "packet",
                "acknowledged but not in the capture, which is lossy",
            ),
            (
                self.one_sided_connections,
                "connection",
                "seen in one direction only: either nobody answered, or the capture is one-sided",
            ),
            (
                self.cut_packets,
                "packet",
                "cut by the snap length or by a switch, with no ICRC to check",
            ),
            (
                unchecked(Unchecked::CutInHeaders),
                "frame",
                "cut within the headers, and left out; capture 256 bytes or more",
            ),
            (
                unreadable.copied().unwrap_or(0),
                "frame",
                "damaged or cut within the headers, so that no protocol shows",
            ),
            (
                self.wrong_checksums,
                "packet",
                "with a wrong IP checksum, read as one that was left to offload",
            ),
            (
                self.rewritten,
                "packet",
                "with an ICRC that is right for another UDP source port, so changed by the sniffer; \
                 if a NAT changed the port, the receiver drops them",
            ),
            (
                self.accepted_bad_icrcs,
                "packet",
                "accepted in spite of a wrong ICRC, so changed by the sniffer",
            ),
            (
                unchecked(Unchecked::MergedByOffload),
                "frame",
                "merged by offload, and left out; turn GRO and GSO off to capture",
            ),
            (
                unchecked(Unchecked::CapturedTwice),
                "packet",
                "captured twice, and followed once",
            ),
            (
                unchecked(Unchecked::UnknownOpcode),
                "packet",
                "of an opcode or a form that is not RC, UC or UD, and left out but for the ICRC",
            ),
            (
                unchecked(Unchecked::Malformed),
                "packet",
                "with IP options, or with lengths or padding that disagree, and left out",
            ),
            (
                unchecked(Unchecked::Rocev1),
                "frame",
                "of RoCEv1 (EtherType 0x8915), and left out: only RoCEv2 is checked",
            ),
            (
                self.oversized,
                "packet",
                "larger than the agreed MTU, which a receiver refuses",
            ),
            (
                self.adaptive_connections,
                "connection",
                "with more retries than the REQ allows, after early ones: \
                 a NIC with adaptive retransmission is bound by time, and not by the count",
            ),
        ];
        let may_hide_roce = summary.other_frames.keys().any(|it| it.may_hide_roce());
        // Any warning so far is about a part of the file that was not read.
        let is_fully_read = !may_hide_roce && summary.warnings.is_empty();
        let advice = (summary.roce_packets == 0 && is_fully_read).then(|| {
            format!(
                "nothing here is for UDP port {ROCE_PORT}; a NIC's RoCE traffic bypasses its \
                 network interface, so capture on the RDMA device or a mirror port"
            )
        });
        let nonzero = warnings.into_iter().filter(|&(count, ..)| count > 0);
        let nonzero = nonzero.map(|(count, noun, text)| format!("{} {text}", counted(count, noun)));
        nonzero.chain(advice)
    }
}
