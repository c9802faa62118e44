//! Accounts for each frame of a capture: it is followed in its connection, or counted by reason.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use rockfall_fault::Touch;
use rockfall_wire::{Bth, Malformed, Mtu, Packet, PacketView, icrc};

use super::connections::ConnectionSorter;
use super::layers::{self, Content, RoceDatagram};
use super::merge::{CopyDetector, CopyStatus};
use super::packet::{Icrc, RoceFrame};
use super::rebuild::rebuild;
use super::{CapturedFrame, OtherProtocol, ProtocolCheck, Summary, Unchecked, Violation};

/// On our own links, a duplicate comes within this many packets, and within this time.
const DUP_WINDOW: (usize, Duration) = (16, Duration::from_millis(1));
/// A possible copy is held for at most this many frames, and is then treated as an original.
const MAX_WAIT_FRAMES: u64 = 32_768;

/// What became of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FrameOutcome {
    /// The frame is not RoCE.
    NotRoce,
    /// The frame is RoCE, and could not be checked.
    Unchecked(Unchecked),
    /// The frame was checked, as a packet of a connection.
    Checked {
        /// The index of the end that sent it.
        from: usize,
        /// Whether that end had sent it before.
        is_repeat: bool,
    },
}

/// Is called once for each frame. A RoCE packet is passed as a plain Ethernet frame, without its
/// tunnels.
type OnFrame<'a> = &'a mut dyn FnMut(&CapturedFrame<'_>, FrameOutcome);

/// A capture that is being read. The default is for frames straight from one of our links.
#[derive(Default)]
pub struct Analysis {
    start: Option<Duration>,
    end: Duration,
    summary: Summary,
    connections: ConnectionSorter,
    /// The time, IP id, BTH and source of the latest packets, to find those that a network copied.
    recent: VecDeque<(Duration, (u16, Bth, IpAddr))>,
    /// `Some` only if a sniffer made the capture.
    merge: Option<CopyDetector>,
    suspect: Option<PossibleCopy>,
    scratch: Vec<u8>,
}

/// A repeated packet, held until it is known whether it is a second sniffer's copy.
struct PossibleCopy {
    /// Its `frame` is empty, as `bytes` holds the frame.
    record: CapturedFrame<'static>,
    bytes: Vec<u8>,
    icrc: Icrc,
}

impl Analysis {
    /// For a capture from another tool, which may have changed packets or merged several captures.
    pub fn of_sniffer() -> Self {
        Self {
            merge: Some(CopyDetector::new()),
            ..Self::default()
        }
    }

    /// Takes the next frame.
    pub fn see(&mut self, record: &CapturedFrame<'_>) {
        self.see_with(record, &mut |_, _| {});
    }

    /// Like `see`, and tells `observer` the outcome. For a possible copy, a later call does that.
    pub fn see_with(&mut self, record: &CapturedFrame<'_>, observer: OnFrame<'_>) {
        self.start.get_or_insert(record.time);
        self.summary.frames = record.number;
        self.end = self.end.max(record.time);
        if (self.suspect.as_ref())
            .is_some_and(|it| it.record.number + MAX_WAIT_FRAMES < record.number)
        {
            self.resolve_suspect(false, observer);
        }
        let frame = &record.frame[..record.captured.min(record.frame.len())];
        if let Ok(Some(view)) = PacketView::of(frame) {
            self.summary.roce_packets += 1;
            let record = &CapturedFrame { frame, ..*record };
            return self.see_packet(record, &view, observer);
        }
        let protocol = match layers::content(frame) {
            Content::Roce(datagram) => {
                self.summary.roce_packets += 1;
                let mut scratch = std::mem::take(&mut self.scratch);
                self.see_datagram(record, &datagram, &mut scratch, observer);
                self.scratch = scratch;
                return;
            }
            Content::RoceV1(hosts) => {
                self.summary.roce_packets += 1;
                if let Some(hosts) = hosts {
                    self.connections.versions.see_v1(hosts);
                }
                return self.count_unchecked(record, Unchecked::Rocev1, observer);
            }
            Content::Other(_) if record.frame.is_empty() => OtherProtocol::UnknownLinkType,
            Content::Other(protocol) => protocol,
        };
        *self.summary.other_frames.entry(protocol).or_default() += 1;
        observer(record, FrameOutcome::NotRoce);
    }

    fn since_start(&self, record: &CapturedFrame<'_>) -> Duration {
        record.time.saturating_sub(self.start.unwrap_or_default())
    }

    fn count_unchecked(
        &mut self,
        record: &CapturedFrame<'_>,
        reason: Unchecked,
        observer: OnFrame<'_>,
    ) {
        *self.summary.unchecked.entry(reason).or_default() += 1;
        observer(record, FrameOutcome::Unchecked(reason));
    }

    /// Takes a RoCE packet that must be rebuilt first: it is tunnelled, cut, or has no IP checksum.
    fn see_datagram(
        &mut self,
        record: &CapturedFrame<'_>,
        datagram: &RoceDatagram<'_>,
        frame: &mut Vec<u8>,
        observer: OnFrame<'_>,
    ) {
        let rebuilt = match rebuild(datagram, frame) {
            Ok(rebuilt) => rebuilt,
            Err(reason) => return self.count_unchecked(record, reason, observer),
        };
        self.connections.warnings.wrong_checksums += u64::from(rebuilt.had_wrong_checksum);
        let record = &CapturedFrame {
            frame,
            captured: rebuilt.captured,
            ..*record
        };
        let reason = match PacketView::of(frame) {
            Ok(Some(view)) => return self.see_packet(record, &view, observer),
            _ if record.is_cut() && record.captured < rebuilt.bth_at + 2 => Unchecked::CutInHeaders,
            Err(Malformed::UnknownOpcode | Malformed::TransportVersion) => {
                self.check_icrc_alone(record, datagram.source, "an unknown opcode");
                Unchecked::UnknownOpcode
            }
            Err(Malformed::Padding) => {
                self.check_icrc_alone(record, datagram.source, "wrong padding");
                Unchecked::Malformed
            }
            _ => Unchecked::Malformed,
        };
        self.count_unchecked(record, reason, observer);
    }

    fn see_packet(
        &mut self,
        record: &CapturedFrame<'_>,
        view: &PacketView<'_>,
        observer: OnFrame<'_>,
    ) {
        let packet = &view.packet();
        if !record.has_headers(packet) {
            return self.count_unchecked(record, Unchecked::CutInHeaders, observer);
        }
        let is_good = !record.is_cut() && view.has_good_icrc();
        if !is_good && holds_several_packets(packet) {
            return self.count_unchecked(record, Unchecked::MergedByOffload, observer);
        }
        let icrc = match is_good {
            true => Icrc::Right,
            false => self.explain_icrc(record),
        };
        let frame = RoceFrame {
            record,
            packet,
            icrc,
        };
        let status = match &mut self.merge {
            Some(merge) => merge.see(frame),
            None => match self.is_duplicate(record, packet) {
                true => CopyStatus::Copy,
                false => CopyStatus::Original,
            },
        };
        if !matches!(status, CopyStatus::Original | CopyStatus::Copy) {
            self.resolve_suspect(status == CopyStatus::Proof, observer);
        }
        match status {
            CopyStatus::Original | CopyStatus::Hint => self.follow(frame, observer),
            CopyStatus::Proof | CopyStatus::Echo | CopyStatus::Copy => {
                self.connections.warnings.has_rewritten_copy |=
                    matches!(icrc, Icrc::RightForPort(_));
                self.count_unchecked(record, Unchecked::CapturedTwice, observer);
            }
            CopyStatus::Suspect => {
                self.suspect = Some(PossibleCopy {
                    record: CapturedFrame {
                        frame: &[],
                        rule: None,
                        ..*record
                    },
                    bytes: record.frame.to_vec(),
                    icrc,
                });
            }
        }
    }

    /// Classifies and counts the ICRC of a frame that is cut, or whose ICRC is not right.
    fn explain_icrc(&mut self, record: &CapturedFrame<'_>) -> Icrc {
        if record.is_cut() {
            self.connections.warnings.cut_packets += 1;
            return Icrc::Uncaptured;
        }
        self.summary.bad_icrc += 1;
        let is_by_rule = matches!(record.rule, Some((_, Touch::Altered | Touch::Injected)));
        let may_be_rewritten = self.merge.is_some() && !is_by_rule;
        let port = may_be_rewritten.then(|| icrc::fitting_source_port(record.frame));
        port.flatten().map_or(Icrc::Wrong, Icrc::RightForPort)
    }

    /// Checks only the ICRC, for a packet whose transport headers cannot be parsed.
    fn check_icrc_alone(&mut self, record: &CapturedFrame<'_>, from: IpAddr, defect: &str) {
        if !record.is_cut() && icrc::is_good(record.frame) {
            return;
        }
        match self.explain_icrc(record) {
            Icrc::Wrong => self.connections.violations.push(Violation {
                check: ProtocolCheck::Icrc,
                frame: record.number,
                time: self.since_start(record).as_secs_f64(),
                from,
                text: format!("a packet with {defect} has a wrong ICRC"),
                rule: record.rule.map(|(rule, _)| rule.to_owned()),
            }),
            Icrc::RightForPort(_) => self.connections.warnings.rewritten += 1,
            Icrc::Right | Icrc::Uncaptured => {}
        }
    }

    /// Whether the network duplicated this packet. Such a copy has the same IP id. A retransmission
    /// has another, unless its sender always writes zero.
    fn is_duplicate(&mut self, record: &CapturedFrame<'_>, packet: &Packet<'_>) -> bool {
        let (bth, envelope) = (&packet.headers.bth, &packet.envelope);
        if record.rule.is_some() || envelope.ip_id == 0 {
            return false;
        }
        let identity = (envelope.ip_id, *bth, envelope.source);
        let is_duplicate = (self.recent.iter())
            .any(|(time, other)| *other == identity && time.abs_diff(record.time) <= DUP_WINDOW.1);
        if self.recent.len() == DUP_WINDOW.0 {
            self.recent.pop_front();
        }
        self.recent.push_back((record.time, identity));
        is_duplicate
    }

    fn follow(&mut self, frame: RoceFrame<'_>, observer: OnFrame<'_>) {
        self.summary.checked_packets += 1;
        let time = self.since_start(frame.record);
        observer(frame.record, self.connections.see(frame, time));
    }

    /// Processes the packet that was held back as a possible copy, if there is one.
    pub fn resolve_suspect(&mut self, is_copy: bool, observer: OnFrame<'_>) {
        let Some(suspect) = self.suspect.take() else {
            return;
        };
        let record = &CapturedFrame {
            frame: &suspect.bytes,
            ..suspect.record
        };
        match Packet::parse(record.frame) {
            Ok(packet) if !is_copy => {
                let (packet, icrc) = (&packet, suspect.icrc);
                self.follow(
                    RoceFrame {
                        record,
                        packet,
                        icrc,
                    },
                    observer,
                );
            }
            _ => {
                self.merge.iter_mut().for_each(CopyDetector::count_copy);
                self.count_unchecked(record, Unchecked::CapturedTwice, observer);
            }
        }
    }

    /// Makes the summary. `warnings` are those from reading the file.
    pub fn finish(mut self, warnings: Vec<String>) -> Summary {
        self.resolve_suspect(false, &mut |_, _| {});
        let length = self.end.saturating_sub(self.start.unwrap_or_default());
        let mut summary = Summary {
            seconds: length.as_secs_f64(),
            warnings,
            ..self.summary
        };
        let uncertainty = self.merge.and_then(|merge| merge.uncertainty());
        self.connections.finish(&mut summary, uncertainty);
        summary
    }
}

/// Whether offload made one frame of several packets: it is larger than any MTU, or one MTU into
/// its payload it has an ICRC and then the BTH of the next PSN.
fn holds_several_packets(packet: &Packet<'_>) -> bool {
    let bth = &packet.headers.bth;
    let has_next_bth = |mtu: &Mtu| {
        let next = packet.payload.get(mtu.bytes() + icrc::LEN..)?;
        let next: &[u8; 12] = next.first_chunk()?;
        let number = |at: usize| u32::from_be_bytes([0, next[at], next[at + 1], next[at + 2]]);
        Some((number(5), number(9)) == (bth.dest_qp.get(), bth.psn.next().get()))
    };
    packet.payload.len() > Mtu::Mtu4096.bytes()
        || Mtu::ALL.iter().any(|mtu| has_next_bth(mtu) == Some(true))
}
