//! Floods are refused at the limits and counted, and do not affect existing objects.

use rockfall_cm::*;
use rockfall_wire::mad::cm::{Kind, rej};
use rockfall_wire::mad::rmpp::{self, Status, Type};
use rockfall_wire::mad::{Method, header};

use crate::pair::*;
use crate::rmpp::start_transfer;

const RMPP_STOP: MadFailure = MadFailure::Refused(Status::RESOURCES_EXHAUSTED);

/// Hands the server REQs from `count` new QPs.
fn flood_with_reqs(pair: &mut GsiPair, count: u32) {
    for qpn in 1000..1000 + count {
        let req = pair.stateless_req(qpn);
        pair.server.receive(pair.now, &req);
    }
}

#[track_caller]
fn expect_lookup_refused(pair: &mut GsiPair) {
    next_event!(pair.client, GsiEvent::Unresolved { status, .. } if status == SidrStatus::NO_QP);
}

#[test]
fn a_flood_of_reqs_is_refused_beyond_each_limit() {
    let room_for_ten_reqs: [fn(&mut GsiLimits); 3] = [
        |l| l.handshakes = 10,
        |l| l.connections = 11, // One is established already.
        |l| l.queued_events = 10,
    ];
    for set_limit in room_for_ten_reqs {
        let (mut pair, client, server) = GsiPair::connected();
        set_limit(pair.server.limits_mut());
        flood_with_reqs(&mut pair, 1000);
        let refusals = pair.server.take_sent();
        assert!(
            refusals
                .iter()
                .all(|rej| rej.get(rej::REASON) == RejectReason::NO_RESOURCES)
        );
        assert_eq!(
            (refusals.len(), pair.server.counter("cm_refused_limit")),
            (990, 990)
        );

        pair.client.disconnect(pair.now, client).unwrap();
        pair.run_until_idle();
        next_event!(
            pair.client,
            GsiEvent::Disconnected {
                cause: DisconnectCause::Confirmed,
                ..
            }
        );
        let events = pair.server.take_events();
        assert_eq!((events.len(), events[10].id()), (12, Some(server)));
        for request in &events[..10] {
            pair.server.destroy(pair.now, request.id().unwrap());
        }
        pair.assert_ends_clean();
        pair.client.take_events();
        pair.establish_connection();
    }
}

#[test]
fn lookups_count_as_handshakes_and_established_connections_do_not() {
    let mut pair = GsiPair::new();
    pair.server.limits_mut().handshakes = 1;
    pair.establish_connection();
    for _ in 0..2 {
        pair.resolve();
    }
    pair.exchange();
    next_event!(pair.server, GsiEvent::Lookup(_));
    expect_lookup_refused(&mut pair);
}

#[test]
fn refusals_on_a_stalled_link_leave_room_for_a_dreq() {
    let (mut pair, _, server) = GsiPair::connected();
    *pair.server.limits_mut() = GsiLimits {
        handshakes: 0,
        queued_mads: 20,
        ..GsiLimits::default()
    };
    flood_with_reqs(&mut pair, 100);
    pair.server.disconnect(pair.now, server).unwrap();
    let sent = pair.server.take_sent();
    assert_eq!((sent.len(), Kind::of(&sent[10])), (11, Some(Kind::Dreq)));
    assert_eq!(pair.server.counter("mad_drop_queue_full"), 90);
}

#[test]
fn our_own_calls_are_refused_at_the_limits() {
    let (mut pair, agent) = GsiPair::with_agent();
    *pair.client.limits_mut() = GsiLimits {
        connections: 1,
        transactions: 1,
        ..GsiLimits::default()
    };
    pair.establish_connection();
    start_transfer(&mut pair, agent, 1000);
    let connect = pair.default_connect();
    let limit_of_one = |name| GsiError::Limit { name, limit: 1 };
    let refused = pair.client.connect(pair.now, &connect);
    assert_eq!(refused, Err(limit_of_one("connections")));
    let message = vendor_class().message(Method::SEND, 1, Vec::new());
    assert_eq!(
        pair.client_sends(agent, message),
        Err(limit_of_one("transactions"))
    );
}

