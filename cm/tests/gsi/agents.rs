//! Agents, and transactions of single MADs.

use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_cm::*;
use rockfall_wire::mad::{Class, Mad, MadStatus, Method, TooLong, header};
use rockfall_wire::{Deth, Headers, Psn, Qkey, Qpn};

use crate::pair::*;

fn send_get(pair: &mut GsiPair, agent: AgentId) -> u64 {
    pair.request(
        agent,
        vendor_class().message(Method::GET, 0x99, pattern(10)),
    )
}

#[test]
fn a_response_ends_its_request_and_a_duplicate_is_dropped() {
    let mut pair = GsiPair::new();
    let (client, server) = pair.register_agents();
    let tid = send_get(&mut pair, client);
    pair.exchange();
    let (from, request) = next_event!(pair.server, GsiEvent::MadRequest { agent, from, message } if agent == server => (from, message));
    assert_eq!(
        (request.tid(), &request.data),
        (tid, &padded(&pattern(10), 216))
    );
    let response = request.response(pattern(216));
    for _ in 0..2 {
        pair.server
            .send(pair.now, server, from, response.clone(), Retry::default())
            .unwrap();
        pair.server
            .expect_events(&[GsiEvent::MadSent { agent: server, tid }]);
    }
    pair.assert_only_agents_remain();
    pair.client.expect_events(&[GsiEvent::MadResponse {
        agent: client,
        message: response,
    }]);
    assert_eq!(pair.client.counter("mad_drop_unmatched"), 1);
}

#[test]
fn an_unanswered_request_is_repeated_and_then_fails() {
    let (mut pair, agent) = GsiPair::with_agent();
    let tid = send_get(&mut pair, agent);
    pair.assert_only_agents_remain();
    assert_eq!(
        (pair.log.len(), pair.now.since_start()),
        (4, Duration::from_secs(8))
    );
    pair.client.expect_failure(agent, tid, MadFailure::TimedOut);
}

#[test]
fn without_an_agent_only_a_get_or_a_set_is_answered() {
    let mut pair = GsiPair::new();
    pair.register_agents();
    let served = *vendor_class()
        .message(Method::GET, 0x99, Vec::new())
        .headers;
    for unserved in [
        served.clone().with(header::METHOD, Method::SET),
        served.clone().with(header::OUI, 1),
        served.clone().with(header::CLASS_VERSION, 2),
        served.clone().with(header::CLASS, Class(0x04)),
        Mad::new(Class::CM, 2, Method::GET, 1, 5),
    ] {
        let expected = unserved
            .clone()
            .with(header::METHOD, Method::GET_RESP)
            .with(header::STATUS, MadStatus(0x0c)); // Unsupported method and attribute.
        assert_eq!(pair.server.answer_to(&unserved), expected);
    }
    pair.server
        .receive(pair.now, &served.with(header::METHOD, Method::TRAP));
    assert_eq!(
        (pair.server.take_sent(), pair.server.take_events()),
        (vec![], vec![])
    );
    assert_eq!(pair.server.counter("mad_drop_no_agent"), 6);
}

#[test]
fn the_answer_goes_to_the_qp_that_asked() {
    let (now, mut server) = (Instant::ZERO, GsiPair::new().server);
    let headers = Headers {
        deth: Some(Deth::new(Qkey::GSI, Qpn::new(77))),
        ..Headers::mad(Psn::new(0))
    };
    let get = Mad::new(Class(0x04), 1, Method::GET, 1, 5);
    server.receive_packet(now, server.path.remote, headers, get.as_bytes());
    let mut sink = Sink::default();
    server.poll_transmit(now, &mut sink);
    assert_eq!(sink.0[0].0.bth.dest_qp, Qpn::new(77));
}

#[test]
fn an_invalid_packet_for_qp_1_is_dropped_and_counted() {
    let (now, mut server) = (Instant::ZERO, GsiPair::new().server);
    let (from, good) = (server.path.remote, Headers::mad(Psn::new(0)));
    let get = Mad::new(Class(0x04), 1, Method::GET, 1, 5);
    let mut other_partition = good;
    other_partition.bth.pkey = 0x8001;
    for headers in [
        other_partition,
        Headers {
            deth: Some(Deth::new(Qkey(1), Qpn::GSI)),
            ..good
        },
    ] {
        server.receive_packet(now, from, headers, get.as_bytes());
    }
    server.receive_packet(now, from, good, &get.as_bytes()[..255]);
    server.receive(now, &get.clone().with(header::BASE_VERSION, 2));
    server.receive(now, &get.with(header::CLASS, Class(0x81))); // Subnet management.
    assert_eq!(
        ["mad_drop_bad_key", "mad_drop_malformed"].map(|name| server.counter(name)),
        [2, 3]
    );
    assert_eq!(server.take_sent(), []);
}

#[test]
fn a_method_has_one_agent_and_an_agent_one_class() {
    let (now, mut server) = (Instant::ZERO, GsiPair::new().server);
    let (path, retry) = (server.path, Retry::default());
    let first = server.register(&vendor_class()).unwrap();
    assert_eq!(
        server.register(&vendor_class()),
        Err(GsiError::MethodInUse(Method::GET))
    );
    let cm = Registration {
        class: Class::CM,
        ..vendor_class()
    };
    assert_eq!(
        server.register(&cm),
        Err(GsiError::ReservedClass(Class::CM))
    );

    let without_rmpp = Registration {
        class: Class(0x09),
        ..vendor_class()
    };
    let agent = server.register(&without_rmpp).unwrap();
    let long = without_rmpp.message(Method::SEND, 1, pattern(233));
    assert_eq!(
        server.send(now, first, path, long.clone(), retry),
        Err(GsiError::ForeignClass)
    );
    assert_eq!(
        server.send(now, agent, path, long.clone(), retry),
        Err(TooLong {
            len: 233,
            room: 232
        }
        .into())
    );
    server.unregister(first);
    assert_eq!(
        server.send(now, first, path, long, retry),
        Err(GsiError::UnknownAgent)
    );
    assert_ne!(server.register(&vendor_class()).unwrap(), first);
}
