//! From the REQ to the RTU.

use std::time::Duration;

use rockfall_cm::*;
use rockfall_wire::mad::cm::Kind::*;
use rockfall_wire::mad::cm::{
    AprStatus, Kind, LOCAL_COMM_ID, REMOTE_COMM_ID, TransportType, apr, mra, rej, req,
};
use rockfall_wire::mad::{TooLong, header};
use rockfall_wire::{AckTimeout, Gid, Mtu, Path, Psn};

use crate::pair::*;

#[test]
fn both_ends_agree_on_their_qps() {
    let mut pair = GsiPair::new();
    let ece = Ece {
        vendor_id: 0x15b3,
        options: 7,
    };
    let mut connect = Connect {
        mtu: Some(Mtu::Mtu512),
        ack_timeout: AckTimeout::from_code(14),
        retry_count: 3,
        source_port: Some(4000),
        qp_type: ConnectedQpType::Uc,
        ..pair.default_connect()
    };
    connect.path.traffic_class = 0x68;
    connect.param = ConnParam {
        starting_psn: Some(Psn::new(100)),
        responder_resources: 4,
        initiator_depth: 8,
        rnr_retry_count: 1,
        ece,
        private_data: pattern(56),
        ..connect.param
    };
    pair.client.connect(pair.now, &connect).unwrap();
    pair.exchange();
    let request = next_event!(pair.server, GsiEvent::Request(request) => request);
    assert_eq!(
        (&request.peer, request.qp_type),
        (&connect.param, ConnectedQpType::Uc)
    );
    assert_eq!(request.ip.unwrap().source.to_string(), "192.0.2.1:4000");

    let param = ConnParam {
        starting_psn: Some(Psn::new(200)),
        responder_resources: 6,
        rnr_retry_count: 2,
        ece,
        private_data: pattern(196),
        ..ConnParam::new(SERVER_QP)
    };
    let server = pair.server.accept(pair.now, request.id, &param).unwrap();
    pair.exchange();
    let reply = next_event!(pair.client, GsiEvent::Reply(reply) => reply);
    assert_eq!(
        reply.peer,
        ConnParam {
            initiator_depth: 4,
            ..param
        }
    );
    let client = Agreement {
        qpn: CLIENT_QP,
        path: connect.path,
        path_mtu: Mtu::Mtu512,
        dest_qpn: SERVER_QP,
        rq_psn: Psn::new(100),
        sq_psn: Psn::new(200),
        max_dest_rd_atomic: 4,
        max_rd_atomic: 6,
        timeout: connect.ack_timeout,
        retry_cnt: 3,
        rnr_retry: 2,
    };
    let mirrored = Agreement {
        qpn: SERVER_QP,
        path: Path {
            traffic_class: 0x68,
            ..pair.server.path
        },
        dest_qpn: CLIENT_QP,
        rq_psn: client.sq_psn,
        sq_psn: client.rq_psn,
        max_dest_rd_atomic: 6,
        max_rd_atomic: 4,
        rnr_retry: 1,
        ..client
    };
    assert_eq!((reply.agreement, server), (client, mirrored));
    assert_eq!(pair.take_logged_kinds(), [Req, Rep, Rtu]);
    assert_eq!(pair.client.timers() + pair.server.timers(), 0);
}

#[test]
fn a_service_without_a_port_has_all_the_private_data() {
    let mut pair = GsiPair::new();
    let mut connect = Connect {
        service: ServiceId(0x1000_0000_0000_0042),
        ..pair.default_connect()
    };
    connect.param.private_data = pattern(92);
    pair.server.listen(connect.service).unwrap();
    pair.client.connect(pair.now, &connect).unwrap();
    pair.exchange();
    next_event!(pair.server, GsiEvent::Request(Request { ip: None, peer, .. }) if peer.private_data == pattern(92));
}

#[test]
fn an_unanswered_req_is_sent_16_times_in_74_seconds() {
    let mut pair = GsiPair::new();
    pair.lose_if(|_| true);
    let id = pair.connect();
    pair.run_for_ms(73_727);
    assert_eq!(
        (pair.take_logged_kinds(), pair.client.take_events()),
        (vec![Req; 16], vec![])
    );
    pair.run_for_ms(1);
    pair.client.expect_events(&[GsiEvent::Unreachable { id }]);
    assert_eq!(pair.take_logged_kinds(), [Rej]);
    pair.assert_ends_clean();
}

