//! Reads pcap and pcapng as a stream of Ethernet frames.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use pcap_file::pcap::{PcapReader, PcapTsResolution};
use pcap_file::pcapng::blocks::block_common::{
    ENHANCED_PACKET_BLOCK, INTERFACE_DESCRIPTION_BLOCK, PACKET_BLOCK, RawBlock, SIMPLE_PACKET_BLOCK,
};
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::{Block, PcapNgReader, PcapNgState};
use pcap_file::{DataLink, Endianness};
use rockfall_fault::{Direction, Touch};
use rockfall_wire::Packet;

use super::{layers, link};

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
/// The first is for times in microseconds, and the second for nanoseconds.
const PCAP_MAGICS: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];
/// The magic numbers of other capture formats. A format without one cannot be recognised.
const OTHER_FORMATS: [(&[u8], &str); 8] = [
    (b"\x34\xcd\xb2\xa1", "a modified pcap"),
    (b"\xa1\xb2\xcd\x34", "a modified pcap"),
    (b"snoop\0\0\0", "a snoop capture"),
    (b"GMBU\0\x02", "a Network Monitor capture"),
    (b"RTSS\x01\x01", "a Network Monitor capture"),
    (b"XCP\0", "a Sniffer capture"),
    (b"TRSNIFF data", "a Sniffer capture"),
    (
        b"+---------+---------------+----------+",
        "a K12 text capture",
    ),
];
const MAX_MAGIC_LEN: u64 = 40;
/// The pcapng parser keeps every interface's description, so their number and size are limited.
const MAX_INTERFACES: usize = 4096;
const MAX_DESCRIPTIONS_MIB: u64 = 4;
const MAX_NAMED_LINK_TYPES: usize = 16;

/// Why no frame of a capture can be read.
#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    /// The stream does not begin as a capture does.
    #[error("it is neither pcap nor pcapng")]
    NotACapture,
    /// Its header is cut short or wrong.
    #[error("it {0} within its header")]
    Header(String),
    /// It is a capture that Wireshark can convert, with the name of its format.
    #[error("it is {0}; convert it with `editcap -F pcapng`")]
    OtherFormat(&'static str),
    /// No frame has a link type that carries RoCEv2.
    #[error(
        "its link type is {0}, and rockfall reads Ethernet, raw IP, loopback and Linux cooked captures"
    )]
    LinkType(String),
}

/// One frame of a capture.
#[derive(Clone, Copy, Debug)]
pub struct CapturedFrame<'a> {
    /// Its number, from 1, as Wireshark counts.
    pub number: u64,
    /// When it was seen, since 1970.
    pub time: Duration,
    /// The frame, as Ethernet. Empty if its link type is not known.
    pub frame: &'a [u8],
    /// How many of its bytes were captured. Any later bytes are padding for the part that was cut
    /// off.
    pub captured: usize,
    /// Which way it went, if the capture says.
    pub direction: Option<Direction>,
    /// The rule of ours that touched it, and how.
    pub rule: Option<(&'a str, Touch)>,
}

impl CapturedFrame<'_> {
    pub(super) fn is_cut(&self) -> bool {
        self.captured < self.frame.len()
    }

    /// Whether the captured bytes include every field that the analysis reads.
    pub(super) fn has_headers(&self, packet: &Packet<'_>) -> bool {
        // Every field of a CM message that is read lies in its first 120 bytes.
        let fields = if packet.is_mad() { 120 } else { 0 };
        let needed = packet.envelope.wire_len() + packet.headers.wire_len() + fields;
        self.captured >= needed.min(self.frame.len())
    }
}

