//! Turns what a capture holds into a whole Ethernet frame, whatever its link header.

use pcap_file::DataLink;

/// No IP datagram is longer, so no more is ever filled in.
const MAX_MISSING: usize = 1 << 16;
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const VLAN: [u8; 2] = [0x81, 0x00];
const SERVICE_VLAN: [u8; 2] = [0x88, 0xa8];

/// The frame and how much of it is real, or `None` for a link type that is not known.
/// A frame too short for its link header comes out empty.
pub(super) fn ethernet<'a>(
    link: DataLink,
    data: &'a [u8],
    missing: usize,
    scratch: &'a mut Vec<u8>,
) -> Option<(&'a [u8], usize)> {
    let split = |kind_at: usize, body_at: usize| {
        Some((
            *data.get(kind_at..)?.first_chunk::<2>()?,
            data.get(body_at..)?,
        ))
    };
    let parts = match link {
        DataLink::ETHERNET => split(12, 14),
        DataLink::LINUX_SLL => split(14, 16),
        DataLink::LINUX_SLL2 => split(0, 20),
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => data
            .first()
            .map(|first| (if first >> 4 == 6 { IPV6 } else { IPV4 }, data)),
        _ => return None,
    };
    let Some((mut kind, mut body)) = parts else {
        return Some((&[], 0));
    };
    if link == DataLink::ETHERNET && missing == 0 && matches!(kind, IPV4 | IPV6) {
        return Some((data, data.len()));
    }
    // A mirror port may have added a tag of its own.
    while let (VLAN | SERVICE_VLAN, &[_, _, a, b, ref rest @ ..]) = (kind, body) {
        (kind, body) = ([a, b], rest);
    }
    scratch.clear();
    scratch.extend([0; 12].iter().chain(&kind));
    scratch.extend_from_slice(body);
    let captured = scratch.len();
    scratch.resize(captured + missing.min(MAX_MISSING), 0);
    Some((scratch, captured))
}
