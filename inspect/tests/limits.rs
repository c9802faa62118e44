//! Just inside and just outside each limit on what is read from a log or a capture.

use std::time::Duration;

use rockfall_fault::Touch;
use rockfall_inspect::capture::{Analysis, CapturedFrame, Summary, analyse};
use rockfall_inspect::kernel_log::{FindingKind, read_pasted};
use rockfall_wire::{Bth, Deth, Envelope, Ethernet, Headers, Opcode, Packet, Path, Psn, Qkey, Qpn};

#[derive(Clone, Copy, PartialEq)]
enum Damage {
    None,
    Unexplained,
    ByRule,
}

/// A UD packet to a QP that depends on `connection`. The analysis counts each such QP as one
/// connection.
fn datagram(connection: u32) -> Vec<u8> {
    let path = Path::new([192, 0, 2, 1].into(), [192, 0, 2, 2].into());
    let qpn = Qpn::new(2 + connection);
    let mut headers = Headers::new(Bth::new(Opcode::UD_SEND, qpn, Psn::new(0)));
    headers.deth = Some(Deth::new(Qkey(1), qpn));
    let packet = Packet {
        envelope: Envelope::new(Ethernet::local_for(&path), &path, 49_152),
        headers,
        payload: &[],
    };
    packet.to_vec()
}

fn summary(datagrams: impl IntoIterator<Item = (u32, Damage)>) -> Summary {
    let mut analysis = Analysis::default();
    for (number, (connection, damage)) in (1..).zip(datagrams) {
        let mut frame = datagram(connection);
        *frame.last_mut().unwrap() ^= u8::from(damage != Damage::None);
        analysis.see(&CapturedFrame {
            number,
            time: Duration::from_secs(number),
            frame: &frame,
            captured: frame.len(),
            direction: None,
            rule: (damage == Damage::ByRule).then_some(("flip", Touch::Altered)),
        });
    }
    analysis.finish(Vec::new())
}

#[test]
fn the_oldest_connection_is_closed_to_follow_one_more() {
    for (count, packets) in [(65_536, 2), (65_537, 1)] {
        let summary = summary((0..count).chain([0]).map(|it| (it, Damage::None)));
        assert_eq!(summary.connections[0].traffic[0].packets, packets);
    }
}

#[test]
fn connections_past_those_listed_are_counted_and_checked() {
    let valid = (0..100_000).map(|it| (it, Damage::None));
    let summary = summary(valid.chain([(100_000, Damage::Unexplained)]));
    assert_eq!(summary.connections.len(), 100_000);
    assert_eq!(summary.connections_omitted, 1);
    assert_eq!(summary.violations[0].frame, 100_001);
}

#[test]
fn violations_past_those_listed_are_counted() {
    for (connections, per_qp, listed, omitted) in [
        (1, 5, 5, 0),
        (1, 6, 5, 1),
        (1000, 1, 1000, 0),
        (1001, 1, 1000, 1),
    ] {
        let all = (0..connections).flat_map(|it| vec![(it, Damage::Unexplained); per_qp]);
        let summary = summary(all);
        assert_eq!(
            (summary.violations.len(), summary.violations_omitted),
            (listed, omitted)
        );
    }
}

/// Only a violation that no rule caused fails a run, so that violation must be listed.
#[test]
fn violations_caused_by_rules_do_not_displace_an_endpoints_violation() {
    let by_rule = (0..1500).map(|it| (it, Damage::ByRule));
    let summary = summary(by_rule.chain([(1500, Damage::Unexplained)]));
    assert_eq!(summary.violations_omitted, 501);
    let last = &summary.violations[999];
    assert_eq!((last.frame, &last.rule), (1501, &None));
}

#[test]
fn a_thousand_findings_of_a_kind_are_kept_whichever_line_gives_the_kind() {
    let asleep = "Call Trace:\n schedule+0x1/0x2\n f+0x1/0x2\n";
    let task = "task:a state:D stack:0 pid:1\n";
    let hung = "INFO: task a:1 blocked for more than 120 seconds.\n";
    for (report, kind) in [
        (format!("{task}{asleep}"), FindingKind::BlockedTask),
        (format!("{hung}{task}{asleep}"), FindingKind::HungTask),
        (
            format!("{task}Call Trace:\n f+0x1/0x2\nCR2: 0\n"),
            FindingKind::Oops,
        ),
    ] {
        let reports = (0..1100).map(|n| report.replace(" f+", &format!(" f{n}+")));
        let log = String::from_iter(reports) + "Kernel panic - not syncing: last\n";
        let (log, _) = read_pasted(log.as_bytes());
        assert_eq!(log.left_out, 100);
        let findings = log.findings;
        let kinds = Vec::from_iter(findings.iter().map(|it| it.kind));
        let expected = [vec![kind; 1000], vec![FindingKind::Panic]].concat();
        assert!(kinds == expected, "{kind}: {} findings", kinds.len());
        assert!(findings[999].mentions("f999"));
    }
}

fn pcapng_block(kind: u32, words: &[u32], rest: &[u8]) -> Vec<u8> {
    let mut body = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    body.extend(rest);
    body.resize(body.len().next_multiple_of(4), 0);
    let length = (body.len() as u32 + 12).to_le_bytes();
    [&kind.to_le_bytes()[..], &length, &body, &length].concat()
}

#[test]
fn a_capture_is_read_until_it_exceeds_the_limit_on_interfaces() {
    let section = pcapng_block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0], &[]);
    let frame = datagram(0);
    let length = frame.len() as u32;
    let packet = pcapng_block(6, &[0, 0, 0, length, length], &frame); // Enhanced Packet
    let plain = pcapng_block(1, &[1, 0], &[]); // Interface Description, of Ethernet
    // 64 KiB: a comment, and the end of the options.
    let comment = [vec![b'x'; 65_508], vec![0; 4]].concat();
    let commented = pcapng_block(1, &[1, 0, 65_508 << 16 | 1], &comment);
    for (interface, count, frames, warning) in [
        (&plain, 4096, 4096, None),
        (&plain, 4097, 4096, Some("more than 4096 interfaces")),
        (&commented, 64, 64, None),
        (&commented, 65, 64, Some("more than 4 MiB")),
    ] {
        let rest = [&interface[..], &packet].concat().repeat(count);
        let summary = analyse(&[&section[..], &rest].concat()[..]).unwrap();
        assert_eq!(summary.frames, frames);
        let stop = summary.warnings.iter().find(|it| it.contains("interfaces"));
        assert_eq!(stop.is_some(), warning.is_some(), "{stop:?}");
        assert!(
            stop.zip(warning)
                .is_none_or(|(it, words)| it.contains(words))
        );
    }
}
