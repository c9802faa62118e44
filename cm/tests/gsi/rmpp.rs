//! Transfers of many segments.

use std::time::Duration;

use rockfall_cm::*;
use rockfall_wire::mad::rmpp::{self, Status, Type};
use rockfall_wire::mad::{Class, Mad, Method, header};

use crate::pair::*;

/// Starts a transfer from the client that needs no response.
pub(crate) fn start_transfer(pair: &mut GsiPair, agent: AgentId, len: usize) -> u64 {
    let mut message = vendor_class().message(Method::SEND, 1, pattern(len));
    message.headers.set(rmpp::ACTIVE, true);
    pair.client_sends(agent, message).unwrap()
}

fn type_and_status(mad: &Mad) -> (Option<Type>, Status) {
    (Type::of(mad), mad.get(rmpp::STATUS))
}

fn is_segment(mad: &Mad, number: u32) -> bool {
    Type::of(mad) == Some(Type::DATA) && mad.get(rmpp::SEGMENT) == number
}

#[test]
fn every_length_around_a_segment_and_a_window_arrives_whole() {
    for len in [
        0,
        1,
        215,
        216,
        217,
        432,
        65 * 216 - 1,
        65 * 216,
        65 * 216 + 1,
        100_000,
    ] {
        let (mut pair, agent) = GsiPair::with_agent();
        let tid = start_transfer(&mut pair, agent, len);
        pair.exchange();
        pair.client
            .expect_events(&[GsiEvent::MadSent { agent, tid }]);
        next_event!(pair.server, GsiEvent::MadRequest { message, .. } if message.data == pattern(len));
        let segments = len.div_ceil(216).max(1);
        assert_eq!(
            pair.log.len(),
            segments + 1 + (segments - 1).div_ceil(64),
            "one ACK a window"
        );
        pair.assert_only_agents_remain();
    }
}

#[test]
fn a_long_request_gets_a_long_response_in_a_class_with_its_own_header() {
    let mut pair = GsiPair::new();
    let subnet_admin = Registration {
        class: Class(0x03),
        class_version: 2,
        ..vendor_class()
    };
    let [client, server] =
        [&mut pair.client, &mut pair.server].map(|end| end.register(&subnet_admin).unwrap());
    let mut request = subnet_admin.message(Method::GET, 1, pattern(1000));
    request.headers.area_mut(Class(0x03).headers())[36..].fill(7);
    pair.request(client, request);
    pair.exchange();
    assert_eq!(pair.log[0].get(rmpp::PAYLOAD_LENGTH), 1000 + 5 * 20); // Five SA headers.
    let request = next_event!(pair.server, GsiEvent::MadRequest { message, .. } => message);
    assert_eq!(
        (&request.headers.as_bytes()[36..56], &request.data),
        (&[7; 20][..], &pattern(1000))
    );
    let response = request.response(pattern(30_000));
    pair.server_sends(server, response.clone()).unwrap();
    let again = pair.server_sends(server, response);
    assert_eq!(again, Err(GsiError::TransactionInUse(request.tid())));
    pair.assert_only_agents_remain();
    next_event!(pair.client, GsiEvent::MadResponse { message, .. } if message.data == pattern(30_000));
    next_event!(pair.server, GsiEvent::MadSent { .. });
}

#[test]
fn any_one_packet_may_be_lost() {
    const PACKETS: usize = 70 + 3; // Segments and ACKs.
    for lost in 1..=PACKETS {
        let (mut pair, agent) = GsiPair::with_agent();
        let mut seen = 0;
        pair.lose_if(move |_| {
            seen += 1;
            seen == lost
        });
        let tid = start_transfer(&mut pair, agent, 70 * 216);
        pair.assert_only_agents_remain();
        assert_eq!(pair.client.counter("mad_retries"), 1, "packet {lost}");
        pair.client
            .expect_events(&[GsiEvent::MadSent { agent, tid }]);
        next_event!(pair.server, GsiEvent::MadRequest { message, .. } if message.data == pattern(70 * 216));
        pair.server.expect_events(&[]);
    }
}

#[test]
fn a_sender_stays_within_the_window_and_probes_a_closed_window() {
    let (mut pair, agent) = GsiPair::with_agent();
    start_transfer(&mut pair, agent, 10 * 216);
    let ack = pair.server.answer_to(&pair.client.take_only_sent());
    let numbers = |mads: Vec<Mad>| {
        mads.iter()
            .map(|mad| mad.get(rmpp::SEGMENT))
            .collect::<Vec<_>>()
    };
    pair.client
        .receive(pair.now, &ack.clone().with(rmpp::NEW_WINDOW_LAST, 4));
    assert_eq!(numbers(pair.client.take_sent()), [2, 3, 4]);
    pair.client.receive(
        pair.now,
        &ack.with(rmpp::SEGMENT, 4).with(rmpp::NEW_WINDOW_LAST, 4),
    );
    assert_eq!(pair.client.take_sent(), []);
    pair.client
        .handle_timeout(pair.now + Duration::from_secs(2));
    assert_eq!(numbers(pair.client.take_sent()), [4]);
}