#[test]
fn any_one_message_of_the_handshake_may_be_lost() {
    for (lost, expected) in [
        (Req, &[Req, Req, Rep, Rtu][..]),
        (Rep, &[Req, Rep, Rep, Rtu]),
        (Rtu, &[Req, Rep, Rtu, Rep, Rtu]),
    ] {
        let mut pair = GsiPair::new();
        pair.lose(lost, 1);
        let client = pair.connect();
        pair.run_for_ms(if lost == Req { 4608 } else { 0 }); // Until the REQ's first retry.
        let server = next_event!(pair.server, GsiEvent::Request(request) => request.id);
        pair.accept(server);
        pair.run_until_idle();
        assert_eq!(pair.take_logged_kinds(), expected);
        assert_eq!(
            pair.client.take_events()[1..],
            [GsiEvent::Established { id: client }]
        );
        pair.server.expect_established(server);
    }
}

#[test]
fn the_passive_side_repeats_its_rep_as_the_req_told_it_to() {
    let mut pair = GsiPair::new();
    let timing = CmTiming {
        own_response_timeout: CmTimeout::from_code(14),
        retries: 2,
        ..CmTiming::default()
    };
    let (client, server) = pair.connect_until_request(&Connect {
        timing,
        ..pair.default_connect()
    });
    pair.lose(Rtu, usize::MAX);
    pair.accept(server);
    pair.run_for_ms(3 * 64 - 1); // Three tries of 64 ms.
    pair.server.expect_events(&[]);
    pair.run_for_ms(1);
    pair.server
        .expect_events(&[GsiEvent::Unreachable { id: server }]);
    assert_eq!(
        pair.take_logged_kinds(),
        [Req, Rep, Rtu, Rep, Rtu, Rep, Rtu, Rej]
    );
    let last = pair.client.take_events().pop().unwrap();
    assert!(
        matches!(last, GsiEvent::Rejected { id, reason: RejectReason::TIMEOUT, .. } if id == client)
    );
    pair.assert_ends_clean();
}

#[test]
fn establishing_before_the_rtu_raises_one_event() {
    let mut pair = GsiPair::new();
    let (client, server) = pair.request_with_manual_rtu();
    pair.accept(server);
    pair.server.establish(server).unwrap();
    assert_eq!(pair.server.timers(), 0);
    pair.client.establish(client).unwrap();
    pair.exchange();
    pair.server.establish(server).unwrap();
    pair.server.expect_established(server);
    assert_eq!(pair.take_logged_kinds(), [Req, Rep, Rtu]);
}

#[test]
fn an_mra_delays_the_retries_of_a_req_and_of_a_rep() {
    let mut pair = GsiPair::new();
    let service_timeout = CmTimeout::from_code(26);
    let (client, server) = pair.request_with_manual_rtu();
    pair.server.mra(server, service_timeout).unwrap();
    pair.run_for_ms(262_000);
    pair.client.expect_events(&[GsiEvent::Delayed {
        id: client,
        service_timeout,
    }]);
    pair.accept(server);
    pair.client.mra(client, service_timeout).unwrap();
    pair.run_for_ms(262_000);
    pair.server.expect_events(&[GsiEvent::Delayed {
        id: server,
        service_timeout,
    }]);
    pair.client.establish(client).unwrap();
    pair.exchange();
    pair.server.expect_established(server);
    assert_eq!(pair.take_logged_kinds(), [Req, Mra, Rep, Mra, Rtu]);
}

#[test]
fn an_application_that_never_answers_causes_mras_but_the_peer_still_gives_up() {
    let mut pair = GsiPair::new();
    let (client, server) = pair.connect_until_request(&pair.default_connect());
    assert!(
        pair.server.outstanding()[0]
            .ends_with("with 192.0.2.1 waits for the application to accept it")
    );
    pair.run_until_idle();
    assert_eq!(pair.log[2].get(mra::SERVICE_TIMEOUT).code(), 24);
    assert_eq!(
        pair.now.since_start(),
        Duration::from_millis(4608 + 15 * (65_536 + 512))
    );
    assert_eq!(
        pair.client.take_events()[1..],
        [GsiEvent::Unreachable { id: client }]
    );
    next_event!(pair.server, GsiEvent::Rejected { id, reason: RejectReason::TIMEOUT, .. } if id == server);
    pair.assert_ends_clean();
}

