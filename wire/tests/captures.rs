//! Real traffic: every RoCE frame parses, has the right ICRC and is written back to the same bytes.
//!
//! `ROCKFALL_CAPTURES` may name a further folder of pcap files, such as those of a hardware NIC.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use pcap_file::pcap::PcapReader;
use rockfall_wire::mad::Mad;
use rockfall_wire::{Frame, icrc};

fn pcap_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| match path.is_dir() {
            true => pcap_files(&path),
            false => vec![path],
        })
        .filter(|path| path.extension().is_some_and(|it| it == "pcap"))
        .collect()
}

/// Checks that each RoCE frame of a pcap file is written back unchanged, and returns their number.
fn check_and_count(path: &Path) -> usize {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    let (mut number, mut roce) = (0, 0);
    while let Some(record) = reader.next_packet() {
        number += 1;
        let record = record.unwrap();
        let (frame, place) = (record.data(), format!("{path:?}, frame {number}"));
        let Frame::Roce(packet) = Frame::parse(frame).expect(&place) else {
            continue;
        };
        assert!(icrc::is_good(frame), "{place}");
        assert_eq!(packet.to_vec(), frame, "{place}");
        if packet.is_mad() {
            let mad = Mad::parse(packet.payload).expect(&place);
            assert_eq!(mad.as_bytes(), packet.payload, "{place}");
        }
        roce += 1;
    }
    assert!(roce > 0, "{path:?} has no RoCE frame");
    roce
}

fn check_and_count_folder(folder: &Path) -> usize {
    pcap_files(folder)
        .iter()
        .map(|path| check_and_count(path))
        .sum()
}

#[test]
fn captured_frames_are_read_and_written_back() {
    let bundled = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rxe");
    // The number of RoCE frames in the bundled captures, as tshark counts them.
    assert_eq!(check_and_count_folder(&bundled), 520);
    if let Some(folder) = std::env::var_os("ROCKFALL_CAPTURES") {
        let frames = check_and_count_folder(folder.as_ref());
        assert!(frames > 0, "{folder:?} has no pcap file");
        println!("{frames} RoCE frames in {folder:?}");
    }
}
