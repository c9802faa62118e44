//! Handshakes, their failures, and what dropping a handle does.

use std::time::Duration;

use rockfall::{ConnectOptions, ErrorKind, Options, QpState, QpType, Simulator, WcStatus, Work};

use crate::{LibraryEnd, PORT, TIMEOUT, accept, connect, two_ends};

fn connect_error(connection: &rockfall::Connection) -> ErrorKind {
    connection.wait_established(TIMEOUT).unwrap_err().kind()
}

#[test]
fn private_data_arrives_both_ways_and_a_disconnect_stops_both_qps() {
    let (_sim, a, b) = two_ends(QpType::Rc);
    let listener = b.device.listen(PORT).unwrap();
    let active = a.start_connect(&b, &ConnectOptions::new().private_data(b"may I"));
    let request = listener.wait(TIMEOUT).unwrap();
    assert_eq!(
        (request.peer(), &request.private_data()[..6]),
        (a.device.ip(), &b"may I\0"[..])
    );
    let passive = request
        .accept(&b.qp, &ConnectOptions::new().private_data(b"yes"))
        .unwrap();
    active.wait_established(TIMEOUT).unwrap();
    assert!(active.private_data().unwrap().starts_with(b"yes\0"));

    b.qp.post_recv(1, &[]).unwrap();
    active.disconnect().unwrap();
    passive.wait_closed(TIMEOUT).unwrap();
    passive.disconnect().unwrap();
    active.wait_closed(TIMEOUT).unwrap();
    assert_eq!(b.cq.wait(TIMEOUT).unwrap().status, WcStatus::Flushed);
    assert_eq!(a.qp.state(), Ok(QpState::Error));
}

#[test]
fn each_kind_of_rejection_has_its_reason() {
    let (_sim, a, b) = two_ends(QpType::Rc);
    let connection = a.start_connect(&b, &ConnectOptions::new());
    assert_eq!(connect_error(&connection), ErrorKind::Rejected(8));

    let (_sim, a, b) = two_ends(QpType::Rc);
    let listener = b.device.listen(PORT).unwrap();
    let connection = a.start_connect(&b, &ConnectOptions::new());
    listener.wait(TIMEOUT).unwrap().reject(b"busy").unwrap();
    assert_eq!(connect_error(&connection), ErrorKind::Rejected(28));
    assert!(connection.private_data().unwrap().starts_with(b"busy"));

    let (sim, a, b) = two_ends(QpType::Rc);
    let listener = b.device.listen(PORT).unwrap();
    let connection = a.start_connect(&b, &ConnectOptions::new());
    sim.advance(Duration::from_millis(1));
    drop(listener);
    assert_eq!(connect_error(&connection), ErrorKind::Rejected(28));
}

#[test]
fn an_unanswered_request_is_tried_16_times_in_74_seconds() {
    let (sim, a, b) = two_ends(QpType::Rc);
    let rule = b.add_rule("drop cm.req");
    let connection = a.start_connect(&b, &ConnectOptions::new());
    assert_eq!(connect_error(&connection), ErrorKind::Unreachable);
    assert_eq!(b.device.hits(&rule), Ok(16));
    assert_eq!(sim.elapsed().as_secs_f64().round(), 74.0);
}

#[test]
fn a_rep_with_depths_beyond_the_qps_limit_fails_the_connect() {
    let (_sim, a, b) = two_ends(QpType::Rc);
    a.add_rule("set cm.rep responder-resources=200 initiator-depth=200");
    let listener = b.device.listen(PORT).unwrap();
    let connection = a.start_connect(&b, &ConnectOptions::new().read_depth(200));
    let request = listener.wait(TIMEOUT).unwrap();
    let _accepted = request.accept(&b.qp, &ConnectOptions::new()).unwrap();
    assert_eq!(connect_error(&connection), ErrorKind::Rejected(3));
}

#[test]
fn data_establishes_a_connection_whose_rtu_was_lost() {
    let (sim, a, b) = two_ends(QpType::Rc);
    a.add_rule("drop cm.rtu");
    let (listener, options) = (b.device.listen(PORT).unwrap(), ConnectOptions::new());
    let active = a.start_connect(&b, &options);
    b.qp.post_recv(1, &[]).unwrap();
    let passive = accept(&listener, &b.qp, &options);
    active.wait_established(TIMEOUT).unwrap();
    a.qp.post_send(1, &Work::send(&[])).unwrap();
    passive.wait_established(TIMEOUT).unwrap();
    assert!(sim.elapsed() < Duration::from_millis(1));
}

#[test]
fn dropping_a_connection_tells_the_peer() {
    let (_sim, a, b) = two_ends(QpType::Rc);
    let [active, passive] = connect(&a, &b, &ConnectOptions::new());
    drop(passive);
    assert_eq!(active.wait_closed(TIMEOUT), Ok(()));
}

#[test]
fn a_handle_from_before_a_reboot_cannot_reach_a_new_object_with_its_number() {
    let (sim, a, b) = two_ends(QpType::Rc);
    let listener = b.device.listen(PORT).unwrap();
    b.add_rule("reboot qpns=same");
    sim.advance(Duration::from_secs(1));
    assert_eq!(b.qp.state().unwrap_err().kind(), ErrorKind::Rebooted);

    let options = ConnectOptions::new();
    let qp = b
        .device
        .create_qp(QpType::Rc, &b.device.create_cq(1).unwrap(), 1)
        .unwrap();
    assert_eq!(qp.qpn(), b.qp.qpn());
    let connection = a.start_connect(&b, &options);
    drop(b.qp);
    let _accepted = accept(&listener, &qp, &options);
    assert_eq!(connection.wait_established(TIMEOUT), Ok(()));
}

#[test]
fn requests_beyond_the_limit_are_refused_while_a_connection_goes_on() {
    const FILL_BYTE: u8 = 0;
    let sim = Simulator::new();
    let a = LibraryEnd::new(&sim, &Options::new("2001:db8::1/64"), QpType::Rc, FILL_BYTE);
    let b = LibraryEnd::new(
        &sim,
        &Options::new("2001:db8::2/64").max_handshakes(3),
        QpType::Rc,
        FILL_BYTE,
    );
    let options = ConnectOptions::new();
    let _connections = connect(&a, &b, &options);

    let _listener = b.device.listen(PORT).unwrap();
    let start_connect = |_| {
        let qp = a.device.create_qp(QpType::Rc, &a.cq, 1).unwrap();
        qp.connect((b.device.ip(), PORT).into(), &options).unwrap()
    };
    let flood: Vec<_> = (0..10).map(start_connect).collect();
    sim.advance(Duration::from_secs(1));
    let outcome =
        |it: &rockfall::Connection| it.wait_established(Duration::ZERO).unwrap_err().kind();
    let outcomes: Vec<_> = flood.iter().map(outcome).collect();
    assert_eq!(outcomes[..3], [ErrorKind::TimedOut; 3]);
    assert_eq!(outcomes[3..], [ErrorKind::Rejected(3); 7]);

    a.qp.post_send(1, &Work::write(&[], b.memory.remote_addr(0)))
        .unwrap();
    assert_eq!(a.cq.wait(TIMEOUT).unwrap().status, WcStatus::Success);
}
