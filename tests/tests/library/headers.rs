//! tshark reads our capture, and finds the values that the program asked for.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rockfall::{ConnectOptions, Options, QpType, RemoteAddr, Simulator, Work};
use rockfall_tests::tshark::{count, fields, number};
use tempfile::TempDir;

use crate::{LibraryEnd, PORT, TIMEOUT, connect};

/// Connects, posts work and disconnects. Returns the two QP numbers and the work's remote address.
fn capture_exchange(path: &Path, seed: u64, rule: Option<&str>) -> ([u64; 2], RemoteAddr) {
    let sim = Simulator::new();
    let options = |ip| Options::new(ip).vlan(100).seed(seed);
    let a = LibraryEnd::new(&sim, &options("192.0.2.1/24").pcap(path), QpType::Rc, b'a');
    let mut b = LibraryEnd::new(&sim, &options("192.0.2.2/24"), QpType::Rc, b'b');
    b.qp = b.device.create_qp(QpType::Rc, &b.cq, 16).unwrap();
    rule.map(|rule| a.add_rule(rule));
    let timeout = Some(Duration::from_millis(67));
    let asked = ConnectOptions::new()
        .read_depth(3)
        .retry_count(6)
        .rnr_retry_count(5);
    let [connection, _] = &connect(&a, &b, &asked.ack_timeout(timeout));

    let (slice, target) = (
        |len| a.memory.slice(..len).unwrap(),
        b.memory.remote_addr(64),
    );
    b.qp.post_recv(1, &[b.memory.slice(..).unwrap()]).unwrap();
    for work in [
        Work::send(&[slice(5)]).immediate(0xc0ffee),
        Work::write(&[slice(2500)], target),
        Work::read(&[slice(1500)], target),
        Work::compare_swap(slice(8), target, 11, 22),
    ] {
        a.qp.post_send(1, &work).unwrap();
        a.cq.wait(TIMEOUT).unwrap();
    }
    connection.disconnect().unwrap();
    connection.wait_closed(TIMEOUT).unwrap();
    a.device.close().unwrap();
    ([a.qp.qpn().into(), b.qp.qpn().into()], target)
}

/// The named InfiniBand fields, as numbers, of each frame that has the first of those fields.
fn numeric_fields<const N: usize>(path: &Path, prefix: &str, names: [&str; N]) -> Vec<[u64; N]> {
    let names = names.map(|name| format!("infiniband.{prefix}.{name}"));
    let rows = fields(path, &names[0], names.each_ref().map(String::as_str));
    rows.into_iter()
        .map(|row| row.map(|it| number(&it)))
        .collect()
}

#[test]
fn tshark_decodes_the_values_that_the_program_asked_for() {
    let folder = TempDir::new().unwrap();
    let path = &folder.path().join("capture.pcapng");
    let seed = 1;
    let ([a, b], target) = capture_exchange(path, seed, None);
    assert_eq!(count(path, "_ws.malformed || !(vlan.id == 100)"), 0);

    let req = [
        "localqpn",
        "serviceid.dport",
        "responderres",
        "initdepth",
        "retrcount",
        "rnrretrcount",
        "pppmtu",
        "prim_localacktout",
        "startpsn",
    ];
    let [[ref asked @ .., reply_psn]] = numeric_fields(path, "cm.req", req)[..] else {
        panic!()
    };
    assert_eq!(*asked, [a, PORT.into(), 3, 3, 6, 5, 3, 14]);
    let rep = [
        "localqpn",
        "respres",
        "initdepth",
        "rnrretrcount",
        "startpsn",
    ];
    let [[ref granted @ .., first_psn]] = numeric_fields(path, "cm.rep", rep)[..] else {
        panic!()
    };
    assert_eq!(*granted, [b, 3, 3, 5]);
    assert_ne!(reply_psn, first_psn);
    let addresses = [
        "infiniband.cm.req.ip_cm.sip4",
        "infiniband.cm.req.ip_cm.dip4",
    ];
    assert_eq!(
        fields(path, addresses[0], addresses),
        [["192.0.2.1", "192.0.2.2"]]
    );
    let cm_messages = [0x10, 0x13, 0x14, 0x15, 0x16].map(|attribute| [attribute]);
    assert_eq!(numeric_fields(path, "mad", ["attributeid"]), cm_messages);

    let mut packets = numeric_fields(path, "bth", ["opcode", "destqp", "psn"]);
    packets.retain(|&[_, qpn, _]| qpn != 1);
    let expected = [
        (5, b, 0),  // SEND Only with Immediate
        (17, a, 0), // ACK
        (6, b, 1),  // WRITE First, then Middle and Last
        (7, b, 2),
        (8, b, 3),
        (17, a, 3),
        (12, b, 4), // READ Request
        (13, a, 4), // READ Response First, then Last
        (15, a, 5),
        (19, b, 6), // Compare and Swap
        (18, a, 6), // ATOMIC ACK
    ];
    assert_eq!(
        packets,
        expected.map(|(opcode, qpn, n)| [opcode, qpn, (first_psn + n) % (1 << 24)])
    );
    let (addr, rkey) = (target.addr, target.rkey.into());
    let extents = numeric_fields(path, "reth", ["dmalen", "va", "r_key"]);
    assert_eq!(extents, [[2500, addr, rkey], [1500, addr, rkey]]);
    assert_eq!(
        numeric_fields(path, "atomiceth", ["cmpdt", "swapdt"]),
        [[11, 22]]
    );
    assert_eq!(
        numeric_fields(path, "aeth", ["msn"]).concat(),
        [1, 2, 3, 3, 4]
    );
    assert_eq!(
        count(
            path,
            "infiniband.immdt == 00:c0:ff:ee && infiniband.bth.padcnt == 3"
        ),
        1
    );
}

#[test]
fn one_seed_gives_one_capture_and_another_seed_another() {
    let folder = TempDir::new().unwrap();
    let capture = |seed| {
        let path = folder.path().join("capture.pcapng");
        capture_exchange(&path, seed, Some("drop rc chance=20%"));
        fs::read(path).unwrap()
    };
    assert!(capture(1) == capture(1));
    assert!(capture(1) != capture(2));
}
