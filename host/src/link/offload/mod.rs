//! Checksum and segmentation offload, as a packet socket sees them.
//!
//! The kernel moves a run of segments as one large frame, for little more than the cost of one.
//! Rules, captures and the other link of a proxy must see single, finished frames. So a run is cut
//! as it arrives, and frames are merged only as they leave.

mod cut;
mod merge;

use etherparse::checksum::Sum16BitWords;
use rockfall_wire::ROCE_PORT;

pub(super) use merge::{Head, RunLimits};

/// The size of `virtio_net_hdr`.
pub(super) const VNET_HEADER_LEN: usize = 10;

const NEEDS_CHECKSUM: u8 = 1;
const GSO_NONE: u8 = 0;
const GSO_TCP_V4: u8 = 1;
const GSO_TCP_V6: u8 = 4;
const GSO_UDP: u8 = 5;
const GSO_ECN: u8 = 0x80;

const IPV4_HEADER_LEN: usize = 20;
const IPV6_HEADER_LEN: usize = 40;
const UDP_HEADER_LEN: usize = 8;
const UDP_CHECKSUM_OFFSET: usize = 6;
const PAGE_BYTES: usize = 4096;
const MAX_EXTRA_BYTES: usize = 1024;

/// What a `virtio_net_hdr` asks for.
#[derive(Clone, Copy)]
pub(super) struct Offload {
    needs_checksum: bool,
    segmentation: u8,
    segment_size: usize,
    /// Where the transport header starts, and where in it the checksum is.
    transport: usize,
    checksum: usize,
}

impl Offload {
    pub(super) fn parse(header: &[u8; VNET_HEADER_LEN]) -> Self {
        let u16_at = |at: usize| usize::from(u16::from_ne_bytes([header[at], header[at + 1]]));
        Self {
            needs_checksum: header[0] & NEEDS_CHECKSUM != 0,
            segmentation: header[1] & !GSO_ECN,
            segment_size: u16_at(4),
            transport: u16_at(6),
            checksum: u16_at(8),
        }
    }

    /// The header of a run of UDP datagrams, `len` bytes in all.
    fn udp_run_header(transport: usize, segment_size: usize, len: usize) -> [u8; VNET_HEADER_LEN] {
        // The kernel allocates whole pages for all but the headers. A run of full packets slightly
        // exceeds a whole number of pages, so counting those extra bytes as headers saves a page.
        let extra = (len - transport - UDP_HEADER_LEN) % PAGE_BYTES;
        let headers = transport + UDP_HEADER_LEN + if extra <= MAX_EXTRA_BYTES { extra } else { 0 };
        let mut header = [NEEDS_CHECKSUM, GSO_UDP, 0, 0, 0, 0, 0, 0, 0, 0];
        let u16_fields = [headers, segment_size, transport, UDP_CHECKSUM_OFFSET];
        for (field, value) in header[2..].as_chunks_mut().0.iter_mut().zip(u16_fields) {
            *field = (value as u16).to_ne_bytes();
        }
        header
    }

    /// The offload request for the same frame with `bytes` more in its Ethernet header.
    pub(super) fn moved_by(self, bytes: usize) -> Self {
        Self {
            transport: self.transport + bytes,
            ..self
        }
    }

    /// Whether `frame` stands for several RoCE packets.
    pub(super) fn is_roce_run(self, frame: &[u8]) -> bool {
        self.segmentation == GSO_UDP
            && HeaderLayout::parse(frame).is_some_and(|it| it.is_for_roce(frame))
    }
}

/// The offsets of a frame's IP header and transport header.
#[derive(Clone, Copy)]
struct HeaderLayout {
    is_v4: bool,
    ip: usize,
    transport: usize,
}

impl HeaderLayout {
    fn parse(frame: &[u8]) -> Option<Self> {
        let mut ip = 14;
        while matches!(frame.get(ip - 2..ip)?, [0x81, 0x00] | [0x88, 0xa8]) {
            ip += 4;
        }
        // The EtherType, and the IP version with (for IPv4) the header's length in words.
        let (is_v4, header) = match (get_u16(frame, ip - 2)?, *frame.get(ip)?) {
            (0x0800, first @ 0x45..=0x4f) => (true, usize::from(first & 0xf) * 4),
            (0x86dd, 0x60..=0x6f) => (false, IPV6_HEADER_LEN),
            _ => return None,
        };
        Some(Self {
            is_v4,
            ip,
            transport: ip + header,
        })
    }

    fn is_for_roce(self, frame: &[u8]) -> bool {
        get_u16(frame, self.transport + 2) == Some(ROCE_PORT)
    }

    /// Sets the IP header's length, ID and checksum, for a segment whose frame has `len` bytes.
    fn fix_ip(self, headers: &mut [u8], len: usize, segment_index: usize) {
        let ip = &mut headers[self.ip..self.transport];
        if self.is_v4 {
            let id = u16::from_be_bytes([ip[4], ip[5]]).wrapping_add(segment_index as u16);
            put_u16(ip, 2, (len - self.ip) as u16);
            put_u16(ip, 4, id);
            put_u16(ip, 10, 0);
            let checksum = Sum16BitWords::new().add_slice(ip).ones_complement();
            ip[10..12].copy_from_slice(&checksum.to_ne_bytes());
        } else {
            put_u16(ip, 4, (len - self.transport) as u16);
        }
    }

    /// The sum of the pseudo-header of a frame of `len` bytes.
    fn pseudo_header_sum(self, headers: &[u8], protocol: libc::c_int, len: usize) -> Sum16BitWords {
        let addresses = if self.is_v4 { 12..20 } else { 8..40 };
        Sum16BitWords::new()
            .add_slice(&headers[self.ip..][addresses])
            .add_2bytes([0, protocol as u8])
            .add_2bytes(((len - self.transport) as u16).to_be_bytes())
    }
}

fn get_u16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn put_u16(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}