enum Format {
    Pcap,
    PcapNg,
    Other(&'static str),
}

fn detect_format(head: &[u8]) -> Option<Format> {
    let magic = *head.first_chunk()?;
    let is_pcap = |read: fn([u8; 4]) -> u32| PCAP_MAGICS.contains(&read(magic));
    match OTHER_FORMATS.iter().find(|(it, _)| head.starts_with(it)) {
        Some((_, name)) => Some(Format::Other(name)),
        None if magic == PCAPNG_MAGIC => Some(Format::PcapNg),
        None => {
            (is_pcap(u32::from_le_bytes) || is_pcap(u32::from_be_bytes)).then_some(Format::Pcap)
        }
    }
}

/// Whether a file's first bytes are those of a capture.
pub(crate) fn is_capture(head: &[u8]) -> bool {
    detect_format(head).is_some()
}

/// Calls `visit` with each frame. Damage after the header ends the reading, with a warning.
pub fn read_frames(
    mut input: impl Read,
    visit: impl FnMut(&CapturedFrame<'_>),
) -> Result<Vec<String>, CaptureError> {
    let mut head = Vec::new();
    // Ignore an error here: the next read gives it again.
    let _ = input.by_ref().take(MAX_MAGIC_LEN).read_to_end(&mut head);
    let mut frames = FrameReader {
        visit,
        count: 0,
        readable_frames: 0,
        has_protocol: false,
        scratch: Vec::new(),
        unknown_links: BTreeSet::new(),
    };
    let input = ShortReads((&head[..]).chain(input));
    let stop = match detect_format(&head).ok_or(CaptureError::NotACapture)? {
        Format::PcapNg => frames.read_pcapng(input)?,
        Format::Pcap => match frames.read_pcap(input)? {
            // Some vendors' pcap has the same first bytes, and a longer header before each frame.
            Some(_) if frames.readable_frames > 0 && !frames.has_protocol => {
                return Err(CaptureError::OtherFormat(
                    "damaged, or a vendor's form of pcap",
                ));
            }
            stop => stop,
        },
        Format::Other(name) => return Err(CaptureError::OtherFormat(name)),
    };
    let unknown_links = frames.unknown_links.iter().take(MAX_NAMED_LINK_TYPES);
    let unknown_links =
        Vec::from_iter(unknown_links.map(|&it| format!("{:?}", DataLink::from(it)))).join(", ");
    if frames.readable_frames == 0 && !unknown_links.is_empty() {
        return Err(CaptureError::LinkType(unknown_links));
    }
    let read = frames.count;
    let stop =
        stop.map(|why| format!("the file {why} after frame {read}, and was read up to there"));
    let skipped = (!unknown_links.is_empty())
        .then(|| format!("frames of link type {unknown_links} were skipped"));
    Ok(stop.into_iter().chain(skipped).collect())
}

/// Limits the size of each read. The parsers ask for megabytes, which leave the CPU cache before
/// they are parsed.
struct ShortReads<R>(R);

impl<R: Read> Read for ShortReads<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(128 << 10);
        self.0.read(&mut buffer[..len])
    }
}

struct FrameReader<V> {
    visit: V,
    count: u64,
    /// How many frames have a link type that `link` supports.
    readable_frames: u64,
    /// Whether any frame holds a protocol that `layers` recognises.
    has_protocol: bool,
    scratch: Vec<u8>,
    unknown_links: BTreeSet<u32>,
}

struct StoredFrame<'a> {
    link: DataLink,
    time: Duration,
    data: &'a [u8],
    options: &'a [EnhancedPacketOption<'a>],
}

/// Why reading stopped before the end, as words that complete "the file ...".
type EarlyStop = Option<String>;

