//! Work requests, and the mistakes that a program can make with them.

use std::time::Duration;

use rockfall::{
    Access, ConnectOptions, Device, Endpoint, ErrorKind, Options, QpState, QpType, RemoteAddr,
    WcOpcode, WcStatus, Work,
};

use crate::{LibraryEnd, TIMEOUT, connect, two_ends};

fn post_and_wait(end: &LibraryEnd, work: &Work) -> WcStatus {
    end.qp.post_send(7, work).unwrap();
    let completion = end.cq.wait(TIMEOUT).unwrap();
    assert_eq!((completion.id, completion.qpn), (7, end.qp.qpn()));
    completion.status
}

#[test]
fn every_kind_of_work_moves_its_bytes() {
    let (_sim, a, b) = two_ends(QpType::Rc);
    let _connections = connect(&a, &b, &ConnectOptions::new());
    let slice = |range| a.memory.slice(range).unwrap();

    a.memory.write(0, b"one two").unwrap();
    b.qp.post_recv(1, &[b.memory.slice(..100).unwrap()])
        .unwrap();
    let send = Work::send(&[slice(4..7), slice(0..3)]).immediate(9);
    assert_eq!(post_and_wait(&a, &send), WcStatus::Success);
    let received = b.cq.poll().unwrap().unwrap();
    assert_eq!(
        (received.opcode, received.len, received.immediate),
        (WcOpcode::Recv, 6, Some(9))
    );
    assert_eq!(b.memory.read(..7).unwrap(), b"twooneb");

    let write = Work::write(&[slice(100..3100)], b.memory.remote_addr(1000));
    a.qp.post_send(1, &write.unsignalled()).unwrap();
    let read = Work::read(&[slice(5000..5004)], b.memory.remote_addr(3998)).fenced();
    assert_eq!(post_and_wait(&a, &read), WcStatus::Success);
    assert_eq!(a.memory.read(5000..=5003).unwrap(), b"aabb");

    let word = b.memory.remote_addr(8000);
    b.memory.write(8000, &40_u64.to_ne_bytes()).unwrap();
    post_and_wait(&a, &Work::fetch_add(slice(0..8), word, 2));
    post_and_wait(&a, &Work::compare_swap(slice(0..8), word, 42, 5));
    assert_eq!(a.memory.read(..8).unwrap(), 42_u64.to_ne_bytes());
    assert_eq!(b.memory.read(8000..8008).unwrap(), 5_u64.to_ne_bytes());
}

#[test]
fn qps_paired_without_the_cm_carry_a_send_across_the_psn_wrap() {
    for kind in [QpType::Rc, QpType::Uc] {
        let (_sim, a, b) = two_ends(kind);
        let endpoint = |end: &LibraryEnd| Endpoint {
            ip: end.device.ip(),
            qpn: end.qp.qpn(),
            psn: 0xff_fffe,
        };
        a.qp.pair(0xff_fffe, endpoint(&b), &ConnectOptions::new())
            .unwrap();
        b.qp.pair(0xff_fffe, endpoint(&a), &ConnectOptions::new())
            .unwrap();
        b.qp.post_recv(1, &[b.memory.slice(..).unwrap()]).unwrap();
        post_and_wait(&a, &Work::send(&[a.memory.slice(..).unwrap()]));
        assert_eq!(b.cq.wait(TIMEOUT).unwrap().len, 8192);
        assert_eq!(b.memory.read(..).unwrap(), [b'a'; 8192]);
    }
}

#[test]
fn a_datagram_reaches_another_device_and_its_own() {
    let (_sim, a, b) = two_ends(QpType::Ud);
    for end in [&a, &b] {
        end.qp.activate(0x1234).unwrap();
        end.qp
            .post_recv(1, &[end.memory.slice(..100).unwrap()])
            .unwrap();
    }
    a.memory.write(200, b"hi").unwrap();
    for end in [&b, &a] {
        let datagram = Work::send(&[a.memory.slice(200..202).unwrap()]).unsignalled();
        a.qp.post_send(2, &datagram.to(end.device.ip(), end.qp.qpn(), 0x1234))
            .unwrap();
        let received = end.cq.wait(TIMEOUT).unwrap();
        assert_eq!((received.len, received.source_qpn), (42, Some(a.qp.qpn())));
        assert_eq!(end.memory.read(40..42).unwrap(), b"hi");
    }
}

