//! Merges RoCE frames into runs for the kernel to cut.
//!
//! Frames are merged only if cutting the run gives them back: the same headers, consecutive IPv4
//! IDs (which the ICRC covers), and one size but for the last. Only the UDP checksum may differ,
//! which the kernel fills in and the ICRC leaves out.

use etherparse::checksum::Sum16BitWords;

use super::{
    HeaderLayout, IPV4_HEADER_LEN, IPV6_HEADER_LEN, Offload, UDP_CHECKSUM_OFFSET, UDP_HEADER_LEN,
    VNET_HEADER_LEN, get_u16, put_u16,
};

/// Ethernet with two tags, IPv6 and UDP.
const MAX_HEADERS_LEN: usize = 22 + IPV6_HEADER_LEN + UDP_HEADER_LEN;

/// What an interface takes in one run.
#[derive(Clone, Copy)]
pub(in crate::link) struct RunLimits {
    segments: usize,
    bytes: usize,
    /// The kernel does not check a run's segments against the MTU, so we must.
    mtu: usize,
}

impl RunLimits {
    /// No frames are merged.
    pub(in crate::link) const NONE: Self = Self {
        segments: 1,
        bytes: 0,
        mtu: 0,
    };

    /// An interface's `gso_max_segs`, `gso_max_size` and MTU, within what UDP allows.
    pub(in crate::link) fn new(segments: u32, bytes: u32, mtu: u32) -> Self {
        Self {
            segments: segments.min(64) as usize,
            bytes: bytes.min(u16::MAX.into()) as usize,
            mtu: mtu as usize,
        }
    }

    /// The longest run that `frames` begins with: its head, and how many frames it has, at least 2.
    pub(in crate::link) fn leading_run(self, frames: &[&[u8]]) -> Option<(Head, usize)> {
        let [first, rest @ ..] = frames else {
            return None;
        };
        let layout = HeaderLayout::parse(first).filter(|_| !rest.is_empty())?;
        if !is_plain_roce(layout, first) || first.len() - layout.ip > self.mtu {
            return None;
        }
        let headers = layout.transport + UDP_HEADER_LEN;
        let (mut count, mut len) = (1, first.len());
        for frame in rest.iter().take(self.segments.saturating_sub(1)) {
            let fits = frame.len() <= first.len() && len + frame.len() <= self.bytes + headers;
            if !fits || !is_plain_roce(layout, frame) || !is_segment(layout, first, count, frame) {
                break;
            }
            (count, len) = (count + 1, len + frame.len() - headers);
            if frame.len() < first.len() {
                break;
            }
        }
        (count > 1).then(|| (Head::new(layout, first, len, first.len() - headers), count))
    }
}

/// Whether the frame is RoCE with a payload, correct lengths and IP checksum, no IP options, no UDP
/// checksum and no padding.
fn is_plain_roce(layout: HeaderLayout, frame: &[u8]) -> bool {
    let HeaderLayout { ip, transport, .. } = layout;
    let (headers, len) = (transport + UDP_HEADER_LEN, frame.len());
    if headers > MAX_HEADERS_LEN || len <= headers {
        return false;
    }
    let field_equals = |at, value: usize| get_u16(frame, at).map(usize::from) == Some(value);
    let udp = libc::IPPROTO_UDP as u8;
    let is_ip_plain = if layout.is_v4 {
        let sum = Sum16BitWords::new().add_slice(&frame[ip..transport]);
        let is_unfragmented = frame[ip + 6] & 0x3f == 0 && frame[ip + 7] == 0;
        (transport - ip == IPV4_HEADER_LEN && frame[ip + 9] == udp && is_unfragmented)
            && (field_equals(ip + 2, len - ip) && sum.ones_complement() == 0)
    } else {
        frame[ip + 6] == udp && field_equals(ip + 4, len - transport)
    };
    is_ip_plain
        && layout.is_for_roce(frame)
        && field_equals(transport + 4, len - transport)
        && field_equals(transport + UDP_CHECKSUM_OFFSET, 0)
}

/// Whether `frame` has the headers that the kernel would give this segment of `first`'s run.
fn is_segment(layout: HeaderLayout, first: &[u8], segment_index: usize, frame: &[u8]) -> bool {
    // Compare all up to the UDP ports, but for the IP length, the IPv4 ID and checksum.
    let (ip, ports_end) = (layout.ip, layout.transport + 4);
    let same = |from, to| first[from..to] == frame[from..to];
    if !layout.is_v4 {
        return same(0, ip + 4) && same(ip + 6, ports_end);
    }
    let id = get_u16(first, ip + 4).map(|id| id.wrapping_add(segment_index as u16));
    get_u16(frame, ip + 4) == id
        && same(0, ip + 2)
        && same(ip + 6, ip + 10)
        && same(ip + 12, ports_end)
}

/// What precedes the UDP payloads of a run: the offload header, and the segments' shared headers.
#[derive(Clone, Copy)]
pub(in crate::link) struct Head {
    bytes: [u8; VNET_HEADER_LEN + MAX_HEADERS_LEN],
    len: usize,
}

impl Head {
    /// The head of a whole UDP frame that is to be cut into payloads of `segment_size`.
    pub(in crate::link) fn of_frame(frame: &[u8], segment_size: usize) -> Option<Self> {
        let fits =
            |it: &HeaderLayout| it.transport + UDP_HEADER_LEN <= MAX_HEADERS_LEN.min(frame.len());
        let layout = HeaderLayout::parse(frame).filter(fits)?;
        Some(Self::new(layout, frame, frame.len(), segment_size))
    }

