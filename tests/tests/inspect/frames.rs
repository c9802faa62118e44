//! Captures as lists of frames, for tests that change them or make them up.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};
use rockfall_inspect::capture::{self, ProtocolCheck, Summary};
use rockfall_wire::{Aeth, Bth, Envelope, Ethernet, Headers, Mac, Opcode, Packet, Psn, Qpn, Reth};

#[derive(Clone, Default)]
pub(crate) struct FrameList(pub(crate) Vec<(Duration, Vec<u8>)>);

/// One of the small captures that were made for these tests.
pub(crate) fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/inspect/captures/{name}.pcap"))
}

fn rxe_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../wire/tests/rxe")
}

pub(crate) fn captures_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        if path.is_dir() {
            files.extend(captures_in(&path));
        } else if path.extension().is_some_and(|it| it == "pcap") {
            files.push(path);
        }
    }
    assert!(!files.is_empty(), "{folder:?}");
    files
}

/// rxe's traffic, and any in `ROCKFALL_CAPTURES`.
pub(crate) fn real_captures() -> Vec<PathBuf> {
    let further = std::env::var_os("ROCKFALL_CAPTURES").map(PathBuf::from);
    let folders = [rxe_folder()].into_iter().chain(further);
    folders.flat_map(|it| captures_in(&it)).collect()
}

/// Reads a capture, and asserts that each of its frames is counted once.
pub(crate) fn analyse(bytes: &[u8]) -> Summary {
    let summary = capture::analyse(bytes).unwrap();
    let roce = summary.checked_packets + summary.unchecked.values().sum::<u64>();
    let frames = roce + summary.other_frames.values().sum::<u64>();
    assert_eq!((roce, frames), (summary.roce_packets, summary.frames));
    summary
}

pub(crate) fn checks(summary: &Summary) -> Vec<ProtocolCheck> {
    summary.violations.iter().map(|it| it.check).collect()
}

pub(crate) fn warns(summary: &Summary, words: &str) -> bool {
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

    pub(crate) fn pcap(&self, datalink: DataLink) -> Vec<u8> {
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
        analyse(&self.pcap(DataLink::ETHERNET))
    }

    pub(crate) fn map(&self, mut change: impl FnMut(&[u8]) -> Vec<u8>) -> Self {
        let frames = self.0.iter().map(|(time, frame)| (*time, change(frame)));
        Self(frames.collect())
    }

    /// Changes each RoCE packet as its sender could have, so that its ICRC is right.
    pub(crate) fn edit(&self, mut change: impl FnMut(&mut Packet<'_>)) -> Self {
        self.map(|frame| match Packet::parse(frame) {
            Ok(mut packet) => {
                change(&mut packet);
                packet.to_vec()
            }
            Err(_) => frame.to_vec(),
        })
    }

    pub(crate) fn keep(&self, wanted: impl Fn(&Packet<'_>) -> bool) -> Self {
        let is_wanted = |it: &&(_, Vec<u8>)| Packet::parse(&it.1).is_ok_and(|it| wanted(&it));
        Self(self.0.iter().filter(is_wanted).cloned().collect())
    }

    /// With the frames of a capture whose clock is ahead by `offset`, in order of time.
    pub(crate) fn merged(&self, other: &Self, offset: Duration) -> Self {
        let later = other.0.iter().map(|it| (it.0 + offset, it.1.clone()));
        let mut frames = Vec::from_iter(self.0.iter().cloned().chain(later));
        frames.sort_by_key(|(time, _)| *time);
        Self(frames)
    }

    /// Adds a packet from host 0 or 1, 10 us after the last. Host 0 has QP 0x20, and host 1 0x21.
    pub(crate) fn push(&mut self, from: u8, opcode: u8, psn: u32, msn: u32, len: usize) {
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
                len: 64,
                ..Reth::default()
            }),
            ..Headers::new(Bth::new(opcode, qpn, Psn::new(psn)))
        };
        let packet = Packet {
            envelope,
            headers,
            payload: &vec![7; len],
        };
        let time = self.0.last().map_or(Duration::ZERO, |(time, _)| *time);
        self.0
            .push((time + Duration::from_micros(10), packet.to_vec()));
    }

    /// Adds SENDs from PSN `first`, each with its ACK from a responder that counts them from 1.
    pub(crate) fn push_sends(&mut self, from: u8, first: u32, count: u32, len: usize) {
        for index in 0..count {
            self.push(from, SEND, first + index, 0, len);
            self.push(1 - from, ACK, first + index, index + 1, 0);
        }
    }
}

pub(crate) const SEND: u8 = 0x04;
pub(crate) const READ: u8 = 0x0c;
pub(crate) const READ_RESPONSE: u8 = 0x10;
pub(crate) const ACK: u8 = 0x11;
pub(crate) const UC_SEND: u8 = 0x24;
