//! Each frame is counted, with any encapsulation or truncation.

use std::fs;
use std::path::Path;

use pcap_file::DataLink;
use rockfall_inspect::capture::{OtherProtocol, Summary, Unchecked};
use rockfall_tests::output::assert_has;
use rockfall_wire::{Packet, Psn};

use crate::frames::{
    FrameList, HOST_A, HOST_B, PayloadLen, SEND, analyse, capture_paths_in, has_warning,
    real_capture_paths, sample_capture_path,
};
use crate::{inspect, shell};

const MAC_ADDRESSES: [u8; 12] = [2, 0, 0, 0, 0, 9, 2, 0, 0, 0, 0, 8];

/// An Ethernet frame with an IPv4 packet of these parts. The IP checksum is zero, as with offload.
fn in_ipv4(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let [high, low] = (body.len() as u16 + 20).to_be_bytes();
    let ip = [8, 0, 0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0];
    [
        &MAC_ADDRESSES[..],
        &ip,
        &[198, 51, 100, 1, 198, 51, 100, 2],
        &body,
    ]
    .concat()
}

fn in_ipv6(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let [high, low] = (body.len() as u16).to_be_bytes();
    let ip = [0x86, 0xdd, 0x60, 0, 0, 0, high, low, protocol, 64];
    [&MAC_ADDRESSES[..], &ip, &[0xfd; 32], &body].concat()
}

fn in_udp(port: u16, header: &[u8], frame: &[u8]) -> Vec<u8> {
    let udp = [50_000, port, (8 + header.len() + frame.len()) as u16, 0];
    in_ipv4(
        17,
        &[udp.map(u16::to_be_bytes).as_flattened(), header, frame],
    )
}

fn in_gre(header: &[u8], frame: &[u8]) -> Vec<u8> {
    in_ipv4(47, &[header, frame])
}

fn tagged(tags: &[u8], frame: &[u8]) -> Vec<u8> {
    [&frame[..12], tags, &frame[12..]].concat()
}

fn vxlan(frame: &[u8]) -> Vec<u8> {
    in_udp(4789, &[8, 0, 0, 0, 0, 0, 1, 0], frame)
}

fn erspan_2(frame: &[u8]) -> Vec<u8> {
    in_gre(
        &[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0],
        frame,
    )
}