#[test]
fn half_finished_transfers_are_stopped_beyond_the_limit_and_time_out() {
    let (mut pair, agent) = GsiPair::with_agent();
    pair.server.limits_mut().rmpp_transfers = 10;
    let tid = start_transfer(&mut pair, agent, 1000);
    let first = pair.client.take_only_sent();
    let ack = pair.server.answer_to(&first);
    let answers: Vec<_> = (1..1000)
        .map(|n| Type::of(&pair.server.answer_to(&first.clone().with(header::TID, n))))
        .collect();
    assert_eq!(
        answers,
        [vec![Some(Type::ACK); 9], vec![Some(Type::STOP); 990]].concat()
    );
    assert_eq!(pair.server.counter("rmpp_refused_limit"), 990);

    pair.client.receive(pair.now, &ack);
    pair.assert_only_agents_remain();
    pair.client
        .expect_events(&[GsiEvent::MadSent { agent, tid }]);
    assert_eq!(pair.server.counter("rmpp_timeouts"), 9);
}

#[test]
fn a_message_may_be_as_long_as_the_limit_and_no_longer() {
    let (mut pair, agent) = GsiPair::with_agent();
    pair.server.limits_mut().rmpp_bytes = 1000;
    for (len, fits) in [
        (1000, true),
        (1001, false),
        (1_000_000, false),
        (1000, true),
    ] {
        let tid = start_transfer(&mut pair, agent, len);
        pair.exchange();
        if fits {
            pair.client
                .expect_events(&[GsiEvent::MadSent { agent, tid }]);
        } else {
            pair.client.expect_failure(agent, tid, RMPP_STOP);
        }
    }
    assert!(
        pair.log.len() < 30,
        "a length that can never fit is stopped at its first segment"
    );
}

#[test]
fn a_transfer_of_unannounced_length_is_stopped_at_the_limit() {
    let (mut pair, agent) = GsiPair::with_agent();
    pair.server.limits_mut().rmpp_bytes = 1000;
    let tid = start_transfer(&mut pair, agent, 1_000_000);
    let first = pair.client.take_only_sent().with(rmpp::PAYLOAD_LENGTH, 0);
    pair.server.receive(pair.now, &first);
    pair.assert_only_agents_remain();
    pair.client.expect_failure(agent, tid, RMPP_STOP);
}

#[test]
fn an_ignored_req_leaves_nothing_and_its_repeat_is_new() {
    let mut pair = GsiPair::new();
    let (_, first) = pair.connect_until_request(&pair.default_connect());
    pair.server.ignore(first).unwrap();
    assert_eq!(
        (pair.server.objects(), pair.server.take_sent().len()),
        (1, 0)
    );
    assert_eq!(pair.server.counter("cm_refused_limit"), 1);

    pair.run_for_ms(5000);
    let second = next_event!(pair.server, GsiEvent::Request(request) => request.id);
    pair.accept(second);
    pair.server.expect_established(second);
    assert!(pair.server.ignore(second).is_err());
}

#[test]
fn lookups_and_mad_requests_are_refused_while_events_are_not_polled() {
    let (mut pair, agent) = GsiPair::with_agent();
    pair.server.limits_mut().queued_events = 1;
    for _ in 0..2 {
        pair.request(agent, vendor_class().message(Method::GET, 1, Vec::new()));
    }
    pair.resolve();
    pair.exchange();
    expect_lookup_refused(&mut pair);
    assert_eq!(pair.server.counter("mad_drop_limit"), 1);
    let first = next_event!(pair.server, GsiEvent::MadRequest { message, .. } => message);
    pair.server.expect_events(&[]);

    pair.run_for_ms(2000);
    let repeat = next_event!(pair.server, GsiEvent::MadRequest { message, .. } => message);
    assert_eq!(repeat, first);
}
