//! Captures as lists of frames, for tests that change them or make them up.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};
use rockfall_inspect::capture::{self, ProtocolCheck, Summary};
use rockfall_wire::{Aeth, Bth, Envelope, Ethernet, Headers, Mac, Opcode, Packet, Psn, Qpn, Reth};

/// Each frame, with the time at which it was captured.
#[derive(Clone, Default)]
pub(crate) struct FrameList(pub(crate) Vec<(Duration, Vec<u8>)>);

/// The path of one of the small captures that were made for these tests.
pub(crate) fn sample_capture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/inspect/captures/{name}.pcap"))
}

fn rxe_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../wire/tests/rxe")
}

pub(crate) fn capture_paths_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        if path.is_dir() {
            files.extend(capture_paths_in(&path));
        } else if path.extension().is_some_and(|it| it == "pcap") {
            files.push(path);
        }
    }
    assert!(!files.is_empty(), "{folder:?}");
    files
}

/// The bundled captures of rxe's traffic, and those in the folder that `ROCKFALL_CAPTURES` names.
pub(crate) fn real_capture_paths() -> Vec<PathBuf> {
    let extra_folder = std::env::var_os("ROCKFALL_CAPTURES").map(PathBuf::from);
    let folders = [rxe_folder()].into_iter().chain(extra_folder);
    folders.flat_map(|it| capture_paths_in(&it)).collect()
}

/// Summarises a capture, and asserts that the counts by kind add up to the number of frames.
pub(crate) fn analyse(bytes: &[u8]) -> Summary {
    let summary = capture::analyse(bytes).unwrap();
    let roce = summary.checked_packets + summary.unchecked.values().sum::<u64>();
    let frames = roce + summary.other_frames.values().sum::<u64>();
    assert_eq!((roce, frames), (summary.roce_packets, summary.frames));
    summary
}

/// Asserts that the summary has no violation, and has a warning with these words.
#[track_caller]
pub(crate) fn assert_only_warns(summary: &Summary, words: &str) {
    assert!(summary.violations.is_empty(), "{summary}");
    assert!(has_warning(summary, words), "{:?}", summary.warnings);
}

pub(crate) fn has_warning(summary: &Summary, words: &str) -> bool {
    summary.warnings.iter().any(|it| it.contains(words))
}

impl FrameList {
    pub(crate) fn read(path: &Path) -> Self {
        let mut frames = Vec::new();
        let keep = |it: &capture::CapturedFrame<'_>| frames.push((it.time, it.frame.to_vec()));
        capture::read_frames(File::open(path).unwrap(), keep).unwrap();
        Self(frames)
    }

    pub(crate) fn of_rxe(name: &str) -> Self {
        Self::read(&rxe_folder().join(format!("{name}.pcap")))
    }

    pub(crate) fn to_pcap(&self, datalink: DataLink) -> Vec<u8> {
        let header = PcapHeader {
            datalink,
            ts_resolution: PcapTsResolution::NanoSecond,
            ..PcapHeader::default()
        };
        let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
        for (time, frame) in &self.0 {
            let packet = PcapPacket::new(*time, frame.len() as u32, &frame[..]);
            writer.write_packet(&packet.unwrap()).unwrap();
        }
        writer.into_inner()
    }

    pub(crate) fn summary(&self) -> Summary {
        analyse(&self.to_pcap(DataLink::ETHERNET))
    }

    pub(crate) fn violated_checks(&self) -> Vec<ProtocolCheck> {
        let violations = self.summary().violations;
        violations.iter().map(|it| it.check).collect()
    }

    pub(crate) fn map(&self, mut change: impl FnMut(&[u8]) -> Vec<u8>) -> Self {
        let frames = self.0.iter().map(|(time, frame)| (*time, change(frame)));
        Self(frames.collect())
    }

