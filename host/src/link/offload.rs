//! Finishes in software what the kernel left for a NIC: checksums, and cutting runs into segments.
//!
//! A packet socket sees frames before a veth's peer would have segmented them and after a NIC has
//! merged them. Rules, captures and the other link of a proxy must see single, finished frames.

use etherparse::checksum::Sum16BitWords;

/// The size of `virtio_net_hdr`.
pub(super) const HEADER: usize = 10;
/// The header of a frame that asks for no offload.
pub(super) const NONE: [u8; HEADER] = [0; HEADER];

const NEEDS_CHECKSUM: u8 = 1;
const GSO_NONE: u8 = 0;
const GSO_TCP_V4: u8 = 1;
const GSO_TCP_V6: u8 = 4;
const GSO_UDP: u8 = 5;
const GSO_ECN: u8 = 0x80;

const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;
const IPV6_HEADER: usize = 40;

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
    pub(super) fn parse(header: &[u8; HEADER]) -> Self {
        let half = |at: usize| usize::from(u16::from_ne_bytes([header[at], header[at + 1]]));
        Self {
            needs_checksum: header[0] & NEEDS_CHECKSUM != 0,
            segmentation: header[1] & !GSO_ECN,
            segment_size: half(4),
            transport: half(6),
            checksum: half(8),
        }
    }

    /// For the same frame with `bytes` more in its Ethernet header.
    pub(super) fn moved_by(self, bytes: usize) -> Self {
        Self {
            transport: self.transport + bytes,
            ..self
        }
    }

    /// Emits the frames that `frame` stands for. `None` if it is not what the header says.
    pub(super) fn finish(
        self,
        frame: &mut [u8],
        segment: &mut Vec<u8>,
        emit: &mut dyn FnMut(&mut [u8]),
    ) -> Option<()> {
        if self.segmentation == GSO_NONE {
            if self.needs_checksum {
                // The field already holds the sum of the pseudo-header.
                seal(
                    frame.get_mut(self.transport..)?,
                    self.checksum,
                    Sum16BitWords::new(),
                )?;
            }
            emit(frame);
            return Some(());
        }
        let run = Run::parse(frame, self)?;
        let (headers, payload) = frame.split_at_checked(run.payload)?;
        for (index, chunk) in payload.chunks(run.segment_size).enumerate() {
            segment.clear();
            segment.extend_from_slice(headers);
            segment.extend_from_slice(chunk);
            run.fix_ip(segment, index);
            run.fix_transport(
                segment,
                index,
                (index + 1) * run.segment_size >= payload.len(),
            )?;
            emit(segment);
        }
        Some(())
    }
}

/// Where the headers of a run of segments are. They all lie before `payload`.
struct Run {
    is_tcp: bool,
    is_v4: bool,
    ip: usize,
    transport: usize,
    payload: usize,
    segment_size: usize,
}

impl Run {
    fn parse(frame: &[u8], offload: Offload) -> Option<Self> {
        let is_tcp = match offload.segmentation {
            GSO_TCP_V4 | GSO_TCP_V6 => true,
            GSO_UDP => false,
            _ => return None,
        };
        let mut ip = 14;
        while matches!(frame.get(ip - 2..ip)?, [0x81, 0x00] | [0x88, 0xa8]) {
            ip += 4;
        }
        let is_v4 = frame.get(ip)? >> 4 == 4;
        let transport = ip
            + if is_v4 {
                usize::from(frame[ip] & 0xf).max(5) * 4
            } else {
                IPV6_HEADER
            };
        // A tunnel or an IPv6 extension header would put the checksum further in.
        if offload.segment_size == 0 || offload.needs_checksum && offload.transport != transport {
            return None;
        }
        let header = if is_tcp {
            usize::from(frame.get(transport + 12)? >> 4).max(5) * 4
        } else {
            8
        };
        let (payload, segment_size) = (transport + header, offload.segment_size);
        Some(Self {
            is_tcp,
            is_v4,
            ip,
            transport,
            payload,
            segment_size,
        })
    }

    fn fix_ip(&self, segment: &mut [u8], index: usize) {
        let len = segment.len() - self.ip;
        let ip = &mut segment[self.ip..self.transport];
        if self.is_v4 {
            let id = u16::from_be_bytes([ip[4], ip[5]]).wrapping_add(index as u16);
            put(ip, 2, len as u16);
            put(ip, 4, id);
            put(ip, 10, 0);
            let checksum = Sum16BitWords::new().add_slice(ip).ones_complement();
            ip[10..12].copy_from_slice(&checksum.to_ne_bytes());
        } else {
            put(ip, 4, (len - IPV6_HEADER) as u16);
        }
    }

