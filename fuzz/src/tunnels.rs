//! A RoCE frame under any stack of tags and tunnels, first intact and then damaged.
//!
//! Each byte of the first step adds a layer. Each later step overwrites some bytes of the frame, and
//! cuts its end off.

use std::sync::LazyLock;
use std::time::Duration;

use etherparse::{IpNumber, PacketBuilder};
use rockfall_inspect::capture::{self, Analysis, CapturedFrame, Summary};
use rockfall_wire::icrc;

use crate::{FuzzTarget, read_files_in, script};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "tunnels",
    body,
    seeds,
    dictionary_files: &[],
};

const MAX_LAYERS: usize = 12;

/// What precedes an inner Ethernet frame, after the outer MAC addresses.
#[derive(Clone, Copy)]
enum Layer {
    /// A tag, which goes before the inner frame's EtherType.
    Tag(&'static [u8]),
    /// An EtherType and its header.
    Ethernet(&'static [u8]),
    /// A destination port, and the tunnel's header.
    Udp(u16, &'static [u8]),
    /// GRE's header, and any other.
    Gre(&'static [u8]),
}

const LAYERS: [Layer; 14] = [
    Layer::Tag(&[0x81, 0, 0x60, 5]),
    Layer::Tag(&[0x88, 0xa8, 0, 7]),
    Layer::Tag(&[0x89, 0x26, 0, 0, 0, 0]),
    Layer::Tag(&[0xd2, 0x8b, 0, 1, 0, 0x20, 0, 0, 0, 0, 0, 0]),
    Layer::Ethernet(&[0x88, 0xe7, 0, 0, 0, 1]),
    Layer::Ethernet(&[0x88, 0x47, 0, 1, 1, 64, 0, 0, 0, 0]),
    Layer::Udp(4789, &[8, 0, 0, 0, 0, 0, 1, 0]),
    Layer::Udp(4790, &[12, 0, 0, 3, 0, 0, 1, 0]),
    Layer::Udp(6081, &[1, 0, 0x65, 0x58, 0, 0, 1, 0, 0, 0, 0, 0]),
    Layer::Udp(4754, &[0, 0, 0x65, 0x58]),
    Layer::Gre(&[0x20, 0, 0x65, 0x58, 0, 0, 0, 1]),
    Layer::Gre(&[0, 0, 0x88, 0xbe]),
    Layer::Gre(&[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0]),
    Layer::Gre(&[0, 0, 0x22, 0xeb, 0x20, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
];

static ROCE_FRAME: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut frames = Vec::new();
    let file = read_files_in("wire/tests/rxe").pop().unwrap();
    capture::read_frames(&file[..], |record| frames.push(record.frame.to_vec())).unwrap();
    frames.into_iter().find(|it| icrc::is_good(it)).unwrap()
});

impl Layer {
    fn wrap(self, frame: &[u8]) -> Vec<u8> {
        let (addresses, rest) = frame.split_at(12);
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64);
        let mut outer = Vec::new();
        match self {
            Self::Tag(tag) => outer = [addresses, tag, rest].concat(),
            Self::Ethernet(header) => outer = [addresses, header, frame].concat(),
            Self::Udp(port, header) => {
                let udp = ip.udp(50_000, port);
                udp.write(&mut outer, &[header, frame].concat()).unwrap();
            }
            Self::Gre(header) => {
                (ip.write(&mut outer, IpNumber::GRE, &[header, frame].concat())).unwrap();
            }
        }
        outer
    }
}

fn body(input: &[u8]) {
    let mut steps = script::steps(input);
    let layers = steps.next().unwrap().rest().iter().take(MAX_LAYERS);
    let layers = layers.map(|&it| LAYERS[usize::from(it) % LAYERS.len()]);
    let intact = layers.fold(ROCE_FRAME.clone(), |frame, layer| layer.wrap(&frame));
    let summary = summarise(std::slice::from_ref(&intact));
    assert_eq!((summary.roce_packets, summary.bad_icrc), (1, 0));

    let frames = Vec::from_iter(steps.map(|mut step| {
        let mut frame = intact.clone();
        let (start, cut) = (usize::from(step.word()), usize::from(step.word()));
        let damaged = frame.iter_mut().skip(start % intact.len());
        damaged.zip(step.rest()).for_each(|(old, new)| *old = *new);
        frame.truncate(intact.len() - cut % intact.len());
        frame
    }));
    let summary = summarise(&frames);
    let others: u64 = summary.other_frames.values().sum();
    assert_eq!(summary.roce_packets + others, frames.len() as u64);
    drop(summary.to_string());
}

fn summarise(frames: &[Vec<u8>]) -> Summary {
    let mut analysis = Analysis::of_sniffer();
    for (number, frame) in (1..).zip(frames) {
        analysis.see(&CapturedFrame {
            number,
            time: Duration::from_millis(number),
            frame,
            captured: frame.len(),
            direction: None,
            rule: None,
        });
    }
    analysis.finish(Vec::new())
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |layer| script::join(&[vec![layer], vec![0, 12, 0, 0, 8], vec![0, 0, 0, 30]]);
    (0..LAYERS.len() as u8).map(seed).collect()
}