#[test]
fn a_sender_that_runs_out_of_tries_aborts() {
    let (mut pair, agent) = GsiPair::with_agent();
    pair.lose_if(|mad| is_segment(mad, 2));
    let tid = start_transfer(&mut pair, agent, 1000);
    pair.run_for_ms(8000);
    pair.client.expect_failure(agent, tid, MadFailure::TimedOut);
    assert_eq!(
        type_and_status(pair.log.last().unwrap()),
        (Some(Type::ABORT), Status::TOO_MANY_RETRIES)
    );
    assert_eq!(pair.server.timers(), 0);
}

#[test]
fn a_response_that_stops_halfway_fails_its_request_after_40_seconds() {
    let mut pair = GsiPair::new();
    let (agent, server) = pair.register_agents();
    let tid = pair.request(agent, vendor_class().message(Method::GET, 1, Vec::new()));
    pair.exchange();
    let (from, request) =
        next_event!(pair.server, GsiEvent::MadRequest { from, message, .. } => (from, message));
    pair.lose_if(|mad| is_segment(mad, 2));
    let long_wait = Retry::once(Duration::from_secs(100));
    pair.server
        .send(
            pair.now,
            server,
            from,
            request.response(pattern(1000)),
            long_wait,
        )
        .unwrap();
    pair.run_for_ms(39_999);
    assert_eq!(
        (pair.client.take_events(), pair.server.take_events()),
        (vec![], vec![])
    );
    pair.run_for_ms(1);
    pair.client.expect_failure(agent, tid, MadFailure::TimedOut);
    pair.server.expect_refused(Status::TOTAL_TIME_TOO_LONG);
    pair.assert_only_agents_remain();
}

#[test]
fn a_bad_segment_is_aborted_with_its_status() {
    let (mut pair, agent) = GsiPair::with_agent();
    start_transfer(&mut pair, agent, 1000);
    let good = pair.client.take_only_sent();
    let first = || good.clone();
    for (bad, status) in [
        (first().with(rmpp::VERSION, 2), Status::UNSUPPORTED_VERSION),
        (first().with(rmpp::TYPE, Type(9)), Status::BAD_TYPE),
        (
            first().with(rmpp::STATUS, Status(1)),
            Status::ILLEGAL_STATUS,
        ),
        (first().with(rmpp::FIRST, false), Status::BAD_SEGMENT),
        (first().with(rmpp::SEGMENT, 2), Status::BAD_SEGMENT),
        (first().with(rmpp::PAYLOAD_LENGTH, 100), Status::BAD_LENGTH),
        (first().with(rmpp::LAST, true), Status::BAD_LENGTH),
        (
            first().with(rmpp::LAST, true).with(rmpp::PAYLOAD_LENGTH, 3),
            Status::BAD_LENGTH,
        ),
    ] {
        let answer = pair.server.answer_to(&bad);
        assert_eq!(
            (type_and_status(&answer), answer.get(header::METHOD)),
            ((Some(Type::ABORT), status), Method(0x83))
        );
        assert_eq!(
            (pair.server.timers(), pair.server.take_events()),
            (0, vec![])
        );
    }
    assert_eq!(pair.server.counter("rmpp_violations"), 8);
}

#[test]
fn a_bad_ack_is_aborted_with_its_status() {
    for (acked, last, status) in [
        (1, 0, Status::WINDOW_TOO_SMALL),
        (2, 9, Status::SEGMENT_TOO_BIG),
    ] {
        let (mut pair, agent) = GsiPair::with_agent();
        let tid = start_transfer(&mut pair, agent, 1000);
        let ack = pair.server.answer_to(&pair.client.take_only_sent());
        pair.client.receive(
            pair.now,
            &ack.with(rmpp::SEGMENT, acked)
                .with(rmpp::NEW_WINDOW_LAST, last),
        );
        pair.exchange();
        assert_eq!(type_and_status(&pair.log[0]), (Some(Type::ABORT), status));
        pair.client
            .expect_failure(agent, tid, MadFailure::Aborted(status));
        assert_eq!(pair.client.timers() + pair.server.timers(), 0);
    }
}

#[test]
fn an_agent_unregisters_at_once_with_transfers_open_and_the_link_stalled() {
    let mut pair = GsiPair::new();
    let (client, server) = pair.register_agents();
    pair.lose_if(|mad| is_segment(mad, 2));
    for _ in 0..500 {
        start_transfer(&mut pair, client, 1000);
    }
    pair.exchange();
    let message = vendor_class().message(Method::SEND, 1, pattern(1000));
    pair.server_sends(server, message).unwrap();
    assert_eq!(pair.server.outstanding().len(), 501);
    pair.server.unregister(server);
    assert_eq!((pair.server.objects(), pair.server.timers()), (1, 0));
    pair.exchange();
    for _ in 0..500 {
        pair.client.expect_refused(Status::UNSPECIFIED);
    }
    assert_eq!(
        (pair.client.timers(), pair.server.take_events()),
        (0, vec![])
    );
}