    fn fix_transport(&self, segment: &mut [u8], index: usize, is_last: bool) -> Option<()> {
        let (ip, transport) = segment[self.ip..].split_at_mut(self.transport - self.ip);
        let len = transport.len() as u16;
        let (protocol, checksum) = if self.is_tcp {
            let first = u32::from_be_bytes(*transport[4..].first_chunk()?);
            let sequence = first.wrapping_add((index * self.segment_size) as u32);
            transport[4..8].copy_from_slice(&sequence.to_be_bytes());
            transport[13] &= !(if is_last { 0 } else { TCP_FIN_PSH });
            transport[13] &= !(if index == 0 { 0 } else { TCP_CWR });
            (libc::IPPROTO_TCP, 16)
        } else {
            put(transport, 4, len);
            (libc::IPPROTO_UDP, 6)
        };
        put(transport, checksum, 0);
        let pseudo_header = Sum16BitWords::new()
            .add_slice(if self.is_v4 { &ip[12..20] } else { &ip[8..40] })
            .add_2bytes([0, protocol as u8])
            .add_2bytes(len.to_be_bytes());
        seal(transport, checksum, pseudo_header)
    }
}

fn put(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// Adds `bytes` to `sum`, and stores the Internet checksum at `at`.
fn seal(bytes: &mut [u8], at: usize, sum: Sum16BitWords) -> Option<()> {
    let checksum = sum.add_slice(bytes).to_ones_complement_with_no_zero();
    bytes
        .get_mut(at..at + 2)?
        .copy_from_slice(&checksum.to_ne_bytes());
    Some(())
}

#[cfg(test)]
mod tests {
    use etherparse::{IpHeaders, Ipv4Header, PacketBuilder, PacketBuilderStep};

    use super::*;

    fn ip(v4: bool, id: u16) -> PacketBuilderStep<IpHeaders> {
        let tagged = PacketBuilder::ethernet2([2; 6], [4; 6]).single_vlan(5.try_into().unwrap());
        if !v4 {
            return tagged.ipv6([1; 16], [2; 16], 64);
        }
        let header = Ipv4Header {
            identification: id,
            source: [192, 0, 2, 2],
            ..Default::default()
        };
        tagged.ip(IpHeaders::Ipv4(header, Default::default()))
    }

    fn tcp(v4: bool, id: u16, sequence: u32, push: bool, payload: &[u8]) -> Vec<u8> {
        let builder = ip(v4, id).tcp(1, 2, sequence, 512);
        let mut frame = Vec::new();
        if push { builder.psh() } else { builder }
            .write(&mut frame, payload)
            .unwrap();
        frame
    }

    fn udp(v4: bool, id: u16, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        ip(v4, id).udp(1, 2).write(&mut frame, payload).unwrap();
        frame
    }

    fn cut(mut frame: Vec<u8>, segmentation: u8) -> Option<Vec<Vec<u8>>> {
        let offload = Offload {
            segmentation,
            segment_size: 4,
            ..Offload::parse(&NONE)
        };
        let mut frames = Vec::new();
        offload.finish(&mut frame, &mut Vec::new(), &mut |frame| {
            frames.push(frame.to_vec())
        })?;
        Some(frames)
    }

    #[test]
    fn a_run_becomes_the_frames_that_a_nic_would_send() {
        for (v4, kind) in [(true, GSO_TCP_V4), (false, GSO_TCP_V6)] {
            let expected = [
                tcp(v4, 0xffff, !0, false, b"abcd"),
                tcp(v4, 0, 3, true, b"efg"),
            ];
            assert_eq!(
                cut(tcp(v4, 0xffff, !0, true, b"abcdefg"), kind).unwrap(),
                expected
            );
            let expected = [udp(v4, 7, b"abcd"), udp(v4, 8, b"efgh")];
            assert_eq!(cut(udp(v4, 7, b"abcdefgh"), GSO_UDP).unwrap(), expected);
        }
    }

    #[test]
    fn a_run_cut_short_in_its_headers_is_refused() {
        let frame = tcp(true, 0, 0, false, b"");
        for len in 0..frame.len() {
            assert_eq!(cut(frame[..len].to_vec(), GSO_TCP_V4), None);
        }
    }
}
