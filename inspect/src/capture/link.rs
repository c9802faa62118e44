//! Turns what a capture holds into an Ethernet frame, whatever its link header.

use pcap_file::DataLink;

const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
/// The record types of Endace's format that hold Ethernet.
const ERF_ETHERNET: [u8; 4] = [2, 11, 16, 20];

/// The link type without its high bits, in which pcap says whether frames end in an FCS.
/// The IP header tells where a packet ends, so an FCS needs no removing.
pub(super) fn without_fcs_bits(link: DataLink) -> DataLink {
    DataLink::from(u32::from(link) & 0xffff)
}

/// The frame, or `None` for a link type that is not known. It is never empty: a frame too short
/// for its link header comes out as part of an Ethernet header.
pub(super) fn ethernet<'a>(
    link: DataLink,
    data: &'a [u8],
    scratch: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    let typed = |kind_at: usize, body_at: usize| {
        Some((*data.get(kind_at..)?.first_chunk()?, data.get(body_at..)?))
    };
    let ip = |at: usize| {
        let kind = if data.get(at)? >> 4 == 6 { IPV6 } else { IPV4 };
        Some((kind, &data[at..]))
    };
    let not_empty = |frame: &'a [u8]| if frame.is_empty() { &[0][..] } else { frame };
    let parts = match link {
        DataLink::ETHERNET => return Some(not_empty(data)),
        DataLink::ERF => return erf(data).map(not_empty),
        DataLink::LINUX_SLL => typed(14, 16),
        DataLink::LINUX_SLL2 => typed(0, 20),
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => ip(0),
        DataLink::NULL | DataLink::LOOP => {
            // Some systems put an EtherType where the address family belongs.
            let is_ether_type = |(kind, _): &([u8; 2], _)| u16::from_be_bytes(*kind) > 1500;
            typed(2, 4).filter(is_ether_type).or_else(|| ip(4))
        }
        _ => return None,
    };
    scratch.clear();
    scratch.extend([0; 12]);
    if let Some((kind, body)) = parts {
        scratch.extend(kind);
        scratch.extend_from_slice(body);
    }
    Some(scratch)
}

/// The Ethernet frame in an ERF record: after a 16-byte header, 8-byte extensions and 2 bytes.
fn erf(record: &[u8]) -> Option<&[u8]> {
    let has_more = |byte: &u8| byte & 0x80 != 0;
    let kind = record.get(8)?;
    let (mut at, mut more) = (16, has_more(kind));
    while more {
        more = has_more(record.get(at)?);
        at += 8;
    }
    let frame = record.get(at + 2..).unwrap_or_default();
    ERF_ETHERNET.contains(&(kind & 0x7f)).then_some(frame)
}