    /// Changes each RoCE packet, and recomputes its ICRC.
    pub(crate) fn edit_packets(&self, mut change: impl FnMut(&mut Packet<'_>)) -> Self {
        self.map(|frame| match Packet::parse(frame) {
            Ok(mut packet) => {
                change(&mut packet);
                packet.to_vec()
            }
            Err(_) => frame.to_vec(),
        })
    }

    /// Gives both ends of each packet the address 192.0.2.1.
    pub(crate) fn on_one_host(&self) -> Self {
        let host = [192, 0, 2, 1].into();
        self.edit_packets(|it| (it.envelope.source, it.envelope.destination) = (host, host))
    }

    pub(crate) fn filter_packets(&self, wanted: impl Fn(&Packet<'_>) -> bool) -> Self {
        let is_wanted = |it: &&(_, Vec<u8>)| Packet::parse(&it.1).is_ok_and(|it| wanted(&it));
        Self(self.0.iter().filter(is_wanted).cloned().collect())
    }

    /// Merges two captures in order of time. `offset` is added to the times of `other`.
    pub(crate) fn merged_with(&self, other: &Self, offset: Duration) -> Self {
        let later = other.0.iter().map(|it| (it.0 + offset, it.1.clone()));
        let mut frames = Vec::from_iter(self.0.iter().cloned().chain(later));
        frames.sort_by_key(|(time, _)| *time);
        Self(frames)
    }

    /// Adds a packet from `HOST_A` or `HOST_B` to the other, 10 us after the last frame.
    fn push(&mut self, from: u8, opcode: u8, psn: Psn, Msn(msn): Msn, len: PayloadLen) {
        let hosts = [from + 1, 2 - from];
        let [source, destination] = hosts.map(|it| Mac([2, 0, 0, 0, 0, it]));
        let [local, remote] = hosts.map(|it| [192, 0, 2, it].into());
        let ethernet = Ethernet {
            source,
            destination,
            vlan: None,
        };
        let mut envelope =
            Envelope::new(ethernet, &rockfall_wire::Path::new(local, remote), 49_443);
        envelope.ip_id = 100_u16.wrapping_add(self.0.len() as u16);
        let (opcode, qpn) = (
            Opcode::from_byte(opcode).unwrap(),
            Qpn::new(0x21 - u32::from(from)),
        );
        let headers = Headers {
            aeth: Some(Aeth {
                msn,
                ..Aeth::default()
            }),
            reth: Some(Reth {
                len: READ_LEN,
                ..Reth::default()
            }),
            ..Headers::new(Bth::new(opcode, qpn, psn))
        };
        let packet = Packet {
            envelope,
            headers,
            payload: &vec![7; len.0],
        };
        let time = self.0.last().map_or(Duration::ZERO, |(time, _)| *time);
        self.0
            .push((time + Duration::from_micros(10), packet.to_vec()));
    }

    pub(crate) fn push_request(&mut self, from: u8, opcode: u8, psn: Psn, len: PayloadLen) {
        self.push(from, opcode, psn, Msn(0), len);
    }

    pub(crate) fn push_ack(&mut self, from: u8, psn: Psn, msn: Msn) {
        self.push(from, ACK, psn, msn, PayloadLen(0));
    }

    pub(crate) fn push_read_response(&mut self, from: u8, psn: Psn, msn: Msn) {
        self.push(from, READ_RESPONSE, psn, msn, PayloadLen(READ_LEN as usize));
    }

    /// Adds a SEND and its ACK for each PSN. The ACKs' MSNs count from 1.
    pub(crate) fn push_acked_sends(&mut self, from: u8, psns: Range<u32>, len: PayloadLen) {
        for (psn, msn) in psns.map(Psn::new).zip(1..) {
            self.push_request(from, SEND, psn, len);
            self.push_ack(1 - from, psn, Msn(msn));
        }
    }
}

pub(crate) struct Msn(pub(crate) u32);

#[derive(Clone, Copy)]
pub(crate) struct PayloadLen(pub(crate) usize);

/// 192.0.2.1, with QP 0x20.
pub(crate) const HOST_A: u8 = 0;
/// 192.0.2.2, with QP 0x21.
pub(crate) const HOST_B: u8 = 1;
const READ_LEN: u32 = 64;

pub(crate) const SEND: u8 = 0x04;
pub(crate) const READ: u8 = 0x0c;
const READ_RESPONSE: u8 = 0x10;
const ACK: u8 = 0x11;
pub(crate) const UC_SEND: u8 = 0x24;