#[test]
fn the_peer_cannot_access_a_dropped_region() {
    let (_sim, a, b) = two_ends(QpType::Rc);
    let _connections = connect(&a, &b, &ConnectOptions::new());
    let gone: RemoteAddr = b
        .device
        .register(vec![0; 8], Access::READ_WRITE)
        .unwrap()
        .remote_addr(0);
    let write = Work::write(&[a.memory.slice(..8).unwrap()], gone);
    assert_eq!(post_and_wait(&a, &write), WcStatus::RemoteAccess);
    assert_eq!(a.qp.state(), Ok(QpState::Error));
}

#[test]
fn total_loss_exceeds_the_retries_or_stalls_a_qp_with_no_ack_timeout() {
    let (_sim, a, b) = two_ends(QpType::Rc);
    let _connections = connect(&a, &b, &ConnectOptions::new().retry_count(2));
    let rule = b.add_rule("drop rc");
    assert_eq!(post_and_wait(&a, &Work::send(&[])), WcStatus::RetryExceeded);
    assert_eq!(b.device.hits(&rule), Ok(3));
    assert_eq!(a.device.counters()["retry_exceeded_err"], 1);

    let (_sim, a, b) = two_ends(QpType::Rc);
    let _connections = connect(&a, &b, &ConnectOptions::new().ack_timeout(None));
    b.add_rule("drop rc");
    a.qp.post_send(1, &Work::send(&[])).unwrap();
    let error = a.cq.wait(TIMEOUT).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stalled);
    assert!(error.to_string().contains("192.0.2.1: QP 0x11"), "{error}");
}

#[test]
fn a_wait_with_no_work_pending_takes_its_whole_timeout() {
    let (sim, a, _b) = two_ends(QpType::Rc);
    let kind = |timeout| a.cq.wait(timeout).unwrap_err().kind();
    assert_eq!(kind(Duration::from_secs(5)), ErrorKind::TimedOut);
    assert_eq!(kind(Duration::MAX), ErrorKind::TimedOut);
    assert_eq!(sim.elapsed(), Duration::from_secs(5));
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let (sim, a, b) = two_ends(QpType::Rc);
    let read = Work::read(&[], b.memory.remote_addr(0));
    let add = |options: Options| sim.add_device(&options).err();
    let new = || Options::new("192.0.2.9/24");
    let refusals = [
        (
            a.memory.slice(8000..8193).err(),
            "8000..8193 is not within the region's 8192 bytes",
        ),
        (a.memory.write(8192, b"x").err(), "8193"),
        (a.qp.post_send(1, &read).err(), "move it to RTS"),
        (
            a.qp.post_send(1, &read.immediate(1)).err(),
            "only a send or a write",
        ),
        (
            a.device.create_qp(QpType::Rc, &b.cq, 1).err(),
            "belongs to another device",
        ),
        (a.device.hits("nothing").err(), "no rule named"),
        (
            add(Options::new("192.0.2.1/24")),
            "has a device at 192.0.2.1",
        ),
        (add(Options::new("192.0.2.9")), "prefix length"),
        (
            add(Options::new("224.0.0.1/8")),
            "not the address of one host",
        ),
        (add(new().mtu(100)), "the Ethernet MTU is 100"),
        (add(new().vlan(4095)), "from 1 to 4094"),
        (add(new().gateway([10, 0, 0, 1].into())), "gateway 10.0.0.1"),
        (add(new().pcap("unused")), "first device"),
        (Device::open("tcp", &new()).err(), "udp"),
    ];
    for (error, cause) in refusals {
        let error = error.expect(cause);
        assert_eq!(error.kind(), ErrorKind::Refused);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