fn erspan_3(flags: [u8; 2], subheader: &[u8], frame: &[u8]) -> Vec<u8> {
    let gre = [0x10, 0, 0x22, 0xeb, 0, 0, 0, 1];
    let erspan = [0x20, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    in_ipv4(47, &[&gre, &erspan, &flags, subheader, frame])
}

fn without_checksum(frame: &[u8]) -> Vec<u8> {
    let mut frame = frame.to_vec();
    if frame[12..14] == [8, 0] {
        frame[24..26].fill(0);
    }
    frame
}

type Wrapping = (&'static str, fn(&[u8]) -> Vec<u8>);

/// Encapsulations that keep the whole packet.
const WRAPPINGS: [Wrapping; 25] = [
    ("no IP checksum", without_checksum),
    ("an FCS", |it| [it, &[1, 2, 3, 4]].concat()),
    ("five tags", |it| {
        let tags = [0x9100, 1, 0x88a8, 2, 0x88a8, 3, 0x8100, 4, 0x8100, 5];
        tagged(tags.map(u16::to_be_bytes).as_flattened(), it)
    }),
    ("VN-Tag", |it| tagged(&[0x89, 0x26, 0, 0, 0, 1], it)),
    ("E-tag", |it| tagged(&[0x89, 0x3f, 0, 0, 0, 1, 0, 0], it)),
    ("Arista's long timestamp", |it| {
        tagged(&[0xd2, 0x8b, 0, 1, 0, 0x10, 0, 0, 0, 1, 0, 0, 0, 2], it)
    }),
    ("Arista's short timestamp", |it| {
        tagged(&[0xd2, 0x8b, 0, 1, 0, 0x20, 0, 1, 0, 0, 0, 2], it)
    }),
    ("SNAP", |it| tagged(&[5, 0xdc, 0xaa, 0xaa, 3, 0, 0, 0], it)),
    ("PBB", |it| {
        [&MAC_ADDRESSES[..], &[0x88, 0xe7, 0, 0, 0, 1], it].concat()
    }),
    ("MPLS", |it| {
        let labels = [0x88, 0x47, 0, 1, 0, 64, 0, 2, 1, 64];
        [&MAC_ADDRESSES[..], &labels, &it[14..]].concat()
    }),
    ("ERSPAN I", |it| in_gre(&[0, 0, 0x88, 0xbe], it)),
    ("ERSPAN II", erspan_2),
    ("ERSPAN III", |it| erspan_3([0, 0], &[], it)),
    ("ERSPAN III with a subheader", |it| {
        erspan_3([0, 1], &[0; 8], it)
    }),
    ("Mellanox's mirror", |it| {
        in_ipv4(47, &[&[0, 0, 0x89, 0x49], &[0; 22], it])
    }),
    ("GRE with all its fields", |it| {
        in_gre(
            &[0xb0, 0, 0x65, 0x58, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2],
            it,
        )
    }),
    ("IP in GRE", |it| in_gre(&[0, 0], &it[12..])),
    ("GRE in IPv6 with an extension", |it| {
        in_ipv6(60, &[&[47, 0, 1, 4, 0, 0, 0, 0], &[0, 0, 0x65, 0x58], it])
    }),
    ("GRE in UDP", |it| in_udp(4754, &[0, 0, 0x65, 0x58], it)),
    ("IP in IP", |it| match it[12..14] {
        [8, 0] => in_ipv4(4, &[&it[14..]]),
        [0x86, 0xdd] => in_ipv4(41, &[&it[14..]]),
        _ => it.to_vec(),
    }),
    ("VXLAN", vxlan),
    ("Linux's VXLAN", |it| {
        in_udp(8472, &[8, 0, 0, 0, 0, 0, 1, 0], it)
    }),
    ("VXLAN-GPE", |it| {
        in_udp(4790, &[12, 0, 0, 3, 0, 0, 1, 0], it)
    }),
    ("Geneve", |it| {
        in_udp(6081, &[1, 0, 0x65, 0x58, 0, 0, 1, 0, 0, 0, 0, 0], it)
    }),
    ("VXLAN, tagged, in ERSPAN", |it| {
        erspan_2(&tagged(&[0x81, 0, 0, 7], &vxlan(it)))
    }),
];

/// Ethernet, with the bits that announce an FCS of four bytes.
const WITH_FCS: DataLink = DataLink::Unknown(0x2400_0001);

/// The summary without the markings and IP checksum warnings, which an encapsulation may change.
fn without_markings(mut summary: Summary) -> Summary {
    summary
        .connections
        .iter_mut()
        .for_each(|it| it.markings.clear());
    summary.warnings.retain(|it| !it.contains("IP checksum"));
    summary
}

#[test]
fn encapsulation_does_not_change_the_summary() {
    for plain in ["rping-v4", "rping-v6"].map(FrameList::of_rxe) {
        let expected = without_markings(plain.summary());
        assert!(expected.checked_packets > 20);
        for (name, wrap) in WRAPPINGS {
            assert_eq!(
                without_markings(plain.map(wrap).summary()),
                expected,
                "{name}"
            );
        }
        assert_eq!(
            without_markings(analyse(&plain.to_pcap(WITH_FCS))),
            expected
        );
        let loopback = plain.map(|it| [&[2, 0, 0, 0], &it[14..]].concat());
        let erf = plain.map(|it| [&[0; 8][..], &[0x82], &[0; 7 + 8 + 2], it].concat());
        for (frames, link) in [(loopback, DataLink::NULL), (erf, DataLink::ERF)] {
            assert_eq!(
                without_markings(analyse(&frames.to_pcap(link))).connections,
                expected.connections
            );
        }
    }
}

#[test]
fn a_vlan_tag_in_the_erspan_header_is_reported() {
    let gre = [0x10, 0, 0x88, 0xbe, 0, 0, 0, 1];
    for (session, words) in [(0x70, "VLAN 100 priority 3"), (0x60, "no VLAN tag")] {
        let wrap = |it: &[u8]| in_ipv4(47, &[&gre, &[0x10, 100, session, 1, 0, 0, 0, 0], it]);
        let output = FrameList::of_rxe("reject").map(wrap).summary().to_string();
        assert_has(output, words);
    }
}

#[test]
fn a_cut_with_no_snap_length_loses_only_the_icrc() {
    let uncut = FrameList::of_rxe("read-bw");
    let cut = |frame: &[u8]| frame[..frame.len().min(200)].to_vec();
    let with_ip_length_cut = |frame: &[u8]| {
        let mut frame = cut(frame);
        let length = frame.len() as u16 - 14;
        if frame[12..14] == [8, 0] {
            frame[16..18].copy_from_slice(&length.to_be_bytes());
        }
        frame
    };
    let first_fragment = |frame: &[u8]| {
        let mut frame = erspan_2(&cut(frame));
        frame[20] = 0x20;
        frame
    };
    for frames in [
        uncut.map(cut),
        uncut.map(with_ip_length_cut),
        uncut.map(|it| erspan_2(&cut(it))),
        uncut.map(|it| vxlan(it)[..it.len().min(200) + 50].to_vec()),
        uncut.map(first_fragment),
    ] {
        let summary = frames.summary();
        assert_eq!(summary.connections, uncut.summary().connections);
        assert!(summary.bad_icrc == 0 && has_warning(&summary, "cut by"));
    }
}

#[test]
fn a_frame_is_counted_wherever_it_is_cut() {
    let mut one = FrameList::default();
    one.push_request(HOST_A, SEND, Psn::new(0), PayloadLen(8));
    for (name, wrap) in WRAPPINGS {
        let (time, frame) = &one.map(wrap).0[0];
        let cuts = (0..frame.len()).map(|len| (*time, frame[..len].to_vec()));
        let summary = FrameList(cuts.collect()).summary();
        // A frame is recognised as RoCE once it includes the UDP ports.
        assert!(summary.roce_packets >= 4 + 12 + 8 + 4, "{name}");
        assert_eq!(summary.bad_icrc, 0, "{name}");
    }
}

#[test]
fn what_is_not_checked_is_counted_by_reason() {
    let mut frames = FrameList::default();
    frames.push_request(HOST_A, SEND, Psn::new(0), PayloadLen(1024));
    frames.push_request(HOST_A, SEND, Psn::new(1), PayloadLen(1024));
    let [(time, first), (_, second)] = frames.0.clone().try_into().unwrap();
    let changed = |at: usize, byte| [&first[..at], &[byte], &first[at + 1..]].concat();
    let mut merged = Packet::parse(&first).unwrap();
    let payload = [&first[54..], &second[42..second.len() - 4]].concat();
    merged.payload = &payload;
    let merged = merged.to_vec();
    let others = [
        [&merged[..merged.len() - 4], &second[second.len() - 4..]].concat(),
        first[..50].to_vec(),
        changed(39, 0),  // UDP length
        changed(21, 9),  // fragment offset
        changed(23, 6),  // IP protocol: TCP
        changed(23, 1),  // ICMP
        changed(23, 89), // OSPF
        changed(37, 1),  // UDP destination port
        changed(13, 6),  // EtherType: ARP
        [&MAC_ADDRESSES[..], &[0x88, 0x08, 1, 1]].concat(),
        [&MAC_ADDRESSES[..], &[0x88, 0xcc]].concat(),
        changed(12, 0x77),
        first[..20].to_vec(),
    ];
    frames.0.extend(others.map(|frame| (time, frame)));
    let output = frames.summary().to_string();
    for line in [
        "RoCE that was not checked: 1 cut within the headers, 1 merged by offload, 1 malformed",
        "Not RoCE: 1 ARP, 1 ICMP, 1 TCP, 1 UDP to other ports, 1 PFC or pause, 1 LLDP, \
         1 later IP fragments, 1 of other IP protocols, 1 of other EtherTypes, 1 unreadable",
        "No protocol violation in the 2 packets that could be checked.",
    ] {
        assert!(output.lines().any(|it| it == line), "{output}");
    }
    for nothing in [
        FrameList::default(),
        frames.map(|it| it[..it.len().min(44)].to_vec()),
    ] {
        assert_has(nothing.summary(), "Nothing was checked");
    }
}

#[test]
fn frames_of_an_unknown_link_type_are_counted() {
    let line = "editcap -T ieee-802-11 \"$1\" - | mergecap -a -w \"$2\" \"$1\" -";
    let mixed = crate::capture_with_rules(&[]).converted_by(line);
    let summary = analyse(&fs::read(mixed.path()).unwrap());
    assert_eq!(
        summary.other_frames[&OtherProtocol::UnknownLinkType],
        summary.frames / 2
    );
}

#[test]
fn a_block_with_a_wrong_length_or_option_is_still_read() {
    let capture = crate::capture_with_rules(&["drop rc count=1 name=XXXX"]);
    let bytes = fs::read(capture.path()).unwrap();
    let length_at =
        |at: usize| u32::from_le_bytes(*bytes[at + 4..].first_chunk().unwrap()) as usize;
    let first_packet = length_at(0) + length_at(length_at(0));
    let comment = bytes.windows(4).position(|it| it == b"XXXX").unwrap();
    for (at, byte) in [(first_packet + 24, 1), (comment, 0xff)] {
        let odd = [&bytes[..at], &[byte], &bytes[at + 1..]].concat();
        assert_eq!(analyse(&odd).roce_packets, analyse(&bytes).roce_packets);
    }
}

#[test]
fn endpoints_with_different_roce_versions_are_reported() {
    let mut v2 = FrameList::default();
    v2.push_request(HOST_B, SEND, Psn::new(0), PayloadLen(8));
    let mut v1 = FrameList::read(&sample_capture_path("rocev1"));
    assert!(!has_warning(&v1.summary(), "speaks"));
    v1.0.truncate(1);
    let summary = v1.merged_with(&v2, v1.0[0].0).summary();
    assert!(has_warning(
        &summary,
        "192.0.2.1 speaks RoCEv1 and 192.0.2.2 speaks RoCEv2"
    ));
    assert_eq!(summary.unchecked[&Unchecked::Rocev1], 1);

    let link_local = v1.map(|it| [&it[..22], &[0xfe, 0x80], &it[24..]].concat());
    assert!(has_warning(
        &link_local.merged_with(&v2, v1.0[0].0).summary(),
        "fe80:"
    ));
    let third_host = v2.edit_packets(|it| {
        it.envelope.source = [192, 0, 2, 3].into();
        it.envelope.ethernet.source.0[5] = 3;
    });
    assert!(!has_warning(
        &v1.merged_with(&third_host, v1.0[0].0).summary(),
        "speaks"
    ));
}

/// Asserts that `inspect` finds at least as many RoCE packets as tshark. Returns tshark's count.
#[track_caller]
fn assert_no_fewer_than_tshark(file: &Path, about: &str) -> usize {
    // tshark exits with 2 at a damaged frame, after listing the earlier frames.
    let listed = shell(
        "tshark -n -r \"$1\" -Y infiniband -T fields -e frame.number",
        &[file],
    );
    let tshark_count = listed.stdout.lines().count();
    if tshark_count > 0 {
        let our_count = inspect(file, &["--json"]).json()["roce_packets"].as_u64();
        assert!(
            our_count >= Some(tshark_count as u64),
            "{about}: {our_count:?}, and tshark {tshark_count}"
        );
    }
    tshark_count
}

#[test]
fn tshark_finds_no_more_packets_in_any_wrapping() {
    let (file, plain) = (
        tempfile::NamedTempFile::new().unwrap(),
        FrameList::of_rxe("reject"),
    );
    let wrapped = WRAPPINGS.iter().flat_map(|(_, wrap)| plain.map(wrap).0);
    fs::write(
        &file,
        FrameList(wrapped.collect()).to_pcap(DataLink::ETHERNET),
    )
    .unwrap();
    // tshark thus also confirms that the encapsulations are valid. It knows all but two: Linux's
    // VXLAN port, and Mellanox's mirror.
    let tshark_count = assert_no_fewer_than_tshark(file.path(), "wrapped");
    assert!(tshark_count >= (WRAPPINGS.len() - 2) * plain.summary().roce_packets as usize);
}

#[test]
#[ignore = "slow"]
fn tshark_finds_no_more_packets_in_any_form_of_any_capture() {
    let folder = tempfile::tempdir().unwrap();
    let [all, form] = ["all", "form"].map(|name| folder.path().join(name));
    let mut frames = FrameList::default();
    let cases = capture_paths_in(sample_capture_path("any").parent().unwrap());
    for file in real_capture_paths().iter().chain(&cases) {
        assert!(assert_no_fewer_than_tshark(file, &format!("{file:?}")) > 0);
        frames.0.extend(FrameList::read(file).0);
    }
    // tshark is slow to start, so all captures are merged into one before each form is made.
    for (name, wrap) in WRAPPINGS {
        fs::write(&all, frames.map(wrap).to_pcap(DataLink::ETHERNET)).unwrap();
        assert_no_fewer_than_tshark(&all, name);
    }
    for (frames, link) in [
        (frames.map(|it| [it, &[0; 4]].concat()), WITH_FCS),
        (frames.clone(), DataLink::ETHERNET),
    ] {
        fs::write(&all, frames.to_pcap(link)).unwrap();
        assert!(assert_no_fewer_than_tshark(&all, &format!("{link:?}")) > 0);
    }
    let formats = "pcap pcapng nsecpcap modpcap nokiapcap rh6_1pcap suse6_3pcap snoop k12text \
                   netmon1 netmon2 ngsniffer ngwsniffer_1_1 ngwsniffer_2_0 5views nettl \
                   visual lanalyzer commview-ncf";
    let lengths =
        [43, 50, 54, 64, 96, 128, 200].map(|it| [format!("-s {it}"), format!("-L -s {it}")]);
    let edits = [
        "-C -4",
        "-L -C -4",
        "-C 14 -T rawip",
        "-L -C 14 -T rawip4",
        "-L -C 10 -T null",
        "-d",
        "-t -1",
        "-E 0.01 -o 42 --seed 1",
    ];
    let edits = (formats.split(' ').map(|it| format!("-F {it}")))
        .chain(lengths.into_iter().flatten())
        .chain(edits.map(String::from));
    let lines = edits.map(|it| format!("editcap {it} \"$1\" \"$2\"")).chain(
        [
            "mergecap -w \"$2\" \"$1\" \"$1\"",
            "mergecap -a -F pcap -w \"$2\" \"$1\" \"$1\"",
            "editcap -t 1 \"$1\" - | mergecap -I none -w \"$2\" \"$1\" -",
            "editcap -C 14 -T rawip \"$1\" - | mergecap -w \"$2\" \"$1\" -",
            "(editcap \"$1\" -; editcap \"$1\" -) | gzip >\"$2\"",
        ]
        .map(String::from),
    );
    for line in lines {
        shell(&line, &[&all, &form]).exited(0);
        assert!(assert_no_fewer_than_tshark(&form, &line) > 0, "{line}");
    }
}