#[test]
fn a_req_that_the_port_cannot_serve_is_rejected_with_its_reason() {
    let mut pair = GsiPair::new();
    let good = pair.stateless_req(1);
    let req = || good.clone();
    for (bad, reason) in [
        (req().with(req::SERVICE_ID, ServiceId(9)), 8), // Invalid service id.
        (req().with(req::TRANSPORT_TYPE, TransportType(2)), 9), // Invalid transport.
        (req().with(req::EXTENDED_TRANSPORT_TYPE, 1), 9),
        (req().with(req::PRIMARY.remote_gid, Gid([1; 16])), 12), // Invalid GID.
        (req().with(req::PRIMARY.local_gid, Gid([1; 16])), 12),
        (req().with(req::PATH_MTU, 0), 26), // Invalid MTU.
        (req().with(req::PATH_MTU, Mtu::Mtu2048.code()), 26),
        (req().with_area(req::PRIVATE_DATA, &[]).unwrap(), 28), // Consumer: no IP header.
        (req().with(header::CLASS_VERSION, 1), 31),             // Invalid class version.
    ] {
        let answer = pair.server.answer_to(&bad);
        assert_eq!(
            (Kind::of(&answer), answer.get(rej::REASON)),
            (Some(Rej), RejectReason(reason))
        );
        assert_eq!(answer.get(REMOTE_COMM_ID), good.get(LOCAL_COMM_ID));
    }
    assert_eq!(pair.server.counter("cm_refused_no_listener"), 1);
    assert_eq!(pair.server.counter("cm_refused_invalid"), 8);
    pair.assert_ends_clean();
}

#[test]
fn a_lap_is_refused_and_the_connection_goes_on() {
    let (mut pair, client, server) = GsiPair::connected();
    let lap = Lap
        .message(5)
        .with(LOCAL_COMM_ID, client)
        .with(REMOTE_COMM_ID, server);
    let apr = pair.server.answer_to(&lap);
    assert_eq!(
        apr,
        Apr.reply_to(&lap).with(apr::STATUS, AprStatus::UNSUPPORTED)
    );
    let stray = pair.server.answer_to(&lap.with(LOCAL_COMM_ID, CommId(1)));
    assert_eq!(stray.get(apr::STATUS), AprStatus::INVALID_COMM_ID);
    pair.server.expect_events(&[]);
    pair.server.disconnect(pair.now, server).unwrap();
    assert_eq!(Kind::of(&pair.server.take_only_sent()), Some(Dreq));
}

#[track_caller]
fn assert_wrong_state(result: Result<(), GsiError>) {
    assert!(matches!(result, Err(GsiError::WrongState { .. })));
}

#[test]
fn a_refused_call_names_its_cause_and_changes_nothing() {
    let mut pair = GsiPair::new();
    type Change = fn(&mut Connect);
    let cases: [(Change, &str); 7] = [
        (
            |c| c.param.private_data = pattern(57),
            "57 bytes of data do not fit in this message, which has room for 56",
        ),
        (
            |c| c.retry_count = 8,
            "the retry count is 8, but can be 7 at most",
        ),
        (
            |c| c.param.rnr_retry_count = 8,
            "the RNR retry count is 8, but can be 7 at most",
        ),
        (
            |c| c.timing.retries = 16,
            "the CM retry count is 16, but can be 15 at most",
        ),
        (
            |c| c.mtu = Some(Mtu::Mtu2048),
            "the path MTU is 2048, but can be 1024 at most",
        ),
        (
            |c| c.param.ece.vendor_id = 1 << 24,
            "the ECE vendor id is 16777216, but can be 16777215 at most",
        ),
        (
            |c| c.path.remote = "2001:db8::1".parse().unwrap(),
            "a path needs two IPv4 addresses or two IPv6 addresses",
        ),
    ];
    for (change, message) in cases {
        let mut connect = pair.default_connect();
        change(&mut connect);
        assert_eq!(
            pair.client
                .connect(pair.now, &connect)
                .unwrap_err()
                .to_string(),
            message
        );
    }
    assert_eq!(
        (pair.client.objects(), pair.client.take_sent()),
        (0, vec![])
    );
    assert_eq!(
        pair.server.listen(SERVICE),
        Err(GsiError::ServiceInUse(SERVICE))
    );

    let (_, id) = pair.connect_until_request(&pair.default_connect());
    let param = ConnParam {
        private_data: pattern(197),
        ..ConnParam::new(SERVER_QP)
    };
    assert_eq!(
        pair.server.accept(pair.now, id, &param),
        Err(TooLong {
            len: 197,
            room: 196
        }
        .into())
    );
    assert_wrong_state(pair.server.disconnect(pair.now, id));
    assert_wrong_state(pair.server.establish(id));
    pair.accept(id);
    pair.server.expect_established(id);
    assert_wrong_state(pair.server.mra(id, CmTimeout::from_code(20)));
}
