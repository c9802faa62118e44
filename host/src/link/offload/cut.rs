//! Finishes in software what the kernel left for a NIC: checksums, and cutting runs into segments.

use etherparse::checksum::Sum16BitWords;

use super::{
    GSO_NONE, GSO_TCP_V4, GSO_TCP_V6, GSO_UDP, HeaderLayout, Offload, UDP_CHECKSUM_OFFSET,
    UDP_HEADER_LEN, put_u16,
};

const TCP_CHECKSUM_OFFSET: usize = 16;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

impl Offload {
    /// Emits the frames that `frame` stands for. `None` if it contradicts its offload header.
    ///
    /// No payload is copied: each segment's headers are written over the end of the one before.
    pub(in crate::link) fn finish(
        self,
        frame: &mut [u8],
        headers: &mut Vec<u8>,
        emit: &mut dyn FnMut(&mut [u8]),
    ) -> Option<()> {
        if self.segmentation == GSO_NONE {
            if self.needs_checksum {
                // The field already holds the sum of the pseudo-header.
                let transport = frame.get_mut(self.transport..)?;
                write_checksum(transport, self.checksum, Sum16BitWords::new())?;
            }
            emit(frame);
            return Some(());
        }
        let run = SegmentRun::parse(frame, self)?;
        headers.clear();
        headers.extend_from_slice(frame.get(..run.payload)?);
        let (len, size) = (frame.len(), run.segment_size);
        for (index, start) in (0..len - run.payload).step_by(size).enumerate() {
            let end = len.min(start + run.payload + size);
            let segment = &mut frame[start..end];
            segment[..run.payload].copy_from_slice(headers);
            run.layout.fix_ip(segment, end - start, index);
            run.fix_transport(segment, index, end == len)?;
            emit(segment);
        }
        Some(())
    }
}

/// The layout of a run of segments. `payload` is the offset at which its headers end.
struct SegmentRun {
    is_tcp: bool,
    layout: HeaderLayout,
    payload: usize,
    segment_size: usize,
}

impl SegmentRun {
    fn parse(frame: &[u8], offload: Offload) -> Option<Self> {
        let is_tcp = match offload.segmentation {
            GSO_TCP_V4 | GSO_TCP_V6 => true,
            GSO_UDP => false,
            _ => return None,
        };
        let layout = HeaderLayout::parse(frame)?;
        let transport = layout.transport;
        // A tunnel or an IPv6 extension header would put the checksum further in.
        if offload.segment_size == 0 || offload.needs_checksum && offload.transport != transport {
            return None;
        }
        let header = match is_tcp {
            // TCP's data offset, in words.
            true => usize::from(frame.get(transport + 12)? >> 4).max(5) * 4,
            false => UDP_HEADER_LEN,
        };
        Some(Self {
            is_tcp,
            layout,
            payload: transport + header,
            segment_size: offload.segment_size,
        })
    }

    fn fix_transport(&self, segment: &mut [u8], index: usize, is_last: bool) -> Option<()> {
        let (layout, len) = (self.layout, segment.len());
        let is_roce = !self.is_tcp && layout.is_for_roce(segment);
        let (headers, transport) = segment.split_at_mut(layout.transport);
        let (protocol, checksum) = if self.is_tcp {
            let first = u32::from_be_bytes(*transport[4..].first_chunk()?);
            let sequence = first.wrapping_add((index * self.segment_size) as u32);
            transport[4..8].copy_from_slice(&sequence.to_be_bytes());
            // Of the flags, only the last segment keeps FIN and PSH, and only the first CWR.
            transport[13] &= !(if is_last { 0 } else { TCP_FIN_PSH });
            transport[13] &= !(if index == 0 { 0 } else { TCP_CWR });
            (libc::IPPROTO_TCP, TCP_CHECKSUM_OFFSET)
        } else {
            put_u16(transport, 4, transport.len() as u16);
            (libc::IPPROTO_UDP, UDP_CHECKSUM_OFFSET)
        };
        put_u16(transport, checksum, 0);
        // RoCE has its ICRC instead.
        if is_roce {
            return Some(());
        }
        write_checksum(
            transport,
            checksum,
            layout.pseudo_header_sum(headers, protocol, len),
        )
    }
}

/// Adds `bytes` to `sum`, and stores the Internet checksum at `at`.
fn write_checksum(bytes: &mut [u8], at: usize, sum: Sum16BitWords) -> Option<()> {
    let checksum = sum.add_slice(bytes).to_ones_complement_with_no_zero();
    bytes
        .get_mut(at..at + 2)?
        .copy_from_slice(&checksum.to_ne_bytes());
    Some(())
}

#[cfg(test)]
mod tests {
    use etherparse::{IpHeaders, Ipv4Header, PacketBuilder, PacketBuilderStep};

    use super::super::VNET_HEADER_LEN;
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
            ..Offload::parse(&[0; VNET_HEADER_LEN])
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
    fn a_run_truncated_in_its_headers_is_refused() {
        let frame = tcp(true, 0, 0, false, b"");
        for len in 0..frame.len() {
            assert_eq!(cut(frame[..len].to_vec(), GSO_TCP_V4), None);
        }
    }
}