impl<V: FnMut(&CapturedFrame<'_>)> FrameReader<V> {
    fn read_pcap(&mut self, input: impl Read) -> Result<EarlyStop, CaptureError> {
        let mut reader =
            PcapReader::new(input).map_err(|error| CaptureError::Header(describe(&error)))?;
        let header = reader.header();
        let unit = match header.ts_resolution {
            PcapTsResolution::MicroSecond => Duration::from_micros(1),
            PcapTsResolution::NanoSecond => Duration::from_nanos(1),
        };
        // The raw form, since sniffers write frames longer than the snap length that they declare.
        while let Some(packet) = reader.next_raw_packet() {
            let packet = match packet {
                Ok(packet) => packet,
                Err(error) => return Ok(Some(describe(&error))),
            };
            self.visit_frame(&StoredFrame {
                link: link::without_fcs_bits(header.datalink),
                time: Duration::from_secs(packet.ts_sec.into()) + unit * packet.ts_frac,
                data: &packet.data,
                options: &[],
            });
        }
        Ok(None)
    }

    fn read_pcapng(&mut self, input: impl Read) -> Result<EarlyStop, CaptureError> {
        let mut reader =
            PcapNgReader::new(input).map_err(|error| CaptureError::Header(describe(&error)))?;
        let (mut description_bytes, mut description_start) = (0, None);
        loop {
            let offset = reader.bytes_parsed();
            description_bytes += description_start.take().map_or(0, |start| offset - start);
            if description_bytes > MAX_DESCRIPTIONS_MIB << 20 {
                return Ok(Some(format!(
                    "has more than {MAX_DESCRIPTIONS_MIB} MiB about its interfaces"
                )));
            }
            let (raw, state) = match reader.next_raw_block() {
                None => return Ok(None),
                Some(Ok(next)) => next,
                Some(Err(error)) => return Ok(Some(describe(&error))),
            };
            let interfaces = state.interfaces();
            if interfaces.len() > MAX_INTERFACES {
                return Ok(Some(format!("has more than {MAX_INTERFACES} interfaces")));
            }
            match raw.type_ {
                INTERFACE_DESCRIPTION_BLOCK => description_start = Some(offset),
                ENHANCED_PACKET_BLOCK | SIMPLE_PACKET_BLOCK | PACKET_BLOCK => {}
                _ => continue,
            }
            let block = raw.clone().try_into_block(state);
            let block = match block.or_else(|error| without_options(&raw, state).ok_or(error)) {
                Ok(block) => block,
                Err(error) => return Ok(Some(describe(&error))),
            };
            let (interface, time, data, options) = match &block {
                Block::EnhancedPacket(it) => {
                    (it.interface_id, it.timestamp, &it.data, &it.options[..])
                }
                Block::SimplePacket(it) => (0, Duration::ZERO, &it.data, &[][..]),
                Block::Packet(it) => (it.interface_id.into(), it.timestamp, &it.data, &[][..]),
                _ => continue,
            };
            let link = interfaces.get(interface as usize).map(|it| it.linktype);
            self.visit_frame(&StoredFrame {
                link: link.unwrap_or(DataLink::Unknown(u32::MAX)),
                time,
                data,
                options,
            });
        }
    }

    fn visit_frame(&mut self, raw: &StoredFrame<'_>) {
        self.count += 1;
        let frame = link::ethernet(raw.link, raw.data, &mut self.scratch);
        match frame {
            Some(_) => self.readable_frames += 1,
            None => _ = self.unknown_links.insert(raw.link.into()),
        }
        let frame = frame.unwrap_or_default();
        self.has_protocol = self.has_protocol || layers::is_recognised(frame);
        let (mut direction, mut name, mut touch) = (None, None, None);
        for option in raw.options {
            match option {
                EnhancedPacketOption::Flags(flags) => {
                    direction = [None, Some(Direction::In), Some(Direction::Out), None]
                        [*flags as usize % 4];
                }
                EnhancedPacketOption::Common(CommonOption::Comment(text)) => match name {
                    None => name = Some(&**text),
                    Some(_) => touch = touch.or(Touch::from_word(text)),
                },
                _ => {}
            }
        }
        let (number, time, rule) = (self.count, raw.time, name.zip(touch));
        (self.visit)(&CapturedFrame {
            number,
            time,
            frame,
            captured: frame.len(),
            direction,
            rule,
        });
    }
}

/// The frame of a packet block that the parser refuses only for an option, or for holding more than
/// its original length. Wireshark reads such blocks, and writes them.
fn without_options<'a>(raw: &'a RawBlock<'_>, state: &PcapNgState) -> Option<Block<'a>> {
    let word = |index: usize| {
        let bytes = *raw.body.as_chunks().0.get(index)?;
        Some(match state.endianness() {
            Endianness::Big => u32::from_be_bytes(bytes),
            Endianness::Little => u32::from_le_bytes(bytes),
        })
    };
    let (interface_id, len) = (word(0)?, word(3)?);
    let block = EnhancedPacketBlock {
        interface_id,
        timestamp: state
            .decode_timestamp(interface_id, word(1)?, word(2)?)
            .ok()?,
        original_len: len,
        data: raw.body.get(20..)?.get(..len as usize)?.into(),
        options: Vec::new(),
    };
    (raw.type_ == ENHANCED_PACKET_BLOCK).then_some(Block::EnhancedPacket(block))
}

/// Completes "the file ...".
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error);
    match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(ErrorKind::UnexpectedEof) => "is cut short".to_owned(),
        _ => format!("is damaged ({cause})"),
    }
}