    /// The head of a frame that is sent alone. The header length covers the whole frame, so that
    /// the kernel keeps it in one buffer, and need not copy it again for a NIC without
    /// scatter-gather.
    pub(in crate::link) fn of_single(frame: &[u8]) -> Self {
        let mut bytes = [0; VNET_HEADER_LEN + MAX_HEADERS_LEN];
        bytes[2..4].copy_from_slice(&u16::try_from(frame.len()).unwrap_or(0).to_ne_bytes());
        Self {
            bytes,
            len: VNET_HEADER_LEN,
        }
    }

    fn new(layout: HeaderLayout, first: &[u8], run_len: usize, segment_size: usize) -> Self {
        let (transport, mut bytes) = (layout.transport, [0; VNET_HEADER_LEN + MAX_HEADERS_LEN]);
        let len = VNET_HEADER_LEN + transport + UDP_HEADER_LEN;
        let (offload, headers) = bytes[..len].split_at_mut(VNET_HEADER_LEN);
        offload.copy_from_slice(&Offload::udp_run_header(transport, segment_size, run_len));
        headers.copy_from_slice(&first[..headers.len()]);
        layout.fix_ip(headers, run_len, 0);
        put_u16(headers, transport + 4, (run_len - transport) as u16);
        // The kernel expects the sum of the pseudo-header, not yet inverted.
        let sum = layout.pseudo_header_sum(headers, libc::IPPROTO_UDP, run_len);
        headers[transport + UDP_CHECKSUM_OFFSET..]
            .copy_from_slice(&(!sum.ones_complement()).to_ne_bytes());
        Self { bytes, len }
    }

    pub(in crate::link) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// The bytes of `frame` that follow this head.
    pub(in crate::link) fn payload_of<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        &frame[self.len - VNET_HEADER_LEN..]
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};
    use rockfall_wire::{Envelope, Ethernet, Headers, Packet, Path, Vlan};

    use super::*;

    const LARGE_LIMITS: RunLimits = RunLimits {
        segments: 64,
        bytes: 65_535,
        mtu: 9000,
    };

    fn frames(v4: bool, vlan: Option<Vlan>, lengths: &[usize]) -> Vec<Vec<u8>> {
        let addresses = match v4 {
            true => ["192.0.2.1", "192.0.2.2"],
            false => ["2001:db8::1", "2001:db8::2"],
        };
        let [from, to] = addresses.map(|text| text.parse().unwrap());
        let mut ethernet = Ethernet::local_for(&Path::new(from, to));
        ethernet.vlan = vlan;
        let frame = |(index, &len): (usize, &usize)| {
            let envelope = Envelope {
                ip_id: 0xfffe_u16.wrapping_add(index as u16),
                ..Envelope::new(ethernet, &Path::new(from, to), 49_152)
            };
            let (headers, payload) = (Headers::mad(Default::default()), &vec![index as u8; len]);
            let packet = Packet {
                envelope,
                headers,
                payload,
            };
            packet.to_vec()
        };
        lengths.iter().enumerate().map(frame).collect()
    }

    /// Returns the number of frames in each run, and asserts that cutting the runs restores them.
    fn run_lengths(limits: RunLimits, frames: &[Vec<u8>]) -> Vec<usize> {
        let frames: Vec<_> = frames.iter().map(Vec::as_slice).collect();
        let (mut rest, mut counts) = (&frames[..], Vec::new());
        while !rest.is_empty() {
            let run = limits.leading_run(rest);
            let count = run.map_or(1, |(_, count)| count);
            if let Some((head, _)) = run {
                let payloads = rest[..count].iter().flat_map(|it| head.payload_of(it));
                let mut sent: Vec<_> = head.bytes().iter().chain(payloads).copied().collect();
                let (offload, frame) = sent.split_first_chunk_mut().unwrap();
                let mut cut = Vec::new();
                let emit = &mut |frame: &mut [u8]| cut.push(frame.to_vec());
                (Offload::parse(offload).finish(frame, &mut Vec::new(), emit)).unwrap();
                assert_eq!(cut, rest[..count]);
            }
            counts.push(count);
            rest = &rest[count..];
        }
        counts
    }

    #[test]
    fn a_run_ends_at_a_shorter_frame_and_before_a_longer() {
        for (v4, vlan) in [(true, None), (false, None), (true, Some(Vlan(5)))] {
            let frames = frames(v4, vlan, &[1024, 1024, 1024, 12, 0, 0, 256, 1024]);
            assert_eq!(run_lengths(LARGE_LIMITS, &frames), [4, 2, 1, 1]);
        }
    }

    #[test]
    fn a_run_keeps_within_the_limits_of_its_interface() {
        let (large, small) = (
            frames(true, None, &[4096; 17]),
            frames(true, None, &[8; 70]),
        );
        assert_eq!(run_lengths(LARGE_LIMITS, &large), [15, 2]);
        assert_eq!(run_lengths(LARGE_LIMITS, &small), [64, 6]);
        assert_eq!(
            run_lengths(RunLimits::new(1, 65_536, 9000), &large),
            [1; 17]
        );
        assert_eq!(
            run_lengths(RunLimits::new(64, 65_536, 1500), &large),
            [1; 17]
        );
        assert_eq!(run_lengths(RunLimits::NONE, &small), [1; 70]);
    }

    #[test]
    fn no_damage_to_a_frame_is_mended_or_spread_by_merging() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..4000 {
            let mut frames = frames(random.random(), None, &[16; 4]);
            let frame = &mut frames[random.random_range(..4_usize)];
            let at = random.random_range(..frame.len());
            match random.random_range(..4_u8) {
                0 => frame.truncate(at),
                1 => frame.push(0),
                _ => frame[at] ^= 1 << random.random_range(..8_u8),
            }
            run_lengths(LARGE_LIMITS, &frames);
        }
    }
}
